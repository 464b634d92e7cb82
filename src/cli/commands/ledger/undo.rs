//! `continuum undo`: shows what would reverse a run's effects and, with `--yes`, sends it.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::UndoArgs;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::model::text::{printable, shell_word};
use crate::ops::operator::report;
use crate::ops::operator::undo::{self, Step, StepState};
use crate::store::Access;

pub fn run(home: &Home, args: &UndoArgs, out: &mut Output) -> CliResult {
    let access = if args.yes { Access::Write } else { Access::Read };
    let mut config = home.config()?;
    config.show_warnings();
    config.fill_readable_secrets();
    let (run, mut steps, pruned_until) = {
        let database = home.database(access)?;
        let snapshot = database.snapshot()?;
        let run = args.target.run(&*snapshot)?;
        let pruned_until = report::pruned_until(&*snapshot, &run)?;
        (run, undo::plan(&*snapshot, &args.target, &config.policy)?, pruned_until)
    };
    if let Some(until) = pruned_until {
        say(format!("note: {}", report::pruning_note(until)));
    }
    if args.yes {
        let undoer = home.undoer(Arc::new(home.store_for(access, &config.policy)?))?;
        steps = undoer.freeze(&args.target, None)?;
        let word = printable(&shell_word(run.as_str())).into_owned();
        say(format!("the run is frozen, and stays so until `{} thaw {word}`", home.program));
        // An undo that has begun goes on even if nobody reads its progress.
        undoer.undo(&mut steps, |step| drop(print_step(step, out)))?;
    } else {
        for step in &steps {
            print_step(step, out)?;
        }
    }

    let count = |state| steps.iter().filter(|step| step.state == state).count();
    let [ready, undone, no_undo] =
        [StepState::Ready, StepState::Undone, StepState::NoUndo].map(count);
    let stop = steps.iter().find(|step| step.state.stops());
    let mut summary = format!("{undone} undone, {ready} to undo, {no_undo} that cannot be undone");
    if stop.is_some() {
        summary += &format!(", {} held up", count(StepState::Failed) + count(StepState::InDoubt));
    }
    out.json_or_line(
        &json!({"run_id": run, "acted": args.yes, "effects": steps, "pruned_until": pruned_until}),
        summary,
    )?;
    out.flush()?;
    match stop {
        Some(step) => say(format!(
            "an undo stops at {}, and leaves the older effects; deal with it, and run this again",
            step.effect.action_id
        )),
        None if ready > 0 => say("nothing was sent; add --yes to freeze the run and send these"),
        None => {}
    }
    Ok(match stop.map(|step| step.state).filter(|_| args.yes) {
        Some(StepState::InDoubt) => Exit::Wait,
        Some(_) => Exit::Error,
        None => Exit::Success,
    })
}

fn print_step(step: &Step, out: &mut Output) -> io::Result<()> {
    if out.is_json {
        return Ok(());
    }
    let Step { effect, state, detail, next, .. } = step;
    let title = format!(
        "{:12}{} '{}' {}",
        state.label(),
        effect.action_type,
        effect.short_key(),
        effect.details()
    );
    out.line(title.trim_end())?;
    out.line(format!("{:12}{detail}", ""))?;
    let lead = match state {
        StepState::InDoubt => "look at the upstream, then",
        _ => "only if you undo it by other means",
    };
    for command in next {
        out.line(format!("{:12}{lead}: {command}", ""))?;
    }
    out.flush()
}
