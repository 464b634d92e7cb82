//! The row that says when a run was last revalidated, and with what result.

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::ids::RunId;
use crate::model::revalidation::Revalidation;
use crate::model::time::Timestamp;

rows! {
    /// A run's newest revalidation. A new launch, or closing the run, deletes the row.
    RevalidationRow: Revalidation, RunId => LastRevalidation;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRevalidation {
    /// The sequence of the event that logged the check.
    pub sequence: u64,
    pub checked_at: Timestamp,
    pub effects_since: u64,
    #[serde(flatten)]
    pub found: Revalidation,
}
