//! An advisory: a watcher's note that a run seems to be going wrong, with the events that show it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::ids::PlainName;
use super::text::schema_of_names;
use super::time::Timestamp;

/// The most events that an advisory cites.
pub const MAX_EVIDENCE: usize = 16;
/// The most names that an advisory quotes.
pub const MAX_NAMES: usize = 5;
/// An advisory about events older than this is listed, and is neither delivered nor freezes a run.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Whether something that happened at `time` is still worth telling anyone.
pub fn is_current(time: Timestamp, now: Timestamp) -> bool {
    now < time.plus(LIFETIME)
}

/// The kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Category>", description = "")]
pub enum Category {
    RepeatedFailure,
    Loop,
    Stagnation,
    PlanDrift,
    ScopeDrift,
    ContextDrift,
    VerificationGap,
    CapRunningOut,
    ForgottenWork,
    UnguardedWrite,
    MissedTool,
    Overengineering,
    AcceptanceMismatch,
}

/// How much attention an advisory asks for, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[derive(JsonSchema)]
#[schemars(schema_with = "schema_of_names::<Severity>", description = "")]
pub enum Severity {
    Info,
    Warning,
    /// A soft stop: the agent is asked to stop and check. Only `watch.freeze` makes it a hard one.
    ReviewRequired,
}

/// What was noticed. Each has one fixed sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Concern {
    EffectFails,
    ToolFails,
    LaunchesFail,
    RepeatedEffect,
    RepeatedModelCall,
    NoProgress,
    Silence,
    NotInPlan,
    NotPermitted,
    InputsChanged,
    UnbackedProgress,
    CapNearlyUsed,
    CapUsedUp,
    UnsentClaims,
    StepsNotBegun,
    UnguardedWrites,
    /// The judge has named tools from the catalogue.
    MissedTools,
    /// The judge has chosen the category.
    Judged,
}

/// The payload of `ADVISORY_RAISED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advisory {
    pub category: Category,
    pub severity: Severity,
    pub concern: Concern,
    /// The action types, tools, steps or the cap that the advisory is about, sorted.
    pub names: Vec<PlainName>,
    /// How many times the thing has happened.
    pub count: u64,
    /// The sequences of the run's events that show it, oldest first.
    pub evidence: Vec<u64>,
    /// The time of the newest of those events.
    pub seen_at: Timestamp,
    /// The judge's own words. They are for people, and no agent is given them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judge_note: Option<String>,
}

impl Advisory {
    /// Returns the text that two advisories about one subject share.
    pub fn subject(&self) -> String {
        let names: Vec<_> = self.names.iter().map(PlainName::as_str).collect();
        format!("{}/{}/{}", self.category, self.concern, names.join(","))
    }

    pub fn has_subject_of(&self, other: &Self) -> bool {
        (self.category, self.concern, &self.names) == (other.category, other.concern, &other.names)
    }

    pub fn newest_evidence(&self) -> u64 {
        self.evidence.last().copied().unwrap_or(0)
    }

    /// Whether this adds nothing to an `earlier` advisory: it has the same subject, is no more
    /// severe, and has no newer evidence or falls in the cooldown. The times are those of the events,
    /// so the answer is the same however late, or however often, a watcher reads them.
    pub fn repeats(&self, earlier: &Self, cooldown: Duration) -> bool {
        self.has_subject_of(earlier)
            && self.severity <= earlier.severity
            && (self.newest_evidence() <= earlier.newest_evidence()
                || self.seen_at < earlier.seen_at.plus(cooldown))
    }

    pub fn is_current(&self, now: Timestamp) -> bool {
        is_current(self.seen_at, now)
    }

    /// Whether the advisory goes to the agent's mailbox. Only an operator can guard a write, and an
    /// agent that asks for advice is no longer silent.
    pub fn is_for_agent(&self) -> bool {
        !matches!(self.concern, Concern::UnguardedWrites | Concern::Silence)
    }
}
