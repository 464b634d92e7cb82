//! Turns a path template into a rule's `path`, and compares such paths.
//!
//! A rule's parameter stands for a whole segment. OpenAPI also has `{id}.json`, `{name}:cancel` and
//! `{base}...{head}`, for which the nearest rule matches more than the operation does. Such a path is
//! called widened.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::document::excerpt;
use super::error::PathError;
use super::limits::{MAX_PATH_BYTES, MAX_SEGMENTS};
use super::schemas::is_plain_name;
use crate::model::text::{fold_case, printable};
use crate::protocol::path::PathPattern;

#[derive(Clone, Debug)]
enum Segment {
    Literal {
        written: String,
        /// The text as the gateway compares it: decoded, and with its letter case folded.
        folded: String,
    },
    Parameter(String),
}

impl Segment {
    fn literal(written: &str) -> Self {
        let folded = fold_case(&percent_decode_str(written).decode_utf8_lossy());
        Self::Literal { written: written.into(), folded }
    }

    /// Reads a segment of a rule or of a filter, where any text is accepted.
    fn lenient(text: &str) -> Self {
        match parameter_name(text) {
            Some(name) => Self::Parameter(name.into()),
            None => Self::literal(text),
        }
    }

    /// Whether this segment matches everything that `other` does, apart from letter case.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Parameter(_), _) => true,
            (Self::Literal { folded: a, .. }, Self::Literal { folded: b, .. }) => a == b,
            (Self::Literal { .. }, Self::Parameter(_)) => false,
        }
    }
}

/// The paths that a rule matches.
#[derive(Clone, Debug)]
pub struct RulePath {
    segments: Vec<Segment>,
    pub is_prefix: bool,
    /// Whether the rule matches more than the template from which it was made.
    pub is_widened: bool,
}

impl RulePath {
    /// Makes the narrowest path that matches every request for `template` under `base`.
    pub fn from_template(base: &str, template: &str) -> Result<Self, PathError> {
        if base.len() + template.len() > MAX_PATH_BYTES {
            return Err(PathError::TooLong);
        }
        // Some documents tell operations apart by a query or a fragment, as in `/{bucket}?acl`.
        let (own_part, is_widened) = match template.split_once(['?', '#']) {
            Some((before, _)) => (before, true),
            None => (template, false),
        };
        let whole = format!("{base}/{}", own_part.strip_prefix('/').unwrap_or(own_part));
        let mut path = Self { segments: Vec::new(), is_prefix: false, is_widened };
        for text in whole.split_terminator('/').skip(1) {
            if path.segments.len() == MAX_SEGMENTS {
                return Err(PathError::TooLong);
            }
            path.push(text)?;
        }
        Ok(path)
    }

    fn push(&mut self, text: &str) -> Result<(), PathError> {
        if !text.contains(['{', '}', '*']) {
            if !has_one_reading(text) {
                return Err(PathError::Ambiguous(excerpt(text)));
            }
            self.segments.push(Segment::literal(text));
            return Ok(());
        }
        self.is_widened |= parameter_name(text).is_none();
        // The document's name is kept if a template can refer to it and it is not taken.
        let own_name = text.split(['{', '}']).nth(1).filter(|name| is_plain_name(name));
        let mut name = own_name.unwrap_or("id").to_owned();
        while self.parameters().any(|taken| taken == name) {
            name.push('2');
        }
        self.segments.push(Segment::Parameter(name));
        Ok(())
    }

    pub fn from_pattern(pattern: &PathPattern) -> Self {
        let (field, written) = pattern.as_field();
        Self { is_prefix: field == "prefix", ..Self::lenient(written) }
    }

