//! Shows the progress of a long job, such as a verification or a migration, on stderr.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::say;
use crate::store::ProgressReporter;

/// A progress bar, which is drawn only if stderr is a terminal.
pub struct StderrProgress {
    bar: ProgressBar,
    /// Whether to print a line at the start of each stage.
    writes_lines: bool,
}

impl StderrProgress {
    /// Shows a bar on a terminal, and nothing elsewhere.
    pub fn on_terminal() -> Self {
        Self {
            bar: ProgressBar::no_length().with_finish(ProgressFinish::AndClear),
            writes_lines: false,
        }
    }

    /// Shows a bar on a terminal, and elsewhere a line for each stage. This suits a job that is
    /// worth following in a log too.
    pub fn bar_or_lines() -> Self {
        Self { writes_lines: !io::stderr().is_terminal(), ..Self::on_terminal() }
    }
}

impl ProgressReporter for StderrProgress {
    fn begin(&self, stage: &'static str, total: Option<u64>) {
        let template = match total {
            Some(_) => "{msg:17}{wide_bar} {human_pos} of {human_len}, {eta} left",
            None => "{msg:17}{human_pos}",
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style);
        }
        self.bar.reset();
        if let Some(total) = total {
            self.bar.set_length(total);
        }
        self.bar.set_message(stage);
        if self.writes_lines {
            say(total.map_or(stage.into(), |total| format!("{stage}: {total}")));
        }
    }

    fn advance(&self, steps: u64) {
        self.bar.inc(steps);
    }
}
