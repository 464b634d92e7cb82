//! Answers a durable launch's request on a recording rule.
//!
//! This file answers from a recording if there is one. Otherwise `receiving` sends the request and
//! relays its reply, and `keeping` records the reply.

pub mod keeping;
mod receiving;
mod relay;

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::timeout;

use self::receiving::RecordingTask;
use super::exchange::Exchange;
use super::headers::NextHop;
use super::replay::Replayer;
use crate::gateway::telemetry::handling::Handling;
use crate::ledger::launches::recordings::{AskForReply, Miss, ReplyOutcome};
use crate::model::ids::{RunId, Tenant};
use crate::model::launch::LaunchRef;
use crate::model::recording::RecordingKind;
use crate::model::refusal::{Code, Refusal};
use crate::model::run::Caller;
use crate::ops::agent::recordings::{self, Lookup, RecordingQuery};
use crate::policy::keys::effect::RoutedRequest;
use crate::policy::recording::{RecordRule, RecordedCall};
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::Allow;
use crate::protocol::operation::Operation;
use crate::upstream::Body;

/// How long a request that names no launch waits to learn whether its run has a durable one.
const MAX_LAUNCH_LOOKUP: Duration = Duration::from_secs(1);
const LARGE_REQUEST_ADVICE: &str = "Nothing was sent. Send less, or raise limits.recorded_request.";

/// A durable launch, by its run and its number.
pub struct DurableLaunch {
    run: RunId,
    number: u64,
}

/// A request that a recording rule has matched, apart from its head and its body.
pub struct RecordedRequest<'a> {
    pub launch: DurableLaunch,
    pub allow: &'a Arc<Allow>,
    pub record: &'a RecordRule,
    pub request: &'a RequestHead,
    pub tenant: Option<&'a Tenant>,
    pub destination: &'a Destination,
    pub next_hop: &'a NextHop,
    pub caller: Option<&'a Caller>,
}

