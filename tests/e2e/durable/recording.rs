//! Which request gets which recording.

use std::time::Duration;

use super::*;

const REPLAYED: &str = "200 replayed";
const SENT: &str = "200 completed";

#[test]
fn a_restart_gets_the_same_replies_in_order_and_then_goes_live() {
    let lab = Lab::new("");
    let (plan, again) = (lab.ask("plan"), lab.ask("again"));
    let first = lab.launch("--durable");
    let texts = [&plan, &again, &again].map(|call| first.text(call));
    assert_eq!(texts, ["wording 1", "wording 2", "wording 3"]);
    assert_eq!(first.send(&lab.email("ada", &texts[0])).outcome(), SENT);
    first
        .exit(1)
        .says("launch 1: 0 calls replayed, 0 tokens not spent again, 3 model calls recorded");

    let second = lab.launch("--durable");
    assert_eq!([&plan, &again, &again].map(|call| second.text(call)), texts);
    assert_eq!(second.send(&lab.email("ada", &texts[0])).outcome(), REPLAYED);
    assert_eq!(second.text(&again), "wording 4");
    second.exit(0).says("3 calls replayed, 30 tokens not spent again").says("went live at POST");
    assert_eq!([lab.model.hits(), lab.api.hits()], [4, 1]);

    assert_eq!(lab.crashes_after("", &[&plan]), ["200"], "a plain launch is given nothing");
    assert_eq!(listed(&lab.world, "recordings r").len(), 4);
    lab.launch("--durable").exit(0).says("has already succeeded");
    lab.world.run("verify").exits(0);
}

