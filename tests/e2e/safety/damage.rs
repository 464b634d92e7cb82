//! Nothing is sent from a ledger file that is damaged, replaced or full, and `repair` mends what it can.

use std::fs;

use super::*;
use crate::audit::{Table, history, rewrite, take, tampered};

const LEDGER: &str = ".continuum/continuum.redb";
const REFUSED: &str = "503 store_unavailable";

fn on_file(upstream: &Upstream) -> World {
    let world = World::on_file();
    world.configure(&charge_route(upstream, AUTO));
    world
}

fn doctor(world: &World) -> Ran {
    Ran::of(world.command("doctor").env("PATH", ""))
}

fn edit(world: &World, table: &str, change: impl FnOnce(&mut Table)) {
    let file = world.file();
    let transaction = file.begin_write().unwrap();
    change(&mut transaction.open_table(redb::TableDefinition::new(table)).unwrap());
    transaction.commit().unwrap();
}

fn forget_every_key(world: &World) {
    edit(world, "action_ids", |table| table.retain(|_, _| false).unwrap());
}

#[test]
fn a_gateway_whose_file_is_removed_or_replaced_stops_sending_and_says_why() {
    for (mishap, why) in [
        ("rm $F", "was removed"),
        ("mv backup $F", "another file"),
        ("cp backup $F", "the ledger"),
        ("cat earlier > $F", "lost events"),
    ] {
        let upstream = Upstream::start();
        let world = on_file(&upstream);
        let gateway = world.gateway("--admin 127.0.0.1:0");
        expect(&gateway, &[(&charge(&upstream, 0), SENT)]);
        world.run("backup backup").exits(0);
        let lock = world.lock_store();
        fs::copy(world.path(LEDGER), world.path("earlier")).unwrap();
        drop(lock);
        expect(&gateway, &[(&charge(&upstream, 1), SENT)]);

        world.shell(&format!("F={LEDGER}; {mishap}")).exits(0);
        for order in 1..10 {
            expect(&gateway, &[(&charge(&upstream, order), REFUSED)]);
        }
        assert_eq!(upstream.hits(), 2, "{mishap}");
        gateway.wait_for_log("guarded requests are refused");
        let readiness = gateway.admin("/readyz");
        assert!(
            readiness.status() == 503 && readiness.text().contains(why),
            "{mishap}: {}",
            readiness.text()
        );
        assert_eq!(gateway.metric("store_up"), Some(0));
        doctor(&world).exits(1);

        // What has taken the ledger's place lacks a key, so nobody else may send from it either.
        wait_until("the others are warned", || {
            world.path(&format!("{LEDGER}.live/.replaced")).exists()
        });
        for command in ["exec true", "claim charge charge:1"] {
            let refused = world.run(command);
            assert!(
                refused.code != 0 && refused.stderr.contains("a running gateway"),
                "{mishap}: {command}: {}",
                refused.stderr
            );
        }
        gateway.stop();
        world.run("claim mail a").exits(0);
    }
}

#[test]
fn a_gateway_carries_on_when_its_file_is_put_back() {
    let upstream = Upstream::start();
    let world = on_file(&upstream);
    let (gateway, call) = (world.gateway(""), charge(&upstream, 1));
    fs::rename(world.path(LEDGER), world.path("aside")).unwrap();
    expect(&gateway, &[(&call, REFUSED)]);
    fs::rename(world.path("aside"), world.path(LEDGER)).unwrap();
    expect(&gateway, &[(&call, SENT), (&call, REPLAYED)]);
    assert_eq!(upstream.hits(), 1);
}

/// Makes a ledger of `keys` completed keys, and returns its bytes after a clean stop or a crash.
fn completed_ledger(upstream: &Upstream, keys: u32, is_killed: bool) -> Vec<u8> {
    let world = on_file(upstream);
    let gateway = world.gateway("");
    let mut client = gateway.connect();
    (0..keys).for_each(|order| assert_eq!(client.send(&charge(upstream, order)).outcome(), SENT));
    if is_killed {
        drop(gateway)
    } else {
        drop(gateway.stop())
    }
    fs::read(world.path(LEDGER)).unwrap()
}

