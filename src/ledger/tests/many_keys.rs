//! Seeded schedules of many keys, with failures, lost answers, resends, dead gateways, verdicts and the
//! passing of time. A model of the upstream keeps what was really performed.

use std::sync::Arc;

use fastrand::Rng;

use super::rows::Rows;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::{Command, Draft};
use crate::model::action::{Cause, Settlement, Verdict};
use crate::model::event::Fact;
use crate::model::ids::{ActionId, GatewayId, Nonce, RunId};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::effect::Effect;

/// A route whose keys may be resent and repeated.
pub const ROUTE: &str = "[[routes]]\nhost = 'pay.test'\naction_type = 'charge'\nkey_template = '{order}'\n\
    claim = 'auto'\ntimeout = '10s'\nsettle_time = '1s'\nrepeat_after = '30s'\n\
    idempotency_header = 'Key'\nmax_attempts = 50\n";
pub const STEPS: usize = 200;
pub const WINDOW_MS: i64 = 60_000;

/// A rule that a test takes away, to show that the schedules would notice its loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removed {
    ChargeAtDispatch,
    UnknownStaysSpent,
    WholeWindow,
}

/// One effect as the upstream knows it. Its resends are the same effect.
pub struct Sent {
    action: ActionId,
    pub amount: u64,
    pub at: i64,
    pub is_performed: bool,
    pub is_undone: bool,
}

pub struct Schedule<'a> {
    pub rng: Rng,
    pub rows: Rows,
    pub policy: &'a Arc<Policy>,
    effects: &'a [(u64, Arc<Effect>)],
    removed: Option<Removed>,
    gateway: GatewayId,
    pub sent: Vec<Sent>,
    /// Each attempt that is under way, with the index of its effect.
    flying: Vec<(Attempt, usize)>,
}

impl<'a> Schedule<'a> {
    /// Each of `effects` comes with its amount.
    pub fn new(
        seed: u64,
        policy: &'a Arc<Policy>,
        effects: &'a [(u64, Arc<Effect>)],
        removed: Option<Removed>,
    ) -> Self {
        let (rows, sent, flying) = Default::default();
        let rng = Rng::with_seed(seed);
        Self { rng, rows, policy, effects, removed, gateway: GatewayId([0; 8]), sent, flying }
    }

    pub fn take_step(&mut self) {
        match self.rng.u8(..20) {
            0..=6 => self.request(),
            7..=12 if !self.flying.is_empty() => self.deliver(true),
            13 => self.kill_gateway(),
            14..=15 if !self.sent.is_empty() => self.resolve(),
            16 => drop(self.rows.sweep().map(|sweep| self.rows.commit(&sweep))),
            _ => self.rows.now += self.rng.i64(0..8000),
        }
    }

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
            self.sent.push(Sent {
                action,
                amount,
                at: self.rows.now,
                is_performed: false,
                is_undone: false,
            });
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
        let latest = self.sent.iter_mut().rfind(|sent| sent.action == action_id).unwrap();
        let verdict = match latest.is_performed {
            true if latest.is_undone || self.rng.u8(..8) == 0 => Verdict::Compensated,
            true => Verdict::Occurred,
            false => Verdict::NotOccurred,
        };
        let resolved = self.rows.commit(&Resolve {
            action_id,
            verdict,
            attempt: self.rows.actions[&action_id].attempt,
            looked_at: Timestamp(self.rows.now),
            witness: Witness::Person { force: false },
            external_id: None,
            note: None,
            operator: None,
        });
        latest.is_undone |= verdict == Verdict::Compensated && resolved.is_ok();
    }
}
