//! Lets the process be suspended only between commits. A process that stopped in the middle of one
//! would keep the ledger's lock, and so hold up every other gateway.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Work that takes longer than this is waiting for another process, and holds no lock itself.
const MAX_WAIT: Duration = Duration::from_secs(2);

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static IS_PAUSING: AtomicBool = AtomicBool::new(false);

/// Marks work that may hold a lock on the ledger, until it is dropped.
pub(super) struct LockingWork(());

impl LockingWork {
    fn try_begin() -> Option<Self> {
        UNDER_WAY.fetch_add(1, SeqCst);
        let work = Self(());
        (!IS_PAUSING.load(SeqCst)).then_some(work)
    }

    /// Waits until the process is not being suspended.
    pub async fn begin() -> Self {
        loop {
            match Self::try_begin() {
                Some(work) => return work,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Does the same as [`Self::begin`], on a thread that may block.
    pub fn begin_blocking() -> Self {
        loop {
            match Self::try_begin() {
                Some(work) => return work,
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }
}

impl Drop for LockingWork {
    fn drop(&mut self) {
        UNDER_WAY.fetch_sub(1, SeqCst);
    }
}

/// Calls `suspend` once the commits that are under way have ended. None begins until it returns.
pub fn between_commits(suspend: impl FnOnce()) {
    IS_PAUSING.store(true, SeqCst);
    let began = Instant::now();
    while UNDER_WAY.load(SeqCst) > 0 && began.elapsed() < MAX_WAIT {
        std::thread::sleep(POLL_INTERVAL);
    }
    suspend();
    IS_PAUSING.store(false, SeqCst);
}
