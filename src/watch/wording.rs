//! Every sentence of advice. Only counts and [plain names](crate::model::ids::PlainName) are filled in,
//! so no text from a response, a tool's description or a judge can reach an agent this way.

use crate::model::advisory::{Advisory, Category, Concern, Severity};
use crate::model::text::counted;

const SOFT_STOP: &str = " Stop and check this before you go on. If you are not sure, ask the user.";

/// Says what was noticed, in words that suit both a person and the agent.
pub fn describe(advisory: &Advisory) -> String {
    let Advisory { category, concern, names, count, .. } = advisory;
    let quoted: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    let named = if names.is_empty() { String::new() } else { format!(" ({})", quoted.join(", ")) };
    let times = counted(*count, "time");
    match concern {
        Concern::EffectFails => format!("An effect{named} has failed or been refused {times} in a row."),
        Concern::ToolFails => format!("A tool{named} has failed {times} in a row."),
        Concern::LaunchesFail => format!("The agent has failed {times} in a row, with no progress between."),
        Concern::RepeatedEffect => {
            format!("An effect that is already done{named} has been asked for {times} more.")
        }
        Concern::RepeatedModelCall => {
            format!("The model has been sent the same request {times}, with no progress between.")
        }
        Concern::NoProgress => "The run is busy and has work left, and has long made no progress.".into(),
        Concern::Silence => "The agent is still running, and the log has long had nothing from it.".into(),
        Concern::NotInPlan => format!("An effect that the certified plan has no room for{named} was refused {times}."),
        Concern::NotPermitted => format!("A write that the rules do not permit was refused {times}."),
        Concern::InputsChanged => {
            "Something that the run relies on has changed since it was recorded, so new effects are refused.".into()
        }
        Concern::UnbackedProgress => {
            format!("Progress was reported {times} with no effect or evidence behind it.")
        }
        Concern::CapNearlyUsed => format!("A cap{named} is nearly used up."),
        Concern::CapUsedUp => format!("A cap has no room for an effect{named}, which was refused {times}."),
        Concern::UnsentClaims => format!("{}{named} got no request.", counted(*count, "claim")),
        Concern::StepsNotBegun => {
            format!("The agent finished with {} of the plan{named} not begun.", counted(*count, "step"))
        }
        Concern::UnguardedWrites => {
            format!("A write{named} passed with no route to guard it, so a repeat would be sent again.")
        }
        Concern::MissedTools => format!("The judge thinks that a tool which was not used{named} suits this work."),
        Concern::Judged => format!("The judge thinks that {}.", opinion(*category)),
    }
}

/// Returns all that the agent is told of an advisory.
pub fn for_agent(advisory: &Advisory) -> String {
    let suggestion = match advisory.category {
        Category::RepeatedFailure => "Find the cause before you try again.",
        Category::Loop => "Use the answer that you have, and go on to the next step.",
        Category::Stagnation => "Try another approach, or say what is in the way.",
        Category::PlanDrift => "Keep to the plan, or propose a new one.",
        Category::ScopeDrift => "Keep to the task, and do not look for a way around the rules.",
        Category::ContextDrift => "Check that what you rely on still holds.",
        Category::VerificationGap => "Check that the work is really done, and record the evidence.",
        Category::CapRunningOut => "Tell the user if the rest of the work will not fit.",
        Category::ForgottenWork => "Do it if it is still wanted, or say why it is left.",
        Category::UnguardedWrite => "Do not repeat the write.",
        Category::MissedTool => "It is available if you want it.",
        Category::Overengineering => "Check whether something simpler would do.",
        Category::AcceptanceMismatch => "Compare the result with what was asked for.",
    };
    let stop = if advisory.severity == Severity::ReviewRequired { SOFT_STOP } else { "" };
    format!("continuum ({}): {} {suggestion}{stop}", advisory.category, describe(advisory))
}

/// Completes the sentence "the judge thinks that". The judge is given these as the categories' meanings.
pub fn opinion(category: Category) -> &'static str {
    match category {
        Category::RepeatedFailure => "the same thing keeps failing",
        Category::Loop => "the run is going round in a loop",
        Category::Stagnation => "the run has stopped making progress",
        Category::PlanDrift => "the run has left its plan",
        Category::ScopeDrift => "the run is doing things that its goal does not call for",
        Category::ContextDrift => "the run relies on something that no longer holds",
        Category::VerificationGap => "work is reported as done and has not been checked",
        Category::CapRunningOut => "a cap will run out before the work is done",
        Category::ForgottenWork => "some of the work has been forgotten",
        Category::UnguardedWrite => "a write that must not be repeated has passed unguarded",
        Category::MissedTool => "a tool that suits the work has not been used",
        Category::Overengineering => "the work is more elaborate than its goal needs",
        Category::AcceptanceMismatch => "the result is not what was asked for",
    }
}
