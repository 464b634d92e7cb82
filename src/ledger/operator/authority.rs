//! Single-use authorities, such as an approval's token. Once an authority is consumed, no claim or
//! request that contains its id is let through, in any run.

use crate::ledger::runs::{NoSuchRun, named_or_chosen};
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::authority::ConsumedAuthority;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, AuthorityId, RunId};
use crate::model::time::Timestamp;

/// Returns the first consumed authority whose id is one of `texts`. An authority that was consumed
/// for the action `open` is skipped, since that action may still use it. `texts` is called only if
/// some authority is consumed, which spares most requests the work.
pub fn consumed_among<'a>(
    texts: impl FnOnce() -> Vec<&'a str>,
    open: Option<ActionId>,
    view: &dyn View,
) -> StoreResult<Option<ConsumedAuthority>> {
    if !view.has_consumed_authorities()? {
        return Ok(None);
    }
    for id in texts().into_iter().filter_map(|text| text.parse::<AuthorityId>().ok()) {
        let Some(consumed) = view.authority(&id)? else { continue };
        if open.is_none() || consumed.via_action_id != open {
            return Ok(Some(consumed));
        }
    }
    Ok(None)
}

/// Marks an authority as used up.
pub struct ConsumeAuthority {
    pub authority_id: AuthorityId,
    /// The run that used the authority. Without one, the newest open run is chosen.
    pub run: Option<RunId>,
    /// The action that the authority was used for, which it does not block.
    pub via_action_id: Option<ActionId>,
}

impl Command for ConsumeAuthority {
    /// The authority's earlier use if it was already consumed, in which case nothing is written.
    type Outcome = Result<Option<ConsumedAuthority>, NoSuchRun>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        if let Some(earlier) = view.authority(&self.authority_id)? {
            return Ok(Ok(Some(earlier)));
        }
        let run = match named_or_chosen(self.run.as_ref(), view, now, draft)? {
            Ok(run) => run,
            Err(missing) => return Ok(Err(missing)),
        };
        let fact = Fact::AuthorityConsumed {
            authority_id: self.authority_id.clone(),
            consumer_run_id: run.clone(),
            consumed_at: now,
            via_action_id: self.via_action_id,
        };
        draft.log(&run, Origin::Human, fact);
        Ok(Ok(None))
    }
}

/// Records what a probe found out about a consumed authority. If it is still `valid`, it is freed.
pub struct RevalidateAuthority {
    /// The authority's row as it was when the probe began.
    pub seen: ConsumedAuthority,
    pub valid: bool,
}

impl Command for RevalidateAuthority {
    /// False if the authority was freed or consumed again since the probe began. Nothing is written
    /// then.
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
