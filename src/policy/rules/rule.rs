//! The three kinds of rule, as compiled from the config: a deny is a [`Rule`], an [`Allow`] lets
//! traffic pass, and a [`Route`] guards a side effect. `config::rules` reads them.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Method};
use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

use super::credentials::{AwsSigning, ClientCert};
use super::lookalike::Lookalike;
use super::operations::OperationNames;
use super::secret::Secret;
use super::when::When;
use crate::model::action::Scope;
use crate::model::digest::PartsHasher;
use crate::model::ids::{ActionType, AgentName, Capability};
use crate::model::rate::Rate;
use crate::model::refusal::{Code, Refusal};
use crate::policy::access::approvals::RiskRules;
use crate::policy::keys::template::{Template, ValueSource};
use crate::policy::outcomes::example::Example;
use crate::policy::outcomes::probe::HttpProbe;
use crate::policy::outcomes::settlement::SettlementRules;
use crate::policy::outcomes::undo::Undo;
use crate::policy::recording::RecordRule;
use crate::protocol::body::coding;
use crate::protocol::body::field::FieldPath;
use crate::protocol::host::{HostPattern, OriginPattern};
use crate::protocol::mcp;
use crate::protocol::path::PathPattern;

/// The part that every kind of rule has: which requests it matches. A deny has nothing else.
#[derive(Clone, Debug)]
pub struct Rule {
    pub site: OriginPattern,
    pub path: PathPattern,
    pub methods: Methods,
    /// From `tool` or `aws_operation`.
    pub operations: Option<OperationNames>,
    pub when: Option<When>,
    /// The agents that the rule applies to, sorted. Empty means every agent.
    pub agents: Vec<AgentName>,
    /// The line of the config on which the rule starts.
    pub line: usize,
}

impl Rule {
    /// Whether the rule matches every request to its host, whatever the path, method or content.
    pub fn is_whole_host(&self) -> bool {
        self.path.is_everything()
            && self.methods == Methods::Any
            && self.operations.is_none()
            && self.when.is_none()
    }

    /// Returns the rule's `mcp_server`, if it has one in place of a host.
    pub fn stdio_server(&self) -> Option<&str> {
        let HostPattern::Exact(host) = &self.site.pattern else { return None };
        mcp::stdio_server(host)
    }

    /// Whether the rule applies to `agent`, which is `None` for a client that is not a named agent.
    pub fn is_for(&self, agent: Option<&AgentName>) -> bool {
        self.agents.is_empty() || agent.is_some_and(|agent| self.agents.contains(agent))
    }

    /// Compares two rules that match the same request; the more specific rule is the greater. The
    /// host counts first, then the path, and then whether the rule has a `when`.
    pub fn specificity(&self, other: &Self) -> Ordering {
        self.url_specificity(other).then(self.when.is_some().cmp(&other.when.is_some()))
    }

    /// Compares two rules by their hosts, and then by their paths.
    pub fn url_specificity(&self, other: &Self) -> Ordering {
        let by_host = self.site.pattern.rank().cmp(&other.site.pattern.rank());
        by_host.then_with(|| self.path.rank().cmp(other.path.rank()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.stdio_server(), &self.operations) {
            (Some(server), _) => write!(f, "mcp_server {server}")?,
            (None, Some(_)) => write!(f, "{}{}", self.site, self.path)?,
            (None, None) => write!(f, "{} {}{}", self.methods, self.site, self.path)?,
        }
        if let Some(operations) = &self.operations {
            write!(f, " {operations}")?;
        }
        if let Some(when) = &self.when {
            write!(f, " when {}", when.condition.to_json())?;
        }
        let agents: Vec<_> = self.agents.iter().map(AgentName::as_str).collect();
        if agents.is_empty() { Ok(()) } else { write!(f, " for {}", agents.join(",")) }
    }
}

/// The HTTP methods that a rule matches.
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

