//! `show` fields, `continuum report`, and finding an action by its type and key.

use serde_json::json;

use super::*;

const SHOWING: &str = "claim = 'auto'\nexternal_id = '{id}'\nsettle_time = 0\n\
                       show = ['amount', 'currency', 'to.*.email', 'card', 'api_key']";

#[test]
fn a_report_tells_what_a_run_and_its_children_did_with_totals() {
    let upstream = Upstream::scripted(as_asked);
    let (world, gateway) = guarding(&upstream, SHOWING);
    world.start_runs(&["job", "other"]);
    world.run("start part --goal x --parent job").exits(0);
    let to =
        r#""to": [{"email": "a@private.test", "name": "Unshown"}, {"email": "b@x.test\u001b[2J"}]"#;
    for (order, run, fields) in [
        (1, "job", format!(r#""amount": 0.1, "currency": "usd", {to}"#)),
        (
            2,
            "part",
            r#""amount": "0.2", "currency": "USD", "card": "4242424242424242", "api_key": "k""#
                .into(),
        ),
        (3, "job", r#""amount": 5, "currency": "usd", "status": 500"#.into()),
        (4, "job", r#""amount": 7, "currency": "usd", "status": 429"#.into()),
        (5, "other", r#""amount": 9"#.into()),
    ] {
        gateway.send(&pay(&upstream, order, &fields).in_run(run));
    }
    let report = world.run("report job --json").exits(0).json();
    assert_eq!(column(&report["effects"], "key"), ["charge:1", "charge:2", "charge:3"]);
    assert_eq!(column(&report["effects"], "external_id"), ["ch_1", "ch_2", "-"]);
    assert_eq!(
        report["effects"][1]["shown"],
        json!({"amount": "0.2", "currency": "USD", "card": "•••• 4242", "api_key": "••••"})
    );
    let text = world.run("report job").exits(0).says("a@private.test, b@x.test");
    let text = text.says("charge in usd: 2 completed (amount 0.3), 1 unknown (amount 5)").stdout;
    assert!(
        !text.contains('\u{1b}')
            && !world.store_holds("Unshown")
            && !world.store_holds("4242424242424242")
    );
    assert!(!world.run("export").stdout.contains("private.test"));

    world.run("status job").exits(0).says("1 started, 1 completed, 1 unknown");
    world.run("actions --type charge").says("amount=0.1 currency=usd");
    world.run("actions --type other").says("no actions");
    world.run("report nobody").exits(2);
    gateway.stop();
    world.run("backup copy.redb").exits(0);
    assert_eq!(world.run("--db copy.redb report job --json").exits(0).json(), report);
}

#[test]
fn each_repeat_that_is_meant_is_an_effect_and_a_resend_is_not() {
    let upstream = Upstream::scripted(|request: &Message, number| match number {
        3 => respond(500, "{}"),
        _ => Upstream::receipt(request, number),
    });
    let (world, gateway) = guarding(
        &upstream,
        &format!("{SHOWING}\nrepeat_after = '1ms'\nidempotency_header = 'Key'"),
    );
    world.start_runs(&["a", "b"]);
    gateway.send(&pay(&upstream, 1, r#""amount": 1"#).in_run("a"));
    wait_until("the key may be repeated", || {
        gateway.send(&pay(&upstream, 1, r#""amount": 2"#).in_run("b")).status() == 200
    });
    for run in ["a", "b"] {
        gateway.send(&pay(&upstream, 2, r#""amount": 4"#).in_run(run));
    }
    assert_eq!(upstream.hits(), 4);
    world.run("report a").exits(0).says("charge: 2 completed (amount 5)");
    world.run("report b").exits(0).says("charge: 1 completed (amount 2)");
}

#[test]
fn resolve_takes_a_type_and_a_key_unless_they_name_several_actions() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, "{}"));
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\nscope = 'run'"));
    world.start_runs(&["a", "b"]);
    gateway.send(&charge(&upstream, 1).in_run("a"));
    world.run("resolve charge charge:2 --occurred").exits(2).says("no such action");
    world.run("resolve --type charge --key charge:1 --occurred").exits(0).says("is now completed");
    gateway.send(&charge(&upstream, 1).in_run("b"));
    world.run("resolve charge charge:1 --occurred").exits(2).says("give one of the ids action_");
}
