//! SHA-256 digests.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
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
