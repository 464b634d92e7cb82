//! Replies that arrive as streams, and clients that leave in the middle of them.

use std::io::BufReader;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const DONE: &str = "data: [DONE]\n\n";

/// A model that sends `first` at once, and `rest` when the gate opens. The text `#N` in either is
/// replaced by the number of the request.
struct StreamingModel {
    world: World,
    api: Upstream,
    ask: Call,
    gate: Gate,
    hits: Arc<AtomicUsize>,
}

fn event(words: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": words}}]}))
}

impl StreamingModel {
    fn new(first: String, rest: String, more_config: &str) -> Self {
        let (gate, hits) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
        let (held, counter) = (gate.clone(), hits.clone());
        let address = raw_server(move |mut socket| {
            let mut reader = BufReader::new(socket.try_clone().unwrap());
            Message::read_head(&mut reader).unwrap().read_body(&mut reader);
            let number = counter.fetch_add(1, Ordering::SeqCst) + 1;
            let chunk = |text: &str| match text.replace("#N", &number.to_string()) {
                text if text.is_empty() => text,
                text => format!("{:x}\r\n{text}\r\n", text.len()),
            };
            let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\
                        Transfer-Encoding: chunked\r\n\r\n";
            drop(write!(socket, "{head}{}", chunk(&first)));
            held.wait();
            drop(write!(socket, "{}0\r\n\r\n", chunk(&rest)));
        });
        let (host, api) = (format!("http://{address}"), Upstream::start());
        let config = model_rule(&host, "") + &charge_route(&api, AUTO) + more_config;
        let ask = Call::post(&format!("{host}/chat")).json(r#"{"stream": true}"#);
        Self { world: World::new(&config), api, ask, gate, hits }
    }

    fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }
}

/// Reads a stream's head and its first chunk, which must arrive while the rest is held back.
fn read_first(connection: &mut Connection) -> String {
    let mut reply = connection.read_head();
    reply.read_chunk(&mut connection.0).unwrap();
    reply.text().into()
}

#[test]
fn exec_records_the_rest_of_a_stream_whose_client_has_died() {
    let model = StreamingModel::new(event("reply #N"), event("goes on") + DONE, "");
    let mut launch = Launch::start(&model.world, "--durable");
    assert_eq!(read_first(&mut launch.begin(&model.ask)), event("reply 1"));
    launch.begin_exit(1);
    launch.process.wait_for_stderr("waiting for the requests in flight");
    model.gate.open();
    launch.process.finish().exits(1).says("1 model call recorded");

    let replayed = Launch::start(&model.world, "--durable").send(&model.ask);
    assert_eq!(replayed.text(), event("reply 1") + &event("goes on") + DONE);
    assert_eq!((replayed.header("content-type"), model.hits()), (Some("text/event-stream"), 1));
}

#[test]
fn a_restart_waits_for_the_stream_that_the_last_launch_left() {
    let model = StreamingModel::new(event("reply #N"), DONE.into(), "");
    let gateway = model.world.gateway("");
    let first = standing::begin(&gateway, "r");
    read_first(&mut gateway.begin(&model.ask.clone().login(&first)));
    let second = standing::begin(&gateway, "r");
    let mut waiting = gateway.begin(&model.ask.clone().login(&second));
    // An effect waits for the open stream too, which gives the request above time to arrive.
    assert_eq!(gateway.send(&charge(&model.api, 1).login(&second)).status(), 200);
    model.gate.open();
    assert_eq!((waiting.read().text(), model.hits()), (&*(event("reply 1") + DONE), 1));
}

#[test]
fn a_client_has_been_given_a_stream_only_if_it_stayed_for_the_last_event() {
    for (first, rest, second_reply) in [
        (event("reply #N"), DONE, "reply 1"),
        (event("reply #N") + DONE, ": keep-alive\n\n", "reply 2"),
    ] {
        let model = StreamingModel::new(first, rest.into(), "");
        let launch = Launch::start(&model.world, "--durable");
        read_first(&mut launch.begin(&model.ask));
        // The effect waits two seconds for the stream, in which the gateway sees the client leave.
        assert_eq!(launch.send(&charge(&model.api, 1)).status(), 200);
        model.gate.open();
        wait_for_recordings(&model.world, 1);
        assert!(launch.send(&model.ask).text().contains(second_reply), "{second_reply}");
    }
}

