//! Serves an axum router, for the sidecar, the admin port and the dashboard.
//!
//! `axum::serve` sets no limits, so this module has an accept loop of its own. The loop limits the
//! number of connections, the size of a request's head and the time that a client may take, and it
//! closes each connection after one request. Routers limit bodies by calling [`read_body`].

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::map_request;
use bytes::{Bytes, BytesMut};
use http::uri::PathAndQuery;
use http::{HeaderValue, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::gateway::listen::listener::ACCEPT_PAUSE;
use crate::model::refusal::{Code, Refusal};
use crate::upstream::gauge::Gauge;

pub const JSON: &str = "application/json";

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEAD_TIME: Duration = Duration::from_secs(5);
const MAX_BODY_TIME: Duration = Duration::from_secs(15);
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(60);
/// How much of an oversized body is read and thrown away. Most clients read no response until they
/// have sent their whole request, so they would otherwise never see the refusal.
const MAX_DRAINED_BYTES: usize = 64 * 1024 * 1024;

/// Serves `router` on `listener` until this future is dropped.
pub async fn serve(listener: TcpListener, router: Router) {
    let connections = Gauge::default();
    loop {
        // Connections beyond the limit are not accepted yet, and wait in the kernel's queue.
        let slot = connections.try_take(1, MAX_CONNECTIONS);
        let accepted = if slot.is_some() { listener.accept().await.ok() } else { None };
        let Some((socket, _)) = accepted else {
            sleep(ACCEPT_PAUSE / 10).await;
            continue;
        };
        let router = router.clone();
        tokio::spawn(timeout(MAX_CONNECTION_TIME, async move {
            serve_connection(socket, router).await;
            drop(slot);
        }));
    }
}

async fn serve_connection(socket: TcpStream, router: Router) {
    // An error means that the client was too slow, went away or did not speak HTTP.
    let _ = http1::Builder::new()
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(MAX_HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
        .await;
}

/// A request's URI as the client sent it, before [`normalize_paths`] replaced it.
#[derive(Clone)]
struct SentUri(Uri);

/// Makes `router` choose its route by `normalize(path)`, since axum matches paths exactly.
///
/// The handlers of `router` see a URI that has only the normalized path, with no query.
pub fn normalize_paths(router: Router, normalize: fn(&str) -> String) -> Router {
    let rewrite = move |mut request: Request| async move {
        if let Ok(path) = PathAndQuery::try_from(normalize(request.uri().path())) {
            let sent = std::mem::replace(request.uri_mut(), path.into());
            request.extensions_mut().insert(SentUri(sent));
        }
        request
    };
    before_routing(router).layer(map_request(rewrite))
}

/// Undoes [`normalize_paths`] for an inner `router`, which then sees the URI that the client sent.
pub fn restore_uris(router: Router) -> Router {
    let restore = |mut request: Request| async {
        if let Some(SentUri(sent)) = request.extensions_mut().remove() {
            *request.uri_mut() = sent;
        }
        request
    };
    before_routing(router).layer(map_request(restore))
}

/// Wraps `router`, so that a layer added next runs before the route is chosen instead of after.
fn before_routing(router: Router) -> Router {
    Router::new().fallback_service(router)
}

/// Reads a whole body. Fails if it is longer than `limit`, is cut off, or takes too long.
pub async fn read_body(mut body: Body, limit: usize) -> Result<Bytes, Refusal> {
    let mut bytes = BytesMut::new();
    let mut length = 0;
    let read_all = async {
        while length <= MAX_DRAINED_BYTES
            && let Some(frame) = body.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            length += data.len();
            if length <= limit {
                bytes.extend_from_slice(&data);
            }
        }
        Ok::<(), axum::Error>(())
    };
    let is_complete = matches!(timeout(MAX_BODY_TIME, read_all).await, Ok(Ok(())));
    if length > limit {
        return Err(too_large(limit));
    }
    if !is_complete {
        return Err(Refusal::bad_request(
            "the body was cut off, or did not come in time",
            "Send it again.",
        ));
    }
    Ok(bytes.freeze())
}

/// Returns the refusal for a request that is longer than `limit` bytes.
pub fn too_large(limit: usize) -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("the request exceeds {limit} bytes"),
        "Nothing was recorded. Send less.",
    )
}

/// Builds a response. `B` is axum's `Body` in a router, and `Bytes` on the proxy's own port.
pub fn respond<B: From<Bytes>>(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<B> {
    let mut response = Response::new(B::from(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Returns the HTTP status with which a refusal is sent.
pub fn status_of(refusal: &Refusal) -> StatusCode {
    StatusCode::from_u16(refusal.http_status).unwrap_or(StatusCode::FORBIDDEN)
}
