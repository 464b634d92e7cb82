//! The one seam between async code and blocking code.
//!
//! Reading the ledger blocks, as reading a file does, and so a function that holds a snapshot or
//! touches files is a plain `fn`. The proxy and the servers are async, and must not block. The two
//! sides meet only here:
//!
//! - Async code calls a blocking function through [`run`], which gives it a thread of its own.
//! - Blocking code waits for a future, such as a commit or a query, through [`wait`].
//!
//! A command's main thread is blocking code, and waits for a whole server in the same way.

use crate::ledger::{StoreError, StoreResult};

/// Runs blocking work off the async threads. It fails only if the work panics.
pub async fn run<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> StoreResult<R> {
    tokio::task::spawn_blocking(work).await.map_err(|_| StoreError::Internal)
}

/// Blocks this thread until the future is ready. Timers and sockets are driven meanwhile by the
/// worker threads of the runtime that this thread has entered.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    // Tokio makes a busy task yield to others, but this thread has nothing else to run.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}
