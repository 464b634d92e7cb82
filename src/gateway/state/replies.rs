//! The replies that this gateway is receiving for durable launches, and has not yet recorded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::model::digest::Digest;
use crate::model::ids::RunId;

/// A retry does not wait for its earlier try's reply once that has been silent for this long. The
/// client has probably given up on it for that very reason.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// The open replies of each run. A clone shares the list.
#[derive(Clone, Default)]
pub struct OpenReplies(Arc<Mutex<HashMap<RunId, Vec<watch::Receiver<ReplyState>>>>>);

#[derive(Clone, Copy)]
struct ReplyState {
    /// The digest of the request that the reply answers.
    request: Digest,
    launch: u64,
    /// Whether the agent may have seen enough of the reply to act on it.
    has_begun: bool,
    /// Whether the client has left, or has had all that it will get.
    is_unattended: bool,
    last_heard: Instant,
}

/// Keeps a reply in the list until it is dropped.
pub struct OpenReply {
    list: OpenReplies,
    run: RunId,
    state: watch::Sender<ReplyState>,
    /// Whether the launch was already waiting for another reply to begin when it asked for this one.
    pub is_parallel: bool,
}

impl OpenReplies {
    fn lock(&self) -> MutexGuard<'_, HashMap<RunId, Vec<watch::Receiver<ReplyState>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open(&self, run: &RunId, launch: u64, request: Digest) -> OpenReply {
        let state = ReplyState {
            request,
            launch,
            has_begun: false,
            is_unattended: false,
            last_heard: Instant::now(),
        };
        let (state, watcher) = watch::channel(state);
        let is_awaited = |other: &watch::Receiver<ReplyState>| {
            let other = other.borrow();
            other.launch == launch && !other.has_begun && !other.is_unattended
        };
        let mut runs = self.lock();
        let open = runs.entry(run.clone()).or_default();
        let is_parallel = open.iter().any(is_awaited);
        open.push(watcher);
        OpenReply { list: self.clone(), run: run.clone(), state, is_parallel }
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Waits for the run's replies that an effect could have come from.
    pub async fn wait_for_begun(&self, run: &RunId) {
        join_all(self.matching(run, |reply| reply.has_begun).into_iter().map(until_closed)).await;
    }

    /// Waits for the replies to the same request that nobody is listening to any more, because each
    /// will either answer it or take the place before it. A client that gave up before its reply
    /// began wants a fresh try, so its own launch does not wait for that reply.
    pub async fn wait_for_abandoned(&self, run: &RunId, launch: u64, request: Digest) {
        let is_abandoned =
            |reply: &ReplyState| reply.launch < launch || (reply.has_begun && reply.is_unattended);
        for reply in self.matching(run, |reply| reply.request == request && is_abandoned(reply)) {
            let is_own = reply.borrow().launch == launch;
            if is_own { until_closed_or_silent(reply).await } else { until_closed(reply).await }
        }
    }

    fn matching(
        &self,
        run: &RunId,
        is_wanted: impl Fn(&ReplyState) -> bool,
    ) -> Vec<watch::Receiver<ReplyState>> {
        let runs = self.lock();
        runs.get(run)
            .into_iter()
            .flatten()
            .filter(|reply| is_wanted(&reply.borrow()))
            .cloned()
            .collect()
    }
}

async fn until_closed(mut reply: watch::Receiver<ReplyState>) {
    while reply.changed().await.is_ok() {}
}

async fn until_closed_or_silent(mut reply: watch::Receiver<ReplyState>) {
    loop {
        let deadline = reply.borrow_and_update().last_heard + MAX_SILENCE;
        if !matches!(timeout_at(deadline, reply.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

impl OpenReply {
    pub fn mark_progress(&self) {
        self.state.send_modify(|state| state.last_heard = Instant::now());
    }

    pub fn mark_begun(&self) {
        self.state.send_modify(|state| {
            state.has_begun = true;
            state.last_heard = Instant::now();
        });
    }

    pub fn mark_unattended(&self) {
        self.state.send_modify(|state| state.is_unattended = true);
    }
}

impl Drop for OpenReply {
    fn drop(&mut self) {
        let own = self.state.subscribe();
        let mut runs = self.list.lock();
        let Some(open) = runs.get_mut(&self.run) else { return };
        open.retain(|reply| !reply.same_channel(&own));
        if open.is_empty() {
            runs.remove(&self.run);
        }
    }
}
