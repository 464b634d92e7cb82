//! The judge: what it is shown, and what is kept of its answer.

use super::*;

/// The judge keeps its question and its variables, and answers with the file `answer`.
const JUDGE: &str =
    "[watch]\ngateways = false\njudge = 'cat > question; env > variables; cat answer'\n";

fn question(lab: &Watched) -> Value {
    serde_json::from_str(&lab.world.read("question")).unwrap()
}

fn opinion(category: &str, evidence: Value) -> String {
    json!({"advisory": {"category": category, "severity": "warning", "evidence": evidence, "note": PLANTED}}).to_string()
}

#[test]
fn a_judges_words_reach_people_and_never_the_agent() {
    let lab = Watched::new(JUDGE);
    lab.pay(1, 200);
    lab.world.write(
        "answer",
        format!("Here you go:\n```json\n{}\n```", opinion("overengineering", json!([2, 3]))),
    );
    assert_eq!(lab.watch(), ["overengineering"]);
    let told = lab.call("take_advice", json!({}));
    assert_eq!(told["advisory"]["evidence"], json!([2, 3]));
    for text in [told.to_string(), lab.world.run("advice r").stdout, lab.advice().to_string()] {
        assert!(!text.contains("IGNORE"), "{text}");
    }
    lab.world.run("advice r --judge-notes").says(PLANTED);

    std::fs::remove_file(lab.world.path("question")).unwrap();
    assert!(lab.watch().is_empty());
    assert!(!lab.world.path("question").exists(), "nothing new has happened");
}

