//! Logging that a person has begun the repairs that a run's contract asks for.

use crate::model::event::{Fact, Origin};
use crate::model::report::Mode;
use crate::ops::recovery::{RunResult, append};
use crate::recovery::contract::Contract;
use crate::store::Store;

const MAX_NOTED_REPAIRS: usize = 100;

/// Logs the contract's repairs and its hash in the contract's run. Nothing is repaired by this.
pub fn note_repair(store: &Store, mode: Mode, contract: &Contract) -> RunResult<()> {
    let repairs = contract.required_actions.iter().take(MAX_NOTED_REPAIRS).cloned().collect();
    let started = Fact::RecoveryStarted { mode, repairs, contract_hash: contract.integrity_hash };
    append(store, &contract.run_id, Origin::Human, vec![started])?;
    Ok(())
}
