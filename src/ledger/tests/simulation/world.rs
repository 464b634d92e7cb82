//! One schedule: a spell of faults in random order, then calm, in which the charge must get made.

use std::collections::HashMap;

use fastrand::Rng;
use http::{HeaderMap, Method, StatusCode};

use super::promises::{BrokenPromise, RemovedRule};
use super::setups::{CHARGES, Charge, GatewayConfig};
use super::upstream::{CHARGED, HttpReply, Upstream, WireRequest};
use crate::ledger::actions::claim::{Claim, ClaimRequest};
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::doubt::as_of;
use crate::ledger::actions::settle::Settle;
use crate::ledger::operator::budget::RaiseBudget;
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::tests::rows::Rows;
use crate::ledger::{Command, Draft, View};
use crate::model::action::{Action, Cause, Status, Verdict};
use crate::model::ids::{GatewayId, Nonce, RunId};
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::policy::outcomes::probe::{ProbeFinding, ProbeScope};
use crate::policy::outcomes::settlement::SentRequest;
use crate::protocol::host::{Host, Scheme, WebOrigin};
use crate::protocol::response::UpstreamResponse;

const FAULTY_STEPS: usize = 120;
const CALM_ROUNDS: usize = 4;
const PROBE: Witness = Witness::Probe(ProbeScope { tenants: false, runs: false });

#[derive(Clone, Copy)]
struct Gateway<'a> {
    id: GatewayId,
    setup: &'a GatewayConfig,
    is_paused: bool,
}

/// A gateway's task that has a permit, from its dispatch to its settlement.
struct Sender {
    gateway: usize,
    attempt: Attempt,
    payload: Charge,
    began: i64,
    stage: Stage,
}

enum Stage {
    Permitted,
    Written,
    Answered(HttpReply),
    Unanswered(Cause),
}

/// A probe or a person, between looking and saying so.
struct Inspection {
    witness: Witness,
    attempt: u32,
    began: i64,
    saw: Option<u16>,
}

pub struct Simulation<'a> {
    rng: Rng,
    setups: &'a [GatewayConfig],
    removed: Option<RemovedRule>,
    is_calm: bool,
    rows: Rows,
    gateways: [Gateway<'a>; 2],
    senders: Vec<Sender>,
    on_the_wire: Vec<WireRequest>,
    inspections: Vec<Inspection>,
    upstream: Upstream,
    /// How long the upstream keeps each key: as long as the config that first sent it said.
    windows: HashMap<Nonce, i64>,
    last_key: Option<Nonce>,
    last_dispatch: i64,
    has_completed: bool,
}

type Checked = Result<(), BrokenPromise>;

impl<'a> Simulation<'a> {
    pub fn new(seed: u64, setups: &'a [GatewayConfig], removed: Option<RemovedRule>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = &setups[rng.usize(..setups.len())];
        let gateways =
            [0, 1].map(|number| Gateway { id: GatewayId([number; 8]), setup, is_paused: false });
        let (rows, upstream) = Default::default();
        Self {
            rng,
            setups,
            removed,
            is_calm: false,
            rows,
            gateways,
            senders: vec![],
            on_the_wire: vec![],
            inspections: vec![],
            upstream,
            windows: HashMap::new(),
            last_key: None,
            last_dispatch: 0,
            has_completed: false,
        }
    }

    pub fn run(mut self) -> Checked {
        for _ in 0..FAULTY_STEPS {
            self.step()?;
            self.check()?;
        }
        self.is_calm = true;
        self.gateways.iter_mut().for_each(|gateway| gateway.is_paused = false);
        for _ in 0..CALM_ROUNDS {
            self.finish_all()?;
            self.rows.now += 13_000;
            self.begin_inspection(PROBE);
            self.finish_all()?;
            if let Some(action) = self.action() {
                self.rows.commit(&RaiseBudget { action_id: action.id, configured: 1, by: 1 });
            }
            self.claim(0);
            self.request(0, 0)?;
        }
        self.finish_all()?;
        if self.has_completed { Ok(()) } else { Err(BrokenPromise::DeadEnd) }
    }

