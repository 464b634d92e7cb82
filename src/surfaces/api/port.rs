//! The agent's API on the gateway's own port.
//!
//! An agent can claim keys, record its work and read the ledger here. It cannot free a key that is
//! in doubt, which is an operator's decision.
//!
//! The proxy has already authenticated a request and read its body by the time it arrives here, so
//! this module matches paths by hand and has no axum router.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use serde_json::json;

use super::{operators_only, refuse_web_pages};
use crate::gateway::{Api, ApiAttribution, ApiReply, Setup};
use crate::ledger::StoreError;
use crate::model::action::Status;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;
use crate::ops::actions::{self, ActionFilter, ActionJson, MAX_PAGE};
use crate::ops::agent::calls::{self, CallContext, CallerKind, MAX_CALL_BYTES, Params};
use crate::ops::agent::claim;
use crate::ops::agent::launches::{self, LaunchError, LaunchRequest};
use crate::ops::agent::runs::RunResolver;
use crate::ops::agent::visible_actions;
use crate::policy::Policy;
use crate::protocol::path::form_pairs;
use crate::store::{Database, Store, blocking};
use crate::surfaces::http_server::{JSON, respond};
use crate::surfaces::otlp;

const MAX_CLAIM_BYTES: usize = 64 * 1024;

/// Answers the requests that are addressed to the gateway itself, and not to an upstream.
pub struct AgentApi {
    pub store: Arc<Store>,
    pub runs: Arc<RunResolver>,
}

impl Api for AgentApi {
    fn is_public(&self, path: &str) -> bool {
        matches!(path, "/healthz" | "/ca.pem")
    }

    fn max_body_bytes(&self, path: &str) -> usize {
        match path.trim_end_matches('/') {
            otlp::PATH => otlp::MAX_BODY_BYTES,
            path if method_at(path).is_some() => MAX_CALL_BYTES,
            _ => MAX_CLAIM_BYTES,
        }
    }

    fn call<'a>(
        &'a self,
        request: Request<Bytes>,
        sender: ApiAttribution,
        setup: &'a Setup,
    ) -> ApiReply<'a> {
        Box::pin(self.route(request, sender, setup))
    }
}

/// Returns the agent's call that a path such as `/v1/resume` names.
fn method_at(path: &str) -> Option<&'static calls::CallMethod> {
    calls::CallMethod::named(path.strip_prefix("/v1/")?)
}

impl AgentApi {
    async fn route(
        &self,
        request: Request<Bytes>,
        sender: ApiAttribution,
        setup: &Setup,
    ) -> Result<Response<Bytes>, Refusal> {
        refuse_web_pages(request.headers())?;
        let path = request.uri().path().trim_end_matches('/');
        // A call defaults to the sender's own run, but not to the gateway's fallback run.
        let own_run = sender.run.clone().filter(|_| sender.is_run_its_own);
        let (content_type, body) = match (request.method(), path) {
            (&Method::POST, "/v1/claim") => {
                (JSON, self.claim(request.body(), sender, setup).await?)
            }
            (&Method::POST, "/v1/launch") => {
                (JSON, self.launch(request.body(), sender, setup).await?)
            }
            (&Method::POST, otlp::PATH) => {
                return Ok(otlp::receive(request, Ok(self.context(sender, setup)), own_run).await);
            }
            (&Method::POST, _) => {
                let method = method_at(path).ok_or_else(no_such_operation)?;
                if !method.is_on_port() {
                    return Err(operators_only());
                }
                let params = Params::parse(request.body())?.with_default("run_id", own_run);
                (JSON, method.call(self.context(sender, setup), params).await?)
            }
            (&Method::GET, "/v1/actions") => {
                let query = request.uri().query().unwrap_or_default();
                (JSON, self.list_actions(query, sender, &setup.policy).await?)
            }
            (&Method::GET | &Method::HEAD, "/healthz") => (JSON, self.health(setup)),
            (&Method::GET | &Method::HEAD, "/ca.pem") => {
                ("application/x-pem-file", setup.authority.pem().trim_end().into())
            }
            _ => return Err(no_such_operation()),
        };
        Ok(respond(StatusCode::OK, content_type, body + "\n"))
    }

    /// Returns the JSON of `/healthz`. `ok` is always true, and the other fields report trouble.
    fn health(&self, setup: &Setup) -> String {
        let config_refused = setup.is_outdated.load(Ordering::Relaxed);
        let store = match self.store.recent_error() {
            None => "ok",
            Some(StoreError::Full(_)) => "full",
            Some(StoreError::Replaced(_)) => "replaced",
            Some(_) => "damaged",
        };
        json!({"ok": true, "config_refused": config_refused, "store": store}).to_string()
    }

    fn context(&self, ApiAttribution { caller, .. }: ApiAttribution, setup: &Setup) -> CallContext {
        CallContext {
            store: self.store.clone(),
            policy: setup.policy.clone(),
            workspace: setup.workspace.clone(),
            program: "continuum".into(),
            caller_kind: CallerKind::Port { runs: self.runs.clone(), caller },
        }
    }

