//! Acceptance by command and by review, repairs, observations, and the publish gate.

use super::*;
use crate::people::OPERATORS;

fn publish_after(need: &str) -> String {
    step("publish", &[&format!("needs = ['{need}']"), &makes("publish", "")])
}

#[test]
fn stale_evidence_reopens_only_its_step_and_no_effect_is_repeated() {
    let shop = Shop::new(COMMANDS);
    shop.world.write("notes.txt", "first");
    let notes = step("notes", &[CHECK, "files = ['notes.txt']"]);
    let pay = step("pay", &["needs = ['notes']", &makes("pay", ""), CHECK, "files = ['work.txt']"]);
    shop.certify("r", &[notes, pay, publish_after("pay")]).exits(0);
    let gateway = shop.world.gateway("");
    let publish = shop.effect("publish", "v1");
    assert_refused(&gateway, &publish, "step_not_ready", "continuum plan accept r notes");
    shop.world.run("plan accept r pay").exits(1).says("waits for the step 'notes'");
    shop.world.run("plan accept r notes").exits(0).says("checking");
    shop.world.run("plan accept r pay").exits(1).says("has completed 0 of 1");
    assert_sent(&gateway, &shop.effect("pay", "1"));
    shop.world.run("plan accept r pay").exits(0);
    shop.world.write("unrelated.txt", "new");
    assert_eq!(shop.states(), "passed passed ready");

    shop.world.write("work.txt", "good, and edited");
    assert_refused(&gateway, &publish, "step_not_ready", "files that have changed since");
    assert_eq!(shop.states(), "passed stale waiting");
    shop.world.run("resume r").exits(10).says("plan accept r pay");
    assert_eq!(gateway.send(&shop.effect("pay", "1")).outcome(), "200 replayed");
    shop.world.run("plan accept r pay").exits(0);
    assert_sent(&gateway, &publish);
    assert_eq!(shop.upstream.hits(), 2);

    shop.world.write("notes.txt", "second");
    shop.world.run("complete r").exits(1).says("the step 'notes' was accepted on files");
    shop.world.write("notes.txt", "first");
    shop.world.run("complete r").exits(0);
    shop.world.run("verify").exits(0);
}

#[test]
fn a_new_a_removed_and_a_renamed_file_are_changes_and_an_ignored_one_is_not() {
    let shop = Shop::new(COMMANDS);
    shop.world.write(".gitignore", "*.log");
    shop.certify("r", &[step("test", &[CHECK])]).exits(0);
    shop.world.run("plan accept r test").exits(0);
    for (change, reverse, state) in [
        ("echo x > new.py", "rm new.py", "stale"),
        ("mv work.txt .continuum", "mv .continuum/work.txt .", "stale"),
        ("mv work.txt other.txt", "mv other.txt work.txt", "stale"),
        ("echo '*' >> .gitignore", "printf '*.log' > .gitignore", "stale"),
        ("mkdir new; echo '*' > new/.gitignore; touch new/a.py", "rm -r new", "stale"),
        ("echo x > test.log; touch work.txt", "true", "passed"),
    ] {
        shop.world.shell(change).exits(0);
        assert_eq!(shop.states(), state, "{change}");
        shop.world.shell(reverse).exits(0);
    }
}

#[test]
fn a_command_that_changes_what_it_checks_gives_no_verdict() {
    let shop = Shop::new(COMMANDS);
    shop.world.write("check.sh", "echo more >> work.txt");
    shop.certify("r", &[step("test", &[CHECK])]).exits(0);
    shop.world.run("plan accept r test").exits(1).says("changed while its command ran");
    assert_eq!(shop.states(), "checking");
}

#[test]
fn after_the_last_repair_a_person_decides() {
    let shop = Shop::new(COMMANDS);
    shop.world.write("work.txt", "bad");
    let test = step("test", &[CHECK, "repairs = 1", &makes("pay", "min = 0, max = 5")]);
    shop.certify("r", &[test, publish_after("test")]).exits(0);
    let gateway = shop.world.gateway("");
    let accept = |flags| shop.world.run(&format!("plan accept r test {flags}"));
    accept("--override").exits(1).says("still has an attempt left");
    accept("").exits(10);
    assert_sent(&gateway, &shop.effect("pay", "1"));
    accept("").exits(21);
    shop.world.write("work.txt", "good");
    assert_ne!(accept("").says("a person must decide").code, 0);
    shop.world.run("plan accept r --follow").exits(21);
    shop.world.run("resume r").exits(21).says("no repair left");
    for action_type in ["pay", "publish"] {
        assert_refused(&gateway, &shop.effect(action_type, "2"), "step_not_ready", "for a person");
    }

    shop.world.write("work.txt", "bad");
    accept("--retry").exits(0);
    accept("").exits(21);
    accept("--override --note flaky").exits(0);
    assert_sent(&gateway, &shop.effect("publish", "2"));
    let exported = shop.world.run("plan export r").exits(0).json();
    assert_eq!(
        crate::bounds::column(&exported["evidence"], "policyVerdict"),
        ["failed", "failed", "retry", "failed", "passed"]
    );
    assert_eq!(exported["evidence"][4]["note"], "flaky");
    shop.world.run("verify").exits(0);
}