#[test]
fn an_error_is_not_recorded_and_the_retry_keeps_its_place() {
    let model = Upstream::scripted(|request: &Message, number| match number {
        1 => respond(500, "{}"),
        2 => Vec::new(),
        3 => respond_with(200, &[JSON], br#"{"error": {"message": "overloaded"}}"#),
        _ => rewording(request, number),
    });
    let lab = Lab::with(model, Upstream::start(), "", "");
    let ask = lab.ask("plan");
    let outcomes = lab.crashes_after("--durable", &[&ask; 4]);
    assert_eq!(outcomes, ["500", "502 upstream_failed", "200", "200"]);
    assert_eq!(
        lab.launch("--durable").text(&ask.header("X-Stainless-Retry-Count: 1")),
        "wording 4"
    );
}

#[test]
fn only_what_the_rule_names_is_left_out_of_a_request() {
    let settings = "record_ignore = ['metadata', 'input.*.id']\nrecord_mask = ['Today is \\S+']";
    let lab = Lab::with(Upstream::scripted(rewording), Upstream::start(), settings, "");
    let ask = |body: &str| Call::post(&lab.model.url("/chat")).json(body);
    let first = ask(r#"{"metadata": 1, "input": [{"id": 1, "text": "Today is Monday. Pay 5"}]}"#);
    lab.crashes_after("--durable", &[&first, &lab.email("ada", "a")]);

    let same = ask(r#"{"input":[{"text":"Today is Friday. Pay 5","id":2}],"metadata":2}"#);
    let launch = lab.launch("--durable");
    for other in [
        ask(r#"{"input": [{"id": 1, "text": "Today is Monday. Pay 6"}]}"#),
        ask(r#"{"input": [{"id": 1, "text": "Today is Monday. Pay 5"}], "seed": 1}"#),
        first.clone().header("Anthropic-Beta: other"),
    ] {
        assert_eq!(launch.send(&other).outcome(), "200");
    }
    assert_eq!(launch.text(&same), "wording 1");
}

#[test]
fn a_divergence_names_the_field_that_differs() {
    let lab = Lab::new("");
    let sent = lab.email("ada", "a");
    lab.crashes_after("--durable", &[&lab.ask("hello"), &lab.ask("It is 9:00"), &sent]);
    let launch = lab.launch("--durable --json");
    launch.send(&lab.ask("hello"));
    launch.send(&lab.ask("It is 9:05"));
    let summary: Value = serde_json::from_str(launch.exit(1).stderr.trim()).unwrap();
    let durable = &summary["durable"];
    assert_eq!([&durable["diverged"], &durable["tokens_saved"]], [&json!(true), &json!(10)]);
    assert_eq!(durable["went_live"]["differs_at"], "messages.0.content");
    lab.world.run("events r").says("diverged at POST").says("differs at `messages.0.content`");
}

#[test]
fn reads_and_state_writes_are_replayed_only_until_the_launch_goes_live() {
    let lab = Lab::new("");
    let (read, open, close, plan) =
        (lab.read(), lab.set("open"), lab.set("closed"), lab.ask("plan"));
    let first = lab.crashes_after("--durable", &[&read, &close, &open, &read, &close, &plan]);
    assert_eq!((first.len(), lab.api.hits()), (6, 5));

    let launch = lab.launch("--durable");
    let ids = [&read, &close, &open].map(|call| launch.send(call).json()["id"].clone());
    assert_eq!((ids, lab.api.hits()), (["ch_1", "ch_2", "ch_3"].map(Value::from), 5));
    launch.send(&lab.ask("something new"));
    assert_eq!(
        [&read, &close, &plan].map(|call| launch.send(call).outcome()),
        ["200", SENT, REPLAYED]
    );
    launch.exit(1);

    let checkpointed = lab.crashes_after("--checkpointed", &[&read, &close, &plan]);
    assert_eq!(checkpointed, ["200", SENT, REPLAYED]);
}

#[test]
fn a_refused_effect_that_the_agent_made_another_way_is_not_sent_by_the_restart() {
    for status in [402, 429] {
        let api = Upstream::scripted(move |request: &Message, number| match number {
            1 => respond(status, "{}"),
            _ => Upstream::receipt(request, number),
        });
        let lab = Lab::with(Upstream::scripted(rewording), api, "", "");
        let calls =
            [&lab.email("ada", "by card"), &lab.ask("it failed"), &lab.email("ada", "by bank")];
        assert_eq!(lab.crashes_after("--durable", &calls)[1..], ["200", SENT]);
        assert_eq!(
            lab.crashes_after("--durable", &calls),
            [&format!("{status} replayed"), REPLAYED, REPLAYED]
        );
        assert_eq!(lab.api.hits(), 2);
    }
}

#[test]
fn a_route_that_refuses_duplicates_is_retraced_once_and_holds_a_rewording() {
    let lab = Lab::new("on_duplicate = 'refuse'");
    let email = lab.email("ada", "a");
    assert_eq!(lab.crashes_after("--durable", &[&email, &email]), [SENT, "403 already_completed"]);
    assert_eq!(
        lab.crashes_after("--durable", &[&email, &email]),
        [REPLAYED, "403 already_completed"]
    );
    assert_eq!(lab.crashes_after("--durable", &[&lab.email("ada", "b")]), ["403 possible_repeat"]);
    assert_eq!(lab.api.hits(), 1);
}

#[test]
fn a_restart_neither_repeats_nor_swallows_an_effect_that_repeat_after_lets_through() {
    let repeat_after = Duration::from_secs(2);
    let slow = Upstream::scripted(move |request: &Message, number| {
        std::thread::sleep(repeat_after);
        rewording(request, number)
    });
    let lab = Lab::with(slow, Upstream::start(), "", "repeat_after = '2s'");
    let (email, think) = (lab.email("ada", "a"), lab.ask("think"));
    assert_eq!(lab.crashes_after("--durable", &[&email, &think]), [SENT, "200"]);
    assert_eq!(
        lab.crashes_after("--durable", &[&email, &think, &email]),
        [REPLAYED, REPLAYED, SENT]
    );

    let lab = Lab::new("repeat_after = '2s'");
    let email = lab.email("ada", "a");
    for outcome in [SENT, REPLAYED] {
        let launch = lab.launch("--durable");
        assert_eq!(launch.send(&email).outcome(), outcome);
        // The agent's own pause is what makes its second request a new effect.
        std::thread::sleep(repeat_after + Duration::from_millis(100));
        assert_eq!(launch.send(&email).outcome(), outcome);
        launch.exit(1);
    }
}

#[test]
fn no_other_run_tenant_or_account_gets_a_recording() {
    let lab = Lab::new("");
    let ask = |key: &str| lab.ask("plan").header(&format!("Authorization: Bearer {key}"));
    lab.crashes_after("--durable", &[&ask("a"), &lab.email("ada", "a")]);

    let gateway = lab.world.gateway("");
    let other_run = standing::begin(&gateway, "other");
    assert_eq!(gateway.send(&ask("a").login(&other_run)).outcome(), "200");
    let launch = lab.launch("--durable");
    for other in [ask("b"), lab.ask("plan"), ask("a").header("X-Continuum-Tenant: acme")] {
        assert_eq!(launch.send(&other).outcome(), "200");
    }
    assert_eq!(launch.text(&ask("a")), "wording 1");
}

#[test]
fn a_durable_run_gets_its_own_effect_replayed_after_repeat_after_has_passed() {
    let lab = Lab::new("repeat_after = '1ms'");
    let email = lab.email("ada", "a");
    assert_eq!(lab.crashes_after("--durable", &[&email]), [SENT]);
    assert_eq!(lab.crashes_after("--durable", &[&email]), [REPLAYED]);
    assert_eq!(lab.crashes_after("", &[&email]), [SENT]);
}

#[test]
fn a_websocket_to_a_recorded_path_is_told_to_use_http() {
    let lab = Lab::new("");
    let upgrade = Call::get(&lab.model.url("/chat")).header("Connection: Upgrade");
    let upgrade = upgrade.header("Upgrade: websocket");
    assert_eq!(lab.crashes_after("--durable", &[&upgrade]), ["426 request_denied"]);
    assert_eq!(lab.model.hits(), 0);
}

#[test]
fn http2_is_recorded_and_replayed_to_either_version() {
    let model = Upstream::http2(None, rewording);
    let lab = Lab::with(model, Upstream::start(), "", "");
    let gateway = lab.world.gateway("");
    let client = Http2::through(&gateway, &lab.model.address.to_string(), None);
    let ask = lab.ask("plan").in_run("r");
    standing::begin(&gateway, "r");
    assert_eq!(client.send(&ask).json()["text"], "wording 1");
    gateway.send(&lab.email("ada", "a").in_run("r"));

    standing::begin(&gateway, "r");
    assert_eq!(client.send(&ask).json()["text"], "wording 1");
    standing::begin(&gateway, "r");
    assert_eq!(gateway.send(&ask).json()["text"], "wording 1");
    assert_eq!(lab.model.hits(), 1);
}
