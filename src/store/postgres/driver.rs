//! The thread that drives the database's connections, whatever the caller's own threads are doing.

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::ledger::{StoreError, StoreResult};
use crate::store::blocking;

/// A Tokio runtime with one thread, which the backend owns so that it works from blocking code too.
pub struct Driver {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Driver {
    pub fn start() -> StoreResult<Self> {
        let built = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("ledger")
            .enable_all()
            .build();
        let runtime = built.map_err(StoreError::other)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.handle.spawn(work)
    }

    /// Blocks until a query is answered, as reading a file would.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _inside = self.handle.enter();
        blocking::wait(work)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Dropping a runtime normally waits for its thread, which panics in async code.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
