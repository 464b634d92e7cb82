//! Reduces a request on a route to what the ledger needs to know about it.
//!
//! - The *key* names the side effect, as in `charge:42`. Requests with one key are one effect.
//! - The *fingerprint* is a digest of what the request says. It tells a true retry from a different
//!   request that reuses the key.
//!
//! Start at [`Effect::derive`]. Keys and digests are stored, so a change to how they are made would
//! let an effect that has been performed be performed again.

mod approval;
mod comparison;
mod details;
mod expected;
mod fingerprint;
mod headers;
mod key;
mod likeness;
mod request;

use std::sync::Arc;

use http::HeaderMap;

use super::template::ValueSource;
use crate::model::approval::Risk;
use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::{Key, Tenant};
use crate::model::refusal::Refusal;
use crate::model::repeat::Likeness;
use crate::model::text::closest;
use crate::policy::Policy;
use crate::policy::caps::OverCap;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::{Document, FieldError};
use crate::protocol::body::field::FieldPath;
use crate::protocol::path::form_pairs;
use fingerprint::Coverage;
use key::KeyValues;

pub use approval::ApprovalRequirement;
pub use comparison::Comparison;
pub use details::Details;
pub use expected::expected_digest;
pub use headers::deciding_headers;
pub use likeness::RequestRemainder;
pub use request::RoutedRequest;

/// A query parameter's name and value, percent-decoded.
type QueryPair = (Vec<u8>, Vec<u8>);

/// The side effect that a request asks for. It keeps the parsed request, so that it can be compared
/// with an earlier request that had the same key.
#[derive(Debug)]
pub struct Effect {
    pub route: Arc<Route>,
    pub key: Key,
    /// The fingerprint under the route's current `match_fields` and `match_headers`, not yet salted.
    pub fingerprint: Digest,
    /// The tenant that the client named in `X-Continuum-Tenant`.
    pub stated_tenant: Option<Tenant>,
    /// For a memory key, whose record it names: the `tenant` or `tenant_id` field if the template
    /// has one, and otherwise the key's third segment.
    pub memory_tenant: Option<String>,
    /// The approval that the request needs, if any.
    pub approval: Option<ApprovalRequirement>,
    /// The approval that would let the request past a cap, if one could.
    pub approval_over_cap: Option<ApprovalRequirement>,
    pub details: Details,
    /// With a template such as `{a|b}`, this is `a` if the request lacked it. A refusal can then
    /// tell the caller to send `a` to name a new effect.
    pub omitted_key_source: Option<ValueSource>,
    /// Whether an earlier response may answer the request. That is never so for a push, whose answer
    /// claims that the refs are there now, nor for a request whose body was not compared.
    pub is_replayable: bool,
    /// The digests of the values in the route's `same` fields, not yet salted.
    likeness: Likeness,
    /// The query parameters whose values are UTF-8, sorted by name.
    query: Vec<(String, String)>,
    /// The unfinished hash of all that every fingerprint covers: the method, the URL and the headers
    /// that are in the key.
    envelope: PartsHasher,
    document: Document,
    /// The body, if it has no fields only because it is malformed.
    malformed_text: String,
    headers: HeaderMap,
}

impl Effect {
    /// Parses the request's body, and works out its key, its fingerprint and whether it needs approval.
    pub fn derive(
        policy: &Policy,
        route: &Arc<Route>,
        request: &RoutedRequest<'_>,
    ) -> Result<Self, Refusal> {
        let mut document = request.fields_for(route, &policy.limits)?;
        let malformed_text = request.malformed_text(&document, &route.rule, &policy.limits);
        let headers = request.stable_headers(&route.rule, &route.egress);
        let request = &RoutedRequest { headers: &headers, ..*request };
        let is_push = request.head.push().is_some();
        // Approvers see the body as it was sent, so this comes before it is normalised.
        let requirement =
            |least| ApprovalRequirement::required_for(policy, route, request, &document, least);
        let approval = requirement(Risk::Low);
        // Nobody can approve an upload that was not read.
        let may_exceed = policy.caps_on(&route.action_type).any(|cap| cap.over == OverCap::Approve)
            && (is_push || !request.head.is_streamed);
        let approval_over_cap = may_exceed.then(|| requirement(Risk::High)).flatten();
        let details = Details::read(policy, route, request, &document);
        if is_push && !request.head.is_streamed && route.keys_on_whole_push() {
            document = Document::parse(request.headers, request.body, &policy.limits)?;
        }
        let mut query: Vec<QueryPair> = form_pairs(request.query).collect();
        query.sort_by(|a, b| a.0.cmp(&b.0));

        let key_values = KeyValues::read(route, request, &document, &query)?;
        key_values.normalise(&mut document, &mut query);
        let envelope = fingerprint::envelope(route, request, key_values.headers(), &query);
        let fingerprint =
            fingerprint::finish(&envelope, &document, request.headers, Coverage::of(route));

        let unused_name = route.key_template.passed_over(&key_values.template).cloned();
        let (key, memory_tenant) = key_values.into_key(fingerprint)?;
        Ok(Self {
            route: route.clone(),
            key,
            fingerprint,
            stated_tenant: request.tenant.cloned(),
            memory_tenant,
            approval,
            approval_over_cap,
            details,
            omitted_key_source: unused_name,
            is_replayable: !is_push && !request.head.is_streamed,
            likeness: likeness::read(route, request, &document, &query),
            query: query.into_iter().filter_map(pair_as_text).collect(),
            envelope,
            document,
            malformed_text,
            headers: request.headers.clone(),
        })
    }

    /// Estimates how many bytes of memory the parsed body takes.
    pub fn weight(&self) -> usize {
        self.document.weight() + self.malformed_text.len()
    }

    /// Lists the query's values, the key, and every string in the body.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .map(|(_, value)| value.as_str())
            .chain([self.key.as_str()])
            .chain(self.document.texts())
            .chain(self.malformed_text.split(['"', '&', '=']).filter(|piece| !piece.is_empty()))
    }

    /// Lists those of [`Self::absent_fields`] that do not look merely optional: the body has a
    /// similar field that is not compared, or has none of the compared fields at all.
    pub fn misspelt_fields(&self) -> Vec<&str> {
        let compared: Vec<_> =
            self.route.compared_fields.iter().flatten().map(FieldPath::as_str).collect();
        let mut absent = self.absent_fields();
        if absent.len() < compared.len() {
            let mut others = self.document.top_names();
            others.retain(|name| !compared.contains(name));
            absent.retain(|field| closest(field, others.iter().copied()).is_some());
        }
        absent
    }

    /// Lists the route's `match_fields` that the body lacks. They deserve a warning: a misspelt field
    /// is absent from every request, which makes different requests look the same.
    pub fn absent_fields(&self) -> Vec<&str> {
        let fields = self.route.compared_fields.iter().flatten();
        fields
            .filter(|field| self.document.scalar(field) == Err(FieldError::Missing))
            .filter(|field| !self.route.key_template.body_fields().any(|in_key| in_key == *field))
            .map(FieldPath::as_str)
            .collect()
    }
}

fn pair_as_text((name, value): QueryPair) -> Option<(String, String)> {
    Some((String::from_utf8_lossy(&name).into(), String::from_utf8(value).ok()?))
}

#[cfg(test)]
mod tests;
