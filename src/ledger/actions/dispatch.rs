//! A dispatch: the gateway asks whether to send a guarded request, and the ledger records the
//! attempt before anything leaves.
//!
//! Four things decide, in this order: a durable launch's recordings, the key's own action
//! (`duplicates`), the admission checks (`admission`), and the approvals that the request's risk
//! asks for.

use super::admission::{Candidate, Intent, Obstacle, admit};
pub use super::dispatch_types::{Attempt, Dispatch, DispatchOutcome};
use super::doubt::{current_or_pruned, log_lapse};
use super::duplicates::{Duplicate, DuplicateAnswer};
use super::possible_repeat::SuspectRequest;
use super::repeats::may_repeat;
use super::tenancy::Tenancy;
use super::types::{KeyingMatch, compare_keying, declare};
use crate::ledger::caps::Draw;
use crate::ledger::launches::RequestLaunch;
use crate::ledger::launches::recordings::Miss;
use crate::ledger::operator::approval::{self, ApprovalCandidate, Clearance};
use crate::ledger::plans::admission::{self as plans, EffectKind, Placing, PlanRequest};
use crate::ledger::refusals::subject_of;
use crate::ledger::runs::revalidation::{NotValid, Revalidating};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Flight, Keying, Status, UpstreamKey};
use crate::model::approval::UsedApproval;
use crate::model::event::{ClaimPayload, DispatchPayload, Fact, Origin};
use crate::model::ids::{RunId, Tenant};
use crate::model::launch::LaunchedEffect;
use crate::model::recording::{Attachment, RecordingKind};
use crate::model::refusal::Subject;
use crate::model::repeat::OnLookalike;
use crate::model::time::Timestamp;
use crate::policy::recording::RecordingKey;
use crate::policy::rules::rule::OnDuplicate;

impl Command for Dispatch {
    type Outcome = DispatchOutcome<Attempt>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { effect, policy, run, .. } = self;
        let route = &effect.route;
        let stated = effect.stated_tenant.as_ref();
        let tenancy = match Tenancy::of(
            policy,
            run,
            &route.action_type,
            stated,
            effect.memory_tenant.as_deref(),
            view,
        )? {
            Ok(tenancy) => tenancy,
            Err(refusal) => return Ok(DispatchOutcome::Refuse(refusal)),
        };
        let identity = tenancy.identity(&route.action_type, &effect.key, route.scope, run);
        let action = current_or_pruned(&identity, run, view, now)?;
        let request = KeyedRequest {
            dispatch: self,
            subject: subject_of(identity, run, action.as_ref()),
            tenant: tenancy.effective.as_ref(),
            action: action.as_ref(),
            launch: RequestLaunch::find(run, self.launch, view)?,
            view,
            now,
        };
        let miss = request.launch.durable().filter(|_| effect.is_replayable).map(|launch| {
            let binding = effect.binding(request.subject.action_id, request.tenant, view.salt());
            launch.miss(RecordingKey::new(run, binding, view.salt()))
        });

        if let Some(miss) = &miss
            && let Some(answer) = request.answer_from_recording(miss.key, draft)?
        {
            return Ok(answer);
        }
        if let Some(answer) = request.answer_as_duplicate(draft)? {
            return Ok(answer);
        }
        request.admit_and_send(miss, draft)
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

/// A request whose key, tenant and launch are known.
struct KeyedRequest<'a> {
    dispatch: &'a Dispatch,
    subject: Subject,
    tenant: Option<&'a Tenant>,
    /// The key's own action, if it has one yet.
    action: Option<&'a Action>,
    launch: RequestLaunch,
    view: &'a dyn View,
    now: Timestamp,
}

type Answer = DispatchOutcome<Attempt>;

