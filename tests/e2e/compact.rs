//! `compact` changes where events are kept, and nothing else.

use redb::{ReadableDatabase, ReadableTableMetadata, TableDefinition};

use crate::audit::{history, rewrite, take, tampered};
use crate::harness::*;

/// How many events are live, and how many archived.
fn counts(world: &World, file: &str) -> [u64; 2] {
    ["events", "archive"].map(|table| match &world.postgres {
        Some(database) if file.is_empty() => {
            database.ask(&format!("TABLE continuum.{table}")).len() as u64
        }
        _ => {
            let path = world.path(if file.is_empty() { ".continuum/continuum.redb" } else { file });
            let file = redb::Builder::new()
                .set_concurrency_mode(redb::ConcurrencyMode::MultiWriter)
                .open(path)
                .unwrap();
            let table =
                file.begin_read().unwrap().open_table(TableDefinition::<&[u8], &[u8]>::new(table));
            table.unwrap().len().unwrap()
        }
    })
}

#[test]
fn keys_grants_claims_state_and_the_export_hold_across_it() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "");
    world.start_runs(&["other", "r"]);
    world.run("claim charge charge:1 --grant g --grant-scope s").exits(0);
    gateway.send(&charge(&upstream, 1));
    world.know("other", "work");
    world.run("claim charge charge:2").exits(0);
    world.know("r", "work count=3");
    world.run("authority consume spent").exits(0);
    world.run("confirm r --scope risks").exits(0);
    let before = world.run("export").stdout;

    assert_eq!(
        world.run("compact r --force --json").json(),
        serde_json::json!({"run_id": "r", "archived": 8})
    );
    assert_eq!(counts(&world, ""), [5, 8]);
    assert_eq!(world.run("compact r --json").json()["archived"], 0);
    let events = &before[..before.find(r#"{"head""#).unwrap()];
    assert!(world.run("export").stdout.starts_with(events));

    let outcomes = [1, 2].map(|order| gateway.send(&charge(&upstream, order)).outcome());
    assert_eq!(
        (outcomes, upstream.hits()),
        (["200 replayed", "200 completed"].map(String::from), 2)
    );
    world
        .run("claim charge charge:3 --grant g --grant-scope s")
        .exits(21)
        .says("grant 'g' was used");
    world.run("claim charge spent").exits(21).says("consumed");
    assert_eq!(world.verdict("r", 0)["progress"]["completed"], 3);
    assert_eq!(world.events("RUN_STARTED").len(), 2);
    world.run("rewind r --to event:2").exits(0);
    gateway.stop();

    world.run("compact r").exits(0);
    world
        .shell(
            "continuum verify; continuum replay r; continuum export r | continuum verify --file -",
        )
        .exits(0);
    world.run("backup copy.redb").exits(0);
    assert_eq!(counts(&world, "copy.redb"), counts(&world, ""));
    assert_eq!(
        world.run("inspect r --json --db copy.redb").stdout,
        world.run("inspect r --json").stdout
    );
}

#[test]
fn tampering_with_the_archive_is_found_and_a_damaged_chain_is_not_anchored() {
    let original = history();
    let forged =
        tampered(&original, "events", &|events| rewrite(events, 5, ("completed", "failed"), false));
    forged.run("compact work").exits(3).says("event 4 of run 'work'");

    original.run("compact work").exits(0);
    let forged = tampered(&original, "archive", &|events| {
        rewrite(events, 5, ("completed", "failed"), false)
    });
    forged.run("verify").exits(3).says("TAMPERED_CONTENT at event 4 of run 'work'");
    forged.run("resume work").exits(3);
    tampered(&original, "archive", &|events| drop(take(events, 4)))
        .run("verify")
        .exits(3)
        .says("event 3 of run 'work'");
}

#[test]
fn a_long_chain_moves_in_steps_while_a_gateway_adds_to_it() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    world.start_runs(&["r"]);
    world.write("facts.jsonl", "{\"type\": \"work\"}\n".repeat(6000));
    world.know("r", "-f facts.jsonl");
    let sent = std::thread::scope(|scope| {
        let compact = scope.spawn(|| world.run("compact r").exits(0));
        let orders = (0..).take_while(|_| !compact.is_finished());
        let sent = orders
            .inspect(|it| {
                assert_eq!(gateway.send(&charge(&upstream, *it)).outcome(), "200 completed")
            })
            .count();
        compact.join().unwrap();
        sent
    });
    assert_eq!(gateway.send(&charge(&upstream, 0)).outcome(), "200 replayed");
    assert_eq!((upstream.hits(), world.events("EVENT_LOG_ANCHORED").len()), (sent, 2));
    assert!(counts(&world, "")[1] >= 6002);
    assert_eq!(world.verdict("r", 0)["progress"]["completed"], 6000);
}
