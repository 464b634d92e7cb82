//! Finds the step of a run's plan in which a new effect falls, or says why there is none.

use super::step::TrackedStep;
use super::{CertifiedPlan, FileQuery, MeasuredFiles, governing, leases};
use crate::ledger::rows::{PlanState, PrefixName, PrefixRow};
use crate::ledger::{Draft, Steps, StoreResult, View};
use crate::model::action::Action;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionType, Identity, Key, RunId};
use crate::model::plan::{Placed, Placement, Slot, Tally, prefixes_of};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::shell_word;
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// An effect that a run wants to make.
pub struct PlanRequest<'a> {
    pub policy: &'a Policy,
    pub run: &'a RunId,
    pub identity: &'a Identity,
    /// The key as it was given, even if the ledger conceals it.
    pub key: &'a Key,
    pub action: Option<&'a Action>,
    pub kind: EffectKind,
    /// The files that an earlier answer asked for, as they are now.
    pub files: Option<&'a MeasuredFiles>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EffectKind {
    New,
    /// An effect in doubt, sent again under its idempotency key.
    Resend,
    /// A write that sets a state, exactly as the key's last request did.
    SameWrite,
    /// A claim for a request that is still to be sent.
    Notice,
}

/// What the run's plan says of an effect.
pub enum Placing {
    /// The effect may go ahead, and there is nothing to log.
    Free,
    In(Placed),
    /// Nothing else stands in the way. Ask again with these files measured.
    NeedsFiles(FileQuery),
    Refused(Refusal),
}

impl Placing {
    /// Returns what the effect's event must say, once the effect is admitted.
    pub fn placed(&self) -> Option<Box<Placed>> {
        match self {
            Self::In(placed) => Some(Box::new(placed.clone())),
            Self::Free | Self::NeedsFiles(_) | Self::Refused(_) => None,
        }
    }
}

pub fn place(request: &PlanRequest<'_>, view: &dyn View) -> StoreResult<Placing> {
    let PlanRequest { policy, run, identity, action, kind, .. } = *request;
    let Some(state) = governing(run, view)? else {
        // A dry run must get to its end in order to draft the plan.
        if policy.plans.publishes(&identity.action_type) && !policy.is_dry_run {
            let reason = format!("{identity} publishes, and the run '{run}' has no certified plan");
            return Ok(Placing::Refused(not_in_plan(reason, run)));
        }
        return Ok(Placing::Free);
    };
    if let Some(refusal) = closed_plan(&state, view)? {
        return Ok(Placing::Refused(refusal));
    }
    let placer = Placer { request, state: &state, view };
    let earlier = action.and_then(|action| placement_in(&state, action));
    match (kind, earlier) {
        (EffectKind::Notice, Some(_)) => Ok(Placing::Free),
        (EffectKind::Resend, Some(Placement { tally: Tally::Open, .. })) => Ok(Placing::Free),
        (EffectKind::SameWrite, Some(earlier)) if earlier.tally == Tally::Open => {
            placer.try_slot(earlier.slot.clone(), Counting::Already)
        }
        (EffectKind::SameWrite, Some(earlier))
            if earlier.restates || earlier.tally == Tally::Completed =>
        {
            placer.try_slot(earlier.slot.clone(), Counting::Restates)
        }
        _ => placer.find_slot(),
    }
}

/// Returns a refusal if the run that owns the plan is closed.
fn closed_plan(state: &PlanState, view: &dyn View) -> StoreResult<Option<Refusal>> {
    let is_closed = view.run(&state.run)?.is_some_and(|owner| !owner.is_open());
    let reason = || format!("the run is under the plan of '{}', which is closed", state.run);
    Ok(is_closed.then(|| not_in_plan(reason(), &state.run)))
}

