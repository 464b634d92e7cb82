//! The gateway's part of the simulation: it turns the agent's requests into the ledger's commands.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::agent::{Step, Wording};
use super::promises::BrokenPromise::*;
use super::promises::RemovedRule::{self, *};
use super::promises::{Checked, promise};
use super::services::{Email, ModelReply};
use super::world::{Simulation, run};
use crate::ledger::View;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::launches::dropping;
use crate::ledger::launches::recordings::{AskForReply, Miss, RecordReply, ReplyOutcome};
use crate::ledger::rows::Recording;
use crate::model::action::{Cause, Settlement};

use crate::model::ids::{ActionId, Identity, Nonce, Tenant};
use crate::model::launch::LaunchRef;
use crate::model::recording::{Attachment, RecordingKind};
use crate::model::refusal::Code;
use crate::model::response::StoredResponse;
use crate::policy::Policy;
use crate::policy::recording::RecordingKey;
use crate::testing::samples::{effect, policy, recorded_digest};

pub fn config(removed: Option<RemovedRule>) -> Arc<Policy> {
    let lookalike = match removed {
        Some(OnlySameFieldsMustAgree) => "same = ['to', 'text']",
        Some(SameFieldsMustAgree) => "same = []",
        Some(EffectCountsWithinItsTime) => "same = ['to'], within = '1ms'",
        Some(ReplayIsNoDefault) => "same = ['to'], then = 'replay'",
        _ => "same = ['to'], within = '24h'",
    };
    let ignored = if removed == Some(NothingMaskedByGuess) { "'history'" } else { "" };
    let route = "[[routes]]\nclaim = 'auto'\nmax_attempts = 1000\nsettle_time = 0";
    Arc::new(policy(&format!(
        "[[allow]]\nhost = 'model.test'\nmethods = 'POST'\nrecord = true\nrecord_ignore = [{ignored}]\n\
         [[allow]]\nhost = 'read.test'\nmethods = 'POST'\nrecord = 'read'\n\
         {route}\nhost = 'set.test'\naction_type = 'set'\nkey_template = '{{branch}}'\non_duplicate = 'send'\n\
         {route}\nhost = 'mail.test'\naction_type = 'email'\nkey_template = '{{@fingerprint}}'\n\
         lookalike = {{ {lookalike} }}"
    )))
}

/// One branch of one launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Client {
    pub launch: u64,
    pub branch: usize,
}

/// A reply that the gateway is receiving, and has not yet recorded.
pub struct OpenReply {
    /// `None` once the client has hung up or died.
    pub client: Option<Client>,
    /// `None` if the reply is not being recorded.
    miss: Option<Miss>,
    kind: RecordingKind,
    value: Wording,
    pub is_given: bool,
}

/// A guarded request that has been dispatched and not yet settled.
pub struct Flight {
    pub client: Client,
    attempt: Attempt,
    step: Step,
    value: Wording,
    is_performed: bool,
}

