//! What a call has to work with, and which runs its caller may use.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use super::error::{AnswerError, InvalidParam};
use crate::ledger::StoreResult;
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::model::event::Origin;
use crate::model::ids::{RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::{Caller, RunOpening};
use crate::ops::agent::runs::{self, RunResolver};
use crate::ops::plans::PlanStatusInputs;
use crate::ops::recovery::RunError;
use crate::ops::recovery::restore::restore;
use crate::ops::recovery::workspace::Workspace;
use crate::ops::turns::Turns;
use crate::policy::Policy;
use crate::policy::access::call_permissions::CallAccess;
use crate::policy::keys::arguments::BaseDirectories;
use crate::recovery::state::RunState;
use crate::store::{Snapshot, Store, blocking};

/// One call that reads, such as `resume`, can keep a core busy for a good part of a second.
static READING_CALLS: LazyLock<Turns> = LazyLock::new(|| Turns::new(4, 1));
static WRITING_CALLS: LazyLock<Turns> = LazyLock::new(|| Turns::new(16, 8));
/// The dashboard has turns of its own, so that a busy agent cannot keep a person from stopping it.
static DASHBOARD_CALLS: LazyLock<Turns> = LazyLock::new(|| Turns::new(16, 16));

/// How a call arrived, which decides what its caller may use.
#[derive(Clone)]
pub enum CallerKind {
    /// Through MCP, the sidecar or a hook, in a process that has opened the ledger itself.
    Local,
    /// From a person on the dashboard.
    Person,
    /// On the gateway's port.
    Port {
        runs: Arc<RunResolver>,
        /// The agent that has logged in, if one has.
        caller: Option<Caller>,
    },
}

/// Everything that one call works with.
#[derive(Clone)]
pub struct CallContext {
    pub store: Arc<Store>,
    pub policy: Arc<Policy>,
    pub workspace: Workspace,
    /// The start of each command that a reply suggests, such as `continuum`.
    pub program: String,
    pub caller_kind: CallerKind,
}

impl CallContext {
    /// Runs `work` on a thread of its own, because calls read files and hold snapshots. If too many
    /// calls are under way for longer than `limits.store_wait`, the call is refused as overloaded.
    pub async fn run_off_thread<R: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        self.run_with_access(CallAccess::Writes, work).await
    }

    /// Does the same as [`Self::run_off_thread`], in the queue for calls with this access.
    pub(super) async fn run_with_access<R: Send + 'static>(
        self,
        access: CallAccess,
        work: impl FnOnce(&Self) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let turns = match (&self.caller_kind, access) {
            (CallerKind::Person, _) => &DASHBOARD_CALLS,
            (_, CallAccess::Reads) => &READING_CALLS,
            _ => &WRITING_CALLS,
        };
        let agent = match &self.caller_kind {
            CallerKind::Port { caller, .. } => caller.as_ref().map(|caller| &caller.agent),
            CallerKind::Local | CallerKind::Person => None,
        };
        let Some(turn) = turns.take(self.policy.sharer(agent), self.policy.limits.store_wait).await
        else {
            let advice = "Nothing was recorded. Try again shortly.";
            return Err(Refusal::new(Code::Overloaded, "too many calls are under way", advice));
        };
        blocking::run(move || {
            // The thread holds the turn, since it runs on even if the caller disconnects.
            let _turn = turn;
            self.store.database().contain_panic(|| work(&self))
        })
        .await?
    }

    /// Waits for a command that may tell the agent to proceed, such as a claim.
    ///
    /// If the wait times out and the command commits anyway, it is withdrawn in the background. A
    /// local caller's process may exit as soon as it has replied, so this waits for that too.
    pub(super) fn wait_for_go_ahead<T>(&self, command: impl Future<Output = T>) -> T {
        let outcome = blocking::wait(command);
        if self.is_local() {
            blocking::wait(self.store.finish_withdrawals());
        }
        outcome
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.caller_kind, CallerKind::Local)
    }

    pub fn plan_status_inputs(&self) -> PlanStatusInputs<'_> {
        PlanStatusInputs {
            policy: &self.policy,
            workspace: &self.workspace,
            program: &self.program,
        }
    }

    pub fn snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.store.database().snapshot()
    }

    /// Returns a run's current state.
    pub(super) fn state_of(&self, run: &RunId) -> Result<RunState, AnswerError> {
        Ok(restore(&*self.snapshot()?, run)?.state)
    }

    /// Returns the directories that `./` and `~/` stand for in a path among a call's arguments.
    pub(super) fn base_directories(&self) -> BaseDirectories {
        let text = |path: PathBuf| path.into_os_string().into_string().ok();
        BaseDirectories {
            base: text(self.workspace.bounds.clone()),
            user_home: std::env::home_dir().and_then(text),
        }
    }

    /// Returns the only tenant whose actions the caller may see, or `None` if it may see all.
    pub(super) fn tenant(&self) -> Option<&Tenant> {
        match &self.caller_kind {
            CallerKind::Port { caller: Some(caller), .. } => Some(&caller.tenant),
            _ => self.policy.bound_tenant.as_ref(),
        }
    }

    /// Checks that a run exists, and that the caller may use it.
    pub(super) fn check_run(&self, run: &RunId) -> Result<(), AnswerError> {
        match &self.caller_kind {
            CallerKind::Port { runs, caller: Some(caller) } => {
                let checked = blocking::wait(runs.check_with_pin(run, Some(caller), &self.policy));
                return checked.map(drop).map_err(AnswerError::Refused);
            }
            CallerKind::Port { runs, caller: None } => {
                runs.check_pin(run).map_err(AnswerError::Refused)?;
            }
            CallerKind::Local | CallerKind::Person => {}
        }
        match self.snapshot()?.run(run)? {
            Some(row) if row.is_for(self.tenant()) => Ok(()),
            _ => Err(RunError::NoSuchRun(run.clone()).into()),
        }
    }

    /// Returns the `named` run after checking it. Without a name, returns the newest open run, if any.
    pub(in crate::ops::agent) fn run_or_newest(
        &self,
        named: Option<RunId>,
    ) -> Result<Option<RunId>, AnswerError> {
        let Some(run) = named else {
            return Ok(runs::newest(&*self.snapshot()?, self.policy.bound_tenant.as_ref())?);
        };
        self.check_run(&run)?;
        Ok(Some(run))
    }

    /// Starts a run that belongs to the caller. If a run has that name already, nothing is changed.
    pub fn start_run(&self, run: &RunId, goal: String) -> Result<(), AnswerError> {
        let mut owner = None;
        if let CallerKind::Port { runs, caller } = &self.caller_kind {
            runs.check_may_start(run, caller.as_ref(), &self.policy)
                .map_err(AnswerError::Refused)?;
            owner = caller.clone();
        }
        let opening =
            RunOpening { tenant: self.policy.bound_tenant.clone(), ..RunOpening::of(goal) };
        let command = StartRun {
            owner,
            origin: Origin::ExternalAgent,
            ..StartRun::by_hand(run.clone(), opening)
        };
        match self.store.run_blocking(command)? {
            StartOutcome::Reserved => Err(InvalidParam::ReservedRunName(run.clone()).into()),
            _ => Ok(()),
        }
    }
}
