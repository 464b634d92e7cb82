//! Where a request that a rule lets out is sent, and which addresses it may reach.

use crate::policy::Policy;
use crate::policy::access::address::{AddressGuard, Class};
use crate::policy::rules::rule::{EgressOptions, Rule};
use crate::protocol::host::{Endpoint, Host, HostPattern, Scheme, WebOrigin};

#[derive(Clone, Debug)]
pub struct Destination {
    pub origin: WebOrigin,
    /// The origin's endpoint, unless `[connect_to]` pins it elsewhere.
    pub dial: Endpoint,
    pub guard: AddressGuard,
    /// Whether it goes through `upstream_proxy`.
    pub is_proxied: bool,
}

impl Policy {
    /// `applies` says whether a deny would cover the request if the host were the deny's address.
    pub(super) fn destination(
        &self,
        origin: WebOrigin,
        named: &HostPattern,
        passage: Option<&EgressOptions>,
        applies: impl Fn(&Rule) -> bool,
    ) -> Destination {
        let pinned = self.connect_to.get(&origin.endpoint);
        let dial = pinned.unwrap_or(&origin.endpoint).clone();
        let allow_private = passage.is_some_and(|passage| passage.allow_private);
        let reach = match named {
            pattern if allow_private || pinned.is_some() || pattern.addresses().is_some() => {
                Class::Private
            }
            HostPattern::Exact(Host::Name(name)) if name == "localhost" => Class::Loopback,
            _ => Class::Public,
        };
        let denied = (self.denies.addressed())
            .filter_map(|deny| Some((deny, deny.site.pattern.addresses()?)))
            .filter(|(deny, _)| deny.site.covers(origin.scheme, dial.port) && applies(deny))
            .map(|(_, addresses)| addresses)
            .collect();
        let is_loopback_only = origin.scheme == Scheme::Http
            && passage.is_some_and(|passage| !passage.set_headers.is_empty());
        let is_proxied = !is_loopback_only
            && self.upstream_proxy.as_ref().is_some_and(|proxy| {
                [&origin.endpoint, &dial].iter().all(|it| !proxy.excepts(origin.scheme, it))
                    && proxy.can_reach(&dial.host)
            });
        Destination {
            origin,
            dial,
            guard: AddressGuard { reach, denied, is_loopback_only },
            is_proxied,
        }
    }
}
