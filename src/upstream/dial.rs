//! Resolves a name once, and dials only the addresses that the guard has checked.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::policy::access::address::{AddressGuard, Barred, OwnPorts};
use crate::protocol::host::{Endpoint, Host};

/// How long one address gets before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// Why no byte of a request left.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("it resolves to {0}")]
    Barred(#[from] Barred),
    #[error("its name could not be resolved")]
    Dns,
    #[error("connecting failed: {0}")]
    Connect(io::Error),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("connecting took too long")]
    Timeout,
    #[error("it closed the connection before the request was written")]
    Closed,
    #[error("it answered {0}")]
    Answered(u16),
    #[error("upstream_proxy did not carry it: {0}")]
    Parent(Box<Unreachable>),
    #[error("{0} upstream connections")]
    TooMany(usize),
}

pub async fn resolve(Endpoint { host, port }: &Endpoint) -> Result<Vec<SocketAddr>, Unreachable> {
    match host {
        Host::Ip(ip) => Ok(vec![SocketAddr::new(*ip, *port)]),
        Host::Name(name) => match tokio::net::lookup_host((name.as_str(), *port)).await {
            Ok(answers) => Ok(answers.collect()),
            Err(_) => Err(Unreachable::Dns),
        },
    }
}

/// Whether an address is this machine's: only such a one can be bound. A doubt counts as yes.
pub fn is_local(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

pub async fn dial(
    endpoint: &Endpoint,
    guard: &AddressGuard,
    own: &OwnPorts,
) -> Result<(TcpStream, SocketAddr), Unreachable> {
    let chosen = guard.choose(&resolve(endpoint).await?, own)?;
    let mut addresses = chosen.into_iter().take(MAX_ADDRESSES).peekable();
    let (mut dials, mut failure) = (JoinSet::new(), Unreachable::Dns);
    while addresses.peek().is_some() || !dials.is_empty() {
        if let Some(address) = addresses.next() {
            dials.spawn(async move {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true).map(|()| (socket, address))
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
