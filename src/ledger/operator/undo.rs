//! Dispatching an undo, and marking the first action as compensated once its undo has succeeded.
//!
//! An undo is an operator's request, so freezes, approvals and caps do not apply to it. One in doubt
//! is never sent again, even under an idempotency key: nothing says that its endpoint honours one.

use std::time::Duration;

use crate::ledger::actions::dispatch::{Attempt, DispatchOutcome};
use crate::ledger::actions::doubt::current;
use crate::ledger::refusals::subject_of;
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Flight, Signature, Status, Verdict};
use crate::model::digest::Digest;
use crate::model::event::{ClaimPayload, DispatchPayload, Fact, Origin, ResolutionPayload};
use crate::model::ids::{ActionId, GatewayId, Nonce};
use crate::model::launch::LaunchRef;
use crate::model::refusal::{Code, Refusal};
use crate::model::time::Timestamp;
use crate::model::undo::{identity_of_undo, undone_by};

/// The command that lets one undo be sent.
pub struct DispatchUndo {
    pub id: Nonce,
    pub original: ActionId,
    /// The digest of the kept request that is about to be sent.
    pub request: Digest,
    pub sender: GatewayId,
    pub timeout: Duration,
    pub settle_time: Duration,
}

impl Command for DispatchUndo {
    /// `Send` or `Refuse`.
    type Outcome = DispatchOutcome<Attempt>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let refuse = |code, why: String| Ok(DispatchOutcome::Refuse(Refusal::new(code, why, "")));
        let is_as_shown = |action: &Action| {
            action.status == Status::Completed && action.undo == Some(self.request)
        };
        let original = view.action(self.original)?.filter(is_as_shown);
        let Some((original, Ok(identity))) = original.as_ref().map(|it| (it, identity_of_undo(it)))
        else {
            return refuse(Code::RequestDenied, "it has changed since the undo began".into());
        };
        let earlier = current(identity.id(), view, now)?;
        if let Some(undo) = earlier.as_ref().filter(|undo| !undo.status.is_dormant()) {
            return refuse(
                Code::OutcomeUnknown,
                format!("its undo, {}, is {}", undo.id, undo.status),
            );
        }

        let run = &original.run_id;
        let mut steps = Steps::after(identity.id(), earlier.as_ref());
        let claim = ClaimPayload {
            identity: identity.clone(),
            routed: true,
            route_known: false,
            permit_id: None,
            pruned_attempt: None,
            expect: Default::default(),
            grant: None,
            pinning: Default::default(),
            charges: Vec::new(),
            planned: None,
            revalidated: false,
        };
        draft.log(run, Origin::Human, Fact::ActionClaimed(steps.next(claim)));
        let attempt = Attempt {
            id: self.id,
            number: earlier.map_or(0, |undo| undo.attempt) + 1,
            subject: subject_of(identity, run, None),
            deadline: now.plus(self.timeout),
            signature: Signature {
                fingerprint: self.request,
                fields: None,
                whole: None,
                account: self.request,
                account_headers: Vec::new(),
                headers: Vec::new(),
                details: None,
            },
            upstream_key: None,
            is_resend: false,
            launch: LaunchRef::Outside,
            miss: None,
            skipped_approval: false,
        };
        let dispatched = DispatchPayload {
            attempt: attempt.number,
            dispatch_id: self.id,
            rule: format!("the undo of {}", original.rule.as_deref().unwrap_or_default()),
            upstream_key: None,
            flight: Flight { gateway: Some(self.sender), deadline: attempt.deadline },
            quiet_at: attempt.deadline.plus(self.settle_time),
            request: attempt.signature.clone(),
            repeatable: false,
            approval: None,
            launched: None,
            charges: Vec::new(),
            planned: None,
            revalidated: false,
            shown: None,
        };
        draft.log(run, Origin::Deterministic, Fact::ActionDispatched(steps.next(dispatched)));
        Ok(DispatchOutcome::Send(attempt))
    }
}

/// If `completed` is an undo, logs that the effect which it reverses is compensated.
pub fn log_compensation(completed: &Action, view: &dyn View, draft: &mut Draft) -> StoreResult<()> {
    let Some((id, attempt)) = undone_by(&completed.identity) else { return Ok(()) };
    let is_that_effect =
        |action: &Action| action.status == Status::Completed && action.attempt == attempt;
    let Some(original) = view.action(id)?.filter(is_that_effect) else { return Ok(()) };
    let resolved = ResolutionPayload {
        attempt,
        verdict: Verdict::Compensated,
        forced: false,
        operator: None,
        external_id: original.external_id.clone(),
        note: Some(format!("undone by {}", completed.id)),
    };
    let step = Steps::after(id, Some(&original)).next(resolved);
    draft.log(&original.run_id, Origin::Deterministic, Fact::ActionResolved(step));
    Ok(())
}
