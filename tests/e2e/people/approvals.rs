//! Requests that wait for people.

use super::*;

const ONE: &str = "high = 1\nhold = 0";

/// Sends a request that needs an approval, and gives the approval's id.
#[track_caller]
fn ask(gateway: &Gateway, call: &Call) -> String {
    let reply = gateway.send(call);
    assert_eq!(reply.outcome(), "403 approval_required");
    reply.json()["approval_id"].as_str().unwrap().into()
}

#[test]
fn a_held_request_goes_on_once_two_people_have_filled_its_two_roles() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&config(&upstream, "risk = 'high'", "hold = '1m'"));
    let other = world.gateway("");
    let mut held = [&gateway, &gateway, &other].map(|gateway| gateway.begin(&charge(&upstream, 1)));
    let approve = format!("approve {}", pending(&world));
    world.run(&approve).exits(2).says("CONTINUUM_OPERATOR_TOKEN");
    decide(&world, "nobody", &approve).exits(1).says("not that of any");
    decide(&world, "cy", &approve).exits(1).says("none of the roles");
    decide(&world, "ada", &approve).exits(0).says("still needs: security_reviewer");
    decide(&world, "ada", &approve).exits(1).says("one person fills one role");
    assert_eq!(upstream.hits(), 0);

    decide(&world, "bob", &approve).exits(0).says("is approved");
    assert_eq!(held.each_mut().map(|it| it.read().json()["id"].clone()), ["ch_1"; 3]);
    assert_eq!(
        (upstream.hits(), approvals(&world).len(), world.events("REQUEST_HELD").len()),
        (1, 0, 1)
    );
    assert_eq!(
        world.events("ACTION_DISPATCHED")[0]["payload"]["approval"]["approved_by"],
        json!(["ada", "bob"])
    );
    decide(&world, "dee", &approve).exits(2).says("was used");
    world.run("verify").exits(0);
}

