//! Each fault is injected into a run that was safe to resume, and must make it unsafe. Harmless
//! things are done to the same run, and must not.

use redb::{ReadableTable, TableDefinition};

use super::shop;
use crate::audit::{Edit, put, rewrite, take};
use crate::harness::*;

const TODAY: &str = "--env data=v1 --model m1";

struct Scene {
    world: World,
    gateway: Gateway,
    upstream: Upstream,
}

impl Scene {
    fn new() -> Self {
        let (world, gateway, upstream) = shop(AUTO);
        world.write("input.csv", "1");
        world.write("notes.md", "a");
        world.write(
            "facts.jsonl",
            r#"{"type": "dependency", "id": "data", "version": "v1"}
            {"type": "dependency", "id": "input", "path": "input.csv"}
            {"type": "file", "path": "notes.md"}
            {"type": "model", "id": "m1"}
            {"type": "evidence", "id": "e1", "source": "data", "summary": "before the checkpoint"}"#,
        );
        world.know("r", "-f facts.jsonl\nfinding f1 evidence=e1 claim=after");
        world.run("start child --goal g --parent r").exits(0);
        world.run("start grandchild --goal g --parent child").exits(0);
        let scene = Self { world, gateway, upstream };
        scene.charge("r", 1);
        scene
    }

    fn charge(&self, run: &str, order: u32) {
        self.gateway.send(&charge(&self.upstream, order).in_run(run));
    }

    fn shell(&self, script: &str) {
        self.world.shell(script).exits(0);
    }

    /// Edits a table of the file, or runs the same edit in SQL.
    fn tamper(&self, table: &str, edit: Edit, sql: &str) {
        // A command that writes leaves the indexes up to date.
        self.world.know("child", "heartbeat");
        edit_store(&self.world, table, edit, sql);
    }

    fn reword(&self, from: &str, to: &str, rehash: bool) {
        let sql = format!(
            "UPDATE continuum.events SET event = replace(event::text, '{from}', '{to}')::json;{}",
            if rehash {
                "UPDATE continuum.events SET hash = sha256(convert_to(event::text, 'UTF8'))"
            } else {
                ""
            }
        );
        self.tamper(
            "events",
            &|events| rewrite(events, position_of(events, from), (from, to), rehash),
            &sql,
        );
    }
}

fn edit_store(world: &World, table: &str, edit: Edit, sql: &str) {
    match &world.postgres {
        Some(database) => drop(database.ask(sql)),
        None => {
            let file = world.file();
            let transaction = file.begin_write().unwrap();
            edit(&mut transaction.open_table(TableDefinition::new(table)).unwrap());
            transaction.commit().unwrap();
        }
    }
}

fn position_of(events: &crate::audit::Table, words: &str) -> u64 {
    let mut all = events.iter().unwrap().map(Result::unwrap);
    let (key, _) =
        all.rfind(|(_, event)| String::from_utf8_lossy(event.value()).contains(words)).unwrap();
    u64::from_be_bytes(key.value().try_into().unwrap())
}

fn remove_event(world: &World, words: &str) {
    let sql = format!("DELETE FROM continuum.events WHERE event::text LIKE '%{words}%'");
    edit_store(world, "events", &|events| drop(take(events, position_of(events, words))), &sql);
}

/// Its name, what is done, the flags of `resume`, and its exit code.
type Row = (&'static str, fn(&Scene), &'static str, i32);

fn run_table(rows: &[Row]) {
    let exits = rows.iter().map(|(name, inject, flags, _)| {
        let scene = Scene::new();
        scene.world.verdict(&format!("r {TODAY}"), 0);
        inject(&scene);
        (*name, scene.world.run(&format!("resume r {flags}")).code)
    });
    assert_eq!(Vec::from_iter(exits), Vec::from_iter(rows.iter().map(|row| (row.0, row.3))));
}

#[test]
fn no_tampering_gives_an_unsafe_resume() {
    run_table(&[
        (
            "an event behind the checkpoint is edited",
            |it| it.reword("before the", "forged b", false),
            TODAY,
            3,
        ),
        ("it is edited and hashed again", |it| it.reword("before the", "forged b", true), TODAY, 3),
        (
            "an event after the checkpoint is edited",
            |it| it.reword("after", "forged", false),
            TODAY,
            3,
        ),
        (
            "a settlement is edited",
            |it| it.reword("completed\",\"cause", "failed\",\"cause", true),
            TODAY,
            3,
        ),
        ("an event is removed", |it| remove_event(&it.world, "MODEL_CHANGED"), TODAY, 3),
        (
            "the newest event, an open claim, is removed",
            |it| {
                it.shell("continuum claim mail newest --run-id r");
                remove_event(&it.world, "newest");
            },
            TODAY,
            3,
        ),
        (
            "the checkpoint's state is edited",
            |it| {
                let forge = |states: &mut crate::audit::Table| {
                    drop(states.insert(&b"r"[..], &b"{}"[..]).unwrap())
                };
                it.tamper("states", &forge, "UPDATE continuum.states SET state = '{}'");
                it.world.run("verify").exits(3).says("TAMPERED_CHECKPOINT");
            },
            TODAY,
            3,
        ),
        (
            "a doubt is removed from the index",
            |it| {
                it.charge("r", 500);
                it.tamper(
                    "holds",
                    &|holds| drop(holds.pop_first().unwrap()),
                    "UPDATE continuum.actions SET held_key = NULL",
                );
            },
            TODAY,
            3,
        ),
        (
            "a stored response is edited",
            |it| {
                it.tamper(
                    "responses",
                    &|all| put(all, position_of(all, "ch_1"), b"x"),
                    "UPDATE continuum.responses SET response = 'x'",
                )
            },
            TODAY,
            3,
        ),
    ]);
}

