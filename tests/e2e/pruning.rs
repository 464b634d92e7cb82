//! Pruning frees the store's space, and never a key.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

fn prune(world: &World) -> Value {
    world.run("prune --older-than 0s --json").exits(0).json()
}

fn archive_files(world: &World) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(world.path(".continuum/archive")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn keys(world: &World) -> Vec<Value> {
    world.actions().iter().map(|action| action["key"].clone()).collect()
}

/// Order 2 is declined, order 3 is lost, and any other is paid.
fn mixed_upstream() -> Upstream {
    Upstream::scripted(|request: &Message, number| match request.json()["order"].as_u64() {
        Some(2) => respond(402, "{}"),
        Some(3) => respond(500, ""),
        _ => Upstream::receipt(request, number),
    })
}

#[test]
fn a_pruned_key_stops_a_request_and_a_claim_and_what_is_unfinished_stays_whole() {
    let upstream = mixed_upstream();
    let (world, gateway) =
        guarding(&upstream, &format!("{AUTO}\nshow = ['amount']\nexternal_id = '{{id}}'"));
    let other = world.gateway("");
    let outcomes = [1, 2, 3].map(|order| gateway.send(&charge(&upstream, order)).outcome());
    assert_eq!(outcomes, ["200 completed", "402 failed", "500 unknown"]);
    world.run("claim charge charge:4").exits(0);
    world.run("prune").exits(2).says("--older-than");
    world.run("prune --older-than 1h").exits(0).says("nothing is old enough");

    assert_eq!(prune(&world)["actions"], 1);
    assert_eq!(keys(&world), ["charge:2", "charge:3", "charge:4"]);
    assert_eq!(world.run("actions --json").json()["actions"][0]["shown"], json!({"amount": "10"}));
    world.run("verify --archive").exits(0).says("in archive files");
    for gateway in [&gateway, &other] {
        assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 already_completed");
        assert_eq!(gateway.send(&charge(&upstream, 3)).outcome(), "403 outcome_unknown");
    }
    let claim = world.run("claim charge charge:1 --json").json();
    assert_eq!(
        [&claim["proceed"], &claim["status"], &claim["external_id"]],
        [&json!(false), &json!("completed"), &json!("ch_1")]
    );
    assert_eq!(upstream.hits(), 3);

    // These two began in the pruned part of the log, and end after it.
    assert_eq!(other.send(&charge(&upstream, 4)).outcome(), "200 completed");
    world.resolve("charge:3", "--occurred").exits(0);
    world.run("verify").exits(0);
    assert_eq!(prune(&world)["actions"], 2);
    world.run("verify --archive").exits(0);
    for order in [1, 3, 4] {
        assert_eq!(gateway.send(&charge(&upstream, order)).outcome(), "403 already_completed");
    }
    assert_eq!((keys(&world), upstream.hits()), (vec![json!("charge:2")], 4));
    world.run("report default").exits(0).says("have been pruned");
    world.run("undo default").says("cannot be undone");
}

#[test]
fn an_intended_repeat_of_a_pruned_key_goes_out_and_no_probe_takes_the_old_effect_for_it() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        2 => respond(500, ""),
        _ => Upstream::receipt(request, number),
    });
    let with = |settings: &str| charge_route(&upstream, &format!("{AUTO}\n{settings}"));
    let (world, gateway) = World::running(&with("repeat_after = '1h'"));
    gateway.send(&charge(&upstream, 1));
    assert_eq!(prune(&world)["actions"], 1);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 already_completed");

    gateway.reloads(|| world.configure(&with("repeat_after = '1ms'")));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "500 unknown");
    assert_eq!(world.action("charge:1")["attempt"], 2);
    gateway.stop();
    let url = upstream.url("/find/{key}");
    world.configure(&with(&format!(
        "probe = {{ url = '{url}', occurred_when = {{ field = 'id', exists = true }} }}"
    )));
    world.run("reconcile").says("settled 0 of 1");
    world.resolve("charge:1", "--occurred").exits(0);
    assert_eq!(prune(&world)["actions"], 1);
    world.run("verify").exits(0);
}

