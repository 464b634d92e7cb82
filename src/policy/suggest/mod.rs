//! Drafts rules for the requests in the log that matched none, for `continuum suggest` and the
//! dashboard.
//!
//! Give each event to [`Suggester::add`], call [`Suggester::finish`], and write the result with
//! [`toml_text::lines`]. Reads become allows, and writes become routes. [`openapi`] drafts rules from
//! an API's description instead of the log.

pub mod candidates;
pub mod names;
pub mod openapi;
pub mod plan;
pub mod toml_text;
pub mod tools;

use std::collections::{BTreeMap, BTreeSet};

use http::{HeaderMap, Method};
use serde::Serialize;

use super::Policy;
use super::rules::matching::{RequestHead, Ruling};
use super::rules::rule::OnDuplicate;
use crate::model::event::{Counted, Fact, Traffic};
use crate::model::ids::AgentName;
use crate::model::refusal::Code;
use crate::protocol::host::{Host, Scheme, WebOrigin};
use candidates::{identifies_effect, rank};
use names::{OPERATION_HEADER, WriteShape};

/// Once this many drafts and unguarded writes are held, further requests are only counted.
const MAX_ENTRIES: usize = 10_000;

/// How many requests a draft is based on, and which agents sent them.
#[derive(Default, Serialize)]
pub struct Occurrences {
    /// The agents that sent them. This is empty if the config named no agents.
    pub agents: BTreeSet<AgentName>,
    pub count: u64,
}

/// A suggested `[[allow]]` rule for the reads on one host.
#[derive(Serialize)]
pub struct AllowDraft {
    pub host: String,
    /// The longest prefix that all of their paths share.
    pub prefix: String,
    pub methods: BTreeSet<String>,
    pub websocket: bool,
    /// Whether only a refused CONNECT was seen, and none of the requests that it would have
    /// carried.
    pub connect_only: bool,
    #[serde(flatten)]
    pub seen: Occurrences,
}

/// A suggested `[[routes]]` rule for one kind of write.
#[derive(Serialize)]
pub struct RouteDraft {
    pub host: String,
    /// One config field with its value: `path`, or `prefix` if the log has only the start of the
    /// path.
    #[serde(flatten)]
    pub path_field: BTreeMap<&'static str, String>,
    pub methods: [String; 1],
    /// The value of `X-Amz-Target` that the route is limited to, if any.
    pub operation: Option<String>,
    pub action_type: String,
    pub key_template: String,
    pub on_duplicate: OnDuplicate,
    /// The placeholders that a key could be made from, best first.
    pub candidates: Vec<String>,
    #[serde(flatten)]
    pub seen: Occurrences,
}

/// Writes that an allow let through. `path` is that rule's pattern.
#[derive(Serialize)]
pub struct UnguardedWrite {
    pub method: String,
    pub host: String,
    pub path: String,
    pub count: u64,
}

/// Everything that `continuum suggest` reports.
#[derive(Serialize)]
pub struct Suggestions {
    pub allow: Vec<AllowDraft>,
    pub routes: Vec<RouteDraft>,
    pub unguarded_writes: Vec<UnguardedWrite>,
    /// How many requests were ignored because of [`MAX_ENTRIES`].
    pub left_out: u64,
}

/// The requests with one host, path and method.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RequestGroup {
    host: String,
    path: String,
    method: String,
}

/// What has been seen of the writes that one route would match.
#[derive(Default)]
struct SeenWrites {
    /// The masked path, in the spelling of the first request.
    path: String,
    candidates: Vec<String>,
    seen: Occurrences,
}

/// Collects the traffic in a log, and turns it into [`Suggestions`].
pub struct Suggester<'p> {
    policy: &'p Policy,
    /// The unmatched reads, by host and by whether they opened a WebSocket.
    reads: BTreeMap<(String, bool), AllowDraft>,
    /// The unmatched writes, by group and by the operation that a header names, if any.
    writes: BTreeMap<(RequestGroup, Option<String>), SeenWrites>,
    /// How many writes of each group an allow let through.
    unguarded: BTreeMap<RequestGroup, u64>,
    left_out: u64,
}

impl Occurrences {
    fn add(&mut self, traffic: &Traffic, count: u64) {
        self.agents.extend(traffic.agent.clone());
        self.count = self.count.saturating_add(count);
    }
}

