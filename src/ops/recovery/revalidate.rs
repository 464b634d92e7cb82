//! Makes the check that `[revalidate]` asks for before an effect: reads the run's state and its
//! files, and logs what no longer holds.

use std::path::Path;
use std::sync::Arc;

use super::RunError;
use super::restore::restore;
use super::workspace::Workspace;
use crate::ledger::runs::revalidation::{Due, RecordRevalidation};
use crate::ledger::{StoreError, StoreResult};
use crate::model::revalidation::Revalidation;
use crate::ops::files::{hash_in_turn, read_small_file};
use crate::policy::Policy;
use crate::recovery::revalidation::{Versions, compare, parse_versions};
use crate::store::{AccessError, Store};

const MAX_VERSIONS_BYTES: u64 = 1024 * 1024;

/// Checks the run, unless another request has had that done meanwhile.
pub async fn revalidate(
    store: &Arc<Store>,
    policy: &Policy,
    workspace: &Workspace,
    due: Due,
) -> Result<(), AccessError> {
    let run = due.run.clone();
    let owner =
        store.read(move |snapshot| Ok(snapshot.run(&run)?.and_then(|run| run.agent))).await?;
    let versions = policy.revalidate.as_ref().and_then(|settings| settings.versions.clone());
    let (store, workspace) = (store.clone(), workspace.clone());
    let work = move || {
        let check = || check(&store, &workspace, versions.as_deref(), &due);
        match store
            .database()
            .contain_panic(check)
            .inspect_err(|error| store.record_error(error))?
        {
            Some(found) => store.run_blocking(RecordRevalidation { due, found }),
            None => Ok(()),
        }
    };
    let too_slow = || StoreError::Unavailable("the run's files could not be hashed in time".into());
    hash_in_turn(policy.sharer(owner.as_ref()), work).await.ok_or_else(too_slow)??
}

fn check(
    store: &Store,
    workspace: &Workspace,
    versions: Option<&Path>,
    due: &Due,
) -> StoreResult<Option<Revalidation>> {
    let snapshot = store.database().snapshot()?;
    if due.is_done(&*snapshot)? {
        return Ok(None);
    }
    let state = match restore(&*snapshot, &due.run) {
        Ok(restored) => restored.state,
        Err(RunError::Store(AccessError::Store(error))) => return Err(error),
        Err(error) => return Err(StoreError::other(error)),
    };
    let now = snapshot.now();
    drop(snapshot);

    let read = |path: &Path| {
        read_versions(&workspace.bounds.join(path))
            .map_err(|why| format!("{}: {why}", path.display()))
    };
    let trigger = due.trigger;
    let versions = match versions.map(read).transpose() {
        Ok(versions) => versions.unwrap_or_default(),
        Err(why) => {
            return Ok(Some(Revalidation { trigger, problems: vec![why], unchecked: Vec::new() }));
        }
    };
    let files = state.paths().map(|path| (path.clone(), workspace.inspect(path))).collect();
    Ok(Some(compare(&state, &files, versions, trigger, now)))
}

fn read_versions(path: &Path) -> Result<Versions, String> {
    let text = read_small_file(path, MAX_VERSIONS_BYTES).map_err(|error| error.to_string())?;
    parse_versions(&text).map_err(|error| error.to_string())
}
