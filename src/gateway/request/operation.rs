//! Reads what a request asks for in MCP, git or AWS's protocols, taking in no more of its body than
//! that needs.

use std::sync::Arc;

use bytes::BytesMut;
use http::request::Parts;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::body::{self, GUARDED_BODY_ADVICE, ReadEnd};
use super::exchange::Exchange;
use super::refusal_format::RefusalFormat;
use super::reply::internal_error;
use crate::model::refusal::Refusal;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::operations::Protocol;
use crate::policy::rules::rule::{OnDuplicate, Route};
use crate::protocol::git::{Push, PushReader};
use crate::protocol::operation::Operation;
use crate::upstream::{Body, BufferedBody, RequestBody, StreamedBody};

impl Exchange<'_> {
    /// Fills in `request.operation`, if a rule could depend on it. From then on, a refusal is in the
    /// form that the protocol's clients show.
    pub async fn read_operation(
        &mut self,
        request: &mut RequestHead,
        head: &mut Parts,
    ) -> Result<(), Refusal> {
        let policy = &self.setup.policy;
        let Some(protocol) = policy.protocol_of(request) else { return Ok(()) };
        self.refusal_format.expect(protocol);
        let query = head.uri.query().unwrap_or_default();
        let is_plain = !head.headers.contains_key(header::CONTENT_ENCODING);
        if protocol == Protocol::Git && is_plain && request.other_methods.is_empty() {
            request.operation = Some(Arc::new(Operation::Push(self.read_commands().await?)));
        } else {
            let needs_body =
                protocol != Protocol::Aws || request.as_aws(query, &head.headers).needs_body();
            let body = match needs_body {
                true => self.buffer_body(policy.limits.guarded_body, GUARDED_BODY_ADVICE).await?,
                false => BufferedBody::default(),
            };
            let read =
                || policy.read_operation(protocol, request, query, &head.headers, &body.bytes);
            self.parse_request(&head.headers, &body.bytes, read).await?;
        }
        if let Some(operation) = &request.operation {
            self.record.set_operation(operation);
            self.refusal_format.answer(operation);
        }
        if protocol == Protocol::Mcp {
            // A result must be found in an event stream as it arrives, so that cannot be compressed.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        Ok(())
    }

    /// Reads a push up to the end of its commands, and leaves the whole body ready to be streamed.
    async fn read_commands(&mut self) -> Result<Push, Refusal> {
        let budget = self.memory_budget();
        let time_limit = self.setup.policy.limits.body_time;
        let deadline = Instant::now() + time_limit;
        let incoming = self.incoming_body.as_mut().ok_or_else(internal_error)?;
        let mut reader = PushReader::default();
        let mut start = BytesMut::new();
        let mut memory = budget.reserve(0)?;
        let push = loop {
            let data = match timeout_at(deadline, incoming.frame()).await {
                Ok(Some(Ok(frame))) => Some(frame.into_data().unwrap_or_default()),
                Ok(None) => None,
                Ok(Some(Err(_))) => return Err(body::cut_off()),
                Err(_) => return Err(body::too_slow(time_limit)),
            };
            if !memory.try_grow(data.as_ref().map_or(0, |data| data.len()), budget.limit) {
                return Err(budget.exhausted());
            }
            start.extend_from_slice(data.as_deref().unwrap_or_default());
            if let Some(push) = reader.read(&start, data.is_none())? {
                break push;
            }
        };
        let rest = self.incoming_body.take();
        self.streamed_body =
            Some(StreamedBody::new(body::relay(memory.attach(start.freeze()), rest)));
        Ok(push)
    }

    /// Returns the body of a request on a route. It is held in memory whole, except for a push, and
    /// for an upload to S3 that is too large for that and whose route never replays.
    pub async fn guarded_body(
        &mut self,
        request: &mut RequestHead,
        route: &Route,
    ) -> Result<RequestBody, Refusal> {
        let limits = &self.setup.policy.limits;
        let is_upload = matches!(request.operation_for(&route.rule), Some(Operation::Aws(call)) if call.is_upload());
        let budget = self.memory_budget();
        let is_whole_if_small = (is_upload && route.on_duplicate == OnDuplicate::Send)
            || (request.push().is_some() && route.keys_on_whole_push());
        if is_whole_if_small && let Some(mut unread) = self.take_unread_body() {
            let deadline = Instant::now() + limits.body_time;
            let (start, end) = budget.read(&mut unread, limits.guarded_body, deadline).await;
            if end == ReadEnd::TooLarge {
                self.streamed_body =
                    Some(StreamedBody::new(body::relay(start.bytes, Some(unread))));
            } else {
                budget.check(end, limits.guarded_body, limits.body_time, GUARDED_BODY_ADVICE)?;
                self.buffered_body = Some(start);
                self.streamed_body = None;
            }
        }
        request.is_streamed = self.streamed_body.is_some();
        match self.streamed_body.clone() {
            Some(streamed) => Ok(RequestBody::Streamed(streamed)),
            None => {
                let body = self.buffer_body(limits.guarded_body, GUARDED_BODY_ADVICE).await?;
                Ok(RequestBody::Buffered(body))
            }
        }
    }

    fn take_unread_body(&mut self) -> Option<Body> {
        let incoming = self.incoming_body.take().map(|body| body.map_err(Into::into).boxed());
        incoming.or_else(|| self.streamed_body.as_ref()?.take())
    }

    /// Reads and drops the rest of a refused push, because git reads no answer until it has sent
    /// its whole pack. Returns whether all of the body has now been read.
    pub async fn finish_refused_body(&mut self) -> bool {
        let Some(mut unread) = self.take_unread_body() else {
            return self.streamed_body.is_none();
        };
        if !matches!(self.refusal_format, RefusalFormat::Git(_)) {
            return hyper::body::Body::is_end_stream(&unread);
        }
        let drain = async {
            loop {
                match unread.frame().await {
                    Some(Ok(_)) => {}
                    end => return end.is_none(),
                }
            }
        };
        timeout(self.setup.policy.limits.idle_time, drain).await.unwrap_or(false)
    }
}
