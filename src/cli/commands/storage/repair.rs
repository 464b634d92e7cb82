//! `continuum repair`: rebuilds a damaged ledger from its log, and says what could not be kept.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::RepairArgs;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::cli::progress::StderrProgress;
use crate::model::run::Trigger;
use crate::model::text::counted;
use crate::ops::recovery::checkpoint;
use crate::store::Access;
use crate::store::repair::{RepairOutcome, repair};

pub fn run(home: &Home, args: &RepairArgs, out: &mut Output) -> CliResult {
    home.check_not_isolated()?;
    let (rebuilt, damaged_file) =
        match repair(&home.db, args.force, &StderrProgress::bar_or_lines())? {
            RepairOutcome::Rebuilt { rebuilt, damaged_file } => (rebuilt, damaged_file),
            RepairOutcome::Intact { events } => {
                out.json_or_line(
                    &json!({"rebuilt": false, "events": events}),
                    format!(
                        "intact: {} checked, and the ledger is open for use",
                        counted(events, "event")
                    ),
                )?;
                return Ok(Exit::Success);
            }
        };
    // A run whose checkpoint was damaged gets a new one, made from its log.
    let store = home.store(Access::Write)?;
    for run in &rebuilt.lost_states {
        let reason = "its stored state was damaged".to_owned();
        checkpoint::take(&store, run, Trigger::Manual, Some(reason))?;
    }

    let damaged_file = damaged_file.map(|path| path.to_string_lossy().into_owned());
    out.json_or_line(
        &json!({
            "rebuilt": true,
            "events": rebuilt.events,
            "mended_events": rebuilt.mended_events,
            "lost_responses": rebuilt.lost_responses,
            "lost_recordings": rebuilt.lost_recordings.len(),
            "lost_attachments": rebuilt.lost_attachments.len(),
            "new_checkpoints": rebuilt.lost_states,
            "damaged_file": damaged_file,
        }),
        format!("rebuilt the ledger from {}, and checked it", counted(rebuilt.events, "event")),
    )?;
    if rebuilt.mended_events > 0 {
        say(format!(
            "note: a flipped bit was put right in {}",
            counted(rebuilt.mended_events, "event")
        ));
    }
    if !rebuilt.lost_responses.is_empty() {
        let lost = counted(rebuilt.lost_responses.len() as u64, "stored response");
        say(format!(
            "note: {lost} could not be kept; those keys stay taken, and a duplicate is refused instead of replayed"
        ));
    }
    if !rebuilt.lost_recordings.is_empty() {
        let lost = counted(rebuilt.lost_recordings.len() as u64, "recording");
        say(format!("note: {lost} could not be kept; the next launch makes those calls again"));
    }
    if !rebuilt.lost_attachments.is_empty() {
        let lost = counted(rebuilt.lost_attachments.len() as u64, "attachment");
        say(format!(
            "note: {lost} could not be kept; those effects lack their `show` fields or their undo"
        ));
    }
    if let Some(path) = damaged_file {
        say(format!("note: the damaged file is kept as {path}; check the disk that it was on"));
    }
    Ok(Exit::Success)
}
