//! What one agent's loop does to the latency of another's claims.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use crate::harness::{AUTO, Call, Upstream, World, charge, charge_route};
use crate::report::Target::AtMost;
use crate::report::median;
use crate::solo::millis;
use crate::{Bench, CONNECTIONS, baseline};

const AGENTS: &str = "[agents]\n\
    hog = { token = 'token-of-hog-0123456789' }\n\
    calm = { token = 'token-of-calm-0123456789' }\n";

pub fn measure(bench: &mut Bench) {
    let row = |title, measure: fn(&Bench, World) -> f64| {
        baseline::state(bench, title, "×", AtMost(3.0), World::on_file, measure);
    };
    row("A neighbour's claims, while an agent loops on `resume`", |bench, world| {
        slowdown(bench, &world, |_, _| api("resume", r#"{"run_id":"long"}"#))
    });
    row("The same, while it loops on one effect", |bench, world| {
        slowdown(bench, &world, |upstream, _| charge(upstream, 0))
    });
    row("The same, while it loops on new effects", |bench, world| slowdown(bench, &world, charge));
}

fn api(name: &str, body: &str) -> Call {
    Call::post(&format!("http://continuum.internal/v1/{name}")).json(body)
}

/// Returns the median time of a claim while the hog repeats `call`, over the usual time. Fails if any
/// claim is refused.
fn slowdown(bench: &Bench, world: &World, call: fn(&Upstream, u32) -> Call) -> f64 {
    let upstream = Upstream::start();
    world.configure(&(charge_route(&upstream, AUTO) + AGENTS));
    world.run("start long --goal work --agent hog").exits(0);
    world.write("facts.jsonl", "{\"type\": \"work\"}\n".repeat(bench.size(10, 5000)));
    world.run("record long --file facts.jsonl").exits(0);
    let gateway = world.gateway("--no-access-log");
    let (next, is_done) = (AtomicU32::new(0), AtomicBool::new(false));
    let number = || next.fetch_add(1, Ordering::Relaxed);
    let mut calm = gateway.connect();
    let mut time_claims = || {
        let claim = |_| {
            std::thread::sleep(Duration::from_millis(20));
            let body = format!(r#"{{"action_type":"mail","key":"mail:{}"}}"#, number());
            let claim = api("claim", &body).login(":token-of-calm-0123456789");
            millis(|| assert_eq!(calm.send(&claim).json()["proceed"], true))
        };
        median((0..bench.size(3, 41)).map(claim).collect())
    };
    let usual = time_claims();
    std::thread::scope(|scope| {
        for _ in 0..bench.size(2, CONNECTIONS) {
            let (mut hog, upstream, is_done) = (gateway.connect(), &upstream, &is_done);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    let answer =
                        hog.send(&call(upstream, number()).login(":token-of-hog-0123456789"));
                    assert!(matches!(answer.status(), 200 | 503), "{}", answer.text());
                }
            });
        }
        let _stop = Stop(&is_done);
        time_claims() / usual
    })
}

/// Ends the hog's loops, even if a claim has failed.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
