//! Patterns for the names of tools, AWS operations and git refs, such as `create_*`.

use std::fmt;

use regex::{Regex, RegexBuilder};

use crate::model::mistake::Mistake;

const WILDCARD: char = '*';
const MAX_PATTERN_BYTES: usize = 256;

/// A name in which each `*` stands for any text. Letter case is ignored, since a server may ignore
/// it, and a deny or a route must then still apply.
#[derive(Clone, Debug)]
pub struct NamePattern {
    written: String,
    /// `None` for a plain name.
    regex: Option<Regex>,
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let wrong = || {
            Mistake::new(
                format!("`{text}` is neither a name nor a pattern"),
                "write one name, in which * may stand for any text",
            )
        };
        let is_regex = text.contains(['?', '[', '(', '|', '^', '$', '\\', '{']);
        if is_regex || text.len() > MAX_PATTERN_BYTES || text.contains(char::is_control) {
            return Err(wrong());
        }
        let compile = || {
            let parts: Vec<_> = text.split(WILDCARD).map(regex::escape).collect();
            RegexBuilder::new(&format!("(?s)^{}$", parts.join(".*"))).case_insensitive(true).build()
        };
        let regex = text.contains(WILDCARD).then(compile).transpose().map_err(|_| wrong())?;
        Ok(Self { written: text.into(), regex })
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(name),
            None => self.written.eq_ignore_ascii_case(name),
        }
    }

    /// Ranks patterns that match the same name. A plain name is highest, and then the longest.
    pub fn rank(&self) -> usize {
        match self.regex {
            Some(_) => 1 + self.written.len() - self.written.matches(WILDCARD).count(),
            None => usize::MAX,
        }
    }

    /// Whether `wider` matches every name that this does, and more, as `*` does for `get_*`.
    pub fn is_within(&self, wider: &Self) -> bool {
        wider.matches(&self.written) && !self.matches(&wider.written)
    }

    /// Whether some name matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        let ends = |pattern: &Self| {
            let text = pattern.written.to_ascii_lowercase();
            Some((
                text.split_once(WILDCARD)?.0.to_owned(),
                text.rsplit_once(WILDCARD)?.1.to_owned(),
            ))
        };
        match (ends(self), ends(other)) {
            (None, _) => other.matches(&self.written),
            (_, None) => self.matches(&other.written),
            (Some((start, end)), Some((other_start, other_end))) => {
                (start.starts_with(&other_start) || other_start.starts_with(&start))
                    && (end.ends_with(&other_end) || other_end.ends_with(&end))
            }
        }
    }
}

/// Returns the pattern that matches `name` most closely.
pub fn closest_match<'p>(patterns: &'p [NamePattern], name: &str) -> Option<&'p NamePattern> {
    patterns.iter().filter(|pattern| pattern.matches(name)).max_by_key(|pattern| pattern.rank())
}

/// Lists each pair of patterns, one from each list, that some name matches.
pub fn overlapping<'p>(
    ours: &'p [NamePattern],
    theirs: &'p [NamePattern],
) -> impl Iterator<Item = (&'p NamePattern, &'p NamePattern)> {
    let pairs = ours.iter().flat_map(move |our| theirs.iter().map(move |their| (our, their)));
    pairs.filter(|(our, their)| our.overlaps(their))
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