impl KeyedRequest<'_> {
    /// Gives a durable launch the response that an earlier launch got, where the key's action would
    /// not give it: to a write that sets a state, to a request that was turned down, or on a route
    /// that refuses duplicates.
    fn answer_from_recording(
        &self,
        key: RecordingKey,
        draft: &mut Draft,
    ) -> StoreResult<Option<Answer>> {
        let Some(launch) = self.launch.durable() else { return Ok(None) };
        let retention = self.dispatch.policy.limits.response_retention;
        let recording = launch.next_recording(key.name, retention, self.view, self.now)?;
        let Some(recording) = recording else { return Ok(None) };
        // A write or an effect that has since been undone is not answered as done.
        let is_undone = self.action.is_some_and(|action| action.status == Status::Compensated);
        if recording.recorded.kind == RecordingKind::Write && is_undone {
            return Ok(None);
        }
        if recording.recorded.kind == RecordingKind::Effect {
            let is_done = self.action.is_some_and(|action| action.status == Status::Completed);
            let effect = launch.effect(self.subject.action_id, self.view)?;
            let Some(effect) = effect.filter(|effect| is_done && launch.retraces(effect)) else {
                return Ok(None);
            };
            launch.log_repeat(&effect, draft);
        }
        launch.log_replay(&recording, draft);
        let subject = self.subject.clone();
        Ok(Some(DispatchOutcome::Recorded { subject, recording: Box::new(recording), key }))
    }

    /// Answers from the key's own action, or returns `None` if that leaves the way open.
    fn answer_as_duplicate(&self, draft: &mut Draft) -> StoreResult<Option<Answer>> {
        let Self { tenant, view, now, .. } = *self;
        let Dispatch { effect, policy, waited, .. } = self.dispatch;
        let Some(action) = self.action else { return Ok(None) };
        let launch = self.launch.running();
        let sent = launch.map_or(Ok(None), |launch| launch.effect(action.id, view))?;
        let own = launch.zip(sent.as_ref());
        let still_meant = own.filter(|(launch, sent)| launch.still_means(sent, &effect.route, now));
        let duplicate = Duplicate {
            policy,
            effect,
            tenant,
            subject: &self.subject,
            action,
            waited: *waited,
            own_attempt: still_meant.map(|(_, sent)| sent.attempt),
            view,
            now,
        };
        let Some(answer) = duplicate.answer()? else { return Ok(None) };
        if let Some((launch, sent)) = own
            && duplicate.is_known_to_be_done()
        {
            launch.log_repeat(sent, draft);
        }
        if action.status == Status::Completed && duplicate.is_known_to_be_done() {
            plans::adopt(&self.dispatch.run, &effect.key, action, view, draft)?;
        }
        let subject = self.subject.clone();
        Ok(Some(match answer {
            DuplicateAnswer::Replay(response) => {
                DispatchOutcome::Replay { subject, status: action.status, response }
            }
            DuplicateAnswer::Wait => DispatchOutcome::Wait(subject),
            DuplicateAnswer::Refuse(refusal) => DispatchOutcome::Refuse(refusal),
        }))
    }

    /// Makes the admission checks and the check for an approval, and logs the attempt if all pass.
    fn admit_and_send(&self, miss: Option<Miss>, draft: &mut Draft) -> StoreResult<Answer> {
        let Self { dispatch, ref subject, tenant, action, ref launch, view, now } = *self;
        let Dispatch { effect, policy, run, .. } = dispatch;
        let route = &effect.route;
        let keying = policy.types.get(&route.action_type).unwrap_or(const { &Keying::UNROUTED });
        let keying_match = compare_keying(&route.action_type, keying, view)?;
        let intent = Intent::Send { effect, keying: &keying_match, launch, tenant };
        let identity = &subject.identity;
        // A resend is the effect that was already charged.
        let is_resend = action.is_some_and(|action| {
            action.status == Status::Unknown && !may_repeat(route, action, now)
        });
        let costs = if is_resend { Ok([].as_slice()) } else { effect.details.costs.as_deref() };
        let draws = Draw::all(costs.unwrap_or_default(), run, &identity.tenant, view, now)?;
        let placing = &self.place(is_resend)?;
        let checked = costs.and(Ok(draws.as_slice()));
        let is_revalidated = policy.revalidate.is_some() && !is_resend;
        let revalidating = Revalidating::of(is_revalidated, dispatch.is_just_revalidated);
        let candidate = Candidate {
            intent,
            policy,
            run,
            identity,
            action,
            draws: checked,
            placing,
            revalidating,
            now,
        };
        let resemblance = match admit(&candidate, view)? {
            None => None,
            Some(Obstacle::Resembles(resemblance)) => Some(resemblance),
            Some(Obstacle::Unmeasured(query)) => return Ok(DispatchOutcome::Measure(query)),
            Some(Obstacle::Unvalidated(NotValid::Due(due))) => {
                return Ok(DispatchOutcome::Revalidate(due));
            }
            Some(obstacle) => {
                let refusal = obstacle.into_refusal(subject.clone());
                return Ok(DispatchOutcome::Refuse(refusal.about(subject.clone())));
            }
        };
        let suspect = resemblance.as_deref().map(|resemblance| SuspectRequest {
            dispatch,
            launch: launch.running(),
            subject,
            tenant,
            resemblance,
            view,
            now,
        });
        if let Some(suspect) = &suspect
            && let Some(answer) = suspect.answer(draft)?
        {
            return Ok(answer);
        }

        // A repeat that is meant is a new effect, which no earlier approval covers.
        let earlier = action.filter(|action| !may_repeat(route, action, now));
        let exceeded = draws.iter().filter(|draw| draw.exceeds());
        let over_caps: Vec<_> = exceeded.map(|draw| draw.cap.name.clone()).collect();
        let candidate = ApprovalCandidate {
            dispatch_id: dispatch.id,
            policy,
            effect,
            subject,
            tenant,
            action: earlier,
            held: dispatch.held,
            over_caps: &over_caps,
        };
        let clearance = approval::check_approval(&candidate, view, now, draft)?;
        let skipped_approval = policy.is_dry_run && matches!(clearance, Clearance::Hold(_));
        let approval = match clearance {
            Clearance::Go(approval) => approval,
            Clearance::Hold(_) if skipped_approval => None,
            Clearance::Hold(refusal) => {
                return Ok(DispatchOutcome::Hold(refusal.about(subject.clone())));
            }
            Clearance::Refuse(refusal) => {
                return Ok(DispatchOutcome::Refuse(refusal.about(subject.clone())));
            }
        };

        if let Some(suspect) = suspect {
            suspect.log_unheld(OnLookalike::Warn, draft);
        }
        // A new effect changes the world, so the reads that were recorded may be stale from here on.
        if let Some(launch) = launch.durable() {
            launch.go_live(&route.rule.to_string(), None, view, draft)?;
        }
        if matches!(keying_match, KeyingMatch::Free) {
            declare(&route.action_type, keying, Origin::Deterministic, draft);
        }
        let attempt = self.log_attempt(approval, miss, &draws, placing, draft);
        Ok(DispatchOutcome::Send(Attempt { skipped_approval, ..attempt }))
    }

    /// Asks the run's plan where the effect falls.
    fn place(&self, is_resend: bool) -> StoreResult<Placing> {
        let Self { dispatch, action, tenant, view, now, .. } = *self;
        let Dispatch { effect, policy, run, files, .. } = dispatch;
        let planned = action.filter(|action| !action.placements.is_empty());
        let is_same_write = effect.route.on_duplicate == OnDuplicate::Send
            && (planned.and_then(|action| action.signature.as_ref()))
                .is_some_and(|sent| effect.is_exactly(sent, tenant, view.salt()));
        let kind = match (is_resend, is_same_write) {
            (true, _) => EffectKind::Resend,
            (false, true) => EffectKind::SameWrite,
            (false, false) => EffectKind::New,
        };
        let identity = &self.subject.identity;
        let files = files.as_deref();
        plans::place(
            &PlanRequest { policy, run, identity, key: &effect.key, action, kind, files, now },
            view,
        )
    }

    /// Logs the dispatch, after a claim on the request's behalf if the key has none open.
    fn log_attempt(
        &self,
        approval: Option<UsedApproval>,
        miss: Option<Miss>,
        draws: &[Draw],
        placing: &Placing,
        draft: &mut Draft,
    ) -> Attempt {
        let now = self.now;
        let salt = self.view.salt();
        let Dispatch { id, policy, effect, run, gateway, .. } = self.dispatch;
        let route = &effect.route;
        let mut steps = Steps::after(self.subject.action_id, self.action);
        let unknown = self.action.filter(|action| action.status == Status::Unknown);
        if let Some(action) = unknown {
            log_lapse(action, &mut steps, draft);
        } else if self.action.is_none_or(|action| action.status != Status::Started) {
            let claim = steps.next(self.automatic_claim());
            draft.log(run, Origin::Deterministic, Fact::ActionClaimed(claim));
        }

        // A resend goes under the first send's signature and upstream key. Any other attempt takes
        // a new key, because under the old one the upstream would replay its failure.
        let resent = unknown.filter(|action| !may_repeat(route, action, now));
        let new_key = || {
            route.idempotency.as_ref().map(|idempotency| UpstreamKey {
                header: idempotency.header.to_string(),
                value: *id,
                expires_at: now.plus(idempotency.window),
            })
        };
        let attempt = Attempt {
            id: *id,
            number: self.action.map_or(0, |action| action.attempt) + 1,
            deadline: now.plus(route.timeout),
            signature: resent
                .and_then(|action| action.signature.clone())
                .unwrap_or_else(|| effect.signature(self.tenant, salt)),
            upstream_key: resent.map_or_else(new_key, |action| action.upstream_key.clone()),
            is_resend: unknown.is_some(),
            subject: self.subject.clone(),
            launch: self.dispatch.launch,
            miss: miss.map(Box::new),
            skipped_approval: false,
        };
        let shown = Some(&effect.details.shown).filter(|shown| !shown.is_empty());
        let launch = self.launch.running().filter(|_| route.on_duplicate != OnDuplicate::Send);
        let dispatched = DispatchPayload {
            attempt: attempt.number,
            dispatch_id: *id,
            rule: route.rule.to_string(),
            upstream_key: attempt.upstream_key.clone(),
            flight: Flight { gateway: Some(*gateway), deadline: attempt.deadline },
            quiet_at: attempt.deadline.plus(route.settle_time),
            request: attempt.signature.clone(),
            // An effect that was first sent as one that must happen once stays so when it is resent,
            // whatever the route says now.
            repeatable: route.on_duplicate == OnDuplicate::Send && resent.is_none(),
            approval,
            launched: launch.map(|launch| LaunchedEffect {
                launch: launch.number(),
                likeness: effect.likeness(salt),
            }),
            charges: draws.iter().map(Draw::charge).collect(),
            shown: shown.map(|shown| draft.attach(Attachment::of_json(shown, *id, salt))),
            planned: placing.placed(),
            revalidated: policy.revalidate.is_some() && resent.is_none(),
        };
        draft.log(run, Origin::Deterministic, Fact::ActionDispatched(steps.next(dispatched)));
        attempt
    }

    /// Returns the claim that `claim = "auto"` makes. It keeps what an earlier claim expected.
    fn automatic_claim(&self) -> ClaimPayload {
        ClaimPayload {
            identity: self.subject.identity.clone(),
            routed: true,
            route_known: false,
            permit_id: None,
            pruned_attempt: self.action.and_then(Action::pruned_attempt),
            expect: self.action.map(|action| action.expect.clone()).unwrap_or_default(),
            grant: None,
            charges: Vec::new(),
            planned: None,
            revalidated: false,
            pinning: self.action.map(|action| action.pinning.clone()).unwrap_or_default(),
        }
    }
}
