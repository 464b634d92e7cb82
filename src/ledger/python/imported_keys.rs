//! Finds a key among the actions that were imported from the Python CONTINUUM. It kept only a hash
//! of each key with its scope, so the key is hashed as it would have been in every imported run.

use std::cmp::Reverse;

use crate::ledger::{StoreResult, View};
use crate::model::action::{Action, Status};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, Identity, Key, Tenant};
use crate::python::canonical_json::quoted;

pub fn key_hash(action_type: &ActionType, key: &str, scope: Option<&str>) -> Digest {
    hash(action_type, &keyed(key), scope)
}

fn keyed(key: &str) -> String {
    format!(r#""key":{}"#, quoted(key))
}

/// `naming` is the JSON member that tells the action from others of its type.
fn hash(action_type: &ActionType, naming: &str, scope: Option<&str>) -> Digest {
    let (action_type, scope) =
        (quoted(action_type.as_str()), scope.map_or_else(|| "null".into(), quoted));
    Digest::of(format!(r#"{{{naming},"scope":{scope},"type":{action_type}}}"#).as_bytes())
}

/// Each with the run that it was scoped to, if any.
pub fn with_key(
    action_type: &ActionType,
    key: &Key,
    view: &dyn View,
) -> StoreResult<Vec<(Action, Option<String>)>> {
    named(action_type, || keyed(key.as_str()), view)
}

fn named(
    action_type: &ActionType,
    naming: impl FnOnce() -> String,
    view: &dyn View,
) -> StoreResult<Vec<(Action, Option<String>)>> {
    let record = view.action_type(action_type)?;
    let Some(scopes) = record.map(|it| it.imported_scopes).filter(|it| !it.is_empty()) else {
        return Ok(Vec::new());
    };
    let naming = naming();
    let candidates: Vec<(ActionId, Option<&String>)> = [None]
        .into_iter()
        .chain(scopes.iter().map(Some))
        .map(|scope| {
            let hash = hash(action_type, &naming, scope.map(String::as_str));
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

/// The imported action that has most to say about this one: one that is completed, else one that is
/// unknown, else one that was undone. An action with no key is found by its `arguments`.
pub fn forebear(
    identity: &Identity,
    arguments: Option<&str>,
    view: &dyn View,
) -> StoreResult<Option<Action>> {
    let naming = || {
        arguments.map_or_else(|| keyed(identity.key.as_str()), |it| format!(r#""arguments":{it}"#))
    };
    let mut relevant = Vec::new();
    for (action, scope) in named(&identity.action_type, naming, view)? {
        let is_in_scope = match identity.run.as_ref().zip(scope) {
            Some((run, scope)) if run.as_str() != scope => view
                .run(run)?
                .and_then(|it| it.imported)
                .is_some_and(|it| it.source_run_id == scope),
            _ => true,
        };
        // Where either side names no tenant, it may well be the same one.
        let is_anothers = view
            .run(&action.run_id)?
            .and_then(|run| run.tenant)
            .is_some_and(|its| identity.tenant != Tenant::default() && identity.tenant != its);
        if !is_anothers && (is_in_scope || action.status.holds_key()) {
            relevant.push(action);
        }
    }
    relevant.retain(|action| {
        matches!(action.status, Status::Completed | Status::Unknown | Status::Compensated)
    });
    // Of equals, `min_by_key` returns the first, whereas `max_by_key` would return the last.
    Ok(relevant.into_iter().min_by_key(|action| Reverse(action.status.weight())))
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
