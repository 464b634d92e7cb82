//! The configuration that property tests share.

use proptest::test_runner::{Config, RngSeed};

/// Returns a configuration with a fixed seed, so that every run tries the same cases.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8765), failure_persistence: None, ..Config::default() }
}
