//! SHA-256 digests: of plain bytes, of a sequence of parts, and with a store's secret salt.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

/// A SHA-256 hash. In JSON and on screen, this is lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(encode_hex(&self.0, &mut [0; 64]))
    }
}

impl Digest {
    /// Returns `None` unless `digits` is exactly 64 hex digits.
    pub fn from_hex(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(encode_hex(&self.0, &mut [0; 64]))
    }
}

/// Writes `bytes` as hex into `buffer`, which must be exactly twice as long. Every event has
/// several digests and ids, so this avoids allocating for each.
pub(super) fn encode_hex<'a>(bytes: &[u8], buffer: &'a mut [u8]) -> &'a str {
    match hex::encode_to_slice(bytes, buffer) {
        Ok(()) => str::from_utf8(buffer).unwrap_or_default(),
        Err(_) => "",
    }
}

/// Hashes a sequence of parts. Each part is prefixed with its length, so that `["ab", "c"]` and
/// `["a", "bc"]` have different digests.
#[derive(Clone, Debug)]
pub struct PartsHasher(Sha256);

impl PartsHasher {
    /// Starts a digest. `purpose` is hashed first, so that digests made for different uses never
    /// match.
    pub fn new(purpose: &str) -> Self {
        let mut parts = Self(Sha256::new());
        parts.add(purpose);
        parts
    }

    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.count(part.len()).0.update(part);
        self
    }

    /// Hashes a number. Call this before adding a list's items, so that the list's end is
    /// unambiguous.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.0.update((count as u64).to_be_bytes());
        self
    }

    pub fn finish(&self) -> Digest {
        Digest(self.0.clone().finalize().into())
    }
}

/// A store's random secret. The salt is not in the log, so someone who has an export cannot use its
/// digests to test guesses at a credential or a body.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt(#[serde(with = "hex")] pub [u8; 32]);

impl Salt {
    /// Returns a digest of `digest` that cannot be computed without the salt.
    pub fn conceal(&self, digest: Digest) -> Digest {
        PartsHasher::new("salted").add(self.0).add(digest.0).finish()
    }
}
