//! A one-line summary of each kind of event, for `continuum events` and the dashboard.

use crate::ledger::refusals::evidence;
use crate::ledger::{StoreResult, View};
use crate::model::cap::Charge;
use crate::model::event::{Fact, Notice, Traffic};
use crate::model::ids::{ActionId, OperatorName};
use crate::model::launch::WentLive;
use crate::model::repeat::RepeatVerdict;
use crate::model::text::counted;
use crate::recovery::item::ItemContent;
use crate::watch::wording::describe;

/// Summarizes an event in one line. The line leaves out the event's type, which is shown beside it.
/// An event about an action starts with the action's type and key, which are looked up in `view`.
pub fn summary(fact: &Fact, view: &dyn View) -> StoreResult<String> {
    let action = |id| action_name(id, view);
    Ok(match fact {
        // The course of a run.
        Fact::RunStarted(opening) => opening.goal.clone(),
        Fact::RunAssigned(owner) => {
            format!("to '{}', of the tenant '{}'", owner.agent, owner.tenant)
        }
        Fact::ChildStarted { child_run_id } => format!("'{child_run_id}'"),
        Fact::RunForked { child_run_id, reason, .. } => format!("'{child_run_id}': {reason}"),
        Fact::RunCompleted { summary } | Fact::RunAborted { summary } => {
            summary.clone().unwrap_or_default()
        }
        Fact::Heartbeat {} => String::new(),
        Fact::ReviewConfirmed { scope, through } => {
            let scope: Vec<_> = scope.iter().map(ToString::to_string).collect();
            format!("{}, through event {through}", scope.join(", "))
        }
        Fact::RecoveryStarted { mode, repairs, .. } => format!("{mode}{}", detail(repairs.first())),
        Fact::RunRevalidated(found) => match found.problems.first() {
            Some(problem) => format!("unsafe ({}): {problem}", found.trigger),
            None => format!("safe ({})", found.trigger),
        },
        Fact::StateCheckpointed(checkpoint) => {
            let reason = detail(checkpoint.reason.as_ref());
            format!("v{} ({}){reason}", checkpoint.version, checkpoint.trigger)
        }
        Fact::RunRestored { source_sequence, reason } => {
            format!("to event {source_sequence}{}", detail(reason.as_ref()))
        }
        Fact::EventLogAnchored { anchored_through, .. } => {
            format!("through event {anchored_through}")
        }

        Fact::LogPruned(mark) => format!("through position {}, of {}", mark.through, mark.until),

        // What is reported about a run's work.
        Fact::TaskUpdated(update) => serde_json::json!(update).to_string(),
        Fact::WorkCompleted(work) => {
            let outcome = if work.failed { "failed" } else { "completed" };
            format!("{} {outcome}{}", work.count, detail(work.task_id.as_ref()))
        }
        Fact::PlanUpsert { units, .. } => match &units[..] {
            [step] => item(step),
            steps => counted(steps.len() as u64, "step"),
        },
        Fact::WorkAdded(task) => item(task),
        Fact::EvidenceAdded(added) => item(added),
        Fact::FindingAdded(finding) => item(finding),
        Fact::DecisionCreated(decision) => item(decision),
        Fact::DependencyDeclared(dependency) => item(dependency),
        Fact::ApprovalRecorded(approval) => item(approval),
        Fact::ModelChanged(model) => model.words(),
        Fact::ModelAssumptionRecorded(assumption) => item(assumption),
        Fact::ConstraintPinned(constraint) => item(constraint),
        Fact::FileObserved(file) => item(file),
        Fact::ReportRetracted(retraction) => {
            let reason = detail(retraction.reason.as_ref());
            format!("{}:{}{reason}", retraction.component, retraction.id)
        }
        Fact::RiskObserved(risk) => format!("{}{}", risk.trigger, detail(risk.detail.as_ref())),
        Fact::ReasoningSummary { summary, .. } => summary.note.clone(),
        Fact::ToolCompleted(tool_use) | Fact::ToolFailed(tool_use) => {
            format!("{} ({}){}", tool_use.tool, tool_use.via, detail(tool_use.path.as_ref()))
        }

        // The steps of an action.
        Fact::ActionClaimed(step) => action(step.action_id)?,
        Fact::ActionDispatched(step) => {
            let dispatch = &step.change;
            let approved = match &dispatch.approval {
                Some(approval) => format!(", approved{}", by(approval.approved_by.iter())),
                None => String::new(),
            };
            let name = action(step.action_id)?;
            format!("{name}, attempt {}: {}{approved}", dispatch.attempt, dispatch.rule)
        }
        Fact::ActionSettled(step) => {
            let evidence = evidence(Some(step.change.cause), step.change.http_status);
            format!("{} {}: {evidence}", action(step.action_id)?, step.change.outcome)
        }
        Fact::ActionDoubted(step) => {
            let evidence = evidence(Some(step.change.cause), None);
            format!("{} is unknown: {evidence}", action(step.action_id)?)
        }
        Fact::ActionResolved(step) => {
            let operator = by(step.change.operator.iter());
            let forced = if step.change.forced { " (forced)" } else { "" };
            let note = detail(step.change.note.as_ref());
            format!("{} {}{operator}{forced}{note}", action(step.action_id)?, step.change.verdict)
        }
        Fact::ActionGated(step) => {
            format!("{}: {}", action(step.action_id)?, step.change.call.tool)
        }
        Fact::ActionReported(step) => {
            let note = detail(step.change.note.as_ref());
            format!("{} {}{note}", action(step.action_id)?, step.change.status)
        }
        Fact::ActionWithdrawn(step) => {
            let name = action(step.action_id)?;
            format!("{name} withdrawn, since the agent was never told to proceed")
        }
        Fact::ActionReplayed(step) => action(step.action_id)? + &times(step.change.count),
        Fact::BudgetRaised(step) => {
            format!("{} may have {} attempts", action(step.action_id)?, step.change.max_attempts)
        }
        Fact::CallCharged { charges } => {
            let words =
                |charge: &Charge| format!("{} to the cap '{}'", charge.amount, charge.total.cap);
            charges.iter().map(words).collect::<Vec<_>>().join(", ")
        }
        Fact::TypeDeclared { action_type, keying } => format!("{action_type}: {keying}"),
        Fact::AttachmentsLost { digests } => counted(digests.len() as u64, "attachment"),
        Fact::ResponsesExpired { action_ids } => counted(action_ids.len() as u64, "response"),

        // Plans.
        Fact::PlanProposed { digest, plan } => {
            format!("{digest}, with {}", counted(plan.steps.len() as u64, "step"))
        }
        Fact::PlanEndorsed { digest, vote } => format!("{digest} by {}", vote.operator),
        Fact::PlanCertified(certificate) => {
            format!("{} as version {}", certificate.digest, certificate.version)
        }
        Fact::StepJudged(verdict) => {
            format!("'{}' {}, by {}", verdict.step, verdict.finding, verdict.evidence.method)
        }
        Fact::ActionPlanned(step) => format!("{} counts towards the plan", action(step.action_id)?),

        // Watchers, and the catalogue of tools.
        Fact::WatchAdvanced(advance) => match &advance.cursors[..] {
            [only] => format!(
                "the {} of '{}', through event {}",
                advance.stage, only.run_id, only.through
            ),
            cursors => format!("the {} of {}", advance.stage, counted(cursors.len() as u64, "run")),
        },
        Fact::WatchFaulted(fault) => format!("the {}: {}", fault.stage, fault.why),
        Fact::AdvisoryRaised(advisory) => {
            format!("{} ({}): {}", advisory.category, advisory.severity, describe(advisory))
        }
        Fact::AdvisoryTaken { advisory_id } => format!("advisory {advisory_id}"),
        Fact::ToolsListed(listing) => {
            format!("by {}, to {}", listing.source.server, listing.source.client)
        }
        Fact::ToolFirstUsed { tool } => tool.to_string(),

        // Launches, their recordings, and possible repeats.
        Fact::LaunchStarted(start) => format!("launch {} ({})", start.launch, start.kind),
        Fact::LaunchEnded(end) => {
            let code = end.exit_code.map(|code| format!("exit code {code}"));
            format!("launch {} {}{}", end.launch, end.ending, detail(code))
        }
        Fact::LaunchWentLive(live) => {
            format!("launch {} {}", live.launch, went_live(live, live.unused))
        }
        Fact::ReplyRecorded(recorded) => {
            format!("launch {}: {} ({})", recorded.launch, recorded.rule, recorded.kind)
        }
        Fact::ReplyReplayed { launch, .. } => format!("to launch {launch}"),
        Fact::ReplyNotRecorded { rule, why, .. } => format!("{rule}: {}", why.explanation()),
        Fact::RecordingsDropped(dropped) => {
            format!("{} to {} ({})", dropped.first, dropped.last, dropped.reason)
        }
        Fact::EffectRepeated { launch, action_id } => {
            format!("{}, by launch {launch}", action(*action_id)?)
        }
        Fact::PossibleRepeat(repeat) => {
            format!("{} may repeat {} ({})", repeat.identity, action(repeat.earlier)?, repeat.then)
        }
        Fact::RepeatResolved(resolution) => {
            let verdict = match resolution.verdict {
                RepeatVerdict::SameAs(earlier) => format!("the same as {}", action(earlier)?),
                RepeatVerdict::Different => "a new effect".into(),
                RepeatVerdict::AllDifferent => "a new effect, as are the rest of its launch".into(),
            };
            let operator = by(resolution.operator.iter());
            format!(
                "{} is {verdict}{operator}{}",
                action(resolution.action_id)?,
                detail(resolution.note.as_ref())
            )
        }

        // Grants and authorities, which may each be used once.
        Fact::GrantDenied(denied) => format!(
            "'{}' for {} '{}'",
            denied.grant_id, denied.attempted_action_type, denied.attempted_key
        ),
        Fact::AuthorityConsumed { authority_id, .. } => format!("'{authority_id}'"),
        Fact::AuthorityReconciled { authority_id, valid } => {
            format!("'{authority_id}' is {}", if *valid { "valid" } else { "not valid" })
        }

        // Approvals, halts and webhooks.
        Fact::RequestHeld(held) => {
            format!("{} has a {} risk, and waits as {}", held.identity, held.risk, held.approval_id)
        }
        Fact::RequestApproved { approval_id, vote } => {
            format!("'{}' approved {approval_id}{}", vote.operator, detail(vote.note.as_ref()))
        }
        Fact::RequestRejected { approval_id, rejection } => {
            let note = detail(rejection.note.as_ref());
            format!("'{}' rejected {approval_id}{note}", rejection.operator)
        }
        Fact::ApprovalsExpired { approval_ids } => counted(approval_ids.len() as u64, "approval"),
        Fact::Frozen(order) | Fact::Thawed(order) | Fact::Revoked(order) => {
            let reason = detail(order.reason.as_ref());
            format!("{}{}{reason}", order.target, by(order.operator.iter()))
        }
        Fact::NotificationStarted { notice, .. } | Fact::NotificationSent(notice) => {
            notification(notice)
        }
        Fact::NotificationFailed { notice, why, .. } => format!("{}: {why}", notification(notice)),

        // Requests that are counted, and are not actions.
        Fact::WriteAllowed(passed) | Fact::RequestLearned(passed) => {
            request(&passed.what) + &times(passed.count)
        }
        Fact::RequestRefused(refused) => {
            let request = request(&refused.what.traffic);
            let key = refused.what.key.as_ref().map(|key| format!(" '{key}'")).unwrap_or_default();
            format!("{}: {request}{key}{}", refused.what.code, times(refused.count))
        }

        // What was imported from the Python CONTINUUM.
        Fact::RunImported(imported) => {
            let events = counted(imported.through.map_or(0, |head| head.sequence), "event");
            format!("{events} of '{}'", imported.source_run_id)
        }
        Fact::ScopesImported { action_type, scopes } => {
            format!("{action_type}: {}", counted(scopes.len() as u64, "run"))
        }
        Fact::ActionImported(step) => format!("{} {}", action(step.action_id)?, step.change.status),
    })
}

