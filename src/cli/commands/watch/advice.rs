//! `continuum advice`: lists a run's advisories and what it has left undone. It delivers nothing.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::watch::AdviceArgs;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::Output;
use crate::model::text::shell_word;
use crate::ops::watch::report::{self, AdvisoryJson, Forgotten, WatchState, WatchStatus};
use crate::store::Access;

/// The most items of one list that are printed without `--json`.
const MAX_LISTED: usize = 20;

pub fn run(home: &Home, args: &AdviceArgs, out: &mut Output) -> CliResult {
    let run = &args.run;
    let mut config = home.config()?;
    config.show_warnings();
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let forgotten = Forgotten::of(&*snapshot, run, &config.policy, &home.project())?;
    let status = WatchStatus::of(&*snapshot, run, &config.policy)?;
    let show = if args.judge_notes { AdvisoryJson::with_judge_note } else { AdvisoryJson::new };
    let advisories: Vec<_> =
        report::advisories(&*snapshot, run, 0)?.into_iter().map(show).collect();
    if out.is_json {
        out.json(&json!({"run_id": run, "watcher": status, "advisories": advisories, "forgotten": forgotten}))?;
        return Ok(Exit::Success);
    }

    out.line(status.sentence())?;
    match status.state {
        WatchState::Unwatched | WatchState::Unjudged => {
            out.line(format!(
                "  to look at them, run: {} watch {} --once",
                home.program,
                shell_word(run.as_str())
            ))?;
        }
        WatchState::Watching | WatchState::Current if advisories.is_empty() => {
            out.line("no advisories")?
        }
        WatchState::Watching | WatchState::Current | WatchState::Faulted => {}
    }
    for listed in &advisories {
        out.line(format!("{}  {}", listed.raised_at, listed.line()))?;
        if let Some(note) = &listed.advisory.judge_note {
            out.line(format!("  the judge's note: {note}"))?;
        }
        if let Some(receipt) = listed.receipt {
            out.line(format!("  given to the agent at {}", receipt.taken_at))?;
        }
    }
    for (title, items) in forgotten.in_words() {
        out.line(format!("{title}:"))?;
        for item in items.iter().take(MAX_LISTED) {
            out.line(format!("  {item}"))?;
        }
        if items.len() > MAX_LISTED {
            out.line(format!("  and {} more, which --json lists", items.len() - MAX_LISTED))?;
        }
    }
    Ok(Exit::Success)
}
