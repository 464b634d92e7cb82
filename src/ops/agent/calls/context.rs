//! What a call works with, and which runs its caller may name.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::params::invalid;
use crate::ledger::StoreError;
use crate::ledger::runs::{Start, StartRun};
use crate::model::event::Origin;
use crate::model::ids::{RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::{Caller, Opening};
use crate::ops::agent::runs::{self, Runs};
use crate::ops::recovery::Error;
use crate::ops::recovery::workspace::Workspace;
use crate::policy::Policy;
use crate::policy::keys::arguments::Places;
use crate::store::{AccessError, Snapshot, Store, blocking};

const MAX_CALLS_AT_ONCE: usize = 16;
static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS_AT_ONCE);
/// Apart, so that no agent can keep a person from stopping it.
static PERSONS_CALLS: Semaphore = Semaphore::const_new(MAX_CALLS_AT_ONCE);

pub enum CallerKind {
    /// The caller could open the ledger itself.
    Local,
    /// On the dashboard.
    Person,
    Port {
        runs: Arc<Runs>,
        caller: Option<Caller>,
    },
}

pub struct Context {
    pub store: Arc<Store>,
    pub policy: Arc<Policy>,
    pub workspace: Workspace,
    /// How printed commands begin.
    pub program: String,
    pub seat: CallerKind,
}

impl From<StoreError> for Refusal {
    fn from(fault: StoreError) -> Self {
        AccessError::from(fault).into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::NoSuchRun(run) => no_such_run(&run),
            Error::Mistaken(why) => invalid(why),
            Error::Refused(why) | Error::InDoubt(why) => Self::new(Code::ReportRefused, why, ""),
            Error::InFlight(why) => Self::new(Code::InFlight, why, ""),
            Error::Store(error) => error.into(),
        }
    }
}

pub fn no_such_run(run: &RunId) -> Refusal {
    Refusal::new(
        Code::NotFound,
        format!("no such run: '{run}'"),
        "record_progress with a `goal` starts one, as does `continuum start`; resume with no run_id finds the newest.",
    )
}

impl Context {
    /// On a thread of its own, since calls read files and hold snapshots.
    pub async fn work<R: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let seats = if matches!(self.seat, CallerKind::Person) { &PERSONS_CALLS } else { &CALLS };
        let Ok(Ok(seat)) = timeout(self.policy.limits.store_wait, seats.acquire()).await else {
            let reason = format!("{MAX_CALLS_AT_ONCE} calls are under way, which is the limit");
            return Err(Refusal::new(
                Code::Overloaded,
                reason,
                "Nothing was recorded. Try again shortly.",
            ));
        };
        blocking::run(move || {
            let _seat = seat;
            self.store.ledger().contain_panic(|| work(&self))
        })
        .await?
    }

    /// Waits for a command that gives the agent a go-ahead. A local caller's process may end with
    /// the call, so a go-ahead that it was not told of is withdrawn first.
    pub fn wait_for_go_ahead<T>(&self, future: impl Future<Output = T>) -> T {
        let outcome = blocking::wait(future);
        if matches!(self.seat, CallerKind::Local) {
            blocking::wait(self.store.finish_withdrawals());
        }
        outcome
    }

    pub fn snapshot(&self) -> Result<Box<Snapshot>, Refusal> {
        Ok(self.store.ledger().snapshot()?)
    }

    pub fn places(&self) -> Places {
        let text = |path: std::path::PathBuf| path.into_os_string().into_string().ok();
        Places {
            base: text(self.workspace.bounds.clone()),
            user_home: std::env::home_dir().and_then(text),
        }
    }

    /// The only one whose actions the caller may see, if there is one.
    pub fn tenant(&self) -> Option<&Tenant> {
        match &self.seat {
            CallerKind::Port { caller: Some(caller), .. } => Some(&caller.tenant),
            _ => self.policy.bound_tenant.as_ref(),
        }
    }

    /// Fails unless the run exists, and is the caller's to use.
    pub fn check(&self, run: &RunId) -> Result<(), Refusal> {
        match &self.seat {
            CallerKind::Port { runs, caller: caller @ Some(_) } => {
                blocking::wait(runs.named(run, caller.as_ref(), &self.policy)).map(drop)
            }
            seat => {
                if let CallerKind::Port { runs, .. } = seat {
                    runs.check_free(run, None, &self.policy)?;
                }
                let found = self.snapshot()?.run(run)?;
                found
                    .filter(|it| it.is_for(self.tenant()))
                    .map(drop)
                    .ok_or_else(|| no_such_run(run))
            }
        }
    }

    /// The run that is named, or else the newest open one, if there is any.
    pub fn run_or_newest(&self, named: Option<RunId>) -> Result<Option<RunId>, Refusal> {
        match named {
            Some(run) => self.check(&run).map(|()| Some(run)),
            None => Ok(runs::newest(&*self.snapshot()?, self.policy.bound_tenant.as_ref())?),
        }
    }

    /// Starts the run, as the caller's, unless there is one.
    pub fn start(&self, run: &RunId, goal: String) -> Result<(), Refusal> {
        let mut owner = None;
        if let CallerKind::Port { runs, caller } = &self.seat {
            runs.check_free(run, caller.as_ref(), &self.policy)?;
            owner = caller.clone();
        }
        let opening = Opening { tenant: self.policy.bound_tenant.clone(), ..Opening::of(goal) };
        let start = StartRun {
            owner,
            origin: Origin::ExternalAgent,
            ..StartRun::by_hand(run.clone(), opening)
        };
        match self.store.run_blocking(start)? {
            Start::Reserved => Err(invalid(format!("The name '{run}' is reserved"))),
            _ => Ok(()),
        }
    }
}