#[test]
fn a_command_that_hangs_fails_and_sees_no_secret() {
    let shop = Shop::new(&format!("{COMMANDS}timeout = '2s'\n{OPERATORS}"));
    shop.world.write("check.sh", "env; echo listed; exec sleep 600");
    shop.write_plan(&[step("test", &[CHECK])]);
    shop.as_operator("bob", "plan certify r .continuum/plan.toml").exits(0);
    let ran = shop.as_operator("bob", "plan accept r test").exits(21).says("listed");
    assert!(!ran.stderr.contains("bob-token"), "{}", ran.stderr);
}

#[test]
fn a_review_needs_its_role_and_publishing_then_needs_its_approvals() {
    let config = format!("{OPERATORS}[approvals]\nhigh = ['project_lead']\nhold = 0");
    let shop = Shop::with(Upstream::start(), "risk = 'high'", &config);
    let review = step("review", &["accept = { review = 'release_manager' }", "repairs = 1"]);
    shop.write_plan(&[review, publish_after("review")]);
    assert_ne!(shop.as_operator("cy", "plan certify r .continuum/plan.toml").code, 0);
    shop.as_operator("bob", "plan certify r .continuum/plan.toml").exits(0);
    let gateway = shop.world.gateway("");
    let publish = shop.effect("publish", "v1");
    assert_refused(&gateway, &publish, "step_not_ready", "a review by release_manager");
    shop.as_operator("bob", "plan accept r review").exits(1).says("has none of the roles");
    shop.as_operator("cy", "plan reject r review --note typo").exits(0);
    shop.as_operator("cy", "plan accept r review").exits(0);
    assert_eq!(gateway.send(&publish).outcome(), "403 approval_required");

    // An approval does not outlast the evidence that the publishing rests on.
    let approval = shop.world.run("approvals --json").json()["approvals"][0]["approval_id"].clone();
    shop.as_operator("dee", &format!("approve {}", approval.as_str().unwrap())).exits(0);
    shop.world.write("work.txt", "edited");
    assert_refused(&gateway, &publish, "step_not_ready", "changed since");
    shop.world.write("work.txt", "good");
    assert_sent(&gateway, &publish);

    let exported = shop.world.run("plan export r").exits(0).json();
    let gate = &exported["publish_gates"][0];
    assert_eq!(
        [&gate["entityId"], &gate["approvedBy"], &gate["finalDecision"]],
        [&exported["acceptances"][0]["id"], &json!(["dee"]), &json!("approved")]
    );
    assert_eq!(exported["tasks"][1]["intentId"], exported["intent"]["id"]);
    assert_eq!(crate::bounds::column(&exported["evidence"], "actor"), ["cy", "cy"]);
    shop.world.run("verify").exits(0);
}

#[test]
fn a_high_risk_step_waits_for_two_checks_that_agree_or_for_a_person() {
    let shop = Shop::new(&format!("{COMMANDS}{OPERATORS}[approvals]\nhigh = ['project_lead']"));
    shop.world.write("first.sh", "echo $CONTINUUM_OBSERVATION | grep -q 'is 10'");
    shop.world.write("second.sh", "echo $CONTINUUM_OBSERVATION | grep -q EUR");
    let checks = "observation = { id = 'balance', checks = ['sh first.sh', 'sh second.sh'] }";
    shop.write_plan(&[step("pay", &[&makes("pay", "max = 5"), "risk = 'high'", checks])]);
    shop.as_operator("bob", "plan certify r .continuum/plan.toml").exits(0);
    let gateway = shop.world.gateway("");
    let observe = |summary: &str| {
        let facts = json!([{"type": "evidence", "id": "balance", "summary": summary}]);
        assert_eq!(call(&gateway, "record", json!({"facts": facts}))["recorded"], 1);
    };
    let waits = |order, words| {
        assert_refused(&gateway, &shop.effect("pay", order), "step_not_ready", words)
    };
    waits("1", "needs the evidence 'balance'");
    observe("The balance is 10 EUR");
    waits("1", "waits for the checks");
    shop.as_operator("cy", "plan accept r pay").exits(0).says("verified");
    assert_sent(&gateway, &shop.effect("pay", "1"));

    observe("The balance is 10 USD");
    waits("2", "waits for the checks");
    shop.as_operator("cy", "plan accept r pay").exits(21).says("contested");
    waits("2", "waits for a person to review");
    shop.as_operator("cy", "plan accept r pay --observation").exits(1).says("none of the roles");
    shop.as_operator("bob", "plan accept r pay --observation").exits(0);
    assert_sent(&gateway, &shop.effect("pay", "2"));

    shop.as_operator("bob", "plan reject r pay --observation").exits(0);
    shop.world.run("start child --goal g --parent r").exits(0);
    shop.world.run("record child evidence balance summary=reworded").exits(0);
    assert_eq!(shop.status()["steps"][0]["observation"]["summary"], "reworded");
    waits("3", "waits for a person to review");
    assert_eq!(shop.upstream.hits(), 2);
    shop.world.run("verify").exits(0);
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_command_runs_with_no_network_and_no_sight_of_the_ledger() {
    let shop = Shop::new(COMMANDS);
    let script =
        format!("! curl -s {} && ! test -e .continuum/gateway.toml", shop.upstream.url("/pay"));
    shop.world.write("check.sh", script);
    shop.certify("r", &[step("test", &[CHECK])]).exits(0);
    let verdict = shop.world.run("plan accept r test --json").exits(0).json();
    assert_eq!(verdict["verdict"]["evidence"]["commands"][0]["isolated"], true);
    assert_eq!(shop.upstream.hits(), 0);
}
