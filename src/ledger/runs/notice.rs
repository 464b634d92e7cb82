//! Webhook notices. Whoever would send one takes it here first, so that it is sent once however
//! many gateways there are.

use std::time::Duration;

use crate::ledger::rows::{Delivery, NoticeRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::event::{Fact, Notice, Origin};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

pub struct Take {
    pub notice: Notice,
    /// How long sending may take. If its sender dies, another takes over then.
    pub lease: Duration,
    /// After this it is news again. Without it, never.
    pub repeat_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Yes,
    Sent,
    NotBefore(Timestamp),
}

impl Command for Take {
    type Outcome = Taken;

    fn decide(&self, view: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<Taken> {
        let Delivery { sent_at, busy_until, .. } =
            view.get::<NoticeRow>(&self.notice.notice_id)?.unwrap_or_default();
        if sent_at.is_some_and(|at| self.repeat_after.is_none_or(|pause| now < at.plus(pause))) {
            return Ok(Taken::Sent);
        }
        if let Some(until) = busy_until.filter(|until| now < *until) {
            return Ok(Taken::NotBefore(until));
        }
        let started =
            Fact::NotificationStarted { notice: self.notice.clone(), until: now.plus(self.lease) };
        draft.log(&RunId::system(), Origin::Deterministic, started);
        Ok(Taken::Yes)
    }
}

pub struct Finish {
    pub notice: Notice,
    pub outcome: Result<(), String>,
}

impl Command for Finish {
    type Outcome = ();

    fn decide(&self, _: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let fact = match (self.notice.clone(), self.outcome.clone()) {
            (notice, Ok(())) => Fact::NotificationSent(notice),
            (notice, Err(why)) => Fact::NotificationFailed { notice, why },
        };
        draft.log(&RunId::system(), Origin::Deterministic, fact);
        Ok(())
    }
}
