//! Consumed authorities: once one is used up, nothing that carries it is claimed or sent, in any run.

use crate::ledger::runs::{NoSuchRun, named_or_chosen};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::authority::Consumed;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, AuthorityId, RunId};
use crate::model::time::Timestamp;

/// The first consumed authority among `texts`, leaving out those consumed for the `open` action itself.
pub fn spent_among<'a>(
    texts: impl FnOnce() -> Vec<&'a str>,
    open: Option<ActionId>,
    view: &dyn View,
) -> StoreResult<Option<Consumed>> {
    if view.has_consumed_authorities()? {
        for id in texts().into_iter().filter_map(|text| text.parse::<AuthorityId>().ok()) {
            if let Some(spent) =
                view.authority(&id)?.filter(|spent| open.is_none() || spent.via_action_id != open)
            {
                return Ok(Some(spent));
            }
        }
    }
    Ok(None)
}

pub struct Consume {
    pub authority_id: AuthorityId,
    pub run: Option<RunId>,
    pub via_action_id: Option<ActionId>,
}

impl Command for Consume {
    /// Its earlier use, if it had one.
    type Outcome = Result<Option<Consumed>, NoSuchRun>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        if let Some(earlier) = view.authority(&self.authority_id)? {
            return Ok(Ok(Some(earlier)));
        }
        Ok(named_or_chosen(self.run.as_ref(), view, now, draft)?.map(|run| {
            let (authority_id, via_action_id) = (self.authority_id.clone(), self.via_action_id);
            draft.log(
                &run,
                Origin::Human,
                Fact::AuthorityConsumed {
                    authority_id,
                    consumer_run_id: run.clone(),
                    consumed_at: now,
                    via_action_id,
                },
            );
            None
        }))
    }
}

/// What a probe found of a consumed authority. Only `valid` frees it.
pub struct Revalidate {
    /// As it was when the look began.
    pub seen: Consumed,
    pub valid: bool,
}

impl Command for Revalidate {
    /// False if it has been freed or consumed anew since.
    type Outcome = bool;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<bool> {
        let is_unchanged = view.authority(&self.seen.authority_id)?.as_ref() == Some(&self.seen);
        if is_unchanged {
            let fact = Fact::AuthorityReconciled {
                authority_id: self.seen.authority_id.clone(),
                valid: self.valid,
            };
            draft.log(&self.seen.consumer_run_id, Origin::Deterministic, fact);
        }
        Ok(is_unchanged)
    }
}
