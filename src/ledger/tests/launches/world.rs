//! Schedules the agent, the gateway, the faults and a person, and judges how it all ends.

use std::sync::Arc;

use fastrand::Rng;

use super::agent::{Agent, Branch, Progress, Scenario, Step};
use super::gateway::{Client, Flight, OpenReply};
use super::promises::BrokenPromise::*;
use super::promises::RemovedRule::{self, *};
use super::promises::{Checked, promise};
use super::services::Services;
use crate::ledger::actions::dispatch::DispatchOutcome;
use crate::ledger::actions::doubt::current;
use crate::ledger::launches::holds::ResolveRepeat;
use crate::ledger::launches::lifecycle::{BeginLaunch, EndLaunch};
use crate::ledger::operator::resolve::{Resolve, Witness};
use crate::ledger::rows::{HeldRepeat, HeldRepeatRow, Launch, LaunchesRow};
use crate::ledger::tests::rows::Rows;
use crate::ledger::{Command, Draft, View};
use crate::model::action::{Action, Status, Verdict};
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::launch::{LaunchKind, LaunchRef};
use crate::model::repeat::{RepeatResolution, RepeatVerdict};
use crate::model::run::RunOpening;
use crate::model::time::Timestamp;
use crate::policy::Policy;

const STEPS_WITH_FAULTS: usize = 150;
const MAX_STEPS_TO_FINISH: usize = 3000;

pub fn run() -> RunId {
    RunId::fallback()
}

pub struct Simulation<'a> {
    pub rng: Rng,
    pub policy: &'a Arc<Policy>,
    pub removed: Option<RemovedRule>,
    pub scenario: Scenario,
    pub has_faults: bool,
    /// Whether the scenario and its events are printed.
    pub is_traced: bool,
    pub rows: Rows,
    pub services: Services,

    pub gateway: GatewayId,
    pub open_replies: Vec<OpenReply>,
    pub flights: Vec<Flight>,

    /// The processes that are alive. All but the newest launch's have been superseded.
    agents: Vec<Agent>,
    pub newest_launch: u64,
    checkpoint: Vec<Progress>,
    clocks: [u32; 2],
    pub has_dropped_recordings: bool,
    /// Whether a reply has been recorded that was asked for while another was awaited.
    pub has_shown_branches: bool,
}

impl<'a> Simulation<'a> {
    pub fn new(seed: u64, policy: &'a Arc<Policy>, removed: Option<RemovedRule>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut rng);
        Self {
            checkpoint: vec![Progress::default(); scenario.branches.len()],
            gateway: GatewayId([0; 8]),
            rng,
            policy,
            removed,
            scenario,
            has_faults: true,
            is_traced: false,
            rows: Rows::default(),
            services: Services::default(),
            open_replies: Vec::new(),
            flights: Vec::new(),
            agents: Vec::new(),
            newest_launch: 0,
            clocks: [0; 2],
            has_dropped_recordings: false,
            has_shown_branches: false,
        }
    }

    pub fn run(mut self) -> Checked {
        if self.is_traced {
            println!("{:?}", self.scenario);
        }
        self.log(Fact::RunStarted(RunOpening::of("Send the emails")));
        for step in 0..MAX_STEPS_TO_FINISH {
            self.has_faults = step < STEPS_WITH_FAULTS;
            if self.has_finished() {
                return self.judge();
            }
            self.step()?;
        }
        Err(if self.holds().is_empty() { DeadEnd } else { NeedlessHold })
    }

    fn step(&mut self) -> Checked {
        self.rows.now += 1;
        match self.rng.u8(..100) {
            0..45 if self.agent(self.newest_launch).is_none() => self.restart(),
            0..45 => {
                let launch = self.agents[self.rng.usize(..self.agents.len())].launch;
                let branch = self.rng.usize(..self.scenario.branches.len());
                return self.request(Client { launch, branch });
            }
            45..68 if !self.open_replies.is_empty() => {
                let index = self.rng.usize(..self.open_replies.len());
                return self.advance_reply(index);
            }
            68..80 if !self.flights.is_empty() => {
                let index = self.rng.usize(..self.flights.len());
                return self.advance_flight(index);
            }
            80..84 => self.answer_a_hold(),
            84..87 => self.resolve_an_unknown(),
            87..92 => self.save_checkpoint(),
            92..96 if self.has_faults => self.kill_agent(self.newest_launch),
            96 if self.has_faults => self.hang_up(),
            // A supervisor wrongly takes the agent for dead, and starts another.
            97 if self.has_faults && self.scenario.is_standing => self.restart(),
            98.. if self.has_faults
                && self.scenario.has_gateway_deaths
                && self.may_miss_in_one_branch() =>
            {
                self.kill_gateway()
            }
            _ => {}
        }
        Ok(())
    }

