//! The Python CONTINUUM's `gateway.json`, and the faults that its gateway has had.
//!
//! Its framing faults are in `bad_input`, its race in `races`, its crash window and late failure in
//! `crashes`, its coarse settlement in `settlement`, its logged query strings in `privacy`, its
//! spent authorities in `budgets`, and its tenants in `tenants`.

use serde_json::{Value, json};

use crate::harness::*;

/// A gateway for these `upstreams`, with `api.example.com` pinned to `upstream`.
fn serving(upstream: &Upstream, upstreams: Value) -> (World, Gateway) {
    let pins = json!({"api.example.com:80": upstream.address});
    World::running(&json!({"upstreams": upstreams, "connect_to": pins}).to_string())
}

fn entry(prefix: &str, action_type: &str, key_template: &str) -> Value {
    json!({"host": "api.example.com", "scheme": " HTTP ", "prefix": prefix, "action_type": action_type, "key_template": key_template})
}

fn invoices(upstream: &Upstream) -> (World, Gateway) {
    serving(upstream, json!([entry("/v1/invoices", "invoice", "invoice:{id}")]))
}

fn post(target: &str, body: &str) -> Call {
    Call::post(target).header("Host: api.example.com").json(body)
}

fn claimed(world: &World, id: impl std::fmt::Display) -> String {
    world.run(&format!("claim invoice invoice:{id}")).exits(0);
    format!(r#"{{"id": "{id}"}}"#)
}

#[test]
fn an_unchanged_gateway_json_keeps_its_meaning() {
    let upstream = Upstream::start();
    let config = json!({"upstreams": [{"host": upstream.url(""), "methods": ["post"], "prefix": "", "action_type": "invoice",
                                       "key_template": "invoice:{id}", "description": "ignored"}], "version": 1});
    let (world, gateway) = World::running(&config.to_string());
    let route =
        world.run("check --json").exits(0).says("warning").says("`description`").json()["routes"]
            [0]
        .clone();
    assert_eq!(
        [&route["scope"], &route["on_duplicate"], &route["allow_private"]],
        [&json!("run"), &json!("refuse"), &json!(true)]
    );

    for run in ["first", "second"] {
        world.start_runs(&[run]);
        let call = Call::post("/any/path")
            .header(&format!("Host: {}", upstream.address))
            .in_run(run)
            .json(claimed(&world, 1));
        assert_eq!(
            [gateway.send(&call).outcome(), gateway.send(&call).outcome()],
            ["200 completed", "403 already_completed"]
        );
    }
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_claim_is_good_only_under_its_prefix() {
    let upstream = Upstream::start();
    let (world, gateway) = invoices(&upstream);
    let body = claimed(&world, 0);
    for path in [
        "/v1/refunds",
        "/v1/invoices-archived",
        "/v1/invoicesX",
        "/v1/invoices/../refunds",
        "/v1/invoices/%2e%2e/refunds",
        "/v1/invoices/%2E%2E/refunds",
        "/v1%252finvoices/49",
    ] {
        assert_eq!(gateway.send(&post(path, &body)).outcome(), "403 request_denied", "{path}");
    }
    assert_eq!(
        (upstream.hits(), world.action("invoice:0")["status"].as_str()),
        (0, Some("started"))
    );

    for (id, path) in
        ["/v1/invoices/./49", "/v1/invoices/%2e/49", "/v1/invoices?x=1", "/v1/invoices/%34%39"]
            .into_iter()
            .enumerate()
    {
        assert_eq!(gateway.send(&post(path, &claimed(&world, id))).outcome(), "200 completed");
        assert_eq!(upstream.seen()[id].target(), path);
    }
}

#[test]
fn the_longest_prefix_wins_and_a_missing_method_never_falls_back_to_a_broader_route() {
    let upstream = Upstream::start();
    let with_methods = |mut entry: Value, methods| {
        entry["methods"] = methods;
        entry
    };
    let broad = with_methods(entry("/v1", "broad", "b:{id}"), json!(["POST", "PUT", "DELETE"]));
    let (world, gateway) = serving(
        &upstream,
        json!([
            broad,
            entry("/v1/invoices", "post", "p:{id}"),
            with_methods(entry("/v1/invoices/", "put", "u:{id}"), json!(["PUT"]))
        ]),
    );
    world.run("claim broad b:1").exits(0);
    let send = |method| {
        gateway.send(
            &Call::new(method, "/v1/invoices/1")
                .header("Host: api.example.com")
                .json(r#"{"id": 1}"#),
        )
    };
    assert_eq!([&send("POST").json()["key"], &send("PUT").json()["key"]], ["p:1", "u:1"]);
    assert!(send("DELETE").text().contains("not among its allowed methods"));
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn routes_that_cannot_be_told_apart_or_used_are_load_errors() {
    let mut contradictory = entry("/", "t", "k");
    contradictory["host"] = json!("https://api.example.com");
    for (upstreams, cause) in [
        (json!([entry("/v1", "a", "k"), entry("/v1/", "b", "k")]), "take the same requests"),
        (json!([entry("/", "t", "mem:{store_id}:{record_key}")]), "lacks a placeholder"),
        (json!([contradictory]), "disagrees"),
    ] {
        World::new(&json!({"upstreams": upstreams}).to_string())
            .run("gateway --port 0")
            .exits(1)
            .says(cause);
    }
}

#[test]
fn a_hosts_case_and_default_port_do_not_matter_but_any_other_port_does() {
    let ca = TestCa::new();
    let (plain, secure) = (Upstream::start(), Upstream::tls(&ca, &["api.example.com"]));
    let other_port =
        json!({"host": "api.example.com:8443", "action_type": "other", "key_template": "o:{id}"});
    let pins = json!({"api.example.com:80": plain.address, "api.example.com:8443": secure.address});
    let world = World::new(&json!({"upstreams": [entry("/", "invoice", "invoice:{id}"), other_port], "connect_to": pins, "upstream_ca": "roots.pem"}).to_string());
    world.write(".continuum/roots.pem", ca.pem());
    let gateway = world.gateway("");
    let send = |host: &str, body: &str| {
        gateway.send(&Call::post("/").header(&format!("Host: {host}")).json(body))
    };

    for (id, host) in
        ["API.EXAMPLE.COM", "api.example.com:80", "api.example.com:443"].into_iter().enumerate()
    {
        assert_eq!(send(host, &claimed(&world, id)).outcome(), "200 completed", "{host}");
    }
    let body = claimed(&world, 9);
    assert_eq!(send("api.example.com:8443", &body).json()["key"], "o:9");
    assert_eq!(send("api.example.com:9000", &body).outcome(), "403 host_denied");
    world.run("claim other o:9").exits(0);
    assert_eq!(send("api.example.com:8443", &body).outcome(), "200 completed");
    assert_eq!((plain.hits(), secure.hits()), (3, 1));
}

#[test]
fn a_retry_with_spaces_around_its_id_is_already_completed() {
    let upstream = Upstream::start();
    let (world, gateway) = invoices(&upstream);
    gateway.send(&post("/v1/invoices", &claimed(&world, "I-4")));
    assert!(
        gateway
            .send(&post("/v1/invoices", r#"{"id": " I-4\n"}"#))
            .text()
            .contains("already completed")
    );
    Ran::of(world.command("claim invoice").arg(" invoice:I-4\n")).exits(12);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_body_of_any_kind_arrives_byte_for_byte() {
    let upstream = Upstream::start();
    let mut any_body = entry("/", "t", "{@header.x-case}");
    any_body["claim"] = json!("auto");
    let (_world, gateway) = serving(&upstream, json!([any_body]));
    let cases = [
        (
            "application/vnd.api+json",
            &br#"{ "z":1.10,  "a":0.123456789012345678901234567890 }"#[..],
        ),
        ("application/json", b"[1,2]"),
        ("application/json", b""),
        ("application/x-www-form-urlencoded", b"b=2&a=%31+"),
        (
            "multipart/form-data; boundary=x",
            b"--x\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n\xff\x00\r\n--x--\r\n",
        ),
    ];
    for (case, (content_type, body)) in cases.into_iter().enumerate() {
        let call = Call::post("http://api.example.com/")
            .header(&format!("X-Case: {case}"))
            .header(&format!("Content-Type: {content_type}"));
        assert_eq!(gateway.send(&call.body(body)).outcome(), "200 completed");
        assert_eq!(
            (upstream.seen()[case].header("content-type"), upstream.seen()[case].body.as_slice()),
            (Some(content_type), body)
        );
    }
}

#[test]
fn a_chunked_body_is_read_for_its_key_and_does_not_become_the_next_request() {
    let upstream = Upstream::start();
    let (world, gateway) = invoices(&upstream);
    claimed(&world, 1);
    let mut client = gateway.connect();
    let chunked = post("/v1/invoices", "4\r\n{\"id\r\n5\r\n\": 1}\r\n0\r\n\r\n")
        .header("Transfer-Encoding: chunked");
    assert_eq!(
        [client.send(&chunked).outcome(), client.send(&chunked).outcome()],
        ["200 completed", "403 already_completed"]
    );
    assert_eq!((upstream.hits(), upstream.seen()[0].text()), (1, r#"{"id": 1}"#));
}

#[test]
fn response_headers_come_back_and_the_proxys_own_do_not_go_out() {
    let upstream = Upstream::scripted(|_: &Message, _| {
        respond_with(
            201,
            &["Location: /9", "Retry-After: 3", "Content-Encoding: gzip"],
            b"\x1f\x8b",
        )
    });
    let (world, gateway) = invoices(&upstream);
    let response = gateway.send(
        &post("/v1/invoices", &claimed(&world, 1))
            .header("Proxy-Authorization: Bearer x")
            .header("X-Continuum-Tenant: acme"),
    );
    assert_eq!(
        ["location", "retry-after", "content-encoding"].map(|name| response.header(name).unwrap()),
        ["/9", "3", "gzip"]
    );
    assert_eq!(response.body, b"\x1f\x8b");
    assert_eq!(
        ["proxy-authorization", "x-continuum-tenant"]
            .map(|name| upstream.seen()[0].header(name).is_some()),
        [false; 2]
    );
}

#[test]
fn a_target_without_a_leading_slash_cannot_change_the_host() {
    let (upstream, other) = (Upstream::start(), Upstream::start());
    let (world, gateway) = serving(&upstream, json!([entry("/", "invoice", "invoice:{id}")]));
    let body = claimed(&world, 1);
    for target in [
        format!("@{}/", other.address),
        format!("x@{}", other.address),
        ".evil.test/".into(),
        other.url("/"),
    ] {
        assert_eq!(gateway.send(&post(&target, &body)).outcome(), "400 bad_request", "{target}");
    }
    assert_eq!((upstream.connections(), other.connections()), (0, 0));
}

#[test]
fn a_huge_or_cut_off_reply_settles_on_its_status_and_is_never_a_reason_to_send_again() {
    let huge = "x".repeat(12 << 20);
    for (answer, length, is_whole) in [
        (respond(200, &huge), huge.len(), true),
        (
            format!(
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{huge}\r\n0\r\n\r\n",
                huge.len()
            )
            .into_bytes(),
            huge.len(),
            true,
        ),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart".to_vec(), 4, false),
    ] {
        let upstream = Upstream::scripted(move |_: &Message, _| answer.clone());
        let (world, gateway) = guarding(&upstream, AUTO);
        let response = gateway.send(&charge(&upstream, 1));
        assert_eq!(
            (response.outcome().as_str(), response.body.len(), response.is_whole),
            ("200 completed", length, is_whole)
        );
        assert_eq!(
            (gateway.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
            ("403 already_completed", 1)
        );
        assert!(world.stored().len() < 4 << 20);
    }
}

fn memory(store_id: Value, tenant: &str, record_key: &str) -> Call {
    post(
        "/",
        &json!({"store_id": store_id, "tenant": tenant, "record_key": record_key}).to_string(),
    )
}

#[test]
fn a_memory_keys_segments_cannot_shift_and_a_bound_tenant_writes_only_its_own() {
    let upstream = Upstream::start();
    let route = entry("/", "remember", "mem:{store_id}:{tenant}:{record_key}");
    let config = json!({"tenant_id": " acme ", "upstreams": [route], "connect_to": {"api.example.com:80": upstream.address}});
    let (world, gateway) = World::running(&config.to_string());
    world.run("claim remember mem:x:acme:doc:section:1").exits(0);
    assert!(
        gateway
            .send(&memory(json!("x:acme"), "doc", "section:1"))
            .text()
            .contains("malformed memory key")
    );
    assert_eq!(
        gateway.send(&memory(json!(["x:acme:"]), "acme", "1")).outcome(),
        "403 key_unavailable"
    );
    assert!(gateway.send(&memory(json!("x"), "rival", "1")).text().contains("tenant mismatch"));
    let own = memory(json!("x"), "acme", "doc:section:1");
    assert!(
        gateway
            .send(&own.clone().header("X-Continuum-Tenant: rival"))
            .text()
            .contains("tenant mismatch")
    );
    assert_eq!((gateway.send(&own).outcome().as_str(), upstream.hits()), ("200 completed", 1));
}

#[test]
fn a_memory_key_is_global_and_each_status_in_another_run_has_its_own_message() {
    let upstream = Upstream::scripted(|request: &Message, _| {
        respond(request.json()["record_key"].as_str().unwrap().parse().unwrap(), "")
    });
    let (world, gateway) =
        serving(&upstream, json!([entry("/", "remember", "mem:{store_id}:{tenant}:{record_key}")]));
    world.start_runs(&["first", "second"]);
    let write = |status: &str, run| gateway.send(&memory(json!("s"), "t", status).in_run(run));
    for status in ["200", "201", "400", "500"] {
        world.run(&format!("claim remember mem:s:t:{status} --run-id first")).exits(0);
        write(status, "first");
    }
    world.resolve("mem:s:t:201", "--compensated").exits(0);
    for (status, outcome, words) in [
        ("200", "403 already_completed", "already completed"),
        ("201", "403 claim_required", "previous attempt closed (compensated)"),
        ("400", "403 claim_required", "previous attempt closed (failed)"),
        ("500", "403 outcome_unknown", "outcome unknown"),
    ] {
        let refused = write(status, "second");
        assert!(
            refused.outcome() == outcome && refused.text().contains(words),
            "{}",
            refused.text()
        );
    }
    assert_eq!(upstream.hits(), 4);
}

#[test]
fn a_comment_or_an_unknown_field_in_a_companion_file_is_a_warning_unless_it_hides_a_known_one() {
    let world = World::empty();
    world.run("init").exits(0);
    let tool = r#""pay": {"key_template": "{id}", "owner": "billing"}"#;
    for (name, text) in [
        (
            "gate",
            format!(r#"{{"_comment": "why", "version": 1, "tools": {{"//": "more", {tool}}}}}"#),
        ),
        ("budgets", r#"{"_comment": ["a", "b"], "default_max_attempts": 2}"#.into()),
        ("mcp-policy", r#"{"_comment": "why", "allow": ["agent"]}"#.into()),
        ("risk-policy", r#"{"_comment": "why"}"#.into()),
    ] {
        world.write(&format!(".continuum/{name}.json"), text);
    }
    world.run("check").exits(0).says("`_comment` is taken for a comment").says("no field `owner`");
    let gate = |tool: &str| {
        world
            .write("call.json", format!(r#"{{"tool_name": "{tool}", "tool_input": {{"id": 1}}}}"#));
        world.run("gate --payload-file call.json")
    };
    world.start_runs(&["r"]);
    gate("Read").exits(0);
    gate("pay").exits(2).says("claim");
    for misspelt in [r#"{"_comment": "why", "tool": {}}"#, r#"{"gates": {}}"#] {
        world.write(".continuum/gate.json", misspelt);
        world.run("check").exits(1).says("has no field");
    }
}

#[test]
fn a_checkpoint_takes_a_trigger_of_any_name() {
    let world = World::empty();
    world.start_runs(&["r"]);
    world.run("checkpoint r --trigger before_deploy --reason tidy").exits(0);
    let taken = &world.events("STATE_CHECKPOINTED")[0]["payload"];
    assert_eq!([&taken["trigger"], &taken["reason"]], ["manual", "before_deploy: tidy"]);
}
