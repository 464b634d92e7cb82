//! Verifies the ledger's hash chains in the background, since a large ledger takes minutes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::ledger::StoreResult;
use crate::model::time::Timestamp;
use crate::store::{Store, clock};

/// A small ledger is verified again once its last result is older than this.
const MAX_RESULT_AGE: Duration = Duration::from_secs(60);

/// Runs at most one verification at a time, and remembers the last result.
#[derive(Default)]
pub struct BackgroundVerifier(Mutex<VerifierStatus>);

/// What pages show about verification.
#[derive(Clone, Default)]
pub struct VerifierStatus {
    pub is_running: bool,
    /// When the last verification ended, and how many events it found intact.
    pub last: Option<(Timestamp, StoreResult<u64>)>,
}

impl BackgroundVerifier {
    fn lock(&self) -> MutexGuard<'_, VerifierStatus> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the status. If the ledger is small and has no recent result, this also starts a
    /// verification. A large ledger is verified only when a person asks.
    pub fn status(self: &Arc<Self>, store: &Arc<Store>, is_small: bool) -> VerifierStatus {
        let ended_at = self.lock().last.as_ref().map(|(ended_at, _)| *ended_at);
        let is_stale = ended_at.is_none_or(|time| time.until(clock::now()) > MAX_RESULT_AGE);
        if is_stale && is_small {
            self.start(store);
        }
        self.lock().clone()
    }

    /// Starts a verification on a thread of its own, unless one is already running.
    pub fn start(self: &Arc<Self>, store: &Arc<Store>) {
        let was_running = std::mem::replace(&mut self.lock().is_running, true);
        if was_running {
            return;
        }
        let verifier = self.clone();
        let store = store.clone();
        std::thread::spawn(move || {
            let result = verify(&store);
            *verifier.lock() =
                VerifierStatus { is_running: false, last: Some((clock::now(), result)) };
        });
    }
}

/// Verifies the whole ledger, and returns the number of events that were checked.
fn verify(store: &Store) -> StoreResult<u64> {
    let database = store.database();
    database.contain_panic(|| {
        let audit = database.verify(&*database.snapshot()?, None, &())?;
        match audit.violation {
            None => Ok(audit.checked),
            Some(violation) => Err(violation.into()),
        }
    })
}
