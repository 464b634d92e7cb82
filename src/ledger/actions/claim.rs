//! A claim: the agent asks whether it may perform an effect now, and takes the key if so.

use std::sync::Arc;

use super::admission::{Candidate, Intent, Obstacle, admit};
pub use super::claim_request::{ClaimReply, ClaimRequest, Denial, UnroutedOptions};
use super::doubt::log_lapse;
use super::lookup::ActionSearch;
use super::tenancy::Tenancy;
use super::types::{declare_for_claim, routed_scope};
use crate::ledger::caps::Draw;
use crate::ledger::launches::RunningLaunch;
use crate::ledger::plans::admission::{self as plans, EffectKind, Placing, PlanRequest};
use crate::ledger::refusals::subject_of;
use crate::ledger::runs::revalidation::{NotValid, Revalidating};
use crate::ledger::runs::{NoSuchRun, named_or_chosen};
use crate::ledger::{Command, Draft, Steps, StoreResult, View};
use crate::model::action::{Action, Cause, ExpectedValues, Scope, Status};
use crate::model::digest::Salt;
use crate::model::event::{
    ClaimPayload, Counted, DoubtPayload, Fact, GrantDenied, Origin, RefusedRequest, Traffic,
};
use crate::model::ids::{Identity, Nonce, RunId, Tenant};
use crate::model::refusal::Code;
use crate::model::time::Timestamp;
use crate::model::undo::is_undo_type;
use crate::policy::Policy;
use crate::policy::keys::arguments::is_digest;
use crate::policy::keys::effect::expected_digest;
use crate::policy::keys::template::ValueSource;

/// The command that claims a key.
#[derive(Clone)]
pub struct Claim {
    /// Names this claim's go-ahead, so that it can be withdrawn if the agent never hears of it.
    pub id: Nonce,
    pub request: Arc<ClaimRequest>,
    /// The claimer's config, which need not be that of the gateway.
    pub policy: Arc<Policy>,
    /// Whether the check that [`ClaimReply::revalidation`] asked for has just been made.
    pub is_just_revalidated: bool,
}

impl Claim {
    pub fn new(id: Nonce, request: ClaimRequest, policy: Arc<Policy>) -> Self {
        Self { id, request: Arc::new(request), policy, is_just_revalidated: false }
    }
}

impl Command for Claim {
    type Outcome = Result<ClaimReply, NoSuchRun>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let Self { request, policy, .. } = self;
        let run = match named_or_chosen(request.run.as_ref(), view, now, draft)? {
            Ok(run) => run,
            Err(missing) => return Ok(Err(missing)),
        };
        let route_scope = routed_scope(&request.action_type, policy, view)?;
        let has_route = route_scope.is_some();
        let asked_scope = if request.unrouted.is_run_scoped { Scope::Run } else { Scope::Global };
        let scope = route_scope.unwrap_or(asked_scope);
        let is_hidden = scope == Scope::Run || is_digest(&request.key);
        declare_for_claim(&request.action_type, is_hidden, policy, view, draft)?;

        // A route that only the ledger remembers has been taken out of the config.
        let is_route_in_force =
            !policy.is_configured || policy.types.contains_key(&request.action_type);
        let routed = has_route && is_route_in_force;
        Claiming { claim: self, run, scope, has_route, routed }.decide(view, now, draft).map(Ok)
    }

    fn chain(&self) -> Option<&RunId> {
        self.request.run.as_ref()
    }
}

/// A claim whose run and scope are known.
struct Claiming<'a> {
    claim: &'a Claim,
    run: RunId,
    scope: Scope,
    /// Whether the config or the ledger knows of a route for the action's type.
    has_route: bool,
    /// Whether a gateway, and not the agent, is to perform the effect.
    routed: bool,
}

