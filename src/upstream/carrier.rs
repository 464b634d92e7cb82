//! Chooses what carries a request that is not guarded: a connection of its own, or a stream on a
//! shared one.

use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use tokio::time::{Instant, timeout_at};

use super::body::Body;
use super::connection::{Connection, PoolKey};
use super::dial::Unreachable;
use super::lent::LentStream;
use super::multiplexing::{Opening, SharedStream, Vacancy};
use super::upstreams::Upstreams;
use crate::policy::rules::matching::Destination;
use crate::protocol::mcp;

pub enum Carrier {
    Own(Connection),
    Shared(SharedStream),
}

impl Carrier {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::Own(connection) => connection,
            Self::Shared(stream) => stream.connection(),
        }
    }

    pub async fn send(
        &mut self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        self.connection().control.begin_request(None);
        match self {
            Self::Own(connection) => connection.send(request).await,
            Self::Shared(stream) => stream.send(request).await,
        }
    }
}

/// A carrier, and whether its connection was open before the request came.
pub struct FoundCarrier {
    pub carrier: Carrier,
    pub is_reused: bool,
}

impl Upstreams {
    /// Finds room on a shared connection, or takes one that has been idle for less than `max_idle`,
    /// or opens one.
    pub(super) async fn find_carrier(
        &self,
        destination: &Destination,
        key: &PoolKey,
        lent: Option<&LentStream>,
        max_idle: Duration,
    ) -> Result<FoundCarrier, Unreachable> {
        let endpoint = &key.origin.endpoint;
        let may_share = key.wants_http2
            && key.owner.is_none()
            && mcp::stdio_server(&endpoint.host).is_none()
            && !self.versions.is_known_to_lack_http2(endpoint);
        let mut opening = None;
        if may_share {
            match Box::pin(self.wait_for_stream(destination, key)).await {
                Ok(stream) => {
                    return Ok(FoundCarrier { carrier: Carrier::Shared(stream), is_reused: true });
                }
                Err(duty) => opening = duty,
            }
        }
        let pooled = self.take_pooled(destination, key, max_idle);
        let is_reused = pooled.is_some();
        let connection = match pooled {
            Some(connection) => connection,
            None => Box::pin(self.connect(destination, key, lent)).await?,
        };
        if !may_share {
            return Ok(FoundCarrier { carrier: Carrier::Own(connection), is_reused });
        }
        let added = self.shared.add(connection, opening);
        let carrier = added.map_or_else(|connection| Carrier::Own(*connection), Carrier::Shared);
        Ok(FoundCarrier { carrier, is_reused })
    }

    /// Takes a stream, after waiting for any connection that another request is opening. Fails if
    /// this request must open one, with the duty if others will wait for it.
    async fn wait_for_stream(
        &self,
        destination: &Destination,
        key: &PoolKey,
    ) -> Result<SharedStream, Option<Opening>> {
        let deadline = Instant::now() + self.policy.limits.connect_time / 2;
        loop {
            match self.shared.find(key, |connection| self.may_use(destination, connection)) {
                Vacancy::Stream(stream) => return Ok(stream),
                Vacancy::Open(opening) => return Err(Some(opening)),
                Vacancy::WaitFor(mut result) => {
                    let has_room = async { result.wait_for(|has_room| *has_room).await.is_ok() };
                    if timeout_at(deadline, has_room).await != Ok(true) {
                        return Err(None);
                    }
                }
            }
        }
    }

    /// Takes a connection from the pool of idle ones.
    pub(super) fn take_pooled(
        &self,
        destination: &Destination,
        key: &PoolKey,
        max_idle: Duration,
    ) -> Option<Connection> {
        self.pool.take(key, max_idle, |connection| self.may_use(destination, connection))
    }

    /// Checks a connection's addresses again, because a rule that may reach other addresses could
    /// have opened it.
    fn may_use(&self, destination: &Destination, connection: &Connection) -> bool {
        connection.peers.iter().all(|peer| destination.guard.check(*peer, &self.own_ports).is_ok())
    }
}