#[test]
fn caps_grants_halts_and_a_runs_state_are_as_before() {
    let upstream = Upstream::start();
    let cap = "[[caps]]\nname = 'few'\naction_types = ['charge']\nmax = 2\nper = 'all'";
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\n{cap}"));
    world.start_runs(&["paused", "job"]);
    world.run("freeze paused").exits(0);
    world.run("record job dependency invoices version=v7 --origin human").exits(0);
    world.run("checkpoint job").exits(0);
    world.run("claim charge charge:1 --run-id job --grant ticket --grant-scope pay").exits(0);
    for order in [1, 2] {
        assert_eq!(
            gateway.send(&charge(&upstream, order).in_run("job")).outcome(),
            "200 completed"
        );
    }
    world.run("compact job").exits(0);
    let state = || world.run("inspect job --json").exits(0).json();
    let before = state();

    assert_eq!(
        (prune(&world)["actions"].clone(), keys(&world)),
        (json!(1), vec![json!("charge:1")])
    );
    assert_eq!(state(), before);
    assert_eq!(gateway.send(&charge(&upstream, 3).in_run("job")).outcome(), "403 cap_exceeded");
    assert_eq!(gateway.send(&charge(&upstream, 4).in_run("paused")).outcome(), "403 frozen");
    let reuse =
        world.run("claim charge charge:5 --run-id job --grant ticket --grant-scope pay --json");
    assert_eq!(reuse.json()["reason_code"], "grant_denied");
    for command in [
        "resume job --env invoices=v7",
        "replay job",
        "history job",
        "compact job",
        "complete job",
        "verify",
    ] {
        world.run(command).exits(0);
    }
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn the_effects_of_a_crashed_launch_are_replayed_until_it_has_succeeded() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let agent = format!("continuum demo-agent {} 1 && test -e mended", upstream.url("/v1/charges"));
    let launch = || Ran::of(world.command("exec --run-id job -- sh -c").arg(&agent));
    launch().exits(1).says("1 sent");
    assert_eq!(prune(&world)["actions"], 0);
    world.write("mended", "");
    world.run("verify").exits(0);
    launch().exits(0);
    assert_eq!(prune(&world)["actions"], 1);
    world.run("verify").exits(0);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn exports_and_attestations_read_the_archive_and_notice_any_change_to_it() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 1));
    world.run("attest-keygen").exits(0);
    world.run("attest default --out signed.json").exits(0);
    let events = |export: &str| {
        export.lines().filter(|line| line.starts_with(r#"{"hash""#)).collect::<Vec<_>>().join("\n")
    };
    let before = events(&world.run("export").stdout);
    prune(&world);
    gateway.send(&charge(&upstream, 2));
    prune(&world);
    gateway.send(&charge(&upstream, 3));

    assert!(world.run("export").exits(0).stdout.starts_with(&before));
    for run in ["", "default"] {
        world.shell(&format!("continuum export {run} | continuum verify --file -")).exits(0);
        world
            .shell(&format!("continuum export {run} --without-pruned | continuum verify --file - --without-pruned"))
            .exits(0);
        world
            .shell(&format!("continuum export {run} --without-pruned | continuum verify --file -"))
            .exits(3);
    }
    let check_signature = "attest-verify --attest signed.json --trusted-key signer.pem.pub";
    world.run(check_signature).exits(0).says("SIGNED");
    let [first, second] = &archive_files(&world)[..] else { panic!("there are two files") };
    Ran::of(world.command("verify --file").arg(first)).exits(0);

    std::fs::copy(second, first).unwrap();
    world.run("verify --archive").exits(3).says("not the events that were pruned");
    world.run(check_signature).exits(1);
    std::fs::remove_file(first).unwrap();
    world.run("verify --archive").exits(3).says("lacks the archive file");
    world.run("export").exits(1).says("--archive");
    world.run("verify").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 4)).outcome(), "200 completed");
}

