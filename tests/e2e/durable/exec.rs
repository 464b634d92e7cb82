//! The flags of `exec`: `--durable` and `--restarts`.

use std::io::{BufRead, BufReader};

use super::*;
use crate::exec::exec;

impl Launch {
    /// Makes the command fail, and waits for `exec` to start it again.
    fn restart(&mut self) {
        self.begin_exit(1);
        let mut proxy = String::new();
        BufReader::new(self.process.0.stdout.as_mut().unwrap()).read_line(&mut proxy).unwrap();
        self.address = proxy.trim().trim_start_matches("http://").parse().unwrap();
    }
}

#[test]
fn durable_needs_a_named_run_a_recording_rule_and_an_open_run() {
    let lab = Lab::new("");
    lab.world.run("exec --durable -- true").exits(2).says("--run-id");
    lab.world.run("exec --durable --run-id r -- true").exits(0);
    lab.world.run("complete r").exits(0);
    lab.world.run("exec --durable --run-id r -- true").exits(1).says("name a new run");
    lab.world.run("exec --run-id r -- true").exits(0);
    World::new("").run("exec --durable --run-id r -- true").exits(2).says("--preset openai");
}

#[test]
fn restarts_follow_failures_up_to_their_number() {
    let world = World::new("");
    let fails_twice = "echo >> starts; test $(wc -l < starts) -gt 2";
    let ran = Ran::of(&mut exec(&world, "--restarts 5", fails_twice)).exits(0);
    ran.says("exited 1; restart 1 of 5 in 500ms").says("restart 2 of 5 in 1s");
    assert_eq!(world.read("starts").len(), 3);

    Ran::of(&mut exec(&world, "--restarts 1", "echo >> kills; kill -9 $$")).exits(137);
    assert_eq!(world.read("kills").len(), 2);
    assert!(
        !world.run("exec --restarts 3 -- no-such-program").exits(127).stderr.contains("restart")
    );
    assert_eq!(world.events("LAUNCH_ENDED").len(), 6);
}

#[test]
fn a_signal_to_exec_ends_the_restarts() {
    let lab = Lab::new("");
    let mut launch = lab.launch("--restarts 50");
    launch.process.signal("TERM");
    assert!(!launch.process.finish().exits(143).stderr.contains("restart"));
}

#[test]
fn restarts_stop_when_the_run_needs_a_person() {
    let failing = Upstream::scripted(|_: &Message, _| respond(500, "{}"));
    let lab = Lab::with(Upstream::scripted(rewording), failing, "", "");
    let launch = lab.launch("--restarts 5");
    launch.send(&lab.email("ada", "a"));
    launch.exit(1).says("is not restarted: the outcome of action_");

    let lab = Lab::new("");
    let mut launch = lab.launch("--durable --restarts 5");
    launch.send(&lab.email("ada", "a"));
    launch.restart();
    assert_eq!(launch.send(&lab.email("ada", "b")).outcome(), "403 possible_repeat");
    launch.exit(1).says("1 possible repeat not sent").says("is held as a possible repeat");

    let launch = lab.launch("--restarts 5");
    lab.world.run("freeze r").exits(0);
    launch.exit(1).says("is not restarted: the run or its agent is frozen");
}

#[test]
fn a_reply_that_keeps_crashing_the_agent_is_dropped_and_those_behind_an_effect_are_not() {
    let lab = Lab::new("");
    let calls = [lab.ask("plan"), lab.email("ada", "a"), lab.ask("next")];
    let mut launch = lab.launch("--durable --restarts 2");
    let mut outcomes = Vec::new();
    for number in 1..=3 {
        outcomes.push(calls.each_ref().map(|call| launch.send(call).outcome()).join(", "));
        if number < 3 {
            launch.restart();
        }
    }
    let (crashed_again, asked_again) =
        ("200 replayed, 200 replayed, 200 replayed", "200 replayed, 200 replayed, 200");
    assert_eq!(outcomes, ["200, 200 completed, 200", crashed_again, asked_again]);
    launch.exit(0).says("made no progress");
    assert_eq!([lab.model.hits(), lab.api.hits()], [3, 1]);
}

#[test]
fn a_newer_launch_supersedes_one_that_still_runs() {
    let lab = Lab::new("");
    let old = lab.launch("--durable --restarts 5");
    old.send(&lab.email("ada", "a"));
    let new = lab.launch("--durable");
    assert_eq!(old.send(&lab.email("bob", "b")).outcome(), "403 launch_superseded");
    assert_eq!(old.send(&lab.email("ada", "a")).outcome(), "200 replayed");
    assert_eq!(old.send(&lab.ask("plan")).outcome(), "200");
    let begin = Call::post("http://continuum.internal/v1/launch");
    assert_eq!(new.send(&begin).outcome(), "400 bad_request");
    old.exit(1).says("is not restarted: a newer launch");
    assert_eq!((lab.api.hits(), listed(&lab.world, "recordings r").len()), (1, 0));
}
