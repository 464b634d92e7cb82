//! The watcher's rules, as pure functions: what a run's events show of loops, stalls and forgotten work.
//!
//! 1. [`glance`] tells, without parsing an event, whether it could matter at all.
//! 2. [`signal`] reduces each event to what it says of the run.
//! 3. [`streaks`] counts those signals, and proposes advisories. [`standing`] adds the ones that come
//!    from where the run stands now.
//! 4. [`judge`] writes the question for an optional judge, and checks its answer.
//! 5. [`wording`] has every sentence that an agent can be told.
//!
//! [`skills`] reads the skills that join MCP tools in the catalogue.
//!
//! A watcher keeps no state but its cursor. It counts again each time, over the events just before that.

pub mod glance;
pub mod judge;
pub mod signal;
pub mod skills;
pub mod standing;
pub mod streaks;
pub mod wording;

use crate::model::advisory::{Advisory, Category, Concern, MAX_EVIDENCE, MAX_NAMES, Severity};
use crate::model::time::Timestamp;

/// The events that count towards one subject.
#[derive(Clone, Default)]
struct Tally {
    count: u64,
    /// The newest of the events.
    evidence: Vec<u64>,
}

impl Tally {
    fn of(sequence: u64) -> Self {
        Self { count: 1, evidence: vec![sequence] }
    }

    fn add(&mut self, sequence: u64, count: u64) -> &Self {
        self.count = self.count.saturating_add(count);
        self.evidence.push(sequence);
        self.evidence.drain(..self.evidence.len().saturating_sub(MAX_EVIDENCE));
        self
    }

    /// Returns an advisory that cites these events. A name that is not plain is left out.
    fn advisory<'a>(
        &self,
        concern: Concern,
        severity: Severity,
        names: impl IntoIterator<Item = &'a str>,
        seen_at: Timestamp,
    ) -> Advisory {
        let mut names: Vec<_> = names.into_iter().filter_map(|name| name.parse().ok()).collect();
        names.sort();
        names.dedup();
        names.truncate(MAX_NAMES);
        let mut evidence = self.evidence.clone();
        evidence.sort_unstable();
        evidence.dedup();
        Advisory {
            category: category_of(concern),
            severity,
            concern,
            names,
            count: self.count,
            evidence,
            seen_at,
            judge_note: None,
        }
    }
}

fn category_of(concern: Concern) -> Category {
    match concern {
        Concern::EffectFails | Concern::ToolFails | Concern::LaunchesFail => {
            Category::RepeatedFailure
        }
        Concern::RepeatedEffect | Concern::RepeatedModelCall => Category::Loop,
        Concern::NoProgress | Concern::Silence => Category::Stagnation,
        Concern::NotInPlan => Category::PlanDrift,
        Concern::NotPermitted => Category::ScopeDrift,
        // A judge's own choice of category replaces this one.
        Concern::InputsChanged | Concern::Judged => Category::ContextDrift,
        Concern::UnbackedProgress => Category::VerificationGap,
        Concern::CapNearlyUsed | Concern::CapUsedUp => Category::CapRunningOut,
        Concern::UnsentClaims | Concern::StepsNotBegun => Category::ForgottenWork,
        Concern::UnguardedWrites => Category::UnguardedWrite,
        Concern::MissedTools => Category::MissedTool,
    }
}
