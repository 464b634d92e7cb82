//! Keeps the spelling of a response's header names, such as `X-Request-ID`, for its replays.
//!
//! hyper relays spellings in an extension that only hyper can read or make. So they are read from the
//! head as it arrived, stored in a header of their own, and given back to hyper in a made-up request.

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::OnceLock;

use http::{Extensions, HeaderValue, Request, Response, response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use crate::model::response::StoredResponse;
use crate::protocol::response_head;
use crate::upstream::{Body, BufferedBody, WireHead, full_body};

/// The header in which a stored response lists its unusual spellings. No upstream can set it.
const STORED_HEADER: &str = "continuum-spellings";
/// hyper reads no more headers than this in a request.
const MAX_SPELLINGS: usize = 100;

/// The extension of a replay that holds its [`STORED_HEADER`].
#[derive(Clone)]
struct Spellings(HeaderValue);

/// Encodes an upstream's response, with the spellings that hyper would not choose by itself.
pub fn stored(head: &response::Parts, body: &BufferedBody) -> StoredResponse {
    let wire = head.extensions.get::<WireHead>().map_or(&[][..], |wire| &wire.0);
    let is_kept =
        |name: &[u8]| str::from_utf8(name).is_ok_and(|name| head.headers.contains_key(name));
    let unusual =
        response_head::header_names(wire).filter(|name| !is_title_case(name) && is_kept(name));
    let list = unusual.take(MAX_SPELLINGS).collect::<Vec<_>>().join(&b' ');
    let mut headers = head.headers.clone();
    if let Some(list) = HeaderValue::from_bytes(&list).ok().filter(|list| !list.is_empty()) {
        headers.insert(STORED_HEADER, list);
    }
    StoredResponse::new(head.status, &headers, &body.bytes, &body.trailers)
}

fn is_title_case(name: &[u8]) -> bool {
    name.split(|byte| *byte == b'-').filter_map(<[u8]>::split_first).all(|(first, rest)| {
        !first.is_ascii_lowercase() && !rest.iter().any(u8::is_ascii_uppercase)
    })
}

/// Takes the spellings out of a stored response's headers, and keeps them for [`restore`].
pub fn set_aside(head: &mut response::Parts) {
    if let Some(list) = head.headers.remove(STORED_HEADER) {
        head.extensions.insert(Spellings(list));
    }
}

/// Makes hyper write a replay's header names as the upstream did. HTTP/2 has only lower case.
pub async fn restore(response: &mut Response<Body>) {
    let Some(Spellings(list)) = response.extensions_mut().remove() else { return };
    let mut request = b"GET / HTTP/1.1\r\n".to_vec();
    for name in list.as_bytes().split(|byte| *byte == b' ') {
        request.extend([name, b": 0\r\n"].concat());
    }
    request.extend(b"\r\n");
    if let Some(extensions) = Box::pin(extensions_of(request)).await {
        response.extensions_mut().extend(extensions);
    }
}

/// Has hyper read a request from memory, and returns the extensions that it gave the request.
async fn extensions_of(request: Vec<u8>) -> Option<Extensions> {
    let found = OnceLock::new();
    let service = service_fn(|mut request: Request<Incoming>| {
        found.get_or_init(|| std::mem::take(request.extensions_mut()));
        std::future::ready(Ok::<_, Infallible>(Response::new(full_body(""))))
    });
    let io = TokioIo::new(tokio::io::join(Cursor::new(request), tokio::io::sink()));
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).half_close(true).keep_alive(false).auto_date_header(false);
    builder.serve_connection(io, service).await.ok()?;
    found.into_inner()
}
