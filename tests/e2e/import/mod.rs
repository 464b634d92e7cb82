//! `import`: an effect that the Python CONTINUUM completed is not repeated here.

mod written;

use serde_json::{Value, json};
use written::{Old, hash};

use crate::harness::*;

const MAKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/old_ledger.py");

fn outcomes<const N: usize>(
    gateway: &Gateway,
    upstream: &Upstream,
    run: &str,
    orders: [u32; N],
) -> [String; N] {
    orders.map(|order| gateway.send(&charge(upstream, order).in_run(run)).outcome())
}

#[test]
#[ignore = "needs Python with continuum-agent"]
fn a_database_of_the_real_package_comes_over_once_and_a_damaged_one_not_at_all() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let make = |stage: &str| world.shell(&format!("python3 {MAKER} {stage}")).exits(0);
    make("first");
    assert!(world.path("old.db-wal").metadata().unwrap().len() > 0);
    let report = world.run("import old.db --json").exits(0).json();
    assert_eq!(
        [&report["runs"], &report["actions"], &report["unknown"], &report["left_out"]],
        [&json!(["batch", "part-1"]), &json!(6), &json!(1), &json!([])]
    );

    let (theirs, ours) = (make("state").json(), world.run("inspect batch --json").json());
    assert_eq!(ours["goal"]["description"], "Pay caf\u{e9} \u{1f600} invoices");
    for counter in ["total", "completed", "pending", "failed"] {
        assert_eq!(ours["progress"][counter], theirs["progress"][counter]);
    }
    for (list, id) in [
        ("evidence", "evidence_id"),
        ("findings", "claim"),
        ("decisions", "evidence"),
        ("pending_work", "task_id"),
        ("approvals", "status"),
        ("external_dependencies", "version"),
    ] {
        let column = |state: &Value| {
            Vec::from_iter(state[list].as_array().unwrap().iter().map(|it| it[id].clone()))
        };
        assert!(!column(&ours).is_empty() && column(&ours) == column(&theirs), "{list}");
    }
    assert_eq!(world.run("tree batch --json").json()["children"][0]["status"], "completed");

    let log = world.run("export").stdout;
    world.run("import old.db").exits(0).says("nothing to import");
    assert_eq!(world.run("export").stdout, log);
    assert!(!world.store_holds("tok_visa"), "arguments are not kept");

    let gateway = world.gateway("");
    world.start_runs(&["new"]);
    assert_eq!(
        outcomes(&gateway, &upstream, "new", [1, 2, 3, 4, 5, 6]),
        [
            "403 already_completed",
            "403 already_completed",
            "403 outcome_unknown",
            "200 completed",
            "403 claim_required",
            "403 already_completed"
        ]
    );
    assert_eq!(upstream.hits(), 1);
    assert_eq!(world.run("claim charge charge:1 --json").exits(12).json()["external_id"], "ch_1");
    world
        .run("claim charge charge:9 --grant g1 --grant-scope s")
        .exits(21)
        .says("grant 'g1' was used");
    world.run("confirm batch --env data=v1 --model m1").exits(21);

    make("later");
    assert_eq!(world.run("import old.db --json").json()["actions"], 2);
    assert_eq!(outcomes(&gateway, &upstream, "new", [3, 7]), ["403 already_completed"; 2]);
    world.verdict("batch --env data=v1 --model m1", 0);
    world.run("verify").exits(0);

    let elsewhere = World::empty();
    make("damage");
    let old = world.path("old.db");
    elsewhere
        .run(&format!("import {}", old.display()))
        .exits(3)
        .says("TAMPERED_CONTENT at event 3 of run 'batch'");
    elsewhere.run("runs").exits(2).says("no ledger");
}

