//! Whether the store could take a dispatch now, for `/readyz`, the metrics and `doctor`.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{AccessError, Store};
use crate::ledger::StoreError;
use crate::ledger::runs::journal::RecordNotes;

/// Only a write shows that a database is full, and a gateway that is not ready gets no traffic.
/// So a fault is forgotten after this long, and the next write finds out afresh.
const MEMORY: Duration = Duration::from_secs(15);

/// The latest fault of the kinds that do not pass by themselves.
#[derive(Default)]
pub(super) struct RecentFault(Mutex<Option<(StoreError, Instant)>>);

impl RecentFault {
    pub fn note(&self, fault: &StoreError) {
        if fault.needs_operator() || matches!(fault, StoreError::Full(_)) {
            *self.lock() = Some((fault.clone(), Instant::now()));
        }
    }

    pub fn clear(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<(StoreError, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Writes nothing, but needs the store's lock as a dispatch would.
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
        self.consult(|ledger| {
            ledger.snapshot()?.meta()?.check_writable(&ledger.meta.salt)?;
            ledger.backend.check_room()
        })
        .await?;
        match self.recent_fault() {
            Some(full @ StoreError::Full(_)) => Err(full.into()),
            _ => Ok(()),
        }
    }

    /// Says whether the ledger was lately found damaged, replaced or full, without touching it.
    pub fn recent_fault(&self) -> Option<StoreError> {
        let (fault, since) = self.recent_fault.lock().clone()?;
        (since.elapsed() < MEMORY).then_some(fault)
    }
}
