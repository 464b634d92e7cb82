//! What the logs and the store say, and what they must never hold.

use crate::harness::*;

#[test]
fn no_credential_query_value_raw_path_or_request_body_reaches_the_store_or_the_logs() {
    let upstream = Upstream::scripted(|request: &Message, _| match request.header("x-drop") {
        Some(_) => Vec::new(),
        None => respond_with(200, &["Set-Cookie: session=SECRETcookie"], b"stored-receipt"),
    });
    let host = upstream.url("");
    let config = format!(
        "[[routes]]\nhost = '{host}'\npath = '/hooks/{{token}}'\naction_type = 'post'\nkey_template = 'visible:{{order}}'\n\
         [[allow]]\nhost = '{host}'\nprefix = '/open'\nmethods = '*'"
    );
    for format in ["text", "json"] {
        let world = World::new(&config);
        let gateway = world.gateway(&format!("--log-format {format}"));
        let call = |url: &str, order: u32| {
            let call = Call::post(&format!("{url}/SECRETpath?api_key=SECRETquery"))
                .header("Authorization: Bearer SECRETtoken");
            call.header("Cookie: SECRETjar")
                .json(format!(r#"{{"order": {order}, "card": "SECRETcard"}}"#))
        };
        let hook = |order| call(&upstream.url("/hooks"), order);
        world.run("claim post visible:1 --expect card=SECRETcard").exits(0);
        world.run("claim post visible:2").exits(0);
        let outcomes = [
            hook(1),
            hook(1),
            hook(1).body(r#"{"order": 1, "card": "SECRETother"}"#),
            hook(2).header("X-Drop: 1"),
            hook(3),
            hook(3).body(r#"{"SECRETname": SECRETsyntax"#),
            hook(3).header("Content-Length: SECRETlength"),
            // SECRETuser:SECRETpassword
            hook(3).header("Proxy-Authorization: Basic U0VDUkVUdXNlcjpTRUNSRVRwYXNzd29yZA=="),
            call(&upstream.url("/open"), 1),
            call(&upstream.url("/closed"), 1),
            call("http://unknown.test", 1),
            call("http://SECRETuser:SECRETpassword@unknown.test", 1),
            Call::post("http://continuum.internal/v1/claim")
                .json(r#"{"action_type": "post", "key": "k", "expect": "SECRETpin"}"#),
        ]
        .map(|call| gateway.send(&call).status());
        assert_eq!(outcomes, [200, 200, 422, 502, 403, 400, 400, 400, 200, 403, 403, 400, 400]);

        let log = gateway.stop();
        let store = world.stored();
        assert!(store.contains("stored-receipt") && store.contains("REQUEST_REFUSED"));
        for (name, text) in [("log", log), ("store", store), ("export", world.run("export").stdout)]
        {
            assert!(text.contains("visible:1"), "{name}");
            assert!(
                !text.to_lowercase().contains("secret") && !text.contains("U0VDUkVU"),
                "{name}"
            );
        }
    }
}

#[test]
fn equal_requests_leave_different_digests_in_different_ledgers() {
    let upstream = Upstream::start();
    let [first, second] = [(); 2].map(|()| {
        let (world, gateway) = guarding(&upstream, AUTO);
        gateway.send(&charge(&upstream, 1).header("Authorization: guessable"));
        world.events("ACTION_DISPATCHED")[0]["payload"]["request"].clone()
    });
    assert!(first["fingerprint"] != second["fingerprint"] && first["account"] != second["account"]);
}

#[test]
fn each_request_has_one_line_in_the_access_log() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(
        &upstream,
        &format!("{AUTO}\n[[allow]]\nhost = '{}'", upstream.url("")),
    ));
    let gateway = world.gateway("--json");
    for call in [
        charge(&upstream, 1),
        charge(&upstream, 1),
        Call::get(&upstream.url("/x")),
        Call::get("http://no.test/a"),
        Call::get("a b"),
    ] {
        gateway.send(&call);
    }
    let lines: Vec<serde_json::Value> =
        gateway.stop().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let requests: Vec<_> = lines.iter().filter(|line| line["verdict"].is_string()).collect();
    assert_eq!(
        requests.iter().map(|line| &line["verdict"]).collect::<Vec<_>>(),
        ["sent", "replayed", "allowed", "refused", "refused"]
    );
    assert_eq!(
        [&requests[0]["key"], &requests[0]["path"], &requests[0]["action_status"]],
        ["charge:1", "/v1/charges", "completed"]
    );
    assert_eq!([&requests[3]["code"], &requests[3]["host"]], ["host_denied", "no.test"]);

    let quiet = world.gateway("--no-access-log");
    quiet.send(&charge(&upstream, 1));
    assert!(!quiet.stop().contains("charge:1"));
}

#[test]
fn refusals_and_allowed_writes_are_counted_in_the_chain_and_reads_are_not() {
    let upstream = Upstream::start();
    let (world, gateway) =
        World::running(&format!("[[allow]]\nhost = '{}'\nmethods = '*'", upstream.url("")));
    let calls = [
        Call::get("http://no.test/"),
        Call::post(&upstream.url("/")),
        Call::get(&upstream.url("/")),
    ];
    let mut client = gateway.connect();
    calls.iter().cycle().take(3 * 300).for_each(|call| drop(client.send(call)));
    gateway.stop();
    for kind in ["REQUEST_REFUSED", "WRITE_ALLOWED"] {
        let counts: Vec<_> = world
            .events(kind)
            .iter()
            .map(|event| event["payload"]["count"].as_u64().unwrap())
            .collect();
        assert_eq!(counts.iter().sum::<u64>(), 300);
        assert!(counts.len() < 300);
    }
}

#[test]
fn a_hostile_key_stays_text_in_headers_logs_and_listings() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, AUTO);
    let hostile = |amount| {
        charge(&upstream, 0)
            .body(format!(r#"{{"order": "x\r\nInjected: 1\u001b[2Jy", "amount": {amount}}}"#))
    };
    gateway.send(&hostile(1));
    let refused = gateway.send(&hostile(2));
    assert_eq!(
        (refused.outcome().as_str(), refused.header("injected")),
        ("422 payload_mismatch", None)
    );
    for text in [gateway.stop(), world.run("actions").stdout, world.run("events").stdout] {
        assert!(
            text.contains("Injected")
                && !text.contains(['\x1b', '\r'])
                && !text.contains("\nInjected"),
            "{text}"
        );
    }
}
