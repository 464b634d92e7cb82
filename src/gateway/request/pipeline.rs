//! The steps of one request, from top to bottom: find its target and its caller, match it against
//! the rules, and then pass it, guard it or refuse it.
//!
//! A future is as large as its largest branch, and every request's future is allocated and copied.
//! So the branches that an allowed request does not take are boxed.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Response, Version};
use hyper::body::{Body as _, Incoming};

use super::access_log::AccessRecord;
use super::body::{GUARDED_BODY_ADVICE, too_large};
use super::client::ClientConnection;
use super::connect::{self, SpawnTunnel};
use super::credentials::Credentials;
use super::exchange::Exchange;
use super::guarded::GuardedTask;
use super::headers::{self, NextHop};
use super::identify;
use super::incoming::IncomingBody;
use super::model_call::ModelCall;
use super::recorded::RecordedRequest;
use super::refusal_format::RefusalFormat;
use super::reply;
use crate::gateway::api::ApiAttribution;
use crate::gateway::framing::Defect;
use crate::gateway::state::Gateway;
use crate::gateway::telemetry::handling::Handling;
use crate::gateway::telemetry::tally::Rehearsed;
use crate::ledger::actions::dispatch::Dispatch;
use crate::model::ids::Tenant;
use crate::model::launch::LaunchRef;
use crate::model::recording::RecordingKind;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::policy::keys::effect::{Effect, RequestRemainder, RoutedRequest};
use crate::policy::rules::matching::{Destination, RequestHead, Ruling};
use crate::policy::rules::rule::Route;
use crate::store::new_nonce;
use crate::upstream::{Body, RequestBody, full_body};

const UNREAD_APPROVAL_ADVICE: &str = "Nothing was sent. It needs an approval, which must cover all of it: raise limits.guarded_body.";

/// Answers one request, and logs it. A refusal becomes a response too, so this cannot fail. If the
/// request is a CONNECT that the rules admit, its tunnel is handed to `spawn_tunnel`.
pub async fn answer(
    gateway: &Arc<Gateway>,
    client: &ClientConnection,
    request: Request<Incoming>,
    spawn_tunnel: SpawnTunnel,
) -> Response<Body> {
    let setup = &gateway.setup();
    let defect = Defect::of(&request);
    let refusal_format = RefusalFormat::for_request(request.headers());
    let (head, body) = request.into_parts();
    let is_connect = head.method == Method::CONNECT;
    let is_http2 = head.version == Version::HTTP_2;
    let mut exchange = Exchange {
        gateway,
        setup,
        client,
        record: AccessRecord::new(gateway, &head.method),
        incoming_body: Some(IncomingBody::new(body, is_http2)),
        buffered_body: None,
        streamed_body: None,
        meter: None,
        refusal_format,
    };

    let result = match exchange.check_acceptable(defect) {
        Err(refusal) => Err(refusal),
        Ok(()) if is_connect => Box::pin(connect::answer(&mut exchange, head, spawn_tunnel)).await,
        Ok(()) => exchange.handle(head).await,
    };
    match result {
        Ok(response) => {
            exchange.record.finish(response.status().as_u16(), None);
            response
        }
        Err(refusal) => {
            let mut response = exchange.refusal_format.refuse(&refusal);
            // In HTTP/1.1 the next request cannot be found behind a body that was not read.
            let is_body_unread = !exchange.finish_refused_body().await;
            if !is_http2 && (is_connect || client.is_unwelcome() || is_body_unread) {
                reply::close_connection_after(&mut response);
            }
            exchange.record.finish(refusal.http_status, Some(&refusal));
            response
        }
    }
}

/// A request for an upstream, and who has sent it.
struct Identified {
    /// The head that will go to the upstream.
    head: Parts,
    next_hop: NextHop,
    credentials: Credentials,
    caller: Option<Caller>,
    tenant: Option<Tenant>,
    launch: LaunchRef,
}

