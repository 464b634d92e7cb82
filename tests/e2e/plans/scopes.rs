//! Steps whose scopes overlap never run at once.

use super::*;

/// Gives each run a plan whose one step pays twice under its prefix.
fn certify_runs(shop: &Shop, runs: [(&str, &str); 2]) {
    for (run, prefix) in runs {
        shop.world.start_runs(&[run]);
        let effects = makes("pay", &format!("key_prefix = '{prefix}', count = 2"));
        shop.certify(run, &[step("pay", &[&effects])]).exits(0);
    }
}

fn pay(shop: &Shop, run: &str, order: &str) -> Call {
    shop.request(run, "pay", json!({"order": order}))
}

#[test]
fn only_a_scope_that_overlaps_waits_and_only_until_the_step_has_finished() {
    let shop = Shop::new("");
    certify_runs(&shop, [("wide", "eu"), ("narrow", "eu:fr")]);
    certify_runs(&shop, [("beside", "europe"), ("late", "eu")]);
    let gateway = shop.world.gateway("");
    assert_sent(&gateway, &pay(&shop, "wide", "eu:1"));
    let held = gateway.send(&pay(&shop, "narrow", "eu:fr:1"));
    assert!(held.outcome().ends_with("step_not_ready") && held.header("retry-after").is_some());
    assert!(!held.text().contains("wide"), "{}", held.text());
    assert_sent(&gateway, &pay(&shop, "beside", "europe:1"));
    assert_sent(&gateway, &pay(&shop, "wide", "eu:2"));
    assert_sent(&gateway, &pay(&shop, "narrow", "eu:fr:1"));

    assert_refused(&gateway, &pay(&shop, "late", "eu:3"), "step_not_ready", "another run");
    shop.world.run("complete narrow --abort").exits(0);
    assert_sent(&gateway, &pay(&shop, "late", "eu:3"));
    shop.world.run("verify").exits(0);
}

#[test]
fn a_lapsed_lease_passes_on_but_never_while_an_effect_is_in_doubt() {
    let shop = Shop::new("[plans]\nlease = '1ms'");
    certify_runs(&shop, [("dead", "eu"), ("next", "eu")]);
    let gateway = shop.world.gateway("");
    let lost = shop.request("dead", "pay", json!({"order": "eu:1", "status": 500}));
    assert_eq!(gateway.send(&lost).outcome(), "500 unknown");
    shop.world.run("complete dead --abort").exits(0);
    assert_refused(&gateway, &pay(&shop, "next", "eu:2"), "step_not_ready", "in doubt");
    shop.world.resolve("eu:1", "--occurred").exits(0);
    assert_sent(&gateway, &pay(&shop, "next", "eu:2"));
    shop.world.run("verify").exits(0);
}

#[test]
fn a_live_launch_keeps_its_lease_and_a_killed_one_loses_it() {
    let model = allow_all(&Upstream::start(), "record = true");
    let shop = Shop::new(&format!("{model}[plans]\nlease = '1ms'"));
    certify_runs(&shop, [("first", "eu"), ("second", "eu")]);
    let agent = "echo $CONTINUUM_URL > url.part; mv url.part url; read line";
    let mut command = shop.world.command("exec --durable --run-id first -- sh -c");
    let launch = Process(command.arg(agent).stdin(std::process::Stdio::piped()).spawn().unwrap());
    wait_until("the agent runs", || shop.world.path("url").exists());
    let address = shop.world.read("url").trim().trim_start_matches("http://").parse().unwrap();
    let sent = Connection::to(address).send(&pay(&shop, "first", "eu:1"));
    assert_eq!(sent.outcome(), "200 completed", "{}", sent.text());

    let gateway = shop.world.gateway("");
    let second = pay(&shop, "second", "eu:2");
    assert_refused(&gateway, &second, "step_not_ready", "another run");
    drop(launch);
    wait_until("the lease has lapsed", || gateway.send(&second).outcome() == "200 completed");
    assert_eq!(shop.upstream.hits(), 2);
    shop.world.run("verify").exits(0);
}

#[test]
fn two_runs_that_race_on_three_gateways_never_interleave() {
    const ROUNDS: usize = 5;
    const EFFECTS: usize = 6;
    let shop = Shop::new("");
    for (run, suffix) in [("a", ""), ("b", ":b")] {
        shop.world.start_runs(&[run]);
        let steps = (0..ROUNDS).map(|round| {
            let scope = format!("key_prefix = '{round}{suffix}', count = {EFFECTS}");
            step(&format!("round-{round}"), &[&makes("pay", &scope)])
        });
        shop.certify(run, &steps.collect::<Vec<_>>()).exits(0);
    }
    let gateways = [(); 3].map(|()| shop.world.gateway(""));
    for round in 0..ROUNDS {
        std::thread::scope(|threads| {
            for number in 0..2 * EFFECTS {
                let run = ["a", "b"][(number + round) % 2];
                let body = json!({"order": format!("{round}:{run}:{number}"), "run": run});
                let (request, gateway) = (shop.request(run, "pay", body), &gateways[number % 3]);
                threads.spawn(move || {
                    wait_until("it is sent", || {
                        gateway.send(&request).outcome() == "200 completed"
                    });
                });
            }
        });
    }
    let runs: Vec<_> = shop.upstream.seen().iter().map(|seen| seen.json()["run"].clone()).collect();
    assert_eq!(runs.len(), 2 * ROUNDS * EFFECTS);
    assert!(runs.chunks(EFFECTS).all(|turn| turn.iter().all(|run| *run == turn[0])), "{runs:?}");
    shop.world.run("verify").exits(0);
}
