//! The patterns with which rules match paths, such as `/v1/charges/{id}/refund`.

use std::fmt;

use super::{PathReading, RequestPath, Segment};
use crate::model::mistake::Mistake;
use crate::model::text::fold_case;

/// Folds a segment's letter case.
fn folded(segment: &[u8]) -> Segment {
    fold_case(&String::from_utf8_lossy(segment)).into_bytes()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum PatternSegment {
    Literal(Segment),
    /// A `{name}`, which matches any one segment that is not empty.
    Parameter,
}

/// A rule's `path`, or its `prefix`, which also matches every path below it.
#[derive(Clone, Debug)]
pub struct PathPattern {
    /// The pattern as it is shown, with needless slashes and spaces removed.
    written: String,
    is_prefix: bool,
    /// The pattern's segments in each [`PathReading`], in the order of [`PathReading::ALL`].
    readings: [Vec<PatternSegment>; 3],
    /// Each parameter's name and its index in the normalised reading.
    parameters: Vec<(String, usize)>,
}

impl PathPattern {
    /// Returns the prefix `/`, which matches every path.
    pub fn everything() -> Self {
        Self {
            written: "/".into(),
            is_prefix: true,
            readings: Default::default(),
            parameters: Vec::new(),
        }
    }

    pub fn parse(text: &str, is_prefix: bool) -> Result<Self, Mistake> {
        if text.contains(['?', '#']) || text.contains("://") {
            return Err(Mistake::new(
                "a rule matches the path alone",
                "leave out the host, the query and the fragment",
            ));
        }
        let mut pattern = Self { is_prefix, ..Self::everything() };
        let segments = text.split('/').filter(|segment| !matches!(*segment, "" | "."));
        let segments =
            segments.map(|segment| pattern.push(segment)).collect::<Result<Vec<_>, _>>()?;
        pattern.written = format!("/{}", segments.join("/"));
        Ok(pattern)
    }

    /// Appends a segment to the pattern, and returns the segment as it is shown.
    fn push(&mut self, segment: &str) -> Result<String, Mistake> {
        let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(str::trim);
        if let Some(name) = name.filter(|name| !name.is_empty() && !name.contains(['{', '}'])) {
            if self.parameter_index(name).is_some() {
                return Err(Mistake::new(
                    format!("the parameter {{{name}}} appears twice"),
                    "rename one of them",
                ));
            }
            self.parameters
                .push((name.into(), self.readings[PathReading::Normalised as usize].len()));
            for pieces in &mut self.readings {
                pieces.push(PatternSegment::Parameter);
            }
            return Ok(format!("{{{name}}}"));
        }
        if segment.contains(['{', '}', '*']) {
            return Err(Mistake::new(
                format!("`{segment}` is neither plain text nor a parameter"),
                "write {name} for one whole segment, or use `prefix` for everything below a path",
            ));
        }
        let literal = RequestPath::parse(&format!("/{segment}")).ok().filter(|_| segment != "..");
        let literal = literal.ok_or_else(|| {
            Mistake::new("a rule's path cannot hold `..`", "write where it leads")
        })?;
        for (reading, pieces) in PathReading::ALL.into_iter().zip(&mut self.readings) {
            let spell = |segment: &Segment| {
                if reading == PathReading::Raw { segment.clone() } else { folded(segment) }
            };
            pieces.extend(literal.segments(reading).iter().map(spell).map(PatternSegment::Literal));
        }
        Ok(segment.into())
    }

    pub fn is_prefix(&self) -> bool {
        self.is_prefix
    }

    /// Whether `path` matches in one reading. Only the raw reading is sensitive to letter case.
    pub fn matches(&self, path: &RequestPath, reading: PathReading) -> bool {
        let (pieces, segments) = (&self.readings[reading as usize], path.segments(reading));
        let fits = |(piece, segment): (&PatternSegment, &Segment)| match piece {
            PatternSegment::Parameter => !segment.is_empty(),
            PatternSegment::Literal(literal) if reading == PathReading::Raw => literal == segment,
            PatternSegment::Literal(literal) if segment.is_ascii() => {
                literal.eq_ignore_ascii_case(segment)
            }
            PatternSegment::Literal(literal) => *literal == folded(segment),
        };
        (segments.len() == pieces.len() || (self.is_prefix && segments.len() > pieces.len()))
            && pieces.iter().zip(segments).all(fits)
    }

    /// Lists each segment as an index keeps it, or `None` for a parameter. A segment that matches
    /// has the same key in [`RequestPath::index_keys`].
    pub fn index_keys(&self, reading: PathReading) -> impl Iterator<Item = Option<Segment>> {
        self.readings[reading as usize].iter().map(|piece| match piece {
            PatternSegment::Literal(literal) => Some(literal.to_ascii_lowercase()),
            PatternSegment::Parameter => None,
        })
    }

    /// Returns the name of the config field, `path` or `prefix`, and its value.
    pub fn as_field(&self) -> (&'static str, &str) {
        (if self.is_prefix { "prefix" } else { "path" }, &self.written)
    }

    pub fn is_everything(&self) -> bool {
        self.is_prefix && self.readings[PathReading::Raw as usize].is_empty()
    }

    /// Returns the index of the segment that a parameter stands for, counting from 0.
    pub fn parameter_index(&self, name: &str) -> Option<usize> {
        self.parameters.iter().find(|(parameter, _)| parameter == name).map(|(_, place)| *place)
    }

    /// Returns a parameter's decoded value in `path`.
    ///
    /// Returns `None` if servers could read different values, as with `a;1` or `a%2Fb`. A key made
    /// from such a value could be shared by two effects, or differ between two requests for one
    /// effect.
    pub fn parameter<'p>(&self, name: &str, path: &'p RequestPath) -> Option<&'p [u8]> {
        let place = self.parameter_index(name)?;
        let value = path.segments(PathReading::Normalised).get(place)?;
        (path.decoded_once().nth(place)? == *value).then_some(value)
    }

    /// Ranks patterns that match the same path. The sequence that compares higher is more specific.
    /// At the first segment that differs, a literal beats a parameter, which beats the end of a
    /// prefix. A `path` beats a `prefix` with the same segments.
    pub fn rank(&self) -> impl Iterator<Item = u8> {
        let pieces = self.readings[PathReading::Normalised as usize].iter();
        pieces
            .map(|piece| if *piece == PatternSegment::Parameter { 1 } else { 2 })
            .chain((!self.is_prefix).then_some(3))
    }

    /// Returns a value that is equal for patterns that no request can tell apart, such as `/a/{x}`
    /// and `/A/{y}`.
    pub fn shape(&self) -> impl std::hash::Hash + Eq + use<> {
        (self.is_prefix, self.readings[PathReading::Normalised as usize].clone())
    }
}

