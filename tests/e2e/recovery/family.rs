//! Parents and children, forks, and closing a run.

use serde_json::json;

use super::{shop, started};
use crate::harness::*;

#[test]
fn the_worst_state_at_any_depth_holds_up_every_ancestor_and_nobody_else() {
    let world = started();
    for (child, parent) in [("a", "r"), ("b", "a"), ("c", "b"), ("aunt", "r")] {
        world.run(&format!("start {child} --goal g --parent {parent}")).exits(0);
    }
    world.know("c", "dependency data version=1\nmodel small");
    world.know("r", "model large");
    world.verdict("r --env data=1 --model large", 0);

    let verdict = world.verdict("r --env data=2", 21);
    assert_eq!(verdict["contract"]["recovery_status"], "requires_human");
    assert_eq!([&verdict["children"][0]["safe"], &verdict["children"][1]["safe"]], [false, true]);
    world.verdict("aunt --env data=2", 0);
    world.follow(&verdict);
    world.verdict("r --env data=2", 0);

    world.know("c", "risk meltdown");
    world.verdict("r --env data=2", 30);
    assert_eq!(
        world.run("tree r --env data=2").exits(0).stdout,
        "r  [rollback]  test\n  a  [rollback]  g\n    b  [rollback]  g\n      c  [rollback]  g\n  aunt  [resume]  g\n"
    );
    let tree = world.run("tree r --json --limit 2").json();
    assert_eq!(
        [&tree["children_total"], &tree["children_hidden"], &tree["descendants"][1]["depth"]],
        [2, 1, 2]
    );

    // A closed child is no longer in the way, but what is open below it is.
    world.run("complete b").exits(0);
    world.verdict("r --env data=2", 30);
    world.run("complete c --abort").exits(0);
    world.verdict("r", 0);
    world.run("start d --goal g --parent b").exits(1).says("completed");
    world.run("start d --goal g --parent nobody").exits(2).says("no such run");
}

#[test]
fn complete_refuses_while_an_action_of_the_family_is_in_doubt_and_then_nothing_new_is_sent() {
    let (world, gateway, upstream) = shop(AUTO);
    world.run("start child --goal g --parent r").exits(0);
    let send = |run, order| gateway.send(&charge(&upstream, order).in_run(run)).outcome();
    assert_eq!([send("r", 1), send("child", 500)], ["200 completed", "500 unknown"]);
    world.run("claim charge charge:2 --run-id r").exits(0);
    world.run("complete r").exits(21).says("charge:500");
    world.run("complete child").exits(21);

    world.run("complete child --abort").exits(0);
    world.verdict("r", 21);
    world.resolve("charge:500", "--occurred").exits(0);
    assert_eq!(
        world.run("complete r --summary done --json").json(),
        json!({"run_id": "r", "status": "completed", "summary": "done"})
    );
    world.run("complete r").exits(0);

    assert_eq!(
        [send("r", 1), send("r", 2), send("r", 3)],
        ["200 replayed", "403 run_closed", "403 run_closed"]
    );
    assert_eq!(upstream.hits(), 2);
    assert_eq!(
        world.run("claim charge charge:4 --run-id r --json").exits(21).json()["reason_code"],
        "run_closed"
    );
    world.run("record r work").exits(1).says("completed");
    world.verdict("r", 31);
    world.run("resume").exits(2).says("no run is open");
    world.run("verify").exits(0);
}

#[test]
fn a_closed_run_is_never_chosen_and_never_started_again() {
    let (world, _gateway, _upstream) = shop("");
    world.start_runs(&["newer"]);
    let chosen =
        |code| world.run("claim charge charge:1 --json").exits(code).json()["run_id"].clone();
    world.run("complete newer").exits(0);
    assert_eq!(chosen(0), "r");
    world.run("complete r").exits(0);
    assert_eq!(chosen(0), "default");
    world.run("complete default").exits(0);
    chosen(21);
    assert_eq!(world.events("RUN_STARTED").len(), 3);
}

#[test]
fn no_effect_slips_in_while_a_run_is_being_completed() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, ""));
    let (world, gateway) = guarding(&upstream, AUTO);
    for round in 0..12 {
        let run = format!("r{round}");
        world.start_runs(&[&run]);
        let (code, outcome) = std::thread::scope(|scope| {
            let complete = scope.spawn(|| world.run(&format!("complete {run}")).code);
            // Each round, more requests that write nothing go first, so the charge lands at another moment.
            (0..round * 8).for_each(|_| drop(gateway.send(&Call::get("/healthz"))));
            let outcome = gateway.send(&charge(&upstream, round).in_run(&run)).outcome();
            (complete.join().unwrap(), outcome)
        });
        assert!(
            matches!((code, outcome.as_str()), (0, "403 run_closed") | (20 | 21, "500 unknown")),
            "{code} {outcome}"
        );
    }
}

#[test]
fn a_fork_starts_afresh_and_cannot_repeat_a_global_effect() {
    let (world, gateway, upstream) = shop(AUTO);
    world.run("start t --goal pay --tenant acme").exits(0);
    world.know("t", "work count=7");
    let send = |run, order| gateway.send(&charge(&upstream, order).in_run(run)).outcome();
    assert_eq!([send("t", 1), send("t", 500)], ["200 completed", "500 unknown"]);

    world.run("fork t --reason other").exits(21).says("--carry-forward");
    let doubt = world.action("charge:500")["action_id"].as_str().unwrap().to_owned();
    let fork = format!("fork t --reason other --carry-forward {doubt} --json");
    assert_eq!(
        world.run(&fork).json(),
        json!({"parent": "t", "child": "t_fork1", "reason": "other"})
    );
    assert_eq!(world.run(&fork).json()["child"], "t_fork2");
    world.run(&format!("{fork} --child r")).exits(1).says("taken");

    assert_eq!([send("t_fork1", 1), send("t_fork1", 500)], ["200 replayed", "403 outcome_unknown"]);
    assert_eq!(upstream.hits(), 2);
    world.verdict("t_fork1", 21);
    world.resolve("charge:500", "--occurred").exits(0);
    let verdict = world.verdict("t_fork1", 0);
    assert_eq!([&verdict["goal"], &verdict["progress"]["completed"]], [&json!("pay"), &json!(0)]);

    world.run("start other --goal g --parent t --tenant globex").exits(2).says("another tenant's");
    world.run("record t goal unchecked").exits(0);
    world.run("fork t --reason again --child u").exits(0);
    world.verdict("u", 21);
}

#[test]
fn a_doubt_that_a_child_had_a_hand_in_holds_up_its_parent() {
    let (world, gateway, upstream) = shop("");
    world.run("start child --goal g --parent r").exits(0);
    world.start_runs(&["stranger"]);
    world.run("claim charge charge:500 --run-id child").exits(0);
    gateway.send(&charge(&upstream, 500).in_run("stranger"));
    world.verdict("r", 21);
    world.run("complete r").exits(21);
}
