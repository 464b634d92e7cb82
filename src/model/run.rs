//! A run: one piece of an agent's work, with a chain of its own.

use serde::{Deserialize, Serialize};

use super::ids::{AgentName, RunId, Tenant};
use super::text::spelled_enum;
use super::time::Timestamp;

spelled_enum!(RunStatus { Started = "started" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub run_id: RunId,
    pub goal: String,
    pub tenant: Option<Tenant>,
    pub agent: Option<AgentName>,
    pub status: RunStatus,
    pub created_at: Timestamp,
    /// Where its first event stands in the log.
    pub position: u64,
}

/// An agent that has shown who it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub agent: AgentName,
    pub tenant: Tenant,
}
