//! Reads the values that a route's key template names from a request, and makes the key.

use std::borrow::Cow;

use http::HeaderName;

use super::{QueryPair, RoutedRequest};
use crate::model::digest::Digest;
use crate::model::ids::Key;
use crate::model::refusal::{Code, Refusal};
use crate::policy::keys::template::{FillError, KeyError, Template, ValueSource};
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::{Document, FieldError, Scalar, is_given, sole};
use crate::protocol::operation::Operation;

const EMPTY_BODY_ADVICE: &str = "The request has no body. If the client leaves it out until it has logged in, as curl does with --digest, --ntlm or --negotiate, have it send the body both times, as curl does with --anyauth.";

/// A key template, and the values that one request has for it.
pub(super) struct KeyValues<'r> {
    /// The route's template, with each choice such as `{a|b}` already made.
    pub template: Cow<'r, Template>,
    /// One value for each of the template's sources. `None` stands for the fingerprint, which is
    /// computed later because it depends on the other values.
    values: Vec<Option<Scalar>>,
}

impl<'r> KeyValues<'r> {
    /// Reads the values, and refuses the request if one is missing, repeated or not a plain value.
    pub fn read(
        route: &'r Route,
        request: &RoutedRequest<'_>,
        document: &Document,
        query: &[QueryPair],
    ) -> Result<Self, Refusal> {
        let value_of = |source: &ValueSource| match source {
            ValueSource::Fingerprint => None,
            ValueSource::Operation => {
                let name = request.head.operation_for(&route.rule).and_then(Operation::name);
                Some(name.ok_or(FieldError::Missing).and_then(Scalar::text))
            }
            ValueSource::Body(field) => Some(document.scalar(field)),
            ValueSource::Path(name) => {
                let segment = route.rule.path.parameter(name, &request.head.path);
                Some(segment.ok_or(FieldError::Ambiguous).and_then(Scalar::from_bytes))
            }
            ValueSource::Query(name) => {
                let pair = sole(query.iter().filter(|(sent, _)| sent == name.as_bytes()));
                Some(pair.and_then(|(_, value)| Scalar::from_bytes(value)))
            }
            ValueSource::Header(name) => {
                let header = sole(request.headers.get_all(name).iter());
                Some(header.and_then(|value| Scalar::from_bytes(value.as_bytes())))
            }
        };
        let template =
            route.key_template.choose(|source| value_of(source).as_ref().is_none_or(is_given));
        let mut values = Vec::new();
        for source in template.sources() {
            let value = value_of(source).transpose().map_err(|why| {
                let cause = FillError::UnusableValue(source.clone(), why);
                let error = KeyError::unfilled(&template, cause);
                let lacks_body = request.body.is_empty() && request.head.operation.is_none();
                if lacks_body && matches!(source, ValueSource::Body(_)) {
                    return Refusal::new(
                        Code::KeyUnavailable,
                        error.to_string(),
                        EMPTY_BODY_ADVICE,
                    );
                }
                refusal(&error)
            })?;
            values.push(value);
        }
        Ok(Self { template, values })
    }

    /// Rewrites the key's own fields in the parsed body and query to the text that the key has.
    ///
    /// `42` and `" 42"` give one key, so they must give one fingerprint too. The fields are rewritten
    /// and not left out, because under `{a}:{b}` the values `x:y`, `z` and `x`, `y:z` also give one
    /// key, and those are different requests.
    pub fn normalise(&self, document: &mut Document, query: &mut [QueryPair]) {
        for (source, text) in self.texts() {
            match source {
                ValueSource::Body(field) => document.set_text(field, text),
                ValueSource::Query(name) => {
                    for (_, value) in query.iter_mut().filter(|(sent, _)| sent == name.as_bytes()) {
                        *value = text.into();
                    }
                }
                ValueSource::Header(_)
                | ValueSource::Path(_)
                | ValueSource::Operation
                | ValueSource::Fingerprint => {}
            }
        }
    }

    /// Lists the headers that are part of the key, in the template's order, with their values.
    pub fn headers(&self) -> impl Iterator<Item = (&HeaderName, &str)> {
        self.texts().filter_map(|(source, text)| match source {
            ValueSource::Header(name) => Some((name, text)),
            _ => None,
        })
    }

    fn texts(&self) -> impl Iterator<Item = (&ValueSource, &str)> {
        let texts = self.values.iter().map(|value| value.as_ref().map_or("", Scalar::as_str));
        self.template.sources().zip(texts)
    }

    /// Returns the key and, for a memory key, the tenant whose record it names.
    pub fn into_key(self, fingerprint: Digest) -> Result<(Key, Option<String>), Refusal> {
        let values: Vec<Scalar> = self
            .values
            .into_iter()
            .map(|value| value.unwrap_or_else(|| Scalar::Text(fingerprint.to_string())))
            .collect();
        let key = self.template.to_key(&values).map_err(|error| refusal(&error))?;
        let memory_tenant = memory_tenant_field(&self.template, &values)
            .or_else(|| key.memory_tenant().map(|tenant| tenant.to_string()));
        Ok((key, memory_tenant))
    }
}

/// Returns the value of the last `{tenant}` or `{tenant_id}` in a memory key's template.
fn memory_tenant_field(template: &Template, values: &[Scalar]) -> Option<String> {
    if !template.is_memory() {
        return None;
    }
    let is_tenant = |source: &ValueSource| matches!(source, ValueSource::Body(field) if matches!(field.as_str(), "tenant" | "tenant_id"));
    let (_, value) =
        template.sources().zip(values).filter(|(source, _)| is_tenant(source)).last()?;
    Some(value.as_str().to_owned())
}

fn refusal(error: &KeyError) -> Refusal {
    let advice = match error {
        KeyError::Unfilled { .. } => {
            "Send each part of the key once, as text or a plain number, or change the route's key_template."
        }
        KeyError::ColonInMemoryKey(_) => "Only the last part of a memory key may hold one.",
    };
    Refusal::new(Code::KeyUnavailable, error.to_string(), advice)
}
