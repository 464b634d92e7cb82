//! An event in a few words.

use crate::ledger::refusals::evidence;
use crate::ledger::{StoreResult, View};
use crate::model::event::{Fact, Traffic};
use crate::model::ids::OperatorName;
use crate::model::text::counted;
use crate::recovery::item::Part;

fn part(part: &impl Part) -> String {
    format!("{}: {}", part.id(), part.words())
}

fn and(words: String, more: Option<&String>) -> String {
    more.map_or(words.clone(), |more| format!("{words}: {more}"))
}

fn by<'a>(operators: impl Iterator<Item = &'a OperatorName>) -> String {
    let names = Vec::from_iter(operators.map(|name| format!("'{name}'")));
    if names.is_empty() { String::new() } else { format!(" by {}", names.join(" and ")) }
}

pub fn summary(fact: &Fact, view: &dyn View) -> StoreResult<String> {
    let times = |count: u64| if count > 1 { format!(" ({count} times)") } else { String::new() };
    let request = |Traffic { method, host, path, .. }: &Traffic| format!("{method} {host}{path}");
    let (action_id, what) = match fact {
        Fact::RunStarted(opening) => return Ok(opening.goal.clone()),
        Fact::ChildStarted { child_run_id } => return Ok(format!("'{child_run_id}'")),
        Fact::RunForked { child_run_id, reason, .. } => {
            return Ok(format!("'{child_run_id}': {reason}"));
        }
        Fact::RunCompleted { summary } | Fact::RunAborted { summary } => {
            return Ok(summary.clone().unwrap_or_default());
        }
        Fact::TaskUpdated(update) => return Ok(serde_json::json!(update).to_string()),
        Fact::WorkCompleted(done) => {
            let words =
                format!("{} {}", done.count, if done.failed { "failed" } else { "completed" });
            return Ok(and(words, done.task_id.as_ref().map(ToString::to_string).as_ref()));
        }
        Fact::PlanUpsert { units, .. } => {
            return Ok(match &units[..] {
                [step] => part(step),
                steps => counted(steps.len() as u64, "step"),
            });
        }
        Fact::WorkAdded(it) => return Ok(part(it)),
        Fact::EvidenceAdded(it) => return Ok(part(it)),
        Fact::FindingAdded(it) => return Ok(part(it)),
        Fact::DecisionCreated(it) => return Ok(part(it)),
        Fact::DependencyDeclared(it) => return Ok(part(it)),
        Fact::ApprovalRecorded(it) => return Ok(part(it)),
        Fact::ModelChanged(it) => return Ok(it.words()),
        Fact::ModelAssumptionRecorded(it) => return Ok(part(it)),
        Fact::ConstraintPinned(it) => return Ok(part(it)),
        Fact::FileObserved(it) => return Ok(part(it)),
        Fact::ReportRetracted(it) => {
            return Ok(and(format!("{}:{}", it.component, it.id), it.reason.as_ref()));
        }
        Fact::RiskObserved(it) => return Ok(and(it.trigger.to_string(), it.detail.as_ref())),
        Fact::ReasoningSummary { summary, .. } => return Ok(summary.note.clone()),
        Fact::ToolCompleted(used) | Fact::ToolFailed(used) => {
            let path = used.path.as_ref().map(ToString::to_string);
            return Ok(and(format!("{} ({})", used.tool, used.via), path.as_ref()));
        }
        Fact::RequestHeld(it) => {
            return Ok(format!(
                "{} has a {} risk, and waits as {}",
                it.identity, it.risk, it.approval_id
            ));
        }
        Fact::RequestApproved { approval_id, vote } => {
            return Ok(and(
                format!("'{}' approved {approval_id}", vote.operator),
                vote.note.as_ref(),
            ));
        }
        Fact::RequestRejected { approval_id, rejection } => {
            return Ok(and(
                format!("'{}' rejected {approval_id}", rejection.operator),
                rejection.note.as_ref(),
            ));
        }
        Fact::ApprovalsExpired { approval_ids } => {
            return Ok(counted(approval_ids.len() as u64, "approval"));
        }
        Fact::Frozen(order) | Fact::Thawed(order) | Fact::Revoked(order) => {
            return Ok(and(
                format!("{}{}", order.target, by(order.operator.iter())),
                order.reason.as_ref(),
            ));
        }
        Fact::NotificationStarted { notice, .. } | Fact::NotificationSent(notice) => {
            return Ok(format!("{} of {} to {}", notice.event, notice.about, notice.host));
        }
        Fact::NotificationFailed { notice, why } => {
            return Ok(format!("{} of {} to {}: {why}", notice.event, notice.about, notice.host));
        }
        Fact::Heartbeat {} => return Ok(String::new()),
        Fact::ReviewConfirmed { scope, through } => {
            let scope: Vec<_> = scope.iter().map(ToString::to_string).collect();
            return Ok(format!("{}, through event {through}", scope.join(", ")));
        }
        Fact::RecoveryStarted { mode, repairs, .. } => {
            return Ok(and(mode.to_string(), repairs.first()));
        }
        Fact::StateCheckpointed(it) => {
            return Ok(and(format!("v{} ({})", it.version, it.trigger), it.reason.as_ref()));
        }
        Fact::RunRestored { source_sequence, reason } => {
            return Ok(and(format!("to event {source_sequence}"), reason.as_ref()));
        }
        Fact::EventLogAnchored { anchored_through, .. } => {
            return Ok(format!("through event {anchored_through}"));
        }
        Fact::RunImported(mark) => {
            let events = counted(mark.through.map_or(0, |head| head.sequence), "event");
            return Ok(format!("{events} of '{}'", mark.source_run_id));
        }
        Fact::ScopesImported { action_type, scopes } => {
            return Ok(format!("{action_type}: {}", counted(scopes.len() as u64, "run")));
        }
        Fact::ActionImported(step) => (step.action_id, format!(" {}", step.change.status)),
        Fact::TypeDeclared { action_type, keying } => {
            return Ok(format!("{action_type}: {keying}"));
        }
        Fact::RunAssigned(owner) => {
            return Ok(format!("to '{}', of the tenant '{}'", owner.agent, owner.tenant));
        }
        Fact::WriteAllowed(passed) | Fact::RequestLearned(passed) => {
            return Ok(request(&passed.what) + &times(passed.count));
        }
        Fact::RequestRefused(refused) => {
            let key = refused.what.key.as_ref().map(|key| format!(" '{key}'")).unwrap_or_default();
            return Ok(format!(
                "{}: {}{key}{}",
                refused.what.code,
                request(&refused.what.traffic),
                times(refused.count)
            ));
        }
        Fact::ResponsesExpired { action_ids } => {
            return Ok(counted(action_ids.len() as u64, "response"));
        }
        Fact::GrantDenied(denied) => {
            return Ok(format!(
                "'{}' for {} '{}'",
                denied.grant_id, denied.attempted_action_type, denied.attempted_key
            ));
        }
        Fact::AuthorityConsumed { authority_id, .. } => return Ok(format!("'{authority_id}'")),
        Fact::AuthorityReconciled { authority_id, valid } => {
            return Ok(format!("'{authority_id}' is {}valid", if *valid { "" } else { "not " }));
        }
        Fact::BudgetRaised(step) => {
            (step.action_id, format!(" may have {} attempts", step.change.max_attempts))
        }
        Fact::ActionClaimed(step) => (step.action_id, String::new()),
        Fact::ActionGated(step) => (step.action_id, format!(": {}", step.change.call.tool)),
        Fact::ActionWithdrawn(step) => {
            (step.action_id, "withdrawn, since the agent was never told to proceed".into())
        }
        Fact::ActionReported(step) => {
            (step.action_id, and(format!(" {}", step.change.status), step.change.note.as_ref()))
        }
        Fact::ActionReplayed(step) => (step.action_id, times(step.change.count)),
        Fact::ActionDispatched(step) => {
            let approvers = step
                .change
                .approval
                .as_ref()
                .map(|it| format!(", approved{}", by(it.approved_by.iter())));
            (
                step.action_id,
                format!(
                    ", attempt {}: {}{}",
                    step.change.attempt,
                    step.change.rule,
                    approvers.unwrap_or_default()
                ),
            )
        }
        Fact::ActionDoubted(step) => {
            (step.action_id, format!(" is unknown: {}", evidence(Some(step.change.cause), None)))
        }
        Fact::ActionSettled(step) => (
            step.action_id,
            format!(
                " {}: {}",
                step.change.outcome,
                evidence(Some(step.change.cause), step.change.http_status)
            ),
        ),
        Fact::ActionResolved(step) => {
            let note =
                step.change.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            (
                step.action_id,
                format!(
                    " {}{}{}{note}",
                    step.change.verdict,
                    by(step.change.operator.iter()),
                    if step.change.forced { " (forced)" } else { "" }
                ),
            )
        }
    };
    Ok(view.action(action_id)?.map_or(action_id.to_string(), |action| action.identity.to_string())
        + &what)
}
