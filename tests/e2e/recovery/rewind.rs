//! `rewind` takes back state and files, and never the ledger.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{shop, started};
use crate::harness::*;

fn observe(world: &World, name: &str, content: &str) {
    world.write(name, content);
    world.run(&format!("record r file {name}")).exits(0);
}

#[test]
fn state_and_files_go_back_and_what_was_sent_or_revoked_stays_so() {
    let (world, gateway, upstream) = shop(AUTO);
    observe(&world, "run.sh", "one");
    observe(&world, "removed.txt", "kept");
    world.know("r", "work\napproval a status=granted");
    let point =
        world.run("checkpoint r --json").json()["checkpoint_id"].as_str().unwrap().to_owned();

    observe(&world, "run.sh", "two");
    observe(&world, "new.txt", "new");
    world.shell("chmod 755 run.sh; rm removed.txt; continuum record r file removed.txt").exits(0);
    world.know("r", "work count=5\nevidence late\napproval a status=revoked");
    world.run("start child --goal g --parent r").exits(0);
    gateway.send(&charge(&upstream, 1).in_run("r"));

    world.run(&format!("rewind r --to {point} --dry-run")).exits(0).says("would delete new.txt");
    assert_eq!(world.read("run.sh"), "two");
    let report = world.run(&format!("rewind r --to {point} --json")).exits(0).json();
    assert_eq!(
        [&report["restored"], &report["deleted"]],
        [&json!(["run.sh", "removed.txt"]), &json!(["new.txt"])]
    );
    assert_eq!([world.read("run.sh"), world.read("removed.txt")], ["one", "kept"]);
    assert_eq!(world.path("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert!(!world.path("new.txt").exists());

    let verdict = world.verdict("r", 21);
    assert_eq!(
        [&verdict["repairs"], &verdict["progress"]["completed"]],
        [&json!(["renew_approval:a"]), &json!(1)]
    );
    assert_eq!(verdict["children"][0]["run_id"], "child");
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("r")).outcome(), "200 replayed");
    assert_eq!(upstream.hits(), 1);

    // A rewind can itself be taken back.
    world.run(&format!("rewind r --to event:{}", report["from_sequence"])).exits(0);
    assert_eq!([world.read("run.sh"), world.read("new.txt")], ["two", "new"]);
    world.run("replay r").exits(0).says("6 completed").says("matches");
    world.run("rewind r --to v9").exits(2).says("history");
    gateway.send(&charge(&upstream, 500).in_run("r"));
    world.run("rewind r --to 0").exits(21);
    world.run("verify").exits(0);
}

#[test]
fn an_edit_that_the_run_never_saw_is_overwritten_only_by_force_and_is_kept() {
    let world = started();
    observe(&world, "a.txt", "one");
    observe(&world, "b.txt", "one");
    world.run("checkpoint r").exits(0);
    observe(&world, "a.txt", "two");
    observe(&world, "b.txt", "two");
    world.write("b.txt", "by hand");
    world.run("rewind r --to v0").exits(1).says("b.txt: it has changed");
    assert_eq!(world.read("a.txt"), "two");

    let report = world.run("rewind r --to v0 --force --json").exits(0).json();
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["one", "one"]);
    let copy = format!(
        ".continuum/file-snapshots/{}",
        report["edits_kept"][0]["sha256"].as_str().unwrap()
    );
    assert_eq!(world.read(&copy), "by hand");
    assert_eq!(
        world.path(&copy).parent().unwrap().metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn nothing_is_touched_outside_the_project_or_without_a_good_copy() {
    let (world, outside) = (started(), tempfile::tempdir().unwrap());
    let secret = outside.path().join("secret");
    std::fs::write(&secret, "theirs").unwrap();
    observe(&world, "a.txt", "one");
    world.run("checkpoint r").exits(0);
    world.shell("for copy in .continuum/file-snapshots/*; do echo damaged > $copy; done").exits(0);
    observe(&world, "a.txt", "two");
    observe(&world, "large.bin", &"x".repeat(11 << 20));
    observe(&world, ".continuum/gateway.toml", "");
    let away = outside.path().display();
    world.shell(&format!("mkdir .git moved; echo 1 > .git/config; echo theirs > moved/secret; ln -s {away}/secret link")).exits(0);
    for name in [".git/config", "link", "moved/secret", secret.to_str().unwrap()] {
        world.run(&format!("record r file {name}")).exits(0);
    }
    world.shell(&format!("rm -r moved; ln -s {away} moved")).exits(0);

    world
        .run("rewind r --to v0")
        .exits(1)
        .says("damaged")
        .says("too large")
        .says("not among the project's own");
    let report = world.run("rewind r --to v0 --force --json").exits(0).json();
    assert_eq!((report["left"].as_array().unwrap().len(), &report["deleted"]), (7, &json!([])));
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "theirs");
    assert_eq!(world.verdict("r", 10)["repairs"], json!(["revalidate_file:a.txt"]));
}

#[test]
fn the_ledger_and_files_that_the_earlier_state_knew_of_are_not_deleted() {
    let world = World::on_file();
    let script = "export CONTINUUM_DB=$PWD/ledger.redb; continuum start r --goal g
        for name in input dropped tool; do echo $name > $name; done; chmod 4755 tool
        for fact in 'dependency d path=input' 'file dropped' 'retract file:dropped'; do continuum record r $fact; done
        continuum checkpoint r --json > point
        for name in input dropped tool ledger.redb; do continuum record r file $name; done
        continuum rewind r --to $(grep -o 'checkpoint_[0-9a-f]\\{32\\}' point) --force --json > report";
    world.shell(script).exits(0);
    let report: serde_json::Value = serde_json::from_str(&world.read("report")).unwrap();
    assert_eq!(
        [&report["deleted"], &report["left"][0]["path"]],
        [&json!(["tool"]), &json!("ledger.redb")]
    );
    world
        .run(&format!("rewind r --db ledger.redb --force --to event:{}", report["from_sequence"]))
        .exits(0);
    assert_eq!(world.path("tool").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}