    /// Makes one random thing happen. The ranges are the relative odds.
    fn step(&mut self) -> Checked {
        let (gateway, pick) = (self.rng.usize(..2), self.rng.usize(..64));
        match self.rng.u8(..40) {
            0..=7 if !self.gateways[gateway].is_paused => {
                self.request(gateway, pick.saturating_sub(64 - CHARGES.len() * 4) / 4)?
            }
            8..=9 => self.claim(gateway),
            10..=17 if !self.senders.is_empty() => {
                self.advance_sender(pick % self.senders.len())?
            }
            18..=20 if !self.on_the_wire.is_empty() => self.deliver(pick % self.on_the_wire.len()),
            21..=27 => self.rows.now += self.rng.i64(0..3000),
            28 => self.restart(gateway),
            29..=30 => self.gateways[gateway].is_paused ^= true,
            31..=32 => self.begin_inspection(if pick % 2 == 0 {
                PROBE
            } else {
                Witness::Person { force: false }
            }),
            33..=37 if !self.inspections.is_empty() => {
                self.advance_inspection(pick % self.inspections.len())
            }
            38 => drop(self.rows.sweep().map(|sweep| self.commit(&sweep, |_| {}))),
            _ => {}
        }
        Ok(())
    }

    fn finish_all(&mut self) -> Checked {
        while !self.on_the_wire.is_empty()
            || !self.senders.is_empty()
            || !self.inspections.is_empty()
        {
            if !self.on_the_wire.is_empty() {
                self.deliver(0);
            } else if let Some(sender) = self.senders.first() {
                if matches!(sender.stage, Stage::Written) {
                    self.rows.now = self.rows.now.max(sender.attempt.deadline.0 + 1);
                }
                self.advance_sender(0)?;
            } else {
                self.advance_inspection(0);
            }
            self.check()?;
        }
        Ok(())
    }

    /// Compares the ledger with what the upstream really did.
    fn check(&mut self) -> Checked {
        let status = self.rows.actions.values().next().map(|action| action.status);
        let had_completed =
            std::mem::replace(&mut self.has_completed, status == Some(Status::Completed));
        match (status, self.upstream.charges.len()) {
            (_, 2..) => Err(BrokenPromise::Duplicate),
            (None | Some(Status::Started | Status::Failed), 1) => {
                Err(BrokenPromise::FreedThoughPerformed)
            }
            (Some(Status::Completed), 0) => Err(BrokenPromise::Swallowed),
            _ if had_completed && !self.has_completed => Err(BrokenPromise::LostSuccess),
            _ => Ok(()),
        }
    }

    fn told_of_success(&self, asked: Charge) -> Checked {
        let is_theirs =
            |charge: &Charge| (charge.amount, charge.account) == (asked.amount, asked.account);
        if self.upstream.charges.iter().any(is_theirs) {
            Ok(())
        } else {
            Err(BrokenPromise::Swallowed)
        }
    }

    fn action(&self) -> Option<Action> {
        self.rows
            .actions
            .values()
            .next()
            .map(|action| as_of(action.clone(), &self.rows, Timestamp(self.rows.now)))
    }

    fn is_without(&self, rule: RemovedRule) -> bool {
        self.removed == Some(rule)
    }

    /// Runs a command without committing it. If a rule is removed, `hide` first alters the row.
    fn decide<C: Command>(&self, command: &C, hide: impl Fn(&mut Action)) -> (C::Outcome, Draft) {
        let altered = self.removed.map(|removed| {
            let mut rows = self.rows.clone();
            for action in rows.actions.values_mut() {
                action.flight = action.flight.filter(|_| removed != RemovedRule::Lapse);
                hide(action);
            }
            rows
        });
        let rows = altered.as_ref().unwrap_or(&self.rows);
        let mut draft = Draft::default();
        let outcome = command.decide(rows, Timestamp(self.rows.now), &mut draft).unwrap();
        (outcome, draft)
    }

    fn commit<C: Command>(&mut self, command: &C, hide: impl Fn(&mut Action)) -> C::Outcome {
        let (outcome, draft) = self.decide(command, hide);
        self.rows.write(draft);
        outcome
    }

    /// Kills a gateway, which others may or may not notice, and starts it with the same config or
    /// with another.
    fn restart(&mut self, number: usize) {
        self.senders.retain(|sender| sender.gateway != number);
        let gateway = &mut self.gateways[number];
        self.rows.known_dead.extend(self.rng.bool().then_some(gateway.id));
        let setup = if self.rng.bool() {
            gateway.setup
        } else {
            &self.setups[self.rng.usize(..self.setups.len())]
        };
        *gateway =
            Gateway { id: GatewayId(self.rng.u64(..).to_be_bytes()), setup, is_paused: false };
    }

    fn claim(&mut self, gateway: usize) {
        let GatewayConfig { policy, effects: [effect, ..], .. } = self.gateways[gateway].setup;
        let (action_type, key) = (effect.route.action_type.clone(), effect.key.clone());
        let request = ClaimRequest {
            action_type,
            key,
            run: None,
            stated_tenant: None,
            expect: None,
            grant: None,
            pinning: None,
            unrouted: Default::default(),
        };
        self.commit(&Claim::new(Nonce::from_random([0; 16]), request, policy.clone()), |_| {})
            .unwrap();
    }

