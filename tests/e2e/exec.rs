//! `continuum exec`. Each behaviour is also checked under `--isolate`, by `isolation`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::*;

/// A command of the binary's own that posts one order through `http_proxy`.
pub fn pay(upstream: &Upstream, order: u32) -> String {
    format!("continuum demo-agent {} {order}", upstream.url("/v1/charges"))
}

pub fn exec(world: &World, flags: &str, script: &str) -> Command {
    let mut command = world.command(&format!("exec {flags} -- sh -c"));
    command.arg(script);
    command
}

/// Starts it, and gives the first line that it prints.
pub fn started(command: &mut Command) -> (Process, String) {
    let mut process =
        Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (process, line.trim().into())
}

pub fn sums_up_and_repeats_nothing_when_run_again(flags: &str) {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["order"].as_u64() {
            Some(2) => Vec::new(),
            _ => Upstream::receipt(request, number),
        });
    let world = World::new(&charge_route(&upstream, &format!("{AUTO}\nscope = 'run'")));
    let script = [1, 1, 2, 2].map(|order| pay(&upstream, order)).join("; ") + "; exit 7";
    let first = Ran::of(&mut exec(&world, flags, &script)).exits(7);
    let first = first
        .says("continuum: 2 sent, 1 replayed, 1 refused, 1 unknown, 0 allowed (run 'default')");
    assert_eq!(
        first.says("(outcome_unknown)").says("continuum actions default").stdout.lines().count(),
        4
    );

    let again = Ran::of(&mut exec(&world, &format!("--json {flags}"), &script)).exits(7);
    let summary: serde_json::Value =
        serde_json::from_str(again.stderr.lines().last().unwrap()).unwrap();
    assert_eq!(
        ["sent", "replayed", "refused", "unknown"].map(|it| summary[it].as_u64().unwrap()),
        [0, 2, 2, 1]
    );

    Ran::of(&mut exec(&world, &format!("--run-id newer {flags}"), "true")).exits(0);
    Ran::of(&mut exec(&world, flags, &script)).exits(2).says("name the run with --run-id");
    assert_eq!(upstream.hits(), 2);
}

pub fn passes_on_input_signals_limits_and_the_exit_code(flags: &str) {
    let world = World::new("");
    let piped = format!("ulimit -Sn 300; echo in | continuum exec {flags} sh -c 'cat; ulimit -Sn'");
    assert_eq!(world.shell(&piped).exits(0).stdout, "in\n300\n");
    Ran::of(&mut exec(&world, flags, "kill -KILL $$")).exits(137);
    world.run(&format!("exec {flags} no-such-program")).exits(127).says("no such program");
    world.run(&format!("exec {flags} /")).exits(126);

    for signal in ["TERM", "HUP", "USR1"] {
        let script = format!("trap 'exit 9' {signal}; echo ready; while :; do sleep 0.05; done");
        let (mut process, _) = started(&mut exec(&world, flags, &script));
        process.signal(signal);
        assert_eq!(process.finish().code, 9, "{signal}");
    }
    let ignoring = format!("trap '' HUP; continuum exec {flags} sh -c 'kill -HUP $$; echo alive'");
    assert_eq!(world.shell(&ignoring).exits(0).stdout, "alive\n");
}

pub fn settles_a_request_that_its_command_left_in_flight(flags: &str) {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = World::new(&charge_route(&upstream, AUTO));
    let (mut process, _) =
        started(&mut exec(&world, flags, &format!("echo; exec {}", pay(&upstream, 1))));
    upstream.wait_for(1);
    process.signal("TERM");
    process.wait_for_stderr("waiting for the requests in flight");
    gate.open();
    process.finish().exits(143).says("1 sent, 0 replayed, 0 refused, 0 unknown");
    Ran::of(&mut exec(&world, flags, &pay(&upstream, 1))).exits(0).says("Idempotent-Replayed");
    assert_eq!(upstream.hits(), 1);
}

