//! Prints the verdict of `resume` and `confirm` as text for a person.

use std::fmt::Display;
use std::io;

use crate::cli::output::Output;
use crate::ledger::refusals::verdict_commands;
use crate::model::report::Mode;
use crate::model::text::counted;
use crate::ops::recovery::assess::{DamagedLog, FamilyAssessment};

/// A section shows this many lines, and then only says how many more there are.
const MAX_LINES: usize = 20;

/// Prints a title with indented lines under it, or nothing if there are no lines.
pub fn section(
    out: &mut Output,
    title: &str,
    lines: impl IntoIterator<Item: Display>,
) -> io::Result<()> {
    let mut lines = lines.into_iter().peekable();
    if lines.peek().is_some() {
        out.line("")?;
        out.line(title)?;
    }
    for line in lines.by_ref().take(MAX_LINES) {
        out.line(format!("  {line}"))?;
    }
    match lines.count() {
        0 => Ok(()),
        more => out.line(format!("  and {more} more, which --json lists")),
    }
}

/// Prints what to do about a run whose log is too damaged to be judged.
pub fn damaged_log(out: &mut Output, damage: &DamagedLog) -> io::Result<()> {
    out.line(format!("{}: {}", damage.repair.mode, damage.repair.reason))?;
    section(out, "For a person:", &damage.contract.human_steps)
}

/// Prints whether the run may resume, and what must be done first. `program` starts each command
/// that is suggested.
pub fn verdict(out: &mut Output, verdict: &FamilyAssessment, program: &str) -> io::Result<()> {
    let FamilyAssessment { contract, root, descendants, integrity } = verdict;
    let state = &root.case.state;
    let events = counted(integrity.events, "event");
    out.line(format!("{}: {}", root.mode(), contract.reason))?;
    out.line("")?;
    out.line(format!("run       {}: {}", contract.run_id, state.goal.description))?;
    out.line(format!("progress  {}", state.progress))?;
    out.line(if integrity.whole_ledger {
        format!("log       intact, in all {events} of the ledger")
    } else {
        format!(
            "log       intact, in the checkpoint and the newest {events}; --verify checks the rest"
        )
    })?;

    let repairs = root.repairs.iter().map(|repair| format!("{}: {}", repair.kind, repair.reason));
    section(out, "To repair, in order:", repairs)?;
    let is_left_to_agent = root
        .repairs
        .iter()
        .any(|repair| repair.mode == Mode::RepairAndResume && repair.command.is_none());
    if is_left_to_agent {
        out.line("  What is stale is the agent's to work out again and `record` whole, citations and all, or to retract.")?;
    }
    let mut descendant_repairs = Vec::new();
    for descendant in descendants {
        let run = &descendant.assessment.case.run.run_id;
        for repair in &descendant.assessment.repairs {
            // A repair that only points at a child would repeat that child's own line.
            if !repair.target.starts_with("child:") {
                descendant_repairs.push(format!("{run}: {}", repair.reason));
            }
        }
    }
    section(out, "In its descendants:", descendant_repairs)?;

    let unsent =
        contract.unsent_claims.iter().map(|claim| format!("{} '{}'", claim.action_type, claim.key));
    section(out, "Claimed and never sent, so safe to send:", unsent)?;
    section(
        out,
        "From earlier attempts:",
        contract.informed_retry.iter().flat_map(|retry| &retry.avoid),
    )?;
    let notes = contract.triggering_risks.iter().filter(|risk| risk.mode.is_none());
    section(
        out,
        "Noted:",
        notes.map(|risk| format!("{} ({})", risk.trigger, counted(risk.count, "signal"))),
    )?;
    section(out, "For a person, once they have checked that it is right:", &contract.human_steps)?;
    let family = [root].into_iter().chain(descendants.iter().map(|relative| &relative.assessment));
    let verdicts = family
        .flat_map(|member| member.case.in_doubt())
        .flat_map(|action| verdict_commands(program, action));
    section(
        out,
        "Or, after a look at the upstream, one of these for each action in doubt:",
        verdicts,
    )
}
