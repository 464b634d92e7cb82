//! What a launch makes of the effects that the run's earlier launches sent.
//!
//! An effect is *unrepeated* if an earlier launch sent it and then failed, died or was superseded,
//! and the present launch has not asked for it. An agent that rewords a request leaves exactly such
//! an effect behind, so a request with a new key is compared with them.

use std::time::Duration;

use super::{RunningLaunch, has_died};
use crate::ledger::actions::doubt::current;
use crate::ledger::rows::{LaunchEffect, LaunchEffectRow};
use crate::ledger::{Draft, StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::event::{Fact, Origin};
use crate::model::ids::ActionId;
use crate::model::launch::LaunchKind;
use crate::model::repeat::Likeness;
use crate::model::time::Timestamp;
use crate::policy::rules::lookalike::Lookalike;
use crate::policy::rules::rule::{OnDuplicate, Route};

/// Actions are read this many at a time, because PostgreSQL needs a round trip for each read that
/// depends on the one before.
const ACTIONS_PER_READ: usize = 100;

impl RunningLaunch {
    /// Returns the action as an effect of this run, if one of its launches has sent it.
    pub fn effect(&self, id: ActionId, view: &dyn View) -> StoreResult<Option<LaunchEffect>> {
        view.get::<LaunchEffectRow>(&(self.run.clone(), id))
    }

    /// Whether a request for this effect's key must get a replay, even if the route's
    /// `repeat_after` has passed. The time that a durable run was down does not count: the wait
    /// starts again when the launch first asks for the key.
    pub fn still_means(&self, effect: &LaunchEffect, route: &Route, now: Timestamp) -> bool {
        if !self.launch.start.kind.is_durable() || route.on_duplicate == OnDuplicate::Send {
            return false;
        }
        match effect.asked_by.get(&self.number()) {
            Some(asked_at) => !route.repeats_after(self.time_since(effect, *asked_at, now)),
            None => self.retraces(effect),
        }
    }

    /// Whether the launch's first request for the effect's key is that effect. A run that has
    /// succeeded means its old effects only until it goes live.
    pub fn retraces(&self, effect: &LaunchEffect) -> bool {
        !self.is_past(effect) && (effect.is_open || !self.launch.is_live)
    }

    /// Returns how long ago the effect was last sent, as the agent would reckon it had it never been
    /// restarted. This launch first asked for the key at `asked_at`.
    fn time_since(&self, effect: &LaunchEffect, asked_at: Timestamp, now: Timestamp) -> Duration {
        if effect.launch == self.number() {
            return asked_at.until(now);
        }
        let by_own_clock = asked_at.until(now).saturating_sub(effect.retrace_time);
        // A replayed call takes no time now, and counts for the time that it took then.
        let later_call = self
            .launch
            .last_replay
            .filter(|replay| replay.maker == effect.launch && effect.sent_at < replay.recorded_at);
        later_call.map_or(by_own_clock, |replay| {
            effect.sent_at.until(replay.recorded_at) + replay.replayed_at.until(now)
        })
    }

    /// Whether the agent has resumed from a checkpoint that is newer than the effect, and so will
    /// never ask for it. The proof is that the oldest recording which this launch was given, among
    /// those of the launch that sent the effect, was asked for after the effect.
    ///
    /// That proves nothing of an agent with parallel branches. One branch may be given a late
    /// recording while another is still before its own effect, and is about to reword it.
    fn is_past(&self, effect: &LaunchEffect) -> bool {
        let oldest_hit = self.launch.oldest_hits.get(&effect.launch);
        self.launch.start.kind == LaunchKind::Checkpointed
            && !self.all.has_parallel_branches
            && oldest_hit.is_some_and(|hit| effect.number <= hit.effects_before)
    }

    /// Logs that this launch has been told that the effect is done, unless the log says so already.
    pub fn log_repeat(&self, effect: &LaunchEffect, draft: &mut Draft) {
        let launch = self.number();
        if !effect.asked_by.contains_key(&launch) {
            let repeated = Fact::EffectRepeated { launch, action_id: effect.action_id };
            draft.log(&self.run, Origin::Deterministic, repeated);
        }
    }

    /// Returns how this launch looks for possible repeats on the route, if it does.
    pub fn lookalike_rule<'r>(&self, route: &'r Route) -> Option<&'r Lookalike> {
        let is_default_on =
            self.launch.start.kind.is_durable() && route.on_duplicate != OnDuplicate::Send;
        route.lookalike.as_ref().or(is_default_on.then_some(const { &Lookalike::ANY }))
    }

    /// Finds the oldest unrepeated effect that a request with this `likeness` may be repeating.
    pub fn find_lookalike(
        &self,
        route: &Route,
        likeness: &Likeness,
        view: &dyn View,
        now: Timestamp,
    ) -> StoreResult<Option<(LaunchEffect, Action)>> {
        let Some(rule) = self.lookalike_rule(route) else { return Ok(None) };
        // Once a launch has caught up, this spares it reading the run's effects for each new one.
        let knows_every_effect = self.launch.known_effects >= self.all.open_effects;
        if knows_every_effect || self.launch.is_all_different {
            return Ok(None);
        }
        let running = self.all.running.iter().filter(|launch| !has_died(launch, view));
        let running: Vec<_> = running.map(|launch| launch.number()).collect();
        let is_unrepeated = |effect: &LaunchEffect| {
            effect.is_open
                && effect.launch < self.number()
                && !running.contains(&effect.launch)
                && !effect.asked_by.contains_key(&self.number())
                && !self.is_past(effect)
        };
        let mut effects = view.list_group::<LaunchEffectRow, _, _>(&self.run)?;
        effects.retain(|effect| {
            effect.action_type == route.action_type
                && is_unrepeated(effect)
                && rule.is_recent(effect.sent_at.until(now), self.launch.start.kind)
                && Lookalike::agree(&effect.likeness, likeness)
        });
        effects.sort_by_key(|effect| effect.number);
        let found = first_performed(&effects, |effect| effect.action_id, view, now)?;
        Ok(found.map(|(effect, action)| (effect.clone(), action)))
    }
}

/// Returns the first of `items` whose action was performed or may have been, with that action.
pub fn first_performed<'a, T>(
    items: &'a [T],
    action_of: impl Fn(&T) -> ActionId,
    view: &dyn View,
    now: Timestamp,
) -> StoreResult<Option<(&'a T, Action)>> {
    for part in items.chunks(ACTIONS_PER_READ) {
        let actions = part.iter().map(|item| current(action_of(item), view, now));
        for (item, action) in part.iter().zip(actions.collect::<StoreResult<Vec<_>>>()?) {
            let lost =
                || StoreError::Damaged(format!("{} was sent, and has no row", action_of(item)));
            let action = action.ok_or_else(lost)?;
            if action.may_ever_have_happened() {
                return Ok(Some((item, action)));
            }
        }
    }
    Ok(None)
}
