//! What was decided about one request: one line of the access log, a count, and perhaps a note for the chain.

use std::time::Instant;
use strum::{Display, IntoStaticStr, VariantArray};

use http::{HeaderMap, Method};

use crate::gateway::Gateway;
use crate::gateway::listen::listener::Client;
use crate::gateway::request::halts::Whose;
use crate::gateway::request::identify::Credentials;
use crate::ledger::runs::journal::Note;
use crate::model::action::Status;
use crate::model::event::{Refused, Traffic};
use crate::model::ids::{AgentName, Capability, RunId, Tenant};
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::run::Caller;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::rule::Rule;
use crate::protocol::grpc;
use crate::protocol::host::{Scheme, WebOrigin};

/// As nginx logs a client that left.
const ABANDONED_STATUS: u16 = 499;
/// A gRPC path holds names that a programmer chose, which run longer than other words.
const MAX_GRPC_SEGMENT_BYTES: usize = 80;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Handling {
    Sent,
    Replayed,
    Allowed,
    Learned,
    Intercepted,
    Tunnelled,
    Api,
    Refused,
    /// It left, or may have, and no response came back.
    Failed,
    /// The client cancelled it. A guarded request goes on to its settlement all the same.
    Abandoned,
}

/// Filled in as the request goes through. It never holds a raw path, a query, a header or a body.
pub struct AccessRecord<'a> {
    gateway: &'a Gateway,
    /// `None` once it is written.
    started: Option<Instant>,
    is_read: bool,
    pub traffic: Traffic,
    pub run: Option<RunId>,
    /// Why the run that it names could not be looked up.
    unchecked_run: Option<Refusal>,
    pub rule_line: Option<usize>,
    pub handling: Handling,
    pub action: Option<(Subject, Status)>,
}

impl<'a> AccessRecord<'a> {
    pub fn new(gateway: &'a Gateway, method: &Method) -> Self {
        Self {
            gateway,
            started: Some(Instant::now()),
            is_read: method.is_safe(),
            traffic: Traffic { method: method.to_string(), ..Traffic::default() },
            run: None,
            unchecked_run: None,
            rule_line: None,
            handling: Handling::Abandoned,
            action: None,
        }
    }

    pub fn aimed_at(&mut self, origin: &WebOrigin) {
        (self.traffic.host, self.traffic.cleartext) =
            (origin.authority(), origin.scheme == Scheme::Http);
    }

    /// Finds the request's agent and run. It is asked anew each time, so a reload can revoke a token
    /// inside a tunnel that is already open.
    pub async fn identify(
        &mut self,
        policy: &Policy,
        client: &Client,
        login: &Credentials,
    ) -> Result<Option<Caller>, Refusal> {
        let caller = policy.authenticate(login.token, client.peer())?;
        self.traffic.agent = caller.as_ref().map(|caller| caller.agent.clone());
        match self.gateway.runs.identify(login.run_name.as_deref(), caller.as_ref(), policy).await {
            Ok(run) => self.run = run?,
            // Allowed traffic does not depend on the store.
            Err(error) => self.unchecked_run = Some(error.into()),
        }
        Ok(caller)
    }

    /// The run to use on the ledger, where one that could not be looked up must not pass for none.
    pub fn checked_run(&mut self) -> Result<Option<RunId>, Refusal> {
        self.unchecked_run.take().map_or_else(|| Ok(self.run.clone()), Err)
    }

    /// For traffic that needs no claim. A run that could not be looked up counts by its name, and
    /// then has no capability.
    pub async fn admit(
        &mut self,
        login: &Credentials,
        caller: Option<Caller>,
        needed: &[Capability],
    ) -> Result<Whose, Refusal> {
        let named = || login.run_name.as_ref()?.parse().ok();
        let run =
            if needed.is_empty() { self.run.clone().or_else(named) } else { self.checked_run()? };
        let mut whose = Whose { caller, run };
        self.gateway.admit(&mut whose, needed).await.map(|()| whose)
    }

    pub fn asked(&mut self, asked: &RequestHead, headers: &HeaderMap) {
        self.traffic.path = match grpc::is_grpc(headers) {
            true => asked.path.masked_past(MAX_GRPC_SEGMENT_BYTES),
            false => asked.path.masked(),
        };
        self.traffic.websocket = asked.is_websocket;
        self.is_read &= !asked.is_websocket;
    }

    pub fn met(&mut self, rule: &Rule) {
        self.rule_line = Some(rule.line);
        self.traffic.path = rule.path.to_string();
    }

    /// Only the first call counts.
    pub fn finish(&mut self, status: u16, refusal: Option<&Refusal>) {
        let Some(took) = self.started.take().map(|started| started.elapsed()) else { return };
        let handling = match refusal.map(|refusal| refusal.code) {
            Some(Code::UpstreamFailed) => Handling::Failed,
            Some(_) => Handling::Refused,
            None => self.handling,
        };
        let subject = refusal
            .and_then(|refusal| refusal.subject.as_ref())
            .or(self.action.as_ref().map(|(subject, _)| subject));
        tracing::info!(
            target: "access",
            verdict = handling.wire_name(),
            status,
            method = self.traffic.method,
            host = self.traffic.host,
            path = self.traffic.path,
            rule_line = self.rule_line,
            agent = self.traffic.agent.as_ref().map(AgentName::as_str),
            run = self.run.as_ref().map(RunId::as_str),
            tenant = subject.map(|it| &it.identity.tenant).filter(|it| **it != Tenant::default()).map(Tenant::as_str),
            action_type = subject.map(|subject| subject.identity.action_type.as_str()),
            key = subject.map(|subject| subject.identity.key.as_str()),
            action_status = self.action.as_ref().map(|(_, status)| status.wire_name()),
            code = refusal.map(|refusal| refusal.code.wire_name()),
            reason = refusal.map(|refusal| refusal.reason.as_str()),
            ms = u64::try_from(took.as_millis()).unwrap_or(u64::MAX),
        );
        self.gateway.metrics.answered(handling, refusal.map(|refusal| refusal.code), took);
        self.gateway.tally.as_ref().inspect(|tally| tally.answered(self.handling, refusal));

        let traffic = std::mem::take(&mut self.traffic);
        let note = match (handling, refusal, self.handling, subject) {
            (Handling::Refused, Some(refusal), ..) => Note::Refused(Refused {
                code: refusal.code,
                action_type: subject.map(|subject| subject.identity.action_type.clone()),
                key: subject.map(|subject| subject.identity.key.clone()),
                traffic,
            }),
            (_, _, Handling::Allowed | Handling::Tunnelled, _) if !self.is_read => {
                Note::Allowed(traffic)
            }
            (_, _, Handling::Learned, _) => Note::Learned(traffic),
            (_, _, Handling::Replayed, Some(subject)) => Note::Replayed(subject.action_id),
            _ => return,
        };
        // With no run it would go to the newest, which could be another agent's.
        let nobodys = || (!self.gateway.setup().policy.agents.is_empty()).then(RunId::system);
        self.gateway.journal.add(self.run.take().or_else(nobodys), note, 1);
    }
}

impl Drop for AccessRecord<'_> {
    /// An HTTP/2 client can cancel a request at any point, and what had left by then is still logged.
    fn drop(&mut self) {
        self.finish(ABANDONED_STATUS, None);
    }
}
