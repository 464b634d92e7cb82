//! Checks a config against the ledger before a gateway may use it.
//!
//! An effect is recognised as a repeat by its key. A config that changes an action type's keying,
//! or an agent's tenant, gives old effects new keys, and they could then be performed again.

use std::fmt;
use std::sync::Arc;

use super::errors::AppError;
use crate::ledger::actions::types::{DeclareTypes, Rekeying, rekeyings};
use crate::ops::operator::tenants;
use crate::policy::Policy;
use crate::store::{Snapshot, Store};

/// The config would key these action types differently from the actions in the ledger.
#[derive(Debug, thiserror::Error)]
pub struct RekeyingError(Vec<Rekeying>);

impl fmt::Display for RekeyingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "the config changes how effects are keyed, so one that was performed could be performed again"
        )?;
        for Rekeying { action_type, stored, configured } in &self.0 {
            writeln!(f, "  `{action_type}` has actions under: {stored}")?;
            writeln!(f, "  but the config gives it: {configured}")?;
        }
        write!(
            f,
            "  fix: undo the change or, once no old effect can be retried, run `continuum check --accept-changes`"
        )
    }
}

fn refuse_rekeyings(changes: Vec<Rekeying>) -> Result<(), RekeyingError> {
    if changes.is_empty() { Ok(()) } else { Err(RekeyingError(changes)) }
}

/// Fails if a gateway would refuse `policy` on this ledger, and writes nothing. On success it
/// returns a warning, if there is one.
pub fn check_policy(policy: &Policy, snapshot: &Snapshot) -> Result<Option<String>, AppError> {
    refuse_rekeyings(rekeyings(&policy.types, snapshot)?)?;
    Ok(tenants::check_ledger(policy, snapshot)??)
}

/// Makes the checks of [`check_policy`] for a gateway that is about to use `policy`, and records
/// the policy's action types in the ledger if they pass.
pub async fn adopt_policy(policy: &Arc<Policy>, store: &Store) -> Result<Option<String>, AppError> {
    let checked = policy.clone();
    let warning = store.read(move |snapshot| tenants::check_ledger(&checked, snapshot)).await??;
    // This check comes last because it writes to the ledger.
    let declare = DeclareTypes { types: policy.types.clone(), accept_changes: false };
    refuse_rekeyings(store.run(declare).await?)?;
    Ok(warning)
}
