//! The summary that `exec` prints at the end. It goes to stderr, since stdout is the command's.

use serde_json::json;

use crate::cli::output::say;
use crate::gateway::telemetry::tally::{RefusalCount, RequestCounts};
use crate::model::ids::RunId;
use crate::model::text::{counted, printable, shell_word};
use crate::ops::actions::count_unknown;
use crate::store::Store;

/// Prints how many requests were sent, replayed and refused, and how many outcomes are unknown.
pub fn print(counts: &RequestCounts, run: &RunId, store: &Store, is_json: bool) {
    let only_run = Some(run.clone());
    let unknown = store.read_blocking(move |snapshot| count_unknown(snapshot, only_run)).ok();
    // A request that is still in flight becomes unknown as soon as this process has gone.
    let unknown = unknown.map(|count| count + counts.in_flight);
    if is_json {
        let mut summary = json!(counts);
        summary["unknown"] = json!(unknown);
        summary["run_id"] = json!(run);
        return say(summary);
    }
    let RequestCounts { sent, replayed, refused, allowed, refusals, .. } = counts;
    let in_doubt = unknown.map_or("?".into(), |count| count.to_string());
    say(printable(&format!(
        "continuum: {sent} sent, {replayed} replayed, {refused} refused, {in_doubt} unknown, {allowed} allowed (run '{run}')"
    )));
    for RefusalCount { code, reason, count } in refusals {
        say(printable(&format!("  refused {}: {reason} ({code})", counted(*count, "time"))));
    }
    if unknown != Some(0) {
        say(printable(&format!(
            "  for what is unknown, run: continuum actions {}",
            shell_word(run.as_str())
        )));
    }
}
