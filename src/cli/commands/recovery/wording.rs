//! A verdict for a person to read.

use std::fmt::Display;
use std::io;

use crate::cli::output::Out;
use crate::ledger::refusals::verdict_commands;
use crate::model::report::Mode;
use crate::model::text::counted;
use crate::ops::recovery::assess::{Unbelievable, Verdict};

const MAX_LINES: usize = 20;

/// Nothing, if it has no lines.
pub fn section(
    out: &mut Out,
    title: &str,
    lines: impl IntoIterator<Item: Display>,
) -> io::Result<()> {
    let mut lines = lines.into_iter().peekable();
    if lines.peek().is_some() {
        out.line("")?;
        out.line(title)?;
    }
    lines.by_ref().take(MAX_LINES).try_for_each(|line| out.line(format!("  {line}")))?;
    match lines.count() {
        0 => Ok(()),
        more => out.line(format!("  and {more} more, which --json lists")),
    }
}

pub fn unbelievable(out: &mut Out, damage: &Unbelievable) -> io::Result<()> {
    out.line(format!("{}: {}", damage.repair.mode, damage.repair.reason))?;
    section(out, "For a person:", &damage.contract.human_steps)
}

pub fn verdict(out: &mut Out, verdict: &Verdict, program: &str) -> io::Result<()> {
    let Verdict { contract, root, descendants, integrity } = verdict;
    let (state, events) = (&root.case.state, counted(integrity.events, "event"));
    out.line(format!("{}: {}", root.mode(), contract.reason))?;
    out.line("")?;
    out.line(format!("run       {}: {}", contract.run_id, state.goal.description))?;
    out.line(format!("progress  {}", state.progress))?;
    out.line(match integrity.whole_ledger {
        true => format!("log       intact, in all {events} of the ledger"),
        false => format!(
            "log       intact, in the checkpoint and the newest {events}; --verify checks the rest"
        ),
    })?;
    section(
        out,
        "To repair, in order:",
        root.repairs.iter().map(|it| format!("{}: {}", it.kind, it.reason)),
    )?;
    if root.repairs.iter().any(|it| it.mode == Mode::RepairAndResume && it.command.is_none()) {
        out.line("  What is stale is the agent's to work out again and `record` whole, citations and all, or to retract.")?;
    }
    let of_children = descendants
        .iter()
        .flat_map(|it| it.assessment.repairs.iter().map(move |repair| (it, repair)));
    let of_children = of_children.filter(|(_, repair)| !repair.target.starts_with("child:"));
    section(
        out,
        "In its descendants:",
        of_children
            .map(|(it, repair)| format!("{}: {}", it.assessment.case.run.run_id, repair.reason)),
    )?;
    let unsent = contract.unsent_claims.iter().map(|it| format!("{} '{}'", it.action_type, it.key));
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
    let family = [root].into_iter().chain(descendants.iter().map(|it| &it.assessment));
    let verdicts = family
        .flat_map(|member| member.case.in_doubt())
        .flat_map(|it| verdict_commands(program, it));
    section(
        out,
        "Or, after a look at the upstream, one of these for each action in doubt:",
        verdicts,
    )
}
