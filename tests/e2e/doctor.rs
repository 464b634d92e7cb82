//! `continuum doctor` and `ping`.

use std::process::Command;

use crate::harness::*;

/// With no runtime on `PATH` but those in the world's `bin`.
fn doctor(world: &World) -> Command {
    let mut command = world.command("doctor --json");
    command.env("PATH", world.path("bin"));
    command
}

/// Each check of this name, as its status, detail and fix.
fn found(ran: &Ran, name: &str) -> String {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    let named = checks.iter().filter(|check| check["name"] == name);
    named
        .map(|it| format!("{} {} {}\n", it["status"].as_str().unwrap(), it["detail"], it["fix"]))
        .collect()
}

#[track_caller]
fn finds(command: &mut Command, code: i32, name: &str, status: &str, words: &str) {
    let found = found(&Ran::of(command).exits(code), name);
    assert!(found.lines().any(|line| line.starts_with(status) && line.contains(words)), "{found}");
}

#[test]
fn a_sound_set_up_passes_and_an_empty_directory_is_left_empty() {
    let world = World::empty();
    for name in ["config", "store"] {
        finds(&mut doctor(&world), 1, name, "failure", "continuum init");
    }
    assert_eq!(world.path(".continuum").read_dir().unwrap().count(), 0);

    world.configure("[[allow]]\nhost = 'a.test'");
    let gateway = world.gateway("");
    world.run("ping").exits(0).says(&gateway.address.to_string());
    let ran = world
        .shell("eval \"$(continuum env)\"; PATH= \"$(command -v continuum)\" doctor --json")
        .exits(0);
    for name in ["config", "store", "ca", "modes", "gateway", "variables"] {
        assert!(found(&ran, name).starts_with("ok"), "{}", ran.stdout);
    }
    finds(&mut doctor(&world), 0, "variables", "warning", "continuum env");
}

#[test]
fn each_fault_is_named_with_a_fix_that_works() {
    let upstream = Upstream::scripted(|_: &Message, _| Vec::new());
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 1));
    finds(&mut doctor(&world), 0, "store", "warning", "1 action is unknown");

    let (_other, stranger) = World::running("");
    let url = |gateway: &Gateway| format!("http://{}", gateway.address);
    finds(
        doctor(&world).env("CONTINUUM_URL", url(&stranger)),
        1,
        "gateway",
        "failure",
        "another CA",
    );
    let gone = url(&gateway);
    world.kill(gateway);
    finds(
        doctor(&world).env("CONTINUUM_URL", &gone),
        1,
        "gateway",
        "failure",
        "no gateway answers",
    );
    Ran::of(world.command("ping").env("CONTINUUM_URL", gone)).exits(1);

    world.shell("chmod 644 .continuum/ca.key; chmod 666 .continuum/gateway.toml").exits(0);
    let report = Ran::of(&mut doctor(&world)).exits(1).json();
    for check in report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "failure")
    {
        world.shell(check["fix"].as_str().unwrap()).exits(0);
    }
    finds(&mut doctor(&world), 0, "modes", "ok", "");

    world.write(".continuum/ca.key", "spoiled");
    finds(&mut doctor(&world), 1, "ca", "failure", "ca rotate");
    world.run("ca rotate").exits(0);
    world.configure(&charge_route(&upstream, "set_headers = { A = '${UNSET}' }"));
    finds(&mut doctor(&world), 0, "config", "warning", "UNSET");
    world.configure(&charge_route(&upstream, "scope = 'run'"));
    finds(&mut doctor(&world), 1, "store", "failure", "--accept-changes");
    world.configure("[[alow]]");
    finds(&mut doctor(&world), 1, "config", "failure", "did you mean");
    world.write(".continuum/continuum.redb", "not a ledger");
    finds(doctor(&world).env_remove("CONTINUUM_DB"), 1, "store", "failure", "continuum.redb");
}

#[test]
fn runtimes_are_judged_by_what_they_report() {
    let world = World::new("");
    let install = |name: &str, output: &str| {
        world.shell(&format!(
            "mkdir -p bin; printf '#!/bin/sh\\necho {output}' >bin/{name}; chmod +x bin/{name}"
        ));
    };
    for (version, status) in
        [("v20.20.2", "warning"), ("v22.21.0", "ok"), ("v23.11.0", "warning"), ("v25.0.0", "ok")]
    {
        install("node", version);
        finds(&mut doctor(&world), 1, "node", status, version);
    }
    install("python3", "aiohttp");
    let ran = Ran::of(&mut doctor(&world));
    assert!(found(&ran, "aiohttp").contains("trust_env=True"));
    assert_eq!(found(&ran, "stripe") + &found(&ran, "java"), "");
}

#[test]
#[ignore = "needs user namespaces, a JDK, Go, and Python with aiohttp and stripe"]
fn it_finds_the_real_runtimes_and_tries_isolation() {
    let world = World::new("");
    world.run("init").exits(0);
    let ran = world.run("doctor --json").exits(0);
    assert_eq!(
        ["aiohttp", "stripe", "java", "go"].map(|it| found(&ran, it).starts_with("warning")),
        [true; 4]
    );
    assert!(found(&ran, "isolation").starts_with("ok"));
    world.run("exec --isolate continuum doctor").exits(0).says("0 failures, 0 warnings");
}
