//! Conditions on a message: `{ field = "ok", equals = true }`, `{ status = 404 }`, `{ graphql = "query" }`.

use std::cmp::Ordering;
use std::fmt;

use http::StatusCode;
use serde_json::json;

use super::Mistake;
use super::document::{Document, Unusable};
use super::field::{FieldPath, folded};
use super::graphql::{self, Operation};
use super::json::compare_decimals;

/// A status, or a class such as `4xx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Statuses {
    One(u16),
    Class(u16),
}

impl Statuses {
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

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(status) => write!(f, "{status}"),
            Self::Class(digit) => write!(f, "{digit}xx"),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Test {
    /// In the form that [`super::document::Scalar::loosely`] gives.
    OneOf(Vec<String>),
    EmptyList,
    /// Null counts as absent.
    Exists(bool),
    /// How the field's number compares with this plain decimal.
    Compares(Ordering, String),
}

/// Every part that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub statuses: Vec<Statuses>,
    pub field: Option<(FieldPath, Test)>,
    pub graphql: Option<Operation>,
}

impl Condition {
    /// `None` if it cannot be told. `body` is `None` if it could not be read.
    pub fn holds_for(&self, status: StatusCode, body: Option<&Document>) -> Option<bool> {
        if !self.statuses.is_empty() && !self.statuses.iter().any(|statuses| statuses.has(status)) {
            return Some(false);
        }
        // An error lacks every field, so a field's absence says nothing unless that status is expected.
        if self.statuses.is_empty()
            && !status.is_success()
            && matches!(self.field, Some((_, Test::Exists(false))))
        {
            return None;
        }
        if self.fields().next().is_none() { Some(true) } else { self.holds_in(body?) }
    }

    pub fn holds_in(&self, body: &Document) -> Option<bool> {
        let field_holds =
            self.field.as_ref().map_or(Some(true), |(field, test)| passes(body, field, test))?;
        let kind_holds = self.graphql.map_or(Some(true), |kind| Some(operation(body)? == kind))?;
        Some(field_holds && kind_holds)
    }

    /// Whether the field has one of the listed values, if letter case is ignored as many APIs do.
    pub fn holds_in_any_case(&self, body: &Document) -> bool {
        let Some((field, Test::OneOf(values))) = &self.field else { return false };
        let is_listed = |value: &str| values.iter().any(|it| folded(it) == folded(value));
        body.scalar(field).is_ok_and(|value| is_listed(value.loosely()))
    }

    /// The body fields that it reads.
    pub fn fields(&self) -> impl Iterator<Item = FieldPath> {
        self.field
            .iter()
            .map(|(field, _)| field.clone())
            .chain(self.graphql.and_then(|_| graphql_field()))
    }

    /// As the config would spell it.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = json!({});
        if !self.statuses.is_empty() {
            json["status"] =
                json!(self.statuses.iter().map(ToString::to_string).collect::<Vec<_>>());
        }
        if let Some(kind) = self.graphql {
            json["graphql"] = json!(kind);
        }
        if let Some((field, test)) = &self.field {
            json["field"] = json!(field.as_str());
            match test {
                Test::OneOf(values) => json["one_of"] = json!(values),
                Test::EmptyList => json["equals"] = json!([]),
                Test::Exists(wanted) => json["exists"] = json!(wanted),
                Test::Compares(Ordering::Less, bound) => json["below"] = json!(bound),
                Test::Compares(_, bound) => json["above"] = json!(bound),
            }
        }
        json
    }

    /// Whether no body can meet both.
    pub fn excludes(&self, other: &Self) -> bool {
        let by_field = match (&self.field, &other.field) {
            (Some((a, ours)), Some((b, theirs))) if a == b => match (ours, theirs) {
                (Test::OneOf(ours), Test::OneOf(theirs)) => {
                    !ours.iter().any(|value| theirs.contains(value))
                }
                (Test::Exists(false), Test::Exists(false)) => false,
                (Test::Exists(false), _) | (_, Test::Exists(false)) => true,
                _ => false,
            },
            _ => false,
        };
        by_field || self.graphql.zip(other.graphql).is_some_and(|(ours, theirs)| ours != theirs)
    }
}

fn passes(body: &Document, field: &FieldPath, test: &Test) -> Option<bool> {
    match (body.scalar(field), test) {
        (Err(Unusable::Repeated | Unusable::OpaqueBody), _) => None,
        // `data.0` is not absent from an error page that has no `data` at all.
        (Err(Unusable::Missing), Test::Exists(false)) => body.has_parent_of(field).then_some(true),
        (Err(Unusable::Missing | Unusable::Null), test) => {
            Some(matches!(test, Test::Exists(false)))
        }
        (_, Test::Exists(wanted)) => Some(*wanted),
        (_, Test::EmptyList) => Some(body.is_empty_list(field)),
        (Ok(value), Test::OneOf(values)) => Some(values.iter().any(|own| own == value.loosely())),
        (Err(Unusable::Empty), Test::OneOf(values)) => Some(values.iter().any(String::is_empty)),
        (Ok(value), Test::Compares(wanted, bound)) => {
            Some(compare_decimals(value.as_str(), bound)? == *wanted)
        }
        (Err(_), Test::OneOf(_) | Test::Compares(..)) => None,
    }
}

fn graphql_field() -> Option<FieldPath> {
    FieldPath::parse("query").ok()
}

fn operation(body: &Document) -> Option<Operation> {
    graphql::operation(body.scalar(&graphql_field()?).ok()?.as_str())
}
