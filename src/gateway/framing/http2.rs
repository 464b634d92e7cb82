//! Finds the target in an HTTP/2 `HEADERS` frame, and replaces one that hyper cannot read. hyper
//! would reset its stream without telling the client why, or the gateway that it happened.
//!
//! Only as much of HPACK (RFC 7541) is read as it takes to step over the fields before `:path`.

use std::ops::Range;

use httlib_huffman::DecoderSpeed;
use http::uri::PathAndQuery;

use super::target;

/// The length of the text with which a client begins, before its first frame.
pub const PREFACE_BYTES: u64 = 24;
/// A target that starts with this stands in for one that is refused. No valid target does.
pub const STAND_IN: u8 = b'?';

const FRAME_HEAD_BYTES: usize = 9;
/// The largest payload that hyper accepts in a frame.
const MAX_PAYLOAD_BYTES: usize = 16 * 1024;
const HEADERS: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// The entries of HPACK's static table that are named `:path`.
const PATH_ENTRIES: [usize; 2] = [4, 5];
/// Pseudo-headers come first, so `:path` is among this many fields.
const MAX_FIELDS_READ: usize = 8;

/// What to do with the frame at the start of some bytes.
pub enum FrameVerdict {
    /// The frame has this length, and may pass, even if not all of it has arrived.
    Pass(usize),
    /// The frame has this length, and the bytes are to pass in its place.
    Replace(usize, Vec<u8>),
}

/// Returns `None` if more of the frame is needed.
pub fn check_frame(bytes: &[u8]) -> Option<FrameVerdict> {
    let [high, middle, low, kind, flags, ..] = *bytes.first_chunk::<FRAME_HEAD_BYTES>()?;
    let payload_length = u32::from_be_bytes([0, high, middle, low]) as usize;
    let length = FRAME_HEAD_BYTES + payload_length;
    if kind != HEADERS || payload_length > MAX_PAYLOAD_BYTES {
        return Some(FrameVerdict::Pass(length));
    }
    Some(match with_readable_target(bytes.get(..length)?, flags) {
        Some(frame) => FrameVerdict::Replace(length, frame),
        None => FrameVerdict::Pass(length),
    })
}

/// Returns a copy of the frame with another target, or `None` if its own is to stay.
fn with_readable_target(frame: &[u8], flags: u8) -> Option<Vec<u8>> {
    let skipped = usize::from(flags & PADDED != 0) + if flags & PRIORITY != 0 { 5 } else { 0 };
    let path = FieldReader { frame, at: FRAME_HEAD_BYTES + skipped }.find_path()?;
    if PathAndQuery::try_from(path.value.as_slice()).is_ok() || path.value.is_empty() {
        return None;
    }
    let with_target = |target: Vec<u8>| {
        let mut new =
            [&frame[..path.place.start], &plain_string(&target), &frame[path.place.end..]].concat();
        let payload_length = new.len() - FRAME_HEAD_BYTES;
        new[..3].copy_from_slice(&u32::try_from(payload_length).ok()?.to_be_bytes()[1..]);
        (payload_length <= MAX_PAYLOAD_BYTES).then_some(new)
    };
    // Both ends count the size of a field that they remember, so such a field must keep its length.
    let escaped = target::escaped(&path.value).filter(|escaped| {
        !path.is_remembered && PathAndQuery::try_from(escaped.as_slice()).is_ok()
    });
    escaped.and_then(with_target).or_else(|| with_target(vec![STAND_IN; path.value.len()]))
}

/// Encodes a string without compression.
fn plain_string(text: &[u8]) -> Vec<u8> {
    let mut encoded = vec![text.len().min(0x7f) as u8];
    if let Some(mut rest) = text.len().checked_sub(0x7f) {
        while rest > 0x7f {
            encoded.push(0x80 | (rest & 0x7f) as u8);
            rest >>= 7;
        }
        encoded.push(rest as u8);
    }
    encoded.extend(text);
    encoded
}

