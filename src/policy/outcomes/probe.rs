//! Probes. When the outcome of an action is unknown, a probe asks the upstream, or a command,
//! whether the effect happened. This module builds the question and reads the answer; `ops` does
//! the I/O.

use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode};
use serde_json::Value;

use super::receipt;
use crate::model::action::Action;
use crate::model::mistake::Mistake;
use crate::model::refusal::Refusal;
use crate::policy::keys::template::{Dialect, Template, UrlError, UrlTemplate};
use crate::policy::rules::condition::{Condition, FieldTest};
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::{EgressOptions, Route};
use crate::policy::{Policy, ShellCommand};
use crate::protocol::response::UpstreamResponse;

const PLACEHOLDERS: [&str; 6] =
    ["key", "tenant", "action_id", "action_type", "run_id", "upstream_key"];

/// How long a probe may take, unless its config says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// What a probe found out about an effect.
#[derive(Debug, PartialEq, Eq)]
pub enum ProbeFinding {
    /// The effect happened. `external_id` is its receipt, if the probe gave one.
    Occurred { external_id: Option<String> },
    /// The effect did not happen.
    Absent,
    /// The probe could not tell, for this reason.
    Unclear(String),
}

/// A route's `probe`: a GET request, and the conditions that interpret its response.
#[derive(Debug)]
pub struct HttpProbe {
    pub url: UrlTemplate,
    pub occurred_when: Option<Condition>,
    pub absent_when: Option<Condition>,
    /// The template for the receipt.
    pub external_id: Option<Template>,
    pub timeout: Duration,
}

/// Parses a probe's `url`, which must use `{key}`, `{action_id}` or `{upstream_key}`.
pub fn parse_url(text: &str) -> Result<UrlTemplate, Mistake> {
    let url = UrlTemplate::parse(text, Dialect::Native)?;
    if url.sources().any(|source| !PLACEHOLDERS.contains(&source.name().as_str())) {
        let fix = format!("use {{{}}}", PLACEHOLDERS.join("}, {"));
        return Err(Mistake::new("a probe's URL has an unknown placeholder", fix));
    }
    if !url.uses(&["key", "action_id", "upstream_key"]) {
        let fix = "write it like \"https://api.example.com/v1/charges?order={key}\"";
        return Err(Mistake::new("the probe would ask the same about every action", fix));
    }
    Ok(url)
}

/// The probe to use for one action.
pub enum Probe<'p> {
    Http(&'p Route, &'p HttpProbe),
    Command(&'p ShellCommand),
}

/// Whether a probe can tell apart actions that have the same key but are in different tenants, or
/// in different runs. If it cannot, an effect that it finds may be another action's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeScope {
    pub tenants: bool,
    pub runs: bool,
}

impl Probe<'_> {
    /// Works out what the probe can tell apart from what it is given. A command is given
    /// everything.
    pub fn scope(&self) -> ProbeScope {
        let can_separate = |name| match self {
            Probe::Http(_, probe) => probe.url.uses(&[name, "action_id", "upstream_key"]),
            Probe::Command(_) => true,
        };
        ProbeScope { tenants: can_separate("tenant"), runs: can_separate("run_id") }
    }
}

/// Why an HTTP probe cannot be sent.
#[derive(Debug, thiserror::Error)]
pub enum ProbeRequestError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("{}", .0.reason)]
    Refused(Refusal),
}

impl Policy {
    pub fn has_probes(&self) -> bool {
        !self.reconcilers.is_empty() || self.routes.iter().any(|route| route.probe.is_some())
    }

    /// Returns the route that sent the action, if the config still has it.
    pub fn sending_route(&self, action: &Action) -> Option<&Route> {
        self.routes_of(&action.identity.action_type)
            .find(|route| action.routed && Some(route.rule.to_string()) == action.rule)
    }