/// A routed tool call is placed when its request is sent. Any other was placed when it was claimed, but
/// that may have been before the plan, so its step is asked again.
pub fn place_tool_call(
    policy: &Policy,
    run: &RunId,
    claimed: &Action,
    now: Timestamp,
    view: &dyn View,
) -> StoreResult<Placing> {
    let Some(state) = governing(run, view)?.filter(|_| !claimed.routed) else {
        return Ok(Placing::Free);
    };
    if let Some(refusal) = closed_plan(&state, view)? {
        return Ok(Placing::Refused(refusal));
    }
    let identity = &claimed.identity;
    let request = &PlanRequest {
        policy,
        run,
        identity,
        key: &identity.key,
        action: Some(claimed),
        kind: EffectKind::New,
        files: None,
        now,
    };
    let placer = Placer { request, state: &state, view };
    let Some(Placement { slot, .. }) = placement_in(&state, claimed) else {
        return Ok(placer.outside("no step has it"));
    };
    let step = TrackedStep::read(&slot.run, slot.step, view)?;
    let count = step.as_ref().and_then(|step| step.counts().nth(slot.effect));
    if count.is_some_and(|(effect, count)| count.spent > effect.max) {
        return Ok(placer.outside("its step has more claims than it may have"));
    }
    placer.try_slot(slot.clone(), Counting::Already)
}

/// Counts a completed action towards a step whose prefix is its very key. Otherwise that step could
/// never pass, since a request for the key is only replayed.
pub fn adopt(
    run: &RunId,
    key: &Key,
    action: &Action,
    view: &dyn View,
    draft: &mut Draft,
) -> StoreResult<()> {
    let Some(state) = governing(run, view)? else { return Ok(()) };
    if placement_in(&state, action).is_some()
        || action.pruned_attempt().is_some()
        || !prefixes_of(key.as_str()).any(|prefix| prefix == key.as_str())
    {
        return Ok(());
    }
    for slot in slots_of(&state, &action.identity.action_type, key.as_str(), view)? {
        let step = TrackedStep::read(&slot.run, slot.step, view)?;
        if step.is_some_and(|step| has_room(&step, slot.effect)) {
            log_adoption(run, action, slot, false, draft);
            break;
        }
    }
    Ok(())
}

pub(super) fn log_adoption(
    run: &RunId,
    action: &Action,
    slot: Slot,
    restates: bool,
    draft: &mut Draft,
) {
    let placed = Placed { slot, restates, displaces: Vec::new() };
    let step = Steps::after(action.id, Some(action)).next(placed);
    draft.log(run, Origin::Deterministic, Fact::ActionPlanned(step));
}

/// Returns the action's place in the plan that is in force.
pub fn placement_in<'a>(state: &PlanState, action: &'a Action) -> Option<&'a Placement> {
    let mut placements = action.placements.iter();
    placements.find(|placement| {
        placement.slot.run == state.run && placement.slot.version == state.version
    })
}

/// Lists the slots that have exactly this prefix.
fn slots_of(
    state: &PlanState,
    action_type: &ActionType,
    prefix: &str,
    view: &dyn View,
) -> StoreResult<Vec<Slot>> {
    let found =
        view.get::<PrefixRow>(&(state.run.clone(), PrefixName::new(action_type, prefix)))?;
    let slot =
        |(step, effect)| Slot { run: state.run.clone(), version: state.version, step, effect };
    Ok(found.into_iter().flatten().map(slot).collect())
}

fn has_room(step: &TrackedStep, effect: usize) -> bool {
    step.counts().nth(effect).is_some_and(|(effect, count)| count.spent < effect.max)
}

/// Whether an effect needs room in its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counting {
    New,
    /// The effect continues one that is counted, and is in doubt.
    Already,
    /// The effect sets again what a counted one has set.
    Restates,
}

struct Placer<'a> {
    request: &'a PlanRequest<'a>,
    state: &'a PlanState,
    view: &'a dyn View,
}