pub fn keeps_secrets_and_tokens_from_its_command(flags: &str) {
    let upstream = Upstream::start();
    let settings = "set_headers = { A = '${PAY_KEY}', B = '${file:b.secret}' }\n\
                    [agents]\nann = { token = '${ANN}', tenant = 'acme' }\nbob = { token = '${BOB}' }";
    let world = World::new(&charge_route(&upstream, settings));
    world.write(".continuum/b.secret", "SECRET-in-a-file");
    let run = |more: &str, script: &str| {
        let mut command = exec(&world, &format!("{flags} {more}"), script);
        command.envs([
            ("PAY_KEY", "SECRET"),
            ("COPY", "SECRET-in-a-file"),
            ("ANN", "SECRET-of-ann"),
        ]);
        Ran::of(command.envs([("NO_PROXY", "*"), ("KEPT", "yes"), ("TWIN", "SECRET-of-ann")]))
    };
    run("", "true").exits(2).says("--agent: ann, bob");
    let script = format!("env; continuum claim charge charge:1 && {}", pay(&upstream, 1));
    let ran = run("--agent ann --run-id job", &script)
        .exits(0)
        .says("KEPT=yes")
        .says("CONTINUUM_RUN=job");
    assert!(!ran.stdout.contains("SECRET") && !ran.stdout.contains("NO_PROXY"), "{}", ran.stdout);
    let action = world.action("charge:1");
    assert_eq!(
        [&action["status"], &action["tenant"], &action["run_id"]],
        ["completed", "acme", "job"]
    );
    assert_eq!(upstream.seen()[0].header("a"), Some("SECRET"));
    for theirs in ["job", "ann"] {
        run(&format!("--agent bob --run-id {theirs}"), "echo ran")
            .exits(2)
            .says("not for the agent 'bob'");
    }
}

#[test]
fn it_sums_up_and_repeats_nothing_when_run_again() {
    sums_up_and_repeats_nothing_when_run_again("");
}

#[test]
fn it_passes_on_input_signals_limits_and_the_exit_code() {
    passes_on_input_signals_limits_and_the_exit_code("");
}

#[test]
fn it_settles_a_request_that_its_command_left_in_flight() {
    settles_a_request_that_its_command_left_in_flight("");
}

#[test]
fn it_keeps_secrets_and_tokens_from_its_command() {
    keeps_secrets_and_tokens_from_its_command("");
}

#[test]
fn a_second_signal_stops_the_wait_and_leaves_the_outcome_unknown() {
    let (upstream, _never_opened) = Upstream::gated(Upstream::receipt);
    let world = World::new(&charge_route(&upstream, AUTO));
    let (mut process, _) =
        started(&mut exec(&world, "", &format!("echo; exec {}", pay(&upstream, 1))));
    upstream.wait_for(1);
    process.signal("TERM");
    process.wait_for_stderr("waiting for the requests in flight");
    process.signal("TERM");
    process.finish().exits(143).says("1 unknown");
    assert_eq!(world.action("charge:1")["status"], "unknown");
}

#[test]
fn its_gateway_shares_the_ledger_and_admits_nobody_else() {
    let upstream = Upstream::start();
    let (world, shared) =
        guarding(&upstream, &format!("{AUTO}\n[agents.bot]\ntoken = 'the-token-of-the-bot'"));
    let with_token = || charge(&upstream, 1).login("bot:the-token-of-the-bot");
    assert_eq!(shared.send(&with_token()).outcome(), "200 completed");
    world.kill(shared);

    let mut command = exec(&world, "--agent bot", "echo $http_proxy; cat");
    let (_process, url) = started(command.stdin(Stdio::piped()));
    let (login, address) = url.trim_start_matches("http://").split_once('@').unwrap();
    let calls = [charge(&upstream, 1), with_token(), charge(&upstream, 1).login(login)];
    assert_eq!(
        calls.map(|call| Connection::to(address.parse().unwrap()).send(&call).outcome()),
        ["407 auth_required", "407 auth_required", "200 replayed"]
    );
    world.run("ping").exits(1).says("no gateway");
}

#[test]
fn a_config_that_does_not_load_runs_nothing() {
    let world = World::new("[[alow]]");
    Ran::of(&mut exec(&world, "", "touch ran")).exits(1).says("did you mean");
    assert!(!world.path("ran").exists());
}
