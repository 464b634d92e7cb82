//! An index of rules by host, so that a request is tested only against the rules for its own host.

use std::collections::HashMap;
use std::sync::Arc;

use super::rule::{Allow, Route, Rule};
use crate::protocol::host::{Host, HostPattern};
use crate::protocol::mcp;

/// A deny, a route or an allow. Each has a [`Rule`] that says which requests it is about.
pub trait HasRule {
    fn rule(&self) -> &Rule;
}

impl HasRule for Rule {
    fn rule(&self) -> &Rule {
        self
    }
}

impl HasRule for Arc<Route> {
    fn rule(&self) -> &Rule {
        &self.rule
    }
}

impl HasRule for Arc<Allow> {
    fn rule(&self) -> &Rule {
        &self.rule
    }
}

/// The rules of one kind, in the config's order. The lists hold ascending positions in `all`.
#[derive(Debug)]
pub struct ByHost<T> {
    all: Vec<T>,
    /// The rules for a name such as `a.com`, and those for `*.a.com` under the key `.a.com`.
    named: HashMap<String, Vec<usize>>,
    /// The rules for an IP address or a network.
    addressed: Vec<usize>,
    /// The rules for `*`.
    anywhere: Vec<usize>,
}

impl<T> Default for ByHost<T> {
    fn default() -> Self {
        Self { all: Vec::new(), named: HashMap::new(), addressed: Vec::new(), anywhere: Vec::new() }
    }
}

impl<T: HasRule> From<Vec<T>> for ByHost<T> {
    fn from(all: Vec<T>) -> Self {
        let mut index = Self::default();
        for (position, rule) in all.iter().enumerate() {
            let list = match &rule.rule().site.pattern {
                HostPattern::Exact(Host::Name(name)) | HostPattern::Under(name) => {
                    index.named.entry(name.clone()).or_default()
                }
                HostPattern::Exact(Host::Ip(_)) | HostPattern::Range(_) => &mut index.addressed,
                HostPattern::Any => &mut index.anywhere,
            };
            list.push(position);
        }
        Self { all, ..index }
    }
}

impl<T: HasRule> ByHost<T> {
    /// Returns the rules whose host pattern matches `host`, in the config's order.
    pub fn on(&self, host: &Host) -> Vec<&T> {
        // A stdio server is not on the network, so no wildcard for hosts is meant for it.
        if let Host::Name(name) = host
            && mcp::stdio_server(host).is_some()
        {
            let positions = self.named.get(name).into_iter().flatten();
            return positions.map(|position| &self.all[*position]).collect();
        }
        let mut positions = self.anywhere.clone();
        match host {
            Host::Ip(_) => {
                let fits =
                    |position: &&usize| self.all[**position].rule().site.pattern.matches(host);
                positions.extend(self.addressed.iter().filter(fits));
            }
            Host::Name(name) => {
                let domains = name.match_indices('.').map(|(at, _)| &name[at..]);
                positions.extend(
                    domains.chain([&name[..]]).filter_map(|name| self.named.get(name)).flatten(),
                );
            }
        }
        positions.sort_unstable();
        positions.into_iter().map(|position| &self.all[position]).collect()
    }

    /// Lists the rules that name an IP address or a network.
    pub fn addressed(&self) -> impl Iterator<Item = &T> {
        self.addressed.iter().map(|position| &self.all[*position])
    }
}

impl<T> std::ops::Deref for ByHost<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::samples::policy;

    #[test]
    fn the_index_finds_what_a_scan_would_in_the_same_order() {
        let patterns = [
            "*.b.test",
            "a.b.test",
            "10.0.0.0/8",
            "*",
            "*.test",
            "10.1.1.1",
            "b.test",
            "[::1]",
            "*.b.test",
        ];
        let policy = policy(&patterns.map(|host| format!("[[deny]]\nhost = '{host}'\n")).concat());
        for host in
            ["a.b.test", "c.a.b.test", "b.test", "ab.test", "test", "10.1.1.1", "11.1.1.1", "[::1]"]
        {
            let host = Host::parse(host).unwrap();
            let scanned = policy.denies.iter().filter(|deny| deny.site.pattern.matches(&host));
            let found = policy.denies.on(&host).into_iter().map(|deny| deny.line);
            let scanned: Vec<_> = scanned.map(|deny| deny.line).collect();
            assert_eq!(found.collect::<Vec<_>>(), scanned, "{host}");
        }
    }
}
