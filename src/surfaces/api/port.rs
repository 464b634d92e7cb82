//! The agent's API, on the gateway's own port. It can claim, record and read; it cannot free a key
//! that is in doubt.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use serde_json::json;

use super::{operators_only, refuse_web_pages};
use crate::gateway::{Api, ApiReply, Sender, Setup};
use crate::ledger::StoreError;
use crate::model::action::Status;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;
use crate::ops::actions::{self, Filter, Listed, MAX_PAGE};
use crate::ops::agent::calls::{self, CallerKind, Context, MAX_CALL_BYTES, Params};
use crate::ops::agent::claim;
use crate::ops::agent::runs::Runs;
use crate::policy::Policy;
use crate::protocol::path::form_pairs;
use crate::store::{Database, Store};
use crate::surfaces::http_server::{JSON, respond};
use crate::surfaces::otlp;

const MAX_CLAIM_BYTES: usize = 64 * 1024;

pub struct AgentApi {
    pub store: Arc<Store>,
    pub runs: Arc<Runs>,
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
        sender: Sender,
        setup: &'a Setup,
    ) -> ApiReply<'a> {
        Box::pin(async move {
            refuse_web_pages(request.headers())?;
            let (path, policy) = (request.uri().path().trim_end_matches('/'), &setup.policy);
            let own_run = sender.run.clone().filter(|_| sender.is_run_its_own);
            let (content_type, body) = match (request.method(), path, method_at(path)) {
                (&Method::POST, "/v1/claim", _) => {
                    (JSON, self.claim(request.body(), sender, policy).await?)
                }
                (&Method::POST, otlp::PATH, _) => {
                    return Ok(
                        otlp::receive(request, Ok(self.context(sender, setup)), own_run).await
                    );
                }
                (&Method::POST, _, Some(method)) if method.is_on_port() => {
                    let params = Params::parse(request.body())?.or("run_id", own_run);
                    (JSON, method.call(self.context(sender, setup), params).await?)
                }
                (&Method::POST, _, Some(_)) => return Err(operators_only()),
                (&Method::GET, "/v1/actions", _) => (
                    JSON,
                    self.actions(request.uri().query().unwrap_or_default(), sender, policy).await?,
                ),
                (&Method::GET | &Method::HEAD, "/healthz", _) => {
                    let is_outdated = setup.is_outdated.load(Ordering::Relaxed);
                    let store = match self.store.recent_fault() {
                        None => "ok",
                        Some(StoreError::Full(_)) => "full",
                        Some(StoreError::Replaced(_)) => "replaced",
                        Some(_) => "damaged",
                    };
                    (
                        JSON,
                        json!({"ok": true, "config_refused": is_outdated, "store": store})
                            .to_string(),
                    )
                }
                (&Method::GET | &Method::HEAD, "/ca.pem", _) => {
                    ("application/x-pem-file", setup.authority.pem().trim_end().into())
                }
                _ => return Err(no_such_operation()),
            };
            Ok(respond(StatusCode::OK, content_type, body + "\n"))
        })
    }
}

fn method_at(path: &str) -> Option<&'static calls::Method> {
    calls::Method::named(path.strip_prefix("/v1/")?)
}

impl AgentApi {
    fn context(&self, Sender { caller, .. }: Sender, setup: &Setup) -> Context {
        Context {
            store: self.store.clone(),
            policy: setup.policy.clone(),
            workspace: setup.workspace.clone(),
            program: "continuum".into(),
            seat: CallerKind::Port { runs: self.runs.clone(), caller },
        }
    }

    async fn claim(
        &self,
        body: &[u8],
        Sender { caller, run, .. }: Sender,
        policy: &Arc<Policy>,
    ) -> Result<String, Refusal> {
        let mut request = claim::from_json(body).map_err(|why| {
            Refusal::bad_request(
                "the claim is not valid",
                format!(r#"Send JSON with at least "action_type" and "key": {why}."#),
            )
        })?;
        request.run = Some(match request.run {
            Some(named) => self.runs.named(&named, caller.as_ref(), policy).await?,
            None => self.runs.or_fallback(run, caller.as_ref()).await?,
        });
        let reply = claim::claim(&self.store, policy.clone(), request)
            .await?
            .map_err(|missing| calls::no_such_run(&missing.0))?;
        Ok(json!(reply).to_string())
    }

    async fn actions(
        &self,
        query: &str,
        Sender { caller, .. }: Sender,
        policy: &Policy,
    ) -> Result<String, Refusal> {
        let (filter, limit) = read_query(query).ok_or_else(|| {
            let statuses: Vec<_> = Status::ALL.iter().map(|status| status.wire_name()).collect();
            let advice = format!("Use run_id, status ({}), limit (1 to {MAX_PAGE}) and after (the last page's `next_after`).", statuses.join(", "));
            Refusal::bad_request("the query is not valid", advice)
        })?;
        if let Some(run) = &filter.run {
            self.runs.check(run.as_str(), caller.as_ref(), policy).await?;
        }
        let (agent, tenant) = caller.map(|caller| (caller.agent, caller.tenant)).unzip();
        // All of a run that is the agent's own is its to read, wherever those actions went on.
        let agent = agent.filter(|_| filter.run.is_none());
        let filter =
            Filter { tenant: tenant.or_else(|| policy.bound_tenant.clone()), agent, ..filter };
        let read =
            move |it: &Database| actions::page_and_next(&*it.ordered_snapshot()?, &filter, limit);
        let (page, next) = self.store.consult(read).await?;
        let page: Vec<Listed> = page.into_iter().map(Into::into).collect();
        Ok(json!({"actions": page, "next_after": next}).to_string())
    }
}

fn read_query(query: &str) -> Option<(Filter, usize)> {
    let (mut filter, mut limit) = (Filter::default(), MAX_PAGE);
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

fn no_such_operation() -> Refusal {
    Refusal::new(
        Code::NotFound,
        "the request is addressed to the gateway itself, which has no such operation",
        "It has POST /v1/claim, GET /v1/actions, GET /ca.pem, GET /healthz, and the agent's calls, such as POST /v1/resume. To reach an upstream, use this address as the HTTP proxy.",
    )
}
