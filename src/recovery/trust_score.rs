//! How much of a run's state comes from a person or from code, and not from the agent's word. The
//! score is only shown: it changes no mode and no exit code.

use serde::Serialize;

use super::item::ItemStatus;
use super::state::RunState;

#[derive(Serialize)]
pub struct TrustScore {
    /// The mean of the three parts.
    pub trust_score: f64,
    pub breakdown: TrustParts,
}

/// Each part is from 0 to 1. `docs/reference/recovery.md` has the weights.
#[derive(Serialize)]
pub struct TrustParts {
    /// The share of the goal and the facts that is trusted.
    pub role: f64,
    pub goal: f64,
    /// The mean over the evidence and the dependencies, or 0 if the run has none.
    pub evidence: f64,
}

impl TrustScore {
    pub fn of(state: &RunState) -> Self {
        let facts = state.entries().map(|item| item.status).filter(|status| !status.retracted);
        let role =
            mean(facts.chain([&state.goal.status]).map(|status| f64::from(is_trusted(status))));
        let goal = match (state.goal.description.is_empty(), is_trusted(&state.goal.status)) {
            (true, _) => 0.0,
            (false, true) => 1.0,
            (false, false) => 0.35,
        };
        let evidence = state.evidence.current().map(|item| {
            match (is_trusted(&item.status), item.content.checksum.is_some()) {
                (true, true) => 1.0,
                (true, false) if item.content.source.is_some() => 1.0,
                (true, false) => 0.7,
                (false, true) => 0.4,
                (false, false) => 0.2,
            }
        });
        let dependencies = state.external_dependencies.current().map(|item| {
            let has_version = item.content.version.is_some() || item.content.checksum.is_some();
            match (is_trusted(&item.status), has_version) {
                (true, true) => 0.9,
                (true, false) => 0.3,
                (false, true) => 0.2,
                (false, false) => 0.1,
            }
        });
        let evidence = mean(evidence.chain(dependencies));
        Self {
            trust_score: mean([role, goal, evidence].into_iter()),
            breakdown: TrustParts { role, goal, evidence },
        }
    }
}

/// What an agent reported counts once a person has confirmed it. A file's digest is always measured.
fn is_trusted(status: &ItemStatus) -> bool {
    status.unreviewed.is_none()
}

/// Returns the mean to three decimals, or 0 if there are no values.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (1000.0 * sum / f64::from(count.max(1))).round() / 1000.0
}
