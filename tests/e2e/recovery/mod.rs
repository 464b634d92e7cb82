//! `continuum resume RUN && ./agent` never starts an agent on stale state or an effect in doubt.

mod family;
mod faults;
mod modes;
mod recording;
mod rewind;
mod staleness;
mod worker;

use serde_json::Value;

use crate::harness::*;

/// A world with the run `r`.
fn started() -> World {
    let world = World::empty();
    world.start_runs(&["r"]);
    world
}

impl World {
    /// Records facts that need no review. A line is `KIND ID FIELD=VALUE...`.
    #[track_caller]
    pub fn know(&self, run: &str, lines: &str) {
        for line in lines.lines() {
            self.run(&format!("record {run} --origin deterministic {line}")).exits(0);
        }
    }

    #[track_caller]
    pub fn verdict(&self, args: &str, code: i32) -> Value {
        self.run(&format!("resume --json {args}")).exits(code).json()
    }

    /// Runs a verdict's steps as they are printed, from another directory.
    #[track_caller]
    fn follow(&self, verdict: &Value) {
        let steps = verdict["human_steps"].as_array().unwrap();
        assert!(!steps.is_empty(), "{verdict}");
        for step in steps {
            let ran = self
                .shell(&format!("mkdir -p elsewhere; cd elsewhere; {}", step.as_str().unwrap()));
            assert!(!(1..10).contains(&ran.code) && ran.code < 100, "{step}: {}", ran.stderr);
        }
    }
}

/// A gateway whose upstream answers order 500 with 500 and order 402 with 402.
fn shop(settings: &str) -> (World, Gateway, Upstream) {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["order"].as_u64() {
            Some(status @ (402 | 500)) => respond(status as u16, ""),
            _ => Upstream::receipt(request, number),
        });
    let (world, gateway) = guarding(&upstream, settings);
    world.start_runs(&["r"]);
    (world, gateway, upstream)
}
