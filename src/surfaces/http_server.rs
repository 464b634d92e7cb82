//! A small HTTP server for the ports beside the proxy's. A connection carries one request.

use std::convert::Infallible;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::gateway::listen::listener::ACCEPT_PAUSE;
use crate::model::refusal::{Code, Refusal};
use crate::upstream::gauge::Gauge;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEAD_TIME: Duration = Duration::from_secs(5);
const MAX_BODY_TIME: Duration = Duration::from_secs(15);
const MAX_VISIT: Duration = Duration::from_secs(60);
/// Most clients read no answer until they have sent all of their request.
const MAX_DRAINED_BYTES: usize = 64 * 1024 * 1024;
pub const JSON: &str = "application/json";

pub async fn serve<F: Future<Output = Response<Bytes>> + Send>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) {
    let connections = Gauge::default();
    loop {
        // Those beyond the limit wait in the kernel's queue.
        let seat = connections.try_take(1, MAX_CONNECTIONS);
        let accepted = if seat.is_some() { listener.accept().await.ok() } else { None };
        let Some((socket, _)) = accepted else {
            sleep(ACCEPT_PAUSE / 10).await;
            continue;
        };
        let answer = answer.clone();
        tokio::spawn(timeout(MAX_VISIT, async move {
            let service = service_fn(|request| async {
                Ok::<_, Infallible>(answer(request).await.map(Full::new))
            });
            let served = http1::Builder::new()
                .keep_alive(false)
                .timer(TokioTimer::new())
                .header_read_timeout(MAX_HEAD_TIME)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(socket), service);
            drop((served.await, seat));
        }));
    }
}

pub async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let (mut bytes, mut length) = (BytesMut::new(), 0);
    let all = async {
        while length <= MAX_DRAINED_BYTES
            && let Some(frame) = body.frame().await
        {
            let data = frame.ok()?.into_data().unwrap_or_default();
            length += data.len();
            if length <= limit {
                bytes.extend_from_slice(&data);
            }
        }
        Some(())
    };
    match (timeout(MAX_BODY_TIME, all).await, length <= limit) {
        (_, false) => Err(too_large(limit)),
        (Ok(Some(())), _) => Ok(bytes.freeze()),
        _ => Err(Refusal::bad_request(
            "the body was cut off, or did not come in time",
            "Send it again.",
        )),
    }
}

pub fn too_large(limit: usize) -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("the request exceeds {limit} bytes"),
        "Nothing was recorded. Send less.",
    )
}

pub fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn status_of(refusal: &Refusal) -> StatusCode {
    StatusCode::from_u16(refusal.http_status).unwrap_or(StatusCode::FORBIDDEN)
}
