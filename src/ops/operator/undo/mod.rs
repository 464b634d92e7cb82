//! Undoing a run, or one action. [`plan`] says what would be sent, and [`Undoer::undo`] sends it.

mod plan;
mod sending;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::plan::{Step, StepState, UndoTarget, digest, plan};
use super::halts;
use crate::model::halt::{HaltKind, HaltOrder, HaltTarget};
use crate::model::ids::OperatorName;
use crate::ops::recovery::{RunError, RunResult};
use crate::policy::Policy;
use crate::store::{Presence, Store, blocking};
use crate::upstream::Upstreams;

/// Sends undos with the config's credentials.
pub struct Undoer {
    pub policy: Arc<Policy>,
    pub store: Arc<Store>,
    pub upstreams: Arc<Upstreams>,
    /// Lets other processes see that this one has died, and so that its undo is in doubt.
    pub presence: Presence,
    /// The working directory of a stdio server that is started for an undo.
    pub directory: PathBuf,
}

impl Undoer {
    /// Freezes the target's run, which stays frozen. Returns the steps as they are once it is.
    pub fn freeze(
        &self,
        target: &UndoTarget,
        operator: Option<OperatorName>,
    ) -> RunResult<Vec<Step>> {
        let run = target.run(&*self.store.database().snapshot()?)?;
        let reason = Some("its effects are being undone".into());
        let order = HaltOrder { target: HaltTarget::Run(run), with: None, reason, operator };
        match halts::set_halt(&self.store, order, Some(HaltKind::Frozen)) {
            // A run that has been revoked is stopped already.
            Ok(_) | Err(RunError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        plan(&*self.store.database().snapshot()?, target, &self.policy)
    }

    /// Works through the steps, and stops at the first that is not certain to have been undone or to
    /// have no undo. `on_step` is called with each step that is reached, once that is over.
    pub fn undo(&self, steps: &mut [Step], mut on_step: impl FnMut(&Step)) -> RunResult<()> {
        let lease = self.store.database().announce(&self.presence, None)?;
        for step in steps {
            if let Some(kept) = step.kept.take().filter(|_| step.state == StepState::Ready) {
                let sent = blocking::wait(self.send(&kept, lease.id));
                step.record(sent);
            }
            on_step(step);
            if step.state.stops() {
                break;
            }
        }
        Ok(())
    }
}