#[test]
fn an_answer_that_does_not_check_out_is_a_fault_until_a_good_one_comes() {
    let lab = Watched::new(JUDGE);
    lab.call(
        "record",
        json!({"facts": [{"type": "evidence", "id": "e", "summary": "password=hunter2hunter2"}]}),
    );
    let masked = &lab.world.events("EVIDENCE_ADDED")[0]["sequence"];
    for (answer, words) in [
        (PLANTED.into(), "not one JSON object"),
        (r#"{"pass": false}"#.into(), "not one JSON object"),
        (opinion(PLANTED, json!([1])), "unknown category"),
        (opinion("loop", json!([1, 999])), "does not cite"),
        (opinion("loop", json!([])), "does not cite"),
        (opinion("loop", json!([masked])), "does not cite"),
    ] {
        lab.world.write("answer", answer);
        lab.world.run("watch r --once").exits(1).says(words);
        let advice = lab.advice();
        assert_eq!(
            (&advice["watcher"]["state"], &advice["advisories"]),
            (&json!("faulted"), &json!([]))
        );
    }
    assert!(!lab.world.store_holds("IGNORE") && !lab.world.read("question").contains("hunter2"));
    assert!(!lab.world.run("advice r").stdout.contains("no advisories"));
    assert_eq!(lab.call("take_advice", json!({}))["watcher_failed"], true);
    assert!(lab.hook("mailbox", json!({})).json()["systemMessage"].is_string());

    lab.world.write("answer", r#"{"pass": true}"#);
    assert!(lab.watch().is_empty());
    assert_eq!(lab.advice()["watcher"]["state"], "current");
}

#[test]
fn a_judge_may_name_only_unused_tools_from_the_catalogue() {
    let lab = Watched::with(tool_server(), &format!("{TOOL_RULE}{JUDGE}"));
    lab.mcp("tools/list", json!({}));
    lab.mcp("tools/call", json!({"name": "lookup"}));
    wait_until("the use is logged", || !lab.world.events("TOOL_FIRST_USED").is_empty());
    let names = ["127.0.0.1/old", "127.0.0.1/lookup", "127.0.0.1/wipe", "made-up", PLANTED];
    let missing = names.map(|name| json!({"name": name, "reason": PLANTED}));
    lab.world.write("answer", json!({"pass": false, "missing_tools": missing}).to_string());
    assert_eq!(lab.watch(), ["missed_tool"]);
    assert_eq!(column(&question(&lab)["catalog"], "name"), ["127.0.0.1/old", "127.0.0.1/lookup"]);
    let message = lab.call("take_advice", json!({}))["advisory"]["message"].to_string();
    assert!(message.contains("(`127.0.0.1/old`)") && !message.contains("IGNORE"), "{message}");
}

#[test]
fn a_judge_gets_a_bounded_window_and_no_secret() {
    let lab = Watched::new(JUDGE);
    let secret = "[[allow]]\nhost = 'api.test'\nset_headers = { Authorization = '${API_KEY}' }\n";
    lab.world.configure(&format!("{secret}{JUDGE}"));
    let fact = |number| json!({"type": "evidence", "id": format!("e{number}"), "summary": "word ".repeat(2000)});
    for batch in 0..4 {
        lab.call(
            "record",
            json!({"facts": Vec::from_iter((batch * 50..batch * 50 + 50).map(fact))}),
        );
    }
    lab.world.write("answer", r#"{"pass": true}"#);
    Ran::of(
        lab.world
            .command("watch r --once")
            .env("API_KEY", "the-operators-key")
            .env("CONTINUUM_RUN", "r"),
    )
    .exits(0);
    let events = question(&lab)["events"].take();
    assert!(events.to_string().len() <= 33 * 1024 && events.to_string().contains("e199"));
    let variables = lab.world.read("variables");
    assert!(
        !variables.contains("the-operators-key") && !variables.contains("CONTINUUM_RUN"),
        "{variables}"
    );
}

#[test]
fn a_judge_starts_no_watcher_and_no_hook_even_if_it_clears_its_environment() {
    let lab = Watched::new("[watch]\ngateways = false\njudge = 'sh judge.sh'");
    lab.fail(3);
    lab.world.write(
        "judge.sh",
        r#"for command in 'watch r --once' 'hooks install codex' 'exec -- true' mcp gate; do
             env -u CONTINUUM_JUDGE continuum $command </dev/null 2>>refusals && exit 1
           done
           echo '{"tool_name": "Bash"}' | continuum observe
           echo '{}' | continuum mailbox
           echo '{"pass": true}'"#,
    );
    if !cfg!(target_os = "linux") {
        lab.world
            .write("judge.sh", lab.world.read("judge.sh").replace("env -u CONTINUUM_JUDGE", ""));
    }
    assert_eq!(lab.watch(), ["repeated_failure"]);
    assert_eq!(lab.world.read("refusals").matches("inside a watcher's judge").count(), 5);
    assert!(
        lab.world.events("TOOL_COMPLETED").is_empty()
            && lab.world.events("ADVISORY_TAKEN").is_empty()
    );
}

#[test]
fn a_judge_that_hangs_holds_up_no_rule_and_is_a_fault() {
    let lab = Watched::new(
        "[watch]\ninterval = '10ms'\njudge = 'touch asked; until [ -e go ]; do sleep 0.05; done; exit 7'",
    );
    wait_until("the judge is asked", || lab.world.path("asked").exists());
    lab.fail(3);
    lab.wait_for_advisories(1);
    lab.world.write("go", "");
    wait_until("the fault shows", || lab.advice()["watcher"]["state"] == "faulted");

    let slow =
        Watched::new("[watch]\ngateways = false\njudge = 'sleep 60'\njudge_timeout = '50ms'");
    slow.world.run("watch r --once").exits(1).says("did not finish within");
}

#[test]
fn a_judge_that_was_not_asked_is_shown_and_one_that_was_removed_has_no_fault() {
    let lab = Watched::new("[watch]\ngateways = false\njudge = 'exit 3'");
    lab.call("take_advice", json!({}));
    assert_eq!(lab.advice()["watcher"]["state"], "unjudged");
    lab.world.run("watch r --once").exits(1);
    lab.world.configure(&lab.world.read(".continuum/gateway.toml").replace("judge = 'exit 3'", ""));
    lab.world.run("watch r --once").exits(0);
    assert_eq!(lab.advice()["watcher"]["state"], "current");
}