    /// Branches that have never overlapped look like one sequence, so a hit in one misplaces the
    /// checkpoint of another that misses. The manual states that limit.
    pub fn may_miss_in_one_branch(&self) -> bool {
        !self.scenario.is_checkpointed
            || self.scenario.branches.len() == 1
            || self.has_shown_branches
    }

    pub fn lacks(&self, rule: RemovedRule) -> bool {
        self.removed == Some(rule)
    }

    /// Runs a command, with whatever the removed rule depends on hidden from the rows.
    pub fn commit<C: Command>(&mut self, command: &C) -> C::Outcome {
        let mut draft = Draft::default();
        let outcome = command.decide(&self.rows, Timestamp(self.rows.now), &mut draft).unwrap();
        self.has_dropped_recordings |=
            draft.entries.iter().any(|entry| matches!(entry.fact, Fact::RecordingsDropped(_)));
        draft.entries.retain_mut(|entry| self.censor(&mut entry.fact));
        for entry in draft.entries.iter().filter(|_| self.is_traced) {
            println!("{} {}", self.rows.now, serde_json::json!(entry.fact));
        }
        self.rows.write(draft);
        self.blur_hits();
        outcome
    }

    fn log(&mut self, fact: Fact) {
        let mut draft = Draft::default();
        draft.log(&run(), Origin::Deterministic, fact);
        self.rows.write(draft);
    }

