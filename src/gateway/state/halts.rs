//! The gateway's copy of the ledger's halts, which it refreshes by polling.

use std::collections::HashMap;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::ledger::rows::HaltVersionRow;
use crate::ledger::{StoreError, StoreResult};
use crate::model::halt::{Halt, HaltTarget};
use crate::ops::operator::halts::{self, LEASE};
use crate::store::{Snapshot, Store};

const PAUSE: Duration = Duration::from_millis(200);
const MAX_READ_TIME: Duration = Duration::from_secs(1);

pub type HaltList = HashMap<HaltTarget, Halt>;

/// The gateway's copy of the ledger's halts.
#[derive(Default)]
pub struct Halts {
    /// This is sent only when the halts change, so that open tunnels can wait on it.
    pub list: watch::Sender<Arc<HaltList>>,
    freshness: watch::Sender<Freshness>,
}

/// How up to date the gateway's list of halts is.
#[derive(Clone, Copy, Default)]
enum Freshness {
    #[default]
    Unread,
    /// The list comes from a read that began at this time.
    Since(Instant),
    /// The ledger is out of reach. The last list stays in force, so allowed traffic does not stop.
    Lost,
}

impl Freshness {
    /// Whether traffic may be judged by the list without waiting for a newer one.
    fn is_usable(&self) -> bool {
        match self {
            Self::Unread => false,
            Self::Since(read) => read.elapsed() < LEASE,
            Self::Lost => true,
        }
    }
}

impl Halts {
    /// Polls the ledger for halts, for as long as the gateway runs.
    pub async fn poll(&self, store: &Arc<Store>) {
        let reader = start_reader(Arc::downgrade(store));
        loop {
            let began = Instant::now();
            let (reply, mut read) = oneshot::channel();
            drop(reader.send(reply));
            let outcome = match timeout(MAX_READ_TIME, &mut read).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.freshness.send_replace(Freshness::Lost);
                    read.await
                }
            };
            let is_prompt = matches!(outcome, Ok(Ok(_))) && began.elapsed() < MAX_READ_TIME;
            if let Ok(Ok(Some(list))) = outcome {
                self.list.send_replace(Arc::new(list));
            }
            self.freshness.send_replace(if is_prompt {
                Freshness::Since(began)
            } else {
                Freshness::Lost
            });
            sleep(PAUSE.saturating_sub(began.elapsed())).await;
        }
    }

    /// Waits for a list that traffic may be judged by, but no longer than two reads may take.
    pub async fn wait_until_fresh(&self) {
        if !self.freshness.borrow().is_usable() {
            let mut freshness = self.freshness.subscribe();
            let _ = timeout(MAX_READ_TIME * 2, freshness.wait_for(Freshness::is_usable)).await;
        }
    }
}

/// Asks the reader thread for the halts. It answers `None` if they have not changed since the last
/// time.
type ListRequest = oneshot::Sender<StoreResult<Option<HaltList>>>;

/// Starts the thread that reads the halts. With a thread and a connection of its own, the poll
/// cannot be starved by agents' calls, which would let traffic pass after a freeze has returned.
fn start_reader(store: Weak<Store>) -> mpsc::Sender<ListRequest> {
    let (reader, requests) = mpsc::channel::<ListRequest>();
    std::thread::spawn(move || {
        let mut version = None;
        while let (Ok(reply), Some(store)) = (requests.recv(), store.upgrade()) {
            let database = store.database();
            let list = database
                .contain_panic(|| read_if_changed(&*database.priority_snapshot()?, &mut version));
            // This poll is the first to notice a replaced ledger, so it warns the other processes.
            match &list {
                Ok(_) => database.set_replaced(false),
                Err(StoreError::Replaced(_)) => database.set_replaced(true),
                Err(_) => {}
            }
            drop(reply.send(list.inspect_err(|error| store.record_error(error))));
        }
    });
    reader
}

/// Lists the halts, unless their version is still `known_version`.
fn read_if_changed(
    snapshot: &Snapshot,
    known_version: &mut Option<u64>,
) -> StoreResult<Option<HaltList>> {
    let version = snapshot.get::<HaltVersionRow>(&())?;
    if version == *known_version {
        return Ok(None);
    }
    // Damaged rows could hide a halt, so a damaged ledger never replaces an earlier list.
    if known_version.is_some() {
        snapshot.meta()?.check_undamaged()?;
    }
    let list =
        halts::all(snapshot)?.into_iter().map(|halt| (halt.order.target.clone(), halt)).collect();
    *known_version = version;
    Ok(Some(list))
}
