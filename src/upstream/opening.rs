//! From a destination to an open connection: straight or through a parent proxy, then TLS.

use std::net::SocketAddr;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Lane, Line, Way};
use super::gauge::Share;
use super::idle::Idle;
use super::stream::Stream;
use super::wire::{Control, Wire};
use super::{Unreachable, Upstreams, dial, parent};
use crate::policy::access::address::{AddressGuard, Class};
use crate::policy::rules::matching::Destination;
use crate::protocol::host::{Endpoint, Host, Scheme};

/// Behind a parent proxy, outside names often cannot be resolved at all.
const MAX_LOOKUP_BEHIND_PARENT: Duration = Duration::from_secs(1);
/// The time that idle connections get to close when their seats are needed.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);

impl Upstreams {
    pub async fn tunnel(&self, destination: &Destination) -> Result<Stream, Unreachable> {
        let way = if destination.is_proxied { Way::Tunnelled } else { Way::Direct };
        Ok(self.in_time(way, self.open(destination, way)).await?.io)
    }

    pub(super) async fn connect(
        &self,
        destination: &Destination,
        lane: &Lane,
    ) -> Result<Connection, Unreachable> {
        self.in_time(lane.way, async {
            let mut line = self.open(destination, lane.way).await?;
            let mut is_http2 = lane.wants_http2;
            if lane.origin.scheme == Scheme::Https {
                (line.io, is_http2) =
                    self.secure(line.io, &lane.origin.endpoint.host, is_http2).await?;
            }
            Connection::begin(line, lane.clone(), is_http2).await.map_err(|_| Unreachable::Closed)
        })
        .await
    }

    async fn in_time<T>(
        &self,
        way: Way,
        work: impl Future<Output = Result<T, Unreachable>>,
    ) -> Result<T, Unreachable> {
        let late = |_| match way {
            Way::Direct => Err(Unreachable::Timeout),
            _ => Err(Unreachable::Parent(Box::new(Unreachable::Timeout))),
        };
        timeout(self.policy.limits.connect_time, Box::pin(work)).await.unwrap_or_else(late)
    }

    async fn open(&self, destination: &Destination, way: Way) -> Result<Line, Unreachable> {
        let Some(proxy) = self.policy.upstream_proxy.as_ref().filter(|_| way != Way::Direct) else {
            return self.dial(&destination.dial, &destination.guard, self.seat().await?).await;
        };
        let peers = self.check_behind_parent(destination, proxy.check_addresses).await?;
        let seat = self.seat().await?;
        let through = async {
            let anywhere =
                AddressGuard { reach: Class::Private, denied: Vec::new(), is_loopback_only: false };
            let mut line = self.dial(&proxy.origin.endpoint, &anywhere, seat).await?;
            if proxy.origin.scheme == Scheme::Https {
                line.io = self.secure(line.io, &proxy.origin.endpoint.host, false).await?.0;
            }
            if way == Way::Tunnelled {
                line.io = parent::tunnel(line.io, proxy, &destination.dial).await?;
            }
            Ok(Line { peers, ..line })
        };
        through.await.map_err(|why| Unreachable::Parent(Box::new(why)))
    }

    /// The parent chooses among a name's addresses, so every one that is known here must pass.
    async fn check_behind_parent(
        &self,
        destination: &Destination,
        looks_up: bool,
    ) -> Result<Vec<SocketAddr>, Unreachable> {
        let host = &destination.dial.host;
        if !looks_up && matches!(host, Host::Name(_)) && !host.is_loopback() {
            return Ok(Vec::new());
        }
        let looked_up = timeout(MAX_LOOKUP_BEHIND_PARENT, dial::resolve(&destination.dial)).await;
        let peers = looked_up.ok().and_then(Result::ok).unwrap_or_default();
        peers.iter().try_for_each(|peer| destination.guard.check(*peer, &self.own))?;
        Ok(peers)
    }

    async fn seat(&self) -> Result<Share, Unreachable> {
        let limit = self.policy.limits.upstream_connections;
        let mut seat = self.connections.try_take(1, limit);
        if seat.is_none() && self.close_idle() {
            sleep(EVICTION_PAUSE).await;
            seat = self.connections.try_take(1, limit);
        }
        seat.ok_or(Unreachable::TooMany(limit))
    }

    async fn dial(
        &self,
        endpoint: &Endpoint,
        guard: &AddressGuard,
        seat: Share,
    ) -> Result<Line, Unreachable> {
        let (socket, peer) = dial::dial(endpoint, guard, &self.own).await?;
        let control = Control::default();
        let io = Box::new(Idle::new(Wire::new(socket, control.clone(), seat), self.idle_time));
        Ok(Line { io, peers: vec![peer], control })
    }

    /// Also says whether the server chose HTTP/2.
    async fn secure(
        &self,
        io: Stream,
        host: &Host,
        offers_http2: bool,
    ) -> Result<(Stream, bool), Unreachable> {
        let name = ServerName::try_from(host.bare())
            .map_err(|error| Unreachable::Tls(std::io::Error::other(error)))?;
        let protocols = offers_http2.then_some("h2").into_iter().chain(["http/1.1"]);
        let connector = self.tls.with_alpn(protocols.map(Into::into).collect());
        let tls = connector.connect(name, io).await.map_err(Unreachable::Tls)?;
        let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(tls), is_http2))
    }
}
