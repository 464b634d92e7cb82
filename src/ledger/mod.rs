//! The action state machine, as pure functions. A [`Command`] reads rows and decides on events;
//! [`apply::apply`] turns each event into row changes. Stores add nothing but durability.

pub mod actions;
pub mod apply;
pub mod memo;
pub mod operator;
pub mod python;
pub mod refusals;
pub mod runs;

use bytes::Bytes;

use crate::model::action::{Action, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::{Head, Violation};
use crate::model::digest::Salt;
use crate::model::event::{Fact, Origin, Step};
use crate::model::ids::{ActionId, ActionType, ApprovalId, AuthorityId, GatewayId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Unavailable(String),
    #[error("the store is full: {0}; free some space")]
    Full(String),
    /// Damage that could free a key. Whoever finds it marks the ledger, so that nobody sends.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The ledger has been marked as damaged.
    #[error("the store is damaged: {0}. Nothing is sent until `continuum repair` has run")]
    Quarantined(String),
    /// Damage to a stored checkpoint or response, which frees no key.
    #[error("the store is damaged: {0}")]
    DamagedAttachment(String),
    /// The store is no longer the ledger that this process opened.
    #[error("{0}; put the ledger back, or restart this process to use what is there now")]
    Replaced(String),
    /// A panic that no damage explains.
    #[error(
        "an internal error occurred, which is a bug in continuum and not a sign of a damaged ledger; please report it"
    )]
    Internal,
}

impl StoreError {
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Quarantined(_) | Self::DamagedAttachment(_))
    }

    /// Whether trying again is useless until a person has dealt with the ledger.
    pub fn needs_operator(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Quarantined(_) | Self::Replaced(_))
    }
}

impl From<Violation> for StoreError {
    fn from(violation: Violation) -> Self {
        if violation.kind.can_free_a_key() {
            Self::Damaged(violation.to_string())
        } else {
            Self::DamagedAttachment(violation.to_string())
        }
    }
}

pub type StoreResult<T> = Result<T, StoreError>;

/// The rows as they stand, earlier commands of the same commit included. Each is asked for by name,
/// so a store can lock just what a command reads.
pub trait View {
    fn salt(&self) -> &Salt;
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>>;
    fn run(&self, run: &RunId) -> StoreResult<Option<Run>>;
    fn newest_open_run(&self) -> StoreResult<Option<RunId>>;
    fn action_type(&self, action_type: &ActionType) -> StoreResult<Option<TypeRecord>>;
    fn action(&self, id: ActionId) -> StoreResult<Option<Action>>;
    /// The actions, in any run, that are in flight or unknown under a key's global id.
    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>>;
    /// The actions of tenants and runs whose key has this bare id.
    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>>;
    /// Those of these imported actions that exist. Their type's row must have been read.
    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>>;
    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>>;
    /// The action that took a grant.
    fn grant(&self, id: &Label) -> StoreResult<Option<ActionId>>;
    /// False only if there are none.
    fn has_consumed_authorities(&self) -> StoreResult<bool>;
    fn authority(&self, id: &AuthorityId) -> StoreResult<Option<Consumed>>;
    fn memo(&self, name: &str) -> StoreResult<Option<serde_json::Value>>;
    /// False while there is any sign of life.
    fn is_dead(&self, gateway: GatewayId) -> bool;
}

pub trait Command: Send + 'static {
    type Outcome: Send + 'static;

    /// A store may call this more than once. Only the last outcome counts, and it may be acted on
    /// only once everything in `draft` is committed.
    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome>;

    /// The chain that it is likely to add to. A hint for sharing commits, which decides nothing.
    fn chain(&self) -> Option<&RunId> {
        None
    }
}

/// Work that touches many actions is split into commands of this size, which a store can still lock
/// row by row.
pub const MAX_ACTIONS_PER_COMMAND: usize = 100;

/// What a command wants written.
#[derive(Debug, Default)]
pub struct Draft {
    pub entries: Vec<Entry>,
    pub response: Option<(ActionId, StoredResponse)>,
    /// A checkpoint's state, which takes the place of the run's last.
    pub state: Option<(RunId, Bytes)>,
    /// What approvers are shown of a request. `None` erases it.
    pub previews: Vec<(ApprovalId, Option<Bytes>)>,
}

/// An event before it has its place in a chain.
#[derive(Debug)]
pub struct Entry {
    pub run: RunId,
    pub origin: Origin,
    pub fact: Fact,
}

impl Draft {
    fn log(&mut self, run: &RunId, origin: Origin, fact: Fact) {
        self.entries.push(Entry { run: run.clone(), origin, fact });
    }
}

/// Numbers the steps that one command adds to one action.
pub struct Steps {
    action_id: ActionId,
    version: u64,
}

impl Steps {
    fn after(action_id: ActionId, action: Option<&Action>) -> Self {
        Self { action_id, version: action.map_or(0, |action| action.version) }
    }

    fn next<T>(&mut self, change: T) -> Step<T> {
        self.version += 1;
        Step { action_id: self.action_id, version: self.version, change }
    }
}

#[cfg(test)]
mod tests;
