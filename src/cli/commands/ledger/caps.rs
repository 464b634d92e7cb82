//! `continuum caps`: shows how much of each cap is used.

use crate::app::home::Home;
use crate::cli::args::RunFilterArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{ListPrinter, Output};
use crate::ledger::caps::root_of;
use crate::model::amount::Amount;
use crate::model::cap::Per;
use crate::ops::caps::{self, CapUse};
use crate::store::Access;

pub fn run(home: &Home, args: &RunFilterArgs, out: &mut Output) -> CliResult {
    let mut config = home.config()?;
    config.show_warnings();
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    require_run(&*snapshot, args.run.as_ref())?;
    let root = args.run.as_ref().map(|run| root_of(run, &*snapshot)).transpose()?;
    let is_other_runs = |found: &CapUse| {
        let holders = found.total.holder.as_deref().zip(root.as_ref());
        found.total.per == Per::Run && holders.is_some_and(|(holder, root)| holder != root.as_str())
    };

    let mut list =
        ListPrinter::new("caps", ["CAP", "FOR", "USED", "LEFT", "MAX", "WINDOW", "MORE AT"]);
    for found in caps::list(&*snapshot, &config.policy)?.into_iter().flatten() {
        if !is_other_runs(&found) {
            list.push(out, &found, || cells(&found))?;
        }
    }
    list.finish(out)?;
    Ok(Exit::Success)
}

fn cells(found: &CapUse) -> [String; 7] {
    let is_unused = found.used == Amount::ZERO && found.total.per != Per::All;
    [
        found.total.cap.to_string(),
        if is_unused { format!("each {}", found.total.per) } else { found.total.describe_holder() },
        format!("{} ({:.0}%)", found.used, (found.share() * 100.0).floor()),
        found.left.to_string(),
        found.max.to_string(),
        found.window.clone().unwrap_or("-".into()),
        found.more_at.map_or("-".into(), |time| time.to_string()),
    ]
}