    /// Claims a key in the run that the body names, or else in the sender's run.
    async fn claim(
        &self,
        body: &[u8],
        ApiAttribution { caller, run, .. }: ApiAttribution,
        Setup { policy, workspace, .. }: &Setup,
    ) -> Result<String, Refusal> {
        let mut request = claim::from_json(body).map_err(|why| {
            Refusal::bad_request(
                "the claim is not valid",
                format!(r#"Send JSON with at least "action_type" and "key": {why}."#),
            )
        })?;
        request.run = Some(match request.run {
            Some(named) => self.runs.check_with_pin(&named, caller.as_ref(), policy).await?,
            None => self.runs.or_fallback(run, caller.as_ref()).await?,
        });
        let reply = claim::claim(&self.store, policy.clone(), workspace, request)
            .await?
            .map_err(|missing| calls::no_such_run(&missing.0))?;
        Ok(json!(reply).to_string())
    }

    /// Begins a durable launch of the run that the body names, or else of the sender's own run.
    async fn launch(
        &self,
        body: &[u8],
        sender: ApiAttribution,
        setup: &Setup,
    ) -> Result<String, Refusal> {
        let declined =
            |why: LaunchError| Refusal::bad_request(why.to_string(), "No launch was begun.");
        if sender.is_in_exec {
            return Err(Refusal::bad_request(
                "this gateway belongs to one `continuum exec`, which is a launch already",
                "Give that command --durable.",
            ));
        }
        let json = if body.trim_ascii().is_empty() { b"{}" } else { body };
        let LaunchRequest { run_id, checkpointed } = serde_json::from_slice(json).map_err(|why| {
            Refusal::bad_request(
                "the launch is not valid",
                format!(r#"Send JSON such as {{"run_id": "invoices-dec", "checkpointed": false}}: {why}."#),
            )
        })?;
        launches::check_records(&setup.policy).map_err(declined)?;
        let own_run = sender.run.clone().filter(|_| sender.is_run_its_own);
        let run = run_id.or(own_run).ok_or_else(|| {
            Refusal::bad_request("a durable launch needs a named run", r#"Send its "run_id"."#)
        })?;
        let caller = sender.caller.clone();
        let context = self.context(sender, setup);
        let new_run = run.clone();
        blocking::run(move || context.start_run(&new_run, launches::GOAL.into())).await??;
        let run = self.runs.check_with_pin(&run, caller.as_ref(), &setup.policy).await?;
        let reply = launches::begin_standing(&self.store, run, checkpointed).await?;
        Ok(json!(reply.map_err(declined)?).to_string())
    }

    /// Returns one page of the actions that the sender may see, as JSON.
    async fn list_actions(
        &self,
        query: &str,
        ApiAttribution { caller, .. }: ApiAttribution,
        policy: &Policy,
    ) -> Result<String, Refusal> {
        let (filter, limit) = parse_actions_query(query).ok_or_else(invalid_query)?;
        let filter = visible_actions::restrict(filter, caller, &self.runs, policy).await?;
        let read = move |database: &Database| {
            actions::page_and_next(&*database.ordered_snapshot()?, &filter, limit)
        };
        let (page, next) = self.store.with_database(read).await?;
        let page: Vec<ActionJson> = page.into_iter().map(Into::into).collect();
        Ok(json!({"actions": page, "next_after": next}).to_string())
    }
}

/// Returns the filter and the page size, or `None` if any parameter is unknown or invalid.
fn parse_actions_query(query: &str) -> Option<(ActionFilter, usize)> {
    let mut filter = ActionFilter::default();
    let mut limit = MAX_PAGE;
    for (name, value) in form_pairs(query) {
        let value = str::from_utf8(&value).ok()?;
        match name.as_slice() {
            b"run_id" => filter.run = Some(value.parse().ok()?),
            b"status" => filter.status = Some(Status::from_wire_name(value).ok()?),
            b"after" => filter.after = value.parse().ok()?,
            b"limit" => {
                limit = value.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit))?
            }
            _ => return None,
        }
    }
    Some((filter, limit))
}

fn invalid_query() -> Refusal {
    let statuses: Vec<_> = Status::ALL.iter().map(|status| status.wire_name()).collect();
    let advice = format!(
        "Use run_id, status ({}), limit (1 to {MAX_PAGE}) and after (the last page's `next_after`).",
        statuses.join(", ")
    );
    Refusal::bad_request("the query is not valid", advice)
}

fn no_such_operation() -> Refusal {
    Refusal::new(
        Code::NotFound,
        "the request is addressed to the gateway itself, which has no such operation",
        "It has POST /v1/claim, POST /v1/launch, GET /v1/actions, GET /ca.pem, GET /healthz, and the agent's calls, such as POST /v1/resume. To reach an upstream, use this address as the HTTP proxy.",
    )
}
