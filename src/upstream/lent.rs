//! The connection to a stdio MCP server.
//!
//! Such a server runs beside the agent, where the gateway may not be able to dial. So its wrapper
//! *lends* the gateway a stream: it opens one with CONNECT, on the HTTP/2 connection that then
//! carries its message, and answers on that stream as a server would.

use std::sync::{Arc, Mutex, PoisonError};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::stream::Stream;

/// The place for a stream that one client connection has lent. Its clones share the stream, which
/// serves one request of that same connection.
#[derive(Clone, Default)]
pub struct LentStream(Arc<Mutex<Option<OnUpgrade>>>);

impl LentStream {
    pub fn put(&self, upgrade: OnUpgrade) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(upgrade);
    }

    pub(super) async fn take(&self) -> Option<Stream> {
        let upgrade = self.0.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        Some(Box::new(TokioIo::new(upgrade.await.ok()?)))
    }
}