    /// Returns the probe of the route that sent the action, or else the command for the action's
    /// type.
    pub fn probe_for(&self, action: &Action) -> Option<Probe<'_>> {
        // An imported action has only a hash for its key. A probe would find nothing under that hash,
        // and the effect would wrongly be taken as absent.
        if action.identity.is_imported() {
            return None;
        }
        let action_type = &action.identity.action_type;
        // Only the probe of the route that sent the action is used. Another route's probe would
        // look in the wrong place, and report the effect as absent.
        let sending_route = self.sending_route(action);
        let http = sending_route.and_then(|route| Some(Probe::Http(route, route.probe.as_ref()?)));
        // A concealed key is no better than a hash, and a command may well look it up.
        if action.identity.key.is_concealed() {
            return http.filter(
                |probe| matches!(probe, Probe::Http(_, probe) if !probe.url.uses(&["key"])),
            );
        }
        http.or_else(|| self.reconcilers.get(action_type.as_str()).map(Probe::Command))
    }

    /// Builds the request that asks about `action`, and says where to send it. Deny rules and the
    /// address guard apply as they do to the route.
    pub fn build_probe(
        &self,
        route: &Route,
        probe: &HttpProbe,
        action: &Action,
    ) -> Result<(Destination, Request<()>), ProbeRequestError> {
        let target = probe.url.fill(|source| match source.name().as_str() {
            "key" => Some(action.identity.key.to_string()),
            "action_id" => Some(action.id.to_string()),
            "action_type" => Some(action.identity.action_type.to_string()),
            "tenant" => Some(action.identity.tenant.to_string()),
            "run_id" => Some(action.run_id.to_string()),
            _ => action.upstream_key.as_ref().map(|key| key.value.to_string()),
        })?;
        let head = RequestHead::new(
            &Method::GET,
            probe.url.origin.clone(),
            target.path(),
            &HeaderMap::new(),
        );
        let without_headers =
            EgressOptions { allow_private: route.egress.allow_private, ..EgressOptions::default() };
        let egress =
            if probe.url.is_at(&route.rule.site) { &route.egress } else { &without_headers };
        let mut request = Request::new(());
        *request.uri_mut() = target;
        egress
            .set_headers(&Method::GET, request.headers_mut())
            .map_err(ProbeRequestError::Refused)?;
        let destination = head
            .and_then(|head| self.own_destination(&head, egress))
            .map_err(ProbeRequestError::Refused)?;
        Ok((destination, request))
    }

    /// Interprets the response to an HTTP probe. The effect is absent only if `absent_when` holds
    /// and `occurred_when` certainly does not.
    pub fn read_probe(
        &self,
        route: &Route,
        probe: &HttpProbe,
        response: &UpstreamResponse<'_>,
    ) -> ProbeFinding {
        let document = response.document(&self.limits);
        let holds = |condition: &Option<Condition>| {
            let Some(condition) = condition else { return Some(false) };
            // An error page lacks every field, so it proves nothing unless the condition expects an
            // error: by naming statuses, or by naming a value to find in a 404 or a 410.
            let names_a_value = matches!(condition.field, Some((_, FieldTest::OneOf(_))));
            let is_expected = response.status.is_success()
                || !condition.statuses.is_empty()
                || (names_a_value
                    && matches!(response.status, StatusCode::NOT_FOUND | StatusCode::GONE));
            if is_expected {
                condition.holds_for(response.status, response.headers, document.as_ref())
            } else {
                Some(false)
            }
        };
        let status = response.status.as_u16();
        match (holds(&probe.occurred_when), holds(&probe.absent_when)) {
            (Some(true), Some(true)) => ProbeFinding::Unclear(format!(
                "the probe's answer ({status}) meets both occurred_when and absent_when"
            )),
            (Some(true), _) => {
                let receipt = probe.external_id.as_ref().and_then(|template| {
                    receipt::from_response(template, response, document.as_ref())
                });
                // A receipt is logged in clear, so it must not echo one of the route's secrets.
                let external_id =
                    receipt.filter(|receipt| !route.egress.has_secret_in(receipt.as_bytes()));
                ProbeFinding::Occurred { external_id }
            }
            (Some(false), Some(true)) => ProbeFinding::Absent,
            _ => ProbeFinding::Unclear(format!(
                "the probe's answer ({status}) meets neither occurred_when nor absent_when"
            )),
        }
    }
}

/// Parses the last non-blank line of a command's output, which may be `NAME=true`, a bare `true`,
/// or `{"NAME": true, ...}`. Returns the boolean and, from the JSON form, any `external_id`.
pub fn read_output(stdout: &[u8], name: &str) -> Option<(bool, Option<String>)> {
    let line = stdout
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .rfind(|line| !line.is_empty())?;
    if let Ok(Value::Object(fields)) = serde_json::from_slice(line) {
        let external_id = match fields.get("external_id") {
            Some(Value::String(text)) => receipt::from_text(text),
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
