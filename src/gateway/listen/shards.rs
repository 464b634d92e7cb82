//! The runtimes that serve connections. A *shard* is a runtime with one worker thread, and a
//! connection stays on the shard that it is given to. A single runtime whose threads steal each
//! other's tasks spends more on moving those tasks than it gains.

use std::io;
use std::num::NonZero;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

const MAX_SHARDS: usize = 16;
/// The file descriptors that a runtime uses: its poller, a copy of that, its waker and its signal
/// socket.
const DESCRIPTORS_EACH: usize = 4;
/// How long a runtime waits for its tasks at shutdown. The wait is short because a name lookup
/// cannot be cancelled, and is not worth waiting for.
pub const SHUTDOWN_WAIT: Duration = Duration::from_millis(200);

/// Builds a runtime with one worker. Tokio's current-thread runtime would not do, because it cannot
/// move its other tasks to a new thread while one task blocks to parse a large body.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

/// The extra runtimes. The caller's own runtime is a shard too, and is not in this list.
pub struct Shards(Vec<Runtime>);

impl Shards {
    /// Returns how many shards suit this machine: one for each core, up to a limit.
    pub fn count() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_SHARDS)
    }

    /// Returns how many file descriptors the extra runtimes use if there are `count` shards.
    pub fn descriptors(count: usize) -> usize {
        count.saturating_sub(1) * DESCRIPTORS_EACH
    }

    /// Starts enough runtimes to make `count` shards, or as many as the system allows.
    pub fn start(count: usize) -> Self {
        Self((1..count).map_while(|_| runtime().ok()).collect())
    }

    /// Returns a handle for every shard, including the caller's runtime.
    pub fn handles(&self) -> Vec<Handle> {
        self.0.iter().map(|runtime| runtime.handle().clone()).chain([Handle::current()]).collect()
    }
}

impl Drop for Shards {
    /// Waits for the runtimes to shut down, because their tasks hold the store and the lease, and
    /// both must be released before the process ends.
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            for runtime in self.0.drain(..) {
                runtime.shutdown_timeout(SHUTDOWN_WAIT);
            }
        });
    }
}
