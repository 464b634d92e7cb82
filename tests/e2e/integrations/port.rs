//! The agent's calls on the gateway's own port.

use super::*;

const AGENTS: &str =
    "[agents]\na = { token = 'token-of-agent-a' }\nb = { token = 'token-of-agent-b' }";

#[test]
fn nothing_on_the_port_ends_a_doubt_or_confirms() {
    let (world, gateway) = World::running("");
    let call =
        |method: &str, params| gateway.send(&post(&gateway, &format!("/v1/{method}"), params));
    assert_eq!(
        call("record_progress", json!({"run_id": "r", "goal": "g", "completed": 0})).status(),
        200
    );
    let key = call("intercept_action", json!({"run_id": "r", "action_type": "mail", "key": "a"}))
        .json()["action_key"]
        .clone();
    assert_eq!(
        call("fail_action", json!({"run_id": "r", "action_key": key, "error": "e"})).json()["status"],
        "unknown"
    );
    for (method, params, outcome) in [
        (
            "reconcile_action",
            json!({"run_id": "r", "action_key": key, "occurred": false}),
            "404 not_found",
        ),
        ("compensate_action", json!({"run_id": "r", "action_key": key}), "404 not_found"),
        ("confirm", json!({"run_id": "r"}), "404 not_found"),
        (
            "fail_action",
            json!({"run_id": "r", "action_key": key, "error": "e", "certain": true}),
            "403 report_refused",
        ),
        ("complete_action", json!({"run_id": "r", "action_key": key}), "403 report_refused"),
        ("record_summary", json!({"run_id": "r", "note": "x".repeat(1 << 20)}), "413 too_large"),
        ("resume", json!([]), "400 bad_request"),
    ] {
        assert_eq!(call(method, params).outcome(), outcome, "{method}");
    }
    assert_eq!(call("list_actions", json!({"run_id": "r"})).json()["unresolved"], 1);
    assert_eq!(world.action("a")["status"], "unknown");
}

#[test]
fn an_agent_has_its_own_runs_and_actions_and_no_others() {
    let (world, gateway) = World::running(AGENTS);
    let call = |agent: &str, method: &str, params| {
        gateway.send(
            &post(&gateway, &format!("/v1/{method}"), params)
                .header(&format!("Authorization: Bearer token-of-agent-{agent}")),
        )
    };
    let start = |run: &str| json!({"run_id": run, "goal": "secret plans", "completed": 0});
    assert_eq!(call("nobody", "resume", json!({})).status(), 407);
    assert_eq!(call("a", "record_progress", start("work")).status(), 200);
    let claimed =
        call("a", "intercept_action", json!({"run_id": "work", "action_type": "mail", "key": "k"}))
            .json();
    for (method, params) in [
        ("resume", json!({"run_id": "work"})),
        ("record_progress", start("work")),
        ("record_progress", start("a")),
    ] {
        assert_eq!(call("b", method, params).outcome(), "403 request_denied");
    }
    assert_eq!(call("b", "resume", json!({})).json()["run_id"], "b");
    let failure = json!({"action_key": claimed["action_key"], "error": "e", "certain": true});
    assert_eq!(call("b", "fail_action", failure.clone()).outcome(), "404 not_found");
    assert_eq!(world.action("k")["status"], "started");
    assert!(call("a", "fail_action", failure.clone()).text().contains("claimed by another run"));
    assert_eq!(world.action("k")["status"], "started");
    let mut from_its_run = failure;
    from_its_run["run_id"] = json!("work");
    assert_eq!(call("a", "fail_action", from_its_run).json()["status"], "failed");

    let global = json!({"action_type": "mail", "key": "g", "scoped_to_run": false});
    let key = call("a", "intercept_action", global.clone()).json()["action_key"].clone();
    call("a", "complete_action", json!({"action_key": key, "result": "for a alone"}));
    let results = ["a", "b"].map(|agent| {
        call(agent, "intercept_action", global.clone()).json()["previous_result"].clone()
    });
    assert_eq!(results, [json!("for a alone"), Value::Null]);
}

#[test]
fn a_pinned_gateway_starts_no_other_run_and_reads_only_the_projects_files() {
    let world = World::new("");
    let gateway = world.gateway("--run-id pinned");
    let call =
        |method: &str, params| gateway.send(&post(&gateway, &format!("/v1/{method}"), params));
    assert!(
        call("record_progress", json!({"run_id": "other", "goal": "g", "completed": 0}))
            .text()
            .contains("pinned")
    );
    world.write("notes.txt", "n");
    std::os::unix::fs::symlink(world.path(".continuum/ca.key"), world.path("link")).unwrap();
    let record = |path: &str| call("record", json!({"facts": [{"type": "file", "path": path}]}));
    for path in [".continuum/ca.key", "link", "/etc/hostname", "/etc/absent", "../x"] {
        assert!(record(path).text().contains("not among the project's own files"), "{path}");
    }
    assert_eq!(record("notes.txt").json()["run_id"], "pinned");
    assert_eq!(world.events("FILE_OBSERVED").len(), 1);
}

#[test]
fn a_gateway_that_is_bound_to_a_tenant_shows_no_other_tenants_run() {
    let (world, gateway) = World::running("bound_tenant = 'beta'");
    world.run("start ours --goal g --tenant beta").exits(0);
    world.run("start theirs --goal g --tenant acme").exits(0);
    let call =
        |method: &str, params| gateway.send(&post(&gateway, &format!("/v1/{method}"), params));
    assert_eq!(call("resume", json!({})).json()["run_id"], "ours");
    for method in ["resume", "list_actions", "briefing", "checkpoint"] {
        assert_eq!(call(method, json!({"run_id": "theirs"})).outcome(), "404 not_found");
    }
}