/// `CONTINUUM_TEST_FLIPS` sets how many bits are tried in each ledger.
#[test]
fn no_flipped_bit_lets_a_key_be_sent_twice() {
    const KEYS: u32 = 300;
    let flips = std::env::var("CONTINUUM_TEST_FLIPS").map_or(12, |count| count.parse().unwrap());
    let (mut random, mut stopped, mut repaired) = (fastrand::Rng::with_seed(16), 0, 0);
    for is_killed in [false, true] {
        let upstream = Upstream::start();
        let intact = completed_ledger(&upstream, KEYS, is_killed);
        let in_use = Vec::from_iter((0..intact.len()).filter(|at| intact[*at] != 0));
        for _ in 0..flips {
            let (world, mut bytes) = (on_file(&upstream), intact.clone());
            let (at, bit) = (in_use[random.usize(..in_use.len())], random.u8(..8));
            bytes[at] ^= 1 << bit;
            world.write(LEDGER, bytes);
            let start = || Gateway::try_start(&mut world.command("gateway --port 0"));
            let gateway = start().or_else(|log| {
                assert!(log.contains("damaged"), "byte {at}, bit {bit}: {log}");
                stopped += 1;
                repaired += u32::from(world.run("repair").code == 0);
                start()
            });
            if let Ok(gateway) = gateway {
                let mut client = gateway.connect();
                (0..KEYS).for_each(|order| drop(client.send(&charge(&upstream, order))));
            }
            assert_eq!(upstream.hits(), KEYS as usize, "byte {at}, bit {bit}, killed: {is_killed}");
        }
    }
    println!(
        "of {} flips, {stopped} stopped the gateway, and {repaired} of those were repaired",
        2 * flips
    );
    assert!(stopped > 0 && repaired > 0);
}

