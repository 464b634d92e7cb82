//! Watches runs, if the config has `[watch]`.

use crate::gateway::state::Gateway;
use crate::ledger::runs::watch::WatcherRole;
use crate::ops::watch::{Watcher, keep_watching};

/// Watches for ever, starting afresh at each reload. The private gateway of `exec` watches only its own run.
pub async fn run(gateway: &Gateway) {
    let mut setups = gateway.setups.clone();
    loop {
        let setup = setups.borrow_and_update().clone();
        let role = WatcherRole::Gateway(gateway.lease.id);
        let watcher = Watcher { store: gateway.store.clone(), policy: setup.policy.clone(), role };
        let only = gateway.launch.and(gateway.runs.pinned().cloned());
        let is_on = setup.policy.watch_settings().gateways;
        let watching = keep_watching(watcher, only, setup.judge.clone());
        drop(setup);
        tokio::select! {
            () = watching, if is_on => {}
            Ok(()) = setups.changed() => {}
            else => return std::future::pending().await,
        }
    }
}
