//! Rules of one kind in the config's order, with a quick way to those that a host could meet.

use std::collections::HashMap;
use std::sync::Arc;

use super::rule::{Allow, Route, Rule};
use crate::protocol::host::{Host, HostPattern};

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

impl HasRule for Allow {
    fn rule(&self) -> &Rule {
        &self.rule
    }
}

/// Each list holds places in `all`, rising.
#[derive(Debug)]
pub struct ByHost<T> {
    all: Vec<T>,
    /// By a name, or by a domain with its leading dot.
    named: HashMap<String, Vec<usize>>,
    addressed: Vec<usize>,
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
        for (place, rule) in all.iter().enumerate() {
            let list = match &rule.rule().site.pattern {
                HostPattern::Exact(Host::Name(name)) | HostPattern::Under(name) => {
                    index.named.entry(name.clone()).or_default()
                }
                HostPattern::Exact(Host::Ip(_)) | HostPattern::Range(_) => &mut index.addressed,
                HostPattern::Any => &mut index.anywhere,
            };
            list.push(place);
        }
        Self { all, ..index }
    }
}

impl<T: HasRule> ByHost<T> {
    /// The rules whose host pattern fits `host`.
    pub fn on(&self, host: &Host) -> Vec<&T> {
        let mut places = self.anywhere.clone();
        match host {
            Host::Ip(_) => {
                let fits = |place: &&usize| self.all[**place].rule().site.pattern.fits(host);
                places.extend(self.addressed.iter().filter(fits));
            }
            Host::Name(name) => {
                let domains = name.match_indices('.').map(|(at, _)| &name[at..]);
                places.extend(
                    domains.chain([&name[..]]).filter_map(|it| self.named.get(it)).flatten(),
                );
            }
        }
        places.sort_unstable();
        places.into_iter().map(|place| &self.all[place]).collect()
    }

    /// The rules that name an address or a network.
    pub fn addressed(&self) -> impl Iterator<Item = &T> {
        self.addressed.iter().map(|place| &self.all[*place])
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
    fn it_finds_just_what_a_scan_would_in_the_same_order() {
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
            let scanned = policy.denies.iter().filter(|it| it.site.pattern.fits(&host));
            let found = policy.denies.on(&host).into_iter().map(|it| it.line);
            assert_eq!(Vec::from_iter(found), Vec::from_iter(scanned.map(|it| it.line)), "{host}");
        }
    }
}
