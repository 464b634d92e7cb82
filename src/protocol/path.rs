//! Request paths, read in each way that a server might read them, and patterns over them.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_decode_str};

use crate::model::mistake::Mistake;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{fold_case, reads_as_words};

/// What a value must have escaped to stand anywhere in a URL.
pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_DECODE_ROUNDS: usize = 4;
const MAX_MASKED_SEGMENTS: usize = 8;
const MAX_SHOWN_SEGMENT_BYTES: usize = 20;

type Segment = Vec<u8>;

/// Servers differ in how much they tidy a path before routing it. A request goes through only if
/// every reading meets the same rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// As sent.
    Raw,
    /// Case folded, each segment decoded where it stands; `;params`, `.` and empty segments dropped.
    Decoded,
    /// The same, but decoded before it is split (on `\` too), and with `..` resolved.
    Normalised,
}

impl Reading {
    pub const ALL: [Self; 3] = [Self::Raw, Self::Decoded, Self::Normalised];
}

#[derive(Clone, Debug)]
pub struct RequestPath {
    raw: Vec<Segment>,
    /// The decoded and the normalised reading, unless there is nothing to tidy.
    tidied: Option<[Vec<Segment>; 2]>,
}

impl RequestPath {
    pub fn parse(path: &str) -> Result<Self, Refusal> {
        let Some(path) = path.strip_prefix('/') else {
            return Err(Refusal::bad_request(
                "the request target is not a path",
                "Send a target that starts with /.",
            ));
        };
        let path = path.strip_suffix('/').unwrap_or(path);
        let sent = || path.split('/').filter(|_| !path.is_empty());
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && segment.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        if sent().all(is_plain) {
            return Ok(Self { raw: sent().map(Into::into).collect(), tidied: None });
        }
        let decoded = sent().map(decode_fully).collect::<Option<Vec<_>>>().ok_or_else(|| {
            Refusal::bad_request("the path is percent-encoded over and over", "Encode it once.")
        })?;
        let split = decoded.iter().flat_map(|segment| segment.split(|b| matches!(b, b'/' | b'\\')));
        let mut normalised = Vec::new();
        for segment in split.filter_map(tidy) {
            if segment != b".." {
                normalised.push(segment);
            } else if path.contains(is_unsafe_with_dots) || sent().any(str::is_empty) {
                return Err(ambiguous());
            } else {
                normalised.pop();
            }
        }
        let decoded = decoded.iter().filter_map(|segment| tidy(segment)).collect();
        Ok(Self {
            raw: sent().map(canonical_escapes).collect(),
            tidied: Some([decoded, normalised]),
        })
    }

    fn segments(&self, reading: Reading) -> &[Segment] {
        match (reading, &self.tidied) {
            (Reading::Decoded, Some([decoded, _])) => decoded,
            (Reading::Normalised, Some([_, normalised])) => normalised,
            _ => &self.raw,
        }
    }

    /// The segments decoded once, which is how a fingerprint sees them.
    pub fn decoded_once(&self) -> impl ExactSizeIterator<Item = Segment> {
        self.segments(Reading::Raw).iter().map(|segment| percent_decode(segment).collect())
    }

    /// The path with `*` for each segment that could be a token, since webhook URLs are secrets.
    pub fn masked(&self) -> String {
        self.masked_past(MAX_SHOWN_SEGMENT_BYTES)
    }

    /// The same, but showing segments of words that are up to `max_bytes` long.
    pub fn masked_past(&self, max_bytes: usize) -> String {
        let segments = self.segments(Reading::Raw);
        let mut shown: Vec<&str> = (segments.iter().take(MAX_MASKED_SEGMENTS))
            .map(|segment| match str::from_utf8(segment) {
                Ok(text) if text.len() <= max_bytes && reads_as_words(text) => text,
                _ => "*",
            })
            .collect();
        if segments.len() > MAX_MASKED_SEGMENTS {
            shown.push("...");
        }
        format!("/{}", shown.join("/"))
    }
}

/// Where `..` then leads would depend on the order in which a server tidies. Some never let it remove
/// what looks like a drive (`c:`, `c|`), and `/a/../A` leaves `/a` only where case matters.
fn is_unsafe_with_dots(c: char) -> bool {
    matches!(c, '%' | ';' | '\\' | ':' | '|') || c.is_uppercase()
}

pub fn ambiguous() -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        "the request could be read as meeting different rules",
        "Spell the path and method as the rule does: same letter case, and no dot segments, doubled slashes, \
         ;params, needless escapes or method overrides.",
    )
}

fn decode_fully(segment: &str) -> Option<Segment> {
    let mut bytes = segment.as_bytes().to_vec();
    for _ in 0..=MAX_DECODE_ROUNDS {
        match percent_decode(&bytes).into() {
            std::borrow::Cow::Owned(decoded) => bytes = decoded,
            std::borrow::Cow::Borrowed(_) => return Some(bytes),
        }
    }
    None
}

fn tidy(segment: &[u8]) -> Option<Segment> {
    let name = segment.split(|b| matches!(b, b';' | b'\0')).next()?;
    (!matches!(name, b"" | b".")).then(|| name.to_vec())
}

/// Escapes in upper case, and what cannot be sent bare escaped, so `/café` equals `/caf%c3%a9`.
fn canonical_escapes(segment: &str) -> Segment {
    let mut out = Vec::with_capacity(segment.len());
    let mut digits_left = 0_u8;
    for byte in segment.bytes() {
        match byte {
            0..=b' ' | 0x7f.. => out.extend(format!("%{byte:02X}").bytes()),
            _ if digits_left > 0 && byte.is_ascii_hexdigit() => out.push(byte.to_ascii_uppercase()),
            _ => out.push(byte),
        }
        digits_left = if byte == b'%' { 2 } else { digits_left.saturating_sub(1) };
    }
    out
}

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

/// Splits a query or a form into names and values, decoded to bytes so that none are lost.
pub fn form_pairs(text: &str) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let decode = |part: &str| percent_decode_str(&part.replace('+', " ")).collect::<Vec<u8>>();
    text.split('&').filter(|pair| !pair.is_empty()).map(move |pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (decode(name), decode(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masking_keeps_words_and_hides_tokens() {
        let masked = |path| RequestPath::parse(path).unwrap().masked();
        assert_eq!(masked("/v1/payment_intents/pi_3Nx/confirm"), "/v1/payment_intents/*/confirm");
        assert_eq!(masked("/services/T024/B024/xoxbabcdefghijklmnop"), "/services/*/*/*");
        assert_eq!(masked("/api/chat.post/ada@example.com"), "/api/chat.post/*");
        assert_eq!(masked("/api/chat.postMessage/aBcdEfGh/XKCD"), "/api/chat.postMessage/*/*");
        assert_eq!(masked("/"), "/");
    }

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
    fn dots_that_some_servers_would_not_resolve_are_refused() {
        for path in ["/a/../c|/../a", "/a/../A/k"] {
            assert_eq!(RequestPath::parse(path).unwrap_err(), ambiguous());
        }
    }

    #[test]
    fn a_rule_may_be_written_in_unicode() {
        let pattern = PathPattern::parse("/café menu", false).unwrap();
        let path = RequestPath::parse("/caf%c3%A9%20menu").unwrap();
        assert!(Reading::ALL.iter().all(|reading| pattern.fits(&path, *reading)));
    }
}
