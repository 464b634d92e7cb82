//! One request, top to bottom: identify, match, derive the key, then pass it or guard it.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Response};
use hyper::body::{Body as _, Incoming};

use super::body::{GUARDED_BODY_ADVICE, Room};
use super::headers::Hop;
use super::reply::Style;
use super::{guarded, identify, reply};
use crate::gateway::listen::connect;
use crate::gateway::listen::framing::Defect;
use crate::gateway::listen::listener::Client;
use crate::gateway::telemetry::access_log::{AccessRecord, Handling};
use crate::gateway::{Gateway, Sender, Setup};
use crate::ledger::actions::dispatch::Dispatch;

use crate::model::refusal::{Code, Refusal};
use crate::policy::keys::effect::{Effect, Guarded};
use crate::policy::rules::matching::{RequestHead, Ruling};
use crate::store::new_nonce;
use crate::upstream::{Body, Held, whole};

/// A request on its way through.
pub struct Exchange<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub setup: &'a Arc<Setup>,
    pub client: &'a Client,
    pub record: AccessRecord<'a>,
    /// Taken when it is read or sent on.
    pub body: Option<Incoming>,
    /// The body, once it is read.
    pub held: Option<Held>,
}

pub async fn answer(
    gateway: &Arc<Gateway>,
    client: &Client,
    request: Request<Incoming>,
) -> Response<Body> {
    let (setup, defect, style) =
        (&gateway.setup(), Defect::behind(&request), Style::of(request.headers()));
    let (head, body) = request.into_parts();
    let record = AccessRecord::new(gateway, &head.method);
    let mut exchange = Exchange { gateway, setup, client, record, body: Some(body), held: None };
    let (is_connect, is_http2) =
        (head.method == Method::CONNECT, head.version == http::Version::HTTP_2);

    let handled = match (defect, client.check_seat(&setup.policy.limits)) {
        (Some(defect), _) => {
            exchange.record.traffic.method.clear();
            Err(defect.refusal())
        }
        (_, Err(refusal)) => Err(refusal),
        _ if is_connect => connect::open(gateway, setup, client, head, &mut exchange.record).await,
        _ => exchange.handle(head).await,
    };
    match handled {
        Ok(response) => {
            exchange.record.finish(response.status().as_u16(), None);
            response
        }
        Err(refusal) => {
            let mut response = reply::refuse(&refusal, style);
            // In HTTP/1.1 the next request cannot be found behind a body that was not read.
            let is_unread = exchange.body.is_some_and(|body| !body.is_end_stream());
            if !is_http2 && (is_connect || client.is_surplus || is_unread) {
                reply::then_close(&mut response);
            }
            exchange.record.finish(refusal.http_status, Some(&refusal));
            response
        }
    }
}