impl Exchange<'_> {
    /// Returns the durable launch that the request belongs to, if there is one.
    ///
    /// If the store is down, a request that names its launch is refused. One that names none
    /// passes, as all allowed traffic does, since most such requests are in no durable launch.
    pub async fn durable_launch(
        &mut self,
        named: LaunchRef,
    ) -> Result<Option<DurableLaunch>, Refusal> {
        match (named, self.record.run.clone()) {
            (LaunchRef::Durable(number), _) => {
                Ok(self.record.checked_run()?.map(|run| DurableLaunch { run, number }))
            }
            (LaunchRef::Unnamed, Some(run)) => {
                let lookup = recordings::unnamed_launch(&self.gateway.store, run.clone());
                let Ok(Ok(number)) = timeout(MAX_LAUNCH_LOOKUP, lookup).await else {
                    tracing::warn!(%run, "the store is not answering, so a request on a recording rule passes unrecorded");
                    return Ok(None);
                };
                Ok(number.map(|number| DurableLaunch { run, number }))
            }
            (LaunchRef::Outside | LaunchRef::Plain(_) | LaunchRef::Unnamed, _) => Ok(None),
        }
    }

    /// Refuses a durable launch's WebSocket to a path that is recorded. The messages in a WebSocket
    /// cannot be recorded, and a client that is told 426 falls back to plain requests.
    pub async fn check_recordable(
        &mut self,
        request: &RequestHead,
        named: LaunchRef,
    ) -> Result<(), Refusal> {
        let policy = &self.setup.policy;
        if !request.is_websocket || !policy.records_path_of(request) {
            return Ok(());
        }
        if policy.rule_on(request).is_ok() && self.durable_launch(named).await?.is_none() {
            return Ok(());
        }
        let refusal = Refusal::new(
            Code::RequestDenied,
            "the replies on this path are recorded, and a WebSocket cannot be",
            "Send ordinary HTTP requests instead.",
        );
        Err(refusal.needs_plain_http())
    }

    /// Answers with a recording, or with the upstream's reply as it is being recorded. Returns
    /// `None` if the launch has been superseded, and the request is ordinary allowed traffic.
    pub async fn answer_recorded(
        &mut self,
        head: &Parts,
        matched: RecordedRequest<'_>,
    ) -> Result<Option<Response<Body>>, Refusal> {
        let Self { gateway, setup, .. } = *self;
        let RecordedRequest {
            launch,
            allow,
            record,
            request,
            tenant,
            destination,
            next_hop,
            caller,
        } = matched;
        let policy = &setup.policy;
        let limits = &policy.limits;
        let body = self.buffer_body(limits.recorded_request, LARGE_REQUEST_ADVICE).await?;
        let hangup_watch = self.client.hangup.turn_on();
        let routed = RoutedRequest {
            head: request,
            origin: &destination.origin,
            query: head.uri.query().unwrap_or_default(),
            headers: &head.headers,
            body: &body.bytes,
            tenant,
        };
        let digest = || Ok(RecordedCall { allow, record, request: &routed }.digest(policy));
        let digested = self.parse_request(&head.headers, &body.bytes, digest).await?;

        let DurableLaunch { run, number } = launch;
        let request_digest = digested.digest;
        let earlier_try = gateway.open_replies.wait_for_abandoned(&run, number, request_digest);
        drop(timeout(limits.duplicate_wait, earlier_try).await);
        let query = RecordingQuery {
            run: run.clone(),
            launch: number,
            request: digested,
            rule: allow.rule.to_string(),
            retention: limits.response_retention,
        };
        let Lookup { ask, expected, needs_commit, outline } =
            recordings::look_up(&gateway.store, query).await?;
        let replayer = Replayer {
            gateway,
            budget: &self.memory_budget(),
            limits,
            request_headers: &head.headers,
        };
        let outcome = if needs_commit {
            match self.commit_ask(ask, expected, replayer).await? {
                Committed::Replayed(response) => {
                    self.record.handling = Handling::FromRecording;
                    return Ok(Some(response));
                }
                Committed::Other(outcome) => outcome,
            }
        } else {
            expected
        };
        let ReplyOutcome::Send(miss) = outcome else { return Ok(None) };

        gateway.throttle.admit(policy, &allow.rule, &allow.egress, request.agent.as_ref())?;
        let meter = self.admit_call(allow, caller).await?;
        self.record.handling = Handling::Allowed;
        let mut head = head.clone();
        next_hop.prepare(&mut head, &destination.origin, body.size_hint().exact())?;
        self.mark_connection_owner(&mut head, request);
        if record.kind == RecordingKind::Model {
            ask_for_no_compression(&mut head.headers);
        }
        // The request's memory is freed as soon as it has been sent, however long the reply takes.
        self.buffered_body = None;
        let open = gateway.open_replies.open(&run, number, request_digest);
        let task = RecordingTask {
            gateway: Arc::clone(gateway),
            setup: Arc::clone(setup),
            destination: destination.clone(),
            miss: Miss { is_parallel: open.is_parallel, ..miss },
            open,
            allow: Arc::clone(allow),
            kind: record.kind,
            is_tool_call: request.operation.as_deref().and_then(Operation::as_tool_call).is_some(),
            memory: self.memory_budget().reserve(outline.len())?,
            outline,
            meter,
        };
        task.spawn(Request::from_parts(head, body.boxed()), hangup_watch).await.map(Some)
    }

    /// Commits the request's place in the launch. The `expected` recording is read first, because
    /// the commit counts it as given, and a retry after a failed read would then get the next one.
    async fn commit_ask(
        &self,
        ask: AskForReply,
        expected: ReplyOutcome,
        replayer: Replayer<'_>,
    ) -> Result<Committed, Refusal> {
        let (run, key) = (ask.run.clone(), ask.key);
        let prepared = match expected {
            ReplyOutcome::Replay(recording) => {
                Some((recording.number, replayer.recorded(&run, &recording, key).await?))
            }
            ReplyOutcome::Send(_) | ReplyOutcome::Pass => None,
        };
        Ok(match (self.gateway.store.run(ask).await?, prepared) {
            (ReplyOutcome::Replay(given), Some((number, response))) if given.number == number => {
                Committed::Replayed(response)
            }
            (ReplyOutcome::Replay(given), _) => {
                Committed::Replayed(replayer.recorded(&run, &given, key).await?)
            }
            (outcome, _) => Committed::Other(outcome),
        })
    }
}

enum Committed {
    Replayed(Response<Body>),
    Other(ReplyOutcome),
}

/// Only an uncompressed stream shows which of its events a client had got when it hung up. The
/// header is left alone if the request's signature covers it.
pub(super) fn ask_for_no_compression(headers: &mut HeaderMap) {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if !authorization.is_some_and(|value| value.contains("accept-encoding")) {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}
