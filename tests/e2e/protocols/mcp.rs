//! Tool rules over Streamable HTTP, against a server that answers as each test needs.

use std::io::Write;

use serde_json::{Value, json};

use super::{APPROVER, approve, statuses};
use crate::harness::*;

const JSON: &str = "Content-Type: application/json";
const EVENTS: &str = "Content-Type: text/event-stream";

/// Answers a call with the members that its argument `answer` holds, and all else with a listing.
fn obliging(request: &Message, number: usize) -> Vec<u8> {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let tools =
        ["refund", "lookup", "get_order", "wipe", "other"].map(|name| json!({"name": name}));
    let text = json!({"id": format!("re_{number}")}).to_string();
    let mut answer = match (&message["params"]["arguments"]["answer"], message["method"].as_str()) {
        (answer @ Value::Object(_), _) => answer.clone(),
        (_, Some("tools/call")) => json!({"result": {"content": [{"type": "text", "text": text}]}}),
        _ => json!({"result": {"tools": tools}}),
    };
    answer.as_object_mut().unwrap().entry("id").or_insert(message["id"].clone());
    respond_with(200, &[JSON, "Mcp-Session-Id: session-secret"], answer.to_string().as_bytes())
}

fn rule(kind: &str, server: &str, fields: &str) -> String {
    format!("[[{kind}]]\nhost = '{server}'\npath = '/mcp'\n{fields}\n")
}

fn refund_route(server: &str, settings: &str) -> String {
    let fields =
        "action_type = 'refund'\nkey_template = '{order}'\nexternal_id = '{structuredContent.id}'";
    rule("routes", server, &format!("tool = 'refund'\n{fields}\n{AUTO}\n{settings}"))
}

fn post(server: &str, message: impl ToString) -> Call {
    Call::post(&format!("{server}/mcp")).json(message.to_string())
}

fn call(server: &str, id: Value, tool: &str, arguments: Value) -> Call {
    let parameters = json!({"name": tool, "arguments": arguments, "_meta": {"trace": id}});
    post(server, json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": parameters}))
}

#[test]
fn a_replay_has_the_new_id_whatever_the_session_and_the_meta() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let (world, gateway) = World::running(&refund_route(server, ""));
    let refund = |id, amount| call(server, id, "refund", json!({"order": 42, "amount": amount}));
    let first = gateway.send(&refund(json!(1), 5).header("Mcp-Session-Id: a"));
    let again = gateway.send(&refund(json!("b"), 5).header("Mcp-Session-Id: b"));
    assert_eq!([first.outcome(), again.outcome()], ["200 completed", "200 replayed"]);
    assert_eq!(
        (&again.json()["id"], &again.json()["result"]),
        (&json!("b"), &first.json()["result"])
    );
    assert!(again.header("mcp-session-id").is_none() && !world.store_holds("session-secret"));

    let other = gateway.send(&refund(json!(3), 6));
    assert_eq!(other.outcome(), "200 payload_mismatch");
    assert_eq!(
        (&other.json()["id"], &other.json()["result"]["isError"]),
        (&json!(3), &json!(true))
    );
    assert_eq!((upstream.hits(), &world.action("42")["external_id"]), (1, &json!("re_1")));
}

#[test]
fn only_a_plain_result_completes_a_call() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let conditions = "failure_when = { field = 'content.0.text', matches = '^Declined' }\n\
                      retry_when = { field = 'error.code', equals = -32029 }";
    let (_world, gateway) = World::running(&refund_route(server, conditions));
    let failing = |text| json!({"result": {"isError": true, "content": [{"text": text}]}});
    for (order, (answer, expected)) in [
        (json!({"result": {"content": [], "resultType": "complete"}}), "completed"),
        (failing("It broke"), "unknown"),
        (failing("Declined: no funds"), "failed"),
        (json!({"error": {"code": -32601}}), "failed"),
        (json!({"error": {"code": -32602, "message": "Unknown tool: refund"}}), "failed"),
        (json!({"error": {"code": -32602, "message": "Invalid request parameters"}}), "unknown"),
        (json!({"error": {"code": -32603}}), "unknown"),
        (json!({"error": {"code": -32029}}), "started"),
        (json!({"result": {"resultType": "input_required", "requestState": "s"}}), "started"),
        (json!({"result": {"task": {"taskId": "t", "status": "working"}}}), "unknown"),
        (json!({"result": {"resultType": "task", "content": []}}), "unknown"),
        (json!({"result": {"content": []}, "id": 99}), "unknown"),
        (json!({"result": {}}), "unknown"),
    ]
    .into_iter()
    .enumerate()
    {
        let refund = call(server, json!(1), "refund", json!({"order": order, "answer": answer}));
        assert_eq!(gateway.send(&refund).outcome(), format!("200 {expected}"), "{answer}");
    }
}

