//! Turns requests that met no rule into rules to paste.

pub mod candidates;
pub mod names;
pub mod toml_text;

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
use candidates::{names_the_effect, rank};
use names::{Call, OPERATION_HEADER};

/// Past this many rules and writes, further kinds of request are only counted.
const MAX_ENTRIES: usize = 10_000;

#[derive(Default, Serialize)]
pub struct Sightings {
    /// Empty if the config named no agents.
    pub agents: BTreeSet<AgentName>,
    pub count: u64,
}

#[derive(Serialize)]
pub struct AllowDraft {
    pub host: String,
    pub prefix: String,
    pub methods: BTreeSet<String>,
    pub websocket: bool,
    /// Only a refused CONNECT was seen, and nothing of what it would have carried.
    pub connect_only: bool,
    #[serde(flatten)]
    pub seen: Sightings,
}

#[derive(Serialize)]
pub struct RouteDraft {
    pub host: String,
    /// `path`, or `prefix` if the log has only its start.
    #[serde(flatten)]
    pub path_field: BTreeMap<&'static str, String>,
    pub methods: [String; 1],
    /// The one value of `X-Amz-Target` that the route takes.
    pub operation: Option<String>,
    pub action_type: String,
    pub key_template: String,
    pub on_duplicate: OnDuplicate,
    pub candidates: Vec<String>,
    #[serde(flatten)]
    pub seen: Sightings,
}

/// A write that an allow let by, under that rule's pattern.
#[derive(Serialize)]
pub struct UnguardedWrite {
    pub method: String,
    pub host: String,
    pub path: String,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Suggestions {
    pub allow: Vec<AllowDraft>,
    pub routes: Vec<RouteDraft>,
    pub unguarded_writes: Vec<UnguardedWrite>,
    /// Requests past the limit on kinds.
    pub left_out: u64,
}

/// Host, path and method.
type Kind = (String, String, String);

#[derive(Default)]
struct Write {
    /// Masked, and as it was first spelled.
    path: String,
    candidates: Vec<String>,
    seen: Sightings,
}

pub struct Suggester<'p> {
    policy: &'p Policy,
    /// By host, and whether it is for WebSockets.
    reads: BTreeMap<(String, bool), AllowDraft>,
    /// By kind, and by operation where a header names one.
    writes: BTreeMap<(Kind, Option<String>), Write>,
    unguarded: BTreeMap<Kind, u64>,
    left_out: u64,
}

impl Sightings {
    fn add(&mut self, traffic: &Traffic, count: u64) {
        self.agents.extend(traffic.agent.clone());
        self.count = self.count.saturating_add(count);
    }
}