#[test]
fn a_reply_that_comes_after_its_client_timed_out_goes_to_the_retry() {
    let late = Gate::default();
    let held = late.clone();
    let model = Upstream::scripted(move |request: &Message, number| {
        if number == 1 {
            held.wait();
        }
        rewording(request, number)
    });
    let lab = Lab::with(model, Upstream::start(), "", "");
    let mut launch = lab.launch("--durable --verbose");
    let timed_out = launch.begin(&lab.ask("plan"));
    lab.model.wait_for(1);
    drop(timed_out);
    launch.process.wait_for_stderr("status=499");
    late.open();
    wait_for_recordings(&lab.world, 1);
    assert_eq!(launch.text(&lab.ask("plan")), "wording 1");
    assert_eq!(launch.text(&lab.ask("plan")), "wording 2");
}

#[test]
fn an_effect_is_sent_only_after_the_reply_that_it_came_from_is_on_disk() {
    let model = StreamingModel::new(event("charge order 1"), DONE.into(), "");
    let launch = Launch::start(&model.world, "--durable");
    let mut stream = launch.begin(&model.ask);
    read_first(&mut stream);
    let mut effect = launch.begin(&charge(&model.api, 1));
    model.gate.open();
    assert_eq!(effect.read().status(), 200);
    let sequence = |kind| model.world.events(kind)[0]["sequence"].as_u64().unwrap();
    assert!(sequence("REPLY_RECORDED") < sequence("ACTION_DISPATCHED"));
}

#[test]
fn a_stream_that_ends_in_an_error_or_too_soon_is_never_replayed() {
    for rest in ["event: error\ndata: {}\n\n".to_owned() + DONE, event("and then")] {
        let model = StreamingModel::new(event("reply #N"), rest, "");
        model.gate.open();
        for number in 1..=2 {
            let launch = Launch::start(&model.world, "--durable");
            assert!(launch.send(&model.ask).text().contains(&format!("reply {number}")));
            launch.exit(1).says("0 model calls recorded");
        }
    }
}

#[test]
fn a_reply_too_large_to_record_is_relayed_whole_and_reported() {
    let rest = event(&"x".repeat(5000)) + DONE;
    let model = StreamingModel::new(event("a"), rest.clone(), "[limits]\nrecorded_reply = 4096");
    model.gate.open();
    let launch = Launch::start(&model.world, "--durable");
    assert_eq!(launch.send(&model.ask).text(), event("a") + &rest);
    launch.exit(0).says("1 call not recorded, because it is larger than limits.recorded_reply");
    assert_eq!(model.world.events("REPLY_NOT_RECORDED")[0]["payload"]["why"], "too_large");
}

#[test]
fn a_process_that_is_left_behind_and_reads_nothing_does_not_hold_up_exec() {
    let rest = event(&"x".repeat(1000)).repeat(12_000) + DONE;
    let model = StreamingModel::new(event("a"), rest, "[limits]\ndrain_time = '1ms'");
    model.gate.open();
    let launch = Launch::start(&model.world, "--durable");
    let mut left_behind = launch.begin(&model.ask);
    read_first(&mut left_behind);
    launch.exit(1).says("1 model call recorded");
}

#[test]
fn a_retry_does_not_wait_for_a_stream_that_has_stalled() {
    let model =
        StreamingModel::new(event("reply #N"), DONE.into(), "[limits]\nduplicate_wait = '10m'");
    let launch = Launch::start(&model.world, "--durable");
    read_first(&mut launch.begin(&model.ask));
    assert_eq!(launch.send(&charge(&model.api, 1)).status(), 200);
    assert_eq!(read_first(&mut launch.begin(&model.ask)), event("reply 2"));
}

#[test]
fn exec_gives_up_on_a_stream_that_never_ends() {
    let model = StreamingModel::new(event("a"), DONE.into(), "[limits]\nrecording_time = '50ms'");
    let launch = Launch::start(&model.world, "--durable");
    read_first(&mut launch.begin(&model.ask));
    launch.exit(1).says("0 model calls recorded");
}
