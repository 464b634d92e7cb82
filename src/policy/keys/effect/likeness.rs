//! What a request is compared by, and shown as, when it may be an earlier effect in other words.

use bytes::Bytes;

use super::{Effect, QueryPair, RoutedRequest};
use crate::model::approval::Preview;
use crate::model::digest::Salt;
use crate::model::repeat::Likeness;
use crate::policy::Policy;
use crate::policy::access::preview;
use crate::policy::keys::template::ValueSource;
use crate::policy::rules::lookalike::FieldValues;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::request_fields::RequestFields;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::Document;
use crate::protocol::host::WebOrigin;

/// Digests the request's values in each of the route's `same` fields, with no salt.
pub(super) fn read(
    route: &Route,
    request: &RoutedRequest<'_>,
    document: &Document,
    query: &[QueryPair],
) -> Likeness {
    let values = |source: &ValueSource| match source {
        ValueSource::Body(field) => FieldValues::of_body(document, field),
        ValueSource::Path(name) => {
            FieldValues::of_texts(route.rule.path.parameter(name, &request.head.path))
        }
        ValueSource::Query(name) => {
            let pairs = query.iter().filter(|(sent, _)| sent == name.as_bytes());
            FieldValues::of_texts(pairs.map(|(_, value)| value))
        }
        ValueSource::Header(name) => FieldValues::of_texts(request.headers.get_all(name)),
        ValueSource::Operation | ValueSource::Fingerprint => FieldValues::default(),
    };
    let fields = route.lookalike.iter().flat_map(|lookalike| &lookalike.same);
    fields.map(|source| (source.name(), values(source).digest())).collect()
}

/// The parts of a request that an [`Effect`] does not keep, and that a preview needs.
pub struct RequestRemainder {
    pub head: RequestHead,
    pub origin: WebOrigin,
    pub query: String,
    pub body: Bytes,
}

impl Effect {
    /// Returns the salted digests of the request's values in the route's `same` fields.
    pub fn likeness(&self, salt: &Salt) -> Likeness {
        self.likeness.iter().map(|(field, value)| (field.clone(), salt.conceal(*value))).collect()
    }

    /// Returns what a person is shown of the request. Few requests are ever held as possible
    /// repeats, so this is not worked out in advance.
    pub fn preview(&self, policy: &Policy, remainder: &RequestRemainder) -> Preview {
        let RequestRemainder { head, origin, query, body } = remainder;
        let headers = &self.headers;
        let request = RoutedRequest { head, origin, query, headers, body, tenant: None };
        let fields = RequestFields::new(&self.document, query, headers, body, &policy.limits);
        preview::of(policy, &self.route, &request, &fields)
    }
}
