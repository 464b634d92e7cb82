//! Reloads a running gateway's config on SIGHUP, or when one of its files changes.
//!
//! A reload is all or nothing. If any step fails, the old config stays in force.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;

use super::errors::AppError;
use super::ledger_checks::adopt_policy;
use super::loading::Loader;
use super::signals::Hangups;
use crate::gateway::Setup;
use crate::gateway::telemetry::metrics::Metrics;
use crate::ops::operator::tenants;
use crate::policy::Policy;
use crate::store::{Store, blocking};

/// A failed reload is tried again after this long, since its cause may pass, as a busy store does.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A new setup that has not yet been checked against the ledger.
struct PendingSetup {
    setup: Setup,
    warnings: Vec<String>,
}

impl Loader {
    /// Publishes a new setup through `setups` after each change. It never returns.
    pub(super) async fn keep_reloading(
        &mut self,
        store: &Arc<Store>,
        setups: &watch::Sender<Arc<Setup>>,
        metrics: &Metrics,
        mut hangups: Hangups,
    ) {
        let mut last_error = None;
        loop {
            let is_retry = tokio::select! {
                () = hangups.next() => false,
                () = self.watched.settled_change() => false,
                () = tokio::time::sleep(RETRY_PAUSE), if last_error.is_some() => true,
            };
            // A retry must not read a file that is in the middle of being rewritten.
            if is_retry && self.watched.has_changed() {
                continue;
            }
            self.watched.catch_up();
            let current = setups.borrow().policy.clone();
            match self.reload(store, current).await {
                Ok(setup) => {
                    setups.send_replace(Arc::new(setup));
                    metrics.count_reload(true);
                    last_error = None;
                    tracing::info!("reloaded the config");
                }
                Err(error) => {
                    let why = error.to_string();
                    if is_retry && last_error.as_ref() == Some(&why) {
                        continue;
                    }
                    metrics.count_reload(false);
                    setups.borrow().is_outdated.store(true, Ordering::Relaxed);
                    tracing::error!(
                        why,
                        "the config was not reloaded, and the old one stays in force"
                    );
                    last_error = Some(why);
                }
            }
        }
    }

    async fn reload(
        &mut self,
        store: &Arc<Store>,
        current: Arc<Policy>,
    ) -> Result<Setup, AppError> {
        // Reading files blocks, so a copy of the loader does it on another thread.
        let mut loader = self.clone();
        let shared_store = store.clone();
        let (watched, pending) = blocking::run(move || {
            let pending = loader.read_pending(&shared_store, &current);
            (loader.watched, pending)
        })
        .await?;
        // Even a config that failed may name a new file, whose appearance would mend it.
        self.watched = watched;

        let PendingSetup { setup, mut warnings } = pending?;
        warnings.extend(adopt_policy(&setup.policy, store).await?);
        for warning in &warnings {
            tracing::warn!(warning, "the config has a warning");
        }
        Ok(setup)
    }

    /// Reads the config again, and refuses the changes that are unsafe in a running gateway.
    fn read_pending(
        &mut self,
        store: &Arc<Store>,
        current: &Policy,
    ) -> Result<PendingSetup, AppError> {
        let mut loaded = self.read()?;
        let mut warnings = std::mem::take(&mut loaded.config.warnings);
        let policy = &loaded.config.policy;
        if current.is_configured && !policy.is_configured {
            return Err(AppError::ConfigGone(loaded.config.path));
        }
        tenants::check_reload(current, policy)?;
        if current.limits.store_queue != policy.limits.store_queue
            || current.limits.store_wait != policy.limits.store_wait
        {
            warnings
                .push("limits.store_queue and limits.store_wait change only on a restart".into());
        }
        let setup = self.build_setup(loaded, store)?;
        Ok(PendingSetup { setup, warnings })
    }
}
