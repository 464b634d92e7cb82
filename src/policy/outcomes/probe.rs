//! Probes: how to ask whether an effect happened, and how to read the answer.

use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode, Uri};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;

use super::settlement::receipt;
use crate::model::action::Action;
use crate::model::mistake::Mistake;
use crate::policy::Policy;
use crate::policy::keys::template::{Dialect, Source, Template};
use crate::policy::rules::condition::{Condition, Test};
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::{EgressOptions, Route};
use crate::protocol::body::document::Scalar;
use crate::protocol::host::{HostPattern, Site, WebOrigin};
use crate::protocol::path::ESCAPED;
use crate::protocol::response::UpstreamResponse;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const PLACEHOLDERS: [&str; 6] =
    ["key", "tenant", "action_id", "action_type", "run_id", "upstream_key"];

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    Occurred { external_id: Option<String> },
    Absent,
    Unclear(String),
}

/// A route's `probe`.
#[derive(Debug)]
pub struct HttpProbe {
    pub url: ProbeUrl,
    pub occurred_when: Option<Condition>,
    pub absent_when: Option<Condition>,
    pub external_id: Option<Template>,
    pub timeout: Duration,
}

/// An entry of `reconcilers.json`.
#[derive(Clone, Debug)]
pub struct CommandProbe {
    pub command: String,
    pub timeout: Duration,
}

pub enum Probe<'p> {
    Http(&'p Route, &'p HttpProbe),
    Command(&'p CommandProbe),
}

/// Whether a probe can tell one key's actions apart where they are in different tenants, or runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sight {
    pub tenants: bool,
    pub runs: bool,
}

impl Probe<'_> {
    pub fn sight(&self) -> Sight {
        let sees = |name| match self {
            Probe::Http(_, probe) => probe.url.uses(&[name, "action_id", "upstream_key"]),
            Probe::Command(_) => true,
        };
        Sight { tenants: sees("tenant"), runs: sees("run_id") }
    }
}

#[derive(Debug)]
pub struct ProbeUrl {
    origin: WebOrigin,
    path: Template,
    query: Template,
}

impl ProbeUrl {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let wrong = |cause: &str| {
            Mistake::new(cause, "write it like \"https://api.example.com/v1/charges?order={key}\"")
        };
        let after_scheme = text
            .find("://")
            .ok_or_else(|| wrong("a probe's URL must start with http:// or https://"))?
            + 3;
        let (site, target) = text.split_at(
            text[after_scheme..].find(['/', '?']).map_or(text.len(), |at| at + after_scheme),
        );
        let Ok(Site { scheme: Some(scheme), pattern: HostPattern::Exact(host), port }) =
            Site::parse(site)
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

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.path.sources().chain(self.query.sources())
    }

    /// Whether it goes where a route with this site sends, and so may carry that route's headers.
    pub fn is_at(&self, site: &Site) -> bool {
        let WebOrigin { scheme, endpoint } = &self.origin;
        site.pattern.fits(&endpoint.host) && site.outbound() == (*scheme, endpoint.port)
    }

    pub fn uses(&self, names: &[&str]) -> bool {
        self.sources().any(|source| names.contains(&name_of(source)))
    }

    fn fill(&self, value_of: impl Fn(&str) -> Option<String>) -> Result<Uri, String> {
        let mut target = String::new();
        for (template, is_path) in [(&self.path, true), (&self.query, false)] {
            let mut values = Vec::new();
            for name in template.sources().map(name_of) {
                let value =
                    value_of(name).ok_or_else(|| format!("the action has no {{{name}}}"))?;
                // A server that read it as another path would say 404, and that would pass for absent.
                if is_path
                    && (value.contains(['/', '\\', ';', '%'])
                        || matches!(value.as_str(), "." | ".."))
                {
                    return Err(format!(
                        "its {{{name}}} cannot stand in a path; put it in the probe's query"
                    ));
                }
                values.push(Scalar::Text(utf8_percent_encode(&value, ESCAPED).to_string()));
            }
            target.push_str(&template.fill(&values).map_err(ToString::to_string)?);
        }
        target.parse().map_err(|_| "the probe's URL is not valid".into())
    }
}

impl std::fmt::Display for ProbeUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.origin, self.path, self.query)
    }
}

fn name_of(source: &Source) -> &str {
    match source {
        Source::Body(field) => field.as_str(),
        _ => "",
    }
}

impl Policy {
    pub fn has_probes(&self) -> bool {
        !self.reconcilers.is_empty() || self.routes.iter().any(|route| route.probe.is_some())
    }

