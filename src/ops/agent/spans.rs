//! Logging the tool spans of one OpenTelemetry export, each in its run.

use indexmap::IndexMap;

use super::calls::CallContext;
use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::runs::spans::RecordSpans;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::report::ToolUse;

const MAX_RUNS_PER_EXPORT: usize = 100;

/// The spans of an export that can never be logged, which the exporter should not send again.
#[derive(Default)]
pub struct RejectedSpans {
    pub count: u64,
    /// The reason why the first of them was rejected.
    pub reason: String,
}

impl RejectedSpans {
    /// Counts more rejected spans. Only the first reason is kept.
    pub fn add(&mut self, count: u64, reason: &str) {
        if self.count == 0 && count > 0 {
            self.reason = reason.into();
        }
        self.count += count;
    }
}

/// An export's tool spans, grouped by the run that they name. The key `None` has those that name none.
pub type SpansByRun = IndexMap<Option<RunId>, Vec<ToolUse>>;

/// Logs the spans, and adds those that cannot be logged to `rejected`. Spans that name no run go to
/// `default_run`, or else to the newest open run.
///
/// An error means that the export should be sent again. Some of its spans may have been logged, but
/// no span is logged twice.
pub fn record(
    context: &CallContext,
    spans: SpansByRun,
    default_run: Option<&RunId>,
    rejected: &mut RejectedSpans,
) -> Result<(), Refusal> {
    for (index, (named_run, spans)) in spans.into_iter().enumerate() {
        let count = spans.len() as u64;
        if index >= MAX_RUNS_PER_EXPORT {
            rejected.add(count, &format!("one export can name {MAX_RUNS_PER_EXPORT} runs"));
            continue;
        }
        match context.run_or_newest(named_run.or(default_run.cloned())).map_err(Refusal::from) {
            Ok(Some(run)) => {
                for batch in spans.chunks(MAX_ACTIONS_PER_COMMAND) {
                    let command = RecordSpans { run: run.clone(), spans: batch.into() };
                    let left_out = context.store.run_blocking(command)?;
                    rejected.add(left_out, &format!("the run '{run}' is closed"));
                }
            }
            Ok(None) => rejected.add(count, "no run is open; `continuum start` makes one"),
            Err(refusal) if refusal.code.is_final() => rejected.add(count, &refusal.reason),
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(())
}
