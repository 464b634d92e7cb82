//! Delivering webhook notices. A process reserves a notice here before it sends it, so that the
//! notice is sent once however many gateways there are.

use std::time::Duration;

use crate::ledger::rows::{Delivery, NoticeRow};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::digest::Digest;
use crate::model::event::{EndpointPause, Fact, Notice, Origin};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

/// Reserves a notice for this process to send.
pub struct ReserveNotice {
    pub notice: Notice,
    pub endpoint_id: Digest,
    /// How long the reservation lasts. If the sender dies, another process takes over after this
    /// time.
    pub lease: Duration,
    /// How long after its delivery the notice may be sent again. With `None`, it never is.
    pub repeat_after: Option<Duration>,
}

/// Whether this process may send a notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoticeReservation {
    /// The process may send the notice, which was last delivered at this time.
    Yes(Option<Timestamp>),
    /// The notice has already been delivered.
    Sent,
    /// Another process is sending the notice, or it has failed and waits. Ask again at this time.
    NotBefore(Timestamp),
}

impl Command for ReserveNotice {
    type Outcome = NoticeReservation;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<NoticeReservation> {
        let Delivery { sent_at, busy_until, .. } =
            view.get::<NoticeRow>(&self.notice.notice_id)?.unwrap_or_default();
        if sent_at.is_some_and(|at| self.repeat_after.is_none_or(|pause| now < at.plus(pause))) {
            return Ok(NoticeReservation::Sent);
        }
        let paused_until = view.get::<NoticeRow>(&self.endpoint_id)?.and_then(|row| row.busy_until);
        if let Some(until) = busy_until.max(paused_until).filter(|until| now < *until) {
            return Ok(NoticeReservation::NotBefore(until));
        }
        let started =
            Fact::NotificationStarted { notice: self.notice.clone(), until: now.plus(self.lease) };
        draft.log(&RunId::system(), Origin::Deterministic, started);
        Ok(NoticeReservation::Yes(sent_at))
    }
}

/// Records whether a reserved notice was delivered.
pub struct FinishNotice {
    pub notice: Notice,
    /// The error's text is stored in the log.
    pub outcome: Result<(), String>,
    pub endpoint_id: Digest,
    /// How long the endpoint has asked to be left alone, in refusing the notice.
    pub pause: Option<Duration>,
}

impl Command for FinishNotice {
    type Outcome = ();

    fn decide(&self, _: &dyn View, now: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let endpoint_id = self.endpoint_id;
        let pause = self.pause.map(|pause| EndpointPause { endpoint_id, until: now.plus(pause) });
        let fact = match (self.notice.clone(), self.outcome.clone()) {
            (notice, Ok(())) => Fact::NotificationSent(notice),
            (notice, Err(why)) => Fact::NotificationFailed { notice, why, pause },
        };
        draft.log(&RunId::system(), Origin::Deterministic, fact);
        Ok(())
    }
}
