//! Three gateways race on every key while they, their database and their links to it fail.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use super::database;
use crate::harness::*;

const KEYS: u32 = 5000;
const KEYS_AT_ONCE: u32 = 16;
const KEYS_BETWEEN_FAULTS: u32 = 250;
const RUNS: [&str; 4] = ["a", "b", "c", "d"];
/// A client gives up on a gateway after this long, and tries the next.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// The answer's status, if one came.
fn attempt(gateway: SocketAddr, call: &Call) -> Option<u16> {
    let mut socket = TcpStream::connect_timeout(&gateway, CLIENT_TIMEOUT).ok()?;
    socket.set_read_timeout(Some(CLIENT_TIMEOUT)).ok()?;
    socket.write_all(&call.bytes()).ok()?;
    let mut start = [0; 12];
    socket.read_exact(&mut start).ok()?;
    str::from_utf8(&start[9..]).ok()?.parse().ok()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_gateways_racing_through_kills_pauses_restarts_and_cuts_send_no_key_twice() {
    let (upstream, mut server) = (Upstream::start(), Server::start());
    let world = World::with_ledger_in(Some(server.database()));
    world.configure(&charge_route(&upstream, AUTO));
    world.start_runs(&RUNS);
    let links = [(); 3].map(|()| Link::to(database(&world)));
    // Each has a home of its own, as on a machine of its own.
    let start = |place: usize| {
        let args = format!(
            "gateway --port 0 --no-access-log --home home{place} --config .continuum/gateway.toml"
        );
        Gateway::start(world.command(&args).env("CONTINUUM_DB", &links[place].url))
    };
    let mut gateways = [0, 1, 2].map(start);
    let addresses = Mutex::new(gateways.each_ref().map(|it| it.address));
    let (done, allowed) = (AtomicU32::new(0), AtomicU32::new(0));
    let answers = Mutex::new(HashMap::<u32, Vec<u16>>::new());

    // Each client of a team asks for the same key at the same moment, in a run of its own.
    let client = |team: u32, member: usize, together: &Barrier| {
        for order in (team..KEYS).step_by(KEYS_AT_ONCE as usize) {
            wait_until("the next fault is due", || order < allowed.load(Ordering::SeqCst));
            together.wait();
            let run = RUNS[(order as usize + member * (team as usize % 2)) % RUNS.len()];
            let (call, mut place) =
                (charge(&upstream, order).header(&format!("Continuum-Run: {run}")), member);
            wait_until(&format!("order {order} has an answer"), || {
                place += 1;
                let address = addresses.lock().unwrap()[place % 3];
                let answer = attempt(address, &call).filter(|status| matches!(status, 200 | 403));
                answer
                    .map(|status| answers.lock().unwrap().entry(order).or_default().push(status))
                    .is_some()
            });
            done.fetch_add(u32::from(member == 0), Ordering::SeqCst);
        }
    };
    let teams: Vec<_> = (0..KEYS_AT_ONCE).map(|_| Barrier::new(3)).collect();
    std::thread::scope(|scope| {
        for (team, together) in (0..).zip(&teams) {
            (0..3).for_each(|member| drop(scope.spawn(move || client(team, member, together))));
        }
        let reach = |keys| wait_until("the work goes on", || done.load(Ordering::SeqCst) >= keys);
        for round in 0..KEYS / KEYS_BETWEEN_FAULTS {
            let (first, place) = (round * KEYS_BETWEEN_FAULTS, round as usize % 3);
            allowed.store(first + KEYS_BETWEEN_FAULTS, Ordering::SeqCst);
            reach(first + KEYS_BETWEEN_FAULTS / 2);
            let while_it_lasts = || reach(first + KEYS_BETWEEN_FAULTS / 2 + 2 * KEYS_AT_ONCE);
            match round % 7 {
                0 | 4 => {
                    gateways[place].signal("KILL");
                    gateways[place] = start(place);
                    addresses.lock().unwrap()[place] = gateways[place].address;
                }
                1 => {
                    gateways[place].signal("STOP");
                    while_it_lasts();
                    gateways[place].signal("CONT");
                }
                2 => {
                    server.crash();
                    server.resume("");
                }
                3 => {
                    links[place].set(State::LosingCommit);
                    wait_until("a commit is lost", || {
                        links[place].state() == State::Up
                            || done.load(Ordering::SeqCst) == first + KEYS_BETWEEN_FAULTS
                    });
                    links[place].set(State::Up);
                }
                fault => {
                    links[place].set(if fault == 5 { State::Cut } else { State::Silent });
                    while_it_lasts();
                    links[place].set(State::Up);
                }
            }
        }
    });
    drop(gateways.map(Gateway::stop));

    let mut sends = HashMap::<u32, u32>::new();
    upstream
        .seen()
        .iter()
        .for_each(|it| *sends.entry(it.json()["order"].as_u64().unwrap() as u32).or_default() += 1);
    assert_eq!(sends.iter().filter(|(_, count)| **count > 1).collect::<Vec<_>>(), []);
    let (actions, answers) = (world.actions(), answers.into_inner().unwrap());
    let mut unknown = 0;
    for action in &actions {
        let order: u32 = action["key"].as_str().unwrap()["charge:".len()..].parse().unwrap();
        match action["status"].as_str().unwrap() {
            "completed" => assert!(sends.contains_key(&order), "{action}"),
            "unknown" if !answers[&order].contains(&200) => unknown += 1,
            // It was in doubt until its gateway came back and said that it had sent nothing.
            "started" => {
                assert!(!sends.contains_key(&order) && answers[&order] == [403; 3], "{action}")
            }
            _ => panic!("{action} was answered with {:?}", answers[&order]),
        }
    }
    assert_eq!(actions.len(), KEYS as usize);
    assert!(sends.len() > KEYS as usize * 9 / 10);
    let checked = &world.run("verify --json").exits(0).json()["checked"];
    println!(
        "{} keys sent once, none twice; {unknown} unknown; {checked} events verified",
        sends.len()
    );
}
