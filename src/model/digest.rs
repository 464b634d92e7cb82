//! SHA-256 digests.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(hex_in(&self.0, &mut [0; 64]))
    }
}

impl Digest {
    pub fn from_hex(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(hex_in(&self.0, &mut [0; 64]))
    }
}

/// `digits` has two bytes for each of `bytes`. Every event has several, so none is allocated.
pub fn hex_in<'a>(bytes: &[u8], digits: &'a mut [u8]) -> &'a str {
    hex::encode_to_slice(bytes, digits).ok().and(str::from_utf8(digits).ok()).unwrap_or_default()
}

/// Hashes a sequence of parts, each behind its length, so that no two sequences collide.
#[derive(Clone, Debug)]
pub struct Parts(Sha256);

impl Parts {
    /// `purpose` keeps digests made for different jobs apart.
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

    /// Says how many items follow.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.0.update((count as u64).to_be_bytes());
        self
    }

    pub fn finish(&self) -> Digest {
        Digest(self.0.clone().finalize().into())
    }
}

/// A store's secret. It stays out of the log, so an export gives nobody a way to test guesses at
/// a credential or a body.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt(#[serde(with = "hex")] pub [u8; 32]);

impl Salt {
    pub fn conceal(&self, digest: Digest) -> Digest {
        Parts::new("salted").add(self.0).add(digest.0).finish()
    }
}
