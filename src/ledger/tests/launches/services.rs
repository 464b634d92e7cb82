//! The model and the API. They know what really happened, whatever the ledger says.

use std::collections::HashMap;

use super::agent::{Prompt, Wording};
use crate::model::ids::ActionId;

/// One step of one branch. However it is worded, its email is meant to arrive once.
pub type Intent = (usize, usize);

pub struct ModelReply {
    pub prompt: Prompt,
    pub asked_at: i64,
    /// Whether the stream ends in an error.
    pub is_broken: bool,
    /// Whether the reply crashes the agent.
    pub is_poison: bool,
}

/// What the agent meant by an email that it asked for.
#[derive(Clone, Copy)]
pub struct Email {
    pub intent: Intent,
    pub to: &'static str,
    /// The launch that last sent it, and when.
    pub sent: Option<(u64, i64)>,
    pub has_arrived: bool,
}

#[derive(Default)]
pub struct Services {
    /// A [`Wording`] is an index into this.
    pub replies: Vec<ModelReply>,
    /// The steps for which the model has been paid for a whole reply.
    pub paid_for: Vec<Intent>,
    pub emails: HashMap<ActionId, Email>,
    /// The intent of each email that has arrived.
    pub inbox: Vec<Intent>,
    /// The state that each branch sets and reads.
    pub states: HashMap<usize, Wording>,
}