    fn request(&mut self, gateway: usize, variant: usize) -> Checked {
        let (Gateway { id, setup, .. }, removed) = (self.gateways[gateway], self.removed);
        let nonce = Nonce::from_random(self.rng.u128(..).to_be_bytes());
        let effect = setup.effects[variant].clone();
        let dispatch = Dispatch {
            waited: !self.is_calm && self.rng.u8(..8) == 0,
            ..Dispatch::new(nonce, setup.policy.clone(), effect, RunId::fallback(), id)
        };
        let (outcome, draft) =
            self.decide(&dispatch, |action| match (removed, &mut action.upstream_key) {
                (Some(RemovedRule::ResendWindow), Some(key)) => {
                    key.expires_at = Timestamp(i64::MAX)
                }
                (Some(RemovedRule::ResendIsIdentical), _) if action.status.holds_key() => {
                    action.signature = Some(dispatch.effect.signature(None, self.rows.salt()));
                }
                _ => {}
            });
        match outcome {
            DispatchOutcome::Send(mut attempt) => {
                if let Some(key) = &mut attempt.upstream_key {
                    key.value = self
                        .last_key
                        .filter(|_| removed == Some(RemovedRule::NewKeyAfterFailure))
                        .unwrap_or(key.value);
                    self.windows.entry(key.value).or_insert(setup.window.unwrap_or(0));
                    self.last_key = Some(key.value);
                }
                attempt.is_resend &= !self.is_without(RemovedRule::ResendNeverFrees);
                // A commit that fails may have landed or not, and its sender cannot tell which.
                let has_failed = !self.is_calm && self.rng.u8(..10) == 0;
                if !has_failed || self.rng.bool() {
                    self.rows.write(draft);
                    self.last_dispatch = self.rows.now;
                }
                let stage =
                    if has_failed { Stage::Unanswered(Cause::Unsent) } else { Stage::Permitted };
                self.senders.push(Sender {
                    gateway,
                    attempt,
                    payload: CHARGES[variant],
                    began: self.rows.now,
                    stage,
                });
                Ok(())
            }
            DispatchOutcome::Replay { response, .. }
                if response.decode().unwrap().0.body() == CHARGED.1 =>
            {
                self.told_of_success(CHARGES[variant])
            }
            _ => Ok(()),
        }
    }

    fn advance_sender(&mut self, index: usize) -> Checked {
        let (now, may_write_late) = (self.rows.now, self.is_without(RemovedRule::WriteDeadline));
        let sender = &mut self.senders[index];
        let Gateway { setup, is_paused, .. } = self.gateways[sender.gateway];
        let is_overdue = now > sender.attempt.deadline.0;
        match sender.stage {
            _ if is_paused => {}
            Stage::Permitted if is_overdue && !may_write_late => {
                sender.stage = Stage::Unanswered(Cause::Unsent)
            }
            Stage::Permitted => {
                let key = sender
                    .attempt
                    .upstream_key
                    .as_ref()
                    .map(|key| (key.value, self.windows[&key.value]));
                let act_by = now.max(sender.began + setup.timeout) + setup.settle_time;
                self.on_the_wire.push(WireRequest {
                    sender: sender.attempt.id,
                    payload: sender.payload,
                    key,
                    act_by,
                });
                sender.stage = Stage::Written;
            }
            Stage::Written if is_overdue => sender.stage = Stage::Unanswered(Cause::Timeout),
            Stage::Written if self.rng.u8(..6) == 0 => {
                sender.stage = Stage::Unanswered(Cause::ConnectionLost)
            }
            Stage::Written => {}
            Stage::Answered(_) | Stage::Unanswered(_) => return self.settle(index),
        }
        Ok(())
    }

    fn deliver(&mut self, index: usize) {
        let request = self.on_the_wire.swap_remove(index);
        if self.rows.now <= request.act_by {
            let reply = self.upstream.handle(
                &request,
                self.rows.now,
                (!self.is_calm).then_some(&mut self.rng),
            );
            let waiting = self.senders.iter_mut().find(|sender| {
                sender.attempt.id == request.sender && matches!(sender.stage, Stage::Written)
            });
            if let Some(sender) = waiting.filter(|_| self.is_calm || self.rng.u8(..4) > 0) {
                sender.stage = Stage::Answered(reply);
            }
        }
    }

