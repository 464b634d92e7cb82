//! Where the gateway listens: a Unix socket, IPv6, and every address at once.

use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::harness::*;

#[test]
fn a_unix_socket_serves_the_same_ledger_and_a_dead_gateways_socket_is_taken_over() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let send = |call: &Call| {
        Connection(BufReader::new(Box::new(UnixStream::connect(world.path("gw.sock")).unwrap())))
            .send(call)
    };
    let gateway = world.gateway("--socket gw.sock");
    assert_eq!(world.path("gw.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 replayed");
    world.run("gateway --port 0 --socket gw.sock").exits(1).says("--socket");

    world.kill(gateway);
    let gateway = world.gateway("--socket gw.sock");
    assert_eq!(
        send(&Call::get("http://continuum.internal/v1/actions")).json()["actions"][0]["key"],
        "charge:1"
    );
    gateway.stop();
    assert!(!world.path("gw.sock").exists());

    world.write("notes", "mine");
    world.run("gateway --port 0 --socket notes").exits(1);
    assert_eq!((world.read("notes").as_str(), upstream.hits()), ("mine", 1));
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn ipv6_works_on_both_legs() {
    let ca = TestCa::new();
    let upstream = Upstream::on_ipv6(&ca);
    let world =
        World::new(&format!("upstream_ca = 'roots.pem'\n{}", charge_route(&upstream, AUTO)));
    world.write(".continuum/roots.pem", ca.pem());
    let gateway = world.gateway("--bind ::1");
    let respelled = format!("[0:0::1]:{}", upstream.address.port());
    let mut client =
        gateway.tunnel(&respelled).tls("::1", &world.read(".continuum/ca.pem")).unwrap();
    assert_eq!(client.send(&charge(&upstream, 1)).outcome(), "200 completed");
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 replayed");
    assert_eq!(upstream.seen()[0].header("host"), Some(upstream.address.to_string().as_str()));
    world.run("env").says(&format!("http://{}", gateway.address));
}

#[test]
fn beyond_loopback_it_listens_only_while_the_config_says_who_may_connect() {
    let rules = "[[allow]]\nhost = 'http://127.0.0.0/8:1'";
    let world = World::new(rules);
    world.run("gateway --port 0 --bind 0.0.0.0").exits(2).says("[agents.NAME]");
    world.configure(&format!("{rules}\n[agents.bot]\ntoken = 'a-long-enough-token'"));
    let mut gateway = world.gateway("--bind 0.0.0.0");
    gateway.address.set_ip([127, 0, 0, 1].into());
    world.run("env").says(&format!("http://{}", gateway.address));

    gateway.reloads(|| world.configure(rules));
    gateway.wait_for_log("beyond loopback anyone could use the gateway");
    assert_eq!(gateway.send(&Call::get("http://127.0.0.1:1/")).outcome(), "407 auth_required");
    assert_eq!(
        gateway.send(&Call::get(&format!("http://{}/healthz", gateway.address))).outcome(),
        "200"
    );
}
