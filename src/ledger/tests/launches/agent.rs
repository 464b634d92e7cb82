//! The agent: its task, how far each of its branches has got, and the faults that it will meet.

use fastrand::Rng;

use crate::model::ids::ActionId;

/// A reply of the model. The model never gives the same one twice.
pub type Wording = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Asks the model, and only remembers the reply.
    Think,
    /// Asks the question of the step before once more.
    ThinkAgain,
    /// Asks the model for words, and emails them. Two of these to one person are an intended repeat.
    Email(&'static str),
    /// Asks the model for a value, and sets the branch's state to it.
    Set,
    Read,
}

/// A task and the faults that it runs under.
#[derive(Debug)]
pub struct Scenario {
    /// The steps of each parallel branch.
    pub branches: Vec<Vec<Step>>,
    pub is_checkpointed: bool,
    /// Whether the gateway outlives the launches. If not, each launch has its own, as in `exec`.
    pub is_standing: bool,
    /// Whether the prompt holds a time, which may have changed by the next launch.
    pub has_clock: bool,
    /// Whether a stream can outlast an effect's wait for it.
    pub has_slow_streams: bool,
    pub has_gateway_deaths: bool,
    /// Whether some replies crash the agent.
    pub has_poison: bool,
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        let branch = |rng: &mut Rng| {
            let parts = (0..rng.usize(2..=4)).map(|_| match rng.u8(..7) {
                0 => &[Step::Think, Step::ThinkAgain][..],
                1 | 2 => &[Step::Set, Step::Read],
                3 => &[Step::Email("bob")],
                _ => &[Step::Email("ada")],
            });
            parts.flatten().copied().collect()
        };
        let is_parallel = rng.u8(..3) == 0;
        let is_checkpointed = rng.u8(..3) == 0;

        Self {
            branches: (0..=usize::from(is_parallel)).map(|_| branch(rng)).collect(),
            is_checkpointed,
            is_standing: rng.bool(),
            has_clock: rng.u8(..3) == 0,
            has_slow_streams: rng.u8(..4) == 0,
            has_gateway_deaths: rng.bool(),
            // A reply that was asked for before another branch's effect is dropped only by hand.
            has_poison: !is_parallel && rng.u8(..4) == 0,
        }
    }

    /// Whether every reply behind an effect is recorded and asked for again, so that no person is
    /// needed for a possible repeat.
    pub fn is_replayable(&self) -> bool {
        let agent_outlives_gateway = self.is_standing && self.has_gateway_deaths;
        // Once one branch has gone live, the other reads afresh, and so asks new questions.
        let may_read_afresh =
            self.branches.len() > 1 && self.branches.concat().contains(&Step::Read);
        let may_miss =
            self.has_clock || self.has_slow_streams || agent_outlives_gateway || may_read_afresh;
        !self.is_checkpointed && !may_miss
    }
}

/// What an agent's checkpoint holds of one branch.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub step: usize,
    /// The reply that each finished step got.
    pub history: Vec<Wording>,
    /// The model's reply for the present step, once it has come.
    pub decision: Option<Wording>,
    pub last_set: Option<Wording>,
}

/// All that the model is told, and so all that it may answer by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    /// Each branch uses an account of its own, and says nothing else of which branch it is.
    pub account: usize,
    pub clock: u32,
    pub history: Vec<Wording>,
}

/// One process of the agent.
#[derive(Debug)]
pub struct Agent {
    pub launch: u64,
    /// The time in each branch's prompt.
    pub clocks: [u32; 2],
    pub branches: Vec<Branch>,
    /// The replies that this process has been given.
    pub given: Vec<Wording>,
    /// The actions that this process has been told are done.
    pub known_done: Vec<ActionId>,
    /// For each recording that was replayed to it: the launch that made it, and when that asked.
    pub hits: Vec<(u64, i64)>,
}

#[derive(Debug)]
pub struct Branch {
    pub progress: Progress,
    /// Whether a request is on its way, whose answer will move the branch on.
    pub is_waiting: bool,
    /// Whether this process has really set the branch's state.
    pub has_written: bool,
}

impl Agent {
    pub fn new(launch: u64, clocks: [u32; 2], checkpoint: Vec<Progress>) -> Self {
        let resume = |progress| Branch { progress, is_waiting: false, has_written: false };
        let branches = checkpoint.into_iter().map(resume).collect();
        Self {
            launch,
            clocks,
            branches,
            given: Vec::new(),
            known_done: Vec::new(),
            hits: Vec::new(),
        }
    }

    pub fn prompt(&self, branch: usize, step: Step) -> Prompt {
        let mut history = self.branches[branch].progress.history.clone();
        if step == Step::ThinkAgain {
            history.pop();
        }
        Prompt { account: branch, clock: self.clocks[branch], history }
    }
}

impl Progress {
    pub fn finish_step(&mut self, result: Wording) {
        self.step += 1;
        self.history.push(result);
        self.decision = None;
    }
}
