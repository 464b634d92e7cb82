//! The `upstream_proxy` setting: another proxy that the gateway itself must send its traffic
//! through.

use super::secret::Secret;
use crate::protocol::host::{Endpoint, Host, OriginPattern, Scheme, WebOrigin};

/// The proxy that connections to upstreams go through.
#[derive(Debug)]
pub struct ParentProxy {
    pub origin: WebOrigin,
    /// The proxy's login, as `user:password`.
    pub credentials: Option<Secret>,
    /// The hosts that are dialled directly.
    pub except: Vec<OriginPattern>,
    /// Whether the gateway also resolves each name itself, so that the address guard can check it.
    pub check_addresses: bool,
}

impl ParentProxy {
    /// Whether `except` lists this target.
    pub fn is_bypassed_for(&self, scheme: Scheme, target: &Endpoint) -> bool {
        let fits = |site: &OriginPattern| {
            site.pattern.matches(&target.host) && site.covers(scheme, target.port)
        };
        self.except.iter().any(fits)
    }

    /// Whether the proxy can be asked to dial `host`. A proxy on another machine would take a
    /// loopback address for its own.
    pub fn can_reach(&self, host: &Host) -> bool {
        !host.is_loopback() || self.origin.endpoint.host.is_loopback()
    }
}
