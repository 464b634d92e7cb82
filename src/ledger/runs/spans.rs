//! Logs tool calls that were reported as OpenTelemetry spans. An exporter sends a batch again if it
//! is unsure that the batch arrived, so spans that are already logged are skipped.

use std::collections::HashSet;

use crate::ledger::rows::SpanRow;
use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::event::{Fact, Origin};
use crate::model::ids::RunId;
use crate::model::report::ToolUse;
use crate::model::time::Timestamp;

pub struct RecordSpans {
    pub run: RunId,
    pub spans: Vec<ToolUse>,
}

impl Command for RecordSpans {
    /// How many new spans were left out because the run is closed.
    type Outcome = u64;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<u64> {
        let is_open = view.run(&self.run)?.is_some_and(|run| run.is_open());
        let mut seen = HashSet::new();
        let mut left_out = 0;
        for tool_use in &self.spans {
            let Some(span) = tool_use.span else { continue };
            if !seen.insert(span) || view.get::<SpanRow>(&span)?.is_some() {
                continue;
            }
            if is_open {
                draft.log(&self.run, Origin::ExternalAgent, Fact::of_tool(tool_use.clone()));
            } else {
                left_out += 1;
            }
        }
        Ok(left_out)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