    /// Whether some method is in both sets.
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
    /// Whether the host's name may resolve to a private address.
    pub allow_private: bool,
    /// Headers that the gateway adds, usually so that the agent never holds the credential.
    pub set_headers: Vec<(HeaderName, Secret)>,
    /// The keys with which the gateway signs the request, in place of the agent's dummies.
    pub aws_sigv4: Option<Arc<AwsSigning>>,
    pub client_cert: Option<Arc<ClientCert>>,
    /// The rule's own rate limit. If `None`, `limits.rate` applies.
    pub rate: Option<Rate>,
    /// The request's run must have been granted all of these.
    pub capabilities: Vec<Capability>,
}

impl EgressOptions {
    /// Sets the rule's headers on a request, replacing whatever the client sent under those names.
    pub fn set_headers(&self, method: &Method, headers: &mut HeaderMap) -> Result<(), Refusal> {
        let refuse = |reason: String, advice| Refusal::new(Code::RequestDenied, reason, advice);
        if self.sends_secrets() && method.as_str().eq_ignore_ascii_case("TRACE") {
            let reason = "TRACE would send back the headers that the rule sets".into();
            return Err(refuse(reason, "Use another method."));
        }
        for (name, secret) in &self.set_headers {
            let Some(value) = secret.value() else {
                let reason = format!("the header {name} {secret} has no value here");
                return Err(refuse(reason, "Set it."));
            };
            headers.insert(name, value.clone());
        }
        Ok(())
    }

    /// Whether the rule puts a secret in the request's headers.
    pub fn sends_secrets(&self) -> bool {
        !self.set_headers.is_empty() || self.aws_sigv4.is_some()
    }

    /// Whether the requests of `rule`, whose options these are, go to AWS or to a service like it.
    pub fn is_aws(&self, rule: &Rule) -> bool {
        self.aws_sigv4.is_some() || rule.is_for_aws()
    }

    /// Adds to a digest whose account the rule's AWS keys and certificate are for. A rule that has
    /// neither adds nothing.
    pub fn hash_account_into(&self, parts: &mut PartsHasher) {
        if let Some(signing) = &self.aws_sigv4 {
            let key_id = signing.access_key_id.value().map(|value| value.as_bytes());
            let account = signing.account.as_deref().map(str::as_bytes).or(key_id);
            parts.add("aws").add(account.unwrap_or_default());
        }
        if let Some(cert) = &self.client_cert {
            parts.add("certificate").add(cert.certificate.as_os_str().as_encoded_bytes());
        }
    }

    /// Whether `bytes` contain one of the secrets that the rule sets, as an upstream's echo would.
    pub fn has_secret_in(&self, bytes: &[u8]) -> bool {
        let keys = self.aws_sigv4.iter().flat_map(|signing| signing.confidential());
        let mut secrets = self.set_headers.iter().map(|(_, secret)| secret).chain(keys);
        secrets.any(|secret| secret.appears_in(bytes))
    }

    /// Whether a compressed body may contain one of the rule's secrets. A body that cannot be
    /// decompressed within `max_bytes` counts as containing one.
    pub fn may_be_encoded_in(&self, headers: &HeaderMap, body: &[u8], max_bytes: usize) -> bool {
        if !self.sends_secrets() || coding::codings(headers).is_empty() {
            return false;
        }
        match coding::decode(headers, body, max_bytes) {
            Ok(decoded) => self.has_secret_in(&decoded),
            Err(_) => true,
        }
    }
}

/// A rule for traffic that passes with no claim.
#[derive(Debug)]
pub struct Allow {
    pub rule: Rule,
    pub egress: EgressOptions,
    /// Whether a CONNECT is relayed as it is, without the gateway reading what passes through.
    pub tunnel: bool,
    /// Whether a request may be upgraded to a WebSocket.
    pub websocket: bool,
    /// Set if replies are recorded in a durable launch.
    pub record: Option<RecordRule>,
}

/// Who claims the key of a guarded request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ClaimMode {
    /// The agent must claim the key before it sends the request.
    Required,
    /// The gateway claims the key when the request arrives.
    Auto,
}

