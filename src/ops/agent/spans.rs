//! Logging the tool spans of one export, each in its run.

use indexmap::IndexMap;

use super::calls::Context;
use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::runs::spans::RecordSpans;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::report::ToolUse;

const MAX_RUNS: usize = 100;

/// The spans that can never be logged, and why the first of them cannot.
#[derive(Default)]
pub struct Rejected {
    pub count: u64,
    pub why: String,
}

impl Rejected {
    pub fn add(&mut self, count: u64, why: &str) {
        if self.count == 0 && count > 0 {
            self.why = why.into();
        }
        self.count += count;
    }
}

/// By the run that they name, if any.
pub type Spans = IndexMap<Option<RunId>, Vec<ToolUse>>;

/// After an error some may be logged, and sending them all again is harmless.
pub fn record(
    context: &Context,
    spans: Spans,
    default_run: Option<&RunId>,
    rejected: &mut Rejected,
) -> Result<(), Refusal> {
    for (place, (named, spans)) in spans.into_iter().enumerate() {
        let found = match place < MAX_RUNS {
            true => context.run_or_newest(named.or(default_run.cloned())),
            false => Err(Refusal::bad_request(format!("one export can name {MAX_RUNS} runs"), "")),
        };
        match found {
            Ok(Some(run)) => {
                for part in spans.chunks(MAX_ACTIONS_PER_COMMAND) {
                    let command = RecordSpans { run: run.clone(), spans: part.into() };
                    let left_out = context.store.run_blocking(command)?;
                    rejected.add(left_out, &format!("the run '{run}' is closed"));
                }
            }
            Ok(None) => {
                rejected.add(spans.len() as u64, "no run is open; `continuum start` makes one")
            }
            Err(refusal) if refusal.code.is_final() => {
                rejected.add(spans.len() as u64, &refusal.reason)
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(())
}
