//! A request on a route: dispatch, send, settle, answer.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::body::{self, Ending, Room};
use super::{headers, reply};
use crate::gateway::telemetry::access_log::Handling;
use crate::gateway::{Gateway, Setup};
use crate::ledger::actions::dispatch::{Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::refusals;
use crate::model::action::{Cause, GrpcStatus, Status};
use crate::model::ids::AgentName;
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::response::StoredResponse;
use crate::model::text::WireName;
use crate::policy::outcomes::settlement::Sent;
use crate::policy::rules::matching::Destination;
use crate::policy::rules::rule::OnDuplicate;
use crate::protocol::body::coding;
use crate::protocol::grpc;
use crate::protocol::response::UpstreamResponse;
use crate::store::{Permit, clock};
use crate::upstream::gauge::Share;
use crate::upstream::{Body, Held, SendError};

/// A duplicate asks the ledger again this often, since the first may be on another gateway.
const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_millis(250);

pub struct Performed {
    pub response: Response<Body>,
    pub handling: Handling,
    pub subject: Subject,
    pub status: Status,
}

impl Performed {
    fn new(
        mut response: Response<Body>,
        handling: Handling,
        subject: Subject,
        status: Status,
    ) -> Self {
        response
            .headers_mut()
            .insert("continuum-status", HeaderValue::from_static(status.wire_name()));
        Self { response, handling, subject, status }
    }
}

pub struct Job {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    pub dispatch: Dispatch,
    pub destination: Destination,
    pub agent: Option<AgentName>,
    /// The room that the parsed body takes.
    pub _parsed: Share,
}

/// While it lives, the gateway does not stop.
type Busy = OwnedRwLockReadGuard<()>;

impl Job {
    pub async fn perform(mut self, request: Request<Held>) -> Result<Performed, Refusal> {
        let limits = &self.setup.policy.limits;
        let (mut began, mut seat, mut hold) = (Instant::now(), None, None);
        let stopping = |_| {
            Refusal::new(
                Code::Overloaded,
                "the gateway is stopping",
                "Nothing was sent. Try again shortly.",
            )
        };
        let busy = self.gateway.busy.clone().try_read_owned().map_err(stopping)?;
        loop {
            match self.gateway.store.dispatch(self.dispatch.clone()).await? {
                DispatchOutcome::Send(permit) => return self.send(permit, request, busy).await,
                DispatchOutcome::Refuse(refusal) => return Err(refusal),
                DispatchOutcome::Replay { subject, status, response } => {
                    let response = self.replay(&response, request.headers())?;
                    return Ok(Performed::new(response, Handling::Replayed, subject, status));
                }
                DispatchOutcome::Hold(refusal) => {
                    let take = || self.gateway.held_requests.try_take(1, limits.held_requests);
                    hold =
                        hold.or_else(|| Some((take()?, began + self.setup.policy.approvals.hold)));
                    let Some((_, until)) =
                        hold.as_ref().filter(|(_, until)| Instant::now() < *until)
                    else {
                        return Err(refusal);
                    };
                    // A new config may have other rules and other operators, so it is asked afresh.
                    tokio::select! {
                        () = sleep_until((Instant::now() + MAX_POLL).min(*until)) => {}
                        () = self.gateway.stopping() => return Err(refusal),
                        () = self.gateway.revoked(|it| std::ptr::eq(it, &*self.setup.policy)) => return Err(refusal),
                    }
                    (self.dispatch.held, began) = (true, Instant::now());
                }
                DispatchOutcome::Wait(subject) => {
                    seat = seat.or_else(|| {
                        self.gateway.waiting_duplicates.try_take(1, limits.waiting_duplicates)
                    });
                    if seat.is_none() || began.elapsed() >= limits.duplicate_wait {
                        return Err(refusals::in_flight(subject));
                    }
                    self.dispatch.waited = true;
                    sleep((began.elapsed() / 8).clamp(MIN_POLL, MAX_POLL)).await;
                }
            }
        }
    }

    fn replay(
        &self,
        stored: &StoredResponse,
        request: &HeaderMap,
    ) -> Result<Response<Body>, Refusal> {
        let (effect, limits) = (&self.dispatch.effect, &self.setup.policy.limits);
        if let fields @ [_, ..] = effect.absent_fields().as_slice() {
            let rule_line = effect.route.rule.line;
            tracing::warn!(
                rule_line,
                ?fields,
                "a replayed request lacks these match_fields; if one is misspelt, different requests look the same"
            );
        }
        let unreadable = || {
            Refusal::new(
                Code::StoreUnavailable,
                "the stored response cannot be read",
                "Run `continuum verify`.",
            )
        };
        let (response, trailers) = stored.decode().ok_or_else(unreadable)?;
        let (mut head, mut body) = response.into_parts();
        // The first client may have accepted a coding that this one does not.
        if !coding::accepts(request, &head.headers)
            && let Ok(decoded) = body::parsing(&head.headers, &body, || {
                coding::decode(&head.headers, &body, limits.decompressed_body)
            })
        {
            body = decoded.into_owned().into();
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        head.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
        let room = Room { gauge: &self.gateway.buffered_bytes, limit: limits.buffered_bytes };
        Ok(Response::from_parts(
            head,
            Held { bytes: room.take(body.len())?.attach(body), trailers }.boxed(),
        ))
    }

    async fn send(
        &self,
        permit: Permit,
        request: Request<Held>,
        busy: Busy,
    ) -> Result<Performed, Refusal> {
        let (policy, route, origin) =
            (&self.setup.policy, &self.dispatch.effect.route, &self.destination.origin);
        self.gateway.tally.as_ref().inspect(|tally| tally.dispatched());
        let attempt = permit.attempt().clone();
        let (subject, until) =
            (attempt.subject.clone(), Instant::now() + clock::now().until(permit.deadline()));
        let (method, target, is_grpc) =
            (request.method().clone(), request.uri().clone(), grpc::is_grpc(request.headers()));

        let (mut head, mut rest) = match self
            .setup
            .upstreams
            .send_guarded(permit, &self.destination, request)
            .await
        {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let cause = match &error {
                    SendError::NotSent(_) => Cause::Unsent,
                    SendError::MaybeSent(cause) => *cause,
                };
                let advice = match attempt.upstream_key {
                    _ if route.on_duplicate == OnDuplicate::Send => {
                        "It sets a state, so sending it again is harmless."
                    }
                    Some(_) => {
                        "Sending it again is harmless: while it has attempts left, it goes under the same idempotency key."
                    }
                    None => {
                        "The action's outcome is now unknown, so the gateway will not send it again until that is resolved."
                    }
                };
                self.settle(Settle::unanswered(attempt, cause), busy).await?;
                return Err(reply::failed(origin, &error, advice).about(subject));
            }
        };
        headers::relay(&mut head);

        let is_event_stream = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"));
        // An outcome is never shed: it takes its room past the limit, and new requests are refused.
        let room = Room { gauge: &self.gateway.buffered_bytes, limit: usize::MAX };
        let (held, ending) = match is_event_stream {
            true => (Held::default(), Ending::TooLarge),
            false => room.hold(&mut rest, policy.limits.stored_response, until).await,
        };
        let sent = Sent {
            method: &method,
            origin,
            path: target.path(),
            agent: self.agent.as_ref(),
            is_grpc,
        };
        let answer = UpstreamResponse {
            status: head.status,
            headers: &head.headers,
            body: (ending == Ending::Whole).then_some(&held.bytes),
            trailers: Some(&held.trailers),
        };
        let read = || policy.settle(&route.outcomes, &sent, &answer);
        let (outcome, external_id) = match route.outcomes.reads_body() {
            true => body::parsing(&head.headers, &held.bytes, read),
            false => read(),
        };
        let grpc_status = answer.is_grpc(&sent).then(|| grpc::status(&answer));
        let is_stored = ending == Ending::Whole && route.on_duplicate == OnDuplicate::Replay;
        // An upstream may quote the key that it was sent, which the store must not keep.
        let has_secret = |bytes: &[u8]| route.passage.has_secret_in(bytes);
        let may_hide_secret = || {
            let cap = policy.limits.decompressed_body;
            body::parsing(&head.headers, &held.bytes, || {
                route.passage.may_be_encoded_in(&head.headers, &held.bytes, cap)
            })
        };
        let settlement = Settle {
            attempt,
            outcome,
            cause: if grpc_status.is_none_or(|it| it == Some(GrpcStatus::Ok)) {
                Cause::Response
            } else {
                Cause::GrpcError
            },
            http_status: Some(head.status.as_u16()),
            grpc_status: grpc_status.flatten(),
            external_id: external_id.filter(|receipt| !has_secret(receipt.as_bytes())),
            response: (is_stored.then(|| {
                StoredResponse::new(head.status, &head.headers, &held.bytes, &held.trailers)
            }))
            .filter(|stored| !has_secret(stored.bytes()) && !may_hide_secret()),
        };
        let mut rest = Some(rest).filter(|_| matches!(ending, Ending::Whole | Ending::TooLarge));
        let status = self.settle(settlement, busy).await?;
        if let (Status::Completed, Some(rest)) = (status, &mut rest) {
            rest.release();
        }
        let body =
            if ending == Ending::Whole { held.boxed() } else { body::relay(held.bytes, rest) };
        Ok(Performed::new(Response::from_parts(head, body), Handling::Sent, subject, status))
    }

    /// Makes the outcome durable. If that takes too long the client is told that it is in doubt, and
    /// the gateway keeps trying, since nobody else knows what happened.
    async fn settle(&self, settlement: Settle, busy: Busy) -> Result<Status, Refusal> {
        let (subject, gateway) = (settlement.attempt.subject.clone(), self.gateway.clone());
        gateway.metrics.settled(&subject.identity.action_type, settlement.outcome);
        gateway.tally.as_ref().inspect(|tally| tally.settled(settlement.cause));
        let task = tokio::spawn(async move {
            let _busy = busy;
            gateway.store.settle(settlement).await
        });
        match timeout(self.setup.policy.limits.store_wait * 2, task).await {
            Ok(Ok(Some(status))) => Ok(status),
            _ => Err(Refusal::new(
                Code::UpstreamFailed,
                format!(
                    "{} may have been performed, but the store could not record its outcome",
                    subject.identity
                ),
                "Sending it again is harmless, and gets the outcome once the store is back.",
            )
            .about(subject)),
        }
    }
}
