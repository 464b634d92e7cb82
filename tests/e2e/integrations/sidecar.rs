//! `continuum serve`.

use super::*;

fn on_http(world: &World, variables: &[(&str, &str)]) -> Gateway {
    world.run("start r --goal test");
    Gateway::start(world.command("serve --transport http --port 0").envs(variables.iter().copied()))
}

#[test]
fn on_stdio_every_bad_line_gets_its_error_and_the_next_is_answered() {
    let world = World::empty();
    let mut server = Piped::sidecar(&world);
    let huge = format!(r#"{{"params": {{"note": "{}"}}, "id": "big"}}"#, "x".repeat(2 << 20));
    for (line, id, kind) in [
        ("nonsense", json!(null), "bad_request"),
        (r#"[1, "resume", {}]"#, json!(null), "bad_request"),
        (r#"{"id": 2}"#, json!(2), "bad_request"),
        (&huge, json!("big"), "bad_request"),
        (r#"{"id": 3, "method": "resum"}"#, json!(3), "method_not_found"),
        (r#"{"id": 4, "method": "resume", "params": [1]}"#, json!(4), "bad_params"),
        (
            r#"{"id": 5, "method": "resume", "params": {"run_id": "r", "run_id": "s"}}"#,
            json!(5),
            "bad_params",
        ),
        (
            r#"{"id": 6, "method": "validate", "params": {"run_id": "absent"}}"#,
            json!(6),
            "bad_params",
        ),
        (
            r#"{"id": 7, "method": "confirm", "params": {"run_id": "r"}}"#,
            json!(7),
            "not_authorized",
        ),
    ] {
        let reply = server.ask(line);
        assert_eq!((&reply["id"], &reply["error"]["type"]), (&id, &json!(kind)), "{reply}");
    }
    let reply = server.ask("\u{feff} {\"id\": 8, \"method\": \"resume\"}\r");
    assert_eq!([&reply["result"]["run_id"], &reply["result"]["mode"]], ["r", "resume"]);
    assert_eq!(server.finish(), "");
}

#[test]
fn on_http_it_answers_bad_requests_with_their_statuses_and_lives_on() {
    let world = World::empty();
    let server = on_http(&world, &[]);
    let to = |path: &str| Call::post(&format!("http://{}{path}", server.address));
    for (call, status) in [
        (to("/resume").json("{not json"), 400),
        (to("/resume").json(&b"\xff"[..]), 400),
        (to("/record_progress").json("{}"), 400),
        (to("/resume").json(" ".repeat(3 << 20)), 413),
        (to("/nope").json("{}"), 404),
        (to("/validate").json(r#"{"run_id": "absent"}"#), 404),
        (to("/resume").header("Origin: http://page.example"), 403),
        (Call::get(&format!("http://{}/resume", server.address)), 405),
    ] {
        let reply = server.send(&call);
        assert_eq!(reply.status(), status, "{}", reply.text());
        has_keys(&reply.json(), "error code");
    }
    assert_eq!(server.connect().write("\0 not http\r\n\r\n").read_head().status(), 400);
    let chunked =
        to("/v1/resume").header("Transfer-Encoding: chunked").body("2\r\n{}\r\n0\r\n\r\n");
    let reply = server.send(&chunked);
    assert_eq!(
        (reply.header("continuum-version"), &reply.json()["safe"]),
        (Some("1.0"), &json!(true))
    );
    server.stop();
}

#[test]
fn a_token_guards_every_method_and_only_a_persons_confirms() {
    let world = World::empty();
    world.run("serve --bind 0.0.0.0 --port 0").exits(2).says("CONTINUUM_SERVE_TOKEN");
    let tokens = [
        ("CONTINUUM_SERVE_TOKEN", "one"),
        ("CONTINUUM_SERVE_CLIENT_TOKENS", "two, three"),
        ("CONTINUUM_SERVE_CONFIRM_TOKEN", "persons"),
    ];
    let server = on_http(&world, &tokens);
    let send = |method: &str, token: &str, mut params: Value| {
        (params["run_id"], params["auth_token"]) = (json!("r"), json!(token));
        server.send(&post(&server, &format!("/{method}"), params))
    };
    let statuses = |method| {
        ["", "wrong", "one", "three", "persons"]
            .map(|token| send(method, token, json!({})).status())
    };
    assert_eq!(statuses("resume"), [403, 403, 200, 200, 403]);
    assert_eq!(statuses("confirm"), [403, 403, 403, 403, 200]);
    assert_eq!(
        server
            .send(&post(&server, "/resume", json!({})).header("Authorization: Bearer two"))
            .status(),
        200
    );
    assert_eq!(server.send(&post(&server, "/v1/traces", json!({}))).status(), 403);
    assert_eq!(
        server.send(&Call::get(&format!("http://{}/healthz", server.address))).status(),
        200
    );

    let claimed =
        send("intercept_action", "one", json!({"action_type": "mail", "key": "a"})).json();
    let action = json!({"action_key": claimed["action_key"]});
    send("complete_action", "one", action.clone());
    assert_eq!(send("compensate_action", "one", action.clone()).status(), 403);
    assert_eq!(send("compensate_action", "persons", action).json()["status"], "compensated");
}
