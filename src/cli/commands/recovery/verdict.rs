//! The commands that judge whether a run may resume: `resume`, `validate`, `show-contract`,
//! `confirm` and `tree`. All but `tree` give the verdict as their exit code.

use std::io::Write;

use serde_json::json;

use super::{dependency_versions, wording};
use crate::app::home::Home;
use crate::app::variables::run_or_inherited;
use crate::cli::args::recovery::{AssessArgs, ConfirmArgs, ResumeArgs, TreeArgs, WorldArgs};
use crate::cli::commands::people::webhooks;
use crate::cli::commands::plan::print_steps;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::cli::progress::StderrProgress;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::ops::operator::confirm;
use crate::ops::operator::note_repair::note_repair;
use crate::ops::recovery::assess::{
    AssessmentRequest, FamilyAssessment, MemberAssessment, VerificationDepth,
};
use crate::ops::recovery::resume_report::{ResumeReport, member_json};
use crate::recovery::cautions::near_misses;
use crate::recovery::validation::{Validity, World};
use crate::store::Access;

/// `tree` indents a descendant by at most this many levels.
const MAX_INDENT: usize = 40;

/// What a run is judged against, and how much of the log is verified first.
struct AssessOptions {
    world: World,
    depth: VerificationDepth,
}

impl AssessOptions {
    fn from_args(args: WorldArgs) -> Result<Self, CliError> {
        let WorldArgs { versions, model, tolerate_unknown, verify } = args;
        let world = World {
            env: dependency_versions(versions)?,
            model,
            pinning: None,
            tolerates_unknown: tolerate_unknown,
        };
        Ok(Self {
            world,
            depth: if verify { VerificationDepth::Whole } else { VerificationDepth::WholeIfSmall },
        })
    }
}

fn assess(home: &Home, run: &RunId, options: AssessOptions) -> Result<ResumeReport, CliError> {
    let policy = home.config()?.policy;
    let workspace = home.workspace()?;
    let database = home.database(Access::Read)?;
    let question = AssessmentRequest {
        run,
        world: &options.world,
        policy: &policy,
        workspace: &workspace,
        program: &home.program,
        depth: options.depth,
    };
    Ok(ResumeReport::new(&*database.snapshot()?, &question, &StderrProgress::on_terminal())?)
}

/// Returns the exit code for the report's mode, or 3 if the log is too damaged to be judged.
fn exit_for(report: &ResumeReport) -> Exit {
    if report.outcome.is_err() {
        return Exit::Integrity;
    }
    let (mode, ..) = report.parts();
    mode.into()
}

/// Prints the whole report, and returns its exit code.
fn print_report(report: &ResumeReport, home: &Home, out: &mut Output) -> CliResult {
    match &report.outcome {
        _ if out.is_json => out.json(&report.json())?,
        Ok(verdict) => {
            wording::verdict(out, verdict, &home.program)?;
            let misspelt = near_misses(&verdict.root.case.state, &report.world);
            wording::section(out, "Perhaps misspelt:", misspelt)?;
            wording::section(
                out,
                "Pins that have drifted, which stops nothing:",
                report.pinning_drift(),
            )?;
            if let Some(plan) = report.plan() {
                out.line("")?;
                print_steps(plan, out)?;
            }
        }
        Err(damage) => wording::damaged_log(out, damage)?,
    }
    Ok(exit_for(report))
}

pub fn resume(home: &Home, args: ResumeArgs, out: &mut Output) -> CliResult {
    let mut options = AssessOptions::from_args(args.world)?;
    options.world.pinning = args.pinning;
    let run = match run_or_inherited(args.run)? {
        Some(run) => run,
        None => newest_open_run(home)?,
    };
    let report = assess(home, &run, options)?;
    if let Ok(FamilyAssessment { root, contract, .. }) = &report.outcome
        && args.repair
        && root.mode() != Mode::Resume
        && root.case.run.is_open()
    {
        note_repair(&home.store(Access::Write)?, root.mode(), contract)?;
        say("logged this attempt at repair; run `resume` again once it is made");
    }
    let exit = print_report(&report, home, out)?;
    // The report is shown first, since a webhook can be slow.
    out.flush()?;
    webhooks::notify_of_report(home, &args.webhooks, &report);
    Ok(exit)
}

