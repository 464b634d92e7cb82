//! Talks to a parent proxy: another proxy, set by `upstream_proxy`, that stands between the gateway
//! and the upstreams.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use http::HeaderValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::Unreachable;
use super::stream::{Stream, rewind};
use crate::policy::rules::parent_proxy::ParentProxy;
use crate::protocol::host::Endpoint;

const MAX_ANSWER_BYTES: usize = 16 * 1024;

/// Returns the `Proxy-Authorization` header for the parent proxy, if it has credentials.
pub fn authorization(proxy: &ParentProxy) -> Option<HeaderValue> {
    let encoded = STANDARD.encode(proxy.credentials.as_ref()?.value()?);
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Sends CONNECT on `io`, which leads to the parent proxy, and returns the tunnel to `target`.
pub async fn tunnel(
    mut io: Stream,
    proxy: &ParentProxy,
    target: &Endpoint,
) -> Result<Stream, Unreachable> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
    if let Some(value) = authorization(proxy) {
        request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    io.write_all(&request).await.and(io.flush().await).map_err(Unreachable::Connect)?;

    let mut answer = BytesMut::with_capacity(1024);
    while answer.len() < MAX_ANSWER_BYTES
        && io.read_buf(&mut answer).await.map_err(Unreachable::Connect)? > 0
    {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Response::new(&mut headers);
        match (head.parse(&answer), head.code) {
            (Ok(httparse::Status::Partial), _) => {}
            (Ok(httparse::Status::Complete(length)), Some(200..=299)) => {
                return Ok(rewind(answer.split_off(length), io));
            }
            (Ok(_), Some(status)) => return Err(Unreachable::Answered(status)),
            _ => break,
        }
    }
    Err(Unreachable::Closed)
}