#[test]
fn rules_choose_by_tool_and_the_listing_shows_only_what_they_admit() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let all = format!("tool = '*'\naction_type = 'any'\nkey_template = '{{@operation}}'\n{AUTO}");
    let (world, gateway) = World::running(
        &[
            refund_route(server, ""),
            rule("routes", server, &all),
            rule("allow", server, "tool = ['lookup', 'get_*']"),
            rule("deny", server, "tool = 'wipe'"),
            rule("deny", server, "tool = 'refund'\nwhen = { field = 'amount', above = 100 }"),
        ]
        .concat(),
    );
    for (tool, amount, expected) in [
        ("refund", 5, "200 completed"),
        ("refund", 500, "200 request_denied"),
        ("other", 5, "200 completed"),
        ("lookup", 5, "200"),
        ("get_order", 5, "200"),
        ("wipe", 5, "200 request_denied"),
        ("WIPE", 5, "200 request_denied"),
    ] {
        let response =
            gateway.send(&call(server, json!(1), tool, json!({"order": 1, "amount": amount})));
        assert_eq!(response.outcome(), expected, "{tool}");
    }
    assert_eq!(Vec::from_iter(world.actions().iter().map(|action| &action["key"])), ["1", "other"]);

    let listed = gateway.send(&post(server, json!({"id": 2, "method": "tools/list"}))).json();
    let names = listed["result"]["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]);
    assert_eq!(Vec::from_iter(names), ["refund", "lookup", "get_order", "other"]);
    for (method, expected) in [
        ("initialize", "200"),
        ("ping", "200"),
        ("notifications/initialized", "200"),
        ("prompts/list", "200"),
        ("resources/read", "403 request_denied"),
    ] {
        let response = gateway.send(&post(server, json!({"id": 3, "method": method})));
        assert_eq!((response.outcome().as_str(), &response.json()["id"]), (expected, &json!(3)));
    }
}

