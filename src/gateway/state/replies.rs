//! The replies that this gateway is receiving for durable launches, and has not yet recorded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::model::digest::Digest;
use crate::model::ids::RunId;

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
}

/// Keeps a reply in the list until it is dropped.
pub struct OpenReply {
    list: OpenReplies,
    run: RunId,
    state: watch::Sender<ReplyState>,
}

impl OpenReplies {
    fn lock(&self) -> MutexGuard<'_, HashMap<RunId, Vec<watch::Receiver<ReplyState>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open(&self, run: &RunId, launch: u64, request: Digest) -> OpenReply {
        let state = ReplyState { request, launch, has_begun: false, is_unattended: false };
        let (state, watcher) = watch::channel(state);
        self.lock().entry(run.clone()).or_default().push(watcher);
        OpenReply { list: self.clone(), run: run.clone(), state }
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Waits for the run's replies that an effect could have come from.
    pub async fn wait_for_begun(&self, run: &RunId) {
        self.wait_for(run, |reply| reply.has_begun).await;
    }

    /// Waits for the replies to the same request that nobody is listening to any more, because each
    /// will either answer it or take the place before it. A client that gave up before its reply
    /// began wants a fresh try, so its own launch does not wait for that reply.
    pub async fn wait_for_abandoned(&self, run: &RunId, launch: u64, request: Digest) {
        let is_abandoned =
            |reply: &ReplyState| reply.launch < launch || (reply.has_begun && reply.is_unattended);
        self.wait_for(run, |reply| reply.request == request && is_abandoned(reply)).await;
    }

    async fn wait_for(&self, run: &RunId, is_wanted: impl Fn(&ReplyState) -> bool) {
        let wanted: Vec<_> = match self.lock().get(run) {
            Some(open) => open.iter().filter(|reply| is_wanted(&reply.borrow())).cloned().collect(),
            None => return,
        };
        let closed = |mut reply: watch::Receiver<ReplyState>| async move {
            while reply.changed().await.is_ok() {}
        };
        join_all(wanted.into_iter().map(closed)).await;
    }
}

impl OpenReply {
    pub fn mark_begun(&self) {
        self.state.send_modify(|state| state.has_begun = true);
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
