//! A claim: may this effect be performed now?

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use strum::{Display, IntoStaticStr, VariantArray};

use super::doubt::{log_lapse, other_holder};
use super::lookup::{Sought, in_runs};
use super::repeats::may_claim_again;
use super::tenancy::Tenancy;
use super::types::{note, routed_scope};
use crate::ledger::operator::authority::spent_among;
use crate::ledger::operator::halt;
use crate::ledger::python::imported_keys::forebear;
use crate::ledger::runs::{NoSuchRun, named_or_chosen};
use crate::ledger::{Command, Draft, Steps, StoreResult, View, refusals};
use crate::model::action::{Action, Cause, Grant, Pinning, Scope, Status};
use crate::model::event::{Claimed, Doubted, Fact, GrantDenied, Origin};
use crate::model::ids::{ActionId, ActionType, Identity, Key, Nonce, RunId, Tenant};
use crate::model::refusal::Code;
use crate::model::text::schema_of_names;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::arguments::is_digest;
use crate::policy::keys::effect::pin;
use crate::protocol::body::document::Scalar;
use crate::protocol::body::field::FieldPath;

/// Where `expect` or `pinning` is absent, the action keeps what it had.
#[derive(Debug)]
pub struct ClaimRequest {
    pub action_type: ActionType,
    pub key: Key,
    /// It must exist. Without one: the newest open run, or `default`.
    pub run: Option<RunId>,
    pub stated_tenant: Option<Tenant>,
    pub expect: Option<Vec<(FieldPath, Scalar)>>,
    pub grant: Option<Grant>,
    pub pinning: Option<Pinning>,
    pub particulars: Particulars,
}

/// What a claim can add for an action that the agent performs itself.
#[derive(Debug, Default)]
pub struct Particulars {
    pub is_run_scoped: bool,
    /// The keys of the same arguments with their paths spelled otherwise.
    pub respellings: Vec<Key>,
    /// The arguments as the Python CONTINUUM hashed them, if they stand for a key.
    pub python_arguments: Option<String>,
    /// The text among the arguments, which may carry a consumed authority.
    pub texts: Vec<String>,
}

pub struct Claim {
    pub id: Nonce,
    pub request: ClaimRequest,
    /// The claimer's.
    pub policy: Arc<Policy>,
}