#[test]
fn a_call_that_a_server_could_read_differently_never_reaches_it() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let broad =
        format!("[[allow]]\nhost = '{server}'\nmethods = '*'\n[limits]\nguarded_body = 1000");
    let (_world, gateway) = World::running(&(refund_route(server, "") + &broad));
    let refund = r#""params": {"name": "refund", "arguments": {"order": 1}}"#;
    let calling = |parameters: &str| {
        format!(r#"{{"id": 1, "method": "tools/call", "params": {parameters}}}"#)
    };
    let mut requests: Vec<_> = [
        format!(r#"[{{"id": 1, "method": "tools/call", {refund}}}]"#),
        format!(r#"{{"method": "tools/call", {refund}}}"#),
        format!(r#"{{"id": 1, "method": "ping", "method": "tools/call", {refund}}}"#),
        format!(r#"{{"id": 1, "method": "ping", "Method": "tools/call", {refund}}}"#),
        format!(r#"{{"id": 1, "method": "Tools/Call", {refund}}}"#),
        calling(r#"{"name": "lookup", "NAME": "refund"}"#),
        calling(r#"{"name": "refund "}"#),
        calling(r#"{"name": "refund", "arguments": "{}"}"#),
        calling(&format!(r#"{{"name": "{}"}}"#, "x".repeat(1000))),
        "{".into(),
    ]
    .map(|message| post(server, message))
    .into();
    requests.push(post(server, calling(r#"{"name": "lookup"}"#)).header("Mcp-Name: refund"));
    for request in requests {
        let response = gateway.send(&request);
        assert!(matches!(response.status(), 400 | 413), "{}", response.text());
        assert_eq!(response.json()["error"]["code"], -32600);
    }
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn progress_flows_at_once_and_the_result_only_after_it_is_settled() {
    let gate = Gate::default();
    let held = gate.clone();
    let address = raw_server(move |mut socket| {
        let mut reader = std::io::BufReader::new(socket.try_clone().unwrap());
        let mut request = Message::read_head(&mut reader).unwrap();
        request.read_body(&mut reader);
        let progress = r#"{"method": "notifications/progress"}"#;
        write!(socket, "HTTP/1.1 200 OK\r\n{EVENTS}\r\n\r\nid: 1\r\ndata: {progress}\r\n\r\n")
            .unwrap();
        held.wait();
        // The server's own request has the call's id too.
        let ask = r#"{"id": 7, "method": "ping"}"#;
        write!(
            socket,
            "data: {ask}\n\ndata: {{\"id\": 7,\ndata: \"result\": {{\"content\": []}}}}\n\n"
        )
        .unwrap();
    });
    let server = &format!("http://{address}");
    let (world, gateway) = World::running(&refund_route(server, ""));
    let mut client = gateway.begin(&call(server, json!(7), "refund", json!({"order": 1})));
    let mut response = client.read_head();
    while !response.text().contains("progress") {
        response.read_chunk(&mut client.0).unwrap();
    }
    assert_eq!(statuses(&world), ["in_flight"]);
    gate.open();
    while !response.text().contains("result") {
        response.read_chunk(&mut client.0).unwrap();
    }
    assert_eq!(statuses(&world), ["completed"]);
    assert!(response.text().contains("ping") && !response.text().contains("id: 1"));
    let again = gateway.send(&call(server, json!(8), "refund", json!({"order": 1})));
    assert_eq!(again.json(), json!({"jsonrpc": "2.0", "id": 8, "result": {"content": []}}));
}

#[test]
fn a_stream_with_no_result_leaves_the_call_unknown_until_its_probe_answers() {
    let probe = Gate::default();
    let held = probe.clone();
    let upstream = Upstream::scripted(move |request: &Message, _| match request.target() {
        "/mcp" => respond_with(200, &[EVENTS], b"data: {\"id\": 1, \"result\": {\"cont"),
        _ => {
            held.wait();
            respond(200, r#"{"id": "re_9"}"#)
        }
    });
    let server = &upstream.url("");
    let lookup = format!(
        "probe = {{ url = '{server}/refunds/{{key}}', occurred_when = {{ status = 200 }} }}"
    );
    let (world, gateway) = World::running(&refund_route(server, &lookup));
    let refund = call(server, json!(1), "refund", json!({"order": 1}));
    assert!(gateway.send(&refund).text().contains("may or may not have happened"));
    assert_eq!(gateway.send(&refund).outcome(), "200 outcome_unknown");
    probe.open();
    wait_until("the probe has settled it", || statuses(&world) == ["completed"]);
    assert_eq!(upstream.seen().iter().filter(|request| request.target() == "/mcp").count(), 1);
}

#[test]
fn an_approval_covers_the_input_that_a_tool_asks_for_and_a_freeze_stops_tools() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let (world, gateway) = World::running(&(refund_route(server, "risk = 'high'") + APPROVER));
    world.start_runs(&["job"]);
    let with_input = |iban: &str| {
        let parameters =
            json!({"name": "refund", "arguments": {"order": 1}, "inputResponses": {"to": iban}});
        post(server, json!({"id": 1, "method": "tools/call", "params": parameters}))
    };
    assert_eq!(gateway.send(&with_input("mine")).outcome(), "200 approval_required");
    let shown = approve(&world);
    assert!(shown.contains("@inputResponses.to") && shown.contains("mine"), "{shown}");
    assert_eq!(gateway.send(&with_input("theirs")).outcome(), "200 approval_required");
    world.run("freeze job").exits(0);
    assert_eq!(gateway.send(&with_input("mine")).outcome(), "200 frozen");
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn the_answers_to_a_tools_questions_count() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let (_world, gateway) = World::running(&refund_route(server, ""));
    for (action, expected) in [("accept", "200 completed"), ("decline", "200 unknown")] {
        let answers = json!({"sure": {"action": action}});
        let parameters =
            json!({"name": "refund", "arguments": {"order": action}, "inputResponses": answers});
        let call = post(server, json!({"id": 1, "method": "tools/call", "params": parameters}));
        assert_eq!(gateway.send(&call).outcome(), expected);
    }
}

#[test]
fn a_request_that_looks_like_the_handshake_does_not_get_past_a_route() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let charge =
        rule("routes", server, &format!("action_type = 'a'\nkey_template = '{{order}}'\n{AUTO}"));
    let (_world, gateway) = World::running(&(charge + &rule("allow", server, "tool = 'lookup'")));
    let request = post(server, json!({"order": 1, "result": 1}));
    assert_eq!(
        [(); 2].map(|()| gateway.send(&request).outcome()),
        ["200 completed", "200 replayed"]
    );
}

#[test]
fn the_handshake_gets_the_rules_credentials_and_passes_only_for_its_agents() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let route =
        refund_route(server, "agents = 'a'\nset_headers = { Authorization = 'Bearer key' }");
    let agents =
        "[agents]\na = { token = 'a-0123456789abcdef' }\nb = { token = 'b-0123456789abcdef' }";
    let (_world, gateway) = World::running(&(route + agents));
    let hello = post(server, json!({"id": 1, "method": "initialize"}));
    assert_eq!(gateway.send(&hello.clone().login(":b-0123456789abcdef")).status(), 403);
    assert_eq!(gateway.send(&hello.login(":a-0123456789abcdef")).status(), 200);
    assert_eq!(
        Vec::from_iter(upstream.seen().iter().map(|seen| seen.header("authorization"))),
        [Some("Bearer key")]
    );
}

#[test]
fn a_rule_that_could_not_work_is_an_error() {
    let route = "[[routes]]\naction_type = 'a'\nkey_template = '{id}'\n";
    for (config, words) in [
        (format!("{route}host = 'a.test'\ntool = 'x'"), "needs the server's path"),
        (format!("{route}host = 'a.test'\nprefix = '/'\ntool = 'x'"), "needs the server's path"),
        (format!("{route}host = 'a.test'\naws_operation = 'cloudwatch:Put*'"), "monitoring:"),
        (format!("{route}mcp_server = 'a'"), "name its tools"),
        (
            format!("{route}mcp_server = 'a'\ntool = 'x'\nset_headers = {{ a = 'b' }}"),
            "does not apply",
        ),
        (format!("{route}mcp_server = 'a'\ntool = 'create_.+?'"), "neither a name nor a pattern"),
        (
            format!("{route}mcp_server = 'a'\ntool = 'x'\n{route}mcp_server = 'A'\ntool = ['X']"),
            "same requests",
        ),
        (format!("{route}host = 'a.test'\naws_operation = 'SendMessage'"), "sqs:SendMessage"),
        (format!("{route}host = '*'\naws_sigv4 = true"), "any host"),
        (format!("{route}host = 'http://a.test'\naws_sigv4 = true"), "cleartext"),
        (
            format!("{route}host = 'a.test'\npath = '/r'\nwhen = {{ git_ref = 'main' }}"),
            "git-receive-pack",
        ),
        (
            format!("{route}host = 'a.test'\nwhen = {{ git_ref = 'a' }}\non_duplicate = 'replay'"),
            "never replayed",
        ),
    ] {
        World::new(&config).run("check").exits(1).says(words);
    }
}

#[test]
fn an_approved_call_that_is_reworded_is_a_possible_repeat_before_anyone_is_asked_to_approve_it() {
    let upstream = Upstream::scripted(obliging);
    let server = &upstream.url("");
    let model = allow_all(&Upstream::start(), "record = true");
    let world = World::new(&(refund_route(server, "risk = 'high'") + &model + APPROVER));
    let refund = |order: &str| call(server, json!(1), "refund", json!({"order": order}));
    let launch = || crate::durable::Launch::start(&world, "--durable");
    let first = launch();
    assert!(first.send(&refund("a")).text().contains("approval_required"));
    approve(&world);
    let receipt = first.send(&refund("a")).json()["result"].take();
    first.exit(1);

    let second = launch();
    let answer = |order, verdict: &str| {
        assert!(second.send(&refund(order)).text().contains("possible_repeat"));
        assert_eq!(world.run("approvals --json").json()["approvals"], json!([]));
        let (id, earlier) = crate::durable::held(&world);
        world.run(&format!("resolve {id} {}", verdict.replace("EARLIER", &earlier))).exits(0);
        second.send(&refund(order))
    };
    assert!(answer("b", "--different").text().contains("approval_required"));
    approve(&world);
    assert_eq!(second.send(&refund("b")).outcome(), "200 completed");
    assert_eq!(answer("c", "--same-as EARLIER").json()["result"], receipt);
    assert_eq!(upstream.hits(), 2);
    world.run("verify").exits(0);
}
