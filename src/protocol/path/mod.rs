//! Request paths, read in each way that a server might read them, and the pairs of a query.
//!
//! Servers differ in how they normalise a path before routing it: one takes `/v1/%63harges` or
//! `/x/../v1/charges` for `/v1/charges`, and another does not. If the gateway assumed one way, a
//! request could pass as harmless and still reach a guarded endpoint.

mod pattern;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_decode_str};

use crate::model::refusal::{Code, Refusal};
use crate::model::text::reads_as_words;

pub use pattern::PathPattern;

/// The characters to percent-encode in a value, so that it is safe in any part of a URL.
pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A segment that is percent-encoded more times than this is refused.
const MAX_DECODE_ROUNDS: usize = 4;
const MAX_MASKED_SEGMENTS: usize = 8;
const MAX_SHOWN_SEGMENT_BYTES: usize = 20;

/// The bytes between two slashes, which need not be UTF-8 once they are decoded.
type Segment = Vec<u8>;

/// One way to read a path. A request is let through only if every reading matches the same rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathReading {
    /// The path as it was sent.
    Raw,
    /// The path is split on `/` and then each segment is decoded. Letter case is ignored, and
    /// `;params`, `.` and empty segments are dropped.
    Decoded,
    /// Like `Decoded`, but the path is decoded before it is split, `\` splits it too, and `..` is
    /// resolved.
    Normalised,
}

impl PathReading {
    pub const ALL: [Self; 3] = [Self::Raw, Self::Decoded, Self::Normalised];
}

/// A request's path in every [`PathReading`]. One trailing slash is ignored.
#[derive(Clone, Debug)]
pub struct RequestPath {
    raw: Vec<Segment>,
    /// The decoded and the normalised reading, or `None` if they have the same segments as the raw
    /// one.
    tidied: Option<[Vec<Segment>; 2]>,
}

impl RequestPath {
    /// Parses a path with no query. Refuses one whose meaning depends on the order in which a
    /// server normalises it.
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
        for segment in split.filter_map(without_params) {
            if segment != b".." {
                normalised.push(segment);
            } else if path.contains(is_unsafe_with_dots) || sent().any(str::is_empty) {
                return Err(ambiguous());
            } else {
                normalised.pop();
            }
        }
        let decoded = decoded.iter().filter_map(|segment| without_params(segment)).collect();
        Ok(Self {
            raw: sent().map(canonical_escapes).collect(),
            tidied: Some([decoded, normalised]),
        })
    }

    /// Returns the readings whose segments may differ.
    pub fn distinct_readings(&self) -> &'static [PathReading] {
        if self.tidied.is_some() { &PathReading::ALL } else { &[PathReading::Raw] }
    }

    pub(super) fn segments(&self, reading: PathReading) -> &[Segment] {
        match (reading, &self.tidied) {
            (PathReading::Decoded, Some([decoded, _])) => decoded,
            (PathReading::Normalised, Some([_, normalised])) => normalised,
            _ => &self.raw,
        }
    }

    /// Returns the segments, percent-decoded once. Fingerprints are made from these.
    pub fn decoded_once(&self) -> impl ExactSizeIterator<Item = Segment> {
        self.segments(PathReading::Raw).iter().map(|segment| percent_decode(segment).collect())
    }

    /// Returns the path for a log, with `*` for each segment that could be a token or an id. A path
    /// can be a secret, as a webhook's is.
    pub fn masked(&self) -> String {
        self.masked_with_limit(MAX_SHOWN_SEGMENT_BYTES)
    }

    /// Masks the path as [`Self::masked`] does, but shows segments of words up to `max_bytes` long.
    pub fn masked_with_limit(&self, max_bytes: usize) -> String {
        let segments = self.segments(PathReading::Raw);
        let mut shown: Vec<&str> = segments
            .iter()
            .take(MAX_MASKED_SEGMENTS)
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

/// Whether a character makes the result of `..` depend on the server. With escapes, `;params` or
/// backslashes, it depends on the order in which the server normalises. Some servers never let `..`
/// remove what looks like a drive (`c:`, `c|`). And `/a/../A` leaves `/a` only where case matters.
fn is_unsafe_with_dots(c: char) -> bool {
    matches!(c, '%' | ';' | '\\' | ':' | '|') || c.is_uppercase()
}

/// Returns the refusal for a request that different servers would route differently.
pub fn ambiguous() -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        "the request could be read as meeting different rules",
        "Spell the path and method as the rule does: same letter case, and no dot segments, doubled slashes, \
         ;params, needless escapes or method overrides.",
    )
}

/// Percent-decodes a segment until it stops changing, or returns `None` if that takes too many
/// rounds.
fn decode_fully(segment: &str) -> Option<Segment> {
    let mut bytes = segment.as_bytes().to_vec();
    for _ in 0..=MAX_DECODE_ROUNDS {
        match percent_decode(&bytes).into() {
            Cow::Owned(decoded) => bytes = decoded,
            Cow::Borrowed(_) => return Some(bytes),
        }
    }
    None
}

/// Cuts a segment at its first `;` or NUL. Returns `None` if what remains is empty or `.`.
fn without_params(segment: &[u8]) -> Option<Segment> {
    let name = segment.split(|b| matches!(b, b';' | b'\0')).next()?;
    (!matches!(name, b"" | b".")).then(|| name.to_vec())
}

/// Puts a segment's escapes in upper case, and escapes the bytes that cannot be sent as they are.
/// This makes `/café` equal to `/caf%c3%a9`.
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

/// Splits a query or a form into decoded names and values. They are bytes, because a lossy
/// conversion to text could make two different values equal.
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
    fn dots_that_some_servers_would_not_resolve_are_refused() {
        for path in ["/a/../c|/../a", "/a/../A/k"] {
            assert_eq!(RequestPath::parse(path).unwrap_err(), ambiguous());
        }
    }
}
