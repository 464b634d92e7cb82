//! Notes: things that are worth logging but that no decision depends on, such as a refused request.
//! A gateway can therefore count them in memory, and write them in batches.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::{self, ListingPage, PendingListings};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::event::{Counted, Fact, Origin, RefusedRequest, ReplayPayload, Traffic};
use crate::model::ids::{ActionId, PlainName, RunId};
use crate::model::time::Timestamp;

/// Something that happened to a request. Equal notes are counted together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    Refused(RefusedRequest),
    /// A write passed without being guarded.
    Allowed(Traffic),
    /// A request matched no rule, and passed because the gateway was learning.
    Learned(Traffic),
    /// A duplicate was answered with this action's stored response.
    Replayed(ActionId),
    /// An MCP server listed its tools.
    Listed(Arc<ListingPage>),
    /// An MCP tool was called, or a skill was used.
    ToolUsed(PlainName),
}

/// Logs notes, each given with its run and how many times it happened. A note with no run goes to
/// the newest open run, or to `_system` if there is none.
pub struct RecordNotes(pub Vec<(Option<RunId>, Note, u64)>);

impl Command for RecordNotes {
    type Outcome = ();

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<()> {
        let fallback = view.newest_open_run()?.unwrap_or_else(RunId::system);
        let mut steps = HashMap::new();
        let mut listings = PendingListings::new();
        for (run, note, count) in &self.0 {
            let count = *count;
            let run = run.as_ref().unwrap_or(&fallback);
            let fact = match note {
                Note::Refused(what) => Fact::RequestRefused(Counted { what: what.clone(), count }),
                Note::Allowed(what) => Fact::WriteAllowed(Counted { what: what.clone(), count }),
                Note::Learned(what) => Fact::RequestLearned(Counted { what: what.clone(), count }),
                Note::Listed(page) => {
                    match catalog::news_of_page(run, page, &mut listings, view)? {
                        Some(fact) => fact,
                        None => continue,
                    }
                }
                Note::ToolUsed(tool) => match catalog::news_of_use(run, tool, view)? {
                    Some(fact) => fact,
                    None => continue,
                },
                Note::Replayed(id) => {
                    let Some(action) = view.action(*id)? else { continue };
                    let steps =
                        steps.entry(*id).or_insert_with(|| Steps::after(*id, Some(&action)));
                    Fact::ActionReplayed(steps.next(ReplayPayload { count }))
                }
            };
            draft.log(run, Origin::Deterministic, fact);
        }
        Ok(())
    }
}
