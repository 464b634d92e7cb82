//! Tampering with the store or an export is found, and the place is named.

use redb::{ReadableTable, TableDefinition};
use sha2::{Digest, Sha256};

use crate::harness::*;

pub type Table<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;
pub type Edit<'a> = &'a dyn Fn(&mut Table);

/// Position 1 declares the type; positions 2 to 8 are events 1 to 7 of the run `work`; position 9
/// starts the run `later`.
pub fn history() -> World {
    history_in(World::on_file())
}

pub fn history_in(world: World) -> World {
    let upstream = Upstream::start();
    world.configure(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("");
    world.start_runs(&["work"]);
    gateway.send(&charge(&upstream, 1));
    gateway.send(&charge(&upstream, 2));
    world.start_runs(&["later"]);
    assert_eq!(
        world.run("verify --json").exits(0).json(),
        serde_json::json!({"ok": true, "checked": 9, "violations": []})
    );
    world
}

/// A copy of `original` with one table edited.
pub fn tampered(original: &World, table: &str, edit: Edit) -> World {
    let world = World::on_file();
    std::fs::copy(
        original.path(".continuum/continuum.redb"),
        world.path(".continuum/continuum.redb"),
    )
    .unwrap();
    let database = world.file();
    let transaction = database.begin_write().unwrap();
    edit(&mut transaction.open_table(TableDefinition::new(table)).unwrap());
    transaction.commit().unwrap();
    world
}

pub fn take(table: &mut Table, position: u64) -> Vec<u8> {
    table.remove(&position.to_be_bytes()[..]).unwrap().unwrap().value().to_vec()
}

pub fn put(table: &mut Table, position: u64, value: &[u8]) {
    table.insert(&position.to_be_bytes()[..], value).unwrap();
}

fn swap(table: &mut Table, a: u64, b: u64) {
    let (first, second) = (take(table, a), take(table, b));
    put(table, a, &second);
    put(table, b, &first);
}

/// Replaces text in an event, and makes its own hash right again if `rehash`.
pub fn rewrite(table: &mut Table, position: u64, (from, to): (&str, &str), rehash: bool) {
    let stored = take(table, position);
    let text = str::from_utf8(&stored[32..]).unwrap();
    assert!(text.contains(from));
    let text = text.replace(from, to);
    let hash = if rehash { Sha256::digest(&text).to_vec() } else { stored[..32].to_vec() };
    put(table, position, &[&hash, text.as_bytes()].concat());
}

#[test]
fn editing_removing_reordering_or_cutting_off_events_exits_3_and_names_the_place() {
    let original = history();
    let cases: [(Edit, &str, &str, u64); 10] = [
        (
            &|events| rewrite(events, 5, ("completed", "failed"), false),
            "TAMPERED_CONTENT",
            "work",
            4,
        ),
        (&|events| rewrite(events, 5, ("completed", "failed"), true), "BROKEN_CHAIN", "work", 5),
        (&|events| rewrite(events, 8, ("completed", "failed"), true), "BROKEN_CHAIN", "work", 7),
        (&|events| put(events, 4, b"junk"), "TAMPERED_CONTENT", "work", 3),
        (&|events| drop(take(events, 4)), "SEQUENCE_GAP", "work", 3),
        (&|events| drop(take(events, 1)), "SEQUENCE_GAP", "_system", 1),
        (&|events| swap(events, 5, 6), "SEQUENCE_GAP", "work", 4),
        (&|events| swap(events, 8, 9), "INDEX_DRIFT", "later", 1),
        (&|events| drop(take(events, 9)), "TRUNCATED", "later", 1),
        (&|events| drop([take(events, 9), take(events, 8)]), "TRUNCATED", "later", 1),
    ];
    for (edit, kind, run, sequence) in cases {
        let world = tampered(&original, "events", edit);
        let report = world.run("verify --json").exits(3).json();
        let found = &report["violations"][0];
        assert_eq!(
            (found["kind"].as_str(), found["run_id"].as_str(), found["sequence"].as_u64()),
            (Some(kind), Some(run), Some(sequence)),
            "{report}"
        );
        assert_eq!(report["ok"], false);
        world.run("verify work").exits(3).says(&format!("event {sequence} of run '{run}'"));
    }
}

#[test]
fn an_index_or_a_stored_response_that_differs_from_the_log_exits_3() {
    let original = history();
    let reopen = |actions: &mut Table| {
        let row = String::from_utf8(take(actions, 3)).unwrap();
        put(actions, 3, row.replace(r#""status":"completed""#, r#""status":"failed""#).as_bytes());
    };
    tampered(&original, "actions", &reopen)
        .run("verify")
        .exits(3)
        .says("INDEX_DRIFT")
        .says("charge 'charge:1'");
    tampered(&original, "responses", &|responses| swap(responses, 3, 6))
        .run("verify")
        .exits(3)
        .says("TAMPERED_RESPONSE");
    tampered(&original, "holds", &|holds| put(holds, 1, b"unknown"))
        .run("verify")
        .exits(3)
        .says("`holds`");
    for index in [
        "action_ids",
        "actions",
        "chains",
        "facts",
        "heads",
        "runs",
        "run_order",
        "open_runs",
        "run_actions",
        "types",
    ] {
        let forget = |table: &mut Table| {
            let key = table.last().unwrap().unwrap().0.value().to_vec();
            table.remove(key.as_slice()).unwrap();
        };
        tampered(&original, index, &forget).run("verify").exits(3).says(&format!("`{index}`"));
    }
}

#[test]
fn bytes_changed_in_the_file_itself_are_found() {
    let world = history();
    let path = world.path(".continuum/continuum.redb");
    let mut bytes = std::fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(8).position(|part| part == b"charge:2") {
        bytes[at + 7] = b'9';
    }
    std::fs::write(&path, &bytes).unwrap();
    world.run("verify").exits(3).says("event 5 of run 'work'");
    world.run("events").exits(3);
    std::fs::write(&path, &bytes[..bytes.len() / 3]).unwrap();
    world.run("verify").exits(3);
}

/// Each way to spoil the export of [`history`], with what `verify --file` must say of it.
pub fn spoiled_exports(export: &str) -> Vec<(String, &'static str)> {
    let edited = |edit: &dyn Fn(&mut Vec<&str>)| {
        let mut lines: Vec<_> = export.lines().collect();
        edit(&mut lines);
        lines.join("\n")
    };
    vec![
        (export.replacen("charge:2", "charge:9", 1), "TAMPERED_CONTENT at event 5 of run 'work'"),
        (
            edited(&|lines| assert!(lines.remove(3).contains("DISPATCHED"))),
            "SEQUENCE_GAP at event 3 of run 'work'",
        ),
        (
            edited(&|lines| assert!(lines.remove(7).contains("SETTLED"))),
            "TRUNCATED at event 7 of run 'work'",
        ),
        (edited(&|lines| lines.swap(4, 5)), "SEQUENCE_GAP at event 4 of run 'work'"),
        (edited(&|lines| lines.swap(7, 8)), "in another order"),
        (edited(&|lines| lines.retain(|line| !line.contains("later"))), "9 events were exported"),
        (edited(&|lines| lines.truncate(6)), "stops after 6 events"),
        (String::new(), "stops after 0 events"),
    ]
}

#[test]
fn an_export_is_checked_with_no_store() {
    let (world, auditor) = (history(), World::empty());
    let export = world.run("export").exits(0).stdout;
    for (copy, checked) in [
        (export.clone(), 9),
        (format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")), 9),
        (world.run("export work").stdout, 7),
    ] {
        auditor.write("log.jsonl", copy);
        assert_eq!(
            auditor.run("verify --file log.jsonl --json").exits(0).json()["checked"],
            checked
        );
    }
    for (spoiled, finding) in spoiled_exports(&export) {
        auditor.write("log.jsonl", spoiled);
        auditor.run("verify --file log.jsonl").exits(3).says(finding);
    }
    let cut = tampered(&world, "events", &|events| drop(take(events, 9)));
    cut.shell("continuum export | continuum verify --file -").exits(3).says("TRUNCATED");
}

#[test]
fn a_newer_format_is_refused_by_name_and_a_foreign_file_is_left_alone() {
    let world = history();
    let database = world.file();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(TableDefinition::<&str, &[u8]>::new("meta"))
        .unwrap()
        .insert("format", &99_u32.to_be_bytes()[..])
        .unwrap();
    transaction.commit().unwrap();
    world.run("actions").exits(1).says("format 99");
    world.run("gateway --port 0").exits(1).says("upgrade");

    let foreign = "SQLite format 3\0".repeat(1000);
    world.write("continuum.db", &foreign);
    world.run("start r --goal g --db continuum.db").exits(1).says("not a continuum ledger");
    assert_eq!(world.read("continuum.db"), foreign);
}

#[test]
#[ignore = "needs `script`, for a terminal"]
fn long_jobs_show_progress_on_a_terminal_and_nowhere_else() {
    let world = history_in(World::empty());
    for (command, stage) in [("verify", "checking events"), ("export >log", "exporting events")] {
        world
            .shell(&format!("TERM=xterm script -qec 'continuum {command}' /dev/null"))
            .exits(0)
            .says(stage);
        assert_eq!(world.shell(&format!("TERM=xterm continuum {command}")).exits(0).stderr, "");
    }
}
