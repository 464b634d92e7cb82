//! Mutual TLS towards an upstream.

use crate::harness::*;

#[test]
fn only_the_rule_that_has_the_certificate_shows_it() {
    let ca = TestCa::new();
    let upstream = Upstream::mutual_tls(&ca, "127.0.0.1");
    let world = World::new(&format!(
        "upstream_ca = 'roots.pem'\n{}{}",
        charge_route(&upstream, &format!("{AUTO}\nclient_cert = 'client.pem'")),
        allow_all(&upstream, "")
    ));
    world.write(".continuum/roots.pem", ca.pem());
    world.write(
        ".continuum/client.pem",
        format!("\u{feff}{}", ca.server_pem(&["agent"]).replace('\n', "\r\n")),
    );
    let gateway = world.gateway("");
    let at = |path| format!("http://{}{path}", upstream.address);
    let charge =
        |order: u32| Call::post(&at("/v1/charges")).json(format!(r#"{{"order": {order}}}"#));
    assert_eq!(gateway.send(&charge(1)).outcome(), "200 completed");
    // Neither the open connection nor its TLS session serves the other rule.
    assert_eq!(gateway.send(&Call::get(&at("/v1/balance"))).status(), 502);
    assert_eq!(gateway.send(&charge(2)).outcome(), "200 completed");
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_certificate_that_cannot_be_used_is_an_error_that_says_why() {
    let ca = TestCa::new();
    let world = World::new(
        "[[allow]]\nhost = 'a.test'\nclient_cert = { certificate = 'a.pem', key = 'a.key' }",
    );
    world.run("check").exits(1).says("a.pem");
    world.write(".continuum/a.pem", ca.server_pem(&["a"]));
    world.write(".continuum/a.key", ca.pem());
    world.run("check").exits(1).says("no private key");
    world.write(".continuum/a.key", ca.server_pem(&["b"]));
    world.run("check").exits(1).says("not that of the first certificate");
    World::new("[[allow]]\nhost = 'http://localhost'\nclient_cert = 'a.pem'")
        .run("check")
        .exits(1)
        .says("needs TLS");
}