#[test]
fn a_pruned_ledger_is_backed_up_moved_and_repaired_with_its_keys() {
    let upstream = mixed_upstream();
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\nshow = ['amount']"));
    for order in [1, 2, 3] {
        gateway.send(&charge(&upstream, order));
    }
    prune(&world);
    gateway.send(&charge(&upstream, 4));
    gateway.stop();
    world.wait_until_no_gateway_lives();

    delete_rows(&world, "run_actions", "");
    world.run("verify").exits(3);
    world.run("repair").exits(0);
    world.run("backup copy.redb").exits(0);
    world.run("migrate --to moved.redb").exits(0);
    for ledger in ["copy.redb", "moved.redb"] {
        world.run(&format!("verify --archive --db {ledger}")).exits(0);
        let listed = world.run(&format!("actions default --json --db {ledger}")).json();
        assert_eq!(listed["actions"][0]["shown"], json!({"amount": "10"}));
        let gateway = world.gateway(&format!("--db {ledger}"));
        let outcomes = [1, 3, 4].map(|order| gateway.send(&charge(&upstream, order)).outcome());
        assert_eq!(outcomes, ["403 already_completed", "403 outcome_unknown", "200 replayed"]);
    }
    assert_eq!(upstream.hits(), 4);
}

/// Deletes a table's rows behind the ledger's back: all, or the memos whose names have a `prefix`.
fn delete_rows(world: &World, table: &str, prefix: &str) {
    if let Some(database) = &world.postgres {
        let only =
            if prefix.is_empty() { String::new() } else { format!("WHERE name LIKE '{prefix}%'") };
        database.ask(&format!("DELETE FROM continuum.{table} {only}"));
        return;
    }
    let file = world.file();
    let transaction = file.begin_write().unwrap();
    let definition = redb::TableDefinition::<&[u8], &[u8]>::new(table);
    transaction
        .open_table(definition)
        .unwrap()
        .retain(|name, _| !name.starts_with(prefix.as_bytes()))
        .unwrap();
    transaction.commit().unwrap();
}

#[test]
fn a_lost_key_is_found_and_is_not_repaired_away() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 1));
    gateway.stop();
    world.wait_until_no_gateway_lives();
    prune(&world);
    delete_rows(&world, "memos", "key/");
    world.run("verify").exits(3).says("kept of the pruned events");
    world.run("repair --force").exits(3).says("restore a backup");
}

#[test]
fn gateways_and_killed_commands_that_prune_under_traffic_let_no_key_through_twice() {
    let upstream = Upstream::start();
    let config = format!(
        "prune = {{ older_than = '1ms', archive = 'old' }}\n{}",
        charge_route(&upstream, AUTO)
    );
    let (world, first) = World::running(&config);
    let gateways = [first, world.gateway("")];
    let mut order = 0;
    for round in 0..8 {
        let mut command = world.command("prune");
        let _killed = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        for _ in 0..3 * round {
            order += 1;
            assert_eq!(
                gateways[order as usize % 2].send(&charge(&upstream, order)).outcome(),
                "200 completed"
            );
            let again = gateways[0].send(&charge(&upstream, order / 2 + 1)).outcome();
            assert!(["200 replayed", "403 already_completed"].contains(&again.as_str()), "{again}");
        }
    }
    wait_until("the gateways have pruned every action", || world.actions().is_empty());
    drop(gateways);
    world.run("verify --archive .continuum/old").exits(0);
    world.shell("continuum export | continuum verify --file -").exits(0);
    assert_eq!(upstream.hits(), order as usize);
}

