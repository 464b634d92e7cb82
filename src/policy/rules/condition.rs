//! Conditions on a request or a response, such as `{ field = "ok", equals = true }`, `{ status =
//! 404 }` and `{ graphql = "query" }`.
//!
//! Testing a condition has three results. `Some(true)` and `Some(false)` are certain. `None` means
//! that it cannot be decided, as when the field is repeated, and each caller then takes its safe
//! choice.

use std::cmp::Ordering;
use std::fmt;

use http::{HeaderMap, StatusCode};
use regex::Regex;
use serde_json::json;

use super::names::overlapping;
use super::operations::RefTest;
use crate::model::mistake::Mistake;
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::document::{Document, FieldError, Scalar, sole};
use crate::protocol::body::field::{FieldPath, folded};
use crate::protocol::body::json::compare_decimals;
use crate::protocol::graphql::{self, OperationType};

/// One HTTP status, or a class of them such as `4xx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusPattern {
    One(u16),
    /// Every status with this first digit.
    Class(u16),
}

impl StatusPattern {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let text = text.trim().to_ascii_lowercase();
        let parsed = match text.strip_suffix("xx") {
            Some(digit) => {
                digit.parse().ok().filter(|digit| (2..=5).contains(digit)).map(Self::Class)
            }
            None => text.parse().ok().filter(|status| (200..=599).contains(status)).map(Self::One),
        };
        parsed.ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a status"),
                "write one from 200 to 599, or a class like \"4xx\"",
            )
        })
    }

    pub fn has(self, status: StatusCode) -> bool {
        self == Self::One(status.as_u16()) || self == Self::Class(status.as_u16() / 100)
    }
}

impl fmt::Display for StatusPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(status) => write!(f, "{status}"),
            Self::Class(digit) => write!(f, "{digit}xx"),
        }
    }
}

/// What a condition requires of its field's value.
#[derive(Clone, Debug)]
pub enum FieldTest {
    /// `equals` or `one_of`. The values are in the form that [`Scalar::comparable_text`] returns.
    OneOf(Vec<String>),
    /// `equals = []`.
    EmptyList,
    /// `exists = true`: the field is present and not null. `exists = false`: the field is null, or
    /// its parent is present and it is not.
    Exists(bool),
    /// `above` or `below`: the field's number is greater or less than this plain decimal.
    Compares(Ordering, String),
    /// `matches`: some part of the field's text matches this regular expression.
    Matches(Regex),
}

impl FieldTest {
    /// Tests the value of a header, a query parameter or a path parameter. Returns `None` if the
    /// value is unclear, or is not of a kind that the test can be applied to.
    pub fn passes(&self, value: Result<Scalar, FieldError>) -> Option<bool> {
        match (value, self) {
            (Err(FieldError::Repeated | FieldError::OpaqueBody | FieldError::Ambiguous), _) => None,
            (Err(FieldError::Missing | FieldError::Null), _) => {
                Some(matches!(self, Self::Exists(false)))
            }
            (_, Self::Exists(wanted)) => Some(*wanted),
            (_, Self::EmptyList) => Some(false),
            (Ok(value), Self::OneOf(values)) => {
                Some(values.iter().any(|listed| listed == value.comparable_text()))
            }
            (Err(FieldError::Empty), Self::OneOf(values)) => {
                Some(values.iter().any(String::is_empty))
            }
            (Ok(value), Self::Compares(wanted, bound)) => {
                Some(compare_decimals(value.as_str(), bound)? == *wanted)
            }
            (Ok(value), Self::Matches(regex)) => Some(regex.is_match(value.as_str())),
            (Err(FieldError::Empty), Self::Matches(regex)) => Some(regex.is_match("")),
            (Err(_), Self::OneOf(_) | Self::Compares(..) | Self::Matches(_)) => None,
        }
    }

    /// Tests a field of a body, which may also be a list or lie inside an object.
    pub fn passes_in(&self, body: &Document, field: &FieldPath) -> Option<bool> {
        match (body.scalar(field), self) {
            // An error page that has no `data` at all does not prove that `data.0` is absent.
            (Err(FieldError::Missing), Self::Exists(false)) => {
                body.has_parent_of(field).then_some(true)
            }
            (Err(FieldError::NotScalar | FieldError::Empty), Self::EmptyList) => {
                Some(body.is_empty_list(field))
            }
            (value, _) => self.passes(value),
        }
    }

    /// Whether `value` is one of the listed values, if letter case is ignored as many APIs do.
    pub fn lists_in_any_case(&self, value: &str) -> bool {
        matches!(self, Self::OneOf(values) if values.iter().any(|listed| folded(listed) == folded(value)))
    }
}

/// A condition from the config. It holds if every part that is given holds.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// `status`: the response has one of these statuses.
    pub statuses: Vec<StatusPattern>,
    /// `field`, with the test of its value.
    pub field: Option<(ValueSource, FieldTest)>,
    /// `graphql`: the request is a GraphQL query, or a mutation.
    pub graphql: Option<OperationType>,
    /// `graphql_field`: the request's operation selects only top-level fields with these names.
    pub graphql_fields: Vec<String>,
    /// `graphql_error`: the response rejects the whole operation, with only these kinds of error.
    pub graphql_errors: Vec<String>,
    /// `git_ref` and `git_delete`: the request is a push, all of whose refs pass this test.
    pub refs: Option<RefTest>,
}

