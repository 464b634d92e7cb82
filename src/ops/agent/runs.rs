//! Which run a request that reaches a gateway belongs to.

use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

use crate::ledger::runs::{ChooseRun, DefaultRun, TakeRun, Taken};
use crate::ledger::{Command, Draft, StoreResult};
use crate::model::ids::{RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::{Caller, Run};
use crate::policy::Policy;
use crate::store::{AccessError, Snapshot, Store};

const MAX_REMEMBERED_RUNS: usize = 4096;
const MAX_SEARCHED_RUNS: usize = 10_000;

/// The newest open run that is not another tenant's.
pub fn newest(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Option<RunId>> {
    if tenant.is_none() {
        return snapshot.newest_open_run();
    }
    let is_ours =
        |run: &StoreResult<Run>| run.as_ref().map_or(true, |it| it.is_open() && it.is_for(tenant));
    let found = snapshot.runs().take(MAX_SEARCHED_RUNS).find(is_ours).transpose()?;
    Ok(found.map(|run| run.run_id))
}

/// That, or `default`.
pub async fn choose(store: &Store, tenant: Option<Tenant>) -> Result<RunId, AccessError> {
    if tenant.is_none() {
        return store.run(ChooseRun).await;
    }
    match store.read(move |it| newest(it, tenant.as_ref())).await? {
        Some(run) => Ok(run),
        None => store.run(DefaultRun).await,
    }
}

pub struct Runs {
    store: Arc<Store>,
    pinned: Option<RunId>,
    bound_tenant: Option<Tenant>,
    fallback: OnceCell<RunId>,
    /// Runs that exist, each with the agent that was found to own it. Neither fact can change.
    known: Cache<RunId, Option<Caller>>,
}

impl Runs {
    /// `pinned` must exist.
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

    /// The pinned run, else the one that the client named, else the fallback if it is chosen yet.
    pub async fn identify(
        &self,
        named: Option<&str>,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<Result<Option<RunId>, Refusal>, AccessError> {
        let found = match (self.pinned.as_ref().map(RunId::as_str).or(named), caller) {
            (Some(name), caller) => self.find(name, caller, policy).await?,
            (None, Some(caller)) => self.take(caller.agent.own_run(), caller).await?,
            (None, None) => return Ok(Ok(self.fallback.get().cloned())),
        };
        Ok(found.map(Some))
    }

    /// `identified`, or else the fallback, which is chosen now if it has not been.
    pub async fn or_fallback(
        &self,
        identified: Option<RunId>,
        caller: Option<&Caller>,
    ) -> Result<RunId, Refusal> {
        match (identified, caller) {
            (Some(run), _) => Ok(run),
            (None, Some(caller)) => self.take(caller.agent.own_run(), caller).await?,
            (None, None) => {
                let choose = || choose(&self.store, self.bound_tenant.clone());
                Ok(self.fallback.get_or_try_init(choose).await?.clone())
            }
        }
    }

    /// A run that a parameter names, if it exists and `caller` may use it.
    pub async fn check(
        &self,
        name: &str,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<RunId, Refusal> {
        let found = self.find(name, caller, policy).await?;
        found.map_err(|refusal| match (refusal.code, name.parse()) {
            (Code::BadRequest, Ok(run)) => super::calls::no_such_run(&run),
            _ => refusal,
        })
    }

    /// The same for a run that a call's parameters name, which cannot leave a pinned gateway's.
    pub async fn named(
        &self,
        run: &RunId,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<RunId, Refusal> {
        self.check_pin(run)?;
        self.check(run.as_str(), caller, policy).await
    }

    /// Whether `caller` may start a run of this name.
    pub fn check_free(
        &self,
        run: &RunId,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<(), Refusal> {
        self.check_pin(run)?;
        caller
            .filter(|it| is_anothers(run, it, policy))
            .map_or(Ok(()), |it| Err(not_its_run(run, it)))
    }

    fn check_pin(&self, run: &RunId) -> Result<(), Refusal> {
        match self.pinned.as_ref().filter(|pinned| *pinned != run) {
            Some(pinned) => Err(Refusal::bad_request(
                format!("this gateway is pinned to the run '{pinned}'"),
                "Name that run, or leave run_id out.",
            )),
            None => Ok(()),
        }
    }

    async fn find(
        &self,
        name: &str,
        caller: Option<&Caller>,
        policy: &Policy,
    ) -> Result<Result<RunId, Refusal>, AccessError> {
        let Ok(run) = name.parse::<RunId>() else { return Ok(Err(no_such_run(name))) };
        if let Some(caller) = caller {
            if is_anothers(&run, caller, policy) {
                return Ok(Err(not_its_run(&run, caller)));
            }
            return self.take(run, caller).await;
        }
        if self.known.get(&run).is_none() {
            let wanted = run.clone();
            if self.store.read(move |view| view.run(&wanted)).await?.is_none() {
                return Ok(Err(no_such_run(name)));
            }
            self.known.insert(run.clone(), None);
        }
        Ok(Ok(run))
    }

    async fn take(
        &self,
        run: RunId,
        caller: &Caller,
    ) -> Result<Result<RunId, Refusal>, AccessError> {
        if self.known.get(&run).flatten().as_ref() == Some(caller) {
            return Ok(Ok(run));
        }
        let command = || TakeRun { run: run.clone(), caller: caller.clone() };
        let taken = match look(&self.store, command()).await? {
            Some(taken) => taken,
            None => self.store.run(command()).await?,
        };
        Ok(match taken {
            Taken::Yes => {
                self.known.insert(run.clone(), Some(caller.clone()));
                Ok(run)
            }
            Taken::No => Err(not_its_run(&run, caller)),
            Taken::OtherTenant => Err(Refusal::new(
                Code::RequestDenied,
                format!(
                    "tenant mismatch: the run is from before '{}' had the tenant '{}'",
                    caller.agent, caller.tenant
                ),
                "Nothing was sent. Give the agent its earlier tenant, or a new name.",
            )),
        })
    }
}

fn is_anothers(run: &RunId, caller: &Caller, policy: &Policy) -> bool {
    policy.agent(run.as_str()).is_some_and(|it| it.name != caller.agent)
}

/// What the command would come to, if that needs nothing written.
async fn look(store: &Store, command: TakeRun) -> Result<Option<Taken>, AccessError> {
    store
        .read(move |view| {
            let mut draft = Draft::default();
            let taken = command.decide(view, view.now(), &mut draft)?;
            Ok(draft.entries.is_empty().then_some(taken))
        })
        .await
}

/// The name stays out of the logged reason: a proxy URL's user name may be someone's token.
fn no_such_run(name: &str) -> Refusal {
    let name: String = name.chars().take(128).collect();
    Refusal::bad_request(
        "the request names a run that does not exist",
        format!(
            "Start '{name}' with `continuum start`, or leave the name out of the proxy URL, Continuum-Run and run_id."
        ),
    )
}

fn not_its_run(run: &RunId, Caller { agent, .. }: &Caller) -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        format!("the request names a run that does not exist or is not for the agent '{agent}'"),
        format!(
            "In place of '{run}', name the agent itself or a run from `continuum start --agent`."
        ),
    )
}
