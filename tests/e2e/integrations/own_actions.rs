//! Actions that the agent performs itself, and what it may say of those that the gateway sends.

use super::*;

fn claim(server: &mut Piped, key: &str) -> Value {
    server.call("intercept_action", json!({"action_type": "mail", "key": key}))
}

fn about(claimed: &Value, mut params: Value) -> Value {
    params["action_key"] = claimed["action_key"].clone();
    params
}

#[test]
fn a_completed_action_gives_its_result_and_cannot_be_reopened() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    let claimed = claim(&mut server, "a");
    let done = server.call(
        "complete_action",
        about(&claimed, json!({"external_id": 77, "result": {"to": "private-words"}})),
    );
    assert_eq!([&done["status"], &done["external_id"]], ["completed", "77"]);
    server.call("complete_action", about(&claimed, json!({})));
    server.refuses(
        "fail_action",
        about(&claimed, json!({"error": "late", "certain": true})),
        "is completed",
    );
    server.refuses(
        "reconcile_action",
        about(&claimed, json!({"occurred": false})),
        "--compensated",
    );

    let again = claim(&mut Piped::sidecar(&world), " a ");
    assert_eq!(
        [&again["proceed"], &again["previous_result"]],
        [&json!(false), &json!({"to": "private-words"})]
    );
    world.run("claim mail a").exits(12);
    assert_eq!(world.events("ACTION_REPORTED").len(), 1);
    assert!(!world.run("export").stdout.contains("private-words"));
    world.run("verify").exits(0);
}

#[test]
fn only_a_certain_failure_or_a_look_frees_the_key_and_the_budget_ends_it() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    let claimed = claim(&mut server, "a");
    let failed = server.call("fail_action", about(&claimed, json!({"error": "timeout"})));
    assert_eq!(
        [&failed["status"], &failed["side_effect_uncertain"]],
        [&json!("unknown"), &json!(true)]
    );
    has_keys(&claim(&mut server, "a"), "action_id reason");
    world.run("resume r").exits(21);
    server.refuses(
        "fail_action",
        about(&claimed, json!({"error": "no", "certain": true})),
        "reconcile_action",
    );
    server.refuses("complete_action", about(&claimed, json!({})), "reconcile_action");
    server.call(
        "reconcile_action",
        about(&claimed, json!({"occurred": false, "note": "not in the outbox"})),
    );

    assert_eq!(claim(&mut server, "a")["proceed"], true);
    assert_eq!(
        claim(&mut server, "a")["status"],
        "unknown",
        "a second claim finds the first in doubt"
    );
    server.refuses(
        "reconcile_action",
        about(&claimed, json!({"occurred": false, "attempt": 1})),
        "attempt 2",
    );
    server.call("reconcile_action", about(&claimed, json!({"occurred": false, "attempt": 2})));
    assert_eq!(claim(&mut server, "a")["proceed"], true);
    server.call("fail_action", about(&claimed, json!({"error": "refused", "certain": true})));
    server.refuses(
        "intercept_action",
        json!({"action_type": "mail", "key": "a"}),
        "budget of 3 attempts",
    );
    let found = server
        .call("reconcile_action", about(&claimed, json!({"occurred": true, "result": {"n": 1}})));
    assert_eq!([&found["status"], &found["result"]], [&json!("completed"), &json!({"n": 1})]);
}

#[test]
fn a_respelled_path_is_the_same_action_and_any_other_value_is_another() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    let whole = world.path("").canonicalize().unwrap().join("out/a.pdf");
    let mut upload = |arguments| {
        server.call("intercept_action", json!({"action_type": "upload", "arguments": arguments}))
    };
    let first = upload(json!({"path": "out/a.pdf", "copies": 10}));
    for same in
        [json!({"copies": 10, "path": "./out//a.pdf"}), json!({"path": whole, "copies": 10.0})]
    {
        let again = upload(same);
        assert_eq!(
            [&again["proceed"], &again["action_key"]],
            [&json!(false), &first["action_key"]]
        );
    }
    for other in [
        json!({"path": "out/a.pdf", "copies": 20}),
        json!({"path": "out/a.pdf", "copies": 10.5}),
        json!({"path": "old/a.pdf", "copies": 10}),
        json!({"path": "out/a.pdf", "copies": 10, "draft": true}),
    ] {
        assert_eq!(upload(other)["proceed"], true);
    }
    assert!(!world.store_holds("a.pdf"), "arguments are not kept");
}

