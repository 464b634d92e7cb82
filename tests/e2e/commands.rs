//! The command line: where it looks, what it prints and how it exits.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

#[test]
fn the_demo_counts_two_charges_without_the_gateway_and_one_with_it() {
    let world = World::empty();
    let mut demo = world.command("demo --json");
    // The user's own settings must not reach the demo's processes.
    demo.env("CONTINUUM_DB", world.path("mine.redb")).env("http_proxy", "not a URL");
    let counts =
        Ran::of(&mut demo).exits(0).says("Idempotent-Replayed").says("outcome_unknown").json();
    assert_eq!(counts["emails"], json!({"not_durable": 3, "durable": 2}));
    assert_eq!(
        counts["charges"],
        json!({"without_gateway": 2, "with_gateway": 1, "gateway_killed": 1})
    );
    assert!(!world.path("mine.redb").exists());
}

#[test]
fn the_benchmark_counts_what_each_kind_of_restart_repeats() {
    let world = World::on_file();
    let results = world.run("benchmark --total 20 --json").exits(0).json()["results"].take();
    let figures = |found: &serde_json::Value| {
        let names = [
            "documents_processed_unique",
            "duplicate_work_ratio",
            "duplicate_side_effects",
            "model_calls_repeated",
            "detected_stale",
        ];
        names.map(|name| found[name].to_string()).join(" ")
    };
    let pairs = results.as_array().unwrap().chunks(2);
    assert_eq!(
        Vec::from_iter(pairs.map(|pair| format!("{} | {}", figures(&pair[0]), figures(&pair[1])))),
        [
            "20 0.5 10 11 false | 20 0.0 0 1 false",
            "20 0.2 4 5 false | 20 0.0 0 1 false",
            "20 0.8 16 17 false | 20 0.0 0 1 false",
            "20 0.3 6 6 false | 20 0.0 0 0 false",
            "20 0.5 10 11 false | 10 0.0 0 1 true",
            "20 0.5 10 11 false | 20 0.5 0 11 false",
        ]
    );
    assert_eq!(std::fs::read_dir(world.path(".continuum")).unwrap().count(), 0);
    world.run("benchmark --total 0").exits(2);
}

#[test]
fn only_commands_that_say_so_create_a_ledger() {
    let world = World::new("");
    for command in [
        "claim t k",
        "actions",
        "runs",
        "events",
        "export",
        "verify",
        "env",
        "resolve action_00000000000000000000000000000000 --occurred",
    ] {
        world.run(command).exits(2).says("there is no ledger here");
    }
    world.run("check").exits(0);
    assert!(!world.path(".continuum/continuum.redb").exists());
    world.run("start r --goal g").exits(0).says("created a new, empty ledger");
}

#[test]
fn the_home_is_found_upward_and_flags_beat_variables() {
    let world = World::on_file();
    world.start_runs(&["here"]);
    std::fs::create_dir_all(world.path("src/deep")).unwrap();
    world.shell("cd src/deep && continuum runs").exits(0).says("here");
    world.run("--home other start there --goal g").exits(0);
    world.shell("CONTINUUM_HOME=other continuum runs").exits(0).says("there");
    world.shell("CONTINUUM_DB=other/continuum.redb continuum runs").exits(0).says("there");
    world
        .shell("CONTINUUM_DB=other/continuum.redb continuum runs --db .continuum/continuum.redb")
        .exits(0)
        .says("here");
    world.shell("CONTINUUM_DB= continuum runs").exits(0).says("here");
    for misplaced in
        ["runs --db mysql", "migrate postgres", "actions postgres", "check --config=postgres"]
    {
        let refused = world.run(&format!("{misplaced}://u:hunter2@db/x")).exits(2).says("--db");
        assert!(!refused.stderr.contains("hunter2"), "{misplaced}");
    }
}

#[test]
fn runs_are_started_once_and_listed_newest_first() {
    let world = World::empty();
    assert_eq!(
        world.run("--json start a --goal first").exits(0).json(),
        json!({"run_id": "a", "goal": "first", "capabilities": []})
    );
    world.start_runs(&["b"]);
    world.run("start a --goal again").exits(1).says("already exists");
    world.run("start _system --goal g").exits(2);
    world.run("start a:b --goal g").exits(2).says("cannot contain ':'");
    world.shell("CONTINUUM_RUN=a continuum claim t 1 && continuum claim t 2").exits(0);
    assert_eq!([&world.action("1")["run_id"], &world.action("2")["run_id"]], ["a", "b"]);

    let runs = world.run("runs --json").json()["runs"].clone();
    assert_eq!(
        [&runs[0]["run_id"], &runs[1]["goal"], &runs[1]["status"], &runs[1]["events"]],
        [&json!("b"), &json!("first"), &json!("started"), &json!(2)]
    );
    assert_eq!(world.run("runs --limit 1 --json").json()["runs"].as_array().unwrap().len(), 1);
    for command in [
        "actions nope",
        "events nope",
        "export nope",
        "verify nope",
        "claim t k --run-id nope",
        "env --run-id nope",
    ] {
        world.run(command).exits(2).says("no such run: 'nope'");
    }
    world
        .run("resolve action_00000000000000000000000000000000 --occurred")
        .exits(2)
        .says("no such action");
}

