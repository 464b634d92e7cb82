//! Accepting connections, on TCP and on a Unix socket.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::{serving, transparent};
use crate::gateway::request::identify::Credentials;
use crate::gateway::{API_HOST, Gateway};
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::protocol::host::{Endpoint, Host, WebOrigin};
use crate::upstream::gauge::{Gauge, Share};
use crate::upstream::idle::Idle;
use crate::upstream::owner::ClientConnection;
use crate::upstream::stream::Stream;

/// How many connections past the limit are told so at one time. Any more are just closed.
pub const MAX_SURPLUS: usize = 32;
/// How long such a connection gets to send the request that will be refused.
const SURPLUS_PATIENCE: Duration = Duration::from_secs(2);
/// Long enough for the runtime to ask the system for waiting connections once more.
const LAST_CALL: Duration = Duration::from_millis(5);
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Listeners {
    pub agents: Vec<Listener>,
    pub admin: Option<TcpListener>,
    /// An isolated command's name server.
    pub dns: Option<UdpSocket>,
}

pub enum Listener {
    Tcp(TcpListener),
    /// Takes the connections that an isolated command means for an upstream.
    Landing(TcpListener),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener),
}

/// What is known of a connection.
#[derive(Clone)]
pub struct Client {
    /// The client's address and ours, if it dialled the proxy's port.
    ends: Option<(IpAddr, SocketAddr)>,
    /// The tunnel that it is inside of.
    pub tunnel: Option<WebOrigin>,
    /// What it gave when it opened that tunnel.
    pub login: Credentials,
    pub is_surplus: bool,
    pub connection: Arc<ClientConnection>,
    _seat: Arc<Share>,
}

impl Client {
    pub fn peer(&self) -> Option<IpAddr> {
        self.ends.map(|(peer, _)| peer)
    }

    /// Whether it means the gateway itself by this host and port.
    pub fn is_calling_us(&self, Endpoint { host, port }: &Endpoint) -> bool {
        host.is_named(API_HOST)
            || self.ends.is_some_and(|(_, ours)| {
                *port == ours.port()
                    && (host.is_named("localhost") || *host == Host::Ip(ours.ip().to_canonical()))
            })
    }

    /// How long it gets to begin a request.
    pub fn patience(&self, limits: &Limits) -> Duration {
        if self.is_surplus { limits.header_time.min(SURPLUS_PATIENCE) } else { limits.header_time }
    }

    pub fn check_seat(&self, limits: &Limits) -> Result<(), Refusal> {
        match self.is_surplus {
            true => Err(Refusal::overloaded(
                format!("{} connections", limits.connections),
                "connections",
            )),
            false => Ok(()),
        }
    }
}

/// A connection that no runtime polls yet.
enum Accepted {
    Tcp(std::net::TcpStream),
    #[cfg(unix)]
    Unix(std::os::unix::net::UnixStream),
}

impl Accepted {
    fn into_stream(self, idle_time: Duration) -> io::Result<Stream> {
        Ok(match self {
            Self::Tcp(socket) => Box::new(Idle::new(TcpStream::from_std(socket)?, idle_time)),
            #[cfg(unix)]
            Self::Unix(socket) => {
                Box::new(Idle::new(tokio::net::UnixStream::from_std(socket)?, idle_time))
            }
        })
    }
}

impl Listener {
    async fn accept(&self) -> io::Result<(Accepted, Option<(IpAddr, SocketAddr)>)> {
        match self {
            Self::Tcp(listener) | Self::Landing(listener) => loop {
                let (socket, peer) = listener.accept().await?;
                // These fail only if the client has already gone.
                if let Ok(ours) = socket.set_nodelay(true).and(socket.local_addr()) {
                    return Ok((Accepted::Tcp(socket.into_std()?), Some((peer.ip(), ours))));
                }
            },
            #[cfg(unix)]
            Self::Unix(listener) => {
                Ok((Accepted::Unix(listener.accept().await?.0.into_std()?), None))
            }
        }
    }
}

pub async fn accept(gateway: Arc<Gateway>, listener: Listener) {
    let (standing_room, mut was_well) = (Gauge::default(), true);
    let mut is_closing = gateway.is_closing.subscribe();
    for shard in gateway.shards.iter().cycle() {
        let closed = async {
            drop(is_closing.wait_for(|is_closing| *is_closing).await);
            tokio::time::sleep(LAST_CALL).await;
        };
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = closed => return,
        };
        if let (true, Err(error)) = (std::mem::replace(&mut was_well, accepted.is_ok()), &accepted)
        {
            tracing::warn!(%error, "connections cannot be accepted until some close");
        }
        let Ok((io, ends)) = accepted else {
            gateway.setup().upstreams.close_idle();
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let seat = gateway.connections.try_take(1, gateway.setup().policy.limits.connections);
        let is_surplus = seat.is_none();
        if let Some(seat) = seat.or_else(|| standing_room.try_take(1, MAX_SURPLUS)) {
            let landed = ends.filter(|_| matches!(listener, Listener::Landing(_)));
            let client = Client {
                ends: ends.filter(|_| landed.is_none()),
                tunnel: None,
                login: Credentials::default(),
                is_surplus,
                connection: Arc::default(),
                _seat: Arc::new(seat),
            };
            let gateway = gateway.clone();
            shard.spawn(async move {
                let Ok(io) = io.into_stream(gateway.setup().policy.limits.idle_time) else {
                    return;
                };
                match landed {
                    Some((_, at)) => {
                        drop(Box::pin(transparent::serve(gateway, client, io, at)).await)
                    }
                    None => serving::serve(gateway, client, io).await,
                }
            });
        }
    }
}