#[test]
fn no_change_in_the_world_gives_an_unsafe_resume() {
    run_table(&[
        ("a version has drifted", |_| {}, "--env data=v2 --model m1", 10),
        ("a dependency is gone", |_| {}, "--env other=v1 --model m1", 10),
        ("nothing is said of a dependency", |_| {}, "--model m1", 21),
        ("the model is switched", |_| {}, "--env data=v1 --model m2", 10),
        ("an input is edited", |it| it.shell("echo 2 > input.csv"), TODAY, 10),
        ("an observed file is edited", |it| it.shell("echo b >> notes.md"), TODAY, 10),
        ("an observed file is deleted", |it| it.shell("rm notes.md"), TODAY, 10),
        (
            "the agent names a new version itself",
            |it| it.shell("continuum record r dependency data version=v2"),
            "--env data=v2",
            21,
        ),
        ("the agent reports progress", |it| it.shell("continuum record r work"), TODAY, 21),
    ]);
}

#[test]
fn no_doubt_gives_an_unsafe_resume() {
    run_table(&[
        ("an effect is in doubt", |it| it.charge("r", 500), TODAY, 21),
        ("and unknowns are tolerated", |it| it.charge("r", 500), "--tolerate-unknown", 20),
        (
            "and the run is compacted",
            |it| {
                it.charge("r", 500);
                it.shell("continuum compact r");
            },
            TODAY,
            21,
        ),
        (
            "the agent's own action is open",
            |it| it.shell("continuum claim mail m --run-id r"),
            TODAY,
            21,
        ),
        ("a child has an effect in doubt", |it| it.charge("child", 500), TODAY, 21),
        ("a grandchild has one", |it| it.charge("grandchild", 500), TODAY, 21),
        (
            "a grandchild must abort",
            |it| it.world.know("grandchild", "risk side_effect_duplicate"),
            TODAY,
            31,
        ),
    ]);
}

#[test]
fn nothing_harmless_raises_an_alarm() {
    run_table(&[
        ("more effects complete", |it| (2..9).for_each(|order| it.charge("r", order)), TODAY, 0),
        ("a card is declined", |it| it.charge("r", 402), TODAY, 0),
        (
            "a routed claim is never sent",
            |it| it.shell("continuum claim charge charge:7 --run-id r"),
            TODAY,
            0,
        ),
        (
            "a request is refused",
            |it| drop(it.gateway.send(&Call::get("http://127.0.0.1:9/").in_run("r"))),
            TODAY,
            0,
        ),
        (
            "a doubt is settled",
            |it| {
                it.charge("r", 500);
                it.world.resolve("charge:500", "--occurred").exits(0);
            },
            TODAY,
            0,
        ),
        (
            "a stranger has a doubt",
            |it| {
                it.world.start_runs(&["stranger"]);
                it.charge("stranger", 500);
            },
            TODAY,
            0,
        ),
        (
            "a file is written again as it was",
            |it| it.shell("printf a > notes.md; touch other.md"),
            TODAY,
            0,
        ),
        ("the agent repeats itself", |it| it.shell("continuum record r -f facts.jsonl"), TODAY, 0),
        ("an unrelated version is given", |_| {}, "--env data=v1 --env other=v9", 0),
        (
            "it is compacted and claims again",
            |it| it.shell("continuum compact r; continuum claim charge charge:7 --run-id r"),
            TODAY,
            0,
        ),
        ("a child completes", |it| it.shell("continuum complete child"), TODAY, 0),
        ("it is forked", |it| it.shell("continuum fork r --reason try"), TODAY, 0),
    ]);
}

#[test]
fn a_long_run_is_restored_from_its_checkpoint_and_says_how_much_it_checked() {
    let world = super::started();
    world.know("r", "evidence e summary=earliest");
    world.write("facts.jsonl", "{\"type\": \"work\"}\n".repeat(5050));
    (0..4).for_each(|_| world.know("r", "-f facts.jsonl"));
    world.know("r", "evidence e summary=latest");
    remove_event(&world, "earliest");

    // Had it read that event, it would have missed it.
    let verdict = world.verdict("r", 0);
    assert_eq!(verdict["progress"]["completed"], 20_200);
    assert_eq!(verdict["integrity"], serde_json::json!({"whole_ledger": false, "events": 2000}));
    world.run("resume r").says("--verify checks the rest");
    world.run("resume r --verify").exits(3).says("event 2 of run 'r'");
    remove_event(&world, "latest");
    world.verdict("r", 3);
}

#[test]
fn a_damaged_checkpoint_is_made_again_from_the_log() {
    let world = super::started();
    world.know("r", "work count=150");
    edit_store(
        &world,
        "states",
        &|states| drop(states.pop_first().unwrap()),
        "DELETE FROM continuum.states",
    );
    world.run("status r").exits(3).says("`continuum checkpoint` rebuilds it");
    world.run("checkpoint r").exits(0).says("version 0");
    assert_eq!(world.verdict("r", 0)["progress"]["completed"], 150);
}
