//! Adjusts the answers that an MCP client gets: a replay takes the id of the request that it now
//! answers, and a listing loses the tools that no rule admits.

use bytes::Bytes;
use http::{HeaderValue, Response, header, response};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::body::{self, ReadEnd};
use super::exchange::Exchange;
use crate::model::refusal::{Code, Refusal};
use crate::policy::rules::matching::RequestHead;
use crate::protocol::headers::is_event_stream;
use crate::protocol::mcp::events::EventReader;
use crate::protocol::mcp::reply::Reply;
use crate::protocol::mcp::{ClientMessage, ToolCall};
use crate::protocol::operation::Operation;
use crate::protocol::response::UpstreamResponse;
use crate::upstream::{Body, full_body};

impl Exchange<'_> {
    pub async fn adjust_for_mcp(
        &self,
        request: &RequestHead,
        response: Response<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let Some(Operation::Mcp(message)) = request.operation.as_deref() else {
            return Ok(response);
        };
        self.note_mcp_message(request, message);
        match message {
            ClientMessage::ToolCall(call) if self.record.is_replay() => {
                self.readdress(call, response).await
            }
            ClientMessage::ToolListing { is_first_page, .. }
                if response.status() == http::StatusCode::OK =>
            {
                self.filter_listing(request, response, *is_first_page).await
            }
            _ => Ok(response),
        }
    }

    async fn readdress(
        &self,
        call: &ToolCall,
        replay: Response<Body>,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = replay.into_parts();
        let bytes = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        match self.reply_in(&head, &bytes) {
            Some(reply) => self.json_response(head, reply.addressed_to(call)),
            None => Ok(Response::from_parts(head, full_body(bytes))),
        }
    }

    async fn filter_listing(
        &self,
        request: &RequestHead,
        response: Response<Body>,
        is_first_page: bool,
    ) -> Result<Response<Body>, Refusal> {
        let policy = &self.setup.policy;
        let (head, body) = response.into_parts();
        let mut reply = self.read_reply(&head, body).await.ok_or_else(|| {
            Refusal::new(
                Code::UpstreamFailed,
                "the server's list of tools is malformed, or did not arrive within limits.guarded_body and limits.body_time",
                "Asking again is safe.",
            )
        })?;
        tokio::task::block_in_place(|| {
            reply.retain_tools(|name| policy.admits_tool(request, name));
            self.note_listing(request, &reply, is_first_page);
        });
        self.json_response(head, reply.to_json())
    }

    /// Reads a response up to its answer. A server need not end its stream after that.
    async fn read_reply(&self, head: &response::Parts, mut body: Body) -> Option<Reply> {
        let limits = &self.setup.policy.limits;
        let deadline = Instant::now() + limits.body_time;
        if !is_event_stream(&head.headers) {
            let (whole, end) =
                self.memory_budget().read(&mut body, limits.guarded_body, deadline).await;
            return self.reply_in(head, &whole.bytes).filter(|_| end == ReadEnd::Complete);
        }
        let mut events = EventReader::new(limits.guarded_body);
        loop {
            let frame = timeout_at(deadline, body.frame()).await.ok()??.ok()?;
            let messages = events.read(&frame.into_data().unwrap_or_default()).ok()?;
            if let Some(reply) =
                messages.iter().find_map(|message| Reply::parse(message.as_bytes()))
            {
                return Some(reply);
            }
        }
    }

    fn reply_in(&self, head: &response::Parts, bytes: &[u8]) -> Option<Reply> {
        let headers = &head.headers;
        let response =
            UpstreamResponse { status: head.status, headers, body: Some(bytes), trailers: None };
        body::run_parser(headers, bytes, || {
            Reply::in_response(&response, &self.setup.policy.limits)
        })
    }

    fn json_response(
        &self,
        mut head: response::Parts,
        message: String,
    ) -> Result<Response<Body>, Refusal> {
        label_as_json(&mut head);
        let bytes = self.memory_budget().reserve(message.len())?.attach(Bytes::from(message));
        Ok(Response::from_parts(head, full_body(bytes)))
    }
}

/// Makes a response's head fit a new body, which is one JSON message.
pub(super) fn label_as_json(head: &mut response::Parts) {
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_ENCODING);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
}
