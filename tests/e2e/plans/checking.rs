//! `plan check`, the schema, and drafts.

use super::*;

#[test]
fn every_fault_is_reported_at_once_with_its_step_and_line() {
    let shop = Shop::with(Upstream::start(), "capability = 'spend'", "");
    shop.write_plan(&[
        step("a", &["needs = ['b']"]),
        step("b", &["needs = ['a']"]),
        step("c", &["needs = ['nowhere']"]),
        step("c", &[&makes("pya", "")]),
        step("d", &[&makes("pay", "")]),
        step("e", &["accept = { command = ['pytest', '-p', 'evil'] }"]),
        step("f", &["repairs = 3"]),
        step("g", &["accept = { review = 'lead' }"]),
        step("h", &["nedes = ['a']"]),
    ]);
    let checked = shop.world.run("plan check .continuum/plan.toml --run-id r --json").exits(1);
    let faults = checked.json()["faults"].as_array().unwrap().clone();
    let expected = [
        (4, "'a', the needs go round in a circle: a needs b needs a"),
        (10, "'c', `needs` has 'nowhere'"),
        (12, "'c', an earlier step has this id"),
        (13, "'c', no rule has the action type 'pya'"),
        (16, "'d', the capability spend is needed"),
        (19, "'e', the command `pytest -p evil` is not allowed"),
        (22, "'f', `repairs` must be from 0 to 2"),
        (25, "'g', no operator has the role lead"),
        (28, "nedes"),
    ];
    assert_eq!(faults.len(), expected.len(), "{faults:#?}");
    for (fault, (line, cause)) in faults.iter().zip(expected) {
        assert!(
            fault["line"] == line && fault["cause"].as_str().unwrap().contains(cause),
            "{fault}"
        );
    }
    shop.world.run("plan certify r .continuum/plan.toml").exits(1).says("plan.toml:13");
    assert!(shop.world.events("PLAN_PROPOSED").is_empty());
}

#[test]
fn a_plan_has_one_hash_however_it_is_written() {
    let shop = Shop::new("");
    let hash = |name: &str, text: &str| {
        shop.world.write(name, text);
        shop.world.run(&format!("plan check {name} --json")).exits(0).json()["digest"].clone()
    };
    let toml = format!("goal = 'Sell'\n{}", step("a", &[&makes("pay", "count = 1")]));
    let json = r#"{"steps": [{"effects": [{"action_type": "pay"}], "id": "a"}], "goal": "Sell"}"#;
    let first = hash("a.toml", &toml);
    assert_eq!(hash("b.toml", &format!("\u{feff}# A note\n{toml}").replace('\n', "\r\n")), first);
    assert_eq!(hash("c.json", json), first);
    assert_ne!(hash("d.toml", &toml.replace("count = 1", "count = 2")), first);
}

#[test]
fn a_plan_that_is_too_large_or_too_deep_is_refused() {
    let shop = Shop::new("");
    let steps: Vec<_> = (0..1001).map(|number| step(&format!("s{number}"), &[])).collect();
    shop.certify("r", &steps).exits(1).says("has 1001 steps, and can have 1000");
    shop.certify("r", &steps[1..]).exits(0);
    shop.world.write("deep.json", format!(r#"{{"steps": {}"#, "[".repeat(100_000)));
    shop.world.run("plan check deep.json").exits(1).says("deep.json:1");
    shop.world.write("large.toml", "#".repeat(2 << 20));
    assert_ne!(shop.world.run("plan check large.toml").says("large.toml").code, 0);

    let gateway = shop.world.gateway("");
    let nested = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let body = format!(r#"{{"run_id": "r", "goal": "g", "steps": [{{"id": {nested}}}]}}"#);
    let reply = gateway.send(&Call::post("http://continuum.internal/v1/propose_plan").json(body));
    assert_ne!(reply.json()["proposed"], true);
    assert_eq!(call(&gateway, "plan_status", json!({}))["plan"]["version"], 1);
}

#[test]
#[ignore = "needs curl"]
fn a_dry_run_drafts_a_plan_that_the_same_agent_then_fits() {
    let shop = Shop::with(Upstream::start(), "example = { json = {} }", "");
    let agent = |effects: &str| {
        let url = shop.upstream.url("");
        shop.world.write(
            "agent.sh",
            format!(
                "for effect in {effects}; do \
                 curl -fsS --json \"{{\\\"order\\\": \\\"${{effect#*=}}\\\"}}\" {url}/${{effect%=*}}; done"
            ),
        );
    };
    agent("pay=dec:1 pay=dec:2 pay=dec:2 ship=1 publish=v1");
    let draft = "exec --run-id r --dry-run --draft-plan plan.toml -- sh -e agent.sh";
    shop.world.run(draft).exits(0).says("drafted plan.toml");
    shop.world.run(draft).exits(2).says("exists already");
    assert_eq!(shop.upstream.hits(), 0);
    shop.world.run("plan certify r plan.toml").exits(0).says("waits for no acceptance");
    shop.world.run("exec --run-id r -- sh -e agent.sh").exits(0);
    assert_eq!((shop.upstream.hits(), shop.states().as_str()), (4, "passed passed passed"));
    agent("pay=dec:3");
    assert_ne!(shop.world.run("exec --run-id r -- sh -e agent.sh").code, 0);
    assert_eq!(shop.upstream.hits(), 4);
}