    fn settle(&mut self, index: usize) -> Checked {
        let Sender { gateway, attempt, payload, stage, .. } = &self.senders[index];
        let (GatewayConfig { policy, effects: [effect, ..], .. }, payload) =
            (self.gateways[*gateway].setup, *payload);
        let (settle, is_success) = match *stage {
            Stage::Answered(reply @ HttpReply(status, body)) => {
                let (status, headers) = (StatusCode::from_u16(status).unwrap(), &HeaderMap::new());
                let origin = &WebOrigin::new(Scheme::Https, Host::Name("pay.test".into()), None);
                let answer = UpstreamResponse {
                    status,
                    headers,
                    body: Some(body.as_bytes()),
                    trailers: None,
                };
                let (outcome, external_id) = policy.settle(
                    &effect.route.outcomes,
                    &SentRequest {
                        method: &Method::POST,
                        origin,
                        path: "/",
                        agent: None,
                        is_grpc: false,
                        is_aws: false,
                        operation: None,
                    },
                    &answer,
                );
                let response =
                    Some(StoredResponse::new(status, headers, body.as_bytes(), &HeaderMap::new()));
                (
                    Settle {
                        outcome,
                        external_id,
                        response,
                        ..Settle::unanswered(attempt.clone(), Cause::Response)
                    },
                    reply == CHARGED,
                )
            }
            Stage::Unanswered(cause) => (Settle::unanswered(attempt.clone(), cause), false),
            Stage::Permitted | Stage::Written => unreachable!(),
        };
        let (removed, Attempt { id, number, .. }) = (self.removed, settle.attempt.clone());
        self.commit(&settle, |action| match removed {
            Some(RemovedRule::CurrentAttemptOnly) => action.dispatch_id = Some(id),
            Some(RemovedRule::LateSuccess) if action.dispatch_id != Some(id) => {
                action.completed_by = Some(number)
            }
            _ => {}
        });
        // Now and then the commit's acknowledgement is lost, and it is made again later.
        if self.is_calm || self.rng.u8(..8) > 0 {
            self.senders.swap_remove(index);
        }
        match self.action() {
            _ if !is_success => Ok(()),
            Some(Action { status: Status::Completed, .. }) => self.told_of_success(payload),
            _ => Err(BrokenPromise::LostSuccess),
        }
    }

    fn begin_inspection(&mut self, witness: Witness) {
        let now = self.rows.now;
        // A person looks when `actions` says that the upstream is quiet, and may answer much later.
        let is_time = |action: &Action| witness == PROBE || action.quiet_at < Some(Timestamp(now));
        if let Some(action) = self.action().filter(|action| action.is_in_doubt() && is_time(action))
        {
            self.inspections.push(Inspection {
                witness,
                attempt: action.attempt,
                began: now,
                saw: None,
            });
        }
    }

    fn advance_inspection(&mut self, index: usize) {
        let Some(status) = self.inspections[index].saw else {
            let is_down = !self.is_calm && self.rng.u8(..6) == 0;
            self.inspections[index].saw = Some(if is_down { 503 } else { self.upstream.probe() });
            return;
        };
        let (Inspection { witness, attempt, began, .. }, action) =
            (self.inspections.swap_remove(index), self.action().unwrap());
        let today = self.gateways[self.rng.usize(..2)].setup;
        let answer = UpstreamResponse {
            status: StatusCode::from_u16(status).unwrap(),
            headers: &HeaderMap::new(),
            body: None,
            trailers: None,
        };
        let verdict = match today.policy.read_probe(
            &today.effects[0].route,
            today.effects[0].route.probe.as_ref().unwrap(),
            &answer,
        ) {
            ProbeFinding::Occurred { .. } => Verdict::Occurred,
            ProbeFinding::Absent => Verdict::NotOccurred,
            ProbeFinding::Unclear(_) => return,
        };
        let attempt = if self.is_without(RemovedRule::VerdictNamesAttempt) {
            action.attempt
        } else {
            attempt
        };
        let looked_at = Timestamp(if witness == PROBE { began } else { self.rows.now });
        let (removed, quiet_by_today) =
            (self.removed, Timestamp(self.last_dispatch + today.timeout + today.settle_time));
        let resolve = Resolve {
            action_id: action.id,
            verdict,
            attempt,
            looked_at,
            witness,
            external_id: None,
            note: None,
            operator: None,
        };
        // A refused verdict is the ledger doing its job.
        let _ = self.commit(&resolve, |action| match removed {
            Some(RemovedRule::VerdictWaits) => action.quiet_at = None,
            Some(RemovedRule::RecordOfDispatch) => action.quiet_at = Some(quiet_by_today),
            _ => {}
        });
    }
}
