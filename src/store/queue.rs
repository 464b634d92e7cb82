//! A command that is queued for a backend's writer, and the result that its caller waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::oneshot;

use super::clock::ClockOffset;
use crate::ledger::{Command, Draft, StoreError, StoreResult, View};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

/// A backend's writer. It takes commands, and sooner or later finishes each one that is not
/// withdrawn.
pub trait Writer: Send + Sync {
    fn submit(&self, command: Box<dyn QueuedCommand>);

    /// Closes the backend cleanly. This is called only when no command is queued.
    fn close(self: Box<Self>) {}
}

/// A [`Command`] with the type of its outcome erased, so that different commands can share a
/// commit.
pub trait QueuedCommand: Send {
    /// See [`Command::chain`].
    fn chain(&self) -> Option<&RunId>;

    /// Whether the caller has given up on the command.
    fn is_withdrawn(&self) -> bool;

    /// Reserves the command for the writer, after which its caller can no longer withdraw it.
    /// Returns false if it was withdrawn first. The writer must call this before it writes the
    /// command's draft.
    fn reserve(&mut self) -> bool;

    /// Runs [`Command::decide`] and keeps the outcome. A command that fails gives an empty draft,
    /// so the others in its commit go ahead.
    fn decide(&mut self, view: &dyn View, now: Timestamp) -> Draft;

    /// Sends the caller the last outcome, together with the result of the commit.
    fn finish(self: Box<Self>, commit: StoreResult<ClockOffset>);
}

/// Settles the race for a queued command between the writer, which wants to commit it, and its
/// caller, which wants to withdraw it after a timeout. Whoever takes the ticket first wins.
#[derive(Clone, Default)]
pub struct CommitTicket(Arc<AtomicBool>);

impl CommitTicket {
    /// Returns true to the first caller only.
    pub fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
}

/// What became of a queued command.
pub struct CommandResult<O> {
    /// The command's last decision, if the writer reserved it. The decision's events may be stored
    /// even if `commit` is an error.
    pub decided: Option<StoreResult<O>>,
    pub commit: StoreResult<ClockOffset>,
}

impl<O> CommandResult<O> {
    /// Returns the outcome if it was both decided and committed.
    pub fn outcome(self) -> StoreResult<(O, ClockOffset)> {
        let clock_offset = self.commit?;
        let withdrawn = || Err(StoreError::Unavailable("the command was withdrawn".into()));
        Ok((self.decided.unwrap_or_else(withdrawn)?, clock_offset))
    }
}

/// Counts as one queued command until it is dropped.
struct QueueSlot(Arc<AtomicUsize>);

impl Drop for QueueSlot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Pending<C: Command> {
    command: C,
    ticket: CommitTicket,
    is_reserved: bool,
    decided: Option<StoreResult<C::Outcome>>,
    reply: oneshot::Sender<CommandResult<C::Outcome>>,
    slot: QueueSlot,
}

pub type ResultReceiver<O> = oneshot::Receiver<CommandResult<O>>;

/// Wraps a command for a [`Writer`], and counts it in `queued` until it is finished or dropped.
pub fn prepare<C: Command>(
    command: C,
    ticket: CommitTicket,
    queued: &Arc<AtomicUsize>,
) -> (Box<dyn QueuedCommand>, ResultReceiver<C::Outcome>) {
    let (reply, receiver) = oneshot::channel();
    queued.fetch_add(1, Ordering::Relaxed);
    let slot = QueueSlot(queued.clone());
    (
        Box::new(Pending { command, ticket, is_reserved: false, decided: None, reply, slot }),
        receiver,
    )
}

impl<C: Command> QueuedCommand for Pending<C> {
    fn chain(&self) -> Option<&RunId> {
        self.command.chain()
    }

    fn is_withdrawn(&self) -> bool {
        !self.is_reserved && self.ticket.0.load(Ordering::Acquire)
    }

    fn reserve(&mut self) -> bool {
        self.is_reserved = self.is_reserved || self.ticket.take();
        self.is_reserved
    }

    fn decide(&mut self, view: &dyn View, now: Timestamp) -> Draft {
        let mut draft = Draft::default();
        match self.decided.insert(self.command.decide(view, now, &mut draft)) {
            Ok(_) => draft,
            Err(_) => Draft::default(),
        }
    }

    fn finish(self: Box<Self>, commit: StoreResult<ClockOffset>) {
        drop(self.slot);
        let decided = self.decided.filter(|_| self.is_reserved);
        // Nobody listens if the caller gave up waiting.
        let _ = self.reply.send(CommandResult { decided, commit });
    }
}
