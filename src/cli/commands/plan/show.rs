//! `continuum plan show` and `plan export`.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::plan::ShowArgs;
use crate::cli::commands::require_run;
use crate::cli::commands::storage::attest::parse_file;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, printable_lines, say};
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::plans::status::{PlanStatus, StepState, StepStatus};
use crate::ledger::rows::{Proposal, ProposalRow};
use crate::model::ids::RunId;
use crate::model::plan::Plan;
use crate::model::text::shell_word;
use crate::ops::operator::attest::PublicKey;
use crate::ops::operator::plans::certify::is_signed_by;
use crate::ops::operator::plans::contracts::{self, History};
use crate::ops::operator::plans::judge::NoVerdict;
use crate::ops::plans::{PlanStatusInputs, ReadPlan};
use crate::store::Access;

fn read(home: &Home, run: &RunId) -> Result<(Option<ReadPlan>, Option<Proposal>), CliError> {
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    require_run(&*snapshot, Some(run))?;
    Ok((ReadPlan::governing(run, &*snapshot)?, snapshot.get::<ProposalRow>(run)?))
}

fn no_plan(run: &RunId) -> CliError {
    CliError::error(NoVerdict::NoPlan(run.clone()))
}

pub fn show(home: &Home, args: &ShowArgs, out: &mut Output) -> CliResult {
    let run = &args.run;
    let (read, proposal) = read(home, run)?;
    let needs_certified = args.mermaid || args.trusted_key.is_some();
    if args.proposal || (read.is_none() && proposal.is_some() && !needs_certified) {
        let proposal = proposal.ok_or_else(|| CliError::error("no plan waits to be certified"))?;
        return show_proposal(&proposal, run, &home.program, out);
    }
    let read = read.ok_or_else(|| no_plan(run))?;
    if let Some(path) = &args.trusted_key {
        check_signature(&read.plan, &parse_file(path, PublicKey::all_in)?)?;
    }
    let policy = &home.main_policy_or_default();
    let status = read.status(PlanStatusInputs {
        policy,
        workspace: &home.workspace()?,
        program: &home.program,
    });
    if args.mermaid {
        out.write_all(mermaid(&status).as_bytes())?;
    } else if out.is_json {
        out.json(&status)?;
    } else {
        out.line(&status.goal)?;
        let people: Vec<_> = status.certified_by.iter().map(|name| name.as_str()).collect();
        let by =
            if people.is_empty() { String::new() } else { format!(" by {}", people.join(", ")) };
        out.line(format!("certified at {}{by}, hash {}", status.certified_at, status.digest))?;
        print_steps(&status, out)?;
    }
    if proposal.is_some() {
        say("note: another plan waits to be certified; --proposal prints it");
    }
    Ok(Exit::Success)
}

/// The hash is worked out again from the steps that are enforced, and not taken from the certificate.
fn check_signature(plan: &CertifiedPlan, trusted: &[PublicKey]) -> Result<(), CliError> {
    let steps = plan.steps.iter().map(|tracked| tracked.step().clone()).collect();
    let digest = Plan { goal: plan.sealed.goal.clone(), steps }.digest();
    let signature = plan.sealed.certificate.signature.as_ref();
    let is_trusted = |key| {
        signature.is_some_and(|signature| is_signed_by(key, signature, &plan.state.run, digest))
    };
    if !trusted.iter().any(is_trusted) {
        return Err(CliError::new(Exit::Integrity, "the plan is not signed by a trusted key"));
    }
    Ok(())
}

fn show_proposal(proposal: &Proposal, run: &RunId, program: &str, out: &mut Output) -> CliResult {
    let Proposal { digest, plan, origin, votes } = proposal;
    let endorsed_by: Vec<_> = votes.iter().map(|vote| vote.operator.as_str()).collect();
    if out.is_json {
        out.json(&json!({"run_id": run, "digest": digest, "origin": origin, "endorsed_by": endorsed_by, "proposal": plan}))?;
        return Ok(Exit::Success);
    }
    writeln!(out, "{}", printable_lines(&format!("{:#}", json!(plan))))?;
    say("this plan is only proposed, and is not in force");
    if !endorsed_by.is_empty() {
        say(format!("it is endorsed by: {}", endorsed_by.join(", ")));
    }
    say(format!(
        "to certify it, run: {program} plan certify {} --proposal {digest}",
        shell_word(run.as_str())
    ));
    Ok(Exit::Success)
}

/// Prints a table of the steps, and the commands that an operator can run next.
pub fn print_steps(plan: &PlanStatus, out: &mut Output) -> io::Result<()> {
    out.line(format!("plan {}", plan.headline()))?;
    let mut list = ListPrinter::new("steps", ["STEP", "STATE", "NEEDS", "EFFECTS", "DETAIL"]);
    for step in &plan.steps {
        list.push(out, step, || cells(step))?;
    }
    list.finish(out)?;
    let mut commands = plan.steps.iter().filter_map(|step| step.next.as_ref());
    commands.try_for_each(|command| out.line(format!("next: {command}")))
}

fn cells(step: &StepStatus) -> [String; 5] {
    let needs: Vec<_> = step.needs.iter().map(|need| need.as_str()).collect();
    [
        step.id.to_string(),
        step.state.to_string(),
        needs.join(", "),
        step.effects_in_words(),
        step.detail.clone().unwrap_or_default(),
    ]
}

/// Only the steps' ids and states are drawn, since they cannot hold Mermaid's syntax.
fn mermaid(plan: &PlanStatus) -> String {
    let indexes: HashMap<_, _> =
        plan.steps.iter().enumerate().map(|(index, step)| (&step.id, index)).collect();
    let mut lines = vec!["flowchart TD".to_owned()];
    for (index, step) in plan.steps.iter().enumerate() {
        let class = match step.state {
            StepState::Passed => ":::passed",
            StepState::NeedsPerson | StepState::Stale => ":::stuck",
            StepState::Ready | StepState::Running | StepState::Checking => ":::active",
            StepState::Waiting => "",
        };
        lines.push(format!("  s{index}[\"{} ({})\"]{class}", step.id, step.state));
        let needs = step.needs.iter().filter_map(|need| indexes.get(need));
        lines.extend(needs.map(|need| format!("  s{need} --> s{index}")));
    }
    for (class, colour) in [("passed", "#dff4e7"), ("active", "#e4e9fd"), ("stuck", "#fdeecf")] {
        lines.push(format!("  classDef {class} fill:{colour},color:#191d27"));
    }
    lines.join("\n") + "\n"
}

pub fn export(home: &Home, run: &RunId, out: &mut Output) -> CliResult {
    let (read, history) = {
        let database = home.database(Access::Read)?;
        let snapshot = database.snapshot()?;
        require_run(&*snapshot, Some(run))?;
        let read = ReadPlan::governing(run, &*snapshot)?.ok_or_else(|| no_plan(run))?;
        let history = History::read(&*snapshot, &read.plan)?;
        (read, history)
    };
    let policy = &home.main_policy_or_default();
    let status = read.status(PlanStatusInputs {
        policy,
        workspace: &home.workspace()?,
        program: &home.program,
    });
    out.json(&contracts::export(&read.plan, &status, &history, policy))?;
    Ok(Exit::Success)
}
