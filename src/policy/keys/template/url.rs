//! The URL of a probe or an undo: a template whose values cannot change its host or its path's shape.

use std::fmt;

use http::Uri;
use http::uri::InvalidUri;
use percent_encoding::utf8_percent_encode;

use super::{Dialect, Template, ValueSource};
use crate::model::mistake::Mistake;
use crate::protocol::body::document::Scalar;
use crate::protocol::host::{HostPattern, OriginPattern, WebOrigin};
use crate::protocol::path::ESCAPED;

/// Why a URL cannot be filled in for an action.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("the action has no {{{0}}}")]
    MissingValue(String),
    #[error("its {{{0}}} cannot stand in a path; put it in the probe's query")]
    UnsafeInPath(String),
    #[error("{0}")]
    Unfilled(ValueSource),
    #[error("the URL is not valid")]
    Invalid(#[from] InvalidUri),
}

/// A URL such as `https://api.example.com/v1/charges?order={key}`. Only its path and its query may
/// have placeholders, so an agent cannot choose the host.
#[derive(Debug)]
pub struct UrlTemplate {
    pub origin: WebOrigin,
    path: Template,
    /// The query with its leading `?`, or an empty template.
    query: Template,
}

impl UrlTemplate {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, Mistake> {
        let wrong = |cause: &str| {
            let name = if dialect == Dialect::Undo { "id" } else { "key" };
            let example = format!("https://api.example.com/v1/charges?order={{{name}}}");
            Mistake::new(cause, format!("write it like \"{example}\""))
        };
        let Some(scheme_end) = text.find("://") else {
            return Err(wrong("the URL must start with http:// or https://"));
        };
        let host_start = scheme_end + "://".len();
        let host_length = text[host_start..].find(['/', '?']);
        let (site, target) =
            text.split_at(host_length.map_or(text.len(), |length| host_start + length));
        let Ok(OriginPattern { scheme: Some(scheme), pattern: HostPattern::Exact(host), port }) =
            OriginPattern::parse(site)
        else {
            return Err(wrong("the host must be spelled out, with no placeholder and no password"));
        };
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let url = Self {
            origin: WebOrigin::new(scheme, host, port),
            path: Template::parse(if path.is_empty() { "/" } else { path }, dialect)?,
            query: Template::parse(query, dialect)?,
        };
        if url.path.has_choices() || url.query.has_choices() {
            return Err(wrong("the URL cannot choose between placeholders"));
        }
        if target.contains('#') || url.fill(|_| Some("x".into())).is_err() {
            return Err(wrong("the URL has a character that must be percent-encoded"));
        }
        Ok(url)
    }

    pub fn sources(&self) -> impl Iterator<Item = &ValueSource> {
        self.path.sources().chain(self.query.sources())
    }

    /// Whether the URL is at the same origin as a route with this `host`. Only then may it
    /// carry that route's `set_headers`, which hold credentials.
    pub fn is_at(&self, site: &OriginPattern) -> bool {
        let WebOrigin { scheme, endpoint } = &self.origin;
        site.pattern.matches(&endpoint.host) && site.outbound() == (*scheme, endpoint.port)
    }

    /// Whether the URL has any of these placeholders.
    pub fn uses(&self, names: &[&str]) -> bool {
        self.sources().any(|source| names.contains(&source.name().as_str()))
    }

    /// Returns the path and query, with each placeholder replaced by its percent-encoded value.
    pub fn fill(&self, value_of: impl Fn(&ValueSource) -> Option<String>) -> Result<Uri, UrlError> {
        let mut target = String::new();
        for (template, is_path) in [(&self.path, true), (&self.query, false)] {
            let mut values = Vec::new();
            for source in template.sources() {
                let value =
                    value_of(source).ok_or_else(|| UrlError::MissingValue(source.name()))?;
                if is_path && !is_safe_in_path(&value) {
                    return Err(UrlError::UnsafeInPath(source.name()));
                }
                values.push(Scalar::Text(utf8_percent_encode(&value, ESCAPED).to_string()));
            }
            let filled =
                template.fill(&values).map_err(|source| UrlError::Unfilled(source.clone()))?;
            target.push_str(&filled);
        }
        Ok(target.parse()?)
    }
}

impl fmt::Display for UrlTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.origin, self.path, self.query)
    }
}

/// Whether every server reads `value` as one path segment. At another path, a probe's 404 would pass
/// for proof that the effect did not happen, and an undo would act on something else.
fn is_safe_in_path(value: &str) -> bool {
    !value.contains(['/', '\\', ';', '%']) && !matches!(value, "." | "..")
}
