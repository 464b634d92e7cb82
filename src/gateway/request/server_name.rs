//! Reads and checks the server name (SNI) in a client's TLS hello. Many hosts can share one address,
//! so a client could otherwise open a tunnel to an allowed host and use it to reach another.

use std::io;

use http::Method;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::access_log::AccessRecord;
use crate::gateway::state::Gateway;
use crate::model::refusal::Refusal;
use crate::protocol::host::{Endpoint, Host};

const MAX_HELLO_BYTES: usize = 64 * 1024;

/// Reads a whole TLS hello. Returns all the bytes that were read, so that the caller can pass them
/// on, and the server name if the hello has one.
pub async fn read_hello(
    client: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Vec<u8>, Option<String>)> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(4096);
    let mut consumed = 0;
    loop {
        let needs_more = consumed == bytes.len();
        if needs_more && (consumed > MAX_HELLO_BYTES || client.read_buf(&mut bytes).await? == 0) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        consumed += acceptor.read_tls(&mut &bytes[consumed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((bytes, accepted.client_hello().server_name().map(Into::into)));
        }
    }
}

/// Fails, and logs a refusal, if the hello names a host other than the tunnel's `target`. Both
/// unread and intercepted tunnels are checked. A hello without a name passes, because it cannot
/// choose another site on the same server.
pub fn check(gateway: &Gateway, target: &Endpoint, name: Option<&str>) -> io::Result<()> {
    if name.is_none_or(|name| Host::parse(name).as_ref() == Some(&target.host)) {
        return Ok(());
    }
    let refusal = Refusal::bad_request(
        format!("the tunnel is to {target} but TLS names another host"),
        "They must agree. With SOCKS, use socks5h://.",
    );
    let mut record = AccessRecord::new(gateway, &Method::CONNECT);
    record.traffic.host = target.to_string();
    record.finish(refusal.http_status, Some(&refusal));
    Err(io::ErrorKind::PermissionDenied.into())
}