impl Exchange<'_> {
    /// Refuses a malformed request, and any request on a connection that is over the limit.
    fn check_acceptable(&mut self, defect: Option<Defect>) -> Result<(), Refusal> {
        if let Some(defect) = defect {
            // The method may be the stand-in's and not the client's, so it is not logged.
            self.record.traffic.method.clear();
            return Err(defect.refusal());
        }
        self.client.check_connection_limit(&self.setup.policy.limits)
    }

    /// Handles any request but a CONNECT. `request` below is the normalized form of `head`, which
    /// rules are matched against.
    async fn handle(&mut self, mut head: Parts) -> Result<Response<Body>, Refusal> {
        let Self { gateway, setup, client, .. } = *self;
        let policy = &setup.policy;
        let limits = &policy.limits;

        // Find where the request is going, and who sent it.
        let origin = identify::origin(&head, client.tunnel.as_ref())?;
        self.record.set_origin(&origin);
        let is_for_gateway = client.means_gateway(&origin.endpoint);
        if is_for_gateway {
            self.refusal_format.expect_at_gateway(&head);
        }
        let credentials = client.credentials.with_headers(&head.headers, is_for_gateway)?;
        let caller = if is_for_gateway && gateway.api.is_public(head.uri.path()) {
            None
        } else {
            self.record.authenticate(policy, client, &credentials).await?
        };

        // These two are read first, because the headers that carry them are then stripped.
        let tenant = identify::tenant(&head.headers)?;
        let is_websocket = identify::is_websocket(&head.headers);
        let next_hop = NextHop::strip_request(&mut head, client.tunnel.is_some());
        let mut request = RequestHead::new(&head.method, origin, head.uri.path(), &head.headers)?;
        request.agent = caller.as_ref().map(|caller| caller.agent.clone());
        request.is_websocket = is_websocket;
        self.record.set_request(&request, &head.headers);

        if is_for_gateway {
            return Box::pin(self.call_api(head, &credentials, caller)).await;
        }

        let open_request = self.count_open_request()?;
        let launch = self.record.launch(&credentials)?;
        self.check_recordable(&request, launch).await?;

        // A rule may name an operation, and may have conditions on the query, the headers or the body.
        self.read_operation(&mut request, &mut head).await?;
        let query = head.uri.query().unwrap_or_default();
        let has_conditions = policy.has_conditions_on(&request);
        if has_conditions && policy.needs_body(&request, &head.headers) {
            let body = self.buffer_body(limits.guarded_body, GUARDED_BODY_ADVICE).await?.bytes;
            let read = || policy.read_conditions(&mut request, query, &head.headers, Some(&body));
            self.parse_request(&head.headers, &body, read).await?;
        } else if has_conditions {
            policy.read_conditions(&mut request, query, &head.headers, None)?;
        }

        let identified = Identified { head, next_hop, credentials, caller, tenant, launch };
        let response = self.follow_rule(identified, &mut request).await?;
        let response = self.adjust_for_mcp(&request, response).await?;
        Ok(match open_request {
            Some(share) => response.map(|body| share.attach_to_body(body)),
            None => response,
        })
    }

    /// Finds the request's rule, and does what it says.
    async fn follow_rule(
        &mut self,
        mut identified: Identified,
        request: &mut RequestHead,
    ) -> Result<Response<Body>, Refusal> {
        let Self { gateway, setup, .. } = *self;
        let policy = &setup.policy;
        let ruling = match policy.rule_on(request) {
            Ok(ruling) => ruling,
            Err(refusal) => {
                if policy.matches_no_rule(request) {
                    self.sample_body_if_ready(&identified.head).await;
                    self.record_unmatched(&identified.head, request);
                }
                return Err(refusal);
            }
        };
        let Identified { head, next_hop, credentials, caller, tenant, launch } = &mut identified;
        if !headers::count_hop(head) {
            self.record.handling = Handling::Api;
            return Ok(reply::as_last_hop(&head.method));
        }
        let (attribution, destination) = match ruling {
            Ruling::Guard(route, destination) => {
                return Box::pin(self.guard(identified, request, route, destination)).await;
            }
            Ruling::Pass(allow, destination) => {
                self.record.set_rule(&allow.rule);
                let needed = &allow.egress.capabilities;
                let attribution =
                    self.record.admit_unguarded(credentials, caller.take(), needed).await?;
                allow.egress.set_headers(&head.method, &mut head.headers)?;
                let is_push = request.push().is_some();
                if let Some(record) = allow.record.as_ref().filter(|_| !is_push)
                    && let Some(launch) = self.durable_launch(*launch).await?
                {
                    let tenant = tenant.as_ref();
                    let destination = &destination;
                    let recorded = RecordedRequest {
                        launch,
                        allow,
                        record,
                        request,
                        tenant,
                        destination,
                        next_hop,
                        caller: attribution.caller.as_ref(),
                    };
                    if let Some(response) = Box::pin(self.answer_recorded(head, recorded)).await? {
                        return Ok(response);
                    }
                }
                gateway.throttle.admit(
                    policy,
                    &allow.rule,
                    &allow.egress,
                    request.agent.as_ref(),
                )?;
                self.meter = self.admit_call(allow, attribution.caller.as_ref()).await?;
                if policy.watch.is_some()
                    && allow
                        .record
                        .as_ref()
                        .is_some_and(|record| record.kind == RecordingKind::Model)
                {
                    self.record.model_call = Some(ModelCall::new(&head.uri));
                }
                self.record.handling = Handling::Allowed;
                (attribution, destination)
            }
            // The rule lends its credentials. Its rate and its capabilities are for the real calls.
            Ruling::Preliminary(rule, egress, destination) => {
                self.record.set_rule(rule);
                let attribution =
                    self.record.admit_unguarded(credentials, caller.take(), &[]).await?;
                egress.set_headers(&head.method, &mut head.headers)?;
                self.record.handling = Handling::Allowed;
                (attribution, destination)
            }
            Ruling::Learn(destination) => {
                let attribution =
                    self.record.admit_unguarded(credentials, caller.take(), &[]).await?;
                self.sample_body(head).await?;
                self.record_unmatched(head, request);
                self.record.handling = Handling::Learned;
                (attribution, destination)
            }
        };
        let Identified { head, next_hop, credentials, .. } = identified;
        self.forward(head, next_hop, request, credentials, attribution, &destination).await
    }

    /// Derives the effect of a request on a route, and hands it to the ledger, which decides whether
    /// it is sent.
    async fn guard(
        &mut self,
        identified: Identified,
        request: &mut RequestHead,
        route: &Arc<Route>,
        destination: Destination,
    ) -> Result<Response<Body>, Refusal> {
        let Self { gateway, setup, .. } = *self;
        let Identified { mut head, next_hop, caller, tenant, launch, .. } = identified;
        let policy = &setup.policy;
        let limits = &policy.limits;
        self.record.set_rule(&route.rule);
        gateway.throttle.admit(policy, &route.rule, &route.egress, request.agent.as_ref())?;

        let body = self.guarded_body(request, route).await?;
        let bytes = body.buffered_bytes();
        // The route's headers are set first, because the effect includes the account, which must be
        // read from the headers that the upstream will see.
        route.egress.set_headers(&head.method, &mut head.headers)?;
        let uri = head.uri.clone();
        let query = uri.query().unwrap_or_default();
        let guarded = RoutedRequest {
            head: request,
            origin: &destination.origin,
            query,
            headers: &head.headers,
            body: &bytes,
            tenant: tenant.as_ref(),
        };
        let derive = || Effect::derive(policy, route, &guarded);
        let effect = self.parse_request(&head.headers, &bytes, derive).await?;
        let effect_memory = self.memory_budget().reserve(effect.weight())?;
        // A push's commands name its content by hash. An approval of an unread upload would cover any.
        let is_push = request.push().is_some();
        if request.is_streamed && !is_push && effect.approval.is_some() {
            return Err(too_large(limits.guarded_body, UNREAD_APPROVAL_ADVICE));
        }

        let run = gateway.runs.or_fallback(self.record.checked_run()?, caller.as_ref()).await?;
        self.record.run = Some(run.clone());
        let length = match &body {
            RequestBody::Buffered(body) => body.size_hint().exact(),
            RequestBody::Streamed(_) => None,
        };
        next_hop.prepare(&mut head, &destination.origin, length)?;
        self.mark_connection_owner(&mut head, request);
        let remainder = (launch != LaunchRef::Outside).then(|| {
            let origin = destination.origin.clone();
            Arc::new(RequestRemainder {
                head: request.clone(),
                origin,
                query: query.into(),
                body: bytes,
            })
        });
        let effect = Arc::new(effect);
        let first =
            Dispatch::new(new_nonce()?, policy.clone(), effect.clone(), run, gateway.lease.id);
        let task = GuardedTask {
            gateway: gateway.clone(),
            setup: setup.clone(),
            dispatch: Dispatch { launch, remainder, ..first },
            destination,
            agent: request.agent.clone(),
            operation: request.operation.clone(),
            budget: self.memory_budget(),
            _effect_memory: effect_memory,
        };
        let task = task.spawn(Request::from_parts(head, body));
        let answered = task.await.map_err(|_| reply::internal_error())?;
        if let Some(tally) = gateway.tally.as_ref().filter(|_| policy.is_dry_run)
            && let Some(request) =
                Rehearsed::of_answered(&effect, answered.as_ref().map(|answer| answer.handling))
        {
            tally.list(request);
        }
        let answered = answered?;
        self.record.handling = answered.handling;
        self.record.action = Some((answered.subject, answered.status));
        Ok(answered.response)
    }

    /// Passes a request that is addressed to the gateway itself to the API.
    async fn call_api(
        &mut self,
        head: Parts,
        credentials: &Credentials,
        caller: Option<Caller>,
    ) -> Result<Response<Body>, Refusal> {
        let Self { gateway, setup, .. } = *self;
        self.record.handling = Handling::Api;
        let limit = gateway.api.max_body_bytes(head.uri.path());
        let body = self.buffer_body(limit, "Send less.").await?.bytes;
        let attribution = ApiAttribution {
            caller,
            run: self.record.checked_run()?,
            is_run_its_own: self.record.is_run_its_own(credentials),
            is_in_exec: gateway.launch.is_some(),
        };
        let response =
            gateway.api.call(Request::from_parts(head, body), attribution, setup).await?;
        Ok(response.map(full_body))
    }
}