impl Simulation<'_> {
    /// Makes the request that the client's branch is at. A request that must wait changes nothing.
    pub fn request(&mut self, client: Client) -> Checked {
        let Some(agent) = self.agent(client.launch) else { return Ok(()) };
        let branch = &agent.branches[client.branch];
        let step = self.scenario.branches[client.branch].get(branch.progress.step);
        match (step, branch.progress.decision) {
            _ if branch.is_waiting => Ok(()),
            (None, _) => Ok(()),
            (Some(step), None) => self.ask(client, *step),
            (Some(step), Some(value)) => self.act(client, *step, value),
        }
    }

    /// Makes a model call or a read.
    fn ask(&mut self, client: Client, step: Step) -> Checked {
        let prompt = self.agent(client.launch).unwrap().prompt(client.branch, step);
        let account = if self.lacks(AccountInName) { 0 } else { prompt.account };
        let (kind, url, body) = match step {
            Step::Read => (RecordingKind::Read, "https://read.test/", json!({})),
            _ => {
                let body = json!({"clock": prompt.clock, "history": prompt.history});
                (RecordingKind::Model, "https://model.test/", body)
            }
        };
        let account = account.to_string();
        let headers = [("authorization", account.as_str())];
        let digest = recorded_digest(self.policy, url, &headers, body.to_string().as_bytes());
        let key = RecordingKey::new(&run(), digest, self.rows.salt());
        let is_abandoned_try = |open: &OpenReply| {
            let miss = open.miss.as_ref().filter(|miss| miss.key.name == key.name);
            miss.is_some_and(|miss| {
                miss.launch < client.launch || open.client.is_none() || open.is_given
            })
        };
        if self.open_replies.iter().any(is_abandoned_try) {
            return Ok(());
        }

        let was_live = self.launch_row(client.launch).is_some_and(|launch| launch.is_live);
        let ask = AskForReply {
            run: run(),
            launch: client.launch,
            key,
            rule: url.into(),
            differs_at: None,
            retention: Duration::from_secs(3600),
        };
        let is_parallel = self.open_replies.iter().any(|open| {
            !open.is_given && open.client.is_some_and(|other| other.launch == client.launch)
        });
        let miss = match self.commit(&ask) {
            ReplyOutcome::Replay(_) if was_live && self.lacks(ModelCallsGoOnWhenLive) => None,
            ReplyOutcome::Replay(recording) => return self.replay(client, &recording),
            ReplyOutcome::Send(miss) => Some(Miss { is_parallel, ..miss }),
            ReplyOutcome::Pass => None,
        };
        if !was_live && miss.is_some() {
            self.check_divergence(client.launch)?;
        }
        let value = if kind == RecordingKind::Read {
            self.services.states.get(&client.branch).copied().unwrap_or_default()
        } else {
            self.call_model(client, step)?
        };
        self.branch(client).unwrap().is_waiting = true;
        self.open_replies.push(OpenReply {
            client: Some(client),
            miss,
            kind,
            value,
            is_given: false,
        });
        Ok(())
    }

    fn call_model(&mut self, client: Client, step: Step) -> Result<Wording, super::BrokenPromise> {
        let reply = ModelReply {
            prompt: self.agent(client.launch).unwrap().prompt(client.branch, step),
            asked_at: self.rows.now,
            is_broken: self.has_faults && self.rng.u8(..12) == 0,
            is_poison: self.has_faults && self.scenario.has_poison && self.rng.u8(..8) == 0,
        };
        if !reply.is_broken && client.launch == self.newest_launch {
            let intent = (client.branch, self.branch(client).unwrap().progress.step);
            let must_be_recorded = self.scenario.is_replayable()
                && !self.scenario.has_gateway_deaths
                && !self.has_dropped_recordings;
            promise(
                !must_be_recorded || !self.services.paid_for.contains(&intent),
                ModelAskedAgain,
            )?;
            self.services.paid_for.push(intent);
        }
        self.services.replies.push(reply);
        Ok(self.services.replies.len() - 1)
    }

    /// A launch that has just gone live, with a model's reply from the launch before still unused,
    /// must say so.
    fn check_divergence(&self, launch: u64) -> Checked {
        let recordings = dropping::list(&run(), &self.rows).unwrap();
        let has_unused = recordings.iter().any(|recording| {
            recording.recorded.kind == RecordingKind::Model && recording.last_launch + 1 == launch
        });
        let went_live = self.launch_row(launch).and_then(|launch| launch.went_live);
        let is_silent = went_live.is_some_and(|live| live.unused == 0);
        promise(self.scenario.is_checkpointed || !has_unused || !is_silent, SilentDivergence)
    }

    fn replay(&mut self, client: Client, recording: &Recording) -> Checked {
        let bytes = &self.rows.attachments[&recording.recorded.reply];
        let (value, _): (Wording, u64) = serde_json::from_slice(bytes).unwrap();
        if recording.recorded.kind == RecordingKind::Read {
            let must_be_fresh =
                self.scenario.is_checkpointed || self.branch(client).unwrap().has_written;
            let is_fresh = self.services.states.get(&client.branch) == Some(&value);
            promise(is_fresh || !must_be_fresh, StaleRead)?;
        } else {
            let reply = &self.services.replies[value];
            promise(!reply.is_broken, WrongAnswer)?;
            let hit = (recording.recorded.launch, reply.asked_at);
            self.agent_mut(client.launch).unwrap().hits.push(hit);
        }
        self.give(client, value)
    }

    /// Hands the agent the reply to its model call or read.
    fn give(&mut self, client: Client, value: Wording) -> Checked {
        let at = self.branch(client).unwrap().progress.step;
        let step = self.scenario.branches[client.branch][at];
        self.branch(client).unwrap().is_waiting = false;
        if step != Step::Read {
            let agent = self.agent(client.launch).unwrap();
            let reply = &self.services.replies[value];
            if reply.is_broken {
                return Ok(());
            }
            promise(reply.prompt == agent.prompt(client.branch, step), WrongAnswer)?;
            promise(!agent.given.contains(&value), SameReplyTwice)?;
            if reply.is_poison {
                self.kill_agent(client.launch);
                return Ok(());
            }
            self.agent_mut(client.launch).unwrap().given.push(value);
        }
        let progress = &mut self.branch(client).unwrap().progress;
        match step {
            Step::Think | Step::ThinkAgain | Step::Read => progress.finish_step(value),
            Step::Email(_) | Step::Set => progress.decision = Some(value),
        }
        Ok(())
    }

    /// Moves an open reply on: its client gets it first, and it is recorded after that.
    pub fn advance_reply(&mut self, index: usize) -> Checked {
        let open = &mut self.open_replies[index];
        if let Some(client) = open.client.filter(|_| !open.is_given) {
            open.is_given = true;
            let value = open.value;
            return self.give(client, value);
        }
        let OpenReply { miss, kind, value, is_given, .. } = self.open_replies.remove(index);
        let is_kept = match kind {
            RecordingKind::Model if self.services.replies[value].is_broken => {
                self.lacks(OnlyWholeReplies)
            }
            RecordingKind::Model => is_given || !self.lacks(RestOfReplyIsRead),
            _ => is_given,
        };
        if let Some(miss) = miss.filter(|_| is_kept) {
            self.record(miss, kind, value, is_given || self.lacks(HangUpIsNotGiven));
        }
        Ok(())
    }

    fn record(&mut self, miss: Miss, kind: RecordingKind, value: Wording, is_given: bool) {
        // The nonce gives each attachment its own digest, as encryption does.
        let reply = Ok(Attachment::new(json!([value, self.rng.u64(..)]).to_string().into()));
        let rule = String::new();
        self.has_shown_branches |= miss.is_parallel;
        self.commit(&RecordReply {
            miss,
            kind,
            rule,
            reply,
            tokens: None,
            is_given,
            max_recordings: 1000,
        });
    }

    /// Returns the dispatch of an email or of a write. The model's wording also decides the letter
    /// case of the recipient.
    pub fn dispatch(
        &mut self,
        launch: LaunchRef,
        branch: usize,
        step: Step,
        value: Wording,
    ) -> Dispatch {
        let (url, body) = match step {
            Step::Email(to) => {
                let to =
                    if value.is_multiple_of(2) { json!(to) } else { json!([to.to_uppercase()]) };
                ("https://mail.test/", json!({"to": to, "text": value}))
            }
            _ => ("https://set.test/", json!({"branch": branch, "value": value})),
        };
        let effect = Arc::new(effect(self.policy, url, &[], body.to_string().as_bytes()).unwrap());
        let id = Nonce::from_random(self.rng.u128(..).to_be_bytes());
        Dispatch { launch, ..Dispatch::new(id, self.policy.clone(), effect, run(), self.gateway) }
    }

    /// Sends the email or the write that the model has decided on.
    fn act(&mut self, client: Client, step: Step, value: Wording) -> Checked {
        let has_open_reply = self.open_replies.iter().any(|open| open.is_given);
        let may_be_slow = self.scenario.has_slow_streams && self.may_miss_in_one_branch();
        let gives_up = self.lacks(EffectWaitsForReply) || (may_be_slow && self.rng.bool());
        if has_open_reply && !gives_up {
            return Ok(());
        }
        let is_unnamed = self.lacks(Supersession) && client.launch < self.newest_launch;
        let launch =
            if is_unnamed { LaunchRef::Outside } else { LaunchRef::Durable(client.launch) };
        let dispatch = self.dispatch(launch, client.branch, step, value);
        let action_type = dispatch.effect.route.action_type.clone();
        let key = dispatch.effect.key.clone();
        let own_id = Identity { tenant: Tenant::default(), run: None, action_type, key }.id();
        if let Step::Email(to) = step {
            let intent = (client.branch, self.branch(client).unwrap().progress.step);
            let email = Email { intent, to, sent: None, has_arrived: false };
            self.services.emails.entry(own_id).or_insert(email);
        }

        match self.commit(&dispatch) {
            DispatchOutcome::Send(attempt) => {
                if let Some(email) = self.services.emails.get_mut(&own_id) {
                    email.sent = Some((client.launch, self.rows.now));
                }
                self.branch(client).unwrap().is_waiting = true;
                self.flights.push(Flight { client, attempt, step, value, is_performed: false });
            }
            DispatchOutcome::Replay { subject, .. } | DispatchOutcome::Recorded { subject, .. } => {
                self.tell_done(client, subject.action_id, step, value);
            }
            DispatchOutcome::Wait(_) => {}
            DispatchOutcome::Measure(_) | DispatchOutcome::Revalidate(_) => {
                unreachable!("the config asks for no files")
            }
            DispatchOutcome::Hold(refusal) => {
                self.check_hold(client, own_id, refusal.earlier.as_ref().unwrap().0)?
            }
            DispatchOutcome::Refuse(refusal) => match refusal.code {
                Code::AlreadyCompleted => {
                    self.tell_done(
                        client,
                        refusal.subject.as_ref().unwrap().action_id,
                        step,
                        value,
                    );
                }
                Code::LaunchSuperseded => self.kill_agent(client.launch),
                // The agent tries again, until a person has resolved the action.
                Code::OutcomeUnknown => {}
                other => panic!("refused with {other}: {}", refusal.reason),
            },
        }
        Ok(())
    }

    /// A request is never held for an email to someone else, for one that its launch knows to be
    /// done, or for one that its checkpoint is known to be past.
    fn check_hold(&self, client: Client, held: ActionId, earlier_id: ActionId) -> Checked {
        let agent = self.agent(client.launch).unwrap();
        let earlier = self.services.emails[&earlier_id];
        let (sender, sent_at) = earlier.sent.unwrap();
        let hits = agent.hits.iter().filter(|(maker, _)| *maker == sender);
        let first_hit = hits.map(|(_, asked_at)| *asked_at).min();
        let is_past = self.scenario.is_checkpointed
            && !self.has_shown_branches
            && first_hit.is_some_and(|hit| sent_at < hit);
        let is_to_same = earlier.to == self.services.emails[&held].to;
        promise(is_to_same && !agent.known_done.contains(&earlier_id) && !is_past, NeedlessHold)
    }

    fn tell_done(&mut self, client: Client, action_id: ActionId, step: Step, value: Wording) {
        let Some(agent) = self.agent_mut(client.launch) else { return };
        agent.known_done.push(action_id);
        let branch = &mut agent.branches[client.branch];
        branch.is_waiting = false;
        branch.progress.finish_step(value);
        if step == Step::Set {
            branch.progress.last_set = Some(value);
        }
    }

    /// Moves a guarded request on: the upstream performs it first, and it is settled after that.
    pub fn advance_flight(&mut self, index: usize) -> Checked {
        let flight = &mut self.flights[index];
        let (client, action_id) = (flight.client, flight.attempt.subject.action_id);
        if !std::mem::replace(&mut flight.is_performed, true) {
            let Some(email) = self.services.emails.get_mut(&action_id) else {
                self.services.states.insert(client.branch, flight.value);
                self.branch(client).into_iter().for_each(|branch| branch.has_written = true);
                return Ok(());
            };
            email.has_arrived = true;
            promise(!self.services.inbox.contains(&email.intent), Duplicate)?;
            self.services.inbox.push(email.intent);
            return Ok(());
        }
        let Flight { attempt, step, value, .. } = self.flights.remove(index);
        let miss = attempt.miss.clone().filter(|_| step == Step::Set);
        let empty = HeaderMap::new();
        self.commit(&Settle {
            outcome: Settlement::Completed,
            response: Some(StoredResponse::new(StatusCode::OK, &empty, b"", &empty)),
            ..Settle::unanswered(attempt, Cause::Response)
        });
        if let Some(miss) = miss {
            self.record(*miss, RecordingKind::Write, value, true);
        }
        self.tell_done(client, action_id, step, value);
        Ok(())
    }
}