impl<'p> Suggester<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self {
            policy,
            reads: BTreeMap::new(),
            writes: BTreeMap::new(),
            unguarded: BTreeMap::new(),
            left_out: 0,
        }
    }

    /// Takes note of an event, if it is about traffic that no route guarded.
    pub fn add(&mut self, fact: &Fact) {
        match fact {
            Fact::RequestLearned(Counted { what, count }) => self.add_unmatched(what, *count),
            Fact::RequestRefused(Counted { what, count }) => {
                let is_refused_connect =
                    what.code == Code::HostDenied && what.traffic.method == "CONNECT";
                if what.traffic.unmatched || is_refused_connect {
                    self.add_unmatched(&what.traffic, *count);
                }
            }
            Fact::WriteAllowed(Counted { what, count }) => self.add_allowed(what, *count),
            Fact::RunStarted(_)
            | Fact::RunAssigned(_)
            | Fact::TypeDeclared { .. }
            | Fact::ActionClaimed(_)
            | Fact::ActionDispatched(_)
            | Fact::ActionSettled(_)
            | Fact::ActionDoubted(_)
            | Fact::ActionResolved(_)
            | Fact::ActionGated(_)
            | Fact::ActionReported(_)
            | Fact::ActionWithdrawn(_)
            | Fact::ActionReplayed(_)
            | Fact::BudgetRaised(_)
            | Fact::CallCharged { .. }
            | Fact::PlanProposed { .. }
            | Fact::PlanEndorsed { .. }
            | Fact::PlanCertified(_)
            | Fact::StepJudged(_)
            | Fact::ActionPlanned(_)
            | Fact::AttachmentsLost { .. }
            | Fact::RequestHeld(_)
            | Fact::RequestApproved { .. }
            | Fact::RequestRejected { .. }
            | Fact::ApprovalsExpired { .. }
            | Fact::Frozen(_)
            | Fact::Thawed(_)
            | Fact::Revoked(_)
            | Fact::NotificationStarted { .. }
            | Fact::NotificationSent(_)
            | Fact::NotificationFailed { .. }
            | Fact::ResponsesExpired { .. }
            | Fact::LaunchStarted(_)
            | Fact::LaunchEnded(_)
            | Fact::LaunchWentLive(_)
            | Fact::ReplyRecorded(_)
            | Fact::ReplyReplayed { .. }
            | Fact::ReplyNotRecorded { .. }
            | Fact::RecordingsDropped(_)
            | Fact::EffectRepeated { .. }
            | Fact::PossibleRepeat(_)
            | Fact::RepeatResolved(_)
            | Fact::GrantDenied(_)
            | Fact::AuthorityConsumed { .. }
            | Fact::AuthorityReconciled { .. }
            | Fact::ChildStarted { .. }
            | Fact::RunForked { .. }
            | Fact::RunCompleted { .. }
            | Fact::RunAborted { .. }
            | Fact::TaskUpdated(_)
            | Fact::WorkAdded(_)
            | Fact::WorkCompleted(_)
            | Fact::PlanUpsert { .. }
            | Fact::EvidenceAdded(_)
            | Fact::FindingAdded(_)
            | Fact::DecisionCreated(_)
            | Fact::DependencyDeclared(_)
            | Fact::ApprovalRecorded(_)
            | Fact::ModelChanged(_)
            | Fact::ModelAssumptionRecorded(_)
            | Fact::ConstraintPinned(_)
            | Fact::FileObserved(_)
            | Fact::ReportRetracted(_)
            | Fact::RiskObserved(_)
            | Fact::ReasoningSummary { .. }
            | Fact::ToolCompleted(_)
            | Fact::ToolFailed(_)
            | Fact::Heartbeat { .. }
            | Fact::WatchAdvanced(_)
            | Fact::WatchFaulted(_)
            | Fact::AdvisoryRaised(_)
            | Fact::AdvisoryTaken { .. }
            | Fact::ToolsListed(_)
            | Fact::ToolFirstUsed { .. }
            | Fact::RunRevalidated(_)
            | Fact::ReviewConfirmed { .. }
            | Fact::RecoveryStarted { .. }
            | Fact::StateCheckpointed(_)
            | Fact::RunRestored { .. }
            | Fact::EventLogAnchored { .. }
            | Fact::LogPruned(_)
            | Fact::RunImported(_)
            | Fact::ScopesImported { .. }
            | Fact::ActionImported(_) => {}
        }
    }

    /// Adds a request that matched no rule when it was made. It is skipped if a current rule covers
    /// it.
    fn add_unmatched(&mut self, traffic: &Traffic, count: u64) {
        let Some(head) = self.rebuild_head(traffic, count) else { return };
        let is_connect = traffic.method == Method::CONNECT.as_str();
        let is_covered = is_connect
            && self.policy.rule_on_connect(&head.origin.endpoint, head.agent.as_ref()).is_ok();
        if is_covered || !self.policy.matches_no_rule(&head) {
            return;
        }
        let host = host_field(&head.origin);
        if head.method.is_safe() {
            self.add_read(host, traffic, count);
        } else {
            self.add_write(host, traffic, count);
        }
    }

    fn add_write(&mut self, host: String, traffic: &Traffic, count: u64) {
        // Paths are grouped whatever their case and slashes. Two routes that differed only in those
        // would conflict.
        let path = segments(&traffic.path).collect::<Vec<_>>().join("/").to_lowercase();
        let group = RequestGroup { host, path, method: traffic.method.clone() };
        let writes = self
            .writes
            .entry((group, traffic.operation.clone()))
            .or_insert_with(|| SeenWrites { path: traffic.path.clone(), ..SeenWrites::default() });
        writes.candidates.extend_from_slice(&traffic.fields);
        rank(&mut writes.candidates);
        writes.seen.add(traffic, count);
    }

    /// Widens the host's draft allow just enough to cover one more read.
    fn add_read(&mut self, host: String, traffic: &Traffic, count: u64) {
        let allow =
            self.reads.entry((host.clone(), traffic.websocket)).or_insert_with(|| AllowDraft {
                host,
                prefix: "/".into(),
                methods: ["GET", "HEAD"].map(Into::into).into(),
                websocket: traffic.websocket,
                connect_only: true,
                seen: Occurrences::default(),
            });
        if traffic.method != Method::CONNECT.as_str() {
            let so_far = if allow.connect_only { &traffic.path } else { &allow.prefix };
            allow.prefix = shared_prefix(so_far, &traffic.path);
            allow.connect_only = false;
            allow.methods.insert(traffic.method.clone());
        }
        allow.seen.add(traffic, count);
    }

    /// Adds a write or a tunnel that an allow let through. A write is skipped if no allow would let
    /// it through now.
    fn add_allowed(&mut self, traffic: &Traffic, count: u64) {
        let Some(head) = self.rebuild_head(traffic, count) else { return };
        let would_pass = traffic.method == Method::CONNECT.as_str()
            || self.policy.has_conditions_on(&head)
            || matches!(self.policy.rule_on(&head), Ok(Ruling::Pass(..)));
        if would_pass {
            let group = RequestGroup {
                host: host_field(&head.origin),
                path: traffic.path.clone(),
                method: traffic.method.clone(),
            };
            let total = self.unguarded.entry(group).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Rebuilds a logged request for matching against the current rules. A CONNECT is treated as a
    /// GET. Returns `None` if the request cannot be rebuilt or there is no room for more entries.
    fn rebuild_head(&mut self, traffic: &Traffic, count: u64) -> Option<RequestHead> {
        if self.reads.len() + self.writes.len() + self.unguarded.len() >= MAX_ENTRIES {
            self.left_out = self.left_out.saturating_add(count);
            return None;
        }
        let (host, port) = Host::parse_authority(&traffic.host)?;
        let method: Method = traffic.method.parse().ok()?;
        let method = if method == Method::CONNECT { Method::GET } else { method };
        let is_cleartext = traffic.cleartext || (traffic.path.is_empty() && port == Some(80));
        let origin =
            WebOrigin::new(if is_cleartext { Scheme::Http } else { Scheme::Https }, host, port);
        let path = if traffic.path.is_empty() { "/" } else { &traffic.path };
        let mut head = RequestHead::new(&method, origin, path, &HeaderMap::new()).ok()?;
        head.agent = traffic.agent.clone();
        head.is_websocket = traffic.websocket;
        if let Some(operation) = &traffic.operation {
            let headers =
                HeaderMap::from_iter([(OPERATION_HEADER.parse().ok()?, operation.parse().ok()?)]);
            // The log has no body, so a condition that needs one stays unmet.
            drop(self.policy.read_conditions(&mut head, "", &headers, None));
        }
        Some(head)
    }

    /// Drafts the rules. They name only agents that the config still has.
    pub fn finish(self) -> Suggestions {
        let mut used_types: BTreeSet<_> =
            self.policy.types.keys().map(ToString::to_string).collect();
        let is_known = |agent: &AgentName| self.policy.agent(agent.as_str()).is_some();
        let mut routes = Vec::new();
        for ((group, operation), mut writes) in self.writes {
            writes.seen.agents.retain(is_known);
            routes.push(draft_route(group, operation, writes, &mut used_types));
        }
        let mut allow: Vec<_> = self.reads.into_values().collect();
        for draft in &mut allow {
            draft.seen.agents.retain(is_known);
        }
        let unguarded_writes = self
            .unguarded
            .into_iter()
            .map(|(RequestGroup { host, path, method }, count)| UnguardedWrite {
                method,
                host,
                path,
                count,
            })
            .collect();
        Suggestions { allow, routes, unguarded_writes, left_out: self.left_out }
    }
}

/// Returns the origin as a rule's `host` writes it, where HTTPS needs no scheme.
pub fn host_field(origin: &WebOrigin) -> String {
    if origin.scheme == Scheme::Https { origin.authority() } else { origin.to_string() }
}

/// Splits a masked path, and drops the segments that a rule's path cannot have.
fn segments(masked: &str) -> impl Iterator<Item = &str> {
    masked.split('/').filter(|segment| !matches!(*segment, "" | "." | ".."))
}

/// Returns the prefix that two masked paths share, up to the first masked segment.
fn shared_prefix(a: &str, b: &str) -> String {
    let shared =
        segments(a).zip(segments(b)).take_while(|(a, b)| a == b && !matches!(*a, "*" | "..."));
    format!("/{}", shared.map(|(segment, _)| segment).collect::<Vec<_>>().join("/"))
}

/// Drafts the route for one group of writes. Its action type is one that is not yet in
/// `used_types`, because two routes with the same type would share their keys.
fn draft_route(
    group: RequestGroup,
    operation: Option<String>,
    writes: SeenWrites,
    used_types: &mut BTreeSet<String>,
) -> RouteDraft {
    let RequestGroup { host, method, .. } = group;
    let SeenWrites { path: masked, candidates, seen } = writes;
    let segments: Vec<_> = segments(&masked).filter(|segment| *segment != "...").collect();
    let shape = WriteShape {
        host: &host,
        method: &method,
        segments: &segments,
        operation: operation.as_deref(),
    };
    // Each masked segment becomes a parameter: {id}, {id2} and so on.
    let mut path = Vec::new();
    let mut path_placeholders = Vec::new();
    for &segment in &segments {
        if segment == "*" {
            let name = if path_placeholders.is_empty() {
                "id".into()
            } else {
                format!("id{}", path_placeholders.len() + 1)
            };
            path.push(format!("{{{name}}}"));
            path_placeholders.push(format!("@path.{name}"));
        } else {
            path.push(segment.into());
        }
    }
    // If the path has an id, the key must depend on it. That segment may be a secret, so the key
    // uses the fingerprint, which covers the path without showing it.
    let key_template = match candidates.first().filter(|name| {
        path_placeholders.is_empty() && !shape.is_repeatable() && identifies_effect(name)
    }) {
        Some(name) => format!("{{{name}}}"),
        None => "{@fingerprint}".into(),
    };
    let names = shape.type_names();
    let numbered = (2..).map(|number| format!("{}_{number}", names[2]));
    let action_type = names
        .iter()
        .cloned()
        .chain(numbered)
        .find(|name| used_types.insert(name.clone()))
        .unwrap_or_default();
    let on_duplicate = if shape.is_repeatable() { OnDuplicate::Send } else { OnDuplicate::Replay };
    let field = if masked.ends_with("/...") { "prefix" } else { "path" };
    RouteDraft {
        host,
        path_field: [(field, format!("/{}", path.join("/")))].into(),
        methods: [method],
        operation,
        action_type,
        key_template,
        on_duplicate,
        candidates: candidates.into_iter().chain(path_placeholders).collect(),
        seen,
    }
}
