//! Giving advice to the agent.

use super::*;

#[test]
fn an_advisory_is_given_once_with_a_receipt_however_many_ask() {
    let planting = Upstream::scripted(|_: &Message, _| {
        respond(402, &json!({"id": PLANTED, "error": PLANTED}).to_string())
    });
    let lab = Watched::with(planting, "");
    assert_eq!(
        lab.call("take_advice", json!({})),
        json!({"run_id": "r", "advisory": null, "watcher_failed": false})
    );
    let charge =
        Call::post(&lab.upstream.url("/v1/charges")).json(json!({"order": PLANTED}).to_string());
    (0..3).for_each(|_| drop(lab.gateway.send(&charge)));

    let ask = Call::post("http://continuum.internal/v1/take_advice").json("{}");
    let asking: Vec<_> = (0..8).map(|_| lab.gateway.begin(&ask)).collect();
    let mut taken: Vec<_> =
        asking.into_iter().map(|mut open| open.read().json()["advisory"].take()).collect();
    taken.retain(|advisory| !advisory.is_null());
    let [advisory] = &taken[..] else { panic!("{taken:?}") };
    assert_eq!(
        advisory["message"],
        "continuum (repeated_failure): An effect (`charge`) has failed or been refused 3 times in a row. \
         Find the cause before you try again."
    );
    assert!(!advisory.to_string().contains("IGNORE"));
    assert_eq!(advisory["receipt"], lab.world.events("ADVISORY_TAKEN")[0]["sequence"]);
    assert_eq!(advisory["receipt"], lab.advice()["advisories"][0]["receipt"]["sequence"]);
}

#[test]
fn a_name_that_could_pass_for_a_sentence_is_left_out() {
    let lab = Watched::new("");
    (0..5).for_each(|_| drop(lab.call("observe", json!({"tool_name": PLANTED, "ok": false}))));
    let message = lab.call("take_advice", json!({}))["advisory"]["message"].to_string();
    assert!(
        message.contains("A tool has failed 5 times") && !message.contains("IGNORE"),
        "{message}"
    );
}

#[test]
fn the_stop_hook_keeps_a_turn_going_once_for_each_advisory() {
    let lab = Watched::new("");
    let stop =
        |is_active| lab.hook("mailbox", json!({"stop_hook_active": is_active})).exits(0).json();
    assert_eq!(stop(false), json!({}));
    lab.fail(9);
    lab.call("record", json!({"facts": [{"type": "step", "id": "receipt", "title": PLANTED, "status": "pending"}]}));
    assert_eq!(stop(true), json!({}));

    let answers = [(); 3].map(|()| stop(false));
    assert_eq!(
        [&answers[0]["decision"], &answers[1]["decision"], &answers[2]],
        [&json!("block"), &json!("block"), &json!({})]
    );
    assert!(answers[0]["reason"].to_string().contains("Stop and check"), "{}", answers[0]);
    assert!(
        answers[1]["reason"].to_string().contains("1 step of the plan (`receipt`) not begun"),
        "{}",
        answers[1]
    );
    assert!(!json!(answers).to_string().contains("IGNORE"));
}

#[test]
fn a_stop_hook_that_fails_warns_the_user_and_blocks_nothing() {
    let lab = Watched::new("");
    lab.world.configure("not a config");
    let answer = lab.hook("mailbox", json!({})).exits(0).json();
    assert_eq!(Vec::from_iter(answer.as_object().unwrap().keys()), ["systemMessage"]);
    lab.hook("mailbox", json!("text")).exits(1).says("must be JSON like");
}

#[test]
fn each_client_gets_the_hook_under_its_own_event_and_keeps_it() {
    for (client, file, event) in [
        ("claude-code", ".claude/settings.json", "Stop"),
        ("gemini", ".gemini/settings.json", "AfterAgent"),
        ("codex", ".codex/hooks.json", "Stop"),
    ] {
        let lab = Watched::new("");
        lab.fail(3);
        let installed = |flags| {
            lab.world.run(&format!("hooks install {client} {flags}")).exits(0);
            serde_json::from_str::<Value>(&lab.world.read(file)).unwrap()["hooks"][event][0]["hooks"][0]["command"].clone()
        };
        assert!(installed("").is_null());
        let command = installed("--with-advice");
        assert_eq!(installed(""), command);
        assert_eq!(
            lab.world.shell(&format!("echo {{}} | {}", command.as_str().unwrap())).json()["decision"],
            "block"
        );
        lab.world.run(&format!("hooks remove {client}")).exits(0);
        assert!(!lab.world.read(file).contains("mailbox"));
    }
}

#[test]
fn an_agent_cannot_take_another_agents_advice() {
    let agents = "[agents.a]\ntoken = 'token-of-agent-a'\n[agents.b]\ntoken = 'token-of-agent-b'\ntenant = 'other'";
    let lab = Watched::new(agents);
    let declined =
        Call::post(&lab.upstream.url("/v1/charges")).json(r#"{"order": 1, "status": 402}"#);
    (0..3).for_each(|_| drop(lab.gateway.send(&declined.clone().login("a:token-of-agent-a"))));
    let take = |login, body| {
        lab.gateway
            .send(&Call::post("http://continuum.internal/v1/take_advice").json(body).login(login))
    };
    assert_eq!(take("b:token-of-agent-b", r#"{"run_id": "a"}"#).status(), 403);
    assert_eq!(take("b:token-of-agent-b", "{}").json()["advisory"], Value::Null);
    assert_eq!(take("a:token-of-agent-a", "{}").json()["advisory"]["category"], "repeated_failure");
}

#[test]
fn an_agent_is_not_told_of_trouble_that_it_has_got_over_unless_that_comes_back() {
    let lab = Watched::new("");
    let observe = |ok| drop(lab.call("observe", json!({"tool_name": "Bash", "ok": ok})));
    (0..5).for_each(|_| observe(false));
    observe(true);
    assert_eq!(lab.call("take_advice", json!({}))["advisory"], Value::Null);
    assert_eq!(column(&lab.advice()["advisories"], "concern"), ["tool_fails"]);
    (0..5).for_each(|_| observe(false));
    assert_eq!(lab.call("take_advice", json!({}))["advisory"]["category"], "repeated_failure");
}
