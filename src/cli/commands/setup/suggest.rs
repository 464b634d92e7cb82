//! `continuum suggest`: proposes rules for the logged requests that matched none.
//!
//! Everything that it prints to stdout is TOML or a comment, so it can be appended to a config.

use std::io;

use crate::app::home::Home;
use crate::cli::args::mcp::SuggestArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::ledger::StoreError;
use crate::model::text::counted;
use crate::policy::suggest::toml_text::lines;
use crate::policy::suggest::{Suggester, Suggestions};
use crate::store::Access;

pub fn run(home: &Home, args: &SuggestArgs, out: &mut Output) -> CliResult {
    if args.mcp.is_some() || args.mcp_server.is_some() {
        return super::suggest_tools::run(home, args, out);
    }
    let args = &args.filter;
    let config = home.config()?;
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let mut suggester = Suggester::new(&config.policy);
    require_run(&*snapshot, args.run.as_ref())?;
    for stored in snapshot.events(args.run.as_ref(), 0) {
        let (_, sealed) = stored?;
        suggester.add(&sealed.open().map_err(StoreError::from)?.fact);
    }
    let suggestions = suggester.finish();
    if out.is_json {
        out.json(&suggestions)?;
    } else {
        print(&suggestions, out)?;
    }
    Ok(Exit::Success)
}

fn print(suggestions: &Suggestions, out: &mut Output) -> io::Result<()> {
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
    for line in lines(suggestions) {
        out.line(line)?;
    }
    if *left_out > 0 {
        say(format!(
            "note: {} left out, since there were too many kinds",
            counted(*left_out, "request")
        ));
    }
    Ok(())
}
