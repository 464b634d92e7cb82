//! The settings and the pool that all outgoing requests share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;

use super::dial::Unreachable;
use super::gauge::Gauge;
use super::multiplexing::SharedConnections;
use super::pool::ConnectionPool;
use super::tls::TlsFailure;
use super::versions::KnownVersions;
use crate::policy::Policy;
use crate::policy::access::address::OwnPorts;
use crate::policy::rules::credentials::ClientCert;

/// The TLS settings of outgoing connections. Each keeps its own sessions, so a connection with no
/// certificate never resumes a session that was opened with one.
pub struct TlsSettings {
    pub anonymous: Arc<ClientConfig>,
    pub by_client_cert: HashMap<ClientCert, Arc<ClientConfig>>,
}

impl TlsSettings {
    pub(super) fn for_client(
        &self,
        cert: Option<&ClientCert>,
    ) -> Result<&Arc<ClientConfig>, Unreachable> {
        let Some(cert) = cert else { return Ok(&self.anonymous) };
        let unread = || TlsFailure::other("the rule's client_cert has not been read").into();
        self.by_client_cert.get(cert).ok_or_else(unread)
    }
}

/// The HTTP client for upstreams. It connects where its policy says, and ignores the proxy variables
/// of its own environment. `send` and `opening` add the methods that use it.
pub struct Upstreams {
    pub(super) policy: Arc<Policy>,
    pub(super) tls: TlsSettings,
    pub(super) pool: Arc<ConnectionPool>,
    pub(super) shared: SharedConnections,
    pub(super) versions: KnownVersions,
    /// The gateway's own ports. They are never dialled, so that no request loops back.
    pub own_ports: OwnPorts,
    /// Counts open upstream connections, which may include those made under an earlier policy.
    pub connections: Gauge,
    /// How long a connection may be silent. This is at least the longest timeout of any route.
    pub(super) idle_time: Duration,
}

impl Upstreams {
    pub fn new(policy: Arc<Policy>, tls: TlsSettings, own: OwnPorts, connections: Gauge) -> Self {
        let timeouts = policy.routes.iter().map(|route| route.timeout);
        let idle_time = timeouts.fold(policy.limits.idle_time, Duration::max);
        Self {
            policy,
            tls,
            pool: Arc::default(),
            shared: SharedConnections::default(),
            versions: KnownVersions::new(),
            own_ports: own,
            connections,
            idle_time,
        }
    }

    /// Closes the pooled connections that have been idle for too long.
    pub fn prune_idle(&self) {
        self.pool.prune();
        self.shared.prune();
    }

    /// Closes every connection that is not in use, and returns whether there were any.
    pub fn close_idle(&self) -> bool {
        self.pool.clear() | self.shared.close_idle()
    }
}
