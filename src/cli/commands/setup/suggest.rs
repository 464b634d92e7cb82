//! `continuum suggest`. All that it prints is TOML or a comment, so it can be appended to a config.

use std::io;

use crate::app::home::{Home, require_run};
use crate::cli::args::OneRun;
use crate::cli::exit::{Exit, Outcome};
use crate::cli::output::{Out, say};
use crate::ledger::StoreError;
use crate::model::text::counted;
use crate::policy::suggest::toml_text::lines;
use crate::policy::suggest::{Suggester, Suggestions};
use crate::store::Access;

pub fn run(home: &Home, args: &OneRun, out: &mut Out) -> Outcome {
    let (config, ledger) = (home.config(false)?, home.ledger(Access::Read)?);
    let (snapshot, mut suggester) = (ledger.snapshot()?, Suggester::new(&config.policy));
    require_run(&*snapshot, args.run.as_ref())?;
    for event in snapshot.events(args.run.as_ref(), 0) {
        suggester.add(&event?.1.open().map_err(StoreError::from)?.fact);
    }
    let suggestions = suggester.finish();
    match out.is_json {
        true => out.json(&suggestions)?,
        false => print(&suggestions, out)?,
    }
    Ok(Exit::Fine)
}

fn print(suggestions: &Suggestions, out: &mut Out) -> io::Result<()> {
    let Suggestions { allow, routes, left_out, .. } = suggestions;
    if allow.is_empty() && routes.is_empty() {
        say(
            "no rules to suggest: the config speaks of every request in the log. `continuum gateway --learn` records more",
        );
    } else {
        out.line("")?;
        out.line(
            "# Suggested from what agents asked for, which is not proof that they should have it.",
        )?;
        out.line("")?;
    }
    lines(suggestions).iter().try_for_each(|line| out.line(line))?;
    if *left_out > 0 {
        say(format!(
            "note: {} left out, since there were too many kinds",
            counted(*left_out, "request")
        ));
    }
    Ok(())
}
