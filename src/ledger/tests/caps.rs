//! Seeded schedules of many keys under one cap, with failures, lost answers, resends, dead gateways,
//! verdicts and the passing of time. A model of the upstream adds up what was really performed.

use std::sync::Arc;

use fastrand::Rng;

use super::rows::Rows;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::rows::TotalRow;
use crate::ledger::{Command, Draft, View};
use crate::model::action::{Cause, Settlement, Verdict};
use crate::model::amount::Amount;
use crate::model::cap::{Per, TotalName};
use crate::model::event::Fact;
use crate::model::ids::{ActionId, GatewayId, Nonce, RunId};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::Effect;
use crate::testing::samples::{effect, policy};

const MAX: u64 = 20;
const WINDOW_MS: i64 = 60_000;
const KEYS: u64 = 12;
const STEPS: usize = 200;

/// A rule that a test takes away, to show that the schedules would notice its loss.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Removed {
    ChargeAtDispatch,
    UnknownStaysSpent,
    WholeWindow,
}

/// One effect as the upstream knows it. Its resends are the same effect.
struct Sent {
    action: ActionId,
    amount: u64,
    at: i64,
    is_performed: bool,
}

struct Schedule<'a> {
    rng: Rng,
    rows: Rows,
    policy: &'a Arc<Policy>,
    effects: &'a [(u64, Arc<Effect>)],
    removed: Option<Removed>,
    gateway: GatewayId,
    sent: Vec<Sent>,
    /// Each attempt that is under way, with the index of its effect.
    flying: Vec<(Attempt, usize)>,
}

impl Schedule<'_> {
    fn request(&mut self) {
        let (amount, effect) = self.effects[self.rng.usize(..self.effects.len())].clone();
        let id = Nonce::from_random(self.rng.u128(..).to_be_bytes());
        let dispatch =
            Dispatch::new(id, self.policy.clone(), effect, RunId::fallback(), self.gateway);
        let mut draft = Draft::default();
        let outcome = dispatch.decide(&self.rows, Timestamp(self.rows.now), &mut draft).unwrap();
        for entry in &mut draft.entries {
            let Fact::ActionDispatched(step) = &mut entry.fact else { continue };
            step.change.charges.retain(|_| self.removed != Some(Removed::ChargeAtDispatch));
            for charge in step
                .change
                .charges
                .iter_mut()
                .filter(|_| self.removed == Some(Removed::WholeWindow))
            {
                charge.until = charge.until.map(|until| Timestamp(until.0 - WINDOW_MS / 4));
            }
        }
        self.rows.write(draft);
        let DispatchOutcome::Send(attempt) = outcome else { return };
        let action = attempt.subject.action_id;
        if !attempt.is_resend {
            self.sent.push(Sent { action, amount, at: self.rows.now, is_performed: false });
        }
        self.flying
            .push((attempt, self.sent.iter().rposition(|sent| sent.action == action).unwrap()));
    }

    /// The upstream gets a request, unless its deadline has passed. Its answer may be lost.
    fn deliver(&mut self, is_heard: bool) {
        let (attempt, index) = self.flying.swap_remove(self.rng.usize(..self.flying.len()));
        let is_late = self.rows.now > attempt.deadline.0;
        let (performs, outcome) = match self.rng.u8(..8) {
            _ if is_late => (false, Settlement::Unknown),
            0 => (false, Settlement::Failed),
            1 => (false, Settlement::Retry),
            2 => (false, Settlement::Unknown),
            3 | 4 if self.removed == Some(Removed::UnknownStaysSpent) => (true, Settlement::Failed),
            3 | 4 => (true, Settlement::Unknown),
            _ => (true, Settlement::Completed),
        };
        self.sent[index].is_performed |= performs;
        if is_heard {
            self.rows.commit(&Settle { outcome, ..Settle::unanswered(attempt, Cause::Response) });
        }
    }

    fn kill_gateway(&mut self) {
        while !self.flying.is_empty() {
            self.deliver(false);
        }
        self.rows.known_dead.push(self.gateway);
        self.gateway = GatewayId(self.rng.u64(..).to_be_bytes());
    }

    /// A person looks at the upstream, and says truly what they see there, or undoes it.
    fn resolve(&mut self) {
        let action_id = self.sent[self.rng.usize(..self.sent.len())].action;
        let latest = self.sent.iter().rfind(|sent| sent.action == action_id).unwrap();
        let verdict = match latest.is_performed {
            true if self.rng.u8(..8) == 0 => Verdict::Compensated,
            true => Verdict::Occurred,
            false => Verdict::NotOccurred,
        };
        drop(self.rows.commit(&Resolve {
            action_id,
            verdict,
            attempt: self.rows.actions[&action_id].attempt,
            looked_at: Timestamp(self.rows.now),
            witness: Witness::Person { force: false },
            external_id: None,
            note: None,
            operator: None,
        }));
    }

    /// Whether some window holds more than the maximum, or the ledger counts less than was performed.
    fn is_broken(&self) -> bool {
        let performed_by = |end: i64| -> u64 {
            let within =
                |sent: &&Sent| sent.is_performed && (end - WINDOW_MS..=end).contains(&sent.at);
            self.sent.iter().filter(within).map(|sent| sent.amount).sum()
        };
        let name =
            TotalName { cap: "spend".parse().unwrap(), per: Per::All, holder: None, by: None };
        let total = (&self.rows as &dyn View).get::<TotalRow>(&name.id()).unwrap();
        assert!(total.as_ref().is_none_or(|total| total.slices.len() <= 62));
        let counted =
            total.map(|total| total.used(true, Timestamp(self.rows.now))).unwrap_or_default();
        self.sent.iter().any(|sent| performed_by(sent.at) > MAX)
            || counted < Amount::from(performed_by(self.rows.now))
    }

    fn keeps_the_cap(&mut self) -> bool {
        (0..STEPS).all(|_| {
            match self.rng.u8(..20) {
                0..=6 => self.request(),
                7..=12 if !self.flying.is_empty() => self.deliver(true),
                13 => self.kill_gateway(),
                14..=15 if !self.sent.is_empty() => self.resolve(),
                16 => drop(self.rows.sweep().map(|sweep| self.rows.commit(&sweep))),
                _ => self.rows.now += self.rng.i64(0..8000),
            }
            !self.is_broken()
        })
    }
}

