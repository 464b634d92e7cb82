//! Caps on model calls.

use std::io::{BufReader, Write};

use super::*;

const EVENTS: &str = "Content-Type: text/event-stream";
const JSON: &str = "Content-Type: application/json";
const STOP: &str = "data: {\"choices\": [{\"finish_reason\": \"stop\"}]}\n\n";
const USAGE: &str = r#"{"usage": {"total_tokens": 60, "cost": 2.5e-3}}"#;

fn with_cap(url: &str, settings: &str) -> (World, Gateway) {
    World::running(&format!(
        "[[allow]]\nhost = '{url}'\nmethods = 'POST'\nrecord = true\n\
         [[caps]]\nname = 'model'\ncalls = '127.0.0.1'\n{settings}"
    ))
}

fn ask(url: &str, question: &str) -> Call {
    Call::post(&format!("{url}/chat")).json(format!(r#"{{"q": "{question}"}}"#))
}

#[test]
fn the_call_after_the_one_that_fills_a_cap_is_refused() {
    let stream = format!("{STOP}data: {USAGE}\n\ndata: [DONE]\n\n");
    for (label, body) in [(JSON, USAGE.to_owned()), (EVENTS, stream)] {
        for (settings, total) in [
            ("sum = 'tokens'\nmax = 100", "120"),
            ("sum = 'usage.cost'\nmax = 0.005", "0.005"),
            ("max = 2", "2"),
        ] {
            let reply = respond_with(200, &[label], body.as_bytes());
            let model = Upstream::scripted(move |_: &Message, _| reply.clone());
            let (world, gateway) = with_cap(&model.url(""), settings);
            let replies = [(); 3].map(|()| gateway.send(&ask(&model.url(""), "a")));
            assert_eq!(
                replies.each_ref().map(Message::outcome),
                ["200", "200", "403 cap_exceeded"]
            );
            assert_eq!(
                (replies[0].text(), model.hits(), used(&world)),
                (&*body, 2, vec![total.into()])
            );
            world.run("verify").exits(0);
        }
    }
}

#[test]
fn a_recording_costs_nothing_even_when_the_cap_is_full() {
    let model = Upstream::scripted(|_: &Message, _| respond_with(200, &[JSON], USAGE.as_bytes()));
    let url = &model.url("");
    let (world, gateway) = with_cap(url, "sum = 'tokens'\nmax = 60");
    for _ in 0..2 {
        let begin = Call::post("http://continuum.internal/v1/launch").json(r#"{"run_id": "r"}"#);
        let login = format!("{}:-", gateway.send(&begin).json()["proxy_user"].as_str().unwrap());
        assert_eq!(gateway.send(&ask(url, "a").login(&login)).status(), 200);
        wait_until("the reply is recorded", || world.events("REPLY_RECORDED").len() == 1);
        assert_eq!(gateway.send(&ask(url, "b").login(&login)).outcome(), "403 cap_exceeded");
    }
    assert_eq!((model.hits(), used(&world)), (1, vec!["60".into()]));
}

#[test]
fn a_reply_that_hides_its_cost_counts_as_the_most_that_it_could_have_cost() {
    let model = Upstream::scripted(|_: &Message, _| respond_with(200, &[EVENTS], STOP.as_bytes()));
    let url = &model.url("");
    let bytes = (r#"{"q": "a"}"#.len() + STOP.len()).to_string();
    for (sum, total) in [("tokens", &*bytes), ("usage.cost", "1000")] {
        let (world, gateway) = with_cap(url, &format!("sum = '{sum}'\nmax = 1000"));
        gateway.send(&ask(url, "a"));
        gateway.wait_for_log("include_usage");
        assert_eq!(used(&world), [total]);
    }
}

#[test]
fn hanging_up_before_the_usage_does_not_spare_the_charge() {
    let gate = Gate::default();
    let held = gate.clone();
    let address = raw_server(move |mut socket| {
        let mut reader = BufReader::new(socket.try_clone().unwrap());
        Message::read_head(&mut reader).unwrap().read_body(&mut reader);
        write!(socket, "HTTP/1.1 200 OK\r\n{EVENTS}\r\n\r\n{STOP}").unwrap();
        held.wait();
        write!(socket, "data: {USAGE}\n\ndata: [DONE]\n\n").unwrap();
    });
    let url = &format!("http://{address}");
    let (world, gateway) = with_cap(url, "sum = 'tokens'\nmax = 100");
    gateway.begin(&ask(url, "a")).read_head();
    gate.open();
    wait_until("the call is charged", || used(&world) == ["60"]);
}

#[test]
fn a_last_event_that_arrives_in_parts_costs_only_what_it_says() {
    let response = format!(r#"{{"output": "{}", {}"#, "x".repeat(500_000), &USAGE[1..]);
    let stream = format!(
        "data: {{\"type\": \"response.created\"}}\n\n\
         data: {{\"type\": \"response.completed\", \"response\": {response}}}\n\n"
    );
    let reply = respond_with(200, &[EVENTS], stream.as_bytes());
    let model = Upstream::scripted(move |_: &Message, _| reply.clone());
    let (world, gateway) = with_cap(&model.url(""), "sum = 'tokens'\nmax = 1000");
    gateway.send(&ask(&model.url(""), "a"));
    assert_eq!(used(&world), ["60"]);
}