    /// Reads any text as a path, for comparing it with others.
    pub fn lenient(text: &str) -> Self {
        let segments = text.split('/').filter(|segment| !segment.is_empty());
        let segments = segments.take(MAX_SEGMENTS + 1).map(Segment::lenient).collect();
        Self { segments, is_prefix: false, is_widened: false }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Parameter(name) => Some(name.as_str()),
            Segment::Literal { .. } => None,
        })
    }

    /// Lists the segments, with `*` for each parameter.
    pub fn masked_segments(&self) -> Vec<&str> {
        let masked = self.segments.iter().map(|segment| match segment {
            Segment::Parameter(_) => "*",
            Segment::Literal { written, .. } => written,
        });
        masked.collect()
    }

    fn pairs<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Segment, &'a Segment)> {
        self.segments.iter().zip(&other.segments)
    }

    fn admits_length_of(&self, other: &Self) -> bool {
        let (own, others) = (self.segments.len(), other.segments.len());
        own == others || (self.is_prefix && own < others)
    }

    /// Whether this matches every path that `other` does, apart from letter case. `other` must not
    /// be a prefix.
    pub fn covers(&self, other: &Self) -> bool {
        self.admits_length_of(other) && self.pairs(other).all(|(a, b)| a.covers(b))
    }

    /// Whether some path matches both, apart from letter case. `other` must not be a prefix.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.admits_length_of(other) && self.pairs(other).all(|(a, b)| a.covers(b) || b.covers(a))
    }

    /// Whether the two differ at most in their parameters' names and in letter case.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        !self.is_prefix && self.segments.len() == other.segments.len() && self.starts_with(other)
    }

    /// Whether this begins with the segments of `start`. A parameter equals only a parameter.
    pub fn starts_with(&self, start: &Self) -> bool {
        self.segments.len() >= start.segments.len()
            && self.pairs(start).all(|(a, b)| a.covers(b) && b.covers(a))
    }

    /// Whether two overlapping paths spell a segment differently, as `/Users` and `/users` do.
    pub fn is_spelled_unlike(&self, other: &Self) -> bool {
        self.pairs(other).any(|pair| match pair {
            (Segment::Literal { written: a, .. }, Segment::Literal { written: b, .. }) => a != b,
            _ => false,
        })
    }

    /// Whether this beats an overlapping path, in the order of [`PathPattern::rank`].
    pub fn is_more_specific_than(&self, other: &Self) -> bool {
        self.rank().gt(other.rank())
    }

    fn rank(&self) -> impl Iterator<Item = u8> {
        let ranks = self.segments.iter().map(|segment| match segment {
            Segment::Parameter(_) => 1,
            Segment::Literal { .. } => 2,
        });
        ranks.chain((!self.is_prefix).then_some(3))
    }
}

impl fmt::Display for RulePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.segments.is_empty() {
            return f.write_str("/");
        }
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Literal { written, .. } => write!(f, "/{written}"),
            Segment::Parameter(name) => write!(f, "/{{{name}}}"),
        })
    }
}

/// Returns `id` for `{id}`, and `None` for a segment that is anything but one parameter.
fn parameter_name(segment: &str) -> Option<&str> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    (!name.is_empty() && !name.contains(['{', '}'])).then_some(name)
}

/// Whether every server reads a literal segment as the same one segment, and a config file keeps it
/// as it is written. `a;v=1`, `a%2Fb` and `..` fail the first test, and a tab fails the second.
fn has_one_reading(segment: &str) -> bool {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    let is_unsafe = |c: char| {
        matches!(c, '/' | '\\' | ';' | '%' | char::REPLACEMENT_CHARACTER)
            || (c.is_whitespace() && c != ' ')
    };
    !matches!(&*decoded, "" | "." | "..")
        && !decoded.contains(is_unsafe)
        && segment.trim() == segment
        && printable(&decoded) == decoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_becomes_the_narrowest_path_and_says_if_that_is_wider() {
        for (template, expected, is_widened) in [
            ("/", "/v1", false),
            ("users/{user-id}/", "/v1/users/{user-id}", false),
            ("/a/{id}/b/{id}/{x|y}", "/v1/a/{id}/b/{id2}/{id22}", false),
            ("/files:batch/caf%C3%A9", "/v1/files:batch/caf%C3%A9", false),
            ("/calls/{Sid}.json", "/v1/calls/{Sid}", true),
            ("/jobs/{name}:cancel", "/v1/jobs/{name}", true),
            ("/compare/{base}...{head}", "/v1/compare/{base}", true),
            ("/files/*", "/v1/files/{id}", true),
            ("/{bucket}?acl", "/v1/{bucket}", true),
            ("/#Action=Send", "/v1", true),
        ] {
            let path = RulePath::from_template("/v1", template).unwrap();
            assert_eq!((&*path.to_string(), path.is_widened), (expected, is_widened));
        }
    }

    #[test]
    fn a_segment_with_several_readings_is_refused() {
        for template in ["/a/../b", "/a//b", "/a;v=1", "/a%2Fb", "/%2e", "/%2561", "/a\n", "/a "] {
            let error = RulePath::from_template("", template).unwrap_err();
            assert!(matches!(error, PathError::Ambiguous(_)), "{template}");
        }
    }
}
