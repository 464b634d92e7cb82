//! The config's `[watch]` table.

use std::time::Duration;

use super::ShellCommand;
use crate::model::advisory::Category;

/// How runs are watched. `continuum watch` and the mailbox use the defaults if there is no table.
#[derive(Debug)]
pub struct WatchSettings {
    /// Whether gateways watch every open run. They do if the config has the table.
    pub gateways: bool,
    /// The pause between two looks at the log.
    pub interval: Duration,
    /// For how long one subject gets no further advisory of the same severity.
    pub cooldown: Duration,
    /// How many times one effect, or the agent's process, fails before that is reported.
    pub failures: u64,
    /// How many times anything else happens in a row before that is reported.
    pub repeats: u64,
    /// For how long a run may be busy without progress.
    pub stall_after: Duration,
    pub ignore: Vec<Category>,
    /// Whether `review_required` freezes the run.
    pub freeze: bool,
    pub judge: Option<ShellCommand>,
    /// The least time between two questions to the judge about one run.
    pub judge_interval: Duration,
}

pub const DEFAULT_JUDGE_TIMEOUT: Duration = Duration::from_secs(60);

impl Default for WatchSettings {
    fn default() -> Self {
        Self {
            gateways: false,
            interval: Duration::from_secs(1),
            cooldown: Duration::from_secs(3600),
            failures: 3,
            repeats: 5,
            stall_after: Duration::from_secs(15 * 60),
            ignore: Vec::new(),
            freeze: false,
            judge: None,
            judge_interval: Duration::from_secs(60),
        }
    }
}
