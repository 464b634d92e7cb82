//! An operator's commands obey the configured `store_wait`, and still work without a usable config.

use crate::harness::*;

/// Commands that write to the ledger, and need nothing from the config but its limits.
const WRITING_COMMANDS: [&str; 7] = [
    "freeze nightly",
    "start other --goal g",
    "authority consume ticket",
    "record nightly dependency invoices version=v7",
    "checkpoint nightly",
    "compact nightly",
    "complete nightly",
];

#[test]
fn a_command_gives_up_on_a_locked_store_after_the_configured_wait() {
    let world = World::empty();
    world.start_runs(&["nightly"]);
    world.configure("limits = { store_wait = '230ms' }");
    // A companion file that does not load has no bearing on the limits.
    world.write(".continuum/budgets.json", "{");
    let _lock = world.lock_store();
    for command in WRITING_COMMANDS {
        world.run(command).exits(1).says("the store did not answer within 230ms");
    }
}

#[test]
fn a_missing_or_broken_config_neither_stops_a_command_nor_is_mentioned() {
    for (config, flags) in [(None, ""), (Some("limits = {"), ""), (None, "--config absent.toml")] {
        let world = World::empty();
        world.start_runs(&["nightly"]);
        if let Some(config) = config {
            world.configure(config);
        }
        for command in WRITING_COMMANDS {
            let ran = world.run(&format!("{command} {flags}")).exits(0);
            assert!(!ran.stderr.contains(".toml"), "{command}: {}", ran.stderr);
        }
    }
}
