//! Sends a request that no recording answered, and relays its reply while keeping a copy.
//!
//! The work is in a task of its own. If the client dies, the task still reads the rest of a model's
//! reply, so that the next launch need not pay for it again.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Request, Response, StatusCode, response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::keeping::{KeptReply, ReplyKeeper};
use super::relay::Relay;
use crate::gateway::request::metered::Meter;
use crate::gateway::request::{body, headers, reply};
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::gateway::state::replies::OpenReply;
use crate::ledger::launches::recordings::Miss;
use crate::model::action::Cause;
use crate::model::limits::Limits;
use crate::model::recording::{RecordingKind, Unrecorded};
use crate::model::refusal::Refusal;
use crate::policy::rules::matching::Destination;
use crate::policy::rules::rule::Allow;
use crate::protocol::body::coding;
use crate::protocol::mcp::reply::{CallEnd, Reply};
use crate::protocol::model_reply;
use crate::protocol::response::UpstreamResponse;
use crate::upstream::gauge::Share;
use crate::upstream::{Body, BufferedBody, SendError};

/// A client may hang up as soon as it has a read's last byte. The end of the upstream's body then
/// has this long to arrive.
const LAST_FRAME_WAIT: Duration = Duration::from_secs(1);

type HeadSender = oneshot::Sender<Result<Answer, Refusal>>;

/// Everything that is needed to record a reply without its client.
pub struct RecordingTask {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    pub destination: Destination,
    pub open: OpenReply,
    pub allow: Arc<Allow>,
    pub kind: RecordingKind,
    pub is_tool_call: bool,
    pub miss: Miss,
    pub outline: Vec<u8>,
    pub meter: Option<Meter>,
    /// Counts the outline and the copy of the reply against the memory limit.
    pub memory: Share,
}

impl RecordingTask {
    /// Starts the task, and returns the response as soon as its head arrives.
    pub async fn spawn(
        self,
        request: Request<Body>,
        hangup_watch: Share,
    ) -> Result<Response<Body>, Refusal> {
        let (head_sender, head) = oneshot::channel();
        // The client's end of the relay exists from now on, so that the task sees the client leave
        // even before the upstream has answered.
        let (relay, client_end) = Relay::new(hangup_watch);
        tokio::spawn(self.run(request, head_sender, relay));
        Ok(match head.await.map_err(|_| reply::internal_error())?? {
            Answer::Unrecorded(response) => response,
            Answer::Relayed(head) => {
                Response::from_parts(head, body::relay(Bytes::new(), Some(client_end)))
            }
        })
    }

    async fn run(self, request: Request<Body>, head_sender: HeadSender, relay: Relay) {
        let limits = &self.setup.policy.limits;
        let mut copy = ReplyCopy::new(self.memory);
        let receiver = Receiver {
            setup: &self.setup,
            destination: &self.destination,
            open: &self.open,
            kind: self.kind,
            meter: self.meter,
        };
        let give_up = async {
            relay.until_client_leaves().await;
            self.open.mark_unattended();
            // A read that its client never got decided nothing, and would be stale by the restart.
            let is_model = self.kind == RecordingKind::Model;
            sleep(if is_model { limits.recording_time } else { LAST_FRAME_WAIT }).await;
        };
        let mut head = None;
        tokio::select! {
            () = receiver.receive(request, head_sender, &relay, &mut head, &mut copy) => {}
            () = give_up => {}
        }
        self.open.mark_begun();
        self.open.mark_unattended();
        let delivered = relay.finish(copy.is_complete).await;
        let Some(head) = head else { return };
        let ReplyCopy { bytes, trailers, is_complete, memory: _memory } = copy;
        let body = bytes.map(|bytes| BufferedBody { bytes: bytes.freeze(), trailers });
        let received =
            Received { head: &head, body, is_complete, delivered, is_tool_call: self.is_tool_call };
        if let Some(reply) = received.worth_keeping(self.kind, &self.outline, limits) {
            let Allow { rule, egress, .. } = &*self.allow;
            ReplyKeeper { miss: &self.miss, kind: self.kind, rule, egress }
                .keep(reply, &self.gateway, limits)
                .await;
        }
    }
}

/// The head of the response, as the task hands it to the client's side.
enum Answer {
    /// An error, which is relayed like any allowed response.
    Unrecorded(Response<Body>),
    /// The body follows through the [`Relay`].
    Relayed(response::Parts),
}

/// The part of the task that talks to the upstream, and that is cancelled if it takes too long.
struct Receiver<'a> {
    setup: &'a Setup,
    destination: &'a Destination,
    open: &'a OpenReply,
    kind: RecordingKind,
    meter: Option<Meter>,
}