#[test]
fn a_flipped_salt_is_found_and_put_right() {
    let upstream = Upstream::start();
    let (world, mut bytes) = (on_file(&upstream), completed_ledger(&upstream, 1, false));
    let mark = br#""standing":"open""#;
    for at in Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(mark))) {
        // The salt's last digit comes just before.
        bytes[at - 3] = if bytes[at - 3] == b'0' { b'1' } else { b'0' };
    }
    world.write(LEDGER, bytes);
    world.run("verify").exits(3);
    world.run("gateway --port 0").exits(3).says("continuum repair");
    world.run("repair").exits(0);
    expect(&world.gateway(""), &[(&charge(&upstream, 0), REPLAYED)]);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn once_any_process_finds_damage_none_sends_until_it_is_repaired() {
    let upstream = Upstream::start();
    let world = on_file(&upstream);
    world.write(LEDGER, completed_ledger(&upstream, 2, false));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    forget_every_key(&world);
    world.run("verify").exits(3).says("continuum repair");

    let (old, new) = (charge(&upstream, 1), charge(&upstream, 2));
    expect(&gateway, &[(&old, REFUSED), (&new, REFUSED)]);
    assert_eq!(gateway.admin("/readyz").status(), 503);
    doctor(&world).exits(1).says("continuum repair");
    for command in ["claim charge charge:1", "gateway --port 0", "exec true"] {
        world.run(command).exits(3).says("continuum repair");
    }
    world.run("events").exits(0).says("damaged");
    world.run("repair").exits(1).says("stop every gateway");

    gateway.stop();
    let report = world.run("repair --json").exits(0).json();
    assert!(fs::exists(report["damaged_file"].as_str().unwrap()).unwrap());
    world.run("verify").exits(0);
    world.run("repair").exits(0).says("intact");
    expect(&world.gateway(""), &[(&old, REPLAYED), (&new, SENT)]);
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn a_gateway_finds_lost_rows_by_itself_at_its_start_and_while_it_runs() {
    let upstream = Upstream::start();
    let intact = completed_ledger(&upstream, 2, false);
    let [stopped, running] = [(); 2].map(|()| on_file(&upstream));
    stopped.write(LEDGER, &intact);
    forget_every_key(&stopped);
    stopped.run("gateway --port 0").exits(3).says("INDEX_DRIFT");

    running.write(LEDGER, &intact);
    let gateway = running.gateway("");
    forget_every_key(&running);
    gateway.wait_for_log("the ledger cannot be trusted");
    expect(&gateway, &[(&charge(&upstream, 1), REFUSED)]);
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn repair_keeps_the_keys_of_lost_responses_and_makes_lost_states_again() {
    let upstream = Upstream::start();
    let world = on_file(&upstream);
    world.write(LEDGER, completed_ledger(&upstream, 1, false));
    world
        .shell("continuum start r --goal g; continuum compact r; continuum compact default")
        .exits(0);
    for table in ["responses", "states"] {
        edit(&world, table, |table| table.retain(|_, _| false).unwrap());
    }
    world.run("verify").exits(3);
    world.run("claim mail a").exits(0);

    let report = world.run("repair --json").exits(0).json();
    assert_eq!(
        [&report["lost_responses"], &report["new_checkpoints"]]
            .map(|list| list.as_array().unwrap().len()),
        [1, 2]
    );
    world.run("verify").exits(0);
    expect(&world.gateway(""), &[(&charge(&upstream, 0), "403 already_completed")]);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn repair_mends_one_flipped_bit_in_an_event_and_refuses_a_log_that_is_worse() {
    let original = history();
    let export = original.run("export").stdout;
    let flipped = tampered(&original, "events", &|events| {
        rewrite(events, 5, ("ACTION_SETTLED", "ACTION_SETTLEE"), false)
    });
    assert_eq!(flipped.run("repair --json").exits(0).json()["mended_events"], 1);
    assert_eq!(flipped.run("export").stdout, export);

    let rewritten =
        tampered(&original, "events", &|events| rewrite(events, 5, ("completed", "failed"), false));
    rewritten.run("repair --force").exits(3).says("restore a backup");
    rewritten.run("claim mail a").exits(3);

    let cut = tampered(&original, "events", &|events| drop(take(events, 9)));
    cut.run("repair").exits(3).says("--force");
    cut.run("repair --force").exits(0);
    cut.run("verify").exits(0).says("8 events");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces, for a small file system"]
fn a_full_disk_shows_in_the_metrics_and_in_doctor_before_any_request_meets_it() {
    let upstream = Upstream::start();
    let world = on_file(&upstream);
    let small_disk = "mkdir disk; mount -t tmpfs -o size=8m none disk; exec continuum gateway --port 0 --admin 127.0.0.1:0 --db disk/ledger";
    let gateway = Gateway::start(world.program("unshare").args(["-Urm", "sh", "-ec", small_disk]));
    let inside = |script: &str| {
        world.shell(&format!(
            "nsenter -t {} -U -m -w --preserve-credentials sh -c '{script}'",
            gateway.id()
        ))
    };
    let doctor = "PATH= $(command -v continuum) doctor --db disk/ledger";
    assert_eq!(gateway.metric("store_up"), Some(1));
    inside(doctor).exits(0);

    inside("cat /dev/zero > disk/filler").exits(1);
    assert_eq!((gateway.metric("store_up"), gateway.admin("/readyz").status()), (Some(0), 503));
    inside(doctor).exits(1).says("full");

    inside("rm disk/filler").exits(0);
    wait_until("it is ready again", || gateway.metric("store_up") == Some(1));
    expect(&gateway, &[(&charge(&upstream, 1), SENT)]);
    assert_eq!(upstream.hits(), 1);
}
