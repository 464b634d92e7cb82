//! What the pure modules' tests are built from.

use proptest::test_runner::{Config, RngSeed};

/// Property tests run the same cases every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8765), failure_persistence: None, ..Config::default() }
}
