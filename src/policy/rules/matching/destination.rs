//! Where a request that a rule lets out is sent, and which addresses it may reach.

use std::sync::Arc;

use crate::policy::Policy;
use crate::policy::access::address::{AddressClass, AddressGuard};
use crate::policy::rules::credentials::{AwsSigning, ClientCert};
use crate::policy::rules::rule::{EgressOptions, Rule};
use crate::protocol::host::{Endpoint, Host, HostPattern, Scheme, WebOrigin};

/// Everything that the `upstream` module needs to connect for one request.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The scheme to speak, and the host to name in TLS and in the `Host` header.
    pub origin: WebOrigin,
    /// The endpoint to connect to. This is the origin's own unless `[connect_to]` maps it to
    /// another.
    pub dial: Endpoint,
    pub guard: AddressGuard,
    /// Whether the connection goes through `upstream_proxy`.
    pub is_proxied: bool,
    pub aws_sigv4: Option<Arc<AwsSigning>>,
    pub client_cert: Option<Arc<ClientCert>>,
}

impl Destination {
    /// Lets a cleartext request go only to loopback, and not through a parent proxy.
    pub fn keep_secrets_off_the_network(&mut self) {
        if self.origin.scheme == Scheme::Http {
            self.guard.is_loopback_only = true;
            self.is_proxied = false;
        }
    }
}

impl Policy {
    /// Works out how to reach `origin` under a rule that has `host_pattern` and the `egress`
    /// options.
    ///
    /// A name may resolve to an address that a deny rule names. `applies` says whether such a deny
    /// would cover this request, apart from its host.
    pub(super) fn destination(
        &self,
        origin: WebOrigin,
        host_pattern: &HostPattern,
        egress: Option<&EgressOptions>,
        applies: impl Fn(&Rule) -> bool,
    ) -> Destination {
        let redirected = self.connect_to.get(&origin.endpoint);
        let dial = redirected.unwrap_or(&origin.endpoint).clone();
        let allow_private = egress.is_some_and(|egress| egress.allow_private);
        // A private address is reachable only if the config asks for it: with `allow_private`, with
        // `[connect_to]`, or by naming the address in the rule.
        let reach = match host_pattern {
            pattern if allow_private || redirected.is_some() || pattern.addresses().is_some() => {
                AddressClass::Private
            }
            HostPattern::Exact(Host::Name(name)) if name == "localhost" => AddressClass::Loopback,
            _ => AddressClass::Public,
        };
        let denied = self
            .denies
            .addressed()
            .filter_map(|deny| Some((deny, deny.site.pattern.addresses()?)))
            .filter(|(deny, _)| deny.site.covers(origin.scheme, dial.port) && applies(deny))
            .map(|(_, addresses)| addresses)
            .collect();
        let is_proxied = self.upstream_proxy.as_ref().is_some_and(|proxy| {
            [&origin.endpoint, &dial]
                .iter()
                .all(|endpoint| !proxy.is_bypassed_for(origin.scheme, endpoint))
                && proxy.can_reach(&dial.host)
        });
        let mut destination = Destination {
            origin,
            dial,
            guard: AddressGuard { reach, denied, is_loopback_only: false },
            is_proxied,
            aws_sigv4: egress.and_then(|egress| egress.aws_sigv4.clone()),
            client_cert: egress.and_then(|egress| egress.client_cert.clone()),
        };
        if egress.is_some_and(EgressOptions::sends_secrets) {
            destination.keep_secrets_off_the_network();
        }
        destination
    }
}
