//! Follows the event stream in which an MCP server answers a guarded tool call.
//!
//! Progress and the server's own requests go on to the client as they arrive. The result goes on
//! only once it is settled. If the client leaves, the stream is still read to its result.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header, request, response};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use tokio::time::{sleep, timeout, timeout_at};

use super::sending::Sending;
use super::{GuardedResponse, GuardedTask};
use crate::gateway::request::{refusal_format, tools};
use crate::gateway::telemetry::handling::Handling;
use crate::model::action::{Cause, Status};
use crate::model::refusal::Refusal;
use crate::protocol::headers::is_event_stream;
use crate::protocol::mcp::ToolCall;
use crate::protocol::mcp::events::{self, EventReader, KEEP_ALIVE};
use crate::protocol::mcp::reply::Reply;
use crate::upstream::{BufferedBody, ResponseBody, SendError, full_body};

/// The bounds on the pause before a stream is resumed. The server may choose one between them.
const MIN_RESUME_PAUSE: Duration = Duration::from_millis(100);
const MAX_RESUME_PAUSE: Duration = Duration::from_secs(30);

type ToClient = Sender<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// A tool call whose server has begun an event stream.
pub(super) struct ToolStream {
    pub call: ToolCall,
    pub request: request::Parts,
    pub head: response::Parts,
    pub body: ResponseBody,
}

impl GuardedTask {
    /// Returns the head of the response at once, and finishes the call in a task of its own.
    pub(super) fn follow(self, sending: Sending, stream: ToolStream) -> GuardedResponse {
        let (to_client, body) = Channel::new(1);
        let subject = sending.attempt.subject.clone();
        let mut head = stream.head.clone();
        head.headers.remove(header::CONTENT_LENGTH);
        tokio::spawn(self.finish_call(sending, stream, to_client));
        let response = Response::from_parts(head, body.boxed());
        GuardedResponse::new(response, Handling::Sent, subject, Status::InFlight)
    }

    async fn finish_call(self, sending: Sending, mut stream: ToolStream, mut to_client: ToClient) {
        let result =
            timeout_at(sending.deadline, self.relay_until_result(&mut stream, &mut to_client))
                .await;
        let settled = match result.unwrap_or(Err(Cause::Timeout)) {
            Ok(result) => self.settle_result(sending, stream.head, result).await,
            Err(cause) => Err(self.settle_unanswered(sending, &SendError::MaybeSent(cause)).await),
        };
        let last = settled.unwrap_or_else(|refusal| {
            tracing::warn!(run = %self.dispatch.run, reason = refusal.reason, "a tool call is in doubt");
            refusal_format::tool_result(&stream.call, &refusal).to_string()
        });
        let patience = self.setup.policy.limits.body_time;
        drop(timeout(patience, to_client.send_data(events::event(&last).into())).await);
    }

    /// Settles the call as if its result had been the whole response, which is what a replay gets.
    async fn settle_result(
        &self,
        sending: Sending,
        mut head: response::Parts,
        result: String,
    ) -> Result<String, Refusal> {
        tools::label_as_json(&mut head);
        let body = BufferedBody { bytes: result.clone().into(), ..BufferedBody::default() };
        self.settle_response(sending, &head, &body, true).await?;
        Ok(result)
    }

    /// Relays the server's other messages, and returns the one that answers the call.
    async fn relay_until_result(
        &self,
        stream: &mut ToolStream,
        to_client: &mut ToClient,
    ) -> Result<String, Cause> {
        let mut events = EventReader::new(self.setup.policy.limits.guarded_body);
        loop {
            let Some(Ok(frame)) = stream.body.frame().await else {
                stream.body =
                    self.resume(&stream.request, &mut events).await.ok_or(Cause::ConnectionLost)?;
                continue;
            };
            let data = frame.into_data().unwrap_or_default();
            let mut relayed = String::new();
            let mut result = None;
            for message in events.read(&data).map_err(|_| Cause::BadResponse)? {
                if Reply::parse(message.as_bytes()).is_some_and(|reply| reply.id == stream.call.id)
                {
                    result = Some(message);
                    break;
                }
                relayed.push_str(&events::event(&message));
            }
            if relayed.is_empty() {
                relayed.push_str(KEEP_ALIVE);
            }
            // This fails only if the client has left.
            drop(to_client.send_data(relayed.into()).await);
            if let Some(result) = result {
                return Ok(result);
            }
        }
    }

    /// Asks for the rest of a stream that has ended early, if its events had ids. Up to revision
    /// 2025-11-25 a server may close a stream on purpose. This sends no second call.
    async fn resume(
        &self,
        call: &request::Parts,
        events: &mut EventReader,
    ) -> Option<ResponseBody> {
        let last_event = HeaderValue::try_from(events.resume()?).ok()?;
        sleep(events.retry.unwrap_or_default().clamp(MIN_RESUME_PAUSE, MAX_RESUME_PAUSE)).await;
        let mut head = call.clone();
        head.method = Method::GET;
        for name in [
            header::CONTENT_LENGTH,
            header::CONTENT_TYPE,
            header::CONTENT_ENCODING,
            header::TRANSFER_ENCODING,
        ] {
            head.headers.remove(name);
        }
        head.headers.insert("last-event-id", last_event);
        let request = Request::from_parts(head, full_body(""));
        let response = self.setup.upstreams.forward(&self.destination, request).await.ok()?;
        let is_resumed = response.status().is_success() && is_event_stream(response.headers());
        is_resumed.then(|| response.into_body())
    }
}
