//! A real worker is killed in the middle of a guarded call, and its work is brought to an end.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::harness::*;

const WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/worker.py");

#[test]
#[ignore = "needs Python"]
fn a_worker_killed_at_document_399_of_1000_repeats_no_document_and_no_effect() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::scripted(move |request: &Message, number| {
        if request.start_line.starts_with("GET") {
            return respond(200, r#"{"id": "ch_399"}"#);
        }
        if request.json()["order"] == 399 {
            held.wait();
        }
        Upstream::receipt(request, number)
    });
    let probe = format!(
        "probe = {{ url = '{}', occurred_when = {{ field = 'id', exists = true }} }}",
        upstream.url("/find/{key}")
    );
    let world = World::new(&charge_route(&upstream, &format!("{AUTO}\n{probe}")));
    world.start_runs(&["r"]);
    let work = |tariff: &str| {
        format!(
            "continuum exec --run-id r -- python3 {WORKER} r {} {tariff}",
            upstream.url("/v1/charges")
        )
    };
    let today = |tariff: &str| format!("r --env documents=v1 --env tariff={tariff}");

    let first =
        Process(world.program("sh").args(["-c", &work("v1")]).process_group(0).spawn().unwrap());
    (1..=399).for_each(|hits| upstream.wait_for(hits));
    world.shell(&format!("kill -KILL -{}", first.0.id())).exits(0);
    wait_until("the gateway is known to be dead", || {
        world.run(&format!("resume {}", today("v1"))).code != 20
    });
    gate.open();

    let verdict = world.verdict(&today("v1"), 21);
    assert_eq!(
        [&verdict["progress"]["completed"], &verdict["human_steps"]],
        [&json!(398), &json!(["continuum reconcile r"])]
    );
    world.run("complete r").exits(21);
    world.follow(&verdict);
    world.verdict(&today("v1"), 0);

    let contract = world.verdict(&today("v2"), 10)["contract"].clone();
    assert_eq!(
        contract["invalidated"],
        json!([
            "external_dependency:tariff (conflicted)",
            "evidence:price (stale)",
            "finding:fee (stale)",
            "decision:bill (stale)",
            "plan:billing (stale)"
        ])
    );
    assert!(contract["verified"].as_array().unwrap().contains(&json!("evidence:batch-300")));

    world.shell(&work("v2")).exits(0);
    assert_eq!(world.verdict(&today("v2"), 0)["progress"]["completed"], 1000);
    world.run("complete r").exits(0);
    let charges = upstream.seen().into_iter().filter(|it| it.start_line.starts_with("POST"));
    let all = Vec::from_iter((1..=1000).map(|it| it.to_string()));
    assert_eq!(Vec::from_iter(charges.map(|it| it.json()["order"].to_string())), all);
    assert_eq!(Vec::from_iter(world.read("done.txt").lines()), all);
}
