//! Who puts a plan in force, and what becomes of one that is edited or superseded.

use super::*;
use crate::people::OPERATORS;

const CERTIFY: &str = "plan certify r .continuum/plan.toml";

#[test]
fn a_plan_needs_a_different_person_for_each_role_and_an_edit_starts_again() {
    let shop = Shop::new(OPERATORS);
    shop.world.run("start job --goal g --capability publish_release,install_deps").exits(0);
    let certify = |name| shop.as_operator(name, "plan certify job .continuum/plan.toml");
    let plan = |count: &str| {
        let capabilities = "capabilities = ['publish_release', 'install_deps']";
        shop.write_plan(&[step("a", &[&makes("publish", count), capabilities])]);
    };
    let gateway = shop.world.gateway("");
    let publish = shop.request("job", "publish", json!({"order": 1}));

    plan("count = 1");
    shop.world.run("plan check .continuum/plan.toml").exits(0).says("security_reviewer");
    assert_ne!(shop.world.run("plan certify job .continuum/plan.toml").code, 0);
    certify("ada").exits(21);
    assert_ne!(certify("ada").code, 0);
    certify("cy").exits(21);
    plan("count = 2");
    certify("bob").exits(21).says("release_manager");
    assert_refused(&gateway, &publish, "403 not_in_plan", "has no certified plan");
    certify("cy").exits(21).says("security_reviewer");
    certify("ada").exits(0).says("version 1");
    certify("ada").exits(0).says("already");
    assert_sent(&gateway, &publish);
    shop.world.run("verify").exits(0);
}

#[test]
fn what_was_added_to_a_plan_after_its_certification_is_not_sent() {
    let shop = Shop::new("");
    let (pay, ship) = (step("pay", &[&makes("pay", "")]), step("ship", &[&makes("ship", "")]));
    shop.certify("r", std::slice::from_ref(&pay)).exits(0);
    shop.write_plan(&[pay, ship]);
    let gateway = shop.world.gateway("");
    let steps = json!([{"id": "ship", "effects": [{"action_type": "ship"}]}]);
    let proposed = call(&gateway, "propose_plan", json!({"goal": "More", "steps": steps}));
    assert_eq!([&proposed["proposed"], &proposed["certified"]], [true, false]);
    assert_refused(&gateway, &shop.effect("ship", "1"), "403 not_in_plan", "no step has it");
    assert_eq!(shop.upstream.hits(), 0);
}

#[test]
fn an_operator_certifies_only_the_proposal_that_they_read() {
    let shop = Shop::new("");
    let gateway = shop.world.gateway("");
    let propose = |effect: Value| {
        let steps = json!([{"id": "a", "effects": [effect]}]);
        call(&gateway, "propose_plan", json!({"goal": "Sell \u{1b}[2J", "steps": steps}))
    };
    let certify = |proposed: &Value| {
        shop.world
            .run(&format!("plan certify r --proposal {}", proposed["digest"].as_str().unwrap()))
    };
    let faulty = propose(json!({"action_type": "pya", "count": 0}));
    assert_eq!(
        (&faulty["proposed"], faulty["faults"].as_array().unwrap().len()),
        (&json!(false), 2)
    );

    let modest = propose(json!({"action_type": "pay"}));
    let shown = shop.world.run("plan show r").exits(0).says(modest["digest"].as_str().unwrap());
    assert!(!shown.stdout.contains('\u{1b}'));
    let greedy = propose(json!({"action_type": "pay", "max": 100}));
    certify(&modest).exits(1).says("no proposal with this hash");
    certify(&greedy).exits(0);
    assert!(!shop.world.run("plan show r").exits(0).stdout.contains('\u{1b}'));
    assert_eq!(call(&gateway, "plan_status", json!({}))["ready"], json!(["a"]));
    assert_eq!(propose(json!({"action_type": "pay", "max": 100}))["certified"], true);
}

#[test]
fn an_agent_cannot_certify_from_its_shell() {
    for (config, refusal) in [("", "only an operator"), (OPERATORS, "say who you are")] {
        let shop = Shop::new(config);
        shop.write_plan(&[step("a", &[&makes("publish", "")])]);
        let mut agent = shop.world.command(&format!("exec --run-id r -- continuum {CERTIFY}"));
        let ran = Ran::of(agent.env("CONTINUUM_OPERATOR_TOKEN", "ada-token-0123456789"));
        assert_ne!(ran.says(refusal).code, 0);
        assert!(shop.world.events("PLAN_CERTIFIED").is_empty());
    }
}

