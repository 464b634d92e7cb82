//! Allowed HTTP/2 requests share upstream connections. Guarded ones never do.

use std::sync::Arc;
use std::sync::Barrier;

use crate::harness::*;
use crate::tls::pay_test;

fn allowed(upstream: &Upstream, ca: &TestCa) -> (World, Gateway) {
    let settings =
        format!("{AUTO}\npath = '/v1/charges'\n[[allow]]\nhost = 'pay.test'\nmethods = '*'");
    let world = pay_test(upstream, ca, &settings);
    let gateway = world.gateway("");
    (world, gateway)
}

fn client(world: &World, gateway: &Gateway) -> Http2 {
    Http2::through(gateway, "pay.test:443", Some(&world.read(".continuum/ca.pem")))
}

#[test]
fn waves_of_streams_from_several_clients_take_one_connection_for_each_hundred() {
    let ca = TestCa::new();
    let wave = Arc::new(Barrier::new(150));
    let upstream = Upstream::http2(Some((&ca, "pay.test")), move |request: &Message, _| {
        wave.wait();
        respond(200, request.text())
    });
    let (world, gateway) = allowed(&upstream, &ca);
    let clients = [(); 3].map(|()| client(&world, &gateway));
    for _ in 0..3 {
        let begin = |number: usize| {
            clients[number % 3].begin(&Call::post("https://pay.test/echo").body(number.to_string()))
        };
        let streams: Vec<_> = (0..150).map(begin).collect();
        for (number, stream) in streams.into_iter().enumerate() {
            assert_eq!(stream.read().text(), number.to_string());
        }
    }
    assert_eq!((upstream.hits(), upstream.connections()), (450, 2));
}

#[test]
fn a_stream_that_is_cancelled_or_unread_harms_no_other_and_an_effect_goes_alone() {
    let ca = TestCa::new();
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::http2(Some((&ca, "pay.test")), move |request: &Message, _| {
        if request.target().ends_with("/large") {
            return respond(200, &"x".repeat(8 << 20));
        }
        if request.target().ends_with("/slow") {
            held.wait();
        }
        respond(200, "{}")
    });
    let (world, gateway) = allowed(&upstream, &ca);
    let [stalling, other] = [(); 2].map(|()| client(&world, &gateway));
    let slow = || Call::get("https://pay.test/slow");
    let _unread = stalling.begin(&Call::get("https://pay.test/large"));
    let cancelled = stalling.begin(&slow());
    let patient = other.begin(&slow());
    upstream.wait_for(3);
    assert_eq!(other.send(&Call::get("https://pay.test/large")).body.len(), 8 << 20);
    assert_eq!(upstream.connections(), 1);

    let effect = Call::post("https://pay.test/v1/charges").json(r#"{"order": 1}"#);
    assert_eq!(
        (other.send(&effect).outcome().as_str(), upstream.connections()),
        ("200 completed", 2)
    );
    drop(cancelled);
    gateway.wait_for_log("status=499");
    gate.open();
    assert_eq!(patient.read().text(), "{}");
}
