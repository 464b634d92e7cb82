//! `continuum repair`.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args;
use crate::cli::exit::{Exit, Outcome};
use crate::cli::output::{Out, say};
use crate::cli::progress::Bar;
use crate::model::limits::Limits;
use crate::model::run::Trigger;
use crate::model::text::counted;
use crate::ops::recovery::checkpoint;
use crate::store::Access;
use crate::store::repair::{Repair, repair};

pub async fn run(home: &Home, args: &args::Repair, out: &mut Out) -> Outcome {
    home.check_reach()?;
    let (rebuilt, damaged_file) = match repair(&home.db, args.force, &Bar::or_lines())? {
        Repair::Rebuilt { rebuilt, damaged_file } => (rebuilt, damaged_file),
        Repair::Intact { events } => {
            out.either(
                &json!({"rebuilt": false, "events": events}),
                format!(
                    "intact: {} checked, and the ledger is open for use",
                    counted(events, "event")
                ),
            )?;
            return Ok(Exit::Fine);
        }
    };
    let store = home.store(Access::Write, &Limits::default())?;
    for run in &rebuilt.lost_states {
        let reason = "its stored state was damaged".to_owned();
        checkpoint::take(&store, run, Trigger::Manual, Some(reason))?;
    }

    let damaged_file = damaged_file.map(|path| path.to_string_lossy().into_owned());
    out.either(
        &json!({
            "rebuilt": true,
            "events": rebuilt.events,
            "mended_events": rebuilt.mended_events,
            "lost_responses": rebuilt.lost_responses,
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
    if let Some(path) = damaged_file {
        say(format!("note: the damaged file is kept as {path}; check the disk that it was on"));
    }
    Ok(Exit::Fine)
}
