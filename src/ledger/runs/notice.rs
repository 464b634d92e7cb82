//! Webhook notices. Whoever would send one takes it here first, so that it is sent once however
//! many gateways there are.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::apply::Change;
use crate::ledger::{Command, Draft, StoreResult, View, memo};
use crate::model::event::{Event, Fact, Notice, Origin};
use crate::model::ids::RunId;
use crate::model::time::Timestamp;

const FIRST_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Row {
    sent_at: Option<Timestamp>,
    /// Someone is sending it, or it has failed and waits.
    busy_until: Option<Timestamp>,
    failures: u32,
}

fn memo_name(notice: &Notice) -> String {
    format!("notice/{}", notice.notice_id)
}

fn row(notice: &Notice, view: &dyn View) -> StoreResult<Row> {
    Ok(memo::recall(&memo_name(notice), view)?.unwrap_or_default())
}

pub fn rows(event: &Event, view: &dyn View) -> StoreResult<Vec<Change>> {
    let (notice, row) = match &event.fact {
        Fact::NotificationStarted { notice, until } => {
            (notice, Row { busy_until: Some(*until), ..row(notice, view)? })
        }
        Fact::NotificationSent(notice) => {
            (notice, Row { sent_at: Some(event.timestamp), ..Row::default() })
        }
        Fact::NotificationFailed { notice, .. } => {
            let Row { sent_at, failures, .. } = row(notice, view)?;
            let pause = (FIRST_PAUSE * 2_u32.pow(failures.min(8))).min(MAX_PAUSE);
            (
                notice,
                Row {
                    sent_at,
                    busy_until: Some(event.timestamp.plus(pause)),
                    failures: failures.saturating_add(1),
                },
            )
        }
        _ => return Ok(Vec::new()),
    };
    Ok(vec![memo::keep(memo_name(notice), &row)])
}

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
        let Row { sent_at, busy_until, .. } = row(&self.notice, view)?;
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