#[test]
fn a_signature_is_checked_against_a_trusted_key() {
    let shop = Shop::new("");
    let show = |key| shop.world.run(&format!("plan show r --trusted-key {key}.pem.pub"));
    for key in ["ours", "other"] {
        shop.world.run(&format!("attest-keygen --out {key}.pem")).exits(0);
    }
    shop.write_plan(&[step("a", &[])]);
    shop.world.run(&format!("{CERTIFY} --key ours.pem")).exits(0);
    show("ours").exits(0);
    show("other").exits(3);
    shop.certify("r", &[step("b", &[])]).exits(0);
    show("ours").exits(3);
}

#[test]
fn a_new_plan_counts_what_was_done_and_keeps_an_unchanged_acceptance() {
    let shop = Shop::new(COMMANDS);
    let gateway = shop.world.gateway("");
    assert_sent(&gateway, &shop.effect("pay", "1"));
    let pay = step("pay", &[&makes("pay", "count = 2"), CHECK]);
    shop.certify("r", std::slice::from_ref(&pay)).exits(0).says("counts 1 earlier effect");
    assert_sent(&gateway, &shop.effect("pay", "2"));
    shop.world.run("plan accept r pay").exits(0);

    let ship = step("ship", &["needs = ['pay']", &makes("ship", "")]);
    shop.certify("r", &[pay, ship]).exits(0).says("version 2, and counts 2 earlier effects");
    assert_eq!(shop.states(), "passed ready");
    assert_refused(&gateway, &shop.effect("pay", "3"), "403 not_in_plan", "all such effects");
    assert_eq!(gateway.send(&shop.effect("pay", "1")).outcome(), "200 replayed");
    assert_sent(&gateway, &shop.effect("ship", "1"));
    assert_eq!(shop.upstream.hits(), 3);
    shop.world.run("verify").exits(0);
}

#[test]
fn a_new_plan_forgets_no_write_to_a_key_and_reopens_no_step() {
    let shop = Shop::with(Upstream::start(), "on_duplicate = 'send'", "");
    let mut steps = vec![
        step("close", &[&makes("pay", "max = 5")]),
        step("ship", &["needs = ['close']", &makes("ship", "count = 2")]),
    ];
    shop.certify("r", &steps).exits(0);
    let gateway = shop.world.gateway("");
    let write =
        |action_type, state| shop.request("r", action_type, json!({"order": 1, "state": state}));
    for (action_type, state) in [("pay", 1), ("ship", 1), ("ship", 2), ("ship", 2)] {
        assert_sent(&gateway, &write(action_type, state));
    }
    for extra in ["y", "z"] {
        steps.insert(0, step(extra, &[]));
        shop.certify("r", &steps).exits(0).says("counts 3 earlier effects");
        assert_refused(&gateway, &write("ship", 3), "403 not_in_plan", "all such effects");
        assert_refused(&gateway, &write("pay", 2), "403 not_in_plan", "a step after 'close'");
    }
    assert_eq!(shop.status()["passed"], true);
    shop.world.run("resolve ship 1 --compensated").exits(0);
    assert_eq!(shop.status()["passed"], false);
    shop.world.run("verify").exits(0);
}

#[test]
fn a_new_plan_needs_the_roles_of_the_one_that_it_replaces() {
    let shop = Shop::new(&format!("{OPERATORS}[approvals]\nhigh = ['project_lead']"));
    shop.write_plan(&[step("careful", &["risk = 'high'"])]);
    shop.as_operator("bob", CERTIFY).exits(0);
    shop.world.run("start child --goal g --parent r").exits(0);
    shop.write_plan(&[step("careless", &[])]);
    for command in [CERTIFY, "plan certify child .continuum/plan.toml"] {
        shop.as_operator("cy", command).exits(1).says("project_lead");
    }
    shop.as_operator("dee", CERTIFY).exits(0).says("version 2");
}

#[test]
fn a_new_plan_cannot_drop_an_effect_that_is_in_doubt() {
    let shop = Shop::new("");
    shop.certify("r", &[step("pay", &[&makes("pay", "")])]).exits(0);
    let lost = shop.request("r", "pay", json!({"order": "1", "status": 500}));
    assert_eq!(shop.world.gateway("").send(&lost).outcome(), "500 unknown");
    shop.certify("r", &[step("renamed", &[&makes("pay", "")])]).exits(0);
    shop.certify("r", &[step("other", &[])]).exits(21).says("the step 'renamed' has an effect");
    shop.world.resolve("1", "--occurred").exits(0);
    shop.world.run(CERTIFY).exits(0).says("version 3");
    shop.world.run("verify").exits(0);
}
