//! A request that needs no claim: streamed both ways, or turned into a WebSocket. And, for one that
//! met no rule, what `continuum suggest` will want to know of it.

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::upgrade::OnUpgrade;
use tokio::time::timeout;

use super::halts::Whose;
use super::headers::{self, Hop};
use super::identify::{Credentials, is_websocket};
use super::pipeline::{Exchange, internal_error};
use super::{body, reply};
use crate::gateway::listen::{serving, tunnel};
use crate::model::action::Cause;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::suggest::candidates::candidates;
use crate::policy::suggest::names;
use crate::upstream::{Body, SendError, whole};

/// The largest body that is read only to learn its fields' names.
const MAX_SAMPLE_BYTES: usize = 64 * 1024;
/// How long a refusal waits for such a body.
const GLANCE: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    pub async fn pass(
        &mut self,
        mut head: Parts,
        hop: Hop,
        asked: RequestHead,
        (login, whose): (Credentials, Whose),
        destination: &Destination,
    ) -> Result<Response<Body>, Refusal> {
        let stream = self.body.take().map(|body| body.map_frame(body::tidied).map_err(Into::into));
        let body = match (stream, self.held.take()) {
            (Some(stream), _) if stream.is_end_stream() => whole(""),
            (Some(stream), _) => self.gateway.until_halted(stream, whose.clone()),
            (None, held) => held.ok_or_else(internal_error)?.boxed(),
        };
        hop.send_on(&mut head, &destination.origin, &body)?;
        self.note_owner(&mut head, &asked);
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| asked.is_websocket);
        if upgrade.is_some() {
            headers::ask_for_websocket(&mut head.headers);
        }
        let failed = |error| {
            let advice = "No route guards it, so the gateway would not stop a repeat.";
            reply::failed(&destination.origin, &error, advice)
        };
        let sent = self.setup.upstreams.forward(destination, Request::from_parts(head, body)).await;
        let (mut head, rest) = sent.map_err(failed)?.into_parts();
        let is_agreed = is_websocket(&head.headers);
        headers::relay(&mut head);
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Response::from_parts(head, body::relay(Bytes::new(), Some(rest))));
        }

        let (Some(upgrade), Some(upstream)) =
            (upgrade.filter(|_| is_agreed), rest.into_stream().await)
        else {
            return Err(failed(SendError::MaybeSent(Cause::BadResponse)));
        };
        let (gateway, mut client) = (self.gateway.clone(), self.client.clone());
        client.login = login;
        tokio::spawn(async move {
            let ends =
                tunnel::Ends { io: serving::upgraded(upgrade).await?, upstream, tls_target: None };
            let is_allowed = |policy: &Policy| policy.rule_on(&asked).is_ok();
            tunnel::carry(&gateway, &client, whose, ends, is_allowed).await
        });
        headers::ask_for_websocket(&mut head.headers);
        Ok(Response::from_parts(head, whole("")))
    }

    /// Reads a write's body if it is known to be small. Any other streams, unread.
    pub async fn hold_if_small(&mut self, head: &Parts) -> Result<(), Refusal> {
        let length = self.body.as_ref().and_then(|body| body.size_hint().exact());
        if !head.method.is_safe() && length.is_some_and(|length| length <= MAX_SAMPLE_BYTES as u64)
        {
            self.hold(MAX_SAMPLE_BYTES, "Send less.").await?;
        }
        Ok(())
    }

    /// The same for a request that is refused, if the body comes at once and unasked.
    pub async fn glance_at_body(&mut self, head: &Parts) {
        if !head.headers.contains_key(header::EXPECT) {
            drop(timeout(GLANCE, self.hold_if_small(head)).await);
        }
    }

    pub fn note_unmatched(&mut self, head: &Parts) {
        self.record.traffic.unmatched = true;
        if !head.method.is_safe() {
            let limits = Limits { decompressed_body: MAX_SAMPLE_BYTES, ..Limits::default() };
            let body = self
                .held
                .as_ref()
                .map(|held| &held.bytes[..])
                .filter(|it| it.len() <= MAX_SAMPLE_BYTES);
            self.record.traffic.operation = names::operation(&head.headers);
            self.record.traffic.fields =
                candidates(head.uri.query().unwrap_or_default(), &head.headers, body, &limits);
        }
    }
}
