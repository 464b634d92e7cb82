//! Connections are shared out among runtimes of one thread each, and stay where they are put. One
//! runtime whose threads steal each other's tasks spends more on moving them than it gains.

use std::io;
use std::num::NonZero;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

const MAX_SHARDS: usize = 16;
/// A runtime's poller, its copy, its waker and its signal socket.
const DESCRIPTORS_EACH: usize = 4;
/// A name lookup cannot be cancelled, and is not worth waiting for.
pub const SHUTDOWN_WAIT: Duration = Duration::from_millis(200);

/// Not the current-thread kind, which cannot hand its tasks on while one of them parses a large body.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

/// The runtimes beside the caller's own.
pub struct Shards(Vec<Runtime>);

impl Shards {
    pub fn count() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_SHARDS)
    }

    pub fn descriptors(count: usize) -> usize {
        count.saturating_sub(1) * DESCRIPTORS_EACH
    }

    /// Fewer will do, if the system allows no more.
    pub fn start(count: usize) -> Self {
        Self((1..count).map_while(|_| runtime().ok()).collect())
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.0.iter().map(|it| it.handle().clone()).chain([Handle::current()]).collect()
    }
}

impl Drop for Shards {
    /// Their tasks hold the store and the lease, which must be let go before the process ends.
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            self.0.drain(..).for_each(|it| it.shutdown_timeout(SHUTDOWN_WAIT))
        });
    }
}
