//! `backup` and `migrate`.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn a_backup_under_load_is_whole_and_a_gateway_on_it_knows_its_keys_and_no_later_one() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    gateway.send(&charge(&upstream, 0));
    let mut backup = world.command("backup copy.redb --json");
    let (report, later) = std::thread::scope(|scope| {
        let backup =
            scope.spawn(move || Ran::of(&mut backup).exits(0).says("restoring it can repeat"));
        let orders = (1..).take_while(|_| !backup.is_finished());
        let sent = orders
            .inspect(|order| assert_eq!(gateway.send(&charge(&upstream, *order)).status(), 200));
        let later = sent.last().unwrap_or(0) + 1;
        (backup.join().unwrap().json(), later)
    });
    gateway.send(&charge(&upstream, later));

    assert_eq!(
        world.run("verify --json --db copy.redb").exits(0).json()["checked"],
        report["events"]
    );
    assert_eq!(world.path("copy.redb").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let whole = world.run("export").stdout;
    let copied = world.run("export --db copy.redb").stdout;
    assert!(copied.lines().filter(|it| it.starts_with(r#"{"hash""#)).all(|it| whole.contains(it)));
    world.run("backup copy.redb").exits(1).says("name a new file");
    world.run("backup none/copy.redb").exits(1).says("none/copy.redb");
    world.run("backup postgres://u:hunter2@db/x").exits(2).says("migrate");
    world.run("backup").exits(0).says(".continuum/continuum.redb.backup-");

    let restored = world.gateway("--db copy.redb");
    let outcomes = [0, later].map(|order| restored.send(&charge(&upstream, order)).outcome());
    assert_eq!(outcomes, ["200 replayed", "200 completed"]);
    world.run("verify --db copy.redb").exits(0);
}

/// Moves a ledger with a row of every kind to `there`, uses it, and moves it back.
pub fn there_and_back(world: &World, there: &str) {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["order"] == 2 {
            true => respond(500, ""),
            false => Upstream::receipt(request, number),
        });
    world.configure(&charge_route(&upstream, AUTO));
    world.run("start work --goal caf\u{e9}\\'\" --tenant acme").exits(0);
    let gateway = world.gateway("");
    (1..=2).for_each(|order| drop(gateway.send(&charge(&upstream, order))));
    world.run("claim mail m1 --grant g1 --grant-scope mail").exits(0);
    world.run("authority consume token-1").exits(0);
    world.know("work", "dependency data version=1");
    world.run("compact work").exits(0);
    world.know("work", "work");
    world.run(&format!("migrate --to {there}")).exits(1).says("stop every gateway");
    gateway.stop();

    let contents = |db: &str| {
        ["export", "actions --json", "runs --json", "authority list --json", "inspect work --json"]
            .map(|it| world.run(&format!("{it} {db}")).stdout)
    };
    let (before, db) = (contents(""), format!("--db {there}"));
    let moved = world.run(&format!("migrate --json --to {there}")).exits(0).says("checking events");
    assert_eq!(
        moved.json()["events"],
        world.run(&format!("verify --json {db}")).exits(0).json()["checked"]
    );
    assert_eq!([contents(&db), contents("")], [before.clone(), before]);
    for command in ["gateway --port 0", "claim mail m2", "init", "migrate --to third.redb"] {
        world.run(command).exits(1).says("was moved to");
    }
    world.run("runs").exits(0).says("warning: the ledger was moved to");
    world.run("backup stale.redb").exits(1).says("--force");
    world
        .shell("continuum backup --force stale.redb; continuum claim mail m3 --db stale.redb")
        .exits(0);

    let outcomes = |gateway: Gateway| {
        let outcomes = [1, 2, 3].map(|order| gateway.send(&charge(&upstream, order)).outcome());
        gateway.stop();
        outcomes
    };
    assert_eq!(
        outcomes(world.gateway(&db)),
        ["200 replayed", "403 outcome_unknown", "200 completed"]
    );
    world.run(&format!("claim mail m2 --grant g1 --grant-scope mail {db}")).says("was used");

    let home = world.postgres.as_ref().map_or(".continuum/continuum.redb".into(), Database::url);
    let before = contents(&db);
    world.run(&format!("migrate {db} --to {home}")).exits(0);
    assert_eq!(contents(""), before);
    assert_eq!(
        outcomes(world.gateway("")),
        ["200 replayed", "403 outcome_unknown", "200 replayed"]
    );
    assert_eq!(upstream.hits(), 3);
    world.run("verify").exits(0);
}

#[test]
fn a_ledger_moves_to_a_file_and_back_unchanged_and_only_one_of_the_two_can_be_written() {
    there_and_back(&World::empty(), "there.redb");
}

#[test]
fn a_move_overwrites_no_other_ledger() {
    let world = World::empty();
    world.start_runs(&["ours"]);
    world.run("start theirs --goal g --db other.redb").exits(0);
    world.run("backup copy.redb").exits(0);
    world.shell("ln -s copy.redb link.redb").exits(0);
    world.write("notes.txt", "notes ".repeat(1000));
    let own = world.postgres.as_ref().map_or(".continuum/continuum.redb".into(), Database::url);
    for (target, cause) in [
        ("other.redb", "other events"),
        ("copy.redb", "a copy of it"),
        (&own, "is this ledger already"),
        ("link.redb", "a copy of it"),
        ("notes.txt", "not a continuum ledger"),
    ] {
        world.run(&format!("migrate --to {target}")).exits(1).says(cause);
    }
    world.run("runs --db other.redb").exits(0).says("theirs");

    // What the ledger left behind has a run that the old copy lacks.
    world.start_runs(&["later"]);
    world.run("migrate --to new.redb").exits(0);
    world.run(&format!("migrate --db copy.redb --to {own}")).exits(1).says("other events");
    world.run("runs").exits(0).says("later");
}
