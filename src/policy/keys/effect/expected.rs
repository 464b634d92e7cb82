//! Expected values. A claim may say which values its request will have, such as `amount=100`. The
//! ledger keeps a digest of each value, and refuses a request that carries another.

use super::Effect;
use crate::model::action::ExpectedValues;
use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::protocol::body::document::{Document, Scalar};
use crate::protocol::body::field::FieldPath;

/// Returns the digest that a claim stores to expect `value` in `field`.
pub fn expected_digest(field: &FieldPath, value: &Scalar, salt: &Salt) -> Digest {
    salt.conceal(
        PartsHasher::new("expect").add(field.as_str()).add(value.comparable_text()).finish(),
    )
}

impl Document {
    /// Returns the first expected field that is missing from this body or has another value.
    pub fn first_unexpected_field<'p>(
        &self,
        expected: &'p ExpectedValues,
        salt: &Salt,
    ) -> Option<&'p str> {
        let digest_of = |name: &str| {
            let field = FieldPath::parse(name).ok()?;
            Some(expected_digest(&field, &self.scalar(&field).ok()?, salt))
        };
        expected
            .iter()
            .find(|(name, digest)| digest_of(name) != Some(**digest))
            .map(|(name, _)| name.as_str())
    }
}

impl Effect {
    /// Returns the first expected field that is missing from the request's body or has another value.
    pub fn first_unexpected_field<'p>(
        &self,
        expected: &'p ExpectedValues,
        salt: &Salt,
    ) -> Option<&'p str> {
        self.document.first_unexpected_field(expected, salt)
    }
}
