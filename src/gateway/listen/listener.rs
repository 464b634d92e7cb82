//! Accepts connections, on TCP and on a Unix socket, and hands each to a shard, which is one of
//! the runtimes that serve connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Mutex, mpsc};

use super::{serving, transparent};
use crate::gateway::request::client::{ClientConnection, TcpAddresses};
use crate::gateway::state::Gateway;
use crate::upstream::gauge::Gauge;
use crate::upstream::idle::IdleTimeout;
use crate::upstream::stream::Stream;

/// A *surplus* connection is one that arrives when `limits.connections` is reached. This many at a
/// time stay open long enough to be sent a refusal. Any more wait in the system's queue.
pub const MAX_SURPLUS: usize = 32;
const SURPLUS_PAUSE: Duration = Duration::from_millis(2);
/// How long to wait after a socket fails to accept, which usually means that no descriptor is free.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a closing listener waits for one more connection. This is long enough for the runtime
/// to poll the system once more.
const LAST_ACCEPT_WAIT: Duration = Duration::from_millis(5);

/// All the sockets that one gateway serves.
#[derive(Default)]
pub struct Listeners {
    pub agents: Vec<Listener>,
    pub admin: Option<TcpListener>,
    /// The socket of an isolated command's name server.
    pub dns: Option<UdpSocket>,
}

/// A socket on which agents' connections arrive.
pub enum Listener {
    /// The proxy's port.
    Tcp(TcpListener),
    /// Catches the connections that an isolated command makes straight to an upstream's address.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "isolation needs Linux"))]
    Transparent(TcpListener),
    /// Takes the connections of a `wrap-mcp` that runs its own gateway, and of no other process.
    InProcess(Mutex<mpsc::Receiver<DuplexStream>>),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener),
}

/// How a connection reached the gateway.
#[derive(Clone, Copy)]
enum Arrival {
    ProxyPort(TcpAddresses),
    /// The client dialled this address, taking it for an upstream's.
    Transparent(SocketAddr),
    /// The client has no address, as on a Unix socket.
    Local,
}

/// A socket that is registered with no runtime, so that it can move to the shard that will serve it.
enum DetachedSocket {
    Tcp(std::net::TcpStream),
    InProcess(DuplexStream),
    #[cfg(unix)]
    Unix(std::os::unix::net::UnixStream),
}

impl DetachedSocket {
    /// Registers the socket with the current runtime.
    fn attach(self, idle_time: Duration) -> io::Result<Stream> {
        Ok(match self {
            Self::Tcp(socket) => {
                Box::new(IdleTimeout::new(TcpStream::from_std(socket)?, idle_time))
            }
            Self::InProcess(pipe) => Box::new(IdleTimeout::new(pipe, idle_time)),
            #[cfg(unix)]
            Self::Unix(socket) => {
                Box::new(IdleTimeout::new(tokio::net::UnixStream::from_std(socket)?, idle_time))
            }
        })
    }
}

impl Listener {
    async fn accept(&self) -> io::Result<(DetachedSocket, Arrival)> {
        match self {
            Self::Tcp(listener) => {
                let (socket, addresses) = accept_tcp(listener).await?;
                Ok((socket, Arrival::ProxyPort(addresses)))
            }
            Self::Transparent(listener) => {
                let (socket, addresses) = accept_tcp(listener).await?;
                Ok((socket, Arrival::Transparent(addresses.local)))
            }
            Self::InProcess(pipes) => match pipes.lock().await.recv().await {
                Some(pipe) => Ok((DetachedSocket::InProcess(pipe), Arrival::Local)),
                None => std::future::pending().await,
            },
            #[cfg(unix)]
            Self::Unix(listener) => {
                let (socket, _) = listener.accept().await?;
                Ok((DetachedSocket::Unix(socket.into_std()?), Arrival::Local))
            }
        }
    }
}

async fn accept_tcp(listener: &TcpListener) -> io::Result<(DetachedSocket, TcpAddresses)> {
    loop {
        let (socket, peer) = listener.accept().await?;
        // These calls fail only if the client has already gone.
        if let Ok(local) = socket.set_nodelay(true).and(socket.local_addr()) {
            let addresses = TcpAddresses { peer: peer.ip(), local };
            return Ok((DetachedSocket::Tcp(socket.into_std()?), addresses));
        }
    }
}

/// Accepts connections until the gateway closes, and gives them to the shards in turn.
pub(in crate::gateway) async fn accept_loop(gateway: Arc<Gateway>, listener: Listener) {
    let surplus_connections = Gauge::default();
    let mut is_failing = false;
    let mut is_closing = gateway.is_closing.subscribe();
    for shard in gateway.shards.iter().cycle() {
        let closed = async {
            drop(is_closing.wait_for(|is_closing| *is_closing).await);
            tokio::time::sleep(LAST_ACCEPT_WAIT).await;
        };
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = closed => return,
        };
        let (socket, arrival) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if !is_failing {
                    tracing::warn!(%error, "connections cannot be accepted until some close");
                }
                is_failing = true;
                // The usual cause is a lack of file descriptors, which this frees.
                gateway.setup().upstreams.close_idle();
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        is_failing = false;

        let (slot, is_surplus) = loop {
            let limit = gateway.setup().policy.limits.connections;
            if let Some(slot) = gateway.connections.try_take(1, limit) {
                break (slot, false);
            }
            if let Some(slot) = surplus_connections.try_take(1, MAX_SURPLUS) {
                break (slot, true);
            }
            if *is_closing.borrow() {
                return;
            }
            tokio::time::sleep(SURPLUS_PAUSE).await;
        };
        let addresses = match arrival {
            Arrival::ProxyPort(addresses) => Some(addresses),
            _ => None,
        };
        let client = ClientConnection::new(addresses, slot, is_surplus);
        let gateway = gateway.clone();
        shard.spawn(async move {
            let Ok(io) = socket.attach(gateway.setup().policy.limits.idle_time) else { return };
            match arrival {
                Arrival::Transparent(dialled) => {
                    drop(Box::pin(transparent::serve(gateway, client, io, dialled)).await)
                }
                _ => serving::serve(gateway, client, io).await,
            }
        });
    }
}
