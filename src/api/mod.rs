//! The agent's API, on the gateway's own port. It can claim and read; it cannot resolve.

pub mod client;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use serde_json::json;

use crate::gateway::{Api, ApiReply, Sender, Setup};
use crate::model::action::Status;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::Spelled;
use crate::ops::actions::{self, Filter, Listed};
use crate::ops::claim;
use crate::ops::runs::{Runs, no_such_run};
use crate::policy::Policy;
use crate::policy::path::form_pairs;
use crate::store::{Ledger, Store};

const MAX_PAGE: usize = 1000;

pub struct AgentApi {
    pub store: Arc<Store>,
    pub runs: Arc<Runs>,
}

impl Api for AgentApi {
    fn is_public(&self, path: &str) -> bool {
        matches!(path, "/healthz" | "/ca.pem")
    }

    fn call<'a>(
        &'a self,
        request: Request<Bytes>,
        sender: Sender,
        setup: &'a Setup,
    ) -> ApiReply<'a> {
        Box::pin(async move {
            if request.headers().contains_key(header::ORIGIN) {
                return Err(Refusal::new(
                    Code::RequestDenied,
                    "a web page may not use the agent's API",
                    "Call it without an Origin header.",
                ));
            }
            let (content_type, body) =
                match (request.method(), request.uri().path().trim_end_matches('/')) {
                    (&Method::POST, "/v1/claim") => (
                        "application/json",
                        self.claim(request.body(), sender, &setup.policy).await?,
                    ),
                    (&Method::GET, "/v1/actions") => (
                        "application/json",
                        self.actions(
                            request.uri().query().unwrap_or_default(),
                            sender,
                            &setup.policy,
                        )
                        .await?,
                    ),
                    (&Method::GET | &Method::HEAD, "/healthz") => {
                        ("application/json", json!({"ok": true}).to_string())
                    }
                    (&Method::GET | &Method::HEAD, "/ca.pem") => {
                        ("application/x-pem-file", setup.authority.pem().trim_end().into())
                    }
                    _ => return Err(no_such_operation()),
                };
            let mut response = Response::new(Bytes::from(body + "\n"));
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
            Ok(response)
        })
    }
}

impl AgentApi {
    async fn claim(
        &self,
        body: &[u8],
        Sender { caller, run }: Sender,
        policy: &Arc<Policy>,
    ) -> Result<String, Refusal> {
        let mut request = claim::from_json(body).map_err(|why| {
            Refusal::bad_request(
                "the claim is not valid",
                format!(r#"Send JSON with at least "action_type" and "key": {why}."#),
            )
        })?;
        request.run = match (request.run, self.runs.pinned()) {
            (Some(named), Some(pinned)) if named != *pinned => {
                return Err(Refusal::bad_request(
                    format!("this gateway is pinned to the run '{pinned}'"),
                    "Leave run_id out.",
                ));
            }
            (Some(named), _) => {
                Some(self.runs.check(named.as_str(), caller.as_ref(), policy).await?)
            }
            (None, _) => Some(self.runs.or_fallback(run, caller.as_ref()).await?),
        };
        let reply = claim::claim(&self.store, policy.clone(), request)
            .await?
            .map_err(|missing| no_such_run(missing.0.as_str()))?;
        Ok(json!(reply).to_string())
    }

    async fn actions(
        &self,
        query: &str,
        Sender { caller, .. }: Sender,
        policy: &Policy,
    ) -> Result<String, Refusal> {
        let (filter, limit) = read_query(query).ok_or_else(|| {
            let statuses: Vec<_> = Status::ALL.iter().map(|status| status.word()).collect();
            let advice = format!("Use run_id, status ({}), limit (1 to {MAX_PAGE}) and after (the last page's `next`).", statuses.join(", "));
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
        let read = move |it: &Ledger| actions::page(&*it.ordered_snapshot()?, &filter, limit + 1);
        let page = self.store.consult(read).await?;
        let mut page: Vec<Listed> = page.into_iter().map(Into::into).collect();
        let has_more = page.len() > limit;
        page.truncate(limit);
        let next = page.last().filter(|_| has_more).map(|last| last.position);
        Ok(json!({"actions": page, "next": next}).to_string())
    }
}

fn read_query(query: &str) -> Option<(Filter, usize)> {
    let (mut filter, mut limit) = (Filter::default(), MAX_PAGE);
    for (name, value) in form_pairs(query) {
        let value = str::from_utf8(&value).ok()?;
        match name.as_slice() {
            b"run_id" => filter.run = Some(value.parse().ok()?),
            b"status" => filter.status = Some(Status::from_word(value).ok()?),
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
        "It has POST /v1/claim, GET /v1/actions, GET /ca.pem and GET /healthz. To reach an upstream, use this address as the HTTP proxy.",
    )
}