/// What a request gets when its key is already completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OnDuplicate {
    /// The request gets the stored response of the first one.
    Replay,
    /// The request gets `already_completed`, and no response is stored.
    Refuse,
    /// The request is sent again. This suits a write that sets a state, where a repeat is harmless.
    Send,
}

/// A rule for a side effect, which is sent only on a claim and at most once for each key.
///
/// Each field comes from the config field of the same name, unless its comment names others.
/// `config/rules/route.rs` declares and reads them.
#[derive(Debug)]
pub struct Route {
    /// Which requests the route matches.
    pub rule: Rule,
    /// The kind of effect. Routes that share a type share its keys.
    pub action_type: ActionType,
    /// How a request's key is made, such as `charge:{order_id}`.
    pub key_template: Template,
    /// Whether the ledger keeps only a salted digest of each key.
    pub conceal_key: bool,
    pub claim: ClaimMode,
    /// Whether a key is performed once in all, or once in each run.
    pub scope: Scope,
    pub on_duplicate: OnDuplicate,
    /// How long after its completion a key may be performed again. `None` means never.
    pub repeat_after: Option<Duration>,
    /// When a request with a new key may be an earlier launch's effect in other words.
    pub lookalike: Option<Lookalike>,
    /// The longest time from the dispatch to the response.
    pub timeout: Duration,
    /// How long after the timeout the upstream may still perform the request.
    pub settle_time: Duration,
    /// The headers that identify the caller's account. A repeat must match them to be replayed.
    pub account_headers: Vec<HeaderName>,
    /// The body fields that a repeat must match: `match_fields` and those in the key, sorted. `None`
    /// means the whole body.
    pub compared_fields: Option<Vec<FieldPath>>,
    /// The headers that are part of the fingerprint, sorted by name.
    pub match_headers: Vec<HeaderName>,
    /// From `allow_private`, `set_headers`, `aws_sigv4`, `client_cert`, `rate` and `capability`.
    pub egress: EgressOptions,
    /// How many times a key may be sent. If `None`, `budgets.json` decides.
    pub max_attempts: Option<u32>,
    /// From `idempotency_header` and `idempotency_window`.
    pub idempotency: Option<Idempotency>,
    /// How to interpret a response: from `settle`, `external_id`, `success_when` and the like.
    pub outcomes: SettlementRules,
    /// How to ask the upstream about an action whose outcome is unknown.
    pub probe: Option<HttpProbe>,
    /// From `risk` and `risk_when`.
    pub risk_rules: RiskRules,
    /// Whether a request waits for every earlier step of its plan to have passed on unchanged files.
    pub publishes: bool,
    /// The parts of a request that are kept for listings and reports.
    pub show: Vec<ValueSource>,
    /// The response that a dry run gives.
    pub example: Option<Example>,
    /// From `undo`. The first that fits an action's response is kept for that action.
    pub undos: Vec<Undo>,
}

/// The upstream's own protection against repeats: it performs a request once for each value of
/// `header`, and remembers a value for `window`.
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

    /// Describes everything that decides which key a request gets, as in
    /// `{@path.id} (id is segment 3)`.
    ///
    /// The store keeps this text, to notice a config that would give old effects new keys. Its
    /// wording must therefore never change, and a new field that affects keys must be added to it.
    pub fn key_recipe(&self) -> String {
        let mut recipe = self.key_template.recipe();
        for source in self.key_template.sources() {
            if let ValueSource::Path(name) = source
                && let Some(place) = self.rule.path.parameter_index(name)
            {
                recipe.push_str(&format!(" ({name} is segment {})", place + 1));
            }
        }
        if !self.key_template.uses_fingerprint() {
            return recipe;
        }
        if let Some(fields) = &self.compared_fields {
            let fields: Vec<_> = fields.iter().map(FieldPath::as_str).collect();
            recipe.push_str(&format!(" (over {})", fields.join(", ")));
        }
        if !self.match_headers.is_empty() {
            let headers: Vec<_> = self.match_headers.iter().map(HeaderName::as_str).collect();
            recipe.push_str(&format!(" (with headers {})", headers.join(", ")));
        }
        recipe
    }
}