/// Says where a launch went live, as the rest of a sentence. With `unused` recordings, it diverged.
pub fn went_live(live: &WentLive, unused: u64) -> String {
    let place = format!("at {}, after {}", live.rule, counted(live.after, "recording"));
    if unused == 0 {
        return format!("went live {place}");
    }
    let difference =
        live.differs_at.as_ref().map(|path| format!("; the request differs at `{path}`"));
    format!("diverged {place}, with {unused} unused{}", difference.unwrap_or_default())
}

/// Names an action by its type and key, or by its id if `view` does not have it.
fn action_name(id: ActionId, view: &dyn View) -> StoreResult<String> {
    Ok(match view.action(id)? {
        Some(action) => action.identity.to_string(),
        None => id.to_string(),
    })
}

/// Describes an item of a run's state, such as a task or a finding, as `id: text`.
fn item(item: &impl ItemContent) -> String {
    format!("{}: {}", item.id(), item.words())
}

fn request(Traffic { method, host, path, .. }: &Traffic) -> String {
    format!("{method} {host}{path}")
}

fn notification(notice: &Notice) -> String {
    format!("{} of {} to {}", notice.event, notice.about, notice.host)
}

/// Returns `: text`, or nothing if there is no text.
fn detail(text: Option<impl std::fmt::Display>) -> String {
    text.map(|text| format!(": {text}")).unwrap_or_default()
}

/// Returns ` by 'ann' and 'bob'`, or nothing if there are no operators.
fn by<'a>(operators: impl Iterator<Item = &'a OperatorName>) -> String {
    let names: Vec<_> = operators.map(|name| format!("'{name}'")).collect();
    if names.is_empty() { String::new() } else { format!(" by {}", names.join(" and ")) }
}

/// Returns ` (3 times)`, or nothing for something that happened once.
fn times(count: u64) -> String {
    if count > 1 { format!(" ({count} times)") } else { String::new() }
}
