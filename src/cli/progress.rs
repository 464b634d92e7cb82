//! A long job's progress on stderr: a bar on a terminal, and elsewhere a line for each stage or nothing.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::say;
use crate::store::Progress;

pub struct Bar {
    bar: ProgressBar,
    writes_lines: bool,
}

impl Bar {
    pub fn on_terminal() -> Self {
        Self {
            bar: ProgressBar::no_length().with_finish(ProgressFinish::AndClear),
            writes_lines: false,
        }
    }

    /// For a job that is worth following in a log too.
    pub fn or_lines() -> Self {
        Self { writes_lines: !io::stderr().is_terminal(), ..Self::on_terminal() }
    }
}

impl Progress for Bar {
    fn begin(&self, stage: &'static str, total: Option<u64>) {
        let template = match total {
            Some(_) => "{msg:17}{wide_bar} {human_pos} of {human_len}, {eta} left",
            None => "{msg:17}{human_pos}",
        };
        ProgressStyle::with_template(template).into_iter().for_each(|it| self.bar.set_style(it));
        self.bar.reset();
        total.into_iter().for_each(|total| self.bar.set_length(total));
        self.bar.set_message(stage);
        if self.writes_lines {
            say(total.map_or(stage.into(), |total| format!("{stage}: {total}")));
        }
    }

    fn advance(&self, steps: u64) {
        self.bar.inc(steps);
    }
}
