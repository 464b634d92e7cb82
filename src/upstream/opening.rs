//! Opens a connection to a destination: directly or through a parent proxy, and then with TLS.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::connection::{Connection, OpenSocket, PoolKey, ProxyMode};
use super::dial::{self, Unreachable};
use super::gauge::Share;
use super::idle::IdleTimeout;
use super::lent::LentStream;
use super::stream::Stream;
use super::upstreams::Upstreams;
use super::wire::{Wire, WireControl};
use super::{parent, tls};
use crate::policy::access::address::{AddressClass, AddressGuard};
use crate::policy::rules::matching::Destination;
use crate::protocol::host::{Endpoint, Host, Scheme};
use crate::protocol::mcp;

/// How long a name lookup may take behind a parent proxy. The limit is short because outside names
/// often cannot be resolved there at all.
const MAX_LOOKUP_BEHIND_PARENT: Duration = Duration::from_secs(1);
/// How long idle connections get to close when they are evicted to make room for a new one.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);

impl Upstreams {
    /// Opens a plain byte stream to the destination, for a `tunnel` rule.
    pub async fn tunnel(&self, destination: &Destination) -> Result<Stream, Unreachable> {
        let mode = ProxyMode::tunnelled_if(destination.is_proxied);
        Ok(self.within_connect_time(mode, self.open_socket(destination, mode)).await?.io)
    }

    /// Opens an HTTP connection of the kind that `key` describes.
    pub(super) async fn connect(
        &self,
        destination: &Destination,
        key: &PoolKey,
        lent: Option<&LentStream>,
    ) -> Result<Connection, Unreachable> {
        self.within_connect_time(key.proxy_mode, async {
            let mut socket = match lent {
                Some(lent) => self.borrow_stream(lent).await?,
                None => self.open_socket(destination, key.proxy_mode).await?,
            };
            let mut is_http2 = key.wants_http2;
            if key.origin.scheme == Scheme::Https {
                (socket.io, is_http2) = tls::start(
                    self.tls.for_client(key.client_cert.as_deref())?,
                    socket.io,
                    &socket.control,
                    &key.origin.endpoint.host,
                    key.wants_http2,
                )
                .await?;
                if key.wants_http2 {
                    self.versions.note(&key.origin.endpoint, is_http2);
                }
            }
            Connection::handshake(socket, key.clone(), is_http2)
                .await
                .map_err(|_| Unreachable::Closed)
        })
        .await
    }

    /// Fails if `opening` takes longer than `limits.connect_time`.
    async fn within_connect_time<T>(
        &self,
        mode: ProxyMode,
        opening: impl Future<Output = Result<T, Unreachable>>,
    ) -> Result<T, Unreachable> {
        match timeout(self.policy.limits.connect_time, Box::pin(opening)).await {
            Ok(result) => result,
            Err(_) if mode == ProxyMode::Direct => Err(Unreachable::Timeout),
            Err(_) => Err(Unreachable::Parent(Box::new(Unreachable::Timeout))),
        }
    }

    async fn borrow_stream(&self, lent: &LentStream) -> Result<OpenSocket, Unreachable> {
        let stream = lent.take().await.ok_or(Unreachable::NotWrapped)?;
        let control = WireControl::default();
        let io = Box::new(Wire::new(stream, control.clone(), self.reserve_slot().await?));
        Ok(OpenSocket { io, peers: Vec::new(), control })
    }

    /// Connects to the destination, to a tunnel that leads there, or to the proxy that will relay.
    async fn open_socket(
        &self,
        destination: &Destination,
        mode: ProxyMode,
    ) -> Result<OpenSocket, Unreachable> {
        if mcp::stdio_server(&destination.dial.host).is_some() {
            return Err(Unreachable::NotWrapped);
        }
        let proxy = self.policy.upstream_proxy.as_ref().filter(|_| mode != ProxyMode::Direct);
        let Some(proxy) = proxy else {
            let slot = self.reserve_slot().await?;
            return self.dial(&destination.dial, &destination.guard, slot).await;
        };
        let peers = self.check_behind_parent(destination, proxy.check_addresses).await?;
        let slot = self.reserve_slot().await?;
        let through_parent = async {
            // The operator chose the parent proxy, so it may have a private address.
            let guard = AddressGuard {
                reach: AddressClass::Private,
                denied: Vec::new(),
                is_loopback_only: false,
            };
            let mut socket = self.dial(&proxy.origin.endpoint, &guard, slot).await?;
            if proxy.origin.scheme == Scheme::Https {
                (socket.io, _) = tls::start(
                    &self.tls.anonymous,
                    socket.io,
                    &socket.control,
                    &proxy.origin.endpoint.host,
                    false,
                )
                .await?;
            }
            if mode == ProxyMode::Tunnelled {
                socket.io = parent::tunnel(socket.io, proxy, &destination.dial).await?;
            }
            Ok(OpenSocket { peers, ..socket })
        };
        through_parent.await.map_err(|why| Unreachable::Parent(Box::new(why)))
    }

    /// Checks the addresses of a destination that the parent proxy will dial, and returns them. The
    /// parent may choose any of a name's addresses, so all must pass. A name that does not resolve
    /// here passes, and so does any name but a loopback name if `looks_up_names` is false.
    async fn check_behind_parent(
        &self,
        destination: &Destination,
        looks_up_names: bool,
    ) -> Result<Vec<SocketAddr>, Unreachable> {
        let host = &destination.dial.host;
        if !looks_up_names && matches!(host, Host::Name(_)) && !host.is_loopback() {
            return Ok(Vec::new());
        }
        let looked_up = timeout(MAX_LOOKUP_BEHIND_PARENT, dial::resolve(&destination.dial)).await;
        let peers = looked_up.ok().and_then(Result::ok).unwrap_or_default();
        for peer in &peers {
            destination.guard.check(*peer, &self.own_ports)?;
        }
        Ok(peers)
    }

    /// Counts a new connection against `limits.upstream_connections`. At the limit, the idle
    /// connections are closed to make room.
    async fn reserve_slot(&self) -> Result<Share, Unreachable> {
        let limit = self.policy.limits.upstream_connections;
        let mut slot = self.connections.try_take(1, limit);
        if slot.is_none() && self.close_idle() {
            sleep(EVICTION_PAUSE).await;
            slot = self.connections.try_take(1, limit);
        }
        slot.ok_or(Unreachable::TooMany(limit))
    }

    /// Opens a TCP connection, and wraps it in the layers that enforce deadlines and idle time.
    async fn dial(
        &self,
        endpoint: &Endpoint,
        guard: &AddressGuard,
        slot: Share,
    ) -> Result<OpenSocket, Unreachable> {
        let (socket, peer) = dial::dial(endpoint, guard, &self.own_ports).await?;
        let control = WireControl::default();
        let wire = Wire::new(socket, control.clone(), slot);
        let io = Box::new(IdleTimeout::new(wire, self.idle_time));
        Ok(OpenSocket { io, peers: vec![peer], control })
    }
}
