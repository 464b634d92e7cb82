//! The config's `[revalidate]` table.

use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_EVERY: u64 = 25;

/// When a run's files and dependencies are checked again. At least one of the two periods is set.
#[derive(Clone, Debug)]
pub struct RevalidateSettings {
    /// How many effects one check lets through.
    pub every: Option<u64>,
    /// For how long one check lets effects through.
    pub interval: Option<Duration>,
    /// A file with the present versions of dependencies, relative to the project.
    pub versions: Option<PathBuf>,
}