    /// The probe of the route that sent the action, or else its type's command.
    pub fn probe_for(&self, action: &Action) -> Option<Probe<'_>> {
        // With only a hash for a key, a probe would find nothing, and free it.
        let action_type = &Some(&action.identity).filter(|it| !it.is_imported())?.action_type;
        // Another route's probe would look in the wrong place, and find nothing there.
        let sender = self
            .routes_of(action_type)
            .find(|route| action.routed && Some(route.rule.to_string()) == action.rule);
        let http = sender.and_then(|route| Some(Probe::Http(route, route.probe.as_ref()?)));
        http.or_else(|| self.reconcilers.get(action_type.as_str()).map(Probe::Command))
    }

    /// The probe's request, and where to send it. Denies and the address guard hold as for the route.
    pub fn probe_request(
        &self,
        route: &Route,
        probe: &HttpProbe,
        action: &Action,
    ) -> Result<(Destination, Request<()>), String> {
        let target = probe.url.fill(|name| match name {
            "key" => Some(action.identity.key.to_string()),
            "action_id" => Some(action.id.to_string()),
            "action_type" => Some(action.identity.action_type.to_string()),
            "tenant" => Some(action.identity.tenant.to_string()),
            "run_id" => Some(action.run_id.to_string()),
            _ => action.upstream_key.as_ref().map(|key| key.value.to_string()),
        })?;
        let asked = RequestHead::new(
            &Method::GET,
            probe.url.origin.clone(),
            target.path(),
            &HeaderMap::new(),
        );
        let bare = EgressOptions {
            allow_private: route.passage.allow_private,
            ..EgressOptions::default()
        };
        let passage = if probe.url.is_at(&route.rule.site) { &route.passage } else { &bare };
        let mut request = Request::new(());
        *request.uri_mut() = target;
        let destination = (passage.set_headers(&Method::GET, request.headers_mut()).and(asked))
            .and_then(|asked| self.rule_on_own(&asked, passage));
        Ok((destination.map_err(|refusal| refusal.reason.clone())?, request))
    }

    pub fn read_probe(
        &self,
        route: &Route,
        probe: &HttpProbe,
        answer: &UpstreamResponse<'_>,
    ) -> Finding {
        let document = answer.document(&self.limits);
        let holds = |condition: &Option<Condition>| {
            let Some(condition) = condition else { return Some(false) };
            // An error page lacks every field, so it says nothing unless the condition expects it.
            let names_a_value = matches!(condition.field, Some((_, Test::OneOf(_))));
            let is_expected = answer.status.is_success()
                || !condition.statuses.is_empty()
                || (names_a_value
                    && matches!(answer.status, StatusCode::NOT_FOUND | StatusCode::GONE));
            if is_expected {
                condition.holds_for(answer.status, answer.headers, document.as_ref())
            } else {
                Some(false)
            }
        };
        let status = answer.status.as_u16();
        match (holds(&probe.occurred_when), holds(&probe.absent_when)) {
            (Some(true), Some(true)) => Finding::Unclear(format!(
                "the probe's answer ({status}) meets both occurred_when and absent_when"
            )),
            (Some(true), _) => Finding::Occurred {
                external_id: probe
                    .external_id
                    .as_ref()
                    .and_then(|it| answer.receipt(it, document.as_ref()))
                    .filter(|receipt| !route.passage.has_secret_in(receipt.as_bytes())),
            },
            (Some(false), Some(true)) => Finding::Absent,
            _ => Finding::Unclear(format!(
                "the probe's answer ({status}) meets neither occurred_when nor absent_when"
            )),
        }
    }
}

/// Reads a command's last non-blank line: `NAME=true`, a bare `true`, or `{"NAME": true, ...}`.
/// Gives the answer and any `external_id` beside it.
pub fn read_output(stdout: &[u8], name: &str) -> Option<(bool, Option<String>)> {
    let line = stdout
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .rfind(|line| !line.is_empty())?;
    if let Ok(Value::Object(fields)) = serde_json::from_slice(line) {
        let external_id = match fields.get("external_id") {
            Some(Value::String(text)) => receipt(text),
            Some(Value::Number(number)) if !number.is_f64() => Some(number.to_string()),
            _ => None,
        };
        return Some((fields.get(name)?.as_bool()?, external_id));
    }
    let line = str::from_utf8(line).ok()?.to_lowercase();
    let word = match line.split_once('=') {
        Some((label, word)) => (label.trim() == name).then_some(word.trim())?,
        None => &line,
    };
    Some((word.parse().ok()?, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_last_line_is_a_verdict() {
        for (stdout, expected) in [
            ("looking...\nOccurred=TRUE\r\n\n", Some((true, None))),
            ("false", Some((false, None))),
            (r#"{"occurred": true, "external_id": " ch_1 "}"#, Some((true, Some("ch_1".into())))),
            (r#"{"occurred": false}"#, Some((false, None))),
            ("occurred=false\nwarning: stale cache", None),
            (r#"{"occurred": "false"}"#, None),
            ("not_occurred=false", None),
            ("valid=false", None),
            ("0", None),
            ("", None),
        ] {
            assert_eq!(read_output(stdout.as_bytes(), "occurred"), expected, "{stdout}");
        }
    }
}
