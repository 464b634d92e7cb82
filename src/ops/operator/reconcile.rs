//! Reconciling: asking a probe what became of an action in doubt, and recording its answer.
//!
//! An operator does this with `continuum reconcile`, and a gateway does it in the background.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::InvalidHeaderValue;
use http::{HeaderValue, header};
use http_body_util::{BodyExt, Limited};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::python::probe_input;
use crate::ledger::operator::authority::RevalidateAuthority;
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::refusals::evidence;
use crate::ledger::{Command, Draft};
use crate::model::action::{Action, Cause, Verdict};
use crate::model::authority::ConsumedAuthority;
use crate::ops::shell::{self, ShellError};
use crate::ops::throttle::{PastRate, Throttle};
use crate::policy::Policy;
use crate::policy::ShellCommand;
use crate::policy::outcomes::probe::{
    HttpProbe, Probe, ProbeFinding, ProbeRequestError, read_output,
};
use crate::policy::rules::rule::Route;
use crate::protocol::response::UpstreamResponse;
use crate::store::{AccessError, Store};
use crate::upstream::{SendError, Unreachable, Upstreams, full_body};

pub const MAX_PROBES_AT_ONCE: usize = 8;
/// A probe that would have to wait longer than this for its route's rate is left for later.
const MAX_RATE_WAIT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1024 * 1024;

/// Runs the probes that the policy has, and records what they find.
pub struct Prober {
    pub policy: Arc<Policy>,
    pub store: Arc<Store>,
    pub upstreams: Arc<Upstreams>,
    /// The working directory of command probes.
    pub directory: PathBuf,
    /// Whether a person is watching. Only then is a command probe's stderr shown.
    pub is_attended: bool,
    /// Whether to run the probes and report their findings without recording them.
    pub is_dry_run: bool,
    /// Probes are counted apart from agents' requests, so that neither can use up the other's rate.
    pub throttle: Throttle,
}

/// The outcome of reconciling one action.
#[derive(Debug)]
pub enum ReconcileOutcome {
    Settled(Verdict),
    /// The action is still in doubt, for this reason.
    Unresolved(String),
    /// The policy has no probe for the action.
    NoProbe,
}