impl Claiming<'_> {
    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<ClaimReply> {
        let Self { ref run, scope, has_route, routed, .. } = *self;
        let Claim { request, policy, .. } = self.claim;
        if is_undo_type(&request.action_type) {
            return Ok(self.denied(None, None, "only an operator can undo an action".into()));
        }
        let stated = request.stated_tenant.as_ref();
        let in_key = request.key.memory_tenant();
        let in_key = in_key.as_ref().map(Tenant::as_str);
        let tenancy = match Tenancy::of(policy, run, &request.action_type, stated, in_key, view)? {
            Ok(tenancy) => tenancy,
            Err(refusal) => {
                return Ok(self.denied(None, Some(Denial::TenantMismatch), refusal.message()));
            }
        };
        let sought = ActionSearch {
            tenancy: &tenancy,
            run,
            action_type: &request.action_type,
            key: &request.key,
            respellings: &request.unrouted.respellings,
            scope,
            has_route,
        };
        let (identity, action) = sought.find(view, now)?;
        let action = action.as_ref();
        let spellings: Vec<_> = sought.identities(scope).collect();
        let intent = Intent::Claim { request, spellings: &spellings, scope, has_route, routed };
        // A routed effect is charged when its request is sent.
        let costs = match routed {
            true => Ok(Vec::new()),
            false => policy.costs(&request.action_type, |source| request.value(source)),
        };
        let draws =
            Draw::all(costs.as_deref().unwrap_or_default(), run, &identity.tenant, view, now)?;
        let checked = costs.as_ref().map(|_| draws.as_slice());
        let kind = if routed { EffectKind::Notice } else { EffectKind::New };
        let key = &request.key;
        let asked =
            PlanRequest { policy, run, identity: &identity, key, action, kind, files: None, now };
        let placing = &plans::place(&asked, view)?;
        let candidate = Candidate {
            intent,
            policy,
            run,
            identity: &identity,
            action,
            draws: checked,
            placing,
            revalidating: Revalidating::of(self.is_revalidated(), self.claim.is_just_revalidated),
            now,
        };

        if let Some(own) = action {
            if self.repeats_own_effect(&candidate, own, view, draft)?
                || candidate.is_blocked_by(own)
            {
                if own.status == Status::Completed {
                    plans::adopt(run, key, own, view, draft)?;
                }
                return Ok(self.stop(action));
            }
            if is_unreported(own) {
                return Ok(self.put_in_doubt(own, draft));
            }
        }
        Ok(match admit(&candidate, view)? {
            Some(obstacle) => self.refuse(obstacle, identity, action, draft),
            None => self.take_key(identity, action, &draws, placing, view.salt(), draft),
        })
    }

    /// Whether the claim is for a completed effect of its own durable run. An agent that is told so
    /// sends no request, so the claim counts as its launch repeating the effect.
    fn repeats_own_effect(
        &self,
        candidate: &Candidate<'_>,
        own: &Action,
        view: &dyn View,
        draft: &mut Draft,
    ) -> StoreResult<bool> {
        if !self.routed || own.status != Status::Completed {
            return Ok(false);
        }
        let Some(launch) = RunningLaunch::durable_of(&self.run, view)? else { return Ok(false) };
        let Some(sent) = launch.effect(own.id, view)? else { return Ok(false) };
        let mut routes = candidate.policy.routes_of(&own.identity.action_type);
        let is_repeat = candidate.is_blocked_by(own)
            || routes.any(|route| launch.still_means(&sent, route, candidate.now));
        if is_repeat {
            launch.log_repeat(&sent, draft);
        }
        Ok(is_repeat)
    }

    fn is_revalidated(&self) -> bool {
        self.claim.policy.revalidate.is_some() && !self.routed
    }

    /// Returns the reply "do not proceed", which shows the action that the claim met.
    fn stop(&self, action: Option<&Action>) -> ClaimReply {
        ClaimReply {
            proceed: false,
            status: action.map(|action| action.status),
            action_id: action.map(|action| action.id),
            external_id: action.and_then(|action| action.external_id.clone()),
            run_id: action.map_or(&self.run, |action| &action.run_id).clone(),
            routed: action.map_or(self.routed, |action| action.routed),
            reason_code: None,
            reason: None,
            revalidation: None,
        }
    }

    fn denied(
        &self,
        action: Option<&Action>,
        denial: Option<Denial>,
        reason: String,
    ) -> ClaimReply {
        ClaimReply { reason_code: denial, reason: Some(reason), ..self.stop(action) }
    }

    /// Makes an unreported action `unknown`. Its key is being claimed again, so the agent that held
    /// it has probably crashed, before or after the effect.
    fn put_in_doubt(&self, action: &Action, draft: &mut Draft) -> ClaimReply {
        let doubted = DoubtPayload { attempt: action.attempt, cause: Cause::ClaimedAgain };
        let step = Steps::after(action.id, Some(action)).next(doubted);
        draft.log(&self.run, Origin::Deterministic, Fact::ActionDoubted(step));
        ClaimReply { status: Some(Status::Unknown), ..self.stop(Some(action)) }
    }

    fn refuse(
        &self,
        obstacle: Obstacle,
        identity: Identity,
        action: Option<&Action>,
        draft: &mut Draft,
    ) -> ClaimReply {
        let mut revalidation = None;
        let denial = match &obstacle {
            Obstacle::HeldBy(holder) if is_unreported(holder) => {
                return self.put_in_doubt(holder, draft);
            }
            Obstacle::HeldBy(holder) => return self.stop(Some(holder)),
            Obstacle::RunBarred(refusal) => Some(match refusal.code {
                Code::Frozen => Denial::Frozen,
                Code::Revoked => Denial::Revoked,
                _ => Denial::RunClosed,
            }),
            Obstacle::AuthorityConsumed(_) => Some(Denial::AuthorityConsumed),
            Obstacle::OutOfAttempts(_) => Some(Denial::BudgetExhausted),
            Obstacle::Capped(refusal) if refusal.code == Code::CapExceeded => {
                Some(Denial::CapExceeded)
            }
            Obstacle::Capped(_) => Some(Denial::AmountUnavailable),
            Obstacle::Planned(refusal) if refusal.code == Code::NotInPlan => {
                self.log_drift(&identity, draft);
                Some(Denial::NotInPlan)
            }
            Obstacle::Planned(_) | Obstacle::Unmeasured(_) => Some(Denial::StepNotReady),
            Obstacle::Unvalidated(NotValid::Unsafe(_)) => Some(Denial::RunUnsafe),
            Obstacle::Unvalidated(NotValid::Due(due)) => {
                revalidation = Some(due.clone());
                None
            }
            Obstacle::DryRun => Some(Denial::DryRun),
            Obstacle::GrantUsed { grant, prior } => {
                let denied = GrantDenied {
                    grant_id: grant.id.clone(),
                    scope: grant.scope.clone(),
                    prior_action_id: prior.id,
                    prior_status: prior.status,
                    attempted_key: identity.key.clone(),
                    attempted_action_type: self.claim.request.action_type.clone(),
                };
                draft.log(&self.run, Origin::Deterministic, Fact::GrantDenied(denied));
                Some(Denial::GrantDenied)
            }
            // These checks do not apply to a claim, so they have no code of their own.
            Obstacle::Superseded { .. }
            | Obstacle::Resembles(_)
            | Obstacle::Rekeyed(_)
            | Obstacle::Unclaimed { .. }
            | Obstacle::UnexpectedValue { .. } => None,
        };
        let subject = subject_of(identity, &self.run, action);
        let reason = obstacle.into_refusal(subject).message();
        ClaimReply { revalidation, ..self.denied(action, denial, reason) }
    }

    /// Logs a claim that the plan has no room for as such a request is logged, so that a watcher sees it.
    fn log_drift(&self, identity: &Identity, draft: &mut Draft) {
        let what = RefusedRequest {
            code: Code::NotInPlan,
            traffic: Traffic { method: "claim".into(), ..Traffic::default() },
            action_type: Some(identity.action_type.clone()),
            key: Some(identity.key.clone()),
        };
        draft.log(
            &self.run,
            Origin::Deterministic,
            Fact::RequestRefused(Counted { what, count: 1 }),
        );
    }

    /// Logs the claim, and returns the reply "proceed".
    fn take_key(
        &self,
        identity: Identity,
        action: Option<&Action>,
        draws: &[Draw],
        placing: &Placing,
        salt: &Salt,
        draft: &mut Draft,
    ) -> ClaimReply {
        let request = &self.claim.request;
        let action_id = identity.id();
        let open =
            action.filter(|action| action.status == Status::Started || action.blocks_nothing());
        let earlier_expect = || action.map(|action| action.expect.clone());
        let earlier_pinning = || action.map(|action| action.pinning.clone());
        let mut expect = self.expected_digests(salt).or_else(earlier_expect).unwrap_or_default();
        // The gate holds a tool call to the values that its claim was charged for.
        for source in draws.iter().flat_map(|draw| draw.cap.sum.iter().chain(&draw.cap.by)) {
            if let (ValueSource::Body(field), Ok(value)) = (source, request.value(source)) {
                expect.insert(field.to_string(), expected_digest(field, &value, salt));
            }
        }
        let claimed = ClaimPayload {
            identity,
            routed: self.routed,
            route_known: self.has_route && !self.routed,
            permit_id: (!self.routed).then_some(self.claim.id),
            pruned_attempt: action.and_then(Action::pruned_attempt),
            expect,
            charges: draws.iter().map(Draw::charge).collect(),
            planned: placing.placed(),
            revalidated: self.is_revalidated(),
            grant: request.grant.clone().or_else(|| open?.grant.clone()),
            pinning: request.pinning.clone().or_else(earlier_pinning).unwrap_or_default(),
        };

        if !open.is_some_and(|open| self.changes_nothing(open, &claimed)) {
            let mut steps = Steps::after(action_id, action);
            if let Some(open) = open {
                log_lapse(open, &mut steps, draft);
            }
            draft.log(&self.run, Origin::ExternalAgent, Fact::ActionClaimed(steps.next(claimed)));
        }
        ClaimReply {
            proceed: true,
            status: Some(Status::Started),
            action_id: Some(action_id),
            ..self.stop(None)
        }
    }

    fn expected_digests(&self, salt: &Salt) -> Option<ExpectedValues> {
        let values = self.claim.request.expect.as_ref()?.iter();
        Some(
            values
                .map(|(field, value)| (field.to_string(), expected_digest(field, value, salt)))
                .collect(),
        )
    }

    /// Whether the claim only repeats a routed claim that is still open, and so needs no event.
    fn changes_nothing(&self, open: &Action, claimed: &ClaimPayload) -> bool {
        self.routed
            && open.tool_call.is_none()
            && open.run_id == self.run
            && open.expect == claimed.expect
            && open.grant == claimed.grant
            && open.pinning == claimed.pinning
    }
}

/// Whether an agent was told to perform the action, and has not said what came of it.
fn is_unreported(action: &Action) -> bool {
    action.status == Status::Started && !action.routed
}
