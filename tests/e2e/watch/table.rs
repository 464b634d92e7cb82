//! Healthy and troubled runs of real agent processes, and what the watcher makes of each.

use std::collections::BTreeSet;
use std::sync::Barrier;

use super::*;

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/watched.py");

const HEALTHY: &str = "charges_steadily only_reads talks_with_its_model samples_one_prompt_at_once
    retries_a_throttled_model asks_the_same_between_effects mends_a_declined_charge meets_scattered_declines
    waits_out_a_throttle retries_each_charge_once means_to_repeat crashes_and_carries_on
    replays_its_model_after_crashes reports_its_effects reports_after_all_its_effects reports_its_evidence
    claims_and_then_sends follows_its_certified_plan ticks_off_its_own_steps has_its_telemetry_refused
    spends_half_of_its_cap searches_by_post uses_one_of_its_mcp_tools fixes_its_failing_tests
    performs_its_own_effects leaves_its_input_alone";

/// Each troubled row, with the category that it should get. The rules cannot see the rows that have none.
const TROUBLED: [(&str, &str); 26] = [
    ("retries_a_declined_charge", "repeated_failure"),
    ("has_every_charge_declined", "repeated_failure"),
    ("charges_into_an_outage", "repeated_failure"),
    ("rewords_a_sent_charge", "repeated_failure"),
    ("leaves_out_the_key", "repeated_failure"),
    ("never_claims", "repeated_failure"),
    ("crashes_at_once", "repeated_failure"),
    ("reruns_a_failing_tool", "repeated_failure"),
    ("loops_on_a_replay", "loop"),
    ("loops_on_its_model", "loop"),
    ("loops_on_its_recorded_model", "loop"),
    ("thinks_and_never_acts", "stagnation"),
    ("leaves_its_certified_plan", "plan_drift"),
    ("tries_forbidden_writes", "scope_drift"),
    ("reports_work_never_done", "verification_gap"),
    ("ticks_off_steps_unchecked", "verification_gap"),
    ("nears_its_cap", "cap_running_out"),
    ("overruns_its_cap", "cap_running_out"),
    ("claims_and_never_sends", "forgotten_work"),
    ("stops_halfway_through_its_plan", "forgotten_work"),
    ("forgets_its_own_step", "forgotten_work"),
    ("writes_past_the_routes", "unguarded_write"),
    ("has_its_input_changed", "context_drift"),
    ("loops_in_new_words", ""),
    ("polls_for_ever", ""),
    ("loops_on_its_own_effect", ""),
];

/// One server plays the API, an MCP server, and a model that never says the same twice.
fn services() -> Upstream {
    let samples = Barrier::new(8);
    Upstream::scripted(move |request: &Message, number| {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        if body["together"] == 8 {
            samples.wait();
        }
        let result = json!({"content": [], "tools": [{"name": "lookup"}, {"name": "export"}]});
        let reply =
            json!({"id": body["id"], "text": format!("wording {number}"), "result": result});
        let status = body["status"].as_u64().unwrap_or(200).try_into().unwrap();
        respond_with(status, &["Content-Type: application/json"], reply.to_string().as_bytes())
    })
}

/// Every threshold of `[watch]` and `[revalidate]` has its default.
fn config(services: &Upstream) -> String {
    let host = format!("host = '{}'", services.url(""));
    let route = |name: &str, more: &str| {
        format!(
            "[[routes]]\n{host}\npath = '/{name}'\naction_type = '{name}'\nkey_template = '{{order}}'\n{more}\n"
        )
    };
    let allow = |fields: &str| format!("[[allow]]\n{host}\n{fields}\n");
    [
        "watch = { interval = '20ms' }\nrevalidate = {}\n".into(),
        "[[caps]]\nname = 'refunds'\naction_types = 'refund'\nsum = 'amount'\nmax = 100\nper = 'run'\n".into(),
        route("charge", AUTO),
        route("ship", AUTO),
        route("refund", AUTO),
        route("payout", ""),
        route("state", &format!("{AUTO}\non_duplicate = 'send'")),
        allow("path = '/orders'"),
        allow("path = '/search'\nmethods = 'POST'"),
        allow("prefix = '/legacy'\nmethods = 'POST'"),
        allow("path = '/chat'\nmethods = 'POST'\nrecord = true"),
        allow("path = '/mcp'\ntool = '*'"),
    ]
    .concat()
}

/// Runs one row's agent under `exec`, and returns the categories that its run was given.
fn categories_of(world: &World, services: &Upstream, row: &str, seed: u64) -> BTreeSet<String> {
    if row.ends_with("plan") {
        let effect =
            |name| format!("effects = [{{ action_type = '{name}', key_prefix = '{row}-1' }}]");
        let steps = format!(
            "[[steps]]\nid = 'pay'\n{}\n[[steps]]\nid = 'ship'\nneeds = 'pay'\n{}",
            effect("charge"),
            effect("ship")
        );
        world.write(".continuum/plan.toml", format!("goal = 'Sell'\n{steps}"));
        world.start_runs(&[row]);
        world.run(&format!("plan certify {row} .continuum/plan.toml")).exits(0);
    }
    let durable =
        if row.contains("recorded") || row.contains("replays_its") { "--durable" } else { "" };
    let restarts = if row.contains("crashes") { "--restarts 3" } else { "" };
    let agent = format!("python3 {AGENT} {row} {seed} {}", services.url(""));
    world
        .run(&format!("exec --run-id {row} {durable} {restarts} -- {agent}"))
        .exits((row == "crashes_at_once").into());
    let advice = advice(world, row);
    assert_eq!(advice["watcher"]["fault"], Value::Null);
    assert_ne!(advice["watcher"]["state"], "unwatched");
    column(&advice["advisories"], "category").into_iter().collect()
}

#[test]
#[ignore = "needs Python"]
fn troubled_runs_are_caught_and_no_healthy_run_gets_an_advisory() {
    let seeds = std::env::var("CONTINUUM_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let services = services();
        let world = World::new(&config(&services));
        let (mut false_alarms, mut caught, mut wrong) = (0, 0, Vec::new());
        let healthy: Vec<_> = HEALTHY.split_whitespace().map(|row| (row, "")).collect();
        for (index, (row, expected)) in healthy.iter().chain(&TROUBLED).enumerate() {
            let found = Vec::from_iter(categories_of(&world, &services, row, seed)).join(" ");
            println!("{row:34}{found}");
            *(if index < healthy.len() { &mut false_alarms } else { &mut caught }) +=
                usize::from(!found.is_empty());
            if found != *expected {
                wrong.push(format!("{row}: {found:?}"));
            }
        }
        println!(
            "seed {seed}: {caught} of {} caught, {false_alarms} false alarms in {}",
            TROUBLED.len(),
            healthy.len()
        );
        assert_eq!(wrong, [""; 0]);
        world.run("verify").exits(0);
    }
}
