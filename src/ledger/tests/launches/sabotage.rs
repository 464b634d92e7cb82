//! Removes a rule of the ledger, by hiding or bending the facts that the rule depends on.

use super::promises::RemovedRule::*;
use super::world::{Simulation, run};
use crate::ledger::apply::Change;
use crate::ledger::launches::dropping;
use crate::ledger::rows::{Hit, LaunchesRow, RepeatAnswerRow};
use crate::model::event::Fact;

impl Simulation<'_> {
    /// Edits an event before it is written. Returns false if it is left out altogether.
    pub fn censor(&self, fact: &mut Fact) -> bool {
        let Some(removed) = self.removed else { return true };
        match (removed, fact) {
            (CountOfReplies, Fact::ReplyRecorded(recorded)) => recorded.given = false,
            (BranchesVoidTheProof, Fact::ReplyRecorded(recorded)) => recorded.parallel = false,
            (DivergenceIsLogged, Fact::LaunchWentLive(live)) => live.unused = 0,
            (OlderRecordingsAreKept, Fact::RecordingsDropped(dropped)) => dropped.first = 0,
            (PossibleRepeatsAreHeld, Fact::ActionDispatched(step)) => step.change.launched = None,
            (SameAsCountsAsRepeat, Fact::EffectRepeated { action_id, .. }) => {
                let answers = self.view().list_group::<RepeatAnswerRow, _, _>(&run()).unwrap();
                return answers.iter().all(|answer| answer.same_as != Some(*action_id));
            }
            (ReadsStopWhenLive, Fact::LaunchWentLive(_))
            | (StuckRecordingsAreDropped, Fact::RecordingsDropped(_))
            | (RepeatEndsCounting, Fact::EffectRepeated { .. }) => return false,
            _ => {}
        }
        true
    }

    /// Replaces the hits by which a checkpoint is placed with none, or with those of a looser rule.
    pub fn blur_hits(&mut self) {
        let Some(
            removed @ (CheckpointEndsCounting | OnlyHitsOnSendersRecordings | NoHitMeansAllCount),
        ) = self.removed
        else {
            return;
        };
        let Some(mut all) = self.view().get::<LaunchesRow>(&run()).unwrap() else { return };
        let newest = dropping::list(&run(), self.view()).unwrap().pop().map(|recording| Hit {
            effects_before: recording.recorded.effects_before,
            recording: recording.number,
        });
        for launch in &mut all.running {
            let for_all = match removed {
                OnlyHitsOnSendersRecordings => launch.oldest_hits.values().min().copied(),
                NoHitMeansAllCount if launch.replays > 0 => continue,
                NoHitMeansAllCount => newest,
                _ => None,
            };
            let senders = 1..launch.number();
            launch.oldest_hits = senders.filter_map(|sender| Some((sender, for_all?))).collect();
        }
        self.rows.change(Change::put::<LaunchesRow>(&run(), all));
    }
}
