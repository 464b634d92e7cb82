//! x

use std::fmt;

use super::{Reading, RequestPath, Segment};
use crate::model::mistake::Mistake;
use crate::model::text::fold_case;

fn fold(segment: &[u8]) -> Segment {
    fold_case(&String::from_utf8_lossy(segment)).into_bytes()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Piece {
    Literal(Segment),
    Parameter,
}

/// A rule's `path` or `prefix`.
#[derive(Clone, Debug)]
pub struct PathPattern {
    written: String,
    is_prefix: bool,
    readings: [Vec<Piece>; 3],
    /// Each parameter's name and its place in the normalised reading.
    parameters: Vec<(String, usize)>,
}

impl PathPattern {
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
        let segments = text.split('/').filter(|it| !matches!(*it, "" | "."));
        let segments =
            segments.map(|segment| pattern.push(segment)).collect::<Result<Vec<_>, _>>()?;
        pattern.written = format!("/{}", segments.join("/"));
        Ok(pattern)
    }

    /// Adds a segment, and gives it back as it is shown.
    fn push(&mut self, segment: &str) -> Result<String, Mistake> {
        let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(str::trim);
        if let Some(name) = name.filter(|name| !name.is_empty() && !name.contains(['{', '}'])) {
            if self.place(name).is_some() {
                return Err(Mistake::new(
                    format!("the parameter {{{name}}} appears twice"),
                    "rename one of them",
                ));
            }
            self.parameters.push((name.into(), self.readings[Reading::Normalised as usize].len()));
            self.readings.iter_mut().for_each(|pieces| pieces.push(Piece::Parameter));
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
        for (reading, pieces) in Reading::ALL.into_iter().zip(&mut self.readings) {
            let spell = |segment: &Segment| {
                if reading == Reading::Raw { segment.clone() } else { fold(segment) }
            };
            pieces.extend(literal.segments(reading).iter().map(spell).map(Piece::Literal));
        }
        Ok(segment.into())
    }

    pub fn fits(&self, path: &RequestPath, reading: Reading) -> bool {
        let (pieces, segments) = (&self.readings[reading as usize], path.segments(reading));
        let fits = |(piece, segment): (&Piece, &Segment)| match piece {
            Piece::Parameter => !segment.is_empty(),
            Piece::Literal(literal) if reading == Reading::Raw => literal == segment,
            Piece::Literal(literal) if segment.is_ascii() => literal.eq_ignore_ascii_case(segment),
            Piece::Literal(literal) => *literal == fold(segment),
        };
        (segments.len() == pieces.len() || (self.is_prefix && segments.len() > pieces.len()))
            && pieces.iter().zip(segments).all(fits)
    }

    /// The config field that it would be written in, and its value.
    pub fn as_field(&self) -> (&'static str, &str) {
        (if self.is_prefix { "prefix" } else { "path" }, &self.written)
    }

    pub fn is_everything(&self) -> bool {
        self.is_prefix && self.readings[Reading::Raw as usize].is_empty()
    }

    /// Which segment a parameter is, from 0.
    pub fn place(&self, name: &str) -> Option<usize> {
        self.parameters.iter().find(|(own, _)| own == name).map(|(_, place)| *place)
    }

    /// `None` if servers could read it differently: then either two effects would share a key, or
    /// one effect have two.
    pub fn parameter<'p>(&self, name: &str, path: &'p RequestPath) -> Option<&'p [u8]> {
        let place = self.place(name)?;
        let value = path.segments(Reading::Normalised).get(place)?;
        (path.decoded_once().nth(place)? == *value).then_some(value)
    }

    /// Higher is more specific, among patterns that fit one path: literal, parameter, prefix.
    pub fn rank(&self) -> impl Iterator<Item = u8> {
        let pieces = self.readings[Reading::Normalised as usize].iter();
        pieces
            .map(|piece| if *piece == Piece::Parameter { 1 } else { 2 })
            .chain((!self.is_prefix).then_some(3))
    }

    /// Equal for patterns that no request can tell apart.
    pub fn shape(&self) -> impl std::hash::Hash + Eq + use<> {
        (self.is_prefix, self.readings[Reading::Normalised as usize].clone())
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_prefix {
            true => write!(f, "{}/**", self.written.trim_end_matches('/')),
            false => f.write_str(&self.written),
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
        assert!(Reading::ALL.iter().all(|reading| pattern.fits(&path, *reading)));
    }
}