/// Why a probe gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Command(#[from] ShellError),
    #[error("the command's last line is not {field}=true or {field}=false")]
    UnreadableOutput { field: &'static str },
    /// The policy could not build the probe's request.
    #[error(transparent)]
    NoRequest(ProbeRequestError),
    #[error(transparent)]
    BadHeader(#[from] InvalidHeaderValue),
    #[error("{origin} was not reached: {reason}")]
    NotReached { origin: String, reason: Unreachable },
    #[error("the probe was sent, but {}", evidence(Some(*.0), None))]
    NoResponse(Cause),
    #[error("the probe was not sent, because {0}")]
    PastRate(#[from] PastRate),
    #[error("the probe had no answer within {0:?}")]
    TimedOut(Duration),
    #[error("reconcilers.json has no probe under its id or under `authority`")]
    NoAuthorityProbe,
    #[error("it changed while the probe ran")]
    AuthorityChanged,
}

impl Prober {
    /// Probes one action, and settles it if the answer is clear.
    ///
    /// The verdict is about the attempt that `action` has, so `action` must have been read before
    /// this call. If there has been another attempt since, the ledger rejects the verdict.
    pub async fn reconcile(&self, action: &Action) -> Result<ReconcileOutcome, AccessError> {
        let Some(probe) = self.policy.probe_for(action) else {
            return Ok(ReconcileOutcome::NoProbe);
        };
        let looked_at = self.store.now().await?;
        let witness = Witness::Probe(probe.scope());
        let finding = match probe {
            Probe::Http(route, probe) => self.probe_upstream(route, probe, action).await,
            Probe::Command(probe) => self.probe_with_command(probe, action).await,
        };
        let (verdict, external_id) = match finding {
            Ok(ProbeFinding::Occurred { external_id }) => (Verdict::Occurred, external_id),
            Ok(ProbeFinding::Absent) => (Verdict::NotOccurred, None),
            Ok(ProbeFinding::Unclear(reason)) => return Ok(ReconcileOutcome::Unresolved(reason)),
            Err(error) => return Ok(ReconcileOutcome::Unresolved(error.to_string())),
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
        Ok(match self.run_or_rehearse(resolve).await? {
            Ok(()) => ReconcileOutcome::Settled(verdict),
            Err(rejected) => {
                ReconcileOutcome::Unresolved(format!("the probe said {verdict}, but {rejected}"))
            }
        })
    }

    /// Asks a command probe whether a consumed authority is still valid, and records the answer. The
    /// inner error is the reason, for people to read, why no answer was recorded.
    pub async fn revalidate(
        &self,
        seen: ConsumedAuthority,
    ) -> Result<Result<bool, ProbeError>, AccessError> {
        let probes = &self.policy.reconcilers;
        let Some(probe) = probes.get(seen.authority_id.as_str()).or(probes.get("authority")) else {
            return Ok(Err(ProbeError::NoAuthorityProbe));
        };
        let valid = match self.ask_command(probe, "valid", &json!(seen)).await {
            Ok((valid, _)) => valid,
            Err(error) => return Ok(Err(error)),
        };
        let is_recorded = self.run_or_rehearse(RevalidateAuthority { seen, valid }).await?;
        if !is_recorded {
            return Ok(Err(ProbeError::AuthorityChanged));
        }
        Ok(Ok(valid))
    }

    /// Runs a ledger command. In a dry run, returns the outcome that it would have and writes nothing.
    async fn run_or_rehearse<C: Command>(&self, command: C) -> Result<C::Outcome, AccessError> {
        if !self.is_dry_run {
            return self.store.run(command).await;
        }
        self.store.read(move |view| command.decide(view, view.now(), &mut Draft::default())).await
    }

    async fn probe_with_command(
        &self,
        probe: &ShellCommand,
        action: &Action,
    ) -> Result<ProbeFinding, ProbeError> {
        let input = probe_input::describe(action);
        let (occurred, external_id) = self.ask_command(probe, "occurred", &input).await?;
        Ok(if occurred { ProbeFinding::Occurred { external_id } } else { ProbeFinding::Absent })
    }

    /// Runs a command probe, and reads its answer, such as `occurred=true` for the field `occurred`.
    /// Also returns the external id, if the command printed one.
    async fn ask_command(
        &self,
        probe: &ShellCommand,
        field: &'static str,
        input: &serde_json::Value,
    ) -> Result<(bool, Option<String>), ProbeError> {
        let prepare = |command: &mut std::process::Command| {
            command.current_dir(&self.directory);
            shell::remove_own_proxy_variables(command, &self.upstreams.own_ports);
            if self.is_attended {
                command.stderr(std::process::Stdio::inherit());
            }
        };
        let output = shell::run(probe, input, prepare).await?;
        read_output(&output, field).ok_or(ProbeError::UnreadableOutput { field })
    }

    async fn wait_for_rate(&self, route: &Route) -> Result<(), PastRate> {
        let began = Instant::now();
        while let Err(past) = self.throttle.admit(&self.policy, &route.rule, &route.egress, None) {
            if began.elapsed() + past.wait > MAX_RATE_WAIT {
                return Err(past);
            }
            sleep(past.wait).await;
        }
        Ok(())
    }

    /// Sends a route's HTTP probe to the upstream, and reads the response by the route's rules.
    async fn probe_upstream(
        &self,
        route: &Route,
        probe: &HttpProbe,
        action: &Action,
    ) -> Result<ProbeFinding, ProbeError> {
        let (destination, request) =
            self.policy.build_probe(route, probe, action).map_err(ProbeError::NoRequest)?;
        let mut request = request.map(|()| full_body(""));
        for (name, default) in [
            (header::HOST, destination.origin.authority().as_str()),
            (header::USER_AGENT, concat!("continuum/", env!("CARGO_PKG_VERSION"))),
            (header::ACCEPT, "application/json, */*"),
            // A cached "not found" would free a key whose effect has happened since.
            (header::CACHE_CONTROL, "no-cache"),
        ] {
            let default = HeaderValue::try_from(default)?;
            request.headers_mut().entry(name).or_insert(default);
        }
        self.wait_for_rate(route).await?;
        let exchange = async {
            let (head, body) = match self.upstreams.forward(&destination, request).await {
                Ok(response) => response.into_parts(),
                Err(SendError::NotSent(reason)) => {
                    let origin = destination.origin.to_string();
                    return Err(ProbeError::NotReached { origin, reason });
                }
                Err(SendError::MaybeSent(cause)) => return Err(ProbeError::NoResponse(cause)),
            };
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
            let body = body.ok().map(|collected| collected.to_bytes());
            let response = UpstreamResponse {
                status: head.status,
                headers: &head.headers,
                body: body.as_deref(),
                trailers: None,
            };
            Ok(self.policy.read_probe(route, probe, &response))
        };
        timeout(probe.timeout, exchange).await.map_err(|_| ProbeError::TimedOut(probe.timeout))?
    }
}
