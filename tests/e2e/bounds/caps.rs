//! Caps on effects.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::*;
use crate::protocols::{APPROVER, approve};

fn capped(upstream: &Upstream, route: &str, settings: &str) -> World {
    World::new(
        &(charge_route(upstream, &format!("{AUTO}\nsettle_time = 0\n{route}")) + &cap(settings)),
    )
}

#[test]
fn amounts_add_up_exactly_and_no_odd_one_lowers_a_total() {
    let upstream = Upstream::start();
    let world = capped(&upstream, "", "sum = 'amount'\nmax = '30.3'");
    let gateway = world.gateway("");
    let form = |target: &str, body: &str| {
        let call = Call::post(&upstream.url(target)).body(body);
        call.header("Content-Type: application/x-www-form-urlencoded")
    };
    let odd = ["-5", r#""-5""#, "1e1", r#""1e1""#, "null", "[1]", "true", r#""""#, r#""1,0""#]
        .map(|amount| pay(&upstream, "odd", &format!(r#""amount": {amount}"#)));
    for request in odd.into_iter().chain([
        pay(&upstream, "odd", r#""total": 1"#),
        pay(&upstream, "odd", r#""amount": 1, "amount": 99"#),
        pay(&upstream, "odd", r#""amount": 1, "Amount": 99"#),
        form("/v1/charges", "order=odd&amount=1&amount=99"),
        form("/v1/charges", "order=odd&amount=1&a=b;amount=99"),
        form("/v1/charges?amount=99", "order=odd&amount=1"),
    ]) {
        let sent = String::from_utf8_lossy(&request.bytes()).into_owned();
        assert_eq!(gateway.send(&request).outcome(), "403 amount_unavailable", "{sent}");
    }
    for request in [
        pay(&upstream, 1, r#""amount": 10"#),
        pay(&upstream, 2, r#""amount": "10.00""#),
        form("/v1/charges", "order=3&amount=10"),
        pay(&upstream, 4, r#""amount": 0.1"#),
        pay(&upstream, 5, r#""amount": 0.2"#),
    ] {
        assert_eq!(gateway.send(&request).outcome(), "200 completed");
    }
    let refused = gateway.send(&pay(&upstream, 6, r#""amount": 0.000001"#));
    assert_eq!(refused.outcome(), "403 cap_exceeded");
    assert!(
        refused.text().contains("0 of 30.3 is left, and waiting will not"),
        "{}",
        refused.text()
    );
    assert_eq!(gateway.send(&pay(&upstream, 1, r#""amount": 10"#)).outcome(), "200 replayed");
    assert_eq!((upstream.hits(), used(&world)), (5, vec!["30.3".into()]));
    let check = format!("--json check POST {} --data order=7&amount=", upstream.url("/v1/charges"));
    assert_eq!(world.run(&format!("{check}2.50")).json()["costs"]["spend"], "2.5");
    assert_eq!(world.run(&format!("{check}-1")).json()["code"], "amount_unavailable");
    world.run("verify").exits(0);
}

#[test]
fn only_an_effect_that_certainly_did_not_happen_gives_its_amount_back() {
    let upstream = Upstream::scripted(as_asked);
    let world = capped(&upstream, "idempotency_header = 'Key'", "sum = 'amount'\nmax = 1000");
    let gateway = world.gateway("");
    let send = |order: u32, status| {
        gateway.send(&pay(&upstream, order, &format!(r#""amount": {order}, "status": {status}"#)));
        used(&world).concat()
    };
    assert_eq!([send(1, 402), send(2, 429), send(4, 200), send(8, 500)], ["0", "0", "4", "12"]);
    // This is a resend.
    assert_eq!((send(8, 500).as_str(), upstream.hits()), ("12", 5));
    for (verdict, expected) in [
        ("charge:4 --compensated", "12"),
        ("charge:8 --not-occurred --force", "4"),
        ("charge:1 --occurred", "5"),
    ] {
        world.run(&format!("resolve charge {verdict}")).exits(0);
        assert_eq!(used(&world), [expected], "{verdict}");
    }
    world.run("claim charge charge:4").exits(0);
    assert_eq!(send(4, 200), "9");
    world.run("verify").exits(0);
}

#[test]
fn a_write_that_sets_a_state_counts_each_time_and_across_restarts() {
    let upstream = Upstream::start();
    let world = capped(&upstream, "on_duplicate = 'send'", "max = 2");
    let outcomes = [(); 3].map(|()| world.gateway("").send(&charge(&upstream, 1)).outcome());
    assert_eq!(outcomes, ["200 completed", "200 completed", "403 cap_exceeded"]);
}

#[test]
fn each_run_and_each_value_has_its_own_total_and_children_share_their_parents() {
    let upstream = Upstream::start();
    let world = capped(&upstream, "", "max = 1\nper = 'run'\nby = 'currency'");
    world.start_runs(&["a", "b"]);
    world.run("start child --goal x --parent a").exits(0);
    let gateway = world.gateway("");
    for (order, (run, currency, expected)) in [
        ("child", "usd", "200 completed"),
        ("a", "USD", "403 cap_exceeded"),
        ("a", "eur", "200 completed"),
        ("child", "eur", "403 cap_exceeded"),
        ("b", "usd", "200 completed"),
        ("b", "", "403 amount_unavailable"),
    ]
    .into_iter()
    .enumerate()
    {
        let request = pay(&upstream, order, &format!(r#""currency": "{currency}""#)).in_run(run);
        assert_eq!(gateway.send(&request).outcome(), expected, "{run} {currency}");
    }
    let shown = world.run("caps child").exits(0).says("run 'a', eur").stdout;
    assert!(!shown.contains("run 'b'"), "{shown}");
}

#[test]
fn agents_and_tenants_have_their_own_totals() {
    let agents = "[agents]\na = { token = 'a-0123456789abcdef', tenant = 'one' }\n\
                  b = { token = 'b-0123456789abcdef', tenant = 'one' }\n\
                  c = { token = 'c-0123456789abcdef', tenant = 'two' }";
    for (per, expected) in [
        ("agent", [200, 403, 200, 200]),
        ("tenant", [200, 403, 403, 200]),
        ("all", [200, 403, 403, 403]),
    ] {
        let upstream = Upstream::start();
        let world = capped(&upstream, "", &format!("max = 1\nper = '{per}'\n{agents}"));
        let gateway = world.gateway("");
        let statuses = [(1, "a"), (2, "a"), (3, "b"), (4, "c")].map(|(order, agent)| {
            gateway
                .send(&charge(&upstream, order).login(&format!(":{agent}-0123456789abcdef")))
                .status()
        });
        assert_eq!(statuses, expected, "{per}");
    }
}

#[test]
fn a_refusal_says_when_there_will_be_room_and_then_there_is() {
    let upstream = Upstream::start();
    let world = capped(&upstream, "", "sum = 'amount'\nmax = 15\nwindow = '1h'");
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    let refused = gateway.send(&charge(&upstream, 2));
    assert!(refused.text().contains("5 of 15 is left, and there is room for it from 20"));
    let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!((3500..=3660).contains(&wait), "{wait}");

    let world = capped(&upstream, "", "max = 1\nwindow = '300ms'");
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    wait_until("the window has moved on", || gateway.send(&charge(&upstream, 2)).status() == 200);
}

#[test]
fn an_approval_lets_one_request_past_a_cap_and_one_for_its_risk_does_not() {
    let upstream = Upstream::start();
    let risky = "risk_when = { field = 'order', equals = 2 }";
    let world = capped(&upstream, risky, &format!("max = 1\nover = 'approve'\n{APPROVER}"));
    let gateway = world.gateway("");
    let send = |order| gateway.send(&charge(&upstream, order)).outcome();
    assert_eq!(send(2), "403 approval_required");
    approve(&world);
    assert_eq!([send(1), send(2)], ["200 completed", "403 approval_required"]);
    assert!(approve(&world).contains("It would exceed the cap 'spend'"));
    assert_eq!([send(2), send(3)], ["200 completed", "403 approval_required"]);
    assert_eq!((upstream.hits(), used(&world)), (2, vec!["2".into()]));
}

#[test]
fn the_agents_own_claims_are_capped() {
    let (world, gateway) = World::running(&cap("sum = 'amount'\nmax = 10"));
    world.start_runs(&["r"]);
    let call = |name: &str, mut fields: Value| {
        fields["run_id"] = json!("r");
        gateway
            .send(
                &Call::post(&format!("http://continuum.internal/v1/{name}"))
                    .json(fields.to_string()),
            )
            .json()
    };
    let claim = |key, amount: u32| {
        call(
            "intercept_action",
            json!({"action_type": "charge", "key": key, "arguments": {"amount": amount}}),
        )
    };
    let first = claim("a", 7);
    assert_eq!(
        (&first["proceed"], &claim("b", 7)["reason_code"]),
        (&json!(true), &json!("cap_exceeded"))
    );
    call(
        "fail_action",
        json!({"action_key": first["action_key"], "error": "declined", "certain": true}),
    );
    assert_eq!(claim("b", 7)["proceed"], true);
    world.run("claim charge c").exits(21).says("`amount`, which is missing");
    world.run("claim charge c --expect amount=4").exits(21).says("3 of 10 is left");
    world.run("claim charge c --expect amount=3").exits(0);
    world.run("verify").exits(0);
}

#[test]
fn a_metric_and_one_webhook_warn_before_a_cap_is_reached() {
    let (upstream, receiver) = (Upstream::start(), Upstream::start());
    let world = capped(&upstream, "", "max = 5");
    let endpoint = json!({"url": receiver.url("/"), "secret": "signing-secret"});
    world.write(".continuum/webhooks.json", json!({"endpoints": [endpoint]}).to_string());
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let warnings = [1, 2, 3, 4].map(|order| {
        gateway.send(&charge(&upstream, order));
        gateway.metric("caps_warning").unwrap()
    });
    assert_eq!(warnings, [0, 0, 0, 1]);
    assert!(
        gateway.admin("/metrics").text().contains(r#"continuum_cap_used_ratio{cap="spend"} 0.8"#)
    );
    receiver.wait_for(1);
    gateway.send(&charge(&upstream, 5));
    gateway.stop();
    let news = receiver.seen()[0].json();
    assert_eq!(
        (receiver.hits(), &news["event"], &news["left"]),
        (1, &json!("cap_warning"), &json!("1"))
    );
}

#[test]
fn racing_requests_through_three_gateways_with_kills_never_pass_the_maximum() {
    const MAX: u64 = 400;
    let upstream = Upstream::scripted(as_asked);
    let world = capped(&upstream, "", &format!("sum = 'amount'\nmax = {MAX}\nwindow = '1h'"));
    let runs = ["a", "b", "c", "d"];
    world.start_runs(&runs);
    let mut gateways = [(); 3].map(|()| world.gateway(""));
    for wave in 0..4 {
        let clients: Vec<_> = (wave * 50..wave * 50 + 50)
            .map(|order: usize| {
                let status = [200, 200, 402, 500, 200][order % 5];
                let fields = format!(r#""amount": {}, "status": {status}"#, 1 + order % 7);
                let request = pay(&upstream, order, &fields).in_run(runs[order % 4]);
                let mut socket = TcpStream::connect(gateways[order % 3].address).unwrap();
                socket.write_all(&request.bytes()).unwrap();
                socket
            })
            .collect();
        let mut clients = clients.into_iter();
        // The kill comes as soon as one request has been answered, while the rest are under way.
        drop(clients.next().unwrap().read(&mut [0]));
        gateways[wave % 3].signal("KILL");
        gateways[wave % 3] = world.gateway("");
        clients.for_each(|mut client| drop(client.read(&mut [0])));
    }
    let top_up = |order| gateways[0].send(&pay(&upstream, order, r#""amount": 7"#)).outcome();
    assert!((200..300).map(top_up).any(|outcome| outcome == "403 cap_exceeded"));

    let requests = upstream.seen();
    let performed = requests.iter().map(Message::json).filter(|body| body["status"] != 402);
    let performed: u64 = performed.map(|body| body["amount"].as_u64().unwrap()).sum();
    let counted: u64 = used(&world)[0].parse().unwrap();
    assert!(0 < performed && performed <= counted && counted <= MAX, "{performed} {counted}");
    world.run("verify").exits(0);
}

#[test]
fn a_limit_that_would_not_hold_is_an_error_or_a_warning() {
    let route = "[[routes]]\nhost = 'a.test'\naction_type = 'shop.charge'\nkey_template = '{id}'\n";
    for (config, code, words) in [
        (cap("max = -1"), 1, "is negative"),
        (cap("max = 1e3"), 1, "not a plain number"),
        (cap("max = 1\nwarn_at = 2"), 1, "above `max`"),
        (cap("max = 1").repeat(2), 1, "another cap has this name"),
        (cap("max = 1\nby = '@header.Authorization'"), 1, "credential"),
        ("[[caps]]\nname = 'a'\nmax = 1".into(), 1, "either `action_types` or `calls`"),
        ("[[caps]]\nname = 'a'\nmax = 1\ncalls = 'a.test'".into(), 1, "would limit nothing"),
        (cap("max = 1\nover = 'approve'"), 0, "nobody can approve"),
        (cap("max = 1") + route, 0, "did you mean `shop.charge`?"),
        (format!("{route}rate = '2/day'"), 0, "add a [[caps]] table"),
        (cap("max = 50_000"), 0, "max = \"50000\""),
    ] {
        World::new(&config).run("check").exits(code).says(words);
    }
    assert_eq!(World::new(&format!("{route}rate = '2/min'")).run("check").exits(0).stderr, "");
}

#[test]
fn approvers_are_shown_every_cap_that_they_let_a_request_past() {
    let upstream = Upstream::start();
    let count = cap("max = 2\nover = 'approve'").replace("spend", "count");
    let world = capped(
        &upstream,
        "",
        &format!("sum = 'amount'\nmax = 10\nover = 'approve'\n{count}{APPROVER}"),
    );
    let gateway = world.gateway("");
    let send = |order, amount: u32| {
        gateway.send(&pay(&upstream, order, &format!(r#""amount": {amount}"#))).outcome()
    };
    assert_eq!([send(1, 1), send(2, 50)], ["200 completed", "403 approval_required"]);
    assert!(approve(&world).contains("exceed the cap 'spend'."));
    assert_eq!([send(3, 1), send(2, 50)], ["200 completed", "403 approval_required"]);
    assert!(approve(&world).contains("exceed the cap 'spend' and the cap 'count'."));
    assert_eq!((send(2, 50).as_str(), upstream.hits()), ("200 completed", 3));
}