#[test]
fn of_many_processes_that_claim_at_once_in_any_spelling_one_proceeds() {
    let world = World::empty();
    let whole = world.path("").canonicalize().unwrap().join("a");
    let mut servers = [(); 6].map(|()| Piped::sidecar(&world));
    for round in 0..5 {
        for (place, server) in servers.iter_mut().enumerate() {
            let arguments = json!({"path": if place % 2 == 0 { json!("a") } else { json!(whole) }, "round": round});
            let params = json!({"run_id": "r", "action_type": "upload", "arguments": arguments, "scoped_to_run": place % 3 == 0});
            server
                .tell(json!({"id": 1, "method": "intercept_action", "params": params}).to_string());
        }
        let replies = servers.each_mut().map(Piped::line);
        assert_eq!(
            replies.iter().filter(|it| it.contains(r#""proceed":true"#)).count(),
            1,
            "{replies:?}"
        );
    }
}

#[test]
fn scope_says_whether_another_run_may_repeat_it_but_doubt_blocks_them_all() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    world.start_runs(&["next"]);
    let claim = |run: &str, key: &str, is_scoped: bool| json!({"run_id": run, "action_type": "mail", "key": key, "scoped_to_run": is_scoped});
    for (key, is_scoped) in [("scoped", true), ("global", false)] {
        let claimed = server.call("intercept_action", claim("r", key, is_scoped));
        server.call("complete_action", about(&claimed, json!({})));
        assert_eq!(server.call("intercept_action", claim("r", key, !is_scoped))["proceed"], false);
        assert_eq!(server.call("intercept_action", claim("next", key, true))["proceed"], is_scoped);
    }
    let claimed = server.call("intercept_action", claim("r", "doubtful", true));
    assert_eq!(server.call("intercept_action", claim("next", "doubtful", true))["proceed"], false);
    world.start_runs(&["third"]);
    assert_eq!(
        server.call("intercept_action", claim("third", "scoped", false))["status"],
        "completed"
    );
    server.call("fail_action", about(&claimed, json!({"error": "timeout"})));
    assert_eq!(
        server.call("intercept_action", claim("next", "doubtful", true))["status"],
        "unknown"
    );

    world.configure("[[routes]]\nhost = 'mail.example'\npath = '/'\naction_type = 'mail'\nkey_template = '{id}'");
    world.run("gateway --port 0").exits(1).says("--accept-changes");
}

#[test]
fn no_run_hides_from_another_that_a_key_is_done_or_in_doubt() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    world.start_runs(&["next"]);
    let claim = |run: &str, key: &str| json!({"run_id": run, "action_type": "mail", "key": key});
    let [first, _] = ["r", "next"].map(|run| {
        let claimed = server.call("intercept_action", claim(run, "late"));
        server.call(
            "fail_action",
            about(&claimed, json!({"run_id": run, "error": "no", "certain": true})),
        );
        claimed
    });
    world.run(&format!("resolve {} --occurred", first["action_key"].as_str().unwrap())).exits(0);
    world.run("claim mail late --run-id next").exits(12);

    server.call("intercept_action", claim("r", "open"));
    assert_eq!(server.call("intercept_action", claim("next", "open"))["status"], "unknown");
    assert_eq!(world.run("actions --status unknown --json").json()["actions"][0]["key"], "open");
    world.run("verify").exits(0);
}

#[test]
fn a_keyless_action_is_still_found_once_its_type_has_a_template() {
    let (world, upstream) = (World::empty(), Upstream::start());
    let mut server = Piped::sidecar(&world);
    let call = json!({"action_type": "charge", "arguments": {"order": 7}, "scoped_to_run": false});
    let claimed = server.call("intercept_action", call.clone());
    server.call("complete_action", about(&claimed, json!({})));
    world.configure(&charge_route(&upstream, ""));
    world.run("check").exits(1).says("--accept-changes");
    world.run("check --accept-changes").exits(0);
    assert_eq!(server.call("intercept_action", call)["status"], "completed");
}

#[test]
fn a_spent_grant_or_authority_denies_the_claim() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    let granted = |key: &str| json!({"action_type": "mail", "key": key, "grant": {"id": "g", "scope": "mail"}});
    assert_eq!(server.call("intercept_action", granted("a"))["proceed"], true);
    let denied = server.call("intercept_action", granted("b"));
    assert_eq!([&denied["reason_code"], &denied["grant_id"]], ["grant_denied", "g"]);
    world.run("authority consume ticket-9").exits(0);
    let carrying =
        json!({"action_type": "mail", "key": "c", "arguments": {"deep": [{"auth": "ticket-9"}]}});
    assert_eq!(server.call("intercept_action", carrying)["reason_code"], "authority_consumed");
}

#[test]
fn of_a_routed_action_the_agent_can_only_repeat_what_the_gateway_recorded() {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["order"].as_u64() {
            Some(402) => respond(402, "{}"),
            Some(500) => respond(500, "{}"),
            _ => Upstream::receipt(request, number),
        });
    let (world, gateway) = guarding(&upstream, "external_id = '{id}'\nsettle_time = 0");
    let mut server = Piped::sidecar(&world);
    let reports = [
        ("complete_action", json!({})),
        ("complete_action", json!({"external_id": "ch_1"})),
        ("complete_action", json!({"external_id": "made-up"})),
        ("reconcile_action", json!({"occurred": true})),
        ("reconcile_action", json!({"occurred": false})),
        ("fail_action", json!({"error": "e", "certain": true})),
        ("fail_action", json!({"error": "e"})),
    ];
    for (order, status, harmless) in [
        (200, "completed", &[0, 1, 3][..]),
        (402, "failed", &[4, 5, 6]),
        (500, "unknown", &[6]),
        (0, "started", &[]),
    ] {
        let claimed = server.call(
            "intercept_action",
            json!({"action_type": "charge", "key": format!("charge:{order}")}),
        );
        if order > 0 {
            gateway.send(&charge(&upstream, order));
        }
        for (place, (method, params)) in reports.iter().enumerate() {
            match server.attempt(method, about(&claimed, params.clone())) {
                Ok(reply) => assert!(
                    harmless.contains(&place) && reply["status"] == status,
                    "{status} {place}"
                ),
                Err(why) => assert!(
                    !harmless.contains(&place) && why.contains("only the gateway settles"),
                    "{why}"
                ),
            }
        }
        assert_eq!(world.action(&format!("charge:{order}"))["status"], status);
    }
    assert_eq!((world.events("ACTION_REPORTED").len(), upstream.hits()), (0, 3));
    server.refuses(
        "intercept_action",
        json!({"action_type": "charge", "arguments": {"id": 1}}),
        "`order` is missing",
    );
}
