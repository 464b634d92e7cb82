//! An operator's commands obey the configured `store_wait`, and still work without a usable config.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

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
    // Opening a locked file has a wait of its own, so the lock must be taken after the opening.
    // `freeze` reads budgets.json between opening the store and writing, and a pipe holds it there.
    world.shell("mkfifo .continuum/budgets.json").exits(0);
    let mut command = world.command("freeze nightly");
    let mut freeze =
        Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let path = world.path(".continuum/budgets.json");
    let opening = std::thread::spawn(move || File::create(path).unwrap());
    wait_until("the command reads the pipe", || opening.is_finished());
    let mut pipe = opening.join().unwrap();

    let _lock = world.lock_store();
    // The limits apply even though this companion of the config does not load.
    pipe.write_all(b"{").unwrap();
    drop(pipe);
    freeze.finish().exits(1).says("the store did not answer within 230ms");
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
