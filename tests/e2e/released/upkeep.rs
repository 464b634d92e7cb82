//! Upkeep and tenants, on the ledger of format 2, which has every kind of row.

use super::stores::carries_on_its_runs;
use super::*;

const RUNS: [&str; 4] = ["mailer", "recalled", "release", "standing"];

fn attest(world: &World) {
    world.run("attest-keygen").exits(0);
    for run in RUNS {
        world.run(&format!("attest {run} --out {run}.json")).exits(0);
    }
}

/// Checks the ledger that `flags` name against the log, the attestations and the views.
fn is_whole(kept: &Kept, flags: &str, except: &[&str]) {
    kept.world.run(&format!("verify --archive {flags}")).exits(0);
    for run in RUNS {
        let check =
            format!("attest-verify {run} --attest {run}.json --trusted-key signer.pem.pub {flags}");
        kept.world.run(&check).exits(0);
    }
    kept.has_its_views(flags, except);
}

fn outlasts_backup_repair_and_pruning(kept: &Kept) {
    let world = &kept.world;
    attest(world);
    world.run("backup copy.redb").exits(0);
    is_whole(kept, "--db copy.redb", &[]);
    world.run("repair --force").exits(0);
    is_whole(kept, "", &[]);

    world.run("prune --older-than 0s").exits(0);
    // These views list events, which pruning has moved to the archive.
    let listing_events = ["report", "undo", "advice"];
    is_whole(kept, "", &listing_events);
    world.run("repair --force").exits(0);
    world.run("backup pruned.redb").exits(0);
    is_whole(kept, "--db pruned.redb", &listing_events);
    carries_on_its_runs(kept);
}

#[test]
fn every_row_of_a_file_outlasts_backup_repair_and_pruning() {
    outlasts_backup_repair_and_pruning(&Kept::file(2));
}

#[test]
fn every_row_moves_to_another_file() {
    let kept = Kept::file(2);
    attest(&kept.world);
    kept.world.run("migrate --to moved.redb").exits(0);
    is_whole(&kept, "--db moved.redb", &[]);
}

#[test]
fn another_tenant_reads_none_of_it() {
    let Kept { world, upstream, .. } = &Kept::file(2);
    let gateway = world.gateway("");
    let send_in = |run: &str, call: Call| {
        gateway.send(&call.login(&format!("{run}:token-of-other-0123456789")))
    };
    let send = |call| send_in("other", call);
    let calls = [
        "resume",
        "validate",
        "list_actions",
        "plan_status",
        "take_advice",
        "inspect",
        "history",
        "briefing",
        "launch",
    ];
    for run in RUNS {
        for name in calls {
            let url = format!("http://continuum.internal/v1/{name}");
            let reply = send(Call::post(&url).json(json!({"run_id": run}).to_string()));
            assert_eq!(reply.status(), 403, "{name} of {run}: {}", reply.text());
        }
    }
    assert_eq!(
        send(Call::get("http://continuum.internal/v1/actions")).json()["actions"],
        json!([])
    );

    let chat = || {
        Call::post("http://api.example.com/chat")
            .json(r#"{"prompt": "Who is next?"}"#)
            .header("Accept: */*")
    };
    assert_eq!(send_in("mailer", chat()).status(), 403);
    let launched =
        send(Call::post("http://continuum.internal/v1/launch").json(r#"{"run_id": "other"}"#));
    assert_eq!(launched.status(), 200, "{}", launched.text());
    assert!(!send(chat()).text().contains("Ada"));
    let charge =
        Call::post("http://api.example.com/v1/charges").json(r#"{"order": "pruned", "amount": 1}"#);
    let email = Call::post("http://api.example.com/emails")
        .json(r#"{"to": "ada@example.com", "text": "First words"}"#);
    assert_eq!([send(charge).outcome(), send(email).outcome()], ["200 completed"; 2]);
    assert_eq!(upstream.hits(), 3);
    assert_eq!(world.events("ADVISORY_TAKEN").len(), 1);
}

mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn every_row_of_a_database_outlasts_backup_repair_and_pruning() {
        outlasts_backup_repair_and_pruning(&Kept::database(2));
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn every_row_moves_to_a_database_and_back() {
        let kept = Kept::file(2);
        attest(&kept.world);
        let database = Database::new();
        let there = format!("--db {}", database.url());
        kept.world.run(&format!("migrate --to {}", database.url())).exits(0);
        is_whole(&kept, &there, &[]);
        kept.world.run(&format!("migrate --to back.redb {there}")).exits(0);
        is_whole(&kept, "--db back.redb", &[]);
    }
}
