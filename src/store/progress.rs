//! Reporting the progress of long operations, such as `verify` and `backup`.

/// Receives progress reports, for example to draw a progress bar.
pub trait ProgressReporter {
    /// Starts a new stage. `total` is how many steps the stage has, if that is known.
    fn begin(&self, stage: &'static str, total: Option<u64>);
    fn advance(&self, steps: u64);
}

/// Pass `&()` to ignore progress.
impl ProgressReporter for () {
    fn begin(&self, _: &'static str, _: Option<u64>) {}

    fn advance(&self, _: u64) {}
}
