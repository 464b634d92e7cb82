//! An index of rules by path, so that a host with thousands of rules is as quick as one with ten.

use std::collections::HashMap;

use crate::protocol::path::{PathPattern, PathReading, RequestPath};

/// Testing this many rules in turn is quicker than walking the tree.
const MAX_SCANNED_RULES: usize = 8;

/// A tree with a branch for each segment of each pattern. Rules are known by their positions.
#[derive(Debug)]
pub struct ByPath {
    /// The root comes first. Nodes name each other by their places in this list.
    nodes: Vec<Node>,
    /// Every rule in the tree, in ascending order.
    pub all: Vec<usize>,
}

#[derive(Debug, Default)]
struct Node {
    after_literal: HashMap<Vec<u8>, usize>,
    after_parameter: Option<usize>,
    /// The rules whose `path` or `prefix` ends here.
    rules: Vec<usize>,
}

impl Default for ByPath {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], all: Vec::new() }
    }
}

impl ByPath {
    pub fn insert(&mut self, pattern: &PathPattern, position: usize) {
        self.all.push(position);
        for reading in PathReading::ALL {
            let mut at = 0;
            for literal in pattern.index_keys(reading) {
                let unused = self.nodes.len();
                let node = &mut self.nodes[at];
                at = match literal {
                    Some(literal) => *node.after_literal.entry(literal).or_insert(unused),
                    None => *node.after_parameter.get_or_insert(unused),
                };
                if at == unused {
                    self.nodes.push(Node::default());
                }
            }
            if self.nodes[at].rules.last() != Some(&position) {
                self.nodes[at].rules.push(position);
            }
        }
    }

    /// Adds to `found` each rule that matches `path` in any reading, and perhaps some that do not.
    /// A rule may be added twice.
    pub fn find(&self, path: &RequestPath, found: &mut Vec<usize>) {
        if self.all.len() <= MAX_SCANNED_RULES {
            return found.extend(&self.all);
        }
        for reading in path.distinct_readings() {
            let mut reached = vec![&self.nodes[0]];
            let mut keys = path.index_keys(*reading);
            while !reached.is_empty() {
                found.extend(reached.iter().flat_map(|node| &node.rules));
                let Some(key) = keys.next() else { break };
                let branches =
                    |node: &Node| [node.after_literal.get(&key).copied(), node.after_parameter];
                let next = reached.into_iter().flat_map(branches).flatten();
                reached = next.map(|place| &self.nodes[place]).collect();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeds::seeded;

    fn path_of(segments: &'static [&'static str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(segments), 0..4)
            .prop_map(|segments| format!("/{}", segments.join("/")))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_index_misses_no_rule_that_matches(
            patterns in prop::collection::vec(
                (path_of(&["a", "A", "%61", "é", "É", "\u{212a}", "k", "a;b", "a%2Fk", "{x}", "{y}"]), any::<bool>()),
                30..40,
            ),
            path in path_of(&["a", "A", "%41", "%C3%A9", "É", "%E2%84%AA", "K", "a;b", "a%2fk", "", ".", "..", "%ff"]),
        ) {
            let Ok(path) = RequestPath::parse(&path) else { return Ok(()) };
            let parsed = patterns.iter().filter_map(|(text, is_prefix)| PathPattern::parse(text, *is_prefix).ok());
            let patterns: Vec<_> = parsed.collect();
            let mut index = ByPath::default();
            for (position, pattern) in patterns.iter().enumerate() {
                index.insert(pattern, position);
            }
            let mut found = Vec::new();
            index.find(&path, &mut found);
            for (position, pattern) in patterns.iter().enumerate() {
                let matches = PathReading::ALL.iter().any(|reading| pattern.matches(&path, *reading));
                prop_assert!(!matches || found.contains(&position), "{pattern}");
            }
        }
    }

    #[test]
    fn of_many_rules_only_those_on_the_path_are_found() {
        let mut index = ByPath::default();
        for number in 0..100 {
            index.insert(&PathPattern::parse(&format!("/{{v}}/t{number}"), true).unwrap(), number);
        }
        let mut found = Vec::new();
        index.find(&RequestPath::parse("/v1/T42/x").unwrap(), &mut found);
        assert_eq!(found, [42]);
    }
}