impl RequestPath {
    /// Lists the keys under which an index has the patterns that match each segment.
    pub fn index_keys(&self, reading: PathReading) -> impl Iterator<Item = Segment> {
        self.segments(reading).iter().map(|segment| {
            let mut key = if segment.is_ascii() { segment.clone() } else { folded(segment) };
            key.make_ascii_lowercase();
            key
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_prefix {
            write!(f, "{}/**", self.written.trim_end_matches('/'))
        } else {
            f.write_str(&self.written)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_has_a_value_only_if_every_server_would_read_the_same_one() {
        let pattern = PathPattern::parse("/c/{id}", true).unwrap();
        let value =
            |path| pattern.parameter("id", &RequestPath::parse(path).unwrap()).map(<[u8]>::to_vec);
        assert_eq!(value("/c/%63us_A/x;y"), Some(b"cus_A".into()));
        for path in ["/c/a;1", "/c/a%3B1", "/c/a%2Fb", "/c/%2561", "/c/./a"] {
            assert_eq!(value(path), None, "{path}");
        }
    }

    #[test]
    fn a_rule_may_be_written_in_unicode() {
        let pattern = PathPattern::parse("/café menu", false).unwrap();
        let path = RequestPath::parse("/caf%c3%A9%20menu").unwrap();
        assert!(PathReading::ALL.iter().all(|reading| pattern.matches(&path, *reading)));
    }
}
