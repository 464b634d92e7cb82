//! Digests a model call as it streams past, so that a watcher can tell when one is made again and again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use http::Uri;
use http_body_util::BodyExt;
use sha2::{Digest as _, Sha256};

use crate::gateway::state::Gateway;
use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::RunId;
use crate::upstream::Body;

/// The hash of a request's path, and of as much of its body as has been sent.
#[derive(Clone)]
pub struct ModelCall(Arc<Mutex<Sha256>>);

impl ModelCall {
    pub fn new(target: &Uri) -> Self {
        Self(Arc::new(Mutex::new(Sha256::new_with_prefix(target.path()))))
    }

    fn hasher(&self) -> MutexGuard<'_, Sha256> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hashing(self, body: Body) -> Body {
        body.inspect_frame(move |frame| {
            frame.data_ref().into_iter().for_each(|data| self.hasher().update(data))
        })
        .boxed()
    }

    /// Returns the salted digest of a call that has been answered. Returns `None` if an equal call was
    /// under way beside it, since several samples of one prompt are no loop.
    pub fn finish(self, gateway: &Gateway, run: Option<&RunId>, began: Instant) -> Option<Digest> {
        let request = self.hasher().clone().finalize();
        let digest =
            PartsHasher::new("model call").add(run.map_or("", RunId::as_str)).add(request).finish();
        let is_parallel = gateway.model_calls.get(&digest).is_some_and(|answered| answered > began);
        gateway.model_calls.insert(digest, Instant::now());
        (!is_parallel).then(|| gateway.store.database().salt().conceal(digest))
    }
}
