//! Deciding which run a request belongs to, and whether its caller may use that run.
//!
//! A request's run is the first of these that there is:
//!
//! 1. The run that the gateway is pinned to.
//! 2. The run that the request names.
//! 3. For an agent that has logged in, the run named after the agent.
//! 4. The fallback: the newest open run when one is first needed, or else a new run `default`.

use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

use super::calls::no_such_run;
use crate::ledger::runs::{ChooseRun, DefaultRun, TakeRun, TakeRunOutcome};
use crate::ledger::{Command, Draft, StoreResult};
use crate::model::ids::{RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::Caller;
use crate::policy::Policy;
use crate::store::{AccessError, Snapshot, Store};

const MAX_REMEMBERED_RUNS: usize = 4096;
const MAX_SEARCHED_RUNS: usize = 10_000;
const MAX_QUOTED_NAME_CHARS: usize = 128;

/// Returns the newest open run. With a `tenant`, the runs of other tenants are passed over.
pub fn newest(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Option<RunId>> {
    if tenant.is_none() {
        return snapshot.newest_open_run();
    }
    for run in snapshot.runs().take(MAX_SEARCHED_RUNS) {
        let run = run?;
        if run.is_open() && run.is_for(tenant) {
            return Ok(Some(run.run_id));
        }
    }
    Ok(None)
}

/// Returns the [`newest`] open run, or starts the run `default` if there is none.
pub async fn choose(store: &Store, tenant: Option<Tenant>) -> Result<RunId, AccessError> {
    if tenant.is_none() {
        return store.run(ChooseRun).await;
    }
    match store.read(move |snapshot| newest(snapshot, tenant.as_ref())).await? {
        Some(run) => Ok(run),
        None => store.run(DefaultRun).await,
    }
}

/// Finds the run of each request to one gateway, and remembers what it has learned from the store.
pub struct RunResolver {
    store: Arc<Store>,
    pinned: Option<RunId>,
    bound_tenant: Option<Tenant>,
    fallback: OnceCell<RunId>,
    /// The runs that are known to exist, each with its owner if an agent has used it here. An entry
    /// never goes stale, because a run is never deleted and never changes its owner.
    known: Cache<RunId, Option<Caller>>,
}

impl RunResolver {
    /// The `pinned` run, if there is one, must already exist.
    pub fn new(store: Arc<Store>, pinned: Option<RunId>, bound_tenant: Option<Tenant>) -> Self {
        Self {
            store,
            pinned,
            bound_tenant,
            fallback: OnceCell::new(),
            known: Cache::new(MAX_REMEMBERED_RUNS),
        }
    }

    pub fn pinned(&self) -> Option<&RunId> {
        self.pinned.as_ref()
    }

    /// Returns a request's run, or the refusal of a run that the caller may not use. Returns `None` if
    /// the run would be the fallback and that is not chosen yet, since choosing it may start a run.
    pub async fn identify(
        &self,
        named: Option<&str>,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<Result<Option<RunId>, Refusal>, AccessError> {
        let name = self.pinned.as_ref().map(RunId::as_str).or(named);
        let found = match (name, caller) {
            (Some(name), caller) => self.find(name, caller, policy).await?,
            (None, Some(caller)) => self.assign(caller.agent.own_run(), caller).await?,
            (None, None) => return Ok(Ok(self.fallback.get().cloned())),
        };
        Ok(found.map(Some))
    }

    /// Returns the `identified` run if there is one. Otherwise returns the caller's own run, or the
    /// fallback, which is chosen now if need be.
    pub async fn or_fallback(
        &self,
        identified: Option<RunId>,
        caller: Option<&Caller>,
    ) -> Result<RunId, Refusal> {
        match (identified, caller) {
            (Some(run), _) => Ok(run),
            (None, Some(caller)) => self.assign(caller.agent.own_run(), caller).await?,
            (None, None) => {
                let choose = || choose(&self.store, self.bound_tenant.clone());
                Ok(self.fallback.get_or_try_init(choose).await?.clone())
            }
        }
    }

    /// Checks that a run which a parameter names exists, and that `caller` may use it. A missing run
    /// is refused as `not_found` here, whereas in a proxied request it is a `bad_request`.
    pub async fn check(
        &self,
        name: &str,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<RunId, Refusal> {
        let found = self.find(name, caller, policy).await?;
        found.map_err(|refusal| match (refusal.code, name.parse()) {
            (Code::BadRequest, Ok(run)) => no_such_run(&run),
            _ => refusal,
        })
    }

    /// Does what [`Self::check`] does, and on a pinned gateway also refuses every other run.
    pub async fn check_with_pin(
        &self,
        run: &RunId,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<RunId, Refusal> {
        self.check_pin(run)?;
        self.check(run.as_str(), caller, policy).await
    }

    /// Checks that `caller` may start a run with this name.
    pub(super) fn check_may_start(
        &self,
        run: &RunId,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<(), Refusal> {
        self.check_pin(run)?;
        match caller {
            Some(caller) if is_other_agents_name(run, caller, policy) => {
                Err(run_not_allowed(run, caller))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a run other than the one that the gateway is pinned to, if it is pinned.
    pub(super) fn check_pin(&self, run: &RunId) -> Result<(), Refusal> {
        match &self.pinned {
            Some(pinned) if pinned != run => Err(Refusal::bad_request(
                format!("this gateway is pinned to the run '{pinned}'"),
                "Name that run, or leave run_id out. `continuum exec --run-id` chooses the run.",
            )),
            _ => Ok(()),
        }
    }

    /// Returns the run with this name, if it exists and `caller` may use it.
    async fn find(
        &self,
        name: &str,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<Result<RunId, Refusal>, AccessError> {
        let Ok(run) = name.parse::<RunId>() else { return Ok(Err(unknown_run_name(name))) };
        if let Some(caller) = caller {
            if is_other_agents_name(&run, caller, policy) {
                return Ok(Err(run_not_allowed(&run, caller)));
            }
            return self.assign(run, caller).await;
        }
        if self.known.get(&run).is_none() {
            let wanted = run.clone();
            if self.store.read(move |snapshot| snapshot.run(&wanted)).await?.is_none() {
                return Ok(Err(unknown_run_name(name)));
            }
            self.known.insert(run.clone(), None);
        }
        Ok(Ok(run))
    }

    /// Returns the run if it belongs to `caller`. A run with no owner becomes the caller's, and the
    /// run named after the caller's agent is started if it does not exist.
    async fn assign(
        &self,
        run: RunId,
        caller: &Caller,
    ) -> Result<Result<RunId, Refusal>, AccessError> {
        if self.known.get(&run).flatten().as_ref() == Some(caller) {
            return Ok(Ok(run));
        }
        let command = || TakeRun { run: run.clone(), caller: caller.clone() };
        let outcome = match outcome_without_writing(&self.store, command()).await? {
            Some(outcome) => outcome,
            None => self.store.run(command()).await?,
        };
        Ok(match outcome {
            TakeRunOutcome::Yes => {
                self.known.insert(run.clone(), Some(caller.clone()));
                Ok(run)
            }
            TakeRunOutcome::No => Err(run_not_allowed(&run, caller)),
            TakeRunOutcome::OtherTenant => Err(tenant_changed(caller)),
        })
    }
}

/// Whether the run is named after another configured agent, for which that name is reserved.
fn is_other_agents_name(run: &RunId, caller: &Caller, policy: &Policy) -> bool {
    policy.agent(run.as_str()).is_some_and(|agent| agent.name != caller.agent)
}

/// Tries the command on a snapshot. Returns its outcome if it would log nothing, which spares a commit.
async fn outcome_without_writing(
    store: &Store,
    command: TakeRun,
) -> Result<Option<TakeRunOutcome>, AccessError> {
    store
        .read(move |snapshot| {
            let mut draft = Draft::default();
            let outcome = command.decide(snapshot, snapshot.now(), &mut draft)?;
            Ok(draft.entries.is_empty().then_some(outcome))
        })
        .await
}

/// Refuses a name that is no run's. The name goes in the advice and not in the logged reason, because
/// it can come from a proxy URL's user name, where someone may have put a token by mistake.
fn unknown_run_name(name: &str) -> Refusal {
    let name: String = name.chars().take(MAX_QUOTED_NAME_CHARS).collect();
    Refusal::bad_request(
        "the request names a run that does not exist",
        format!(
            "Start '{name}' with `continuum start`, or leave the name out of the proxy URL, Continuum-Run and run_id."
        ),
    )
}

/// Refuses a run that is missing or is another agent's. The agent is not told which.
fn run_not_allowed(run: &RunId, Caller { agent, .. }: &Caller) -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        format!("the request names a run that does not exist or is not for the agent '{agent}'"),
        format!(
            "In place of '{run}', name the agent itself or a run from `continuum start --agent`."
        ),
    )
}

/// Refuses a run that the agent began under another tenant, whose keys it would no longer see.
fn tenant_changed(Caller { agent, tenant, .. }: &Caller) -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        format!("tenant mismatch: the run is from before '{agent}' had the tenant '{tenant}'"),
        "Nothing was sent. Give the agent its earlier tenant, or a new name.",
    )
}