#[test]
fn events_can_be_sliced_and_followed_while_the_gateway_runs() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    world.start_runs(&["r"]);
    let mut follower =
        Process(world.command("events r --follow --json").stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut next = || {
        serde_json::from_str::<serde_json::Value>(&lines.next().unwrap().unwrap()).unwrap()["type"]
            .clone()
    };
    assert_eq!(next(), "RUN_STARTED");
    gateway.send(&charge(&upstream, 1));
    assert_eq!([next(), next(), next()], ["ACTION_CLAIMED", "ACTION_DISPATCHED", "ACTION_SETTLED"]);

    let slice = world.run("events r --after 1 --upto 3 --json").json();
    assert_eq!(
        slice["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| &event["sequence"])
            .collect::<Vec<_>>(),
        [2, 3]
    );
    world.run("events").exits(0).says("charge 'charge:1' completed: the upstream answered 200");
}

#[test]
fn long_listings_are_whole_and_a_closed_pipe_changes_no_exit_code() {
    let (world, gateway) = World::running("");
    std::thread::scope(|scope| {
        for thread in 0..20 {
            let mut client = gateway.connect();
            scope.spawn(move || {
                for key in (0..55).chain([0]) {
                    client.send(
                        &Call::post("http://continuum.internal/v1/claim")
                            .body(format!(r#"{{"action_type":"t","key":"{thread}.{key}"}}"#)),
                    );
                }
            });
        }
    });
    assert_eq!((world.actions().len(), world.events("ACTION_CLAIMED").len()), (1100, 1100));
    assert_eq!(world.run("actions").stdout.lines().count(), 1101);
    for (command, code) in [("actions", 20), ("events", 0), ("export", 0)] {
        let mut process = Process(
            world.command(command).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        );
        drop(process.0.stdout.take());
        assert_eq!(process.0.wait().unwrap().code(), Some(code), "{command}");
    }
}

#[test]
fn env_points_a_shell_at_the_running_gateway() {
    let (world, gateway) = World::running("");
    world
        .shell(r#"continuum start "it's mine" --goal g && continuum start newer --goal g"#)
        .exits(0);
    let script = r#"export NO_PROXY=localhost; eval "$(continuum env --run-id "it's mine")"
                    test -s "$SSL_CERT_FILE"; echo "$http_proxy ${NO_PROXY-unset}"; cd /; continuum claim t k"#;
    world.shell(script).exits(0).says(&format!("http://it%27s%20mine:-@{} unset", gateway.address));
    assert_eq!(world.action("k")["run_id"], "it's mine");
    world.kill(gateway);
    assert_eq!(
        world.run("env --json").exits(0).says("no gateway").json()["env"]["HTTPS_PROXY"],
        "http://127.0.0.1:8765"
    );
}

#[test]
fn a_port_in_use_is_named() {
    let (world, gateway) = World::running("");
    world.run(&format!("gateway --port {}", gateway.address.port())).exits(1).says("--port");
}

#[test]
fn actions_and_events_are_paged_and_filtered() {
    let upstream =
        Upstream::scripted(|_: &Message, number| respond([500, 200, 402][number % 3], ""));
    let (world, gateway) = guarding(&upstream, AUTO);
    world.start_runs(&["a", "b"]);
    for order in 1..=6 {
        let run = if order <= 3 { "a" } else { "b" };
        gateway.send(&charge(&upstream, order).header(&format!("Continuum-Run: {run}")));
    }
    world.run("claim charge charge:1 --tenant acme --run-id b").exits(0);
    let listed = |args: &str| {
        let name = args.split(' ').next().unwrap();
        world.run(&format!("{args} --json")).json()[name].as_array().unwrap().clone()
    };
    let keys = |args: &str| -> String {
        listed(&format!("actions {args}"))
            .iter()
            .map(|it| &it["key"].as_str().unwrap()[7..])
            .collect()
    };
    let second = world.action("charge:2")["position"].clone();
    for (args, expected) in [
        ("--status failed", "25"),
        ("b --status failed", "5"),
        ("a --status unknown", "3"),
        ("b --status completed", "4"),
        ("--status started", "1"),
        ("--type charge --key charge:1", "11"),
        ("a --type charge --key charge:1", "1"),
        (&format!("--status failed --after {second}"), "5"),
        (&format!("--after {second} --limit 2"), "34"),
    ] {
        assert_eq!(keys(args), expected, "{args}");
    }
    world.run("actions --limit 1").exits(20);
    world.run("actions --type charge --key charge:2").exits(0);

    let mut paged = listed("events --limit 5");
    while let page @ [_, ..] =
        &listed(&format!("events --limit 5 --after {}", paged.last().unwrap()["position"]))[..]
    {
        assert!(page.len() <= 5);
        paged.extend_from_slice(page);
    }
    assert_eq!(paged, listed("events"));
    assert_eq!(world.run("events a --follow --json --limit 2").exits(0).stdout.lines().count(), 2);
}
