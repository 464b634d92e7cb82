//! Forwards a request that no route guards. Its body and its response are streamed, and it may turn
//! into a WebSocket.

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::upgrade::OnUpgrade;

use super::credentials::Credentials;
use super::exchange::Exchange;
use super::halts::Attribution;
use super::headers::{self, NextHop};
use super::tunnel::{self, TunnelEnds};
use super::{body, identify, reply};
use crate::gateway::framing::head_check;
use crate::model::action::Cause;
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::protocol::aws::PAYLOAD_HASH;
use crate::upstream::{Body, SendError, StreamedBody, full_body};

impl Exchange<'_> {
    /// Sends the request to `destination`, and returns the response as soon as its head arrives.
    pub async fn forward(
        &mut self,
        mut head: Parts,
        next_hop: NextHop,
        request: &RequestHead,
        credentials: Credentials,
        attribution: Attribution,
        destination: &Destination,
    ) -> Result<Response<Body>, Refusal> {
        // A signature covers the body, unless the client has given the body's digest.
        if destination.aws_sigv4.is_some()
            && !head.headers.contains_key(PAYLOAD_HASH)
            && self.streamed_body.is_none()
        {
            self.buffer_body(self.setup.policy.limits.guarded_body, body::GUARDED_BODY_ADVICE)
                .await?;
        }
        let mut body = self.take_body(&attribution)?;
        if let Some(call) = &self.record.model_call {
            body = call.clone().hashing(body);
        }
        next_hop.prepare(&mut head, &destination.origin, body.size_hint().exact())?;
        self.mark_connection_owner(&mut head, request);
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| request.is_websocket);
        if upgrade.is_some() {
            headers::set_websocket_upgrade(&mut head.headers);
        }

        let failed = |error| reply::allowed_send_failed(&destination.origin, &error);
        let outgoing = Request::from_parts(head, body);
        if let Some(meter) = self.meter.take() {
            let (mut head, body) =
                Box::pin(meter.forward(destination, outgoing)).await.map_err(failed)?.into_parts();
            headers::strip_response(&mut head);
            return Ok(Response::from_parts(head, body));
        }
        // The requests that arrived together are all read first, and then all sent. Doing the same
        // step many times in a row is about 5% quicker than taking each request through both.
        tokio::task::yield_now().await;
        let sent = self.setup.upstreams.forward(destination, outgoing).await;
        let (mut head, response_body) = sent.map_err(failed)?.into_parts();
        let is_websocket_accepted = identify::is_websocket(&head.headers);
        headers::strip_response(&mut head);
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Response::from_parts(head, body::relay(Bytes::new(), Some(response_body))));
        }

        // The upstream has switched protocols, which is valid only if both sides chose a WebSocket.
        let upgrade = upgrade.filter(|_| is_websocket_accepted);
        let upstream = response_body.into_stream().await;
        let (Some(upgrade), Some(upstream)) = (upgrade, upstream) else {
            return Err(failed(SendError::MaybeSent(Cause::BadResponse)));
        };
        let gateway = self.gateway.clone();
        let request = request.clone();
        let mut client = self.client.clone();
        client.credentials = credentials;
        tokio::spawn(async move {
            let io = head_check::take_upgraded(upgrade).await?;
            let ends = TunnelEnds { client: io, upstream, tls_target: None };
            let is_allowed = |policy: &Policy| policy.rule_on(&request).is_ok();
            tunnel::copy_while_allowed(&gateway, &client, attribution, ends, is_allowed).await
        });
        headers::set_websocket_upgrade(&mut head.headers);
        Ok(Response::from_parts(head, full_body("")))
    }

    /// Returns the body to send: the buffered body if it has been read, or else a stream that
    /// breaks off if the agent or the run is halted.
    fn take_body(&mut self, attribution: &Attribution) -> Result<Body, Refusal> {
        if let Some(streamed) = self.streamed_body.as_ref().and_then(StreamedBody::take) {
            return Ok(self.gateway.until_halted(streamed, attribution.clone()));
        }
        let Some(incoming) = self.incoming_body.take() else {
            return Ok(self.buffered_body.take().ok_or_else(reply::internal_error)?.boxed());
        };
        if incoming.is_end_stream() {
            return Ok(full_body(""));
        }
        let stream = incoming.map_frame(body::strip_trailers).map_err(Into::into);
        Ok(self.gateway.until_halted(stream, attribution.clone()))
    }
}