struct PathField {
    value: Vec<u8>,
    /// Where the encoded value is in the frame.
    place: Range<usize>,
    /// Whether the client has asked for the field to be added to the connection's table.
    is_remembered: bool,
}

/// A position in a frame's fields. Each method returns `None` at anything malformed or cut off.
struct FieldReader<'a> {
    frame: &'a [u8],
    at: usize,
}

impl FieldReader<'_> {
    /// Returns `:path`, if it is written out in this frame.
    fn find_path(mut self) -> Option<PathField> {
        for _ in 0..MAX_FIELDS_READ {
            // A field's first bits give its form, and so how many bits are left for its number.
            let (number_bits, has_value) = match self.frame.get(self.at)? {
                0x80.. => (7, false),
                0x40.. => (6, true),
                0x20.. => (5, false),
                _ => (4, true),
            };
            let entry = self.integer(number_bits)?;
            if !has_value {
                continue;
            }
            if PATH_ENTRIES.contains(&entry) || (entry == 0 && self.string()? == b":path") {
                let start = self.at;
                let value = self.string()?;
                let is_remembered = number_bits == 6;
                return Some(PathField { value, place: start..self.at, is_remembered });
            }
            self.at += self.integer(7)?;
        }
        None
    }

    fn byte(&mut self) -> Option<usize> {
        let byte = *self.frame.get(self.at)?;
        self.at += 1;
        Some(byte.into())
    }

    fn integer(&mut self, bits: u32) -> Option<usize> {
        let all_ones = (1 << bits) - 1;
        let mut value = self.byte()? & all_ones;
        if value < all_ones {
            return Some(value);
        }
        for shift in [0, 7, 14] {
            let byte = self.byte()?;
            value += (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        let is_compressed = *self.frame.get(self.at)? >= 0x80;
        let length = self.integer(7)?;
        let encoded = self.frame.get(self.at..self.at + length)?;
        self.at += length;
        if !is_compressed {
            return Some(encoded.to_vec());
        }
        let mut text = Vec::with_capacity(length * 2);
        httlib_huffman::decode(encoded, &mut text, DecoderSpeed::FourBits).ok()?;
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn frame(flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[HEADERS, flags, 0, 0, 0, 1], payload].concat()
    }

    fn replaced(sent: &[u8]) -> Option<Vec<u8>> {
        match check_frame(sent).unwrap() {
            FrameVerdict::Pass(_) => None,
            FrameVerdict::Replace(_, frame) => Some(frame),
        }
    }

    #[test]
    fn a_target_is_escaped_unless_the_client_remembers_its_length() {
        let request = |form: u8, target: &str| {
            let before = [1, 0, 0, 0, 0, 16, 0x82, 0x41, 1, b'a', form];
            frame(
                PADDED | PRIORITY,
                &[&before[..], &plain_string(target.as_bytes()), &[0x87, 0]].concat(),
            )
        };
        let long = "a".repeat(300);
        assert_eq!(replaced(&request(0x04, "/?a=b")), None);
        assert_eq!(
            replaced(&request(0x04, &format!("/{long}?>"))),
            Some(request(0x04, &format!("/{long}?%3E")))
        );
        assert_eq!(replaced(&request(0x44, "/?a>b")), Some(request(0x44, "?????")));
        assert_eq!(replaced(&request(0x14, "/a b")), Some(request(0x14, "????")));
    }

    proptest! {
        #![proptest_config(crate::testing::seeds::seeded())]

        #[test]
        fn any_frame_passes_or_becomes_one_that_passes(flags: u8, is_compressed: bool, value: Vec<u8>, rest: Vec<u8>) {
            let mut value = plain_string(&value);
            value[0] |= u8::from(is_compressed) << 7;
            for payload in [[&[0x04], &value[..], &rest].concat(), rest.clone()] {
                if let Some(new) = replaced(&frame(flags, &payload)) {
                    prop_assert!(matches!(check_frame(&new), Some(FrameVerdict::Pass(length)) if length == new.len()));
                }
            }
        }
    }
}
