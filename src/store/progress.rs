//! How far a long job has got.

pub trait Progress {
    /// `total` is how many steps the stage has, if that is known.
    fn begin(&self, stage: &'static str, total: Option<u64>);
    fn advance(&self, steps: u64);
}

/// Nobody is watching.
impl Progress for () {
    fn begin(&self, _: &'static str, _: Option<u64>) {}

    fn advance(&self, _: u64) {}
}