impl Placer<'_> {
    /// Takes the first slot that admits the effect: by the longest prefix, and then by the steps' order.
    fn find_slot(&self) -> StoreResult<Placing> {
        let PlanRequest { identity, key, .. } = *self.request;
        let mut slots = Vec::new();
        for prefix in prefixes_of(key.as_str()) {
            slots.extend(slots_of(self.state, &identity.action_type, prefix, self.view)?);
        }
        // Every slot is tried, so that PostgreSQL learns of all their rows in one round.
        let tried = slots.into_iter().map(|slot| self.try_slot(slot, Counting::New));
        let tried = tried.collect::<StoreResult<Vec<_>>>()?;
        // A step that the effect can wait for says more than one that is full.
        let rank = |placing: &Placing| match placing {
            Placing::Refused(refusal) if refusal.code == Code::NotInPlan => 2,
            Placing::Refused(_) => 1,
            Placing::Free | Placing::In(_) | Placing::NeedsFiles(_) => 0,
        };
        Ok(tried.into_iter().min_by_key(rank).unwrap_or_else(|| self.outside("no step has it")))
    }

    fn try_slot(&self, slot: Slot, counting: Counting) -> StoreResult<Placing> {
        let Self { request, state, view } = *self;
        let Some(step) = TrackedStep::read(&slot.run, slot.step, view)? else {
            return Ok(self.outside("its step cannot be read"));
        };
        let id = &step.step().id;
        if counting == Counting::New && !has_room(&step, slot.effect) {
            return Ok(
                self.outside(&format!("the step '{id}' has made all such effects that it may"))
            );
        }
        if counting == Counting::New && state.closed.contains(slot.step) {
            return Ok(self.outside(&format!("a step after '{id}' has begun")));
        }
        if let Some(need) = step.certified.ancestors.first_outside(&state.done) {
            let need = TrackedStep::read(&slot.run, need, view)?;
            return Ok(match need.as_ref().and_then(|need| Some((need, need.lack()?))) {
                Some((need, lack)) => self.waits(&step, need, lack, lack.is_for_operator()),
                None => self.outside("an earlier step cannot be read"),
            });
        }
        if let Some(lack) = step.lack_before_effects() {
            return Ok(self.waits(&step, &step, lack, lack.is_for_operator()));
        }
        if request.kind == EffectKind::Notice {
            return Ok(Placing::Free);
        }
        let displaces = match leases::take(state, &step, request, view)? {
            Ok(displaces) => displaces,
            Err(refusal) => return Ok(Placing::Refused(refusal)),
        };
        if request.policy.plans.publishes(&request.identity.action_type)
            && let Some(held_back) = self.publish_gate(&step)?
        {
            return Ok(held_back);
        }
        Ok(match counting {
            Counting::Already => Placing::Free,
            Counting::New => Placing::In(Placed { slot, restates: false, displaces }),
            Counting::Restates => Placing::In(Placed { slot, restates: true, displaces }),
        })
    }

    /// Returns `None` if every earlier step was accepted on the files as they are now.
    fn publish_gate(&self, step: &TrackedStep) -> StoreResult<Option<Placing>> {
        let Some(plan) = CertifiedPlan::own(&self.state.run, self.view)? else {
            return Ok(Some(self.outside("the plan cannot be read")));
        };
        let earlier = || step.certified.ancestors.iter().filter_map(|index| plan.steps.get(index));
        let query = plan.files_behind(earlier());
        let nothing = MeasuredFiles::new();
        let files = self.request.files.unwrap_or(&nothing);
        if query.sets.iter().any(|set| !files.contains_key(set)) {
            return Ok(Some(Placing::NeedsFiles(query)));
        }
        Ok(earlier().find_map(|need| Some(self.waits(step, need, need.staleness(files)?, true))))
    }

    fn outside(&self, why: &str) -> Placing {
        let reason = format!("{} is not in the run's plan: {why}", self.request.identity);
        Placing::Refused(not_in_plan(reason, &self.state.run))
    }

    /// Refuses an effect of `step` for what `awaited` lacks, which may be the same step.
    fn waits(
        &self,
        step: &TrackedStep,
        awaited: &TrackedStep,
        lack: impl std::fmt::Display,
        is_for_operator: bool,
    ) -> Placing {
        let mut reason =
            format!("{} is in the step '{}', which ", self.request.identity, step.step().id);
        if awaited.index() != step.index() {
            reason += &format!("waits for the step '{}'; that step ", awaited.step().id);
        }
        let advice =
            "Nothing was sent. Send it again once that is done, and do not try another way.";
        let refusal = Refusal::new(Code::StepNotReady, format!("{reason}{lack}"), advice);
        Placing::Refused(match is_for_operator {
            true => refusal.with_next_command(awaited.accept_command("continuum", &self.state.run)),
            false => refusal,
        })
    }
}

fn not_in_plan(reason: String, run: &RunId) -> Refusal {
    let advice = "Nothing was sent. Do not try another way. If it is needed, propose a plan that has it, for an operator to certify.";
    let run = shell_word(run.as_str());
    Refusal::new(Code::NotInPlan, reason, advice)
        .with_next_command(format!("continuum plan show {run}"))
}
