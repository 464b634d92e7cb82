//! A run or an agent for which nothing new is sent.

use serde::{Deserialize, Serialize};
use std::fmt;
use strum::{Display, IntoStaticStr, VariantArray};

use super::ids::{AgentName, OperatorName, RunId};
use super::text::shell_word;
use super::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halted {
    #[serde(rename = "run_id")]
    Run(RunId),
    Agent(AgentName),
}

impl Halted {
    /// As the command line names it.
    pub fn flag(&self) -> String {
        match self {
            Self::Run(run) => format!("--run-id={}", shell_word(run.as_str())),
            Self::Agent(agent) => format!("--agent={}", shell_word(agent.as_str())),
        }
    }
}

impl fmt::Display for Halted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(run) => write!(f, "the run '{run}'"),
            Self::Agent(agent) => write!(f, "the agent '{agent}'"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HaltKind {
    Frozen,
    Revoked,
}

/// An operator's word on a run or an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    #[serde(flatten)]
    pub target: Halted,
    /// The ancestor that it was given for, if it was not given for this run itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub kind: HaltKind,
    #[serde(flatten)]
    pub order: Order,
    pub since: Timestamp,
}
