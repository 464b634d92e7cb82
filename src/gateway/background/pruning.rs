//! Prunes the ledger by age, if the config has `prune.older_than`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::ops::operator::prune::{PruneError, Pruned, Pruner};
use crate::store::blocking;

/// The pause between passes is a tenth of the age, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// After each step the gateway rests this many times as long as the step took.
const REST_FACTOR: u32 = 3;

/// Prunes for ever. The private gateway of `exec` never does, and in a dry run has only a copy.
pub async fn run(gateway: &Gateway) {
    let mut setups = gateway.setups.clone();
    loop {
        let setup = setups.borrow_and_update().clone();
        let age = setup
            .policy
            .prune
            .older_than
            .filter(|_| gateway.launch.is_none() && !setup.policy.is_dry_run);
        if let Some(age) = age {
            match prune(gateway, &setup, age).await {
                Ok(Pruned { events: 0, actions: 0, .. }) => {}
                Ok(Pruned { events, actions, .. }) => {
                    tracing::info!(events, actions, "old events were pruned")
                }
                Err(error) => {
                    tracing::warn!(%error, "old events could not be pruned, and will be tried again")
                }
            }
        }
        drop(setup);
        tokio::select! {
            () = sleep(age.map_or(MAX_PAUSE, |age| (age / 10).clamp(MIN_PAUSE, MAX_PAUSE))) => {}
            Ok(()) = setups.changed() => {}
        }
    }
}

async fn prune(gateway: &Gateway, setup: &Setup, age: Duration) -> Result<Pruned, PruneError> {
    let store = gateway.store.clone();
    let workspace = setup.workspace.clone();
    let archive = setup.archive.clone();
    let mut pruner = blocking::run(move || Pruner::new(store, workspace, archive, age)).await??;
    loop {
        let began = Instant::now();
        let has_more;
        (has_more, pruner) = blocking::run(move || (pruner.step(), pruner)).await?;
        if !has_more? {
            return Ok(pruner.pruned);
        }
        sleep(began.elapsed() * REST_FACTOR).await;
    }
}
