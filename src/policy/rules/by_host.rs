//! An index of rules by host, so that a request is tested only against the rules for its own host.

use std::collections::HashMap;
use std::sync::Arc;

use super::by_path::ByPath;
use super::rule::{Allow, Route, Rule};
use crate::protocol::host::{Host, HostPattern};
use crate::protocol::mcp;
use crate::protocol::path::RequestPath;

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

/// The rules of one kind, in the config's order. The indexes hold positions in `all`.
#[derive(Debug)]
pub struct ByHost<T> {
    all: Vec<T>,
    /// The rules for a name such as `a.com`, and those for `*.a.com` under the key `.a.com`.
    named: HashMap<String, ByPath>,
    /// The rules for an IP address or a network.
    addressed: ByPath,
    /// The rules for `*`.
    anywhere: ByPath,
}

impl<T> Default for ByHost<T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            named: HashMap::new(),
            addressed: ByPath::default(),
            anywhere: ByPath::default(),
        }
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
            list.insert(&rule.rule().path, position);
        }
        Self { all, ..index }
    }
}

impl<T: HasRule> ByHost<T> {
    /// Returns the rules whose host pattern matches `host`, in the config's order.
    pub fn on(&self, host: &Host) -> Vec<&T> {
        self.select(host, |rules, found| found.extend(&rules.all))
    }

    /// Does the same as [`Self::on`], but leaves out most rules that match no reading of `path`.
    pub fn near(&self, host: &Host, path: &RequestPath) -> Vec<&T> {
        self.select(host, |rules, found| rules.find(path, found))
    }

    /// Returns the rules that `choose` picks from each index that could have a rule for `host`.
    fn select(&self, host: &Host, choose: impl Fn(&ByPath, &mut Vec<usize>)) -> Vec<&T> {
        let mut positions = Vec::new();
        match host {
            // A stdio server is not on the network, so no wildcard for hosts is meant for it.
            Host::Name(name) if mcp::stdio_server(host).is_some() => {
                if let Some(rules) = self.named.get(name) {
                    choose(rules, &mut positions);
                }
            }
            Host::Name(name) => {
                let domains = name.match_indices('.').map(|(at, _)| &name[at..]);
                let named = domains.chain([&name[..]]).filter_map(|name| self.named.get(name));
                for rules in named.chain([&self.anywhere]) {
                    choose(rules, &mut positions);
                }
            }
            Host::Ip(_) => {
                choose(&self.addressed, &mut positions);
                positions.retain(|position| self.all[*position].rule().site.pattern.matches(host));
                choose(&self.anywhere, &mut positions);
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|position| &self.all[position]).collect()
    }

    /// Lists the rules that name an IP address or a network.
    pub fn addressed(&self) -> impl Iterator<Item = &T> {
        self.addressed.all.iter().map(|position| &self.all[*position])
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
