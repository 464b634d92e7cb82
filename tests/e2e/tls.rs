//! Interception on one side, verification on the other.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// A route for `https://pay.test`, pinned to `upstream`.
pub fn pay_test(upstream: &Upstream, ca: &TestCa, more: &str) -> World {
    let world = World::new(&format!(
        "upstream_ca = ['roots.pem']\nconnect_to = {{ 'pay.test:443' = '{}' }}\n\
         [[routes]]\nhost = 'pay.test'\naction_type = 'charge'\nkey_template = 'charge:{{order}}'\n{more}",
        upstream.address
    ));
    world.write(".continuum/roots.pem", ca.pem());
    world
}

fn order(target: &str) -> Call {
    Call::post(target).json(r#"{"order": 1}"#)
}

#[test]
fn https_is_guarded_under_a_ca_made_on_first_use_and_cleartext_is_the_same_effect() {
    let ca = TestCa::new();
    let upstream = Upstream::tls(&ca, &["pay.test"]);
    let world = pay_test(&upstream, &ca, AUTO);
    let gateway = world.gateway("");
    let ours = world.read(".continuum/ca.pem");
    let mut client = gateway.tunnel("PAY.test.:443").tls("pay.test", &ours).unwrap();
    let call = order("/v1/charges").header("Host: pay.test");
    assert_eq!(
        [client.send(&call).outcome(), client.send(&call).outcome()],
        ["200 completed", "200 replayed"]
    );
    assert_eq!(gateway.send(&order("http://pay.test/v1/charges")).outcome(), "200 replayed");
    assert_eq!(
        client.send(&order("/v1/charges").header("Host: other.test")).outcome(),
        "400 bad_request"
    );

    world.kill(gateway);
    assert_eq!(
        world
            .gateway("")
            .tunnel("pay.test:443")
            .tls("pay.test", &ours)
            .unwrap()
            .send(&call)
            .outcome(),
        "200 replayed"
    );
    assert_eq!(upstream.hits(), 1);
    for secret in ["ca.key"].into_iter().chain(world.postgres.is_none().then_some("continuum.redb"))
    {
        assert_eq!(
            world.path(".continuum").join(secret).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert!(world.read(".continuum/.gitignore").contains(secret));
    }
    assert!(world.read(".continuum/bundle.pem").starts_with(&ours));
}

#[test]
fn cleartext_for_an_https_rule_leaves_over_tls() {
    let ca = TestCa::new();
    let upstream = Upstream::tls(&ca, &["pay.test"]);
    let world = pay_test(&upstream, &ca, AUTO);
    assert_eq!(
        world.gateway("").send(&order("http://pay.test:80/v1/charges")).outcome(),
        "200 completed"
    );
    assert_eq!(upstream.seen()[0].header("host"), Some("pay.test"));
}

#[test]
fn an_upstream_that_fails_verification_gets_nothing_and_the_claim_is_kept() {
    let ca = TestCa::new();
    for (upstream, advice) in [
        (Upstream::tls(&TestCa::new(), &["pay.test"]), "upstream_ca"),
        (Upstream::tls(&ca, &["other.test"]), "a name that its certificate is for"),
    ] {
        let world = pay_test(&upstream, &ca, AUTO);
        let refused = world.gateway("").send(&order("http://pay.test/"));
        assert_eq!(refused.outcome(), "502 upstream_unreachable");
        assert!(refused.text().contains(advice));
        assert_eq!(
            (upstream.hits(), world.action("charge:1")["status"].as_str()),
            (0, Some("started"))
        );
    }
}

#[test]
fn ssl_cert_file_is_trusted_for_upstreams() {
    let ca = TestCa::new();
    let upstream = Upstream::tls(&ca, &["127.0.0.1"]);
    let world = World::new(&format!("[[allow]]\nhost = '{}'", upstream.address));
    world.write("roots.pem", ca.pem());
    let gateway =
        Gateway::start(world.command("gateway --port 0").env("SSL_CERT_FILE", "roots.pem"));
    let mut client = gateway
        .tunnel(&upstream.address.to_string())
        .tls("127.0.0.1", &world.read(".continuum/ca.pem"))
        .unwrap();
    assert_eq!(client.send(&Call::get("/")).outcome(), "200");
}

#[test]
fn a_tunnel_rule_shows_the_client_the_upstreams_own_certificate() {
    let ca = TestCa::new();
    let upstream = Upstream::tls(&ca, &["pinned.test", "neighbour.test"]);
    let (_world, gateway) = World::running(&format!(
        "connect_to = {{ 'pinned.test:443' = '{}' }}\n[[allow]]\nhost = 'pinned.test'\ntunnel = true",
        upstream.address
    ));
    assert_eq!(
        gateway
            .tunnel("pinned.test:443")
            .tls("pinned.test", &ca.pem())
            .unwrap()
            .send(&Call::post("/"))
            .outcome(),
        "200"
    );
    assert!(gateway.tunnel("pinned.test:443").tls("neighbour.test", &ca.pem()).is_err());
    gateway.wait_for_log("TLS names another host");
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_failed_handshake_is_explained_in_the_log() {
    let (world, gateway) = World::running("[[allow]]\nhost = '*.test'");
    assert!(gateway.tunnel("a.test:443").tls("b.test", &world.read(".continuum/ca.pem")).is_err());
    gateway.wait_for_log("TLS names another host");
    assert!(gateway.tunnel("a.test:443").tls("a.test", &TestCa::new().pem()).is_err());
    gateway.wait_for_log("continuum env");
}

#[test]
fn a_ca_whose_key_is_not_its_own_is_refused_with_the_fix() {
    let world = World::empty();
    world.run("init").exits(0);
    world.write(".continuum/ca.pem", TestCa::new().pem());
    world
        .run("gateway --port 0")
        .exits(1)
        .says("the key is not the key of the certificate")
        .says("continuum ca rotate");
}
