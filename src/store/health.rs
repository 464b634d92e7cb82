//! Whether the store could take a dispatch now, for `/readyz`, the metrics and `doctor`.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::{AccessError, Store, blocking};
use crate::ledger::StoreError;
use crate::ledger::runs::journal::RecordNotes;

/// How long an error is remembered. Only a write shows that a database is full, and a gateway that
/// is not ready gets no traffic and so makes no writes. Forgetting the error lets a write try
/// again.
const ERROR_LIFETIME: Duration = Duration::from_secs(15);

/// The latest error that will not go away by itself: the ledger is damaged, replaced or full.
#[derive(Default)]
pub(super) struct RecentError(Mutex<Option<(StoreError, Instant)>>);

impl RecentError {
    pub fn note(&self, error: &StoreError) {
        if error.needs_operator() || matches!(error, StoreError::Full(_)) {
            *self.lock() = Some((error.clone(), Instant::now()));
        }
    }

    pub fn clear(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<(StoreError, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The search for a lock's holder reads all of `/proc`, so the commands that time out together share
/// one. This is both how long a search may take and how long its result is used.
const LOCK_HOLDER_LIFETIME: Duration = Duration::from_secs(1);

/// The process that was last found to hold the store's lock, if any, and when that was.
#[derive(Default)]
pub(super) struct RecentLockHolder(tokio::sync::Mutex<Option<(Option<String>, Instant)>>);

impl Store {
    /// Returns the error for a wait that has run out.
    pub(super) async fn busy(&self) -> AccessError {
        let search = async {
            let mut recent = self.recent_lock_holder.0.lock().await;
            if recent.as_ref().is_none_or(|(_, since)| since.elapsed() > LOCK_HOLDER_LIFETIME) {
                let backend = self.database.backend.clone();
                let holder = blocking::run(move || backend.lock_holder()).await.ok()?;
                *recent = Some((holder, Instant::now()));
            }
            recent.as_ref()?.0.clone()
        };
        let lock_holder = timeout(LOCK_HOLDER_LIFETIME, search).await.ok().flatten();
        AccessError::Busy { wait: self.wait, lock_holder }
    }

    /// Fails if the store's write lock cannot be taken, as a dispatch would have to. It writes
    /// nothing.
    pub async fn check_lock(&self) -> Result<(), AccessError> {
        self.run(RecordNotes(Vec::new())).await
    }

    /// Fails if the ledger is out of reach, locked, damaged, replaced or full.
    pub async fn check_health(&self) -> Result<(), AccessError> {
        self.check_lock().await?;
        self.check_usable().await
    }

    /// Fails if the ledger is out of reach, damaged, replaced or full. This takes no lock, so the
    /// metrics still answer while another process holds up every commit.
    pub async fn check_usable(&self) -> Result<(), AccessError> {
        self.with_database(|database| {
            database.snapshot()?.meta()?.check_writable(&database.meta.salt)?;
            database.backend.check_room()
        })
        .await?;
        match self.recent_error() {
            Some(full @ StoreError::Full(_)) => Err(full.into()),
            _ => Ok(()),
        }
    }

    /// Says whether the ledger was lately found damaged, replaced or full, without touching it.
    pub fn recent_error(&self) -> Option<StoreError> {
        let (error, since) = self.recent_error.lock().clone()?;
        (since.elapsed() < ERROR_LIFETIME).then_some(error)
    }
}
