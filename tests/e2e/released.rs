//! What a release wrote, in `tests/released`, must open whole in every later one.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/1");

fn kept(name: &str) -> String {
    std::fs::read_to_string(Path::new(FORMAT_1).join(name)).unwrap()
}

fn unzipped(name: &str) -> Vec<u8> {
    let (file, mut bytes) = (std::fs::File::open(Path::new(FORMAT_1).join(name)), Vec::new());
    flate2::read::GzDecoder::new(file.unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn opens_whole(world: &World, backend: &str) {
    for file in std::fs::read_dir(Path::new(FORMAT_1).join("home")).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), world.path(".continuum").join(file.file_name())).unwrap();
    }
    let upstream = Upstream::start();
    let pin = format!("'api.example.com:80' = '{}'", upstream.url("").replace("http://", ""));
    world.configure(&(kept("home/gateway.toml") + &pin));
    assert!(!world.run("check").exits(0).stderr.contains("warning"));

    world.run("verify").exits(0);
    let export = format!("{backend}.export.jsonl");
    assert_eq!(world.run("export").exits(0).stdout, kept(&export));
    Ran::of(world.command("verify --file").arg(Path::new(FORMAT_1).join(export))).exits(0);
    let then: Value = serde_json::from_str(&kept(&format!("{backend}.actions.json"))).unwrap();
    let (then, now) = (then["actions"].as_array().unwrap(), world.actions());
    assert_eq!(then.len(), now.len());
    for (then, now) in then.iter().zip(&now) {
        then.as_object()
            .unwrap()
            .iter()
            .for_each(|(name, it)| assert_eq!(&now[name], it, "{name}"));
    }
    world.run("resume nightly --env invoices=v7").exits(0);
    world.run("resume nightly --env invoices=v8").exits(10);
    world.run("resume halted").exits(21);
    world.run("claim note note:ada --run-id nightly").exits(12);
    world.run("claim note note:bob --run-id nightly --grant g1 --grant-scope notes").exits(21);
    world.run("authority consume token-1").exits(12);
    world.run("approvals").says("somebody").says("security_reviewer");

    let gateway = world.gateway("");
    let charge = |form: &str| {
        let call = Call::post("http://api.example.com/v1/charges").body(form);
        gateway.send(&call.header("Content-Type: application/x-www-form-urlencoded"))
    };
    assert_eq!(charge("order=done&amount=1").json(), json!({"id": "ch_done"}));
    for (form, outcome) in [
        ("order=done&amount=2", "422 payload_mismatch"),
        ("order=unknown&amount=1", "403 outcome_unknown"),
        ("order=resolved&amount=1", "403 already_completed"),
        ("order=rejected&amount=50000", "403 approval_rejected"),
        ("order=pending&amount=50000&to=somebody", "403 approval_required"),
    ] {
        assert_eq!(charge(form).outcome(), outcome, "{form}");
    }
    assert_eq!(upstream.hits(), 0);
    for form in ["order=approved&amount=50000", "order=failed&amount=1", "order=new&amount=1"] {
        assert_eq!([charge(form).status(), charge(form).status()], [200, 200], "{form}");
    }
    assert_eq!(upstream.hits(), 3);
    world.run("verify").exits(0);
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let world = World::on_file();
    world.write(".continuum/continuum.redb", unzipped("continuum.redb.gz"));
    opens_whole(&world, "redb");
}

#[test]
fn the_other_config_files_of_format_1_load() {
    let world = World::on_file();
    for name in ["gateway.json", "webhooks.json"] {
        world.write(&format!(".continuum/{name}"), kept(name));
    }
    assert!(!world.run("check").exits(0).says("send_invoice").stderr.contains("warning"));
}

mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_database_of_format_1_opens_whole() {
        let database = Database::new();
        let dump = String::from_utf8(unzipped("postgres.sql.gz")).unwrap();
        database.connect().batch_execute(&dump).unwrap();
        opens_whole(&World::with_ledger_in(Some(database)), "postgres");
    }
}
