//! A person who pages through output, or presses Ctrl-Z, holds up nobody else.

use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

fn charge_each(gateway: &Gateway, upstream: &Upstream, orders: std::ops::Range<u32>) {
    let mut connection = gateway.connect();
    for order in orders {
        assert_eq!(connection.send(&charge(upstream, order)).outcome(), "200 completed");
    }
}

#[test]
fn an_unread_listing_does_not_make_the_ledger_grow_and_an_export_ends_where_it_began() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    charge_each(&gateway, &upstream, 0..200);
    let mut readers = ["export", "actions --json", "events --json"].map(|command| {
        let mut reader = Process(
            world.command(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        );
        reader.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        reader
    });
    charge_each(&gateway, &upstream, 200..400);

    assert!(readers.iter_mut().all(|reader| reader.0.try_wait().unwrap().is_none()));
    match &world.postgres {
        Some(database) => wait_until("no snapshot is open", || {
            let open = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
            database.ask(open).is_empty()
        }),
        // Under an open snapshot, each effect would add about 250 KB.
        None => {
            assert!(world.path(".continuum/continuum.redb").metadata().unwrap().len() < 12 << 20)
        }
    }
    let export = format!("{{{}", readers[0].finish().exits(0).stdout);
    assert!(export.contains("charge:199") && !export.contains("charge:200"));
    world.write("export.jsonl", export);
    world.run("verify --file export.jsonl").exits(0);
}

#[test]
fn ctrl_z_waits_for_the_commit_that_is_under_way() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let busy = world.gateway_as_job();
    let other = world.gateway("");
    let is_done = AtomicBool::new(false);
    let outcomes = std::thread::scope(|scope| {
        for client in 1..=4 {
            let (mut connection, upstream, is_done) = (busy.connect(), &upstream, &is_done);
            scope.spawn(move || {
                for order in (client * 1_000_000..).take_while(|_| !is_done.load(Ordering::Relaxed))
                {
                    connection.send(&charge(upstream, order));
                }
            });
        }
        let outcomes = [0, 1, 2, 3, 4, 5, 6, 7].map(|order| {
            upstream.wait_for(upstream.hits() + 4);
            busy.suspend();
            let outcome = other.send(&charge(&upstream, order)).outcome();
            busy.signal("CONT");
            outcome
        });
        is_done.store(true, Ordering::Relaxed);
        outcomes
    });
    assert_eq!(outcomes, ["200 completed"; 8]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_process_that_holds_the_files_lock_is_named() {
    let upstream = Upstream::start();
    let world = World::on_file();
    world.configure(&charge_route(&upstream, &format!("{AUTO}\n[limits]\nstore_wait = '200ms'")));
    let gateway = world.gateway("");
    let _lock = world.lock_store();
    let holder = format!("process {} (", std::process::id());
    wait_until("the holder is named", || {
        gateway.send(&charge(&upstream, 1)).text().contains(&holder)
    });
}
