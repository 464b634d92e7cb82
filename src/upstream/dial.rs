//! Opens a TCP connection. The name is resolved once and only checked addresses are dialled, so a
//! name cannot change its address between the check and the connection (DNS rebinding).

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::aws_signing::SigningError;
use super::tls::TlsFailure;
use crate::policy::access::address::{AddressGuard, ForbiddenAddress, OwnPorts};
use crate::protocol::host::{Endpoint, Host};

/// How long a connection attempt runs alone before the next address is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// Why an upstream was not reached. In every case, it has not acted on the request and never will.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("it resolves to {0}")]
    Barred(#[from] ForbiddenAddress),
    #[error("its name could not be resolved")]
    Dns,
    #[error("connecting failed: {0}")]
    Connect(#[source] io::Error),
    #[error("TLS failed: {0}")]
    Tls(#[from] TlsFailure),
    #[error("connecting took too long")]
    Timeout,
    #[error("it closed the connection before the request was written")]
    Closed,
    /// In HTTP/2, the upstream refused the stream or left it out of a GOAWAY.
    #[error("it turned the request away without processing it")]
    TurnedAway,
    #[error("it stands for a stdio server, which only `continuum wrap-mcp` can reach")]
    NotWrapped,
    #[error("the request cannot be signed, since {0}")]
    Unsigned(SigningError),
    /// The parent proxy refused with this HTTP status.
    #[error("it answered {0}")]
    Answered(u16),
    #[error("upstream_proxy did not carry it: {0}")]
    Parent(Box<Unreachable>),
    /// `limits.upstream_connections`, which has this value, is reached.
    #[error("{0} upstream connections")]
    TooMany(usize),
}

/// Returns all addresses of an endpoint, unchecked.
pub(super) async fn resolve(
    Endpoint { host, port }: &Endpoint,
) -> Result<Vec<SocketAddr>, Unreachable> {
    match host {
        Host::Ip(ip) => Ok(vec![SocketAddr::new(*ip, *port)]),
        Host::Name(name) => match tokio::net::lookup_host((name.as_str(), *port)).await {
            Ok(answers) => Ok(answers.collect()),
            Err(_) => Err(Unreachable::Dns),
        },
    }
}

/// Whether an address belongs to this machine, which is found by trying to bind it. Any failure
/// other than "address not available" counts as yes, which is the cautious answer.
pub fn is_local(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

/// Connects to the first address of `endpoint` that answers, among those that `guard` allows.
/// Returns the socket and that address.
pub(super) async fn dial(
    endpoint: &Endpoint,
    guard: &AddressGuard,
    own: &OwnPorts,
) -> Result<(TcpStream, SocketAddr), Unreachable> {
    let chosen = guard.choose(&resolve(endpoint).await?, own)?;
    let mut addresses = chosen.into_iter().take(MAX_ADDRESSES).peekable();
    let mut dials = JoinSet::new();
    let mut failure = Unreachable::Dns;
    while addresses.peek().is_some() || !dials.is_empty() {
        if let Some(address) = addresses.next() {
            dials.spawn(async move {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                Ok((socket, address))
            });
        }
        match tokio::time::timeout(HEAD_START, dials.join_next()).await {
            Ok(Some(Ok(Ok(connected)))) => return Ok(connected),
            Ok(Some(Ok(Err(error)))) => failure = Unreachable::Connect(error),
            _ => {}
        }
    }
    Err(failure)
}
