//! Seeded schedules of many keys under one cap.

use std::sync::Arc;

use super::many_keys::{ROUTE, Removed, STEPS, Schedule, Sent, WINDOW_MS};
use crate::ledger::View;
use crate::ledger::rows::TotalRow;
use crate::model::amount::Amount;
use crate::model::cap::{Per, TotalName};
use crate::model::time::Timestamp;
use crate::testing::samples::{effect, policy};

const MAX: u64 = 20;
const KEYS: u64 = 12;

impl Schedule<'_> {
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
            self.take_step();
            !self.is_broken()
        })
    }
}

/// Returns the first seed that breaks the cap, or else how much all the schedules performed.
fn run(seeds: std::ops::Range<u64>, removed: Option<Removed>) -> Result<u64, u64> {
    let policy = &Arc::new(policy(&format!(
        "{ROUTE}[[caps]]\nname = 'spend'\naction_types = 'charge'\nsum = 'amount'\nmax = {MAX}\nwindow = '{WINDOW_MS}ms'"
    )));
    let of_order = |order: u64| {
        let amount = 1 + order % 7;
        let body = format!(r#"{{"order": {order}, "amount": {amount}}}"#);
        (amount, Arc::new(effect(policy, "https://pay.test/", &[], body.as_bytes()).unwrap()))
    };
    let effects = &Vec::from_iter((0..KEYS).map(of_order));
    let performed_in = |seed| {
        let mut schedule = Schedule::new(seed, policy, effects, removed);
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
