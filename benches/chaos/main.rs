//! Retrying clients, a faulty payment API and gateways that keep being killed.
//!
//! `cargo bench --bench chaos [-- EFFECTS KILLS]`. It exits 1 if a gateway lets a duplicate through
//! or loses an outcome, or if a route with a key and a probe leaves anything for a person.

#[expect(dead_code, unused_imports, reason = "the tests use the rest of their harness")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod payments;

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Message, World, charge, charge_route};
use payments::Payments;

const CLIENTS: usize = 32;
const MAX_TRIES: usize = 200;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// How long the clients keep coming back to orders that are in doubt, where a probe may free them.
const MAX_DRAIN: Duration = Duration::from_secs(120);
const ROUTE: &str = "claim = 'auto'\ntimeout = '1s'\nsettle_time = '1s'\nmax_attempts = 10";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    NoGateway,
    LedgerOnly,
    KeyAndProbe,
}

/// What a client ends up believing of an order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Belief {
    Charged,
    InDoubt,
}

fn main() -> std::process::ExitCode {
    let numbers: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    let (effects, kills) =
        (numbers.first().copied().unwrap_or(10_000), numbers.get(1).copied().unwrap_or(100));
    println!("{effects} effects, {CLIENTS} clients\n");
    println!(
        "| Set-up | Kills | Charged once | Duplicates | Lost outcomes | Left for a person | Seconds |\n|---|---|---|---|---|---|---|"
    );
    let held = [Mode::NoGateway, Mode::LedgerOnly, Mode::KeyAndProbe]
        .map(|mode| run(mode, effects, kills));
    u8::from(held.contains(&false)).into()
}

/// Prints one row, and says whether the promises held.
fn run(mode: Mode, effects: usize, kills: usize) -> bool {
    let (payments, began) = (Payments::start(), Instant::now());
    let probe = payments.server.url("/v1/charges?order={key}");
    let extras = format!(
        "idempotency_header = 'Idempotency-Key'\nprobe = {{ url = '{probe}', occurred_when = {{ status = 200 }}, absent_when = {{ status = 404 }} }}"
    );
    let world = World::new(&charge_route(
        &payments.server,
        &format!("{ROUTE}\n{}", if mode == Mode::KeyAndProbe { &extras } else { "" }),
    ));
    let start = || world.gateway("--no-access-log");
    let mut gateways: Vec<_> =
        (0..if mode == Mode::NoGateway { 0 } else { 2 }).map(|_| start()).collect();
    let addresses = RwLock::new(if gateways.is_empty() {
        vec![payments.server.address]
    } else {
        gateways.iter().map(|it| it.address).collect()
    });

    let (beliefs, mut killed) = (Mutex::new(HashMap::new()), 0);
    // Orders are let out in step with the kills, so that each kill lands under load.
    let (taken, released) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let pay = |orders: &[usize], rng: &mut Rng| {
        while let Some(order) = next_order(&taken, &released, orders) {
            let belief = pay_for(order, &payments, &addresses, rng);
            beliefs.lock().unwrap().insert(order, belief);
        }
    };
    let mut orders: Vec<_> = (0..effects).collect();
    let mut drain_began = None;
    while !orders.is_empty()
        && drain_began
            .is_none_or(|began: Instant| mode == Mode::KeyAndProbe && began.elapsed() < MAX_DRAIN)
    {
        taken.store(0, Ordering::SeqCst);
        std::thread::scope(|scope| {
            for client in 0..CLIENTS {
                let (pay, orders) = (&pay, &orders);
                scope.spawn(move || pay(orders, &mut Rng::with_seed(client as u64)));
            }
            while killed < kills && !gateways.is_empty() {
                let share = effects / kills;
                released.store((killed + 1) * share, Ordering::SeqCst);
                harness::wait_until("the clients are busy", || {
                    taken.load(Ordering::SeqCst) >= killed * share + share / 2
                });
                drop(gateways.remove(0));
                gateways.push(start());
                *addresses.write().unwrap() = gateways.iter().map(|it| it.address).collect();
                killed += 1;
            }
            released.store(usize::MAX, Ordering::SeqCst);
        });
        drain_began.get_or_insert_with(Instant::now);
        orders.retain(|order| beliefs.lock().unwrap()[order] == Belief::InDoubt);
        std::thread::sleep(Duration::from_millis(250));
    }

    let (charges, beliefs) = (payments.charges_once_quiet(), beliefs.into_inner().unwrap());
    let ledger: HashMap<_, _> = match mode {
        Mode::NoGateway => HashMap::new(),
        _ => world
            .actions()
            .iter()
            .map(|it| {
                (it["key"].as_str().unwrap().to_owned(), it["status"].as_str().unwrap().to_owned())
            })
            .collect(),
    };
    let (mut once, mut duplicates, mut lost, mut left) = (0, 0, 0, 0);
    for order in 0..effects {
        let (count, status) = (
            charges.get(&order).copied().unwrap_or(0),
            ledger.get(&format!("charge:{order}")).map(String::as_str),
        );
        let ledger_is_wrong = mode != Mode::NoGateway
            && status != Some("unknown")
            && (status == Some("completed")) != (count > 0);
        once += usize::from(count == 1);
        duplicates += count.saturating_sub(1);
        lost += usize::from(ledger_is_wrong || (beliefs[&order] == Belief::Charged && count == 0));
        left += usize::from(status == Some("unknown") || beliefs[&order] == Belief::InDoubt);
    }
    let name = match mode {
        Mode::NoGateway => "No gateway",
        Mode::LedgerOnly => "Gateway",
        Mode::KeyAndProbe => "Gateway, with `idempotency_header` and `probe`",
    };
    println!(
        "| {name} | {killed} | {once} | {duplicates} | {lost} | {left} | {:.0} |",
        began.elapsed().as_secs_f64()
    );
    match mode {
        // Without duplicates here, the faults would be proving nothing.
        Mode::NoGateway => duplicates > 0,
        _ => {
            duplicates + lost == 0
                && (left == 0 || mode == Mode::LedgerOnly)
                && world.run("verify").code == 0
        }
    }
}

fn next_order(taken: &AtomicUsize, released: &AtomicUsize, orders: &[usize]) -> Option<usize> {
    let place = taken.fetch_add(1, Ordering::SeqCst);
    harness::wait_until("the order is let out", || place < released.load(Ordering::SeqCst));
    orders.get(place).copied()
}

/// Tries until it hears that the order is charged, or is told to stop. Like a restarted agent, it
/// remembers nothing between tries; and one time in twenty it crashes before the answer.
fn pay_for(
    order: usize,
    payments: &Payments,
    addresses: &RwLock<Vec<SocketAddr>>,
    rng: &mut Rng,
) -> Belief {
    for _ in 0..MAX_TRIES {
        let address = *rng.choice(addresses.read().unwrap().iter()).unwrap();
        let call = charge(&payments.server, order as u32)
            .header(&format!("Idempotency-Key: {:x}", fastrand::u128(..)));
        let answer = TcpStream::connect(address).ok().and_then(|mut socket| {
            socket.write_all(&call.bytes()).ok().filter(|()| rng.u8(..20) > 0)?;
            socket.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
            Message::read_head(&mut BufReader::new(socket))
        });
        match answer.as_ref().map(|answer| (answer.status(), answer.header("continuum-refusal"))) {
            Some((200, _) | (_, Some("already_completed"))) => return Belief::Charged,
            Some((403, _)) => break,
            _ => std::thread::sleep(RETRY_PAUSE),
        }
    }
    Belief::InDoubt
}
