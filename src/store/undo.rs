//! Takes back a permission that may be in the log although the caller who asked for it got an
//! error.
//!
//! A commit can land after its caller has timed out, or land and still report a failure. Nothing
//! was performed in either case, so the permission must not be left to become an unknown outcome.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::clock::ClockOffset;
use super::queue::{CommandResult, CommitTicket};
use super::{AccessError, MAX_SETTLE_TIME, SETTLE_RETRY_PAUSE, Store, Unanswered};
use crate::ledger::Command;
use crate::ledger::actions::withdraw::Withdraw;

/// The longest that a process which is about to end waits for its withdrawals.
const MAX_FINAL_WAIT: Duration = Duration::from_secs(20);

impl Store {
    /// Runs a command that lets an agent perform an effect by itself. If the caller gets an error
    /// after the command was decided, the `withdrawal` for its outcome runs once the store allows.
    pub async fn run_or_withdraw<C: Command>(
        self: &Arc<Self>,
        command: C,
        withdrawal: impl FnOnce(C::Outcome) -> Option<Withdraw> + Send + 'static,
    ) -> Result<C::Outcome, AccessError> {
        // A retry must not overtake the withdrawal of the claim that it repeats.
        if timeout(self.wait, self.all_undone()).await.is_err() {
            return Err(self.busy().await);
        }
        let undo = |store: Arc<Self>, outcome| async move {
            if let Some(command) = withdrawal(outcome) {
                drop(timeout(MAX_SETTLE_TIME, store.keep_withdrawing(command)).await);
            }
        };
        Ok(self.run_or_undo(command, undo).await?.0)
    }

    /// Waits for the withdrawals that are under way, which would be lost if the process ended now.
    pub async fn finish_withdrawals(&self) {
        drop(timeout(MAX_FINAL_WAIT, self.all_undone()).await);
    }

    /// Runs `command`. If that fails after an outcome was decided, `undo` gets the outcome in a
    /// task of its own.
    pub(super) async fn run_or_undo<C: Command, U: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        command: C,
        undo: impl FnOnce(Arc<Self>, C::Outcome) -> U + Send + 'static,
    ) -> Result<(C::Outcome, ClockOffset), AccessError> {
        let (error, decided) = match self.submit_and_wait(command).await {
            Ok(CommandResult { commit: Err(error), decided: decided @ Some(Ok(_)) }) => {
                (error.into(), ready(decided).boxed())
            }
            Ok(result) => return Ok(result.outcome()?),
            Err(Unanswered { error, late_reply: Some(late) }) => {
                (error, async { late.await.ok()?.decided }.boxed())
            }
            Err(Unanswered { error, late_reply: None }) => return Err(error),
        };
        if *self.undoing.borrow() < self.max_queued {
            self.undoing.send_modify(|count| *count += 1);
            let store = self.clone();
            tokio::spawn(async move {
                if let Some(Ok(outcome)) = decided.await {
                    undo(store.clone(), outcome).await;
                }
                store.undoing.send_modify(|count| *count -= 1);
            });
        }
        Err(error)
    }

    async fn all_undone(&self) {
        drop(self.undoing.subscribe().wait_for(|count| *count == 0).await);
    }

    /// Retries the withdrawal until it is committed, or until only an operator can fix the ledger.
    async fn keep_withdrawing(&self, command: Withdraw) {
        while let Ok(result) = self.submit(command.clone(), CommitTicket::default()).await {
            match result.outcome() {
                Err(error) if !error.needs_operator() => sleep(SETTLE_RETRY_PAUSE).await,
                _ => return,
            }
        }
    }
}
