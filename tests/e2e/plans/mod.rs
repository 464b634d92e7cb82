//! Certified plans: checking, certifying, order, scopes and acceptance.

mod acceptance;
mod certifying;
mod checking;
mod order;
mod release;
mod scopes;

use serde_json::{Value, json};

use crate::harness::*;

/// The command `sh check.sh` passes while the file `work.txt` holds the word `good`.
const COMMANDS: &str = "[plans]\ncommands = ['sh']\n";
const CHECK: &str = "accept = { command = ['sh', 'check.sh'] }";

/// A project with routes for the types `pay`, `ship` and `publish`, and an open run called `r`.
struct Shop {
    upstream: Upstream,
    world: World,
}

impl Shop {
    fn new(config: &str) -> Self {
        Self::with(Upstream::scripted(crate::bounds::as_asked), "", config)
    }

    /// `settings` go on each route.
    fn with(upstream: Upstream, settings: &str, config: &str) -> Self {
        let route = |name: &str| {
            format!(
                "[[routes]]\nhost = '{}'\npath = '/{name}'\naction_type = '{name}'\n{AUTO}\n\
                 key_template = '{{order}}'\nsettle_time = 0\npublishes = {}\n{settings}\n",
                upstream.url(""),
                name == "publish"
            )
        };
        let world = World::new(&(["pay", "ship", "publish"].map(route).concat() + config));
        world.write("check.sh", "echo checking; grep -q good work.txt");
        world.write("work.txt", "good");
        world.start_runs(&["r"]);
        Self { upstream, world }
    }

    /// Writes a plan where it is not among the files that steps are accepted on.
    fn write_plan(&self, steps: &[String]) {
        self.world.write(".continuum/plan.toml", format!("goal = 'Sell'\n{}", steps.concat()));
    }

    fn certify(&self, run: &str, steps: &[String]) -> Ran {
        self.write_plan(steps);
        self.world.run(&format!("plan certify {run} .continuum/plan.toml"))
    }

    fn request(&self, run: &str, action_type: &str, body: Value) -> Call {
        Call::post(&self.upstream.url(&format!("/{action_type}")))
            .json(body.to_string())
            .in_run(run)
    }

    /// A request of the run `r`.
    fn effect(&self, action_type: &str, order: &str) -> Call {
        self.request("r", action_type, json!({"order": order}))
    }

    /// Runs `continuum` as one of [`crate::people::OPERATORS`].
    fn as_operator(&self, name: &str, args: &str) -> Ran {
        crate::people::decide(&self.world, name, args)
    }

    fn status(&self) -> Value {
        self.world.run("plan show r --json").exits(0).json()
    }

    /// Returns the states of the steps of `r`, with spaces between them.
    fn states(&self) -> String {
        crate::bounds::column(&self.status()["steps"], "state").join(" ")
    }
}

fn step(id: &str, fields: &[&str]) -> String {
    format!("[[steps]]\nid = '{id}'\n{}\n", fields.join("\n"))
}

/// A step's `effects`, with one entry.
fn makes(action_type: &str, more: &str) -> String {
    let comma = if more.is_empty() { "" } else { "," };
    format!("effects = [{{ action_type = '{action_type}'{comma} {more} }}]")
}

/// Makes a call of the agent API about the run `r`.
fn call(gateway: &Gateway, name: &str, mut fields: Value) -> Value {
    fields["run_id"] = json!("r");
    let url = format!("http://continuum.internal/v1/{name}");
    gateway.send(&Call::post(&url).json(fields.to_string())).json()
}

/// Asserts that a request is refused with `code`, and that the refusal has `words`.
#[track_caller]
fn assert_refused(gateway: &Gateway, request: &Call, code: &str, words: &str) {
    let response = gateway.send(request);
    assert!(
        response.outcome().ends_with(code) && response.text().contains(words),
        "{}: {}",
        response.outcome(),
        response.text()
    );
}

#[track_caller]
fn assert_sent(gateway: &Gateway, request: &Call) {
    let response = gateway.send(request);
    assert_eq!(response.outcome(), "200 completed", "{}", response.text());
}
