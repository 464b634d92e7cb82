//! A plan: which effects one run may make, and in which order.
//!
//! The JSON of a [`Plan`] is part of the log format, and is also a valid plan file.

mod records;
mod step_set;

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

pub use self::records::{
    CarriedCount, Certificate, CommandRun, Finding, Method, Placed, Placement, PlanSignature, Slot,
    StepEvidence, StepVerdict, Tally,
};
pub use self::step_set::StepSet;
use super::approval::Risk;
use super::digest::Digest;
use super::ids::{ActionType, Capability, Name, Role, StepId};

pub const MAX_STEPS: usize = 1000;
pub const MAX_PREFIX_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub goal: String,
    /// Each step comes after all that it needs. A step's place in this list is its *index*.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<StepId>,
    /// The effects that the step may make, which are also its write scope.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<StepEffect>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<Acceptance>,
    /// The files that the acceptance is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: FileSet,
    /// How many times the acceptance may fail before a person has to decide.
    pub repairs: u32,
    /// The least risk of the step. The routes of its effects may raise it.
    pub risk: Risk,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<Capability>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
}

/// Files and folders of the project. `None` stands for all that git would not ignore.
pub type FileSet = Option<BTreeSet<Name>>;

/// A program and its arguments.
pub type CommandWords = Vec<String>;

/// One kind of effect that a step makes, and how many times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepEffect {
    pub action_type: ActionType,
    /// See [`is_prefix_of`]. An empty prefix covers every key.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key_prefix: String,
    pub min: u32,
    pub max: u32,
    /// Whether the agent performs the effect itself under a claim, so that no rule names its type.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_agent: bool,
}

/// What decides whether a step's work is good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acceptance {
    /// The command must exit with 0.
    Command(CommandWords),
    /// An operator with this role must accept the step.
    Review(Role),
}

/// Something that the agent must have seen, and recorded as evidence, before a step may begin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// The id of the evidence.
    pub id: Name,
    /// Up to two different commands, each of which exits with 0 if it confirms the observation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CommandWords>,
}

impl Plan {
    /// Returns the hash that a certificate seals. Comments and the layout of the file do not affect it.
    pub fn digest(&self) -> Digest {
        Digest::of(serde_json::json!(self).to_string().as_bytes())
    }

    /// Returns, for each step, the steps that it needs directly or through others.
    pub fn ancestors(&self) -> Vec<StepSet> {
        let mut indexes = HashMap::new();
        let mut all: Vec<StepSet> = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let mut own = StepSet::default();
            for need in step.needs.iter().filter_map(|need| indexes.get(need).copied()) {
                own.set(need, true);
                own.add_all(&all[need]);
            }
            indexes.insert(&step.id, index);
            all.push(own);
        }
        all
    }
}

impl std::fmt::Display for StepEffect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key_prefix.as_str() {
            "" => write!(f, "{}", self.action_type),
            prefix => write!(f, "{} '{prefix}'", self.action_type),
        }
    }
}

/// Whether `prefix` covers `key`. A prefix ends at a boundary: `charge:42` covers itself and
/// `charge:42:tip`, and not `charge:421`. A prefix that ends in punctuation, such as `charge:`,
/// covers whatever follows.
pub fn is_prefix_of(prefix: &str, key: &str) -> bool {
    key.strip_prefix(prefix).is_some_and(|rest| {
        rest.is_empty() || rest.starts_with([':', '/']) || !prefix.ends_with(char::is_alphanumeric)
    })
}

/// Lists every prefix that a plan could have for `key`, the longest first.
pub fn prefixes_of(key: &str) -> impl Iterator<Item = &str> {
    let usable = key.find(char::is_control).unwrap_or(key.len()).min(MAX_PREFIX_BYTES);
    (0..=usable).rev().filter_map(|end| key.get(..end)).filter(|prefix| is_prefix_of(prefix, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_a_boundary() {
        let prefixes: Vec<_> = prefixes_of("push:v1.2/é").collect();
        assert_eq!(
            prefixes,
            ["push:v1.2/é", "push:v1.2/", "push:v1.2", "push:v1.", "push:", "push", ""]
        );
        assert!(!is_prefix_of("main", "main-2"));
        assert!(!is_prefix_of("charge:42", "charge:421"));
    }
}
