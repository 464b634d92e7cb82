//! `upstream_proxy`: a proxy that the gateway itself must go through.

use super::secret::Secret;
use crate::protocol::host::{Endpoint, Host, Scheme, Site, WebOrigin};

#[derive(Debug)]
pub struct ParentProxy {
    pub origin: WebOrigin,
    /// `user:password`
    pub credentials: Option<Secret>,
    pub except: Vec<Site>,
    /// Whether names are resolved here as well, for the address guard.
    pub check_addresses: bool,
}

impl ParentProxy {
    pub fn excepts(&self, scheme: Scheme, target: &Endpoint) -> bool {
        let fits =
            |site: &Site| site.pattern.fits(&target.host) && site.covers(scheme, target.port);
        self.except.iter().any(fits)
    }

    /// To a proxy on another machine, loopback would mean that machine.
    pub fn can_reach(&self, host: &Host) -> bool {
        !host.is_loopback() || self.origin.endpoint.host.is_loopback()
    }
}
