//! Webhooks.

use aws_lc_rs::hmac;

use super::*;
use crate::durable::{Lab, held};

fn subscribe(world: &World, receiver: &Upstream, more: Value) {
    let mut endpoint =
        json!({"url": receiver.url("/hook/secret-path"), "secret": "signing-secret"});
    endpoint.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    world.write(
        ".continuum/webhooks.json",
        json!({"dashboard_base_url": "https://ops.example", "endpoints": [endpoint]}).to_string(),
    );
}

fn events(receiver: &Upstream) -> Vec<Value> {
    receiver.seen().iter().map(|it| it.json()["event"].clone()).collect()
}

#[test]
fn each_piece_of_news_arrives_once_and_signed_however_many_gateways_there_are() {
    let (upstream, receiver) =
        (Upstream::scripted(|_: &Message, _| respond(500, "{}")), Upstream::start());
    let world =
        World::new(&config(&upstream, "risk_when = { field = 'order', above = 1 }", "hold = 0"));
    subscribe(&world, &receiver, json!({}));
    world.start_runs(&["r"]);
    let gateways = [world.gateway(""), world.gateway("")];
    world.run("record r progress completed=1").exits(0);
    gateways[0].send(&charge(&upstream, 1));
    receiver.wait_for(1);
    gateways[1].send(&pay(&upstream, json!({"order": 2, "to": "private-words"})));
    receiver.wait_for(2);
    world.run("record r risk governance_decay").exits(0);
    receiver.wait_for(3);
    wait_until("all are on record", || world.events("NOTIFICATION_SENT").len() == 3);
    gateways.into_iter().chain([world.gateway("")]).for_each(|gateway| drop(gateway.stop()));
    assert_eq!(events(&receiver), ["action_unknown", "approval_pending", "request_human"]);

    let key = hmac::Key::new(hmac::HMAC_SHA256, b"signing-secret");
    for request in receiver.seen() {
        let signature = format!("sha256={}", hex::encode(hmac::sign(&key, &request.body)));
        assert_eq!(request.header("x-continuum-signature"), Some(signature.as_str()));
        assert!(!request.text().contains("private-words"));
    }
    let unknown = receiver.seen()[0].json();
    assert_eq!(
        unknown["dashboard_url"],
        format!("https://ops.example/actions/{}", unknown["action_id"].as_str().unwrap())
    );
    assert!(!world.store_holds("secret-path"));
    world.run("verify").exits(0);
}

#[test]
fn one_that_hangs_holds_up_no_request_and_one_that_fails_is_retried() {
    let upstream = Upstream::scripted(|_: &Message, _| respond(500, "{}"));
    let (receiver, gate) =
        Upstream::gated(|_: &Message, number| respond(if number < 3 { 503 } else { 204 }, ""));
    let world = World::new(&charge_route(&upstream, AUTO));
    subscribe(&world, &receiver, json!({"timeout": 600}));
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    receiver.wait_for(1);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "403 outcome_unknown");
    assert_eq!(gateway.send(&pay(&upstream, "{}")).outcome(), "403 key_unavailable");
    gate.open();
    wait_until("it has arrived", || !world.events("NOTIFICATION_SENT").is_empty());
    let ids = Vec::from_iter(receiver.seen().iter().map(|it| it.json()["id"].clone()));
    assert!(ids.len() == 3 && ids.iter().all(|id| *id == ids[0]));
}

#[test]
fn resume_tells_of_a_run_that_needs_a_person_once_for_each_verdict() {
    let (world, receiver) = (World::empty(), Upstream::start());
    subscribe(&world, &receiver, json!({"events": ["request_human"]}));
    world.start_runs(&["r"]);
    world.run("resume r").exits(0);
    world.run("claim mail a").exits(0);
    world.run("resume r").exits(21);
    world.run("resume r").exits(21);
    world.run("claim mail b").exits(0);
    world.run("resume r").exits(21);
    assert_eq!(events(&receiver), ["request_human"; 2]);
    let body = receiver.seen()[0].json();
    assert_eq!(
        [&body["mode"], &body["dashboard_url"], &body["contract"]["run_id"]],
        ["request_human", "https://ops.example/runs/r", "r"]
    );
    world.run("notify-test").exits(0).says("delivered");

    subscribe(
        &world,
        &Upstream::scripted(|_: &Message, _| respond(500, "")),
        json!({"retries": 0}),
    );
    world.run("resume r").exits(21).says("the webhook at");
    assert_eq!(world.events("NOTIFICATION_FAILED").len(), 1);
    world.run("notify-test").exits(1);
    subscribe(&world, &receiver, json!({"evnts": []}));
    assert!(!world.run("check").exits(1).says("did you mean `events`?").stderr.contains("secret"));
}

