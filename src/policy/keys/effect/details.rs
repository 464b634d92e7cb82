//! The values of a request that are needed beside its key: by caps, by `show`, and by the templates
//! of an `undo` or an `example`.

use http::HeaderMap;

use super::{Effect, RoutedRequest};
use crate::model::approval::PreviewField;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::access::preview;
use crate::policy::caps::Cost;
use crate::policy::keys::template::ValueSource;
use crate::policy::rules::request_fields::RequestFields;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::{Document, FieldError, Scalar};
use crate::protocol::body::field::FieldPath;
use crate::protocol::graphql;

#[derive(Debug)]
pub struct Details {
    /// The request's cost under each cap. An error refuses it only if it would be sent as a new effect.
    pub costs: Result<Vec<Cost>, Refusal>,
    /// The route's `show` fields, masked.
    pub shown: Vec<PreviewField>,
    /// Whether the client chose the names of the response's fields, so that no undo may read them.
    pub renames_response_fields: bool,
    /// The values that the route's templates will read once there is a response.
    kept: Vec<(ValueSource, Scalar)>,
}

impl Details {
    pub(super) fn read(
        policy: &Policy,
        route: &Route,
        request: &RoutedRequest<'_>,
        document: &Document,
    ) -> Self {
        let mut wanted: Vec<_> =
            route.undos.iter().flat_map(|undo| undo.request_sources()).collect();
        let example = route.example.iter().filter(|_| policy.is_dry_run);
        wanted.extend(example.flat_map(|example| example.sources()).cloned());
        if wanted.is_empty()
            && route.show.is_empty()
            && route.undos.is_empty()
            && policy.caps.is_empty()
        {
            return Self {
                costs: Ok(Vec::new()),
                shown: Vec::new(),
                renames_response_fields: false,
                kept: Vec::new(),
            };
        }
        let RoutedRequest { query, headers, body, head, .. } = *request;
        let fields = RequestFields::new(document, query, headers, body, &policy.limits);
        let value_of = |source: &ValueSource| fields.value(source, &route.rule, head);
        let with_value = |source: ValueSource| value_of(&source).ok().map(|value| (source, value));
        Self {
            costs: policy.costs(&route.action_type, value_of),
            shown: preview::shown(policy, route, request, &fields),
            renames_response_fields: !route.undos.is_empty() && has_graphql_alias(document),
            kept: wanted.into_iter().filter_map(with_value).collect(),
        }
    }
}

fn has_graphql_alias(document: &Document) -> bool {
    match FieldPath::parse(graphql::DOCUMENT).map(|field| document.scalar(&field)) {
        Ok(Ok(text)) => graphql::may_have_alias(text.as_str()),
        Ok(Err(error)) => error == FieldError::Ambiguous,
        Err(_) => true,
    }
}

impl Effect {
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Returns a value of the request that one of the route's templates names.
    pub fn kept_value(&self, source: &ValueSource) -> Option<Scalar> {
        if *source == ValueSource::Fingerprint {
            return Some(Scalar::Text(self.fingerprint.to_string()));
        }
        self.details.kept.iter().find(|(own, _)| own == source).map(|(_, value)| value.clone())
    }

    /// Does the same for an example. A form or a path has only text, where the response would have a
    /// number.
    pub fn example_value(&self, source: &ValueSource) -> Option<Scalar> {
        let value = self.kept_value(source)?;
        let is_untyped = matches!(
            (source, &self.document),
            (ValueSource::Body(_), Document::Form(_)) | (ValueSource::Path(_), _)
        );
        let is_number =
            value.as_str().parse::<u64>().is_ok_and(|n| n.to_string() == value.as_str());
        Some(if is_untyped && is_number { Scalar::Number(value.as_str().into()) } else { value })
    }
}
