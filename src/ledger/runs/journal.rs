//! What is worth logging but decides nothing, so it can be counted and written in batches.

use std::collections::HashMap;

use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::event::{Counted, Fact, Origin, Refused, Replayed, Traffic};
use crate::model::ids::{ActionId, RunId};
use crate::model::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    Refused(Refused),
    Allowed(Traffic),
    Learned(Traffic),
    Replayed(ActionId),
}

/// Notes with their runs and counts. One with no run goes to the newest open run, or `_system`.
pub struct RecordNotes(pub Vec<(Option<RunId>, Note, u64)>);

impl Command for RecordNotes {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let elsewhere = view.newest_open_run()?.unwrap_or_else(RunId::system);
        let mut steps = HashMap::new();
        for (run, note, count) in &self.0 {
            let count = *count;
            let fact = match note {
                Note::Refused(what) => Fact::RequestRefused(Counted { what: what.clone(), count }),
                Note::Allowed(what) => Fact::WriteAllowed(Counted { what: what.clone(), count }),
                Note::Learned(what) => Fact::RequestLearned(Counted { what: what.clone(), count }),
                Note::Replayed(id) => {
                    let Some(action) = view.action(*id)? else { continue };
                    let steps =
                        steps.entry(*id).or_insert_with(|| Steps::after(*id, Some(&action)));
                    Fact::ActionReplayed(steps.next(Replayed { count }))
                }
            };
            draft.log(run.as_ref().unwrap_or(&elsewhere), Origin::Deterministic, fact);
        }
        Ok(())
    }
}
