//! Compares a request with the one that was already sent under the same key.
//!
//! Only a [`Signature`] remains of the earlier request. The config may have changed since, so the
//! new request is digested over the fields and headers that the signature names.

use http::HeaderName;

use super::Effect;
use super::fingerprint::Coverage;
use crate::model::action::Signature;
use crate::model::digest::Salt;
use crate::model::ids::Tenant;
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::field::FieldPath;

/// How a request compares with the one that was sent under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The request is a retry.
    Same,
    /// A header that chooses the operation, such as `X-Amz-Target`, differs or may differ.
    OtherOperation,
    /// The method, the URL, or a compared field or header differs.
    OtherPayload,
    /// The tenant or one of the `account_headers` differs.
    OtherAccount,
}

/// The [`Coverage`] that a stored signature names, parsed.
struct StoredCoverage {
    fields: Option<Vec<FieldPath>>,
    headers: Vec<HeaderName>,
}

impl StoredCoverage {
    fn of(sent: &Signature) -> Self {
        let parse_fields = |names: &[String]| {
            names.iter().filter_map(|name| FieldPath::parse(name).ok()).collect()
        };
        Self {
            fields: sent.fields.as_deref().map(parse_fields),
            headers: sent.headers.iter().filter_map(|name| name.parse().ok()).collect(),
        }
    }

    fn as_coverage(&self) -> Coverage<'_> {
        Coverage { fields: self.fields.as_deref(), headers: &self.headers }
    }
}

impl Effect {
    /// Returns the first way in which this request differs from the one that was `sent`.
    pub fn compare(&self, sent: &Signature, tenant: Option<&Tenant>, salt: &Salt) -> Comparison {
        match self.compare_caller(sent, tenant, salt) {
            Comparison::OtherOperation => Comparison::OtherOperation,
            _ if !self.has_same_payload(sent, salt) => Comparison::OtherPayload,
            by_account => by_account,
        }
    }

    /// Does what [`Self::compare`] does, and leaves the payload out.
    pub fn compare_caller(
        &self,
        sent: &Signature,
        tenant: Option<&Tenant>,
        salt: &Salt,
    ) -> Comparison {
        if self.may_be_other_operation(sent, salt) {
            return Comparison::OtherOperation;
        }
        if self.has_same_account(sent, tenant, salt) {
            Comparison::Same
        } else {
            Comparison::OtherAccount
        }
    }

    /// Whether this request equals the one that was `sent` in every body field, even those that
    /// `match_fields` leaves out.
    pub fn is_exactly(&self, sent: &Signature, tenant: Option<&Tenant>, salt: &Salt) -> bool {
        self.compare(sent, tenant, salt) == Comparison::Same
            && (sent.fields.is_none() || sent.whole == Some(self.whole_body_digest(salt)))
    }

    /// Names the fields that differ from the request that was `sent`, as far as its digests show.
    /// A caller with another account gets no names, or it could test guesses at each field's value.
    pub fn differences(
        &self,
        sent: &Signature,
        tenant: Option<&Tenant>,
        salt: &Salt,
    ) -> Vec<String> {
        if !self.has_same_account(sent, tenant, salt) {
            return Vec::new();
        }
        let Some(details) = &sent.details else { return Vec::new() };
        let stored = StoredCoverage::of(sent);
        self.field_digests(stored.as_coverage(), salt).differences(&details.fields)
    }

    fn may_be_other_operation(&self, sent: &Signature, salt: &Salt) -> bool {
        if let Some(details) = &sent.details {
            return details.operation != self.operation_digest(salt);
        }
        // Storage format 1 recorded a header only if it was part of the key. Any other operation
        // header may have had a different value.
        let is_in_key = |name: &str| {
            let mut sources = self.route.key_template.sources();
            sources.any(|source| matches!(source, ValueSource::Header(header) if header == name))
        };
        !self.operation_headers().into_iter().all(is_in_key)
    }

    fn has_same_payload(&self, sent: &Signature, salt: &Salt) -> bool {
        let stored = StoredCoverage::of(sent);
        let fingerprint = if stored.as_coverage() == Coverage::of(&self.route) {
            self.fingerprint
        } else {
            self.fingerprint_over(stored.as_coverage())
        };
        salt.conceal(fingerprint) == sent.fingerprint
    }

    fn has_same_account(&self, sent: &Signature, tenant: Option<&Tenant>, salt: &Salt) -> bool {
        self.account_digest(&sent.account_headers, tenant, salt) == sent.account
    }
}
