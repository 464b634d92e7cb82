//! The URL of an HTTP probe: a template that the action in doubt fills in.

use std::fmt;

use http::Uri;
use http::uri::InvalidUri;
use percent_encoding::utf8_percent_encode;

use crate::model::mistake::Mistake;
use crate::policy::keys::template::{Dialect, Template, ValueSource};
use crate::protocol::body::document::Scalar;
use crate::protocol::host::{HostPattern, OriginPattern, WebOrigin};
use crate::protocol::path::ESCAPED;

const PLACEHOLDERS: [&str; 6] =
    ["key", "tenant", "action_id", "action_type", "run_id", "upstream_key"];

/// Why a probe's URL cannot be filled in for an action.
#[derive(Debug, thiserror::Error)]
pub enum ProbeUrlError {
    #[error("the action has no {{{0}}}")]
    MissingValue(String),
    #[error("its {{{0}}} cannot stand in a path; put it in the probe's query")]
    UnsafeInPath(String),
    #[error("{0}")]
    Unfilled(ValueSource),
    #[error("the probe's URL is not valid")]
    Invalid(#[from] InvalidUri),
}

/// A URL such as `https://api.example.com/v1/charges?order={key}`. Only its path and its query may
/// have placeholders, so an agent cannot choose the host.
#[derive(Debug)]
pub struct ProbeUrl {
    pub(super) origin: WebOrigin,
    path: Template,
    /// The query with its leading `?`, or an empty template.
    query: Template,
}

impl ProbeUrl {
    /// Parses a probe's `url`, which must use `{key}`, `{action_id}` or `{upstream_key}`.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let wrong = |cause: &str| {
            Mistake::new(cause, "write it like \"https://api.example.com/v1/charges?order={key}\"")
        };
        let Some(scheme_end) = text.find("://") else {
            return Err(wrong("a probe's URL must start with http:// or https://"));
        };
        let host_start = scheme_end + "://".len();
        let host_length = text[host_start..].find(['/', '?']);
        let (site, target) =
            text.split_at(host_length.map_or(text.len(), |length| host_start + length));
        let Ok(OriginPattern { scheme: Some(scheme), pattern: HostPattern::Exact(host), port }) =
            OriginPattern::parse(site)
        else {
            return Err(wrong(
                "a probe's host must be spelled out, with no placeholder and no password",
            ));
        };
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let url = Self {
            origin: WebOrigin::new(scheme, host, port),
            path: Template::parse(if path.is_empty() { "/" } else { path }, Dialect::Native)?,
            query: Template::parse(query, Dialect::Native)?,
        };
        if url.sources().any(|source| !PLACEHOLDERS.contains(&name_of(source))) {
            return Err(Mistake::new(
                "a probe's URL has an unknown placeholder",
                format!("use {{{}}}", PLACEHOLDERS.join("}, {")),
            ));
        }
        if url.path.has_choices() || url.query.has_choices() {
            return Err(wrong("a probe's URL cannot choose between placeholders"));
        }
        if !url.uses(&["key", "action_id", "upstream_key"]) {
            return Err(wrong("the probe would ask the same about every action"));
        }
        if target.contains('#') || url.fill(|_| Some("x".into())).is_err() {
            return Err(wrong("a probe's URL has a character that must be percent-encoded"));
        }
        Ok(url)
    }

    fn sources(&self) -> impl Iterator<Item = &ValueSource> {
        self.path.sources().chain(self.query.sources())
    }

    /// Whether the probe goes to the same origin as a route with this `host`. Only then may it
    /// carry that route's `set_headers`, which hold credentials.
    pub fn is_at(&self, site: &OriginPattern) -> bool {
        let WebOrigin { scheme, endpoint } = &self.origin;
        site.pattern.matches(&endpoint.host) && site.outbound() == (*scheme, endpoint.port)
    }

    /// Whether the URL has any of these placeholders.
    pub fn uses(&self, names: &[&str]) -> bool {
        self.sources().any(|source| names.contains(&name_of(source)))
    }

    /// Returns the path and query, with each placeholder replaced by its percent-encoded value.
    pub(super) fn fill(
        &self,
        value_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Uri, ProbeUrlError> {
        let mut target = String::new();
        for (template, is_path) in [(&self.path, true), (&self.query, false)] {
            let mut values = Vec::new();
            for name in template.sources().map(name_of) {
                let value =
                    value_of(name).ok_or_else(|| ProbeUrlError::MissingValue(name.into()))?;
                if is_path && !is_safe_in_path(&value) {
                    return Err(ProbeUrlError::UnsafeInPath(name.into()));
                }
                values.push(Scalar::Text(utf8_percent_encode(&value, ESCAPED).to_string()));
            }
            let filled =
                template.fill(&values).map_err(|source| ProbeUrlError::Unfilled(source.clone()))?;
            target.push_str(&filled);
        }
        Ok(target.parse()?)
    }
}

impl fmt::Display for ProbeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.origin, self.path, self.query)
    }
}

/// Whether every server reads `value` as one path segment. A server that read it as another path
/// would answer 404, and that would pass for proof that the effect did not happen.
fn is_safe_in_path(value: &str) -> bool {
    !value.contains(['/', '\\', ';', '%']) && !matches!(value, "." | "..")
}

/// Returns a placeholder's name. The template parser takes a plain name such as `{key}` for a body
/// field. Any other kind, such as `{@query.a}`, gets the empty name and is rejected as unknown.
fn name_of(source: &ValueSource) -> &str {
    match source {
        ValueSource::Body(field) => field.as_str(),
        _ => "",
    }
}
