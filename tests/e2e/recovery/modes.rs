//! The seven modes, the ledger's part in them, and the contract.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{shop, started};
use crate::harness::*;

#[test]
fn each_mode_has_its_exit_code_and_the_most_severe_wins() {
    let world = started();
    let rising = [
        ("latency_anomaly", "resume", "safe_to_resume", 0),
        ("silent_abort", "repair_and_resume", "requires_repair", 10),
        ("loop", "replan", "requires_revalidation", 11),
        ("error_cascade", "wait", "requires_revalidation", 20),
        ("governance_decay", "request_human", "requires_human", 21),
        ("meltdown", "rollback", "blocked", 30),
        ("side_effect_duplicate", "abort", "unsafe", 31),
    ];
    for (trigger, mode, status, code) in rising {
        world.run(&format!("record r risk {trigger}")).exits(0);
        let verdict = world.verdict("r", code);
        assert_eq!([&verdict["mode"], &verdict["contract"]["recovery_status"]], [mode, status]);
        assert_eq!(verdict["safe"], code == 0);
        assert_eq!(verdict["next_allowed_action"].is_null(), code == 0 || code >= 30);
        world.run("validate r").exits(code);
        world.run("show-contract r").exits(code);
    }
    world.run("record r risk silent_abort").exits(0);
    world.run("confirm r").exits(31);
    assert_eq!(world.run("health r --json").exits(0).json()["healthy"], false);
    world.run("confirm r --scope risks").exits(0);
}

#[test]
fn a_new_plan_answers_a_loop_and_a_rewind_answers_a_meltdown() {
    let world = started();
    world.know("r", "work\nstep s1\nrisk loop");
    world.run("record r step s1").exits(0);
    world.verdict("r", 11);
    world.know("r", "step s2");
    world.verdict("r", 0);
    world.run("rewind r --to v0").exits(0);
    world.verdict("r", 11);
    world.know("r", "step s2");

    world.know("r", "work count=5\nrisk meltdown\nwork count=100");
    let latest = world.run("status r --json").json()["version"].clone();
    world.run(&format!("rewind r --to v{latest}")).exits(0);
    world.follow(&world.verdict("r", 30));
    assert_eq!(world.verdict("r", 0)["progress"]["completed"], 1);

    world.know("r", "risk side_effect_duplicate");
    world.run("rewind r --to v0").exits(0);
    world.follow(&world.verdict("r", 31));
    assert_eq!(world.run("status r --json").json()["status"], "aborted");
}

#[test]
fn a_risk_policy_adds_triggers_and_cannot_soften_one() {
    let world = started();
    world.know("r", "risk Odd-Thing");
    world.run("resume r").exits(21).says("risk-policy.json does not name");
    world.write(".continuum/risk-policy.json", r#"{"odd_thing": "Annotate", "loop": "abort"}"#);
    world.run("resume r").exits(0).says("odd_thing");
    world.know("r", "risk loop");
    world.verdict("r", 31);
    world.write(".continuum/risk-policy.json", r#"{"loop": "annotate"}"#);
    world.run("resume r").exits(1).says("risk-policy.json:1:10").says("only be made stricter");
}

#[test]
fn a_silent_run_waits_until_someone_says_that_it_is_not_still_at_work() {
    let world = started();
    world.write(".continuum/liveness.json", r#"{"max_silence_seconds": 0.001}"#);
    let verdict = world.verdict("r --repair", 20);
    assert_eq!(verdict["contract"]["liveness"]["breached"], true);

    world.write(".continuum/liveness.json", r#"{"phase_scopes": {"otherwise": "3s"}}"#);
    wait_until("it has been silent for too long", || world.run("resume r --repair").code == 20);
    world.run("compact r").exits(0);
    world.verdict("r", 20);
    let age = || world.run("health r --json").json()["liveness"]["last_append_age"].as_u64();
    world.follow(&verdict);
    assert!(age() < Some(3));
}

#[test]
fn what_the_gateway_saw_is_trusted_and_the_contract_tells_the_retry() {
    let (world, gateway, upstream) = shop("");
    for order in [1, 2, 402] {
        world.run(&format!("claim charge charge:{order}")).exits(0);
    }
    [1, 402].iter().for_each(|order| drop(gateway.send(&charge(&upstream, *order))));
    let contract = world.run("show-contract r").exits(0).json();
    assert_eq!(contract["unsent_claims"].as_array().unwrap().len(), 1);
    assert_eq!(contract["unsent_claims"][0]["key"], "charge:2");
    assert_eq!(
        contract["informed_retry"]["avoid"],
        json!([
            "charge 'charge:402' was not performed, and has used 1 attempt: the upstream answered 402"
        ])
    );

    world.run("claim charge charge:500").exits(0);
    gateway.send(&charge(&upstream, 500));
    world.verdict("r --tolerate-unknown", 20);
    let verdict = world.verdict("r --repair", 21);
    // No step gives a verdict by itself.
    world.follow(&verdict);
    world.run("confirm r --scope goal progress facts risks").exits(21).says("--not-occurred");
    world.resolve("charge:500", "--occurred").exits(0);
    let retry = world.verdict("r", 0)["informed_retry"].clone();
    assert_eq!(
        [&retry["attempts"], &retry["last_attempt_steps"]],
        [&json!(1), &verdict["repairs"]]
    );
    assert_eq!(retry["settled_effects"][0]["key"], "charge:500");
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn an_effect_in_flight_is_waited_for_and_one_that_the_agent_performs_is_in_doubt() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, AUTO);
    world.start_runs(&["r"]);
    let mut call = gateway.begin(&charge(&upstream, 1));
    upstream.wait_for(1);
    world.verdict("", 20);
    world.run("complete r").exits(20);
    gate.open();
    call.read();
    world.verdict("", 0);

    world.run("claim mail m1").exits(0);
    let step = world.verdict("r", 21)["human_steps"][0].clone();
    world.shell(step.as_str().unwrap()).says("--not-occurred");
    world.resolve("m1", "--occurred").exits(0);
    world.run("authority consume token").exits(0);
    world.follow(&world.verdict("r", 21));
    world.verdict("r", 0);
}

#[test]
fn the_seal_covers_the_contract_and_not_the_time() {
    let world = started();
    world.know("r", "evidence e\napproval a");
    let seal = |mut contract: Value| {
        let fields = contract.as_object_mut().unwrap();
        ["created_at", "integrity_hash", "contract_version"]
            .iter()
            .for_each(|it| drop(fields.remove(*it)));
        fields["liveness"].as_object_mut().unwrap().remove("last_append_age");
        contract.sort_all_objects();
        hex::encode(Sha256::digest(contract.to_string()))
    };
    let contract = world.run("show-contract r").exits(21).json();
    assert_eq!(contract["integrity_hash"], seal(contract.clone()));
    assert_eq!(world.verdict("r", 21)["contract"]["integrity_hash"], contract["integrity_hash"]);
    world.know("r", "approval a status=granted");
    assert_ne!(world.verdict("r", 0)["contract"]["integrity_hash"], contract["integrity_hash"]);
}

#[test]
fn steps_lead_to_the_ledger_that_was_named() {
    let world = World::on_file();
    world.shell(r#"continuum start r --goal g --db "$PWD/my ledger"; continuum record r work --db 'my ledger'"#).exits(0);
    world.follow(
        &world.shell(r#"continuum resume r --json --db "$PWD/my ledger""#).exits(21).json(),
    );
    world.shell("continuum resume r --db 'my ledger'").exits(0);
}