impl<'p> Suggester<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        let (reads, writes, unguarded) = Default::default();
        Self { policy, reads, writes, unguarded, left_out: 0 }
    }

    pub fn add(&mut self, fact: &Fact) {
        match fact {
            Fact::RequestLearned(Counted { what, count }) => self.add_unmatched(what, *count),
            Fact::RequestRefused(Counted { what, count })
                if what.traffic.unmatched
                    || (what.code == Code::HostDenied && what.traffic.method == "CONNECT") =>
            {
                self.add_unmatched(&what.traffic, *count)
            }
            Fact::WriteAllowed(Counted { what, count }) => self.add_allowed(what, *count),
            _ => {}
        }
    }

    /// A request that was refused or learned. It is passed over if today's rules speak of it.
    fn add_unmatched(&mut self, traffic: &Traffic, count: u64) {
        let Some(asked) = self.ask(traffic, count) else { return };
        let is_connect = traffic.method == Method::CONNECT.as_str();
        let is_covered = is_connect
            && self.policy.rule_on_connect(&asked.origin.endpoint, asked.agent.as_ref()).is_ok();
        if is_covered || !self.policy.is_silent_on(&asked) {
            return;
        }
        let host = host_field(&asked.origin);
        if !asked.method.is_safe() {
            // Two spellings of a path would be two routes that tie.
            let folded = segments(&traffic.path).collect::<Vec<_>>().join("/").to_lowercase();
            let first = || Write { path: traffic.path.clone(), ..Write::default() };
            let Write { candidates, seen, .. } = self
                .writes
                .entry(((host, folded, traffic.method.clone()), traffic.operation.clone()))
                .or_insert_with(first);
            candidates.extend_from_slice(&traffic.fields);
            rank(candidates);
            return seen.add(traffic, count);
        }
        let allow =
            self.reads.entry((host.clone(), traffic.websocket)).or_insert_with(|| AllowDraft {
                host,
                prefix: "/".into(),
                methods: ["GET", "HEAD"].map(Into::into).into(),
                websocket: traffic.websocket,
                connect_only: true,
                seen: Sightings::default(),
            });
        if !is_connect {
            let so_far = if allow.connect_only { &traffic.path } else { &allow.prefix };
            allow.prefix = shared_prefix(so_far, &traffic.path);
            allow.connect_only = false;
            allow.methods.insert(traffic.method.clone());
        }
        allow.seen.add(traffic, count);
    }

    /// A write or a tunnel that an allow let by. It is passed over if none would today.
    fn add_allowed(&mut self, traffic: &Traffic, count: u64) {
        let Some(asked) = self.ask(traffic, count) else { return };
        let would_pass = traffic.method == Method::CONNECT.as_str()
            || self.policy.has_conditions_on(&asked)
            || matches!(self.policy.rule_on(&asked), Ok(Ruling::Pass(..)));
        if would_pass {
            let kind = (host_field(&asked.origin), traffic.path.clone(), traffic.method.clone());
            let total = self.unguarded.entry(kind).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// The request as rules would see it, as far as the log knows it. A CONNECT stands for a GET.
    fn ask(&mut self, traffic: &Traffic, count: u64) -> Option<RequestHead> {
        if self.reads.len() + self.writes.len() + self.unguarded.len() >= MAX_ENTRIES {
            self.left_out = self.left_out.saturating_add(count);
            return None;
        }
        let (host, port) = Host::parse_authority(&traffic.host)?;
        let method = traffic
            .method
            .parse()
            .ok()
            .map(|it| if it == Method::CONNECT { Method::GET } else { it })?;
        let is_cleartext = traffic.cleartext || (traffic.path.is_empty() && port == Some(80));
        let origin =
            WebOrigin::new(if is_cleartext { Scheme::Http } else { Scheme::Https }, host, port);
        let path = if traffic.path.is_empty() { "/" } else { &traffic.path };
        let asked = RequestHead::new(&method, origin, path, &HeaderMap::new()).ok()?;
        let mut asked =
            RequestHead { agent: traffic.agent.clone(), is_websocket: traffic.websocket, ..asked };
        if let Some(operation) = &traffic.operation {
            let headers =
                HeaderMap::from_iter([(OPERATION_HEADER.parse().ok()?, operation.parse().ok()?)]);
            // The log has no body, so a condition that needs one stays unmet.
            drop(self.policy.read_conditions(&mut asked, "", &headers, None));
        }
        Some(asked)
    }

    pub fn finish(self) -> Suggestions {
        let mut taken: BTreeSet<_> = self.policy.types.keys().map(ToString::to_string).collect();
        let is_known = |agent: &AgentName| self.policy.agent(agent.as_str()).is_some();
        let mut routes: Vec<_> = (self.writes.into_iter())
            .map(|(((host, _, method), operation), write)| {
                route(host, method, operation, write, &mut taken)
            })
            .collect();
        let mut allow: Vec<_> = self.reads.into_values().collect();
        let sightings =
            routes.iter_mut().map(|it| &mut it.seen).chain(allow.iter_mut().map(|it| &mut it.seen));
        sightings.for_each(|seen| seen.agents.retain(is_known));
        let unguarded = self.unguarded.into_iter();
        Suggestions {
            allow,
            routes,
            unguarded_writes: unguarded
                .map(|((host, path, method), count)| UnguardedWrite { method, host, path, count })
                .collect(),
            left_out: self.left_out,
        }
    }
}

fn host_field(origin: &WebOrigin) -> String {
    if origin.scheme == Scheme::Https { origin.authority() } else { origin.to_string() }
}

fn segments(masked: &str) -> impl Iterator<Item = &str> {
    masked.split('/').filter(|segment| !matches!(*segment, "" | "." | ".."))
}

fn shared_prefix(a: &str, b: &str) -> String {
    let shared =
        segments(a).zip(segments(b)).take_while(|(a, b)| a == b && !matches!(*a, "*" | "..."));
    format!("/{}", shared.map(|(segment, _)| segment).collect::<Vec<_>>().join("/"))
}

/// `taken` has the action types in use: two routes with one type would share their keys.
fn route(
    host: String,
    method: String,
    operation: Option<String>,
    Write { path: masked, candidates, seen }: Write,
    taken: &mut BTreeSet<String>,
) -> RouteDraft {
    let segments = Vec::from_iter(segments(&masked).filter(|segment| *segment != "..."));
    let call =
        Call { host: &host, method: &method, segments: &segments, operation: operation.as_deref() };
    let (mut path, mut in_path) = (Vec::new(), Vec::new());
    for &segment in &segments {
        if segment == "*" {
            let name =
                if in_path.is_empty() { "id".into() } else { format!("id{}", in_path.len() + 1) };
            path.push(format!("{{{name}}}"));
            in_path.push(format!("@path.{name}"));
        } else {
            path.push(segment.into());
        }
    }
    // The fingerprint covers the path, and a masked segment may be a secret.
    let key_template = match candidates
        .first()
        .filter(|name| in_path.is_empty() && !call.is_repeatable() && names_the_effect(name))
    {
        Some(name) => format!("{{{name}}}"),
        None => "{@fingerprint}".into(),
    };
    let names = call.type_names();
    let numbered = (2..).map(|number| format!("{}_{number}", names[2]));
    let action_type = names
        .iter()
        .cloned()
        .chain(numbered)
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default();
    let on_duplicate = if call.is_repeatable() { OnDuplicate::Send } else { OnDuplicate::Replay };
    let field = if masked.ends_with("/...") { "prefix" } else { "path" };
    RouteDraft {
        host,
        path_field: [(field, format!("/{}", path.join("/")))].into(),
        methods: [method],
        operation,
        action_type,
        key_template,
        on_duplicate,
        candidates: candidates.into_iter().chain(in_path).collect(),
        seen,
    }
}
