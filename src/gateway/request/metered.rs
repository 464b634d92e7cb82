//! Applies caps to a model call: checks them before it is sent, and charges what its reply cost.
//!
//! The reply is read in a task of its own, to its end even if the client hangs up, because its cost
//! comes last. The client gets that end only after the charge, so its next call meets the new total.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::{Body as _, Frame};
use tokio::sync::oneshot;

use super::body;
use super::exchange::Exchange;
use super::recorded::ask_for_no_compression;
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::ledger::caps::ChargeCall;
use crate::model::action::Cause;
use crate::model::amount::Amount;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::policy::caps::Cost;
use crate::policy::rules::matching::Destination;
use crate::policy::rules::rule::Allow;
use crate::protocol::body::coding;
use crate::protocol::model_reply;
use crate::upstream::gauge::Share;
use crate::upstream::{Body, ResponseBody, SendError};

type BodySender = Sender<Bytes, <Body as hyper::body::Body>::Error>;

/// Each reading parses the whole reply, and a model's text can look like the end any number of times.
const MAX_EARLY_READINGS: u8 = 4;

/// How much of a reply has arrived.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    MayGoOn,
    Ended,
}

/// A call that has passed its caps, and whose reply is still to be charged.
pub struct Meter {
    gateway: Arc<Gateway>,
    setup: Arc<Setup>,
    /// Each cost has the amount that has been charged so far.
    call: ChargeCall,
    /// The size of the request and of the reply so far.
    bytes: Arc<AtomicUsize>,
    /// Keeps a gateway that is stopping waiting.
    _open: Share,
}

impl Exchange<'_> {
    /// Refuses a call that a cap has no room for. Returns a meter if a cap adds up its reply.
    pub async fn admit_call(
        &mut self,
        allow: &Allow,
        caller: Option<&Caller>,
    ) -> Result<Option<Meter>, Refusal> {
        let Self { gateway, setup, .. } = *self;
        let policy = &setup.policy;
        let caps = policy.caps.iter().filter(|cap| cap.covers_calls_on(allow));
        let known = |cap: &Arc<_>| Cost { cap: Arc::clone(cap), amount: Amount::ZERO, by: None };
        let mut costs: Vec<Cost> = caps.map(known).collect();
        if costs.is_empty() {
            return Ok(None);
        }
        for counting in costs.iter_mut().filter(|cost| cost.cap.sum.is_none()) {
            counting.amount = Amount::ONE;
        }
        let run = gateway.runs.or_fallback(self.record.checked_run()?, caller).await?;
        let mut call =
            ChargeCall { run, bound_tenant: policy.bound_tenant.clone(), costs, is_made: false };
        gateway.store.run(call.clone()).await??;

        call.costs.retain(|cost| cost.cap.sum.is_some());
        call.is_made = true;
        Ok((!call.costs.is_empty()).then(|| Meter {
            gateway: gateway.clone(),
            setup: setup.clone(),
            call,
            bytes: Arc::default(),
            _open: gateway.metered_calls.take(1),
        }))
    }
}

