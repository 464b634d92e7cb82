//! Finds a key among the actions that were imported from the Python CONTINUUM.
//!
//! That program stored only a hash of each key together with its scope. So to find a key, it is
//! hashed as it would have been with no scope and in each imported run, and all of those hashes are
//! looked up.

use std::cmp::Reverse;

use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, Identity, Key, Tenant};
use crate::python::canonical_json::quoted;

/// Returns the hash that the Python CONTINUUM gave a key. `scope` is the run's id, if it was
/// run-scoped.
pub fn key_hash(action_type: &ActionType, key: &str, scope: Option<&str>) -> Digest {
    hash(action_type, &key_member(key), scope)
}

/// Returns the JSON member that identifies an action by its key.
fn key_member(key: &str) -> String {
    format!(r#""key":{}"#, quoted(key))
}

/// Hashes the JSON that the Python CONTINUUM hashed. `member` is the JSON member that tells the
/// action from others of its type: either its key or its arguments.
fn hash(action_type: &ActionType, member: &str, scope: Option<&str>) -> Digest {
    let action_type = quoted(action_type.as_str());
    let scope = scope.map_or_else(|| "null".into(), quoted);
    Digest::of(format!(r#"{{{member},"scope":{scope},"type":{action_type}}}"#).as_bytes())
}

/// Returns the imported actions that have this key, each with the run that it was scoped to, if
/// any.
pub fn with_key(
    action_type: &ActionType,
    key: &Key,
    view: &dyn View,
) -> StoreResult<Vec<(Action, Option<String>)>> {
    find_in_all_scopes(action_type, || key_member(key.as_str()), view)
}

/// Returns the imported actions that `member` identifies, each with its scope. `member` is called
/// only if the type has imported actions.
fn find_in_all_scopes(
    action_type: &ActionType,
    member: impl FnOnce() -> String,
    view: &dyn View,
) -> StoreResult<Vec<(Action, Option<String>)>> {
    let record = view.action_type(action_type)?;
    let Some(scopes) =
        record.map(|record| record.imported_scopes).filter(|scopes| !scopes.is_empty())
    else {
        return Ok(Vec::new());
    };
    let member = member();
    let candidates: Vec<(ActionId, Option<&String>)> = [None]
        .into_iter()
        .chain(scopes.iter().map(Some))
        .map(|scope| {
            let hash = hash(action_type, &member, scope.map(String::as_str));
            (Identity::imported(action_type, hash).id(), scope)
        })
        .collect();
    let stored = view.imported_among(candidates.iter().map(|(id, _)| *id).collect())?;
    let mut found = Vec::new();
    for (id, scope) in candidates.into_iter().filter(|(id, _)| stored.contains(id)) {
        found.extend(view.action(id)?.map(|action| (action, scope.cloned())));
    }
    Ok(found)
}

/// Returns the imported action that stands for the same effect as `identity`. A completed one is
/// preferred, then an unknown one, then a compensated one. Failed ones are ignored.
///
/// An action that has no key of its own is found by its `arguments`, given as canonical JSON.
pub fn find_imported(
    identity: &Identity,
    arguments: Option<&str>,
    view: &dyn View,
) -> StoreResult<Option<Action>> {
    let member = || {
        arguments.map_or_else(
            || key_member(identity.key.as_str()),
            |json| format!(r#""arguments":{json}"#),
        )
    };
    let mut relevant = Vec::new();
    for (action, scope) in find_in_all_scopes(&identity.action_type, member, view)? {
        // A run may have been imported under a new name, so its name in the source counts too.
        let is_in_scope = match identity.run.as_ref().zip(scope) {
            Some((run, scope)) if run.as_str() != scope => view
                .run(run)?
                .and_then(|run| run.imported)
                .is_some_and(|imported| imported.source_run_id == scope),
            _ => true,
        };
        // Where either side names no tenant, it may well be the same one.
        let is_other_tenant =
            view.run(&action.run_id)?.and_then(|run| run.tenant).is_some_and(|tenant| {
                identity.tenant != Tenant::default() && identity.tenant != tenant
            });
        // An action in doubt blocks its key in every run, whatever its scope.
        if !is_other_tenant && (is_in_scope || action.status.holds_key()) {
            relevant.push(action);
        }
    }
    relevant.retain(|action| {
        matches!(action.status, Status::Completed | Status::Unknown | Status::Compensated)
    });
    // Of equals, `min_by_key` returns the first, whereas `max_by_key` would return the last.
    Ok(relevant.into_iter().min_by_key(|action| Reverse(action.status.rank())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_they_do_in_python() {
        let (action_type, key) = ("send_invoice".parse().unwrap(), "invoice:42");
        assert_eq!(
            [Some("run_1"), None].map(|scope| key_hash(&action_type, key, scope).to_string()),
            [
                "527490b4d3fdc84c9e8ef4ad8f3d2f097986928a355c2961570b78c33a47c0e6",
                "89966bed85613b5d07f18040bcac064de05097895672503a06b95086413013d4"
            ]
        );
    }
}