/// Why a claim is refused that the action's status would allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Denial>", description = "")]
pub enum Denial {
    BudgetExhausted,
    GrantDenied,
    AuthorityConsumed,
    TenantMismatch,
    RunClosed,
    Frozen,
    Revoked,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimReply {
    pub proceed: bool,
    /// `None` if a denial left it with no action.
    pub status: Option<Status>,
    pub action_id: Option<ActionId>,
    pub external_id: Option<String>,
    pub run_id: RunId,
    pub routed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ClaimReply {
    fn no(action: Option<&Action>, run: &RunId, routed: bool) -> Self {
        Self {
            proceed: false,
            status: action.map(|action| action.status),
            action_id: action.map(|action| action.id),
            external_id: action.and_then(|action| action.external_id.clone()),
            run_id: action.map_or(run, |action| &action.run_id).clone(),
            routed: action.map_or(routed, |action| action.routed),
            reason_code: None,
            reason: None,
        }
    }

    fn because(self, (denial, reason): (Denial, String)) -> Self {
        Self { reason_code: Some(denial), reason: Some(reason), ..self }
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
        match named_or_chosen(self.request.run.as_ref(), view, now, draft)? {
            Ok(run) => self.decide_in(run, view, now, draft).map(Ok),
            Err(missing) => Ok(Err(missing)),
        }
    }

    fn chain(&self) -> Option<&RunId> {
        self.request.run.as_ref()
    }
}

impl Claim {
    fn decide_in(
        &self,
        run: RunId,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<ClaimReply> {
        let Self { request, policy, .. } = self;
        let Particulars { is_run_scoped, respellings, python_arguments, .. } = &request.particulars;
        let of_route = routed_scope(&request.action_type, policy, view)?;
        let has_route = of_route.is_some();
        let scope = of_route.unwrap_or(if *is_run_scoped { Scope::Run } else { Scope::Global });
        let is_hidden = scope == Scope::Run || is_digest(&request.key);
        note(&request.action_type, is_hidden, policy, view, draft)?;
        let routed =
            has_route && (!policy.is_configured || policy.types.contains_key(&request.action_type));
        let no = |action: Option<&Action>| ClaimReply::no(action, &run, routed);

        let tenants = (policy.bound_tenant.as_ref(), request.stated_tenant.as_ref());
        let named = request.key.memory_tenant();
        let tenancy = match Tenancy::of(tenants, named.as_ref().map(Tenant::as_str), &run, view)? {
            Ok(tenancy) => tenancy,
            Err(refusal) => {
                return Ok(no(None).because((Denial::TenantMismatch, refusal.message())));
            }
        };
        let (action_type, key) = (&request.action_type, &request.key);
        let sought = Sought {
            tenancy: &tenancy,
            run: &run,
            action_type,
            key,
            respellings,
            scope,
            has_route,
        };
        let (identity, action) = sought.find(view, now)?;
        let mut steps = Steps::after(identity.id(), action.as_ref());
        // The agent was told to go ahead and never said what came of it.
        let doubt = |action: &Action, draft: &mut Draft| {
            let doubted = Doubted { attempt: action.attempt, cause: Cause::ClaimedAgain };
            let step = Steps::after(action.id, Some(action)).next(doubted);
            draft.log(&run, Origin::Deterministic, Fact::ActionDoubted(step));
            ClaimReply { status: Some(Status::Unknown), ..no(Some(action)) }
        };
        let stands_in_way =
            |action: &Action| !action.status.is_dormant() && !may_claim_again(policy, action, now);
        match &action {
            Some(action) if stands_in_way(action) => return Ok(no(Some(action))),
            Some(action) if action.blocks_nothing() => {}
            Some(action) if action.is_in_doubt() => return Ok(doubt(action, draft)),
            _ => {}
        }
        let mut holder = None;
        for spelled in sought.identities(scope) {
            holder = holder.or(other_holder(&spelled, view, now, stands_in_way)?);
            // Another run's open claim is as doubtful as this run's would be.
            let blocks = |it: &Action| {
                it.is_in_doubt() || scope == Scope::Global && it.status == Status::Completed
            };
            let others = if has_route && respellings.is_empty() {
                Vec::new()
            } else {
                in_runs(&spelled, view)?
            };
            holder = holder.or(others.into_iter().find(blocks));
        }
        for arguments in [None].into_iter().chain(python_arguments.as_deref().map(Some)) {
            holder = holder.or(forebear(&identity, arguments, view)?.filter(stands_in_way));
        }
        match &holder {
            Some(open) if open.status == Status::Started && open.is_in_doubt() => {
                return Ok(doubt(open, draft));
            }
            Some(holder) => return Ok(no(Some(holder))),
            None => {}
        }
        if let Some(denial) = self.denial(&identity, action.as_ref(), routed, &run, view, draft)? {
            return Ok(no(action.as_ref()).because(denial));
        }

        let open = action
            .as_ref()
            .filter(|action| action.status == Status::Started || action.blocks_nothing());
        let expect = request.expect.as_ref().map(|expect| {
            expect
                .iter()
                .map(|(field, value)| (field.to_string(), pin(field, value, view.salt())))
                .collect()
        });
        let claimed = Claimed {
            identity,
            routed,
            route_known: has_route && !routed,
            permit_id: (!routed).then_some(self.id),
            expect: expect
                .or_else(|| action.as_ref().map(|action| action.expect.clone()))
                .unwrap_or_default(),
            grant: request.grant.clone().or_else(|| open?.grant.clone()),
            pinning: request
                .pinning
                .clone()
                .or_else(|| action.as_ref().map(|action| action.pinning.clone()))
                .unwrap_or_default(),
        };
        let reply = ClaimReply {
            proceed: true,
            status: Some(Status::Started),
            action_id: Some(claimed.identity.id()),
            ..no(None)
        };
        let is_same = |open: &Action| {
            routed
                && open.tool_call.is_none()
                && (&open.run_id, &open.expect, &open.grant, &open.pinning)
                    == (&run, &claimed.expect, &claimed.grant, &claimed.pinning)
        };
        if !open.is_some_and(is_same) {
            if let Some(open) = open {
                log_lapse(open, &mut steps, draft);
            }
            draft.log(&run, Origin::ExternalAgent, Fact::ActionClaimed(steps.next(claimed)));
        }
        Ok(reply)
    }

    fn denial(
        &self,
        identity: &Identity,
        action: Option<&Action>,
        routed: bool,
        run: &RunId,
        view: &dyn View,
        draft: &mut Draft,
    ) -> StoreResult<Option<(Denial, String)>> {
        let Self { request, policy, .. } = self;
        if let Some(refusal) = halt::objection(run, &[], view)? {
            let denial = match refusal.code {
                Code::Frozen => Denial::Frozen,
                Code::Revoked => Denial::Revoked,
                _ => Denial::RunClosed,
            };
            return Ok(Some((denial, refusal.message())));
        }
        let texts = || {
            let expected = request.expect.iter().flatten().map(|(_, value)| value.as_str());
            expected
                .chain([request.key.as_str()])
                .chain(request.particulars.texts.iter().map(String::as_str))
                .chain(request.grant.as_ref().map(|grant| grant.id.as_str()))
                .collect()
        };
        if let Some(spent) = spent_among(texts, None, view)? {
            return Ok(Some((
                Denial::AuthorityConsumed,
                refusals::authority_consumed(identity, &spent).message(),
            )));
        }
        // With no config, a route's budget is not known here. The gateway holds the key to it.
        let configured =
            (policy.is_configured || !routed).then(|| policy.type_budget(&request.action_type));
        if let Some((action, _)) = action.zip(configured).filter(|(action, budget)| {
            action.status != Status::Completed && action.is_out_of_attempts(*budget)
        }) {
            return Ok(Some((
                Denial::BudgetExhausted,
                refusals::budget_exhausted(action).message(),
            )));
        }

        let Some(grant) = &request.grant else { return Ok(None) };
        let Some(prior) = view.grant(&grant.id)?.map_or(Ok(None), |holder| view.action(holder))?
        else {
            return Ok(None);
        };
        // A grant is taken by its first claim, or two actions could each be open on it.
        if prior.id == identity.id()
            && (prior.status == Status::Started || prior.cause == Some(Cause::Withdrawn))
            && prior.grant.as_ref() == Some(grant)
        {
            return Ok(None);
        }
        let denied = GrantDenied {
            grant_id: grant.id.clone(),
            scope: grant.scope.clone(),
            prior_action_id: prior.id,
            prior_status: prior.status,
            attempted_key: request.key.clone(),
            attempted_action_type: request.action_type.clone(),
        };
        draft.log(run, Origin::Deterministic, Fact::GrantDenied(denied));
        let by = match prior.identity.tenant == identity.tenant {
            true => format!(" by {}, which is {}", prior.id, prior.status),
            false => String::new(),
        };
        let reason = format!("the grant '{}' was used{by}. Claim with a new grant.", grant.id);
        Ok(Some((Denial::GrantDenied, reason)))
    }
}
