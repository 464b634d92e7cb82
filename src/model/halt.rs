//! Halts: an operator can freeze or revoke a run or an agent, after which nothing new is sent for
//! it.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::ids::{AgentName, OperatorName, RunId};
use super::text::shell_word;
use super::time::Timestamp;

/// The run or the agent that a halt applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HaltTarget {
    #[serde(rename = "run_id")]
    Run(RunId),
    Agent(AgentName),
}

impl HaltTarget {
    /// Returns the command-line flag that names this target, such as `--agent=billing`.
    pub fn flag(&self) -> String {
        match self {
            Self::Run(run) => format!("--run-id={}", shell_word(run.as_str())),
            Self::Agent(agent) => format!("--agent={}", shell_word(agent.as_str())),
        }
    }
}

impl fmt::Display for HaltTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(run) => write!(f, "the run '{run}'"),
            Self::Agent(agent) => write!(f, "the agent '{agent}'"),
        }
    }
}

/// Whether a halt can be lifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HaltKind {
    /// The target is paused until an operator thaws it.
    Frozen,
    /// The target is stopped for good.
    Revoked,
}

/// An operator's order to freeze, thaw or revoke: the payload of those three events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HaltOrder {
    /// The run or the agent that the order applies to.
    #[serde(flatten)]
    pub target: HaltTarget,
    /// Halting a run also halts its descendants. For a descendant, this is the ancestor that the
    /// operator named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<RunId>,
    /// The operator's note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The operator who gave the order, if they were logged in by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorName>,
}

/// The row for a halt that is in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub kind: HaltKind,
    #[serde(flatten)]
    pub order: HaltOrder,
    pub since: Timestamp,
}
