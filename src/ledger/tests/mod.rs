//! Tests of the ledger's rules, on rows in memory.

mod caps;
mod launches;
mod many_keys;
mod plans;
mod rows;
mod rules;
mod simulation;

/// Returns the seeds that a simulation runs: `SCHEDULES` of them, from `FIRST_SEED` on.
fn seeds(default_count: u64) -> std::ops::Range<u64> {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let first = setting("FIRST_SEED", 0);
    first..first + setting("SCHEDULES", default_count)
}
