//! Tool spans from OpenTelemetry. An exporter sends a batch again when in doubt, so each is logged once.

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
    /// How many were new, and were left out because the run is closed.
    type Outcome = u64;

    fn decide(&self, view: &dyn View, _: Timestamp, draft: &mut Draft) -> StoreResult<u64> {
        let is_open = view.run(&self.run)?.is_some_and(|run| run.is_open());
        let (mut seen, mut left_out) = (HashSet::new(), 0);
        for used in &self.spans {
            let Some(span) = used.span.filter(|span| seen.insert(*span)) else { continue };
            match (view.get::<SpanRow>(&span)?, is_open) {
                (Some(_), _) => {}
                (None, true) => {
                    draft.log(&self.run, Origin::ExternalAgent, Fact::of_tool(used.clone()))
                }
                (None, false) => left_out += 1,
            }
        }
        Ok(left_out)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
