//! Notices that a file has changed. It polls instead of subscribing to the system's events,
//! because polling also works through symbolic links, renames and container mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// The metadata that changes when a file is rewritten or replaced.
#[derive(Clone, PartialEq, Eq)]
struct FileStamp {
    modified: SystemTime,
    length: u64,
    inode: u64,
}

/// A set of files, each with the stamp that it had when it was last read, or `None` if it was
/// missing then.
#[derive(Clone, Default)]
pub struct WatchedFiles(BTreeMap<PathBuf, Option<FileStamp>>);

impl WatchedFiles {
    /// Starts watching files. Add a file before reading it, or a change in between is missed.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.0.entry(path).or_insert_with_key(|path| stamp(path));
        }
    }

    /// Marks the present state of every file as seen.
    pub fn catch_up(&mut self) {
        self.0 = self.stamps();
    }

    pub fn has_changed(&self) -> bool {
        self.0 != self.stamps()
    }

    /// Waits until a file has changed and has then stayed the same for one poll. The pause matters
    /// because a half-written config can be a valid one that lacks a route.
    pub async fn settled_change(&self) {
        let mut before = self.stamps();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = self.stamps();
            if now == before && now != self.0 {
                return;
            }
            before = now;
        }
    }

    fn stamps(&self) -> BTreeMap<PathBuf, Option<FileStamp>> {
        self.0.keys().map(|path| (path.clone(), stamp(path))).collect()
    }
}

fn stamp(path: &Path) -> Option<FileStamp> {
    let metadata = path.metadata().ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(FileStamp { modified: metadata.modified().ok()?, length: metadata.len(), inode })
}
