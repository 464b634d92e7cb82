//! Verifying the ledger in the background, since a large one takes minutes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::ledger::StoreError;
use crate::model::time::Timestamp;
use crate::ops::recovery::assess::MAX_EVENTS_VERIFIED_UNASKED;
use crate::store::{Store, clock};

const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Checks(Mutex<State>);

#[derive(Clone, Default)]
pub struct State {
    pub is_running: bool,
    /// When the last one ended, and how many events it found intact.
    pub last: Option<(Timestamp, Result<u64, StoreError>)>,
}

impl Checks {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A small ledger is kept verified without being asked.
    pub fn state(self: &Arc<Self>, store: &Arc<Store>, events: u64) -> State {
        let is_old =
            self.lock().last.as_ref().is_none_or(|(at, _)| at.until(clock::now()) > MAX_AGE);
        if is_old && events <= MAX_EVENTS_VERIFIED_UNASKED {
            self.begin(store);
        }
        self.lock().clone()
    }

    pub fn begin(self: &Arc<Self>, store: &Arc<Store>) {
        if std::mem::replace(&mut self.lock().is_running, true) {
            return;
        }
        let (checks, store) = (self.clone(), store.clone());
        std::thread::spawn(move || {
            let ledger = store.ledger();
            let outcome = ledger.contain_panic(|| {
                let audit = ledger.verify(&*ledger.snapshot()?, None, &())?;
                audit.violation.map_or(Ok(audit.checked), |violation| Err(violation.into()))
            });
            *checks.lock() = State { is_running: false, last: Some((clock::now(), outcome)) };
        });
    }
}