#[test]
fn copies_of_files_go_once_no_open_run_can_be_rewound_to_them() {
    let world = World::empty();
    world.start_runs(&["open", "closed"]);
    for run in ["open", "closed"] {
        world.write(run, run);
        world.run(&format!("record {run} file {run}")).exits(0);
    }
    world.run("checkpoint open").exits(0);
    world.run("complete closed").exits(0);
    assert_eq!(world.run("prune --older-than 1h --json").json()["file_snapshots"], 0);
    assert_eq!(prune(&world)["file_snapshots"], 1);
    world.write("open", "edited");
    world.run("record open file open").exits(0);
    world.run("rewind open --to 0").exits(0);
    assert_eq!(world.read("open"), "open");
}

#[test]
fn the_copies_of_another_ledger_in_the_same_home_stay() {
    let world = World::empty();
    world.start_runs(&["job"]);
    world.write("notes", "first");
    world.run("record job file notes").exits(0);
    world.run("start other --goal g --db other.redb").exits(0);
    let pruned = world.run("prune --older-than 0s --json --db other.redb").exits(0).json();
    assert_eq!(pruned["file_snapshots"], 0);
}

#[test]
fn a_running_gateway_finds_a_lost_key_by_itself() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    gateway.stop();
    world.wait_until_no_gateway_lives();
    prune(&world);
    delete_rows(&world, "memos", "key/");
    let gateway = world.gateway("--admin 127.0.0.1:0");
    wait_until("it stops sending", || gateway.admin("/readyz").status() == 503);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "503 store_unavailable");
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_claimed_repeat_of_a_pruned_key_goes_on_counting_its_attempts() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "repeat_after = '1ms'");
    for attempt in [1, 2, 3] {
        world.run("claim charge charge:1").exits(0);
        assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
        assert_eq!(world.action("charge:1")["attempt"], attempt);
        world.run("verify").exits(0);
        assert_eq!(prune(&world)["actions"], 1);
    }
}

#[test]
fn an_action_that_claims_in_other_runs_read_keeps_its_row() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "scope = 'run'");
    world.start_runs(&["first", "second"]);
    world.write("other.toml", allow_all(&upstream, ""));
    world.run("claim charge charge:1 --run-id first --config other.toml").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("first")).outcome(), "200 completed");
    assert_eq!(prune(&world)["actions"], 0);
    world.run("claim charge charge:1 --run-id second --config other.toml");
    world.run("verify").exits(0);
}

#[test]
fn a_verdict_that_two_keys_are_one_effect_outlasts_pruning() {
    let upstream = Upstream::start();
    let route = charge_route(&upstream, &format!("{AUTO}\nlookalike = {{ within = '1h' }}"));
    let world = World::new(&format!("{route}[approvals]\nhold = 0"));
    let launch = |order: u32, exit: u32| {
        let agent =
            format!("continuum demo-agent {} {order}; exit {exit}", upstream.url("/v1/charges"));
        Ran::of(world.command("exec --run-id job -- sh -c").arg(agent))
    };
    launch(1, 1).exits(1);
    launch(2, 1).exits(1);
    let held = world.run("repeats --json").json()["repeats"][0].clone();
    let [id, earlier] = [&held, &held["earlier"]].map(|it| it["action_id"].as_str().unwrap());
    world.run(&format!("resolve {id} --same-as {earlier}")).exits(0);
    launch(2, 0).exits(0);
    assert_eq!(prune(&world)["actions"], 0);
    launch(2, 0).exits(0);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn verify_finds_lost_show_fields_whether_or_not_their_events_are_pruned() {
    for is_pruned in [false, true] {
        let upstream = mixed_upstream();
        let (world, gateway) = guarding(&upstream, &format!("{AUTO}\nshow = ['amount']"));
        assert_eq!(gateway.send(&charge(&upstream, 3)).outcome(), "500 unknown");
        gateway.stop();
        world.wait_until_no_gateway_lives();
        if is_pruned {
            prune(&world);
        }
        delete_rows(&world, "attachments", "");
        world.run("verify").exits(3).says("the `show` fields or the undo");
        world.run("repair").exits(0);
        prune(&world);
        world.run("verify").exits(0);
    }
}
