//! What the gateway knows about the connection that a request arrived on.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::credentials::Credentials;
use crate::gateway::api::API_HOST;
use crate::gateway::framing::hangup::HangupSwitch;
use crate::model::ids::AgentName;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::protocol::host::{Endpoint, Host, WebOrigin};
use crate::upstream::gauge::Share;
use crate::upstream::lent::LentStream;
use crate::upstream::owner::LoginTracker;

/// How long a surplus connection gets to send the request that will be refused.
const SURPLUS_HEADER_TIMEOUT: Duration = Duration::from_secs(2);

/// The two ends of a client's TCP connection.
#[derive(Clone, Copy)]
pub struct TcpAddresses {
    pub peer: IpAddr,
    pub local: SocketAddr,
}

/// Describes one connection from a client. A tunnel on that connection gets a clone, in which
/// `tunnel` and `credentials` are filled in.
#[derive(Clone)]
pub struct ClientConnection {
    /// `None` unless the client dialled the proxy's TCP port.
    addresses: Option<TcpAddresses>,
    /// The target of the tunnel that the requests arrive through, if there is one. Its scheme
    /// changes from HTTP to HTTPS when the client starts TLS.
    pub tunnel: Option<WebOrigin>,
    /// The credentials that the client gave when it opened the tunnel.
    pub credentials: Credentials,
    /// True if the connection arrived when `limits.connections` was reached. All its requests are
    /// refused.
    pub is_surplus: bool,
    pub login_tracker: Arc<LoginTracker>,
    pub lent_stream: LentStream,
    /// Has no effect in HTTP/2, which always notices a hang-up.
    pub hangup: HangupSwitch,
    /// Counts the connection as open until the last clone is dropped.
    slot: Arc<ConnectionSlot>,
}

struct ConnectionSlot {
    share: Mutex<Share>,
    /// Set while the connection's agent has its share of connections without this one.
    is_over_share: AtomicBool,
}

impl ClientConnection {
    pub fn new(addresses: Option<TcpAddresses>, slot: Share, is_surplus: bool) -> Self {
        Self {
            addresses,
            tunnel: None,
            credentials: Credentials::default(),
            is_surplus,
            login_tracker: Arc::default(),
            lent_stream: LentStream::default(),
            hangup: HangupSwitch::default(),
            slot: Arc::new(ConnectionSlot { share: Mutex::new(slot), is_over_share: false.into() }),
        }
    }

    /// Returns the client's address, if it dialled the proxy's TCP port.
    pub fn peer(&self) -> Option<IpAddr> {
        self.addresses.map(|addresses| addresses.peer)
    }

    /// Whether this client means the gateway itself by the given host and port. The gateway answers
    /// to [`API_HOST`], and on its own port to `localhost` and to the address that was dialled.
    pub fn means_gateway(&self, Endpoint { host, port }: &Endpoint) -> bool {
        if host.is_named(API_HOST) {
            return true;
        }
        let Some(TcpAddresses { local, .. }) = self.addresses else { return false };
        *port == local.port()
            && (host.is_named("localhost") || *host == Host::Ip(local.ip().to_canonical()))
    }

    /// Returns how long the client gets to send the head of a request.
    pub fn header_timeout(&self, limits: &Limits) -> Duration {
        if self.is_surplus {
            limits.header_time.min(SURPLUS_HEADER_TIMEOUT)
        } else {
            limits.header_time
        }
    }

    /// Counts the connection towards the share of the first agent that uses it, or fails if that
    /// agent has its share of `limits.connections`.
    pub fn count_for(&self, agent: &AgentName, limits: &Limits) -> Result<(), Refusal> {
        let mut share = self.slot.share.lock().unwrap_or_else(PoisonError::into_inner);
        let is_counted = share.try_give_to(agent, limits.connections);
        self.slot.is_over_share.store(!is_counted, Ordering::Relaxed);
        if is_counted { Ok(()) } else { Err(Refusal::over_share("connections")) }
    }

    /// Whether the connection is over a limit, and so is to be closed after its refusal.
    pub fn is_unwelcome(&self) -> bool {
        self.is_surplus || self.slot.is_over_share.load(Ordering::Relaxed)
    }

    /// Fails if this is a surplus connection.
    pub fn check_connection_limit(&self, limits: &Limits) -> Result<(), Refusal> {
        if self.is_surplus {
            let exhausted = format!("{} connections", limits.connections);
            return Err(Refusal::overloaded(exhausted, "connections"));
        }
        Ok(())
    }
}