impl Meter {
    /// Sends the call, and returns its response as soon as the head arrives.
    pub async fn forward(
        self,
        destination: &Destination,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, SendError> {
        ask_for_no_compression(request.headers_mut());
        let bytes = self.bytes.clone();
        let count = move |frame: &Frame<Bytes>| {
            bytes.fetch_add(frame.data_ref().map_or(0, Bytes::len), Ordering::Relaxed);
        };
        let request = request.map(|body| body.inspect_frame(count).boxed());
        let destination = destination.clone();
        let (head_sender, head) = oneshot::channel();
        tokio::spawn(async move {
            let (head, unread) = match self.setup.upstreams.forward(&destination, request).await {
                Ok(response) if response.status().is_informational() => {
                    return drop(head_sender.send(Err(SendError::MaybeSent(Cause::BadResponse))));
                }
                Ok(response) => response.into_parts(),
                Err(error) => return drop(head_sender.send(Err(error))),
            };
            let to_client = |body| head_sender.send(Ok(Response::from_parts(head.clone(), body)));
            if !head.status.is_success() {
                return drop(to_client(body::relay(Default::default(), Some(unread))));
            }
            let (sender, channel) = Channel::new(1);
            drop(to_client(body::relay(Default::default(), Some(channel))));
            self.relay(&head.headers, unread, sender).await;
        });
        head.await.unwrap_or(Err(SendError::MaybeSent(Cause::ConnectionLost)))
    }

    async fn relay(
        mut self,
        headers: &HeaderMap,
        mut unread: ResponseBody,
        mut sender: BodySender,
    ) {
        let limits = self.setup.policy.limits.clone();
        let mut copy = Some((BytesMut::new(), self.gateway.buffered_bytes.take(0)));
        let mut abandoned_at = None;
        let mut is_ending = false;
        let mut early_readings = 0;
        let is_whole = loop {
            let frame = match unread.frame().await {
                Some(Ok(frame)) => frame,
                end => break end.is_none(),
            };
            let data = frame.data_ref().cloned().unwrap_or_default();
            self.bytes.fetch_add(data.len(), Ordering::Relaxed);
            copy = copy.and_then(|(mut bytes, mut memory)| {
                let fits = bytes.len() + data.len() <= limits.recorded_reply
                    && memory.try_grow(data.len(), limits.buffered_bytes);
                fits.then(|| bytes.extend_from_slice(&data)).map(|()| (bytes, memory))
            });
            is_ending |= model_reply::may_end_stream(&data);
            let ends_event = data.ends_with(b"\n\n") || data.ends_with(b"\r\n\r\n");
            let reply = copy.as_ref().map(|(bytes, _)| &**bytes);
            if unread.is_end_stream() {
                self.charge(headers, reply, Progress::Ended).await;
            } else if is_ending && ends_event && early_readings < MAX_EARLY_READINGS {
                (is_ending, early_readings) = (false, early_readings + 1);
                self.charge(headers, reply, Progress::MayGoOn).await;
            }
            if sender.send(frame).await.is_err() {
                let since = *abandoned_at.get_or_insert_with(tokio::time::Instant::now);
                if since.elapsed() > limits.recording_time {
                    break false;
                }
            }
        };
        self.charge(headers, copy.as_ref().map(|(bytes, _)| &**bytes), Progress::Ended).await;
        if !is_whole {
            sender.abort("the upstream's response was cut off".into());
        }
    }

    /// Charges whatever the reply has cost beyond what was charged already. `reply` is `None` if it
    /// was too large to keep.
    async fn charge(&mut self, headers: &HeaderMap, reply: Option<&[u8]>, progress: Progress) {
        let reply = reply.unwrap_or_default();
        let wanted =
            self.call.costs.iter().filter_map(|cost| cost.cap.reply_field().map(String::from));
        let usage = body::run_parser(headers, reply, || {
            let decoded = coding::decode(headers, reply, self.setup.policy.limits.recorded_reply);
            model_reply::usage(headers, &decoded.unwrap_or_default(), wanted.collect())
        });
        let bytes = self.bytes.load(Ordering::Relaxed) as u64;
        let mut due = self.call.clone();
        for (charged, due) in self.call.costs.iter_mut().zip(&mut due.costs) {
            let whole = charged.cap.cost_of_reply(&usage, bytes);
            // A charge is never taken back, so a guess must wait for the end.
            let guess = |most| if progress == Progress::Ended { most } else { Amount::ZERO };
            due.amount = whole.unwrap_or_else(guess).minus(charged.amount);
            charged.amount = charged.amount.plus(due.amount);
            if whole.is_err() && due.amount > Amount::ZERO {
                tracing::warn!(cap = %due.cap.name, counted = %due.amount, "a reply does not say what it cost, so the most that it could have is counted; a stream may need stream_options.include_usage");
            }
        }
        if due.costs.iter().any(|cost| cost.amount > Amount::ZERO)
            && let Err(error) = self.gateway.store.run(due).await
        {
            tracing::error!(%error, "a model call could not be charged to its caps");
        }
    }
}
