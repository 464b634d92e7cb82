//! What one step of a plan still lacks.

use std::fmt;
use std::sync::Arc;

use super::MeasuredFiles;
use crate::ledger::rows::{CertifiedStep, Count, StepProgress, StepProgressRow, StepRow};
use crate::ledger::{StoreResult, View};
use crate::model::ids::{Name, RunId};
use crate::model::plan::{Acceptance, Finding, Step, StepEffect};
use crate::model::text::{counted, shell_word};

/// A step, and how far it has got.
#[derive(Clone)]
pub struct TrackedStep {
    pub certified: Arc<CertifiedStep>,
    pub progress: StepProgress,
}

/// What keeps a step from being done, apart from the steps that it needs.
#[derive(Clone, Copy)]
pub enum Lack<'a> {
    /// The acceptance has failed too often, so a person must decide.
    Repairs,
    /// The agent has not recorded the observation that has this id.
    Observation(&'a Name),
    /// The observation's checks have not been run.
    Checks(&'a Name),
    /// The checks do not bear the observation out, so a person must review it.
    Agreement(&'a Name),
    /// This many effects are under way or in doubt.
    Outcomes(u32),
    /// Too few of this effect are completed, namely this many.
    Effects(&'a StepEffect, u32),
    /// Too few effects stand, and those that do not have used up the room.
    Room,
    Acceptance(&'a Acceptance),
}

impl TrackedStep {
    pub fn read(run: &RunId, index: usize, view: &dyn View) -> StoreResult<Option<Self>> {
        let key = (run.clone(), index);
        let certified = view.get::<StepRow>(&key)?;
        let progress = view.get::<StepProgressRow>(&key)?;
        Ok(certified.zip(progress).map(|(certified, progress)| Self { certified, progress }))
    }

    pub fn step(&self) -> &Step {
        &self.certified.step
    }

    pub fn index(&self) -> usize {
        self.certified.index
    }

    /// Returns the number of the attempt at acceptance that comes next, or that passed.
    pub fn attempt(&self) -> u32 {
        self.progress.failures + 1
    }

    /// Lists the step's effects, each with its count.
    pub fn counts(&self) -> impl Iterator<Item = (&StepEffect, Count)> {
        self.step().effects.iter().zip(self.progress.counts.iter().copied())
    }

    /// Whether the step has made every effect that it may.
    pub fn is_full(&self) -> bool {
        self.counts().all(|(effect, count)| count.spent >= effect.max)
    }

    /// Whether a place is taken by an effect that no longer stands.
    pub fn has_undone_effect(&self) -> bool {
        self.progress.open == 0 && self.counts().any(|(_, count)| count.spent > count.completed)
    }

    /// Returns the first thing that the step lacks, or `None` if it is done.
    pub fn lack(&self) -> Option<Lack<'_>> {
        if let Some(lack) = self.lack_before_effects() {
            return Some(lack);
        }
        if self.progress.open > 0 {
            return Some(Lack::Outcomes(self.progress.open));
        }
        if let Some((effect, count)) =
            self.counts().find(|(effect, count)| count.completed < effect.min)
        {
            return Some(
                match count.completed + effect.max.saturating_sub(count.spent) >= effect.min {
                    true => Lack::Effects(effect, count.completed),
                    false => Lack::Room,
                },
            );
        }
        self.step()
            .accept
            .as_ref()
            .filter(|_| self.progress.accepted.is_none())
            .map(Lack::Acceptance)
    }

    /// Returns what the step lacks in order to make an effect at all.
    pub fn lack_before_effects(&self) -> Option<Lack<'_>> {
        let progress = &self.progress;
        if progress.accepted.is_none() && progress.failures > self.step().repairs + progress.retries
        {
            return Some(Lack::Repairs);
        }
        let observation = self.step().observation.as_ref()?;
        let id = &observation.id;
        if progress.observed.is_none() {
            return Some(Lack::Observation(id));
        }
        match progress.checked.as_ref().map(|verdict| verdict.finding) {
            Some(Finding::Verified) => None,
            None if !observation.checks.is_empty() => Some(Lack::Checks(id)),
            None | Some(Finding::Unverified) if !self.certified.is_high_risk => None,
            _ => Some(Lack::Agreement(id)),
        }
    }

    /// Says, as the rest of a sentence about the step, why its acceptance does not hold for the files
    /// as they are now. Files that were not measured count as changed.
    pub fn staleness(&self, files: &MeasuredFiles) -> Option<String> {
        let accepted_on = self.progress.accepted.as_ref()?.evidence.inputs;
        match files.get(&self.step().files) {
            Some(Ok(digest)) if *digest == accepted_on => None,
            Some(Err(why)) => {
                Some(format!("was accepted on files that cannot be read now ({why})"))
            }
            _ => Some("was accepted on files that have changed since".into()),
        }
    }

    /// Returns the command with which a person runs the step's checks, or accepts it.
    pub fn accept_command(&self, program: &str, run: &RunId) -> String {
        let words = [run.as_str(), self.step().id.as_str()];
        let end_of_flags = if words.iter().any(|word| word.starts_with('-')) { "-- " } else { "" };
        format!("{program} plan accept {end_of_flags}{}", words.map(shell_word).join(" "))
    }
}

impl Lack<'_> {
    /// Whether `plan accept` is the way on. It explains what a person's decision takes.
    pub fn is_for_operator(self) -> bool {
        match self {
            Self::Repairs | Self::Checks(_) | Self::Agreement(_) | Self::Acceptance(_) => true,
            Self::Observation(_) | Self::Outcomes(_) | Self::Effects(..) | Self::Room => false,
        }
    }
}

/// Writes the rest of a sentence that begins with the step.
impl fmt::Display for Lack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Repairs => {
                write!(f, "has failed its acceptance with no repair left, and waits for a person")
            }
            Self::Observation(id) => write!(f, "needs the evidence '{id}' to be recorded"),
            Self::Checks(id) => write!(f, "waits for the checks of the evidence '{id}'"),
            Self::Agreement(id) => write!(
                f,
                "waits for a person to review the evidence '{id}', which is not confirmed"
            ),
            Self::Outcomes(open) => {
                write!(f, "has {} under way or in doubt", counted(open.into(), "effect"))
            }
            Self::Effects(effect, completed) => {
                write!(f, "has completed {completed} of {} {effect}", effect.min)
            }
            Self::Room => write!(
                f,
                "has used its places on effects that no longer stand, and waits for a person to certify the plan again"
            ),
            Self::Acceptance(Acceptance::Command(words)) => {
                write!(f, "has yet to pass `{}`", words.join(" "))
            }
            Self::Acceptance(Acceptance::Review(role)) => write!(f, "waits for a review by {role}"),
        }
    }
}
