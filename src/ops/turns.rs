//! A queue for work of which only so much may be under way at once, and less for any one agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::model::ids::AgentName;

pub struct Turns {
    all: Arc<Semaphore>,
    each: usize,
    by_agent: Mutex<HashMap<AgentName, Arc<Semaphore>>>,
}

/// Permission to do one piece of work, which passes to the next in line when it is dropped.
pub struct Turn {
    _own: Option<OwnedSemaphorePermit>,
    _any: OwnedSemaphorePermit,
}

impl Turns {
    /// At most `all` turns exist at a time, and an agent has at most `each` of them.
    pub fn new(all: usize, each: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(all)), each, by_agent: Mutex::default() }
    }

    /// Waits up to `wait` for a turn. An agent first waits behind its own work, so however much of
    /// that there is, only `each` pieces can be ahead of another agent's.
    pub async fn take(&self, agent: Option<&AgentName>, wait: Duration) -> Option<Turn> {
        let own = agent.map(|agent| {
            let mut by_agent = self.by_agent.lock().unwrap_or_else(PoisonError::into_inner);
            let new = || Arc::new(Semaphore::new(self.each));
            by_agent.entry(agent.clone()).or_insert_with(new).clone()
        });
        let queue = async {
            let own = match own {
                Some(own) => Some(own.acquire_owned().await.ok()?),
                None => None,
            };
            Some(Turn { _own: own, _any: self.all.clone().acquire_owned().await.ok()? })
        };
        timeout(wait, queue).await.ok()?
    }
}