#[test]
fn whatever_may_have_been_performed_there_blocks_here_until_a_person_says() {
    let upstream = Upstream::scripted(|request: &Message, number| {
        match request.start_line.starts_with("GET") {
            true => respond(404, ""),
            false => Upstream::receipt(request, number),
        }
    });
    let world = World::new(&charge_route(&upstream, AUTO));
    world.write(
        ".continuum/reconcilers.json",
        r#"{"probes": {"charge": {"command": "echo occurred=false"}}}"#,
    );
    let old = Old::create(&world, "old.db");
    old.start("r", None, json!({}));
    old.charge("r", "charge:1", "started", Value::Null);
    old.charge("r", "charge:2", "started completed failed started failed", Value::Null);
    old.charge(
        "r",
        "charge:3",
        "started failed",
        json!({"action": {"last_error": "upstream rejected: HTTP 409"}}),
    );
    old.charge(
        "r",
        "charge:4",
        "started failed",
        json!({"action": {"last_error": "upstream rejected: HTTP 402"}}),
    );
    old.charge(
        "r",
        "charge:5",
        "completed",
        json!({"external_id": "POST /v1/charges?api_key=hunter2 -> 200"}),
    );
    old.charge("r", " charge:6\n", "completed", json!({"rendered_key": " charge:6\n"}));
    old.charge("r", "charge:7", "requires_review", Value::Null);
    old.charge("r", "charge:9", "started unknown failed", Value::Null);
    old.append("r", "AUTHORITY_CONSUMED", json!({"authority_id": "8"}));
    old.start("later", None, json!({}));
    old.append("later", "AUTHORITY_CONSUMED", json!({"authority_id": "8"}));
    old.append("later", "AUTHORITY_RECONCILED", json!({"authority_id": "8", "valid": true}));
    // It was claimed here before the import.
    let gateway = world.gateway("");
    world.run("claim charge charge:5").exits(0);

    world.run("import old.db").exits(0).says("5 actions may have been performed");
    world.run("reconcile").exits(20).says("settled 0 of 5");
    let (unknown, done) = ("403 outcome_unknown", "403 already_completed");
    assert_eq!(
        outcomes(&gateway, &upstream, "default", [1, 2, 3, 4, 5, 6, 7, 8]),
        [unknown, unknown, unknown, "200 completed", done, done, unknown, "403 authority_consumed"]
    );
    assert!(!world.store_holds("hunter2"));
    world.verdict("r", 21);

    for (order, verdict) in [(1, "--not-occurred"), (2, "--occurred")] {
        let found = world.run(&format!("actions --type charge --key charge:{order} --json")).json();
        assert_eq!(found["actions"][0]["source_action_id"], "action_old");
        world
            .run(&format!(
                "resolve {} {verdict}",
                found["actions"][0]["action_id"].as_str().unwrap()
            ))
            .exits(0);
    }
    world.run("import old.db").exits(0).says("nothing to import");
    assert_eq!(outcomes(&gateway, &upstream, "default", [1, 2]), ["200 completed", done]);
    assert_eq!(upstream.hits(), 2);
    world.run("verify").exits(0);
}

#[test]
fn scopes_and_tenants_keep_their_meaning_among_many_runs() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\nscope = 'run'"));
    let old = Old::create(&world, "old.db");
    for number in 0..30 {
        let run = format!("job:{number}");
        old.start(&run, Some(&format!("job:{}", (number + 1) % 3)), json!({"tenant_id": "acme"}));
        old.charge(
            &run,
            &format!("charge:{number}"),
            if number == 29 { "started" } else { "completed" },
            Value::Null,
        );
    }
    (1000..1250).for_each(|order| {
        old.charge("job:7", &format!("charge:{order}"), "started completed", Value::Null)
    });
    assert_eq!(world.run("import old.db --json").exits(0).json()["actions"], 280);
    world.run("start other --goal g --tenant globex").exits(0);

    let done = "403 already_completed";
    assert_eq!(
        outcomes(&gateway, &upstream, "job-7", [7, 1000, 1249, 8, 29]),
        [done, done, done, "200 completed", "403 outcome_unknown"]
    );
    assert_eq!(outcomes(&gateway, &upstream, "other", [29]), ["200 completed"]);
    assert_eq!(world.run("tree job-2 --json").json()["descendants"].as_array().unwrap().len(), 29);
    world.run("verify").exits(0);
}

#[test]
fn a_damaged_or_foreign_file_imports_nothing_and_says_where() {
    let rehash =
        "UPDATE events SET hash = (SELECT hash FROM events WHERE sequence = 1) WHERE sequence = 2";
    for (damage, code, words) in [
        (
            "UPDATE events SET payload = replace(payload, 'completed', 'failed')",
            3,
            "TAMPERED_CONTENT at event 3 of run 'r'",
        ),
        (rehash, 3, "TAMPERED_CONTENT at event 2 of run 'r'"),
        ("DELETE FROM events WHERE sequence = 2", 3, "SEQUENCE_GAP at event 2 of run 'r'"),
        ("DELETE FROM events WHERE sequence = 4", 3, "TRUNCATED at event 4 of run 'r'"),
        (
            "UPDATE events SET payload = '{' WHERE sequence = 4",
            3,
            "UNREADABLE_RECORD at event 4 of run 'r'",
        ),
        ("DELETE FROM runs WHERE run_id = 'r'", 3, "run 'r'"),
        ("DROP TABLE events_archive", 3, "missing"),
        ("UPDATE continuum_meta SET value = '7'", 2, "schema version 7"),
        ("DROP TABLE continuum_meta", 2, "not a database of the Python CONTINUUM"),
    ] {
        let world = World::on_file();
        let old = Old::create(&world, "old.db");
        old.start("intact", None, json!({}));
        old.start("r", None, json!({}));
        old.charge("r", "charge:1", "started completed", Value::Null);
        old.charge("r", "charge:2", "started", Value::Null);
        old.0
            .execute_batch(&damage.replace("WHERE sequence", "WHERE run_id = 'r' AND sequence"))
            .unwrap();
        world.run("import old.db").exits(code).says(words);
        assert!(!world.path(".continuum/continuum.redb").exists(), "{damage}");
    }
    let world = World::on_file();
    drop(Old::create(&world, "old.db"));
    world.shell("head -c 6000 old.db > cut.db; echo some words > text.db").exits(0);
    world.run("import cut.db").exits(3).says("damaged");
    world.run("import text.db").exits(2).says("not an SQLite file");
    world.run("import none.db").exits(2).says("none.db");
}

