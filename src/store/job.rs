//! A command on its way to a commit, and the answer that its sender waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::oneshot;

use super::clock::ClockOffset;
use crate::ledger::{Command, Draft, StoreError, StoreResult, View};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

/// Takes jobs, and finishes each of them sooner or later.
pub trait Writer: Send + Sync {
    fn submit(&self, job: Box<dyn Job>);

    /// Called when no job is left, to let the backend close in good order.
    fn close(self: Box<Self>) {}
}

pub trait Job: Send {
    fn chain(&self) -> Option<&RunId>;

    /// Whether its sender has given up on it.
    fn is_withdrawn(&self) -> bool;

    /// Must come before its draft is written; from then on it cannot be withdrawn. False if it has been.
    fn seize(&mut self) -> bool;

    fn decide(&mut self, view: &dyn View, now: Timestamp) -> Draft;

    fn finish(self: Box<Self>, commit: StoreResult<ClockOffset>);
}

/// Decides who has a queued command: the writer, to commit it, or its sender, to withdraw it.
#[derive(Clone, Default)]
pub struct Ticket(Arc<AtomicBool>);

impl Ticket {
    pub fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
}

pub struct Finished<O> {
    /// What was last decided, if the job was seized. Its events may be stored even if `commit` failed.
    pub decided: Option<StoreResult<O>>,
    pub commit: StoreResult<ClockOffset>,
}

impl<O> Finished<O> {
    pub fn outcome(self) -> StoreResult<(O, ClockOffset)> {
        let lead = self.commit?;
        let withdrawn = || Err(StoreError::Unavailable("the command was withdrawn".into()));
        Ok((self.decided.unwrap_or_else(withdrawn)?, lead))
    }
}

/// Counts a job for as long as it lives.
struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Pending<C: Command> {
    command: C,
    ticket: Ticket,
    is_seized: bool,
    decided: Option<StoreResult<C::Outcome>>,
    reply: oneshot::Sender<Finished<C::Outcome>>,
    seat: Seat,
}

pub type Reply<O> = oneshot::Receiver<Finished<O>>;

pub fn job<C: Command>(
    command: C,
    ticket: Ticket,
    queued: &Arc<AtomicUsize>,
) -> (Box<dyn Job>, Reply<C::Outcome>) {
    let (reply, receiver) = oneshot::channel();
    queued.fetch_add(1, Ordering::Relaxed);
    let seat = Seat(queued.clone());
    (Box::new(Pending { command, ticket, is_seized: false, decided: None, reply, seat }), receiver)
}

impl<C: Command> Job for Pending<C> {
    fn chain(&self) -> Option<&RunId> {
        self.command.chain()
    }

    fn is_withdrawn(&self) -> bool {
        !self.is_seized && self.ticket.0.load(Ordering::Acquire)
    }

    fn seize(&mut self) -> bool {
        self.is_seized = self.is_seized || self.ticket.take();
        self.is_seized
    }

    fn decide(&mut self, view: &dyn View, now: Timestamp) -> Draft {
        let mut draft = Draft::default();
        match self.decided.insert(self.command.decide(view, now, &mut draft)) {
            Ok(_) => draft,
            Err(_) => Draft::default(),
        }
    }

    fn finish(self: Box<Self>, commit: StoreResult<ClockOffset>) {
        drop(self.seat);
        let decided = self.decided.filter(|_| self.is_seized);
        // Nobody listens if the sender gave up waiting.
        let _ = self.reply.send(Finished { decided, commit });
    }
}