impl<'a> Exchange<'a> {
    async fn handle(&mut self, mut head: Parts) -> Result<Response<Body>, Refusal> {
        let Self { gateway, setup, client, .. } = *self;
        let (policy, limits) = (&setup.policy, &setup.policy.limits);

        let origin = identify::origin(&head, client.tunnel.as_ref())?;
        self.record.aimed_at(&origin);
        let is_for_us = client.is_calling_us(&origin.endpoint);
        let login = client.login.and(&head.headers, is_for_us)?;
        let caller = match is_for_us && gateway.api.is_public(head.uri.path()) {
            true => None,
            false => self.record.identify(policy, client, &login).await?,
        };
        let (tenant, is_websocket) =
            (identify::tenant(&head.headers)?, identify::is_websocket(&head.headers));
        let hop = Hop::take(&mut head, client.tunnel.is_some());
        let mut asked = RequestHead::new(&head.method, origin, head.uri.path(), &head.headers)?;
        (asked.agent, asked.is_websocket) =
            (caller.as_ref().map(|it| it.agent.clone()), is_websocket);
        self.record.asked(&asked, &head.headers);

        if is_for_us {
            self.record.handling = Handling::Api;
            let body =
                self.hold(gateway.api.max_body_bytes(head.uri.path()), "Send less.").await?.bytes;
            let is_run_its_own =
                login.run_name.is_some() || caller.is_some() || gateway.runs.pinned().is_some();
            let sender = Sender { caller, run: self.record.checked_run()?, is_run_its_own };
            return Ok(gateway
                .api
                .call(Request::from_parts(head, body), sender, setup)
                .await?
                .map(whole));
        }

        let target = head.uri.clone();
        let query = target.query().unwrap_or_default();
        if policy.needs_body(&asked, &head.headers) {
            let body = self.hold(limits.guarded_body, GUARDED_BODY_ADVICE).await?.bytes;
            let read = || policy.read_conditions(&mut asked, query, &head.headers, Some(&body));
            self.room().parse(&head.headers, &body, limits, read)?;
        } else if policy.has_conditions_on(&asked) {
            policy.read_conditions(&mut asked, query, &head.headers, None)?;
        }
        let (route, destination) = match policy.rule_on(&asked) {
            Ok(Ruling::Guard(route, destination)) => (route, destination),
            Ok(Ruling::Pass(allow, destination)) => {
                self.record.met(&allow.rule);
                let whose = self.record.admit(&login, caller, &allow.passage.capabilities).await?;
                gateway.throttle.admit(policy, &allow.rule, &allow.passage)?;
                allow.passage.set_headers(&head.method, &mut head.headers)?;
                self.record.handling = Handling::Allowed;
                return self.pass(head, hop, asked, (login, whose), &destination).await;
            }
            Ok(Ruling::Learn(destination)) => {
                let whose = self.record.admit(&login, caller, &[]).await?;
                self.hold_if_small(&head).await?;
                self.note_unmatched(&head);
                self.record.handling = Handling::Learned;
                return self.pass(head, hop, asked, (login, whose), &destination).await;
            }
            Err(refusal) if policy.is_silent_on(&asked) => {
                self.glance_at_body(&head).await;
                self.note_unmatched(&head);
                return Err(refusal);
            }
            Err(refusal) => return Err(refusal),
        };
        self.record.met(&route.rule);
        gateway.throttle.admit(policy, &route.rule, &route.passage)?;

        let body = self.hold(limits.guarded_body, GUARDED_BODY_ADVICE).await?;
        // Before the account is read: it is the one that the upstream will see.
        route.passage.set_headers(&head.method, &mut head.headers)?;
        let request = Guarded {
            asked: &asked,
            origin: &destination.origin,
            query,
            headers: &head.headers,
            body: &body.bytes,
            tenant: tenant.as_ref(),
        };
        let effect = self.room().parse(&head.headers, &body.bytes, limits, || {
            Effect::derive(policy, route, &request)
        })?;
        let parsed = self.room().take(effect.weight())?;

        let run = gateway.runs.or_fallback(self.record.checked_run()?, caller.as_ref()).await?;
        self.record.run = Some(run.clone());
        hop.send_on(&mut head, &destination.origin, &body)?;
        self.note_owner(&mut head, &asked);

        let dispatch = Dispatch {
            id: new_nonce()?,
            policy: policy.clone(),
            effect: Arc::new(effect),
            run,
            gateway: gateway.lease.id,
            waited: false,
            held: false,
        };
        let (gateway, setup, agent) = (gateway.clone(), setup.clone(), asked.agent);
        let job = guarded::Job { gateway, setup, dispatch, destination, agent, _parsed: parsed };
        // In a task of its own, so that a client that hangs up cancels nothing.
        let task = tokio::spawn(job.perform(Request::from_parts(head, body)));
        let performed = task.await.map_err(|_| internal_error())??;
        (self.record.handling, self.record.action) =
            (performed.handling, Some((performed.subject, performed.status)));
        Ok(performed.response)
    }

    /// Keeps the request off other clients' connections, if it or an earlier one logs a connection in.
    pub fn note_owner(&self, head: &mut Parts, asked: &RequestHead) {
        if let Some(owner) = self.client.connection.owner_of(&head.headers, asked.agent.as_ref()) {
            head.extensions.insert(owner);
        }
    }

    fn room(&self) -> Room<'a> {
        Room { gauge: &self.gateway.buffered_bytes, limit: self.setup.policy.limits.buffered_bytes }
    }

    /// The whole body, which is read now if it has not been.
    pub async fn hold(&mut self, limit: usize, if_too_large: &str) -> Result<Held, Refusal> {
        let (room, time) = (self.room(), self.setup.policy.limits.body_time);
        if let Some(body) = &mut self.body {
            self.held = Some(room.read_request(body, limit, time, if_too_large).await?);
            self.body = None;
        }
        self.held.clone().ok_or_else(internal_error)
    }
}

pub fn internal_error() -> Refusal {
    Refusal::new(
        Code::UpstreamFailed,
        "the gateway failed while handling the request",
        "Sending it again is harmless: the ledger decides.",
    )
}
