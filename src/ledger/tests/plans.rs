//! Seeded schedules of many keys under a plan of two steps, which is superseded at random moments.

use std::sync::Arc;

use super::many_keys::{ROUTE, Removed, STEPS, Schedule};
use crate::config::Format;
use crate::config::plans::{PlanContext, compile};
use crate::ledger::plans::certify::{Certified, CertifyPlan, EarlierEffects};
use crate::model::ids::RunId;
use crate::testing::samples::{effect, policy};

/// How many effects each step makes. An effect's amount is the index of its step.
const COUNT: usize = 3;

impl Schedule<'_> {
    /// Certifies the same steps under another goal.
    fn certify(&mut self) {
        let step = |id: u8, needs: &str| {
            let effect = format!("action_type = 'charge', key_prefix = '{id}', count = {COUNT}");
            format!("[[steps]]\nid = 's{id}'\nneeds = [{needs}]\neffects = [{{ {effect} }}]\n")
        };
        let text = format!("goal = '{}'\n{}{}", self.rng.u64(..), step(0, ""), step(1, "'s0'"));
        let context = PlanContext { policy: self.policy, granted: None };
        let plan = compile("plan", text.as_bytes(), Format::Toml, context).ok().unwrap().value;
        let mut actions: Vec<_> = self.rows.actions.keys().copied().collect();
        actions.sort();
        let certified = self.rows.commit(&CertifyPlan {
            run: RunId::fallback(),
            plan: Arc::new(plan),
            policy: self.policy.clone(),
            token: None,
            note: None,
            signature: None,
            directory: None,
            earlier: EarlierEffects { actions, heads: Vec::new() },
        });
        assert!(matches!(certified, Ok(Some(Certified::Now { .. }))));
    }

    /// Counts the effects of a step that the upstream has performed, and nobody has undone.
    fn standing(&self, step: u64) -> usize {
        let own = self.sent.iter().filter(|sent| sent.amount == step);
        own.filter(|sent| sent.is_performed && !sent.is_undone).count()
    }

    fn keeps_the_plan(&mut self) -> bool {
        self.certify();
        (0..STEPS).all(|_| {
            if self.rng.u8(..25) == 0 {
                self.certify();
            }
            let before = self.sent.len();
            self.take_step();
            let has_begun_second = self.sent.get(before).is_some_and(|sent| sent.amount == 1);
            let is_in_order = !has_begun_second || self.standing(0) == COUNT;
            is_in_order && self.standing(0).max(self.standing(1)) <= COUNT
        })
    }
}

/// Returns the first seed that breaks the plan, or else how many schedules got to its end.
fn run(seeds: std::ops::Range<u64>, removed: Option<Removed>) -> Result<u64, u64> {
    let policy = &Arc::new(policy(ROUTE));
    let of_order = |order: u64| {
        let body = format!(r#"{{"order": "{}:{order}"}}"#, order % 2);
        (order % 2, Arc::new(effect(policy, "https://pay.test/", &[], body.as_bytes()).unwrap()))
    };
    let effects = &Vec::from_iter((0..8).map(of_order));
    let finishes = |seed| {
        let mut schedule = Schedule::new(seed, policy, effects, removed);
        schedule.keeps_the_plan().then(|| u64::from(schedule.standing(1) == COUNT)).ok_or(seed)
    };
    seeds.map(finishes).sum()
}

#[test]
fn no_schedule_passes_a_count_or_breaks_the_order() {
    let seeds = super::seeds(300);
    let count = seeds.end - seeds.start;
    let finished = run(seeds, None).expect("run this seed alone, with FIRST_SEED and SCHEDULES=1");
    assert!(finished >= count / 3, "only {finished} schedules got to the plan's end");
}

#[test]
fn the_schedules_notice_if_doubt_gives_a_place_back() {
    assert!(run(0..300, Some(Removed::UnknownStaysSpent)).is_err());
}
