//! The briefing: a short text that tells a model where a run stands, at the start of a conversation
//! in which it remembers nothing.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::assessment::Assessment;
use super::contract::Contract;
use super::item::ItemContent;
use super::state::RunState;
use crate::ledger::plans::status::PlanStatus;
use crate::model::report::{Mode, StepStatus, Summary};
use crate::model::text::{clipped, printable};

const MAX_CHARS: usize = 4096;
const MAX_LINE_CHARS: usize = 240;
const MAX_SECTION_LINES: usize = 12;
const MAX_GOAL_CHARS: usize = 600;

/// A titled list in a briefing.
struct BriefingSection {
    title: &'static str,
    items: Vec<String>,
    /// How many of the items are shown. This shrinks until the briefing fits.
    shown: usize,
}

impl BriefingSection {
    fn new(title: &'static str, items: impl IntoIterator<Item = String>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        Self { title, shown: items.len().min(MAX_SECTION_LINES), items }
    }
}

/// Writes the briefing, in fewer than [`MAX_CHARS`] characters. `root` is the assessment of the run
/// itself, or `None` if the log is damaged.
pub fn briefing(mode: Mode, contract: &Contract, root: Option<&Assessment>) -> String {
    let mut heading = vec![
        format!("continuum has a ledger for this work. Run: {}", contract.run_id),
        format!("Mode: {mode}. {}", one_line(&contract.reason, MAX_GOAL_CHARS)),
        what_to_do(mode, root).into(),
    ];
    let mut sections = Vec::from(contract_sections(contract, root));
    if let Some(root) = root {
        let RunState { goal, progress, .. } = &root.case.state;
        heading.push(format!("Goal: {}", one_line(&goal.description, MAX_GOAL_CHARS)));
        heading.push(format!("Progress: {progress}"));
        if let Some(plan) = &root.case.plan {
            heading.push(format!(
                "Only the certified plan's effects are sent. Plan {}",
                plan.headline()
            ));
        }
        sections.extend(work_sections(root));
    }
    loop {
        let text = render(&heading, &sections);
        match next_to_shorten(&mut sections) {
            Some(section) if text.chars().count() >= MAX_CHARS => section.shown -= 1,
            _ => return clipped(&text, MAX_CHARS - 1).into_owned(),
        }
    }
}

/// Picks the section that gives up a line: the longest, and of those the last, which matters least.
/// The first section lists the effects in doubt, so it counts as only a third of its length.
fn next_to_shorten(sections: &mut [BriefingSection]) -> Option<&mut BriefingSection> {
    let (_, longest) = sections
        .iter_mut()
        .enumerate()
        .max_by_key(|(index, section)| section.shown * if *index == 0 { 1 } else { 3 })?;
    (longest.shown > 0).then_some(longest)
}

fn render(heading: &[String], sections: &[BriefingSection]) -> String {
    let mut lines = heading.to_vec();
    for section in sections.iter().filter(|section| !section.items.is_empty()) {
        let (shown, hidden) = section.items.split_at(section.shown);
        lines.push(section.title.into());
        lines.extend(shown.iter().map(|item| format!("- {}", one_line(item, MAX_LINE_CHARS))));
        if !hidden.is_empty() {
            lines.push(format!("- {} not shown", hidden.len()));
        }
    }
    lines.join("\n")
}

/// Escapes and clips recorded text, so that it cannot add lines of its own to the briefing.
fn one_line(text: &str, max_chars: usize) -> String {
    clipped(&printable(text), max_chars).into_owned()
}

/// What a model is told when the run lacks nothing but a person's review.
pub const ONLY_UNCONFIRMED: &str = "Nothing is stale or in doubt. The run waits only for a person to confirm what its agent reported, which you cannot do yourself. Tell the user, and ask whether to go on.";

