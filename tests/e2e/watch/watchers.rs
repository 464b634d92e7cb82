//! The processes that watch: one for each run, whatever is killed.

use std::process::Stdio;
use std::time::Duration;

use super::*;

fn follow(lab: &Watched) -> Process {
    Process(
        lab.world
            .command("watch r --json")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    )
}

fn wait_for_state(lab: &Watched, state: &str) {
    wait_until(&format!("the run is {state}"), || lab.advice()["watcher"]["state"] == state);
}

#[test]
fn a_run_has_one_watcher_which_ends_when_the_run_does() {
    let lab = Watched::new("[watch]\ngateways = false\ninterval = '10ms'");
    let first = follow(&lab);
    wait_for_state(&lab, "watching");
    lab.world.run("watch r --once").exits(20).says("already_active");
    drop(first);
    wait_until("the watcher is known to be dead", || {
        lab.advice()["watcher"]["state"] != "watching"
    });

    let mut second = follow(&lab);
    wait_for_state(&lab, "watching");
    lab.fail(3);
    lab.wait_for_advisories(1);
    lab.world.run("record r step receipt title=Receipt status=pending").exits(0);
    lab.world.run("complete r").exits(0);
    let printed = second.finish().exits(0).stdout;
    let lines: Value =
        printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(column(&lines, "category"), ["repeated_failure", "forgotten_work"]);
}

#[test]
fn a_watcher_that_is_killed_at_any_point_skips_nothing_and_repeats_nothing() {
    const TOOLS: usize = 60;
    let lab =
        Watched::new("[watch]\ngateways = false\ninterval = '1ms'\nrepeats = 2\ncooldown = 0");
    let names: Vec<_> = (0..TOOLS).map(|number| format!("tool{number:02}")).collect();
    let mut random = fastrand::Rng::with_seed(25);
    let raised = || lab.world.events("ADVISORY_RAISED").len();
    for (round, batch) in names.chunks(TOOLS / 6).enumerate() {
        for name in batch.iter().chain(batch) {
            lab.call("observe", json!({"tool_name": name, "ok": false}));
        }
        // Each kill falls at another moment: as the watcher starts, reads, raises or saves.
        for command in ["watch r --once", "watch r", "watch r --once"] {
            let watcher = Process(
                lab.world
                    .command(command)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            );
            std::thread::sleep(Duration::from_millis(random.u64(0..40 << (round % 4))));
            drop(watcher);
        }
    }
    println!("{} of {TOOLS} were raised by watchers that were killed", raised());
    wait_until("a watcher has read it all", || lab.world.run("watch r --once").code == 0);
    let advice = lab.advice();
    let advisories = advice["advisories"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(advisories.iter().map(|raised| raised["names"][0].as_str().unwrap())),
        names
    );
    assert_eq!(raised(), TOOLS);
    lab.world.run("verify").exits(0);
}

#[test]
fn gateways_share_the_runs_and_take_over_from_one_that_dies() {
    let lab = Watched::new("[watch]\ninterval = '10ms'\ncooldown = 0");
    wait_for_state(&lab, "watching");
    let second = lab.world.gateway("");
    lab.fail(3);
    lab.wait_for_advisories(1);
    lab.world.run("watch r --once").exits(20).says("already_active");

    let Watched { upstream, world, gateway } = lab;
    world.kill(gateway);
    let lab = Watched { upstream, world, gateway: second };
    lab.fail(1);
    lab.wait_for_advisories(2);
    let counts: Vec<_> = lab
        .world
        .events("ADVISORY_RAISED")
        .iter()
        .map(|event| event["payload"]["count"].clone())
        .collect();
    assert_eq!(counts, [3, 4]);
}

#[test]
fn events_that_were_pruned_unwatched_are_a_fault_and_advisories_outlast_pruning() {
    let lab = Watched::new("");
    lab.fail(3);
    assert_eq!(lab.watch(), ["repeated_failure"]);
    lab.fail(6);
    lab.world.run("prune --older-than 0s").exits(0);
    lab.world.run("watch r --once").exits(1).says("pruned before they were watched");
    lab.world.run("watch r --once").exits(0);
    lab.world.run("advice r").says("pruned before they were watched");
    assert_eq!(lab.world.events("WATCH_FAULTED").len(), 1);
    assert_eq!(column(&lab.advice()["advisories"], "severity"), ["warning"]);
    lab.world.run("verify").exits(0);
}

#[test]
fn people_hear_of_advisories_and_faults_by_webhook_once() {
    let receiver = Upstream::start();
    let lab = Watched::new("[watch]\ngateways = false\njudge = 'exit 3'");
    lab.fail(3);
    let Watched { world, gateway, .. } = lab;
    gateway.stop();
    world.write(
        ".continuum/webhooks.json",
        json!({"endpoints": [{"url": receiver.url("/")}]}).to_string(),
    );
    world.run("watch r --once").exits(1);
    world.gateway("").stop();
    let mut bodies: Vec<_> = receiver.seen().iter().map(Message::json).collect();
    bodies.sort_by_key(|body| body["event"].to_string());
    assert_eq!(column(&json!(bodies), "event"), ["advisory", "watch_fault"]);
    assert_eq!(
        [&bodies[0]["advisory"]["category"], &bodies[1]["fault"]["stage"]],
        ["repeated_failure", "judge"]
    );
}
