//! The config's `[prune]` table.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct PruneSettings {
    /// The age at which a standing gateway prunes. With none, only `continuum prune` does.
    pub older_than: Option<Duration>,
    /// The folder of the archive files, relative to the config file.
    pub archive: Option<PathBuf>,
}