    pub fn agent(&self, launch: u64) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.launch == launch)
    }

    pub fn agent_mut(&mut self, launch: u64) -> Option<&mut Agent> {
        self.agents.iter_mut().find(|agent| agent.launch == launch)
    }

    pub fn branch(&mut self, client: Client) -> Option<&mut Branch> {
        Some(&mut self.agent_mut(client.launch)?.branches[client.branch])
    }

    pub fn launch_row(&self, number: u64) -> Option<Launch> {
        self.view().get::<LaunchesRow>(&run()).unwrap()?.running(number).cloned()
    }

    pub fn view(&self) -> &dyn View {
        &self.rows
    }

    fn holds(&self) -> Vec<HeldRepeat> {
        self.view().list_group::<HeldRepeatRow, _, _>(&run()).unwrap()
    }

    fn action(&self, id: ActionId) -> Option<Action> {
        current(id, &self.rows, Timestamp(self.rows.now)).unwrap()
    }

    fn begin(&mut self, kind: LaunchKind, gateway: Option<GatewayId>) -> u64 {
        let begin = BeginLaunch { run: run(), kind, command: Digest::of(b"agent"), gateway };
        self.commit(&begin).unwrap().number
    }

    /// Starts the agent again. `exec` first waits for what the last launch left on its way.
    fn restart(&mut self) {
        let Scenario { is_standing, is_checkpointed, has_clock, .. } = self.scenario;
        if !is_standing {
            if !self.open_replies.is_empty() || !self.flights.is_empty() {
                return;
            }
            let is_gateway_alive = |launch: Launch| launch.start.gateway == Some(self.gateway);
            if self.launch_row(self.newest_launch).is_some_and(is_gateway_alive) {
                self.commit(&EndLaunch {
                    run: run(),
                    launch: self.newest_launch,
                    exit_code: 1,
                    is_unfinished: false,
                });
            }
        }
        if has_clock && self.rng.bool() {
            let is_in_one_prompt = self.may_miss_in_one_branch() && self.rng.bool();
            self.clocks[0] += 1;
            self.clocks[1] += u32::from(!is_in_one_prompt);
        }
        let kind =
            LaunchKind::of(true, is_checkpointed && !self.lacks(CheckpointedReplaysOnlyModel));
        self.newest_launch = self.begin(kind, (!is_standing).then_some(self.gateway));
        self.agents.push(Agent::new(self.newest_launch, self.clocks, self.checkpoint.clone()));
    }

    /// Saves every branch, or only the last, as a subgraph with its own checkpoint does.
    fn save_checkpoint(&mut self) {
        let agent = self.agent(self.newest_launch).filter(|_| self.scenario.is_checkpointed);
        let Some(agent) = agent else { return };
        let mut saved = Vec::from_iter(agent.branches.iter().map(|branch| branch.progress.clone()));
        if self.has_shown_branches && self.rng.u8(..4) > 0 {
            saved[0] = self.checkpoint[0].clone();
        }
        self.checkpoint = saved;
    }

    pub fn kill_agent(&mut self, launch: u64) {
        self.agents.retain(|agent| agent.launch != launch);
        for open in &mut self.open_replies {
            open.client.take_if(|client| client.launch == launch);
        }
    }

    /// A client times out in the middle of a reply, and will ask again.
    fn hang_up(&mut self) {
        let open = self.open_replies.iter_mut().find(|open| !open.is_given);
        if let Some(client) = open.and_then(|open| open.client.take()) {
            self.branch(client).unwrap().is_waiting = false;
        }
    }

    fn kill_gateway(&mut self) {
        self.rows.known_dead.push(self.gateway);
        self.gateway = GatewayId(self.rng.u64(..).to_be_bytes());
        self.open_replies.clear();
        self.flights.clear();
        if !self.scenario.is_standing {
            self.agents.clear();
        }
        let branches = self.agents.iter_mut().flat_map(|agent| &mut agent.branches);
        branches.for_each(|branch| branch.is_waiting = false);
    }

    /// A person who knows the task gives the true verdict. In a scenario that should need no such
    /// person, there is none.
    fn answer_a_hold(&mut self) {
        let holds = self.holds();
        let held = self.rng.choice(holds).filter(|_| !self.scenario.is_replayable());
        let Some(HeldRepeat { repeat, .. }) = held else { return };
        let emails = &self.services.emails;
        let intent = emails[&repeat.action_id].intent;
        let same = emails.iter().filter(|(_, email)| email.intent == intent).find(|(id, _)| {
            self.action(**id).is_some_and(|action| action.may_ever_have_happened())
        });
        let verdict = same.map_or(RepeatVerdict::Different, |(id, _)| RepeatVerdict::SameAs(*id));
        let resolution =
            RepeatResolution { action_id: repeat.action_id, verdict, operator: None, note: None };
        self.commit(&ResolveRepeat { run: run(), request: repeat.request, resolution }).unwrap();
    }

    fn resolve_an_unknown(&mut self) {
        let actions = self.services.emails.keys().filter_map(|id| self.action(*id));
        let unknown = actions.filter(|action| action.status == Status::Unknown);
        let Some(action) = unknown.min_by_key(|action| action.updated_at) else { return };
        let has_arrived = self.services.emails[&action.id].has_arrived;
        let resolve = Resolve {
            action_id: action.id,
            verdict: if has_arrived { Verdict::Occurred } else { Verdict::NotOccurred },
            attempt: action.attempt,
            looked_at: Timestamp(self.rows.now),
            witness: Witness::Person { force: true },
            external_id: None,
            note: None,
            operator: None,
        };
        self.commit(&resolve).unwrap();
    }

    fn has_finished(&self) -> bool {
        let is_done = |(branch, steps): (&Branch, &Vec<Step>)| branch.progress.step == steps.len();
        let agent = self.agent(self.newest_launch);
        self.flights.is_empty()
            && agent.is_some_and(|agent| {
                agent.branches.iter().zip(&self.scenario.branches).all(is_done)
            })
    }

    fn judge(mut self) -> Checked {
        let steps = self.scenario.branches.iter().flatten();
        let emails = steps.filter(|step| matches!(step, Step::Email(_))).count();
        promise(self.services.inbox.len() == emails, Swallowed)?;
        for (number, branch) in self.agent(self.newest_launch).unwrap().branches.iter().enumerate()
        {
            promise(
                self.services.states.get(&number).copied() == branch.progress.last_set,
                Swallowed,
            )?;
        }
        if !self.scenario.is_standing {
            self.do_new_work()?;
        }
        if !self.lacks(RecordingsGoWithRun) {
            self.log(Fact::RunCompleted { summary: None });
        }
        promise(self.rows.attachments.is_empty(), Leftover)
    }

    /// After the task has succeeded, two commands that run side by side each mean to write to the
    /// same person again. Neither is held.
    fn do_new_work(&mut self) -> Checked {
        let exit_code = u8::from(self.lacks(SuccessEndsCounting));
        let ended = self.commit(&EndLaunch {
            run: run(),
            launch: self.newest_launch,
            exit_code,
            is_unfinished: false,
        });
        if ended.unwrap().held > 0 {
            return Ok(());
        }
        for number in 1..=2 {
            let gateway = GatewayId([number; 8]);
            let launch = LaunchRef::Plain(self.begin(LaunchKind::Plain, Some(gateway)));
            let dispatch =
                self.dispatch(launch, 0, Step::Email("ada"), usize::MAX - usize::from(number));
            promise(matches!(self.commit(&dispatch), DispatchOutcome::Send(_)), NeedlessHold)?;
            if self.lacks(RunningLaunchDoesNotCount) {
                self.rows.known_dead.push(gateway);
            }
        }
        Ok(())
    }
}