impl Receiver<'_> {
    /// Fills in `head` if the reply's status is one that is recorded, and then `copy`.
    async fn receive(
        mut self,
        request: Request<Body>,
        head_sender: HeadSender,
        relay: &Relay,
        head: &mut Option<response::Parts>,
        copy: &mut ReplyCopy,
    ) {
        let (parts, mut unread) = match self.send(request).await {
            Ok(response) => response.into_parts(),
            Err(refusal) => return drop(head_sender.send(Err(refusal))),
        };
        if !self.kind.records_status(parts.status) {
            let response = Response::from_parts(parts, body::relay(Bytes::new(), Some(unread)));
            return drop(head_sender.send(Ok(Answer::Unrecorded(response))));
        }
        // A read may be a stream that never ends, and effects must not each wait for that.
        if self.kind == RecordingKind::Model || unread.size_hint().exact().is_some() {
            self.open.mark_begun();
        }
        *head = Some(parts.clone());
        drop(head_sender.send(Ok(Answer::Relayed(parts))));

        while let Some(frame) = unread.frame().await {
            let Ok(frame) = frame else { return };
            let frame = body::strip_trailers(frame);
            self.open.mark_progress();
            copy.add(&frame, &self.setup.policy.limits);
            let has_client = relay.send(frame).await;
            if !has_client && copy.bytes.is_err() {
                return;
            }
        }
        copy.is_complete = true;
    }

    async fn send(&mut self, request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let failed = |error| reply::allowed_send_failed(&self.destination.origin, &error);
        let sent = match self.meter.take() {
            Some(meter) => meter.forward(self.destination, request).await,
            None => {
                let sent = self.setup.upstreams.forward(self.destination, request).await;
                sent.map(|response| response.map(|body| body::relay(Bytes::new(), Some(body))))
            }
        };
        let (mut head, body) = sent.map_err(failed)?.into_parts();
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(failed(SendError::MaybeSent(Cause::BadResponse)));
        }
        headers::strip_response(&mut head);
        Ok(Response::from_parts(head, body))
    }
}

/// What has arrived of a reply's body.
struct ReplyCopy {
    /// The bytes so far, or the reason why they were thrown away.
    bytes: Result<BytesMut, Unrecorded>,
    trailers: HeaderMap,
    is_complete: bool,
    memory: Option<Share>,
}

impl ReplyCopy {
    fn new(memory: Share) -> Self {
        Self {
            bytes: Ok(BytesMut::new()),
            trailers: HeaderMap::new(),
            is_complete: false,
            memory: Some(memory),
        }
    }

    fn add(&mut self, frame: &Frame<Bytes>, limits: &Limits) {
        if let Some(trailers) = frame.trailers_ref() {
            self.trailers = trailers.clone();
        }
        let (Some(data), Ok(bytes), Some(memory)) =
            (frame.data_ref(), &mut self.bytes, &mut self.memory)
        else {
            return;
        };
        let why = if bytes.len() + data.len() > limits.recorded_reply {
            Unrecorded::TooLarge
        } else if !memory.try_grow(data.len(), limits.buffered_bytes) {
            Unrecorded::OutOfMemory
        } else {
            return bytes.extend_from_slice(data);
        };
        self.bytes = Err(why);
        self.memory = None;
    }
}

/// A reply that the upstream has stopped sending.
struct Received<'a> {
    head: &'a response::Parts,
    body: Result<BufferedBody, Unrecorded>,
    is_complete: bool,
    /// How many bytes of the body were handed to the client's connection.
    delivered: usize,
    is_tool_call: bool,
}

impl<'a> Received<'a> {
    /// Returns the reply if it is whole and successful. A reply that was too large to judge is
    /// returned too, so that it is reported.
    fn worth_keeping(
        self,
        kind: RecordingKind,
        outline: &'a [u8],
        limits: &Limits,
    ) -> Option<KeptReply<'a>> {
        let Self { head, body, is_complete, delivered, is_tool_call } = self;
        let Ok(BufferedBody { bytes, .. }) = &body else {
            return Some(KeptReply { head, body, outline, tokens: None, is_given: true });
        };
        let got_everything = delivered >= bytes.trim_ascii_end().len();
        if is_tool_call {
            // A client hangs up as soon as it has the result, whether or not the stream has ended.
            let has_result = |bytes: &[u8]| {
                let response = UpstreamResponse {
                    status: head.status,
                    headers: &head.headers,
                    body: Some(bytes),
                    trailers: None,
                };
                let end = Reply::in_response(&response, limits).map(|reply| reply.call_end());
                matches!(end, Some(CallEnd::Done | CallEnd::ToolError))
            };
            let is_given =
                body::run_parser(&head.headers, bytes, || has_result(&bytes[..delivered]));
            return is_given.then_some(KeptReply { head, body, outline, tokens: None, is_given });
        }
        if kind != RecordingKind::Model {
            let reply = KeptReply { head, body, outline, tokens: None, is_given: true };
            return (is_complete && got_everything).then_some(reply);
        }
        let headers = &head.headers;
        let read = body::run_parser(headers, bytes, || {
            let decoded = coding::decode(headers, bytes, limits.recorded_reply).ok()?;
            Some(model_reply::read(headers, &decoded, is_complete))
        });
        let Some(read) = read else {
            let body = Err(Unrecorded::Unreadable);
            return is_complete.then_some(KeptReply {
                head,
                body,
                outline,
                tokens: None,
                is_given: true,
            });
        };
        let tokens = read?.tokens;
        let got_last_event = || model_reply::read(headers, &bytes[..delivered], false).is_some();
        let is_given = got_everything || body::run_parser(headers, bytes, got_last_event);
        Some(KeptReply { head, body, outline, tokens, is_given })
    }
}
