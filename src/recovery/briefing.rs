//! A verdict for a model to read, at the start of a conversation that remembers nothing.

use std::cmp::Reverse;

use super::assessment::Assessment;
use super::contract::Contract;
use super::item::Part;
use super::state::State;
use crate::model::report::{Mode, StepStatus, Summary};
use crate::model::text::{clipped, printable};

const MAX_CHARS: usize = 4096;
const MAX_LINE_CHARS: usize = 240;
const MAX_SECTION_LINES: usize = 12;
const MAX_GOAL_CHARS: usize = 600;

type Section = (&'static str, Vec<String>);

/// `root` is `None` if the log cannot be believed. It has [`MAX_CHARS`] at most: the sections that
/// matter least lose their lines first.
pub fn briefing(mode: Mode, contract: &Contract, root: Option<&Assessment>) -> String {
    let line = |text: &str, max| clipped(&printable(text), max).into_owned();
    let mut head = vec![
        format!("continuum has a ledger for this work. Run: {}", contract.run_id),
        format!("Mode: {mode}. {}", line(&contract.reason, MAX_GOAL_CHARS)),
        what_to_do(mode, root).into(),
    ];
    if let Some(State { goal, progress, .. }) = root.map(|it| &it.case.state) {
        head.push(format!("Goal: {}", line(&goal.description, MAX_GOAL_CHARS)));
        head.push(format!("Progress: {progress}"));
    }
    let sections = sections(contract, root);
    let render = |shown: &[usize]| {
        let mut lines = head.clone();
        for ((title, items), shown) in sections.iter().zip(shown).filter(|(it, _)| !it.1.is_empty())
        {
            lines.push((*title).into());
            lines.extend(
                items.iter().take(*shown).map(|it| format!("- {}", line(it, MAX_LINE_CHARS))),
            );
            lines.extend(
                (items.len() > *shown).then(|| format!("- {} not shown", items.len() - shown)),
            );
        }
        lines.join("\n")
    };
    let mut shown = Vec::from_iter(sections.iter().map(|(_, it)| it.len().min(MAX_SECTION_LINES)));
    loop {
        let text = render(&shown);
        // The last of those that are longest. What is in doubt comes first, and counts as shorter.
        let longest = (0..shown.len()).max_by_key(|at| shown[*at] * if *at == 0 { 1 } else { 3 });
        match longest.filter(|at| shown[*at] > 0 && text.chars().count() >= MAX_CHARS) {
            Some(at) => shown[at] -= 1,
            None => return clipped(&text, MAX_CHARS - 1).into_owned(),
        }
    }
}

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

fn sections(contract: &Contract, root: Option<&Assessment>) -> Vec<Section> {
    let in_doubt = contract
        .uncertain_actions
        .iter()
        .map(|it| format!("{} ({}): {} '{}'", it.action_id, it.status, it.action_type, it.key));
    let unsent = contract.unsent_claims.iter().map(|it| format!("{} '{}'", it.action_type, it.key));
    // Half a command could do something else than the whole.
    let steps = contract.human_steps.iter().map(|step| {
        match printable(step).chars().count() <= MAX_LINE_CHARS {
            true => step.clone(),
            false => "a long command, which `continuum resume` prints".into(),
        }
    });
    let repairs =
        root.iter().flat_map(|it| &it.repairs).map(|it| format!("{}: {}", it.kind, it.reason));
    let mut sections = vec![
        ("May have happened. Do not repeat:", in_doubt.collect()),
        ("To repair, in order:", repairs.collect()),
        ("For a person to run, never for you:", steps.collect()),
        ("Claimed and never sent, so safe to send:", unsent.collect()),
        (
            "From earlier attempts:",
            contract.informed_retry.iter().flat_map(|it| it.avoid.clone()).collect(),
        ),
    ];
    sections.extend(root.into_iter().flat_map(of_work));
    sections
}

fn of_work(root: &Assessment) -> [Section; 4] {
    let state = &root.case.state;
    let steps = state.plan.current().map(|it| &it.what).filter(|it| it.status != StepStatus::Done);
    let mut files = Vec::from_iter(state.files.current());
    files.sort_by_key(|file| Reverse(file.standing.provenance.source_sequence));
    let files = files.into_iter().map(|file| {
        let is_same =
            root.case.files.get(&file.what.path).is_some_and(|it| it.shows(file.what.sha256));
        format!("{}{}", file.what.path, if is_same { "" } else { " (changed since)" })
    });
    [
        ("Constraints:", state.goal.constraints.clone()),
        (
            "The agent's last notes, which nobody has checked:",
            state.summary.iter().flat_map(notes).collect(),
        ),
        ("Steps not done:", steps.map(|it| format!("{}: {}", it.id, it.words())).collect()),
        ("Files written, newest first:", files.collect()),
    ]
}

fn notes(
    Summary { plan_stack, decisions, open_questions, working_set, note }: &Summary,
) -> Vec<String> {
    let listed = |label: &str, items: &[String]| {
        (!items.is_empty()).then(|| format!("{label}: {}", items.join("; ")))
    };
    let decided = decisions.iter().map(|it| match it.why.as_str() {
        "" => format!("Decided: {}", it.what),
        why => format!("Decided: {} ({why})", it.what),
    });
    let lists = [
        listed("Plan", plan_stack),
        listed("Open", open_questions),
        listed("Working on", working_set),
    ];
    let note = Some(note.clone()).filter(|note| !note.is_empty());
    note.into_iter().chain(lists.into_iter().flatten()).chain(decided).collect()
}
