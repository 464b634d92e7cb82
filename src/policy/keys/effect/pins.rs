//! Pinned fields. A claim may say which values its request will have, such as `amount=100`. The
//! ledger keeps a digest of each value, and refuses a request that carries another.

use super::Effect;
use crate::model::action::ExpectedValues;
use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::protocol::body::document::{Document, Scalar};
use crate::protocol::body::field::FieldPath;

/// Returns the digest that a claim stores to pin `field` to `value`.
pub fn pin(field: &FieldPath, value: &Scalar, salt: &Salt) -> Digest {
    salt.conceal(
        PartsHasher::new("expect").add(field.as_str()).add(value.comparable_text()).finish(),
    )
}

impl Document {
    /// Returns the first pinned field that is missing from this body or has another value.
    pub fn first_broken_pin<'p>(&self, pins: &'p ExpectedValues, salt: &Salt) -> Option<&'p str> {
        let digest_of = |name: &str| {
            let field = FieldPath::parse(name).ok()?;
            Some(pin(&field, &self.scalar(&field).ok()?, salt))
        };
        pins.iter()
            .find(|(name, pinned)| digest_of(name) != Some(**pinned))
            .map(|(name, _)| name.as_str())
    }
}

impl Effect {
    /// Returns the first pinned field that is missing from the request's body or has another value.
    pub fn first_broken_pin<'p>(&self, pins: &'p ExpectedValues, salt: &Salt) -> Option<&'p str> {
        self.document.first_broken_pin(pins, salt)
    }
}
