//! What is raised, and how often.

use super::*;

#[test]
fn a_failure_is_raised_once_with_its_events_and_again_only_when_it_gets_worse() {
    let lab = Watched::new("");
    (1..=5).for_each(|order| assert_eq!(lab.pay(order, 200).status(), 200));
    lab.fail(2);
    assert_eq!(lab.advice()["watcher"]["state"], "unwatched");
    lab.world.run("advice r").exits(0).says("nobody has watched").says("watch r --once");
    assert_eq!(lab.world.run("watch r --once").exits(0).stdout, "");
    assert_eq!(lab.advice()["watcher"]["state"], "current");

    lab.fail(1);
    assert_eq!(lab.watch(), ["repeated_failure"]);
    let settled = lab.world.events("ACTION_SETTLED");
    let failures: Vec<_> = settled[5..].iter().map(|event| &event["sequence"]).collect();
    let raised = &lab.advice()["advisories"][0];
    assert_eq!([&raised["evidence"], &raised["names"]], [&json!(failures), &json!(["charge"])]);

    lab.fail(5);
    assert!(lab.watch().is_empty());
    lab.fail(1);
    assert_eq!(lab.watch(), ["repeated_failure"]);
    assert_eq!(column(&lab.advice()["advisories"], "severity"), ["warning", "review_required"]);
    assert_eq!(lab.pay(6, 200).outcome(), "200 completed", "a soft stop blocks nothing");
    lab.world.run("watch nowhere --once").exits(2).says("no such run");
}

#[test]
fn a_subject_is_raised_again_after_its_cooldown_and_an_ignored_one_never() {
    let lab = Watched::new("[watch]\ngateways = false\ncooldown = 0\nignore = 'loop'");
    lab.fail(4);
    assert_eq!(lab.watch(), ["repeated_failure"; 2]);
    (0..8).for_each(|_| drop(lab.pay(1, 200)));
    lab.world.wait_for_events("ACTION_REPLAYED", 7);
    assert!(lab.watch().is_empty());
}

#[test]
fn review_required_freezes_the_run_and_its_children_if_the_operator_says_so() {
    let lab = Watched::new("[watch]\ninterval = '10ms'\nfreeze = true");
    lab.world.run("start child --goal g --parent r").exits(0);
    lab.fail(9);
    wait_until("both runs are frozen", || lab.world.events("FROZEN").len() == 2);
    assert!(lab.pay(1, 200).outcome().ends_with("frozen"));
    assert_eq!(lab.upstream.hits(), 9);
    lab.world.run("thaw r").exits(0);
    assert_eq!(lab.pay(1, 200).outcome(), "200 completed");
}

#[test]
fn a_claim_that_waits_too_long_is_raised_with_no_further_event() {
    let lab = Watched::new("[watch]\ninterval = '10ms'");
    lab.gateway.reloads(|| {
        lab.world.write(".continuum/liveness.json", r#"{"phase_scopes": {"open_claim": 1}}"#)
    });
    lab.world.run("claim charge charge:7 --run-id r").exits(0);
    lab.wait_for_advisories(1);
    let advice = lab.advice();
    let claimed = &lab.world.events("ACTION_CLAIMED")[0]["sequence"];
    assert_eq!(advice["advisories"][0]["evidence"], json!([claimed]));
    assert_eq!(column(&advice["advisories"], "concern"), ["unsent_claims"]);
    assert_eq!(column(&advice["forgotten"]["unsent_claims"], "key"), ["charge:7"]);
}

#[test]
fn an_agent_that_hangs_is_raised_while_it_runs() {
    let world = World::new("watch = { interval = '10ms' }");
    world.write(".continuum/liveness.json", r#"{"max_silence_seconds": 1}"#);
    let script = "until continuum advice r | grep -q stagnation; do sleep 0.1; done";
    Ran::of(&mut crate::exec::exec(&world, "--run-id r", script))
        .exits(0)
        .says("stagnation (warning)");
}

#[test]
fn a_run_that_is_busy_for_long_with_work_left_is_stagnant() {
    let lab = Watched::new("[watch]\ngateways = false\nstall_after = '1ms'");
    let think = |turn| lab.call("record_summary", json!({"note": format!("thought {turn}")}));
    (0..12).for_each(|turn| drop(think(turn)));
    assert!(lab.watch().is_empty(), "nothing says that the run has work left");
    lab.call("record_progress", json!({"completed": 0, "total": 3}));
    assert_eq!(lab.watch(), ["stagnation"]);
}

#[test]
fn replays_between_new_effects_are_no_loop_however_they_are_batched() {
    let lab = Watched::new("");
    let mut connection = lab.gateway.connect();
    for order in 1..=100 {
        connection.send(&charge(&lab.upstream, 0).in_run("r"));
        connection.send(&charge(&lab.upstream, order).in_run("r"));
    }
    lab.world.wait_for_events("ACTION_REPLAYED", 99);
    assert_eq!(lab.watch(), [""; 0]);
}

#[test]
fn waiting_for_a_cap_never_asks_for_a_review() {
    let lab = Watched::new(&crate::bounds::cap("max = 1\nwarn_at = 1"));
    (0..20).for_each(|order| drop(lab.pay(order, 200)));
    lab.world.wait_for_events("REQUEST_REFUSED", 19);
    lab.watch();
    assert_eq!(column(&lab.advice()["advisories"], "severity"), ["warning", "warning"]);
}

#[test]
fn one_failed_call_that_writes_many_files_is_one_failure() {
    let lab = Watched::new("");
    let files: Vec<_> = (0..15).map(|number| json!({"path": format!("{number}.txt")})).collect();
    lab.call("observe", json!({"tool_name": "apply_patch", "ok": false, "files": files}));
    assert_eq!(lab.world.events("TOOL_FAILED").len(), 15);
    assert_eq!(lab.watch(), [""; 0]);
}
