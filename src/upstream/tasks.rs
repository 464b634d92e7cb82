//! Keeps track of the tasks that hyper starts for one HTTP/2 connection, so that they end when the
//! connection does.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::task::JoinSet;

/// Owns the tasks of one connection. Dropping this value aborts them.
#[derive(Default)]
pub struct Http2Tasks(Arc<Mutex<JoinSet<()>>>);

/// The executor to give to hyper. It starts nothing once its [`Http2Tasks`] has been dropped.
#[derive(Clone)]
pub struct Spawner(Weak<Mutex<JoinSet<()>>>);

impl Http2Tasks {
    pub fn spawner(&self) -> Spawner {
        Spawner(Arc::downgrade(&self.0))
    }

    /// Whether no task is running.
    pub fn are_done(&self) -> bool {
        running(&self.0).is_empty()
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        if let Some(tasks) = self.0.upgrade() {
            running(&tasks).spawn(task);
        }
    }
}

/// Locks the set, and removes the tasks that have finished.
fn running(tasks: &Mutex<JoinSet<()>>) -> MutexGuard<'_, JoinSet<()>> {
    let mut tasks = tasks.lock().unwrap_or_else(PoisonError::into_inner);
    while tasks.try_join_next().is_some() {}
    tasks
}