/// Returns the first seed that breaks the cap, or else how much all the schedules performed.
fn run(seeds: std::ops::Range<u64>, removed: Option<Removed>) -> Result<u64, u64> {
    let policy = &Arc::new(policy(&format!(
        "[[routes]]\nhost = 'pay.test'\naction_type = 'charge'\nkey_template = '{{order}}'\nclaim = 'auto'\n\
         timeout = '10s'\nsettle_time = '1s'\nrepeat_after = '30s'\nidempotency_header = 'Key'\nmax_attempts = 50\n\
         [[caps]]\nname = 'spend'\naction_types = 'charge'\nsum = 'amount'\nmax = {MAX}\nwindow = '{WINDOW_MS}ms'"
    )));
    let of_order = |order: u64| {
        let amount = 1 + order % 7;
        let body = format!(r#"{{"order": {order}, "amount": {amount}}}"#);
        (amount, Arc::new(effect(policy, "https://pay.test/", &[], body.as_bytes()).unwrap()))
    };
    let effects = &Vec::from_iter((0..KEYS).map(of_order));
    let performed_in = |seed| {
        let (rows, sent, flying) = Default::default();
        let rng = Rng::with_seed(seed);
        let mut schedule = Schedule {
            rng,
            rows,
            policy,
            effects,
            removed,
            gateway: GatewayId([0; 8]),
            sent,
            flying,
        };
        let is_kept = schedule.keeps_the_cap();
        let performed = schedule.sent.iter().filter(|sent| sent.is_performed);
        is_kept.then(|| performed.map(|sent| sent.amount).sum::<u64>()).ok_or(seed)
    };
    seeds.map(performed_in).sum()
}

#[test]
fn no_schedule_takes_a_cap_past_its_maximum() {
    let seeds = super::seeds(500);
    let count = seeds.end - seeds.start;
    let performed = run(seeds, None).expect("run this seed alone, with FIRST_SEED and SCHEDULES=1");
    assert!(performed > count * MAX, "the window never moved on: {performed}");
}

#[test]
fn the_schedules_notice_the_loss_of_each_rule() {
    for removed in [Removed::ChargeAtDispatch, Removed::UnknownStaysSpent, Removed::WholeWindow] {
        assert!(run(0..500, Some(removed)).is_err(), "{removed:?}");
    }
}
