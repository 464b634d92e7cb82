//! Noticing that a file has changed. It asks rather than subscribes, which also works through
//! symbolic links, renames and container mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(400);

/// `None` for a file that is not there.
type Stamp = Option<(SystemTime, u64, u64)>;

#[derive(Default)]
pub struct Watched(BTreeMap<PathBuf, Stamp>);

impl Watched {
    /// To miss no change, a file is added before it is read.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.0.entry(path).or_insert_with_key(|path| stamp(path));
        }
    }

    /// Takes the files as they are now to be the ones last read.
    pub fn catch_up(&mut self) {
        self.0 = self.stamps();
    }

    pub fn has_changed(&self) -> bool {
        self.0 != self.stamps()
    }

    /// Waits until a file has changed and has then been left alone for a moment: half of a config
    /// could be a valid one that lacks a route.
    pub async fn settled_change(&self) {
        let mut before = self.stamps();
        loop {
            tokio::time::sleep(POLL).await;
            let now = self.stamps();
            if now == before && now != self.0 {
                return;
            }
            before = now;
        }
    }

    fn stamps(&self) -> BTreeMap<PathBuf, Stamp> {
        self.0.keys().map(|path| (path.clone(), stamp(path))).collect()
    }
}

fn stamp(path: &Path) -> Stamp {
    let about = path.metadata().ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&about);
    #[cfg(not(unix))]
    let inode = 0;
    Some((about.modified().ok()?, about.len(), inode))
}
