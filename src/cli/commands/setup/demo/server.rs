//! A small JSON server on loopback, on which the services of `demo` and `benchmark` are built.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;

const MAX_BODY_BYTES: usize = 4096;

/// Serves on a free port, in the background. `answer` is given each request, with its body parsed.
pub async fn serve<F: Future<Output = Value> + Send + 'static>(
    answer: impl Fn(Request<Value>) -> F + Clone + Send + Sync + 'static,
) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let answer = answer.clone();
            let service = service_fn(move |request| respond(request, answer.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    Ok(address)
}

async fn respond<F: Future<Output = Value>>(
    request: Request<Incoming>,
    answer: impl Fn(Request<Value>) -> F,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let reply =
        answer(Request::from_parts(head, serde_json::from_slice(&body).unwrap_or_default())).await;
    let mut response = Response::new(Full::from(reply.to_string()));
    let json = header::HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    Ok(response)
}