#[test]
fn a_gateway_that_ends_with_its_command_tells_of_what_it_leaves() {
    let (upstream, receiver) =
        (Upstream::scripted(|_: &Message, _| respond(500, "{}")), Upstream::start());
    let world = World::new(&charge_route(&upstream, AUTO));
    subscribe(&world, &receiver, json!({}));
    world.run(&format!("exec -- continuum demo-agent {} 1", upstream.url("/v1/charges")));
    assert_eq!(events(&receiver), ["action_unknown"]);
}

#[test]
fn a_possible_repeat_is_announced_without_its_words() {
    let (lab, receiver) = (Lab::new(""), Upstream::start());
    subscribe(&lab.world, &receiver, json!({}));
    lab.crashes_after("--durable", &[&lab.email("ada", "a")]);
    lab.crashes_after("--durable", &[&lab.email("ada", "private-words")]);
    let (id, earlier) = held(&lab.world);
    assert_eq!(events(&receiver), ["possible_repeat"]);
    let notice = &receiver.seen()[0];
    assert_eq!(notice.json()["dashboard_url"], format!("https://ops.example/repeats/{id}"));
    assert_eq!(notice.json()["earlier"]["action_id"], earlier);
    assert!(!notice.text().contains("private-words"));
}

#[test]
fn a_receiver_that_asks_for_a_pause_or_is_gone_gets_no_notice_from_any_process() {
    for (status, header, pause) in [
        (429, "Retry-After: 600", "10m"),
        (503, "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT", "1day"),
        (410, "X-Note: gone", "1day"),
    ] {
        let receiver =
            Upstream::scripted(move |_: &Message, _| respond_with(status, &[header], b""));
        let world = World::empty();
        subscribe(&world, &receiver, json!({"events": ["request_human"]}));
        world.start_runs(&["r"]);
        world.run("claim mail a").exits(0);
        world
            .run("resume r")
            .exits(21)
            .says(&format!("{status}, and so is left alone for {pause}"));
        world.run("claim mail b").exits(0);
        world.run("resume r").exits(21);
        assert_eq!(receiver.hits(), 1);
        world.run("verify").exits(0);
    }
}

#[test]
fn a_short_pause_is_waited_out_and_only_a_reminder_gets_a_new_message_id() {
    let receiver = Upstream::scripted(|_: &Message, number| {
        respond_with(if number == 1 { 429 } else { 204 }, &["Retry-After: 2"], b"")
    });
    let world = World::empty();
    let settings =
        json!({"events": ["request_human"], "secret": "whsec_a2V5", "re_notify_seconds": 0});
    subscribe(&world, &receiver, settings);
    world.start_runs(&["r"]);
    world.run("claim mail a").exits(0);
    world.run("resume r").exits(21);
    world.run("resume r").exits(21);
    let [refused, retry, reminder] = receiver.seen().try_into().unwrap();
    let id = |request: &Message| request.header("webhook-id").unwrap().to_owned();
    let time =
        |request: &Message| request.header("webhook-timestamp").unwrap().parse::<u64>().unwrap();
    assert!(id(&refused) == id(&retry) && id(&retry) != id(&reminder));
    assert!(time(&retry) >= time(&refused) + 2);
    let signed = format!("{}.{}.{}", id(&retry), time(&retry), retry.text());
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), signed.as_bytes());
    let tag = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, tag);
    assert_eq!(retry.header("webhook-signature").unwrap(), format!("v1,{tag}"));
}
