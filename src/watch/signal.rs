//! What one event says of how its run is going.

use std::sync::Arc;

use http::Method;

use crate::model::action::{Settlement, Status, Verdict};
use crate::model::cap::Charge;
use crate::model::digest::Digest;
use crate::model::event::{Counted, Event, Fact, RefusedRequest, Traffic};
use crate::model::ids::{ActionId, CapName};
use crate::model::launch::Ending;
use crate::model::recording::RecordingKind;
use crate::model::report::{StepStatus, ToolUse};
use crate::policy::Policy;
use crate::policy::rules::rule::Allow;
use crate::protocol::host::{Host, Scheme, WebOrigin};

pub enum Signal<'e> {
    Succeeded(ActionId),
    Failed(ActionId),
    /// An effect that is done was asked for again, this many times.
    Replayed(ActionId, u64),
    Refused(&'e Counted<RefusedRequest>),
    /// A model was called this many times. The digest is known in a durable launch, and under `[watch]`.
    ModelCalled(Option<Digest>, u64),
    /// Writes passed with no route, where one was probably meant.
    PassedUnguarded(&'e Counted<Traffic>),
    NearCap(&'e CapName),
    ToolFailed(&'e ToolUse),
    /// Something was recorded that shows work done: evidence, a file, a tool's success or a verdict.
    Substantiated,
    Reported(Report),
    InputsChanged,
    InputsValid,
    LaunchStarted,
    LaunchFailed,
    /// The agent's process has exited as if its work were done, or the run has been completed.
    Finished,
    /// The agent is at work, with nothing to show for it yet.
    Busy,
    /// The event says nothing of the agent.
    Nothing,
}

/// An agent's own word on its progress.
#[derive(Clone, Copy)]
pub enum Report {
    /// This many units are done in all.
    Total(u64),
    /// Some more work, or a step that cites nothing, is done.
    More,
}

impl<'e> Signal<'e> {
    pub fn of(event: &'e Event, policy: &Policy) -> Self {
        let near_cap = |charges: &'e [Charge], otherwise| {
            let warning = charges.iter().find(|charge| charge.warns);
            warning.map_or(otherwise, |charge| Self::NearCap(&charge.total.cap))
        };
        let reported = |report| {
            if event.origin.is_trusted() { Self::Substantiated } else { Self::Reported(report) }
        };
        match &event.fact {
            Fact::ActionClaimed(step) => near_cap(&step.change.charges, Self::Busy),
            Fact::ActionDispatched(step) => near_cap(&step.change.charges, Self::Busy),
            Fact::CallCharged { charges } => near_cap(charges, Self::Nothing),
            Fact::ActionSettled(step) => match step.change.outcome {
                Settlement::Completed => Self::Succeeded(step.action_id),
                Settlement::Failed | Settlement::Unknown => Self::Failed(step.action_id),
                Settlement::Retry => Self::Busy,
            },
            Fact::ActionReported(step) => match step.change.status {
                Status::Completed => Self::Succeeded(step.action_id),
                Status::Failed | Status::Unknown => Self::Failed(step.action_id),
                Status::Started | Status::InFlight | Status::Compensated => Self::Busy,
            },
            Fact::ActionResolved(step) if step.change.verdict == Verdict::Occurred => {
                Self::Succeeded(step.action_id)
            }
            Fact::ActionReplayed(step) => Self::Replayed(step.action_id, step.change.count),
            Fact::RequestRefused(refused) => Self::Refused(refused),
            // Several samples of one prompt that are asked for at once are no loop.
            Fact::ReplyRecorded(reply) if reply.kind == RecordingKind::Model => {
                Self::ModelCalled((!reply.parallel).then_some(reply.slot.request), 1)
            }
            Fact::WriteAllowed(passed) => match AllowedWrite::of(&passed.what, policy) {
                AllowedWrite::ModelCall => {
                    Self::ModelCalled(passed.what.model_request, passed.count)
                }
                AllowedWrite::BesideRoutes => Self::PassedUnguarded(passed),
                AllowedWrite::Harmless | AllowedWrite::Other => Self::Busy,
            },
            Fact::RequestLearned(passed) if is_write(&passed.what) => Self::PassedUnguarded(passed),
            Fact::ToolFailed(call) => Self::ToolFailed(call),
            Fact::TaskUpdated(update) => {
                update.completed.map_or(Self::Busy, |completed| reported(Report::Total(completed)))
            }
            Fact::WorkCompleted(work) if !work.failed => reported(Report::More),
            Fact::PlanUpsert { units, .. } => {
                let mut done =
                    units.iter().filter(|step| step.status == StepStatus::Done).peekable();
                match (done.peek().is_some(), done.any(|step| step.evidence.is_empty())) {
                    (false, _) => Self::Busy,
                    (true, false) => Self::Substantiated,
                    (true, true) => reported(Report::More),
                }
            }
            Fact::EvidenceAdded(_)
            | Fact::FindingAdded(_)
            | Fact::FileObserved(_)
            | Fact::StepJudged(_)
            | Fact::ToolCompleted(_)
            | Fact::ReviewConfirmed { .. } => Self::Substantiated,
            Fact::RunRevalidated(found) if !found.problems.is_empty() => Self::InputsChanged,
            Fact::RunRevalidated(_) => Self::InputsValid,
            Fact::LaunchStarted(_) => Self::LaunchStarted,
            Fact::LaunchEnded(end) => match end.ending {
                Ending::Succeeded => Self::Finished,
                // Behind a standing gateway, a launch that crashes ends by being superseded.
                Ending::Failed | Ending::Died | Ending::Superseded => Self::LaunchFailed,
            },
            Fact::RunCompleted { .. } => Self::Finished,

            Fact::ActionGated(_)
            | Fact::ReplyRecorded(_)
            | Fact::RequestLearned(_)
            | Fact::WorkAdded(_)
            | Fact::WorkCompleted(_)
            | Fact::DecisionCreated(_)
            | Fact::ReasoningSummary { .. } => Self::Busy,

            Fact::RunStarted(_)
            | Fact::RunAssigned(_)
            | Fact::TypeDeclared { .. }
            | Fact::ActionDoubted(_)
            | Fact::ActionResolved(_)
            | Fact::ActionWithdrawn(_)
            | Fact::BudgetRaised(_)
            | Fact::RequestHeld(_)
            | Fact::RequestApproved { .. }
            | Fact::RequestRejected { .. }
            | Fact::ApprovalsExpired { .. }
            | Fact::Frozen(_)
            | Fact::Thawed(_)
            | Fact::Revoked(_)
            | Fact::NotificationStarted { .. }
            | Fact::NotificationSent(_)
            | Fact::NotificationFailed { .. }
            | Fact::ResponsesExpired { .. }
            | Fact::AttachmentsLost { .. }
            | Fact::GrantDenied(_)
            | Fact::AuthorityConsumed { .. }
            | Fact::AuthorityReconciled { .. }
            | Fact::LaunchWentLive(_)
            | Fact::ReplyReplayed { .. }
            | Fact::ReplyNotRecorded { .. }
            | Fact::RecordingsDropped(_)
            | Fact::EffectRepeated { .. }
            | Fact::PossibleRepeat(_)
            | Fact::RepeatResolved(_)
            | Fact::PlanProposed { .. }
            | Fact::PlanEndorsed { .. }
            | Fact::PlanCertified(_)
            | Fact::ActionPlanned(_)
            | Fact::WatchAdvanced(_)
            | Fact::WatchFaulted(_)
            | Fact::AdvisoryRaised(_)
            | Fact::AdvisoryTaken { .. }
            | Fact::ToolsListed(_)
            | Fact::ToolFirstUsed { .. }
            | Fact::ChildStarted { .. }
            | Fact::RunForked { .. }
            | Fact::RunAborted { .. }
            | Fact::DependencyDeclared(_)
            | Fact::ApprovalRecorded(_)
            | Fact::ModelChanged(_)
            | Fact::ModelAssumptionRecorded(_)
            | Fact::ConstraintPinned(_)
            | Fact::ReportRetracted(_)
            | Fact::RiskObserved(_)
            | Fact::Heartbeat {}
            | Fact::RecoveryStarted { .. }
            | Fact::StateCheckpointed(_)
            | Fact::RunRestored { .. }
            | Fact::EventLogAnchored { .. }
            | Fact::LogPruned(_)
            | Fact::RunImported(_)
            | Fact::ScopesImported { .. }
            | Fact::ActionImported(_) => Self::Nothing,
        }
    }
}

/// What the config says of a write that an allow rule let pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllowedWrite {
    ModelCall,
    /// The rule is a recorded read, or names the tool or the operation.
    Harmless,
    /// The rule covers a whole tree of paths, on a host that also has routes.
    BesideRoutes,
    Other,
}

impl AllowedWrite {
    pub fn of(traffic: &Traffic, policy: &Policy) -> Self {
        let Some(origin) = origin_of(traffic) else { return Self::Other };
        let let_it_pass = |allow: &&Arc<Allow>| {
            allow.rule.site.serves(&origin)
                && allow.rule.path.to_string() == traffic.path
                && traffic.method.parse().is_ok_and(|method| allow.rule.methods.has(&method))
        };
        let allow = policy.allows.on(&origin.endpoint.host).into_iter().find(let_it_pass);
        let Some(allow) = allow.filter(|_| is_write(traffic)) else { return Self::Other };
        match &allow.record {
            Some(record) if record.kind == RecordingKind::Model => Self::ModelCall,
            Some(_) => Self::Harmless,
            None if allow.rule.operations.is_some() => Self::Harmless,
            None if allow.rule.path.is_prefix() && has_routes(traffic, policy) => {
                Self::BesideRoutes
            }
            None => Self::Other,
        }
    }
}

/// Whether the config guards anything on the request's host and port.
pub fn has_routes(traffic: &Traffic, policy: &Policy) -> bool {
    origin_of(traffic).is_some_and(|origin| {
        policy.routes.on(&origin.endpoint.host).iter().any(|route| route.rule.site.serves(&origin))
    })
}

fn origin_of(traffic: &Traffic) -> Option<WebOrigin> {
    let (host, port) = Host::parse_authority(&traffic.host)?;
    Some(WebOrigin::new(if traffic.cleartext { Scheme::Http } else { Scheme::Https }, host, port))
}

/// A tunnel is logged as a write too, and is not one here.
pub fn is_write(traffic: &Traffic) -> bool {
    traffic
        .method
        .parse::<Method>()
        .is_ok_and(|method| !method.is_safe() && method != Method::CONNECT)
}
