//! Asks a probe what became of an action in doubt. The operator's, and the gateway's own.

use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderValue, header};
use http_body_util::{BodyExt, Limited};
use serde_json::json;

use super::probe_command;
use crate::ledger::operator::authority::Revalidate;
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::refusals::evidence;
use crate::ledger::{Command, Draft};
use crate::model::action::{Action, Verdict};
use crate::model::authority::Consumed;
use crate::policy::Policy;
use crate::policy::outcomes::probe::{CommandProbe, Finding, HttpProbe, Probe, read_output};
use crate::policy::rules::rule::Route;
use crate::protocol::response::UpstreamResponse;
use crate::store::{AccessError, Store};
use crate::upstream::{SendError, Upstreams, whole};

pub const MAX_PROBES_AT_ONCE: usize = 8;
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

pub struct Prober {
    pub policy: Arc<Policy>,
    pub store: Arc<Store>,
    pub upstreams: Arc<Upstreams>,
    /// Where commands run.
    pub directory: PathBuf,
    /// A person is watching, and sees commands' stderr.
    pub is_attended: bool,
    /// Decide, but write nothing.
    pub is_dry_run: bool,
}

#[derive(Debug)]
pub enum Reconciled {
    Settled(Verdict),
    /// The action is left as it was, for this reason.
    Unresolved(String),
    NoProbe,
}

impl Prober {
    /// `action` must have been read before this call, since the verdict is about its attempt.
    pub async fn reconcile(&self, action: &Action) -> Result<Reconciled, AccessError> {
        let Some(probe) = self.policy.probe_for(action) else { return Ok(Reconciled::NoProbe) };
        let looked_at = self.store.now().await?;
        let witness = Witness::Probe(probe.sight());
        let finding = match probe {
            Probe::Http(route, probe) => self.ask_upstream(route, probe, action).await,
            Probe::Command(probe) => self
                .ask_command(probe, "occurred", &describe(action))
                .await
                .map(|answer| match answer {
                    (true, external_id) => Finding::Occurred { external_id },
                    (false, _) => Finding::Absent,
                }),
        };
        let (verdict, external_id) = match finding {
            Ok(Finding::Occurred { external_id }) => (Verdict::Occurred, external_id),
            Ok(Finding::Absent) => (Verdict::NotOccurred, None),
            Ok(Finding::Unclear(why)) | Err(why) => return Ok(Reconciled::Unresolved(why)),
        };
        let resolve = Resolve {
            action_id: action.id,
            verdict,
            attempt: action.attempt,
            looked_at,
            witness,
            external_id,
            note: None,
            operator: None,
        };
        Ok(match self.record(resolve).await? {
            Ok(()) => Reconciled::Settled(verdict),
            Err(rejected) => {
                Reconciled::Unresolved(format!("the probe said {verdict}, but {rejected}"))
            }
        })
    }

    /// Asks whether a consumed authority is valid after all. The inner error says why that is unclear.
    pub async fn revalidate(&self, seen: Consumed) -> Result<Result<bool, String>, AccessError> {
        let probes = &self.policy.reconcilers;
        let Some(probe) = probes.get(seen.authority_id.as_str()).or(probes.get("authority")) else {
            return Ok(Err(
                "reconcilers.json has no probe under its id or under `authority`".into()
            ));
        };
        let valid = match self.ask_command(probe, "valid", &json!(seen)).await {
            Ok((valid, _)) => valid,
            Err(why) => return Ok(Err(why)),
        };
        Ok(self
            .record(Revalidate { seen, valid })
            .await?
            .then_some(valid)
            .ok_or_else(|| "it changed while the probe ran".into()))
    }

    async fn record<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        match self.is_dry_run {
            true => {
                self.store
                    .read(move |view| command.decide(view, view.now(), &mut Draft::default()))
                    .await
            }
            false => self.store.run(command).await,
        }
    }

    async fn ask_command(
        &self,
        probe: &CommandProbe,
        name: &str,
        input: &serde_json::Value,
    ) -> Result<(bool, Option<String>), String> {
        let output = probe_command::run(
            probe,
            &self.directory,
            input,
            self.is_attended,
            &self.upstreams.own,
        )
        .await?;
        read_output(&output, name)
            .ok_or_else(|| format!("the command's last line is not {name}=true or {name}=false"))
    }

    async fn ask_upstream(
        &self,
        route: &Route,
        probe: &HttpProbe,
        action: &Action,
    ) -> Result<Finding, String> {
        let (destination, request) = self.policy.probe_request(route, probe, action)?;
        let mut request = request.map(|()| whole(""));
        for (name, value) in [
            (header::HOST, destination.origin.authority().as_str()),
            (header::USER_AGENT, concat!("continuum/", env!("CARGO_PKG_VERSION"))),
            (header::ACCEPT, "application/json, */*"),
            // A cached "not found" would free a key that has been used since.
            (header::CACHE_CONTROL, "no-cache"),
        ] {
            let value = HeaderValue::try_from(value).map_err(|error| error.to_string())?;
            request.headers_mut().entry(name).or_insert(value);
        }
        let ask = async {
            let response = self.upstreams.forward(&destination, request).await.map_err(
                |error| match error {
                    SendError::NotSent(why) => {
                        format!("{} was not reached: {why}", destination.origin)
                    }
                    SendError::MaybeSent(cause) => {
                        format!("the probe was sent, but {}", evidence(Some(cause), None))
                    }
                },
            )?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES)
                .collect()
                .await
                .ok()
                .map(|body| body.to_bytes());
            Ok(self.policy.read_probe(
                route,
                probe,
                &UpstreamResponse {
                    status: head.status,
                    headers: &head.headers,
                    body: body.as_deref(),
                    trailers: None,
                },
            ))
        };
        tokio::time::timeout(probe.timeout, ask)
            .await
            .unwrap_or_else(|_| Err(format!("the probe had no answer within {:?}", probe.timeout)))
    }
}

/// The Python CONTINUUM's action, less the arguments that are never kept here, plus the key.
fn describe(action: &Action) -> serde_json::Value {
    json!({
        "action_id": action.id,
        "run_id": action.run_id,
        "action_type": action.identity.action_type,
        "key": action.identity.key,
        "tenant": action.identity.tenant,
        "attempt": action.attempt,
        "upstream_key": action.upstream_key.as_ref().map(|key| key.value),
        "status": action.status,
        "external_id": action.external_id,
        "side_effect_uncertain": true,
        "last_error": action.cause.map(|cause| evidence(Some(cause), action.http_status)),
        "created_at": action.created_at,
        "started_at": action.created_at,
        "completed_at": null,
        "arguments": {},
        "arguments_hash": null,
        "dep_scope": null,
        "result": null,
        "result_hash": null,
        "compensated_by": [],
    })
}
