//! `continuum report`: tells what a run did.

use crate::app::home::Home;
use crate::cli::args::ReportArgs;
use crate::cli::commands::plan::print_steps;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::ops::operator::report::{self, ReportedEffect};
use crate::ops::plans::PlanStatusInputs;
use crate::store::Access;

pub fn run(home: &Home, args: &ReportArgs, out: &mut Output) -> CliResult {
    let report = {
        let database = home.database(Access::Read)?;
        let snapshot = database.snapshot()?;
        require_run(&*snapshot, Some(&args.run))?;
        let policy = &home.main_policy_or_default();
        let inputs =
            PlanStatusInputs { policy, workspace: &home.workspace()?, program: &home.program };
        report::of_run(&*snapshot, &args.run, inputs)?
    };
    if out.is_json {
        out.json(&report)?;
        return Ok(Exit::Success);
    }
    if let Some(until) = report.pruned_until {
        say(format!("note: {}", report::pruning_note(until)));
    }
    let mut list =
        ListPrinter::new("effects", ["TIME", "TYPE", "KEY", "STATUS", "RECEIPT", "DETAILS"]);
    for effect in &report.effects {
        list.push(out, effect, || cells(effect))?;
    }
    list.finish(out)?;
    for (index, total) in report.totals.iter().enumerate() {
        if index == 0 {
            out.line("")?;
        }
        out.line(format!("{}: {}", total.label(), total.describe()))?;
    }
    if let Some(plan) = &report.plan {
        out.line("")?;
        print_steps(plan, out)?;
    }
    Ok(Exit::Success)
}

fn cells(effect: &ReportedEffect) -> [String; 6] {
    [
        effect.time.to_string(),
        effect.action_type.to_string(),
        effect.short_key().into(),
        effect.status.to_string(),
        effect.external_id.clone().unwrap_or_default(),
        effect.details(),
    ]
}