#[test]
fn a_name_that_is_taken_needs_a_prefix_and_an_offloaded_payload_is_read() {
    let world = World::empty();
    world.start_runs(&["r"]);
    let old = Old::create(&world, "old.db");
    old.start("r", None, json!({}));
    let payload = json!({"evidence_id": "large"});
    old.append("r", "EVIDENCE_ADDED", json!({"__offloaded": hash(payload.clone())}));
    old.append("r", "FINDING_ADDED", json!({"finding_id": ""}));
    old.charge("r", "k", "completed", Value::Null);
    world.run("import old.db").exits(3).says("is missing");

    std::fs::create_dir(world.path("blobs")).unwrap();
    world.write(&format!("blobs/{}.blob", hash(payload.clone())), payload.to_string());
    world.run("import old.db").exits(1).says("--prefix");
    world.run("claim charge other --run-id r").exits(0);
    world.run("import old.db --prefix old-").exits(0).says("left out event 3 of run 'r'");
    assert_eq!(world.run("inspect old-r --json").json()["evidence"][0]["evidence_id"], "large");
    world.run("claim charge k --run-id r").exits(12);
    world.run("import old.db --prefix new-").exits(1).says("already as 'old-r'");

    Old::create(&world, "another.db").start("r", None, json!({}));
    world.run("import another.db --prefix old-").exits(1).says("another file");
}

#[test]
fn an_old_ledger_in_the_project_is_warned_of_until_it_is_imported() {
    let world = World::empty();
    let old = Old::create(&world, "continuum.db");
    old.start("r", None, json!({}));
    let key = hash(json!({"arguments": {"id": 8}, "scope": "r", "type": "charge"}));
    let action = json!({"arguments": {"id": 8}});
    old.append(
        "r",
        "ACTION_RECORDED",
        json!({"key": key, "action_type": "charge", "status": "completed", "action": action}),
    );
    drop(old);
    world.run("init").exits(0).says("Run `continuum import");
    world.run("doctor").says("Run `continuum import");
    assert!(world.gateway("").stop().contains("Run `continuum import"));
    world.run("runs --db continuum.db").exits(1).says("give it to `continuum import`");
    world.run("import continuum.db").exits(0).says("1 action had no key");
    assert!(!world.gateway("").stop().contains("import"));
}

#[test]
fn a_second_file_frees_nothing_that_the_first_one_holds() {
    let world = World::empty();
    for (name, statuses) in
        [("a", ["started", "completed", "failed"]), ("b", ["failed", "compensated", "completed"])]
    {
        let old = Old::create(&world, name);
        old.start("job", None, json!({}));
        for (key, status) in ["1", "2", "3"].into_iter().zip(statuses) {
            old.charge("job", key, status, json!({"action_id": format!("{name}{key}")}));
        }
        world.run(&format!("import {name} --prefix {name}-")).exits(0);
    }
    assert_eq!(
        ["1", "2", "3"].map(|key| world.run(&format!("claim charge {key}")).code),
        [21, 12, 12]
    );
}

#[test]
fn a_claim_that_an_import_has_overtaken_lets_no_gated_tool_through() {
    let world = World::empty();
    world.write(
        ".continuum/gate.json",
        r#"{"tools": {"pay": {"key_template": "charge:{order}", "action_type": "charge"}}}"#,
    );
    world.start_runs(&["new"]);
    world.shell("continuum claim charge charge:1; continuum claim charge charge:2").exits(0);
    let old = Old::create(&world, "old.db");
    old.start("r", None, json!({}));
    old.charge("r", "charge:1", "started completed", Value::Null);
    world.run("import old.db").exits(0);

    let gate = |order: u32| {
        let call = json!({"tool_name": "pay", "tool_input": {"order": order}});
        world.shell(&format!("echo '{call}' | continuum gate --run-id new"))
    };
    gate(1).exits(2).says("already completed");
    gate(2).exits(0);
}