fn what_to_do(mode: Mode, root: Option<&Assessment>) -> &'static str {
    match mode {
        Mode::Resume => {
            "Go on from here. Claim each side effect before you perform it, and never repeat a completed one."
        }
        Mode::RepairAndResume => "Make the repairs below before you rely on what they name.",
        Mode::Replan => "Make a new plan before you go on.",
        Mode::Wait => "Perform no side effect until this has cleared.",
        Mode::RequestHuman if root.is_some_and(Assessment::lacks_only_review) => ONLY_UNCONFIRMED,
        Mode::RequestHuman | Mode::Rollback | Mode::Abort => {
            "Stop, and show this to the user. Perform no side effect."
        }
    }
}

/// Returns the sections on effects and repairs, most important first.
fn contract_sections(contract: &Contract, root: Option<&Assessment>) -> [BriefingSection; 5] {
    let in_doubt = contract.uncertain_actions.iter().map(|effect| {
        format!("{} ({}): {} '{}'", effect.action_id, effect.status, effect.action_type, effect.key)
    });
    let repairs = root
        .iter()
        .flat_map(|root| &root.repairs)
        .map(|repair| format!("{}: {}", repair.kind, repair.reason));
    // A command is never clipped, since half of one could do something different from the whole.
    let commands = contract.human_steps.iter().map(|command| {
        if printable(command).chars().count() <= MAX_LINE_CHARS {
            command.clone()
        } else {
            "a long command, which `continuum resume` prints".into()
        }
    });
    let unsent =
        contract.unsent_claims.iter().map(|claim| format!("{} '{}'", claim.action_type, claim.key));
    let advice = contract.informed_retry.iter().flat_map(|retry| retry.avoid.clone());
    [
        BriefingSection::new("May have happened. Do not repeat:", in_doubt),
        BriefingSection::new("To repair, in order:", repairs),
        BriefingSection::new("For a person to run, never for you:", commands),
        BriefingSection::new("Claimed and never sent, so safe to send:", unsent),
        BriefingSection::new("From earlier attempts:", advice),
    ]
}

/// Returns the sections on where the work had got to, most important first.
fn work_sections(root: &Assessment) -> [BriefingSection; 4] {
    let state = &root.case.state;
    let notes = state.summary.iter().flat_map(note_lines);
    // A certified plan says how far its steps have got, whatever the agent has reported of them.
    let certified = root.case.plan.iter().flat_map(|plan| &plan.steps);
    let certified_ids: HashSet<_> = certified.map(|step| step.id.as_str()).collect();
    let reported = state
        .plan
        .current()
        .map(|item| &item.content)
        .filter(|step| step.status != StepStatus::Done && !certified_ids.contains(step.id.as_str()))
        .map(|step| format!("{}: {}", step.id, step.words()));
    let unpassed = root.case.plan.iter().flat_map(PlanStatus::unpassed);
    let steps = unpassed.map(|step| format!("{}: {}", step.state, step.sentence())).chain(reported);
    let mut files: Vec<_> = state.files.current().collect();
    files.sort_by_key(|item| Reverse(item.status.provenance.source_sequence));
    let files = files.into_iter().map(|item| &item.content).map(|file| {
        let is_same = root.case.files.get(&file.path).is_some_and(|now| now.shows(file.sha256));
        format!("{}{}", file.path, if is_same { "" } else { " (changed since)" })
    });
    [
        BriefingSection::new("Constraints:", state.goal.constraints.clone()),
        BriefingSection::new("The agent's last notes, which nobody has checked:", notes),
        BriefingSection::new("Steps not done:", steps),
        BriefingSection::new("Files written, newest first:", files),
    ]
}

fn note_lines(summary: &Summary) -> Vec<String> {
    let Summary { plan_stack, decisions, open_questions, working_set, note } = summary;
    let mut lines = Vec::new();
    if !note.is_empty() {
        lines.push(note.clone());
    }
    let lists = [("Plan", plan_stack), ("Open", open_questions), ("Working on", working_set)];
    for (label, items) in lists {
        if !items.is_empty() {
            lines.push(format!("{label}: {}", items.join("; ")));
        }
    }
    for decision in decisions {
        lines.push(match decision.why.as_str() {
            "" => format!("Decided: {}", decision.what),
            why => format!("Decided: {} ({why})", decision.what),
        });
    }
    lines
}
