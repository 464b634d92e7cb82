//! The three kinds of rule.

use serde::Serialize;
use std::fmt;
use std::time::Duration;
use strum::{Display, IntoStaticStr, VariantArray};

use http::{HeaderMap, HeaderName, Method};

use super::secret::Secret;
use super::when::When;
use crate::model::action::Scope;
use crate::model::ids::{ActionType, AgentName, Capability};
use crate::model::rate::Rate;
use crate::model::refusal::{Code, Refusal};
use crate::policy::access::approvals::Stakes;
use crate::policy::keys::template::{Source, Template};
use crate::policy::outcomes::probe::HttpProbe;
use crate::policy::outcomes::settlement::Outcomes;
use crate::protocol::body::coding;
use crate::protocol::body::field::FieldPath;
use crate::protocol::host::Site;
use crate::protocol::path::PathPattern;

/// Which requests a rule is about. A deny is nothing more.
#[derive(Clone, Debug)]
pub struct Rule {
    pub site: Site,
    pub path: PathPattern,
    pub methods: Methods,
    pub when: Option<When>,
    /// Sorted; empty for every agent.
    pub agents: Vec<AgentName>,
    /// Where it starts in the config.
    pub line: usize,
}

impl Rule {
    pub fn is_whole_host(&self) -> bool {
        self.path.is_everything() && self.methods == Methods::Any && self.when.is_none()
    }

    pub fn is_for(&self, agent: Option<&AgentName>) -> bool {
        self.agents.is_empty() || agent.is_some_and(|agent| self.agents.contains(agent))
    }

    /// Compares how specific two rules that fit one request are: by host, then by path, then by having a `when`.
    pub fn specificity(&self, other: &Self) -> std::cmp::Ordering {
        let by_host = self.site.pattern.rank().cmp(&other.site.pattern.rank());
        by_host
            .then_with(|| self.path.rank().cmp(other.path.rank()))
            .then(self.when.is_some().cmp(&other.when.is_some()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.methods, self.site, self.path)?;
        if let Some(when) = &self.when {
            write!(f, " when {}", when.condition.to_json())?;
        }
        let agents: Vec<_> = self.agents.iter().map(AgentName::as_str).collect();
        if agents.is_empty() { Ok(()) } else { write!(f, " for {}", agents.join(",")) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Methods {
    Any,
    Only(Vec<Method>),
}

impl Methods {
    pub fn has(&self, method: &Method) -> bool {
        match self {
            Self::Any => true,
            Self::Only(methods) => methods.contains(method),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match self {
            Self::Any => true,
            Self::Only(methods) => methods.iter().any(|method| other.has(method)),
        }
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Only(methods) => {
                f.write_str(&methods.iter().map(Method::as_str).collect::<Vec<_>>().join(","))
            }
        }
    }
}

/// How a route or an allow lets a request out.
#[derive(Debug, Default)]
pub struct EgressOptions {
    pub allow_private: bool,
    pub set_headers: Vec<(HeaderName, Secret)>,
    pub rate: Option<Rate>,
    /// The request's run must have them all.
    pub capabilities: Vec<Capability>,
}

impl EgressOptions {
    /// Replaces whatever the client sent under those names.
    pub fn set_headers(&self, method: &Method, headers: &mut HeaderMap) -> Result<(), Refusal> {
        let refuse = |reason: String, advice| Refusal::new(Code::RequestDenied, reason, advice);
        for (name, secret) in &self.set_headers {
            if method.as_str().eq_ignore_ascii_case("TRACE") {
                let reason = "TRACE would send back the headers that the rule sets".into();
                return Err(refuse(reason, "Use another method."));
            }
            let unread =
                || refuse(format!("the header {name} {secret} has no value here"), "Set it.");
            headers.insert(name, secret.value().ok_or_else(unread)?.clone());
        }
        Ok(())
    }

    pub fn has_secret_in(&self, bytes: &[u8]) -> bool {
        self.set_headers.iter().any(|(_, secret)| secret.shows_in(bytes))
    }

    /// Whether a compressed body has one of its secrets, or cannot be read to tell.
    pub fn may_be_encoded_in(&self, headers: &HeaderMap, body: &[u8], cap: usize) -> bool {
        !self.set_headers.is_empty()
            && !coding::codings(headers).is_empty()
            && coding::decode(headers, body, cap).ok().is_none_or(|it| self.has_secret_in(&it))
    }
}

/// Traffic that passes with no claim.
#[derive(Debug)]
pub struct Allow {
    pub rule: Rule,
    pub passage: EgressOptions,
    pub tunnel: bool,
    pub websocket: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    IntoStaticStr,
    VariantArray,
    Serialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ClaimMode {
    Required,
    Auto,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    IntoStaticStr,
    VariantArray,
    Serialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OnDuplicate {
    Replay,
    Refuse,
    /// The write sets a state, so a repeat is harmless and every request is sent.
    Send,
}

/// A side effect: sent only on a claim, and at most once.
#[derive(Debug)]
pub struct Route {
    pub rule: Rule,
    pub action_type: ActionType,
    pub key_template: Template,
    pub claim: ClaimMode,
    pub scope: Scope,
    pub on_duplicate: OnDuplicate,
    /// A completed key may be performed again after this time.
    pub repeat_after: Option<Duration>,
    pub timeout: Duration,
    pub settle_time: Duration,
    pub account_headers: Vec<HeaderName>,
    /// `match_fields` and the key's own fields, sorted; the whole body if absent.
    pub compared_fields: Option<Vec<FieldPath>>,
    /// Headers that are part of the fingerprint, sorted by name.
    pub match_headers: Vec<HeaderName>,
    pub passage: EgressOptions,
    pub max_attempts: Option<u32>,
    pub idempotency: Option<Idempotency>,
    pub outcomes: Outcomes,
    pub probe: Option<HttpProbe>,
    pub stakes: Stakes,
}

/// The upstream performs a request once for each value of `header`, which it keeps for `window`.
#[derive(Debug)]
pub struct Idempotency {
    pub header: HeaderName,
    pub window: Duration,
}

impl Route {
    /// Whether a key that was completed `age` ago may be performed again.
    pub fn repeats_after(&self, age: Duration) -> bool {
        self.on_duplicate == OnDuplicate::Send || self.repeat_after.is_some_and(|wait| age >= wait)
    }

    /// Everything that decides which key a request gets, as the store remembers it.
    pub fn key_recipe(&self) -> String {
        let mut recipe = self.key_template.recipe();
        for source in self.key_template.sources() {
            if let Source::Path(name) = source
                && let Some(place) = self.rule.path.place(name)
            {
                recipe.push_str(&format!(" ({name} is segment {})", place + 1));
            }
        }
        if let (true, Some(fields)) = (self.key_template.uses_fingerprint(), &self.compared_fields)
        {
            let fields: Vec<_> = fields.iter().map(FieldPath::as_str).collect();
            recipe.push_str(&format!(" (over {})", fields.join(", ")));
        }
        if self.key_template.uses_fingerprint() && !self.match_headers.is_empty() {
            let headers: Vec<_> = self.match_headers.iter().map(HeaderName::as_str).collect();
            recipe.push_str(&format!(" (with headers {})", headers.join(", ")));
        }
        recipe
    }
}