#[test]
fn an_approval_is_for_that_very_request_once_and_outlives_the_gateway() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        1 => respond(429, "{}"),
        2 => respond(402, "{}"),
        _ => Upstream::receipt(request, number),
    });
    let (world, gateway) =
        World::running(&config(&upstream, "risk = 'high'\nmatch_fields = 'order'", ONE));
    let ten = pay(&upstream, r#"{"order": 1, "amount": 10}"#);
    let id = ask(&gateway, &ten);
    assert_eq!(ask(&gateway, &pay(&upstream, r#"{"amount":10.0,"order":1}"#)), id);
    decide(&world, "cy", &format!("approve {id}")).exits(0);
    world.kill(gateway);

    let gateway = world.gateway("");
    for other in [
        pay(&upstream, r#"{"order": 1, "amount": 99999}"#),
        pay(&upstream, r#"{"order": 2, "amount": 10}"#),
        ten.clone().header("Authorization: Bearer another-account"),
        Call::post(&upstream.url("/v1/charges?amount=99999")).json(r#"{"order": 1, "amount": 10}"#),
    ] {
        assert_ne!(ask(&gateway, &other), id);
    }
    assert_eq!(upstream.hits(), 0);
    assert_eq!(gateway.send(&ten).status(), 429);
    ask(&gateway, &pay(&upstream, r#"{"order": 1, "amount": 99999}"#));
    assert_eq!(gateway.send(&ten).status(), 402, "what was not performed keeps its approval");
    let again = ask(&gateway, &ten);
    decide(&world, "cy", &format!("approve {id}")).exits(2);
    decide(&world, "cy", &format!("approve {again}")).exits(0);
    assert_eq!([gateway.send(&ten).status(), gateway.send(&ten).status()], [200, 200]);
    assert!(upstream.hits() == 3 && upstream.seen().iter().all(|it| it.json()["amount"] == 10));
}

#[test]
fn risk_when_raises_the_risk_and_so_does_whatever_cannot_be_told() {
    let upstream = Upstream::start();
    let raised = "risk = 'medium'\nrisk_when = [{ field = 'amount', above = 10_000 }, { field = 'amount', above = 1000000, risk = 'critical' }]";
    let (world, gateway) = World::running(&config(&upstream, raised, "hold = 0"));
    for (order, (fields, risk)) in [
        (r#""amount": 10000"#, None),
        (r#""amount": -99999"#, None),
        (r#""note": "none""#, None),
        (r#""amount": 10000.000000000000001"#, Some(("high", 2))),
        (r#""amount": " 99999""#, Some(("high", 2))),
        (r#""amount": 1000001"#, Some(("critical", 3))),
        (r#""amount": 1e9"#, Some(("critical", 3))),
        (r#""amount": "99,999""#, Some(("critical", 3))),
        (r#""amount": 1, "amount": 99999"#, Some(("critical", 3))),
        (r#""Amount": 99999"#, Some(("critical", 3))),
        (r#""amount": [99999]"#, Some(("critical", 3))),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = gateway.send(&pay(&upstream, format!(r#"{{"order": {order}, {fields}}}"#)));
        let held = approvals(&world).into_iter().find(|it| it["key"] == format!("charge:{order}"));
        let held = held
            .as_ref()
            .map(|it| (it["risk"].as_str().unwrap(), it["roles"].as_array().unwrap().len()));
        assert_eq!(
            (held, reply.status()),
            (risk, if risk.is_some() { 403 } else { 200 }),
            "{fields}"
        );
    }
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn approvers_see_the_fields_with_secrets_masked_and_only_until_it_is_decided() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&config(
        &upstream,
        "risk_when = { field = 'zz', above = 5 }",
        &format!("{ONE}\nmask = 'IBAN'"),
    ));
    let body = json!({
        "order": 1, "zz": 6, "to": "private-words", "max_tokens": 7, "card": {"number": "4242 4242 4242 4242", "cvc": "314"},
        "apiKey": "first-secret", "iban": "second-secret", "memo": "use sk_live_0123456789abcdef now", "zpadding": vec![0; 600],
    });
    let id = ask(
        &gateway,
        &Call::post(&upstream.url("/v1/charges?access_token=third-secret")).json(body.to_string()),
    );
    let request = approvals(&world)[0]["request"].clone();
    let shown =
        Vec::from_iter(request["fields"].as_array().unwrap().iter().map(|it| {
            format!("{}={}", it["name"].as_str().unwrap(), it["value"].as_str().unwrap())
        }));
    assert_eq!(
        shown[..10].join(" "),
        "order=1 zz=6 ?access_token=•••• apiKey=•••• card.cvc=•••• card.number=•••• 4242 iban=•••• max_tokens=7 memo=use •••• now to=private-words"
    );
    world.run("approvals").says("NOT SHOWN: 110 more fields");
    assert!(
        world.store_holds("private-words")
            && !world.store_holds("-secret")
            && !world.store_holds("sk_live")
    );
    assert!(!world.run("export").stdout.contains("private-words"));
    world.run("backup before.redb").exits(0);
    world.run("approvals --db before.redb").says("private-words");

    decide(&world, "ada", &format!("approve {id}")).exits(0);
    assert_eq!(approvals(&world)[0]["request"], Value::Null);
    world.run("backup after.redb").exits(0);
    assert!(
        !String::from_utf8_lossy(&std::fs::read(world.path("after.redb")).unwrap())
            .contains("private-words")
    );
}

#[test]
fn a_rejection_ends_the_hold_and_stands_until_the_approval_expires() {
    let upstream = Upstream::start();
    let (world, gateway) =
        World::running(&config(&upstream, "risk = 'high'", "high = 'ada'\nhold = '1m'"));
    let mut held = gateway.begin(&charge(&upstream, 1));
    let id = pending(&world);
    decide(&world, "bob", &format!("reject {id}")).exits(1);
    decide(&world, "ada", &format!("reject {id} --note wrong-customer")).exits(0);
    assert!(held.read().text().contains("wrong-customer"));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 approval_rejected");
    decide(&world, "ada", &format!("approve {id}")).exits(1).says("has rejected it");

    gateway.reloads(|| {
        world.configure(&config(&upstream, "risk = 'high'", &format!("{ONE}\nexpires = '3s'")))
    });
    let short = ask(&gateway, &charge(&upstream, 2));
    decide(&world, "ada", &format!("approve {short}")).exits(0);
    wait_until("it has expired", || !world.events("APPROVALS_EXPIRED").is_empty());
    assert_ne!(ask(&gateway, &charge(&upstream, 2)), short);
    assert_eq!(upstream.hits(), 0);
    world.run("verify").exits(0);
}

#[test]
fn a_gateway_counts_only_the_operators_of_its_own_config() {
    let upstream = Upstream::start();
    let ours = config(&upstream, "risk = 'high'", ONE);
    let (world, gateway) = World::running(&ours);
    world.write("forged.toml", ours.replace("ada-token", "agent-token"));
    let id = ask(&gateway, &charge(&upstream, 1));
    decide(&world, "agent", &format!("approve {id} --config forged.toml")).exits(0);
    let id = ask(&gateway, &charge(&upstream, 1));

    world.write("token", format!("\u{feff}{}\r\n", token("bob")));
    world.run(&format!("approve {id} --token-file token")).exits(0);
    let digest = world.shell("printf %s eve-token-0123456789 | sha256sum | cut -c-64").stdout;
    let replaced = ours.replace(
        "bob = { token = 'bob-token-0123456789'",
        &format!("eve = {{ token_sha256 = '{}'", digest.trim()),
    );
    gateway.reloads(|| world.configure(&replaced));
    let id = ask(&gateway, &charge(&upstream, 1));
    assert_eq!(upstream.hits(), 0);
    decide(&world, "eve", &format!("approve {id}")).exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).status(), 200);
}

#[test]
fn waiting_is_bounded_and_keeps_no_gateway_from_stopping() {
    let upstream = Upstream::start();
    let limits = "high = 1\nhold = '10m'\n[limits]\napprovals = 2\nheld_requests = 1";
    let (world, gateway) = World::running(&config(&upstream, "risk = 'high'", limits));
    let mut held = gateway.begin(&charge(&upstream, 1));
    pending(&world);
    ask(&gateway, &charge(&upstream, 2));
    assert_eq!(gateway.send(&charge(&upstream, 3)).outcome(), "503 overloaded");
    gateway.stop();
    assert_eq!(held.read().outcome(), "403 approval_required");
}

#[test]
fn a_config_that_nobody_could_approve_under_or_that_shares_a_token_is_named() {
    let upstream = Upstream::start();
    let check = |config: String| World::new(&config).run("check");
    check(charge_route(&upstream, "risk = 'critical'")).exits(0).says("nobody can approve");
    check(config(&upstream, "risk = 'high'", "high = []")).exits(1).says("from 1 to 8");
    check(config(&upstream, "risk = 'high'\nrisk_when = { field = 'a', above = 1 }", ""))
        .exits(1)
        .says("would not raise");
    check(config(&upstream, "risk_when = { field = 'a', above = '10k' }", ""))
        .exits(1)
        .says("plain number");
    let shared = World::new(&format!("{OPERATORS}[agents.bot]\ntoken = '{}'", token("cy")));
    shared.run("gateway --port 0").exits(1).says("'bot' and 'cy' have the same token");

    let world = World::new("[operators.ada]\ntoken = '${ADA}'");
    let script =
        format!("ADA={0} CONTINUUM_OPERATOR_TOKEN={0} continuum exec -- env", token("ada"));
    assert!(!world.shell(&script).exits(0).stdout.contains(&token("ada")));
}

fn labelled(upstream: &Upstream, label: &str, body: &str) -> Call {
    Call::post(&upstream.url("/v1/charges")).header(&format!("Content-Type: {label}")).body(body)
}

const FORM: &str = "application/x-www-form-urlencoded";

#[test]
fn an_approval_covers_no_other_reading_of_the_same_fields() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&config(&upstream, "risk = 'high'", ONE));
    let smuggling = r#"{"order":1,"amount":10,"token":"&amount=99999&x="}"#;
    for (approved, other) in [
        (pay(&upstream, smuggling), labelled(&upstream, FORM, smuggling)),
        (
            pay(&upstream, r#"{"order":2,"Amount":99999,"amount":10}"#),
            pay(&upstream, r#"{"order":2,"amount":10,"Amount":99999}"#),
        ),
        (
            labelled(&upstream, FORM, "order=3&x=1%3Bamount%3D99999"),
            labelled(&upstream, FORM, "order=3&x=1;amount=99999"),
        ),
    ] {
        let id = ask(&gateway, &approved);
        decide(&world, "cy", &format!("approve {id}")).exits(0);
        assert_ne!(ask(&gateway, &other), id);
    }
    assert_eq!(upstream.hits(), 0);
    assert!(
        json!(approvals(&world))
            .to_string()
            .contains(r#"if_read_as_a_form.amount","value":"99999"#)
    );
}

#[test]
fn no_spelling_that_a_server_may_take_for_the_field_escapes_risk_when() {
    let upstream = Upstream::start();
    let raised =
        "risk_when = [{ field = 'amount', above = 100 }, { field = 'currency', one_of = 'btc' }]";
    let (world, gateway) = World::running(&config(&upstream, raised, ONE));
    for fields in
        ["currency=BTC", "+amount=999", "amount%00=999", "[amount]=999", "amount=1&x=1;amount=999"]
    {
        ask(&gateway, &labelled(&upstream, FORM, &format!("order=1&{fields}")));
    }
    let plain = labelled(&upstream, FORM, "order=1&amount=1&currency=eur&note=a%3Bamount%3D999");
    assert_eq!((gateway.send(&plain).status(), upstream.hits()), (200, 1));
    let explained = world
        .run(&format!("check --json POST {} -d order=1&amount=999", upstream.url("/v1/charges")));
    assert_eq!(explained.json()["risk"], "high");
}

#[test]
fn masking_hides_secrets_by_name_and_shape_but_not_what_is_being_approved() {
    let upstream = Upstream::start();
    let raised = "risk_when = { field = 'token_amount', above = 5 }";
    let (world, gateway) = World::running(&config(&upstream, raised, ONE));
    ask(
        &gateway,
        &pay(
            &upstream,
            json!({
                "order": 1, "token_amount": 99999, "sql": "DROP TABLE users; -- PRIVATE KEY-----",
                "cardCvc": "hidden", "cvv2": "hidden", "passwordConfirmation": "hidden", "cc": "4242424242424242",
                "hook": "https://hooks.example.com/hiddenA1hiddenA1hiddenA1", "invoice": "4242424242424241",
            }),
        ),
    );
    let shown =
        world.run("approvals").says("99999").says("DROP TABLE users").says("4242424242424241");
    let shown = shown.says("NOT SHOWN: 5 values, masked").stdout;
    assert!(!shown.contains("hidden") && !shown.contains("4242424242424242"), "{shown}");
}

#[test]
fn a_retry_needs_its_approvers_still_and_a_rejection_makes_room() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(429, "{}"));
    let with_cy = config(&upstream, "risk = 'high'", &format!("{ONE}\n[limits]\napprovals = 1"));
    let (world, gateway) = World::running(&with_cy);
    let first = ask(&gateway, &charge(&upstream, 1));
    assert_eq!(gateway.send(&charge(&upstream, 2)).outcome(), "503 overloaded");
    decide(&world, "cy", &format!("reject {first}")).exits(0);
    let second = ask(&gateway, &charge(&upstream, 2));
    decide(&world, "cy", &format!("approve {second}")).exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 2)).status(), 429);
    gateway.reloads(|| world.configure(&with_cy.replace("cy = ", "# ")));
    ask(&gateway, &charge(&upstream, 2));
    assert_eq!(upstream.hits(), 1);
    world.run("verify").exits(0);
}

#[test]
fn check_and_doctor_say_when_a_running_gateway_has_refused_the_config() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&charge_route(&upstream, AUTO));
    let with_variable = |command| Ran::of(world.command(command).env("ADA", token("ada")));
    world.configure(&config(&upstream, "risk = 'high'", ONE).replace(&token("ada"), "${ADA}"));
    gateway.wait_for_log("not reloaded");
    with_variable("check").exits(0).says("old rules stay in force");
    with_variable("doctor").exits(1).says("old rules stay in force");
    gateway.reloads(|| world.configure(&config(&upstream, "risk = 'high'", ONE)));
    assert!(!with_variable("check").stderr.contains("old rules"));
}

#[test]
fn a_reworded_request_replaces_the_pending_approval_of_its_key() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&config(&upstream, "risk = 'high'", ONE));
    let tries = ["sorry", "our apologies", "we regret"]
        .map(|note| pay(&upstream, json!({"order": 1, "note": note})));
    let ids = tries.each_ref().map(|request| ask(&gateway, request));
    assert_eq!((approvals(&world).len(), pending(&world)), (1, ids[2].clone()));
    decide(&world, "cy", &format!("approve {}", ids[0])).exits(2);
    decide(&world, "cy", &format!("approve {}", ids[2])).exits(0);
    // A granted approval gives way only to a newer one that is granted too.
    let newer = ask(&gateway, &tries[0]);
    assert_eq!(approvals(&world).len(), 2);
    decide(&world, "cy", &format!("approve {newer}")).exits(0);
    assert_eq!((approvals(&world).len(), pending(&world)), (1, newer));
    assert_eq!((gateway.send(&tries[0]).status(), upstream.hits()), (200, 1));
    assert!(approvals(&world).is_empty());
    world.run("verify").exits(0);
}