fn newest_open_run(home: &Home) -> Result<RunId, CliError> {
    let run = home.database(Access::Read)?.snapshot()?.newest_open_run()?;
    run.ok_or_else(|| CliError::usage("no run is open; `continuum start` makes one"))
}

pub fn validate(home: &Home, args: AssessArgs, out: &mut Output) -> CliResult {
    let report = assess(home, &args.run, AssessOptions::from_args(args.world)?)?;
    let checks = report.outcome.as_ref().map_or(&[][..], |verdict| &verdict.root.checks);
    if out.is_json {
        let mut json = report.json();
        json["components"] = json!(checks);
        out.json(&json)?;
        return Ok(exit_for(&report));
    }
    // The problems come last, next to the verdict.
    let (valid, others): (Vec<_>, Vec<_>) =
        checks.iter().partition(|check| check.status == Validity::Valid);
    for check in valid.iter().chain(&others) {
        let detail =
            if check.detail.is_empty() { String::new() } else { format!(": {}", check.detail) };
        out.line(format!("{:17}{}{detail}", check.status, check.name()))?;
    }
    if !checks.is_empty() {
        out.line("")?;
    }
    let (mode, contract, _) = report.parts();
    out.line(format!("{mode}: {}", contract.reason))?;
    Ok(exit_for(&report))
}

/// Prints the contract as JSON even without `--json`, since the JSON is what its hash covers.
pub fn show_contract(home: &Home, args: AssessArgs, out: &mut Output) -> CliResult {
    let report = assess(home, &args.run, AssessOptions::from_args(args.world)?)?;
    let (_, contract, _) = report.parts();
    out.json(contract)?;
    Ok(exit_for(&report))
}

pub fn confirm(home: &Home, args: ConfirmArgs, out: &mut Output) -> CliResult {
    let ConfirmArgs { assess: AssessArgs { run, world }, scope, through } = args;
    let options = AssessOptions::from_args(world)?;
    let scope = if scope.is_empty() { confirm::FULL_REVIEW.into() } else { scope };
    let names: Vec<_> = scope.iter().map(ToString::to_string).collect();
    confirm::confirm(&home.store(Access::Write)?, &run, scope, through)?;
    say(format!("confirmed: {}", names.join(", ")));
    print_report(&assess(home, &run, options)?, home, out)
}

pub fn tree(home: &Home, args: TreeArgs, out: &mut Output) -> CliResult {
    let report = assess(home, &args.assess.run, AssessOptions::from_args(args.assess.world)?)?;
    let Ok(FamilyAssessment { root, descendants, .. }) = &report.outcome else {
        return print_report(&report, home, out);
    };
    let shown = &descendants[..args.limit.unwrap_or(usize::MAX).min(descendants.len())];
    if out.is_json {
        let is_child = |descendant: &&MemberAssessment| descendant.depth == 1;
        let children: Vec<_> = shown.iter().filter(is_child).map(member_json).collect();
        let children_total = descendants.iter().filter(is_child).count();
        out.json(&json!({
            "parent": root.case.run.run_id,
            "status": root.case.run.status,
            "mode": root.mode(),
            "children_total": children_total,
            "children_hidden": children_total - children.len(),
            "children": children,
            "descendants": shown.iter().map(member_json).collect::<Vec<_>>(),
        }))?;
        return Ok(Exit::Success);
    }
    let below = shown.iter().map(|descendant| (&descendant.assessment, descendant.depth));
    for (member, depth) in [(root, 0)].into_iter().chain(below) {
        let run = &member.case.run;
        let mode = member.mode();
        // A closed run shows its mode too only if something in it still needs attention.
        let needs_nothing =
            member.case.in_doubt().count() == 0 && (depth == 0 || mode == Mode::Resume);
        let label = if run.is_open() {
            mode.to_string()
        } else if needs_nothing {
            run.status.to_string()
        } else {
            format!("{}, {mode}", run.status)
        };
        let indent = "  ".repeat(depth.min(MAX_INDENT));
        let goal = &member.case.state.goal.description;
        out.line(format!("{indent}{}  [{label}]  {goal}", run.run_id))?;
    }
    if shown.len() < descendants.len() {
        out.line(format!("and {} more", descendants.len() - shown.len()))?;
    }
    Ok(Exit::Success)
}