/// Combines the results of a condition's parts. One part that certainly fails makes the whole fail,
/// even if another part cannot be decided.
pub fn all_hold(parts: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut verdict = Some(true);
    for part in parts {
        match part {
            Some(false) => return Some(false),
            Some(true) => {}
            None => verdict = None,
        }
    }
    verdict
}

impl Condition {
    /// Tests a response, whose `body` is `None` if it could not be read. Returns `None` if the
    /// condition cannot be decided.
    pub fn holds_for(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: Option<&Document>,
    ) -> Option<bool> {
        if !self.statuses.is_empty() && !self.statuses.iter().any(|statuses| statuses.has(status)) {
            return Some(false);
        }
        // An error response lacks every field, so a field's absence proves nothing unless the
        // condition names that status.
        if self.statuses.is_empty()
            && !status.is_success()
            && matches!(self.field, Some((_, FieldTest::Exists(false))))
        {
            return None;
        }
        let field_holds = self.field.as_ref().map_or(Some(true), |(source, test)| match source {
            ValueSource::Body(field) => test.passes_in(body?, field),
            ValueSource::Header(name) => {
                let value = sole(headers.get_all(name).iter());
                test.passes(value.and_then(|value| Scalar::from_bytes(value.as_bytes())))
            }
            ValueSource::Path(_)
            | ValueSource::Query(_)
            | ValueSource::Operation
            | ValueSource::Fingerprint => None,
        });
        let errors_hold = match self.graphql_errors.as_slice() {
            [] => Some(true),
            kinds => body.and_then(|body| graphql::is_rejected_with(kinds, body)),
        };
        all_hold([field_holds, errors_hold])
    }

    /// Whether a body field has one of the listed values, if letter case is ignored.
    pub fn holds_ignoring_case(&self, body: &Document) -> bool {
        let Some((ValueSource::Body(field), test)) = &self.field else { return false };
        body.scalar(field).is_ok_and(|value| test.lists_in_any_case(value.comparable_text()))
    }

    /// Returns what the condition's `field` names, if it has one.
    pub fn source(&self) -> Option<&ValueSource> {
        self.field.as_ref().map(|(source, _)| source)
    }

    /// Lists the fields of a request's body that the condition reads.
    pub fn body_fields(&self) -> impl Iterator<Item = FieldPath> {
        let named = match self.source() {
            Some(ValueSource::Body(field)) => Some(field.clone()),
            _ => None,
        };
        let reads_graphql = self.graphql.is_some() || !self.graphql_fields.is_empty();
        named.into_iter().chain(FieldPath::parse(graphql::DOCUMENT).ok().filter(|_| reads_graphql))
    }

    /// Returns the condition in the config's own terms.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = json!({});
        if !self.statuses.is_empty() {
            json["status"] =
                json!(self.statuses.iter().map(ToString::to_string).collect::<Vec<_>>());
        }
        if let Some(kind) = self.graphql {
            json["graphql"] = json!(kind);
        }
        if !self.graphql_fields.is_empty() {
            json["graphql_field"] = json!(self.graphql_fields);
        }
        if !self.graphql_errors.is_empty() {
            json["graphql_error"] = json!(self.graphql_errors);
        }
        if let Some(RefTest { names, is_deletion }) = &self.refs {
            if !names.is_empty() {
                json["git_ref"] = names.iter().map(ToString::to_string).collect();
            }
            if let Some(is_deletion) = is_deletion {
                json["git_delete"] = json!(is_deletion);
            }
        }
        if let Some((source, test)) = &self.field {
            json["field"] = json!(source.name());
            match test {
                FieldTest::OneOf(values) => json["one_of"] = json!(values),
                FieldTest::Matches(regex) => json["matches"] = json!(regex.as_str()),
                FieldTest::EmptyList => json["equals"] = json!([]),
                FieldTest::Exists(wanted) => json["exists"] = json!(wanted),
                FieldTest::Compares(Ordering::Less, bound) => json["below"] = json!(bound),
                FieldTest::Compares(_, bound) => json["above"] = json!(bound),
            }
        }
        json
    }

    /// Whether it is certain that no request meets both conditions.
    pub fn excludes(&self, other: &Self) -> bool {
        let by_field = match (&self.field, &other.field) {
            (Some((a, ours)), Some((b, theirs))) if a == b => match (ours, theirs) {
                (FieldTest::OneOf(ours), FieldTest::OneOf(theirs)) => {
                    !ours.iter().any(|value| theirs.contains(value))
                }
                (FieldTest::Exists(false), FieldTest::Exists(false)) => false,
                (FieldTest::Exists(false), _) | (_, FieldTest::Exists(false)) => true,
                _ => false,
            },
            _ => false,
        };
        let by_operation =
            self.graphql.zip(other.graphql).is_some_and(|(ours, theirs)| ours != theirs);
        let (ours, theirs) = (&self.graphql_fields, &other.graphql_fields);
        let by_selection = !ours.is_empty()
            && !theirs.is_empty()
            && !ours.iter().any(|name| theirs.contains(name));
        let by_refs = self.refs.as_ref().zip(other.refs.as_ref()).is_some_and(|(ours, theirs)| {
            let are_named = !ours.names.is_empty() && !theirs.names.is_empty();
            ours.is_deletion.zip(theirs.is_deletion).is_some_and(|(ours, theirs)| ours != theirs)
                || (are_named && overlapping(&ours.names, &theirs.names).next().is_none())
        });
        by_field || by_operation || by_selection || by_refs
    }
}
