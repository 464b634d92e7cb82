//! Reloading, draining, and the operator's port.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use crate::harness::*;

const ADMIN: &str = "--admin 127.0.0.1:0";

#[test]
fn a_changed_file_applies_to_open_connections_and_a_bad_one_changes_nothing() {
    let upstream = Upstream::start();
    let world = World::empty();
    let gateway = world.gateway(ADMIN);
    let mut client = gateway.connect();
    let mut read = || client.send(&Call::get(&upstream.url("/"))).status();
    assert_eq!(read(), 403);
    gateway.reloads(|| world.configure(&allow_all(&upstream, "")));
    assert_eq!(read(), 200);

    gateway.reloads(|| world.configure("[[allow]]\nhots = 'a.test'"));
    gateway.wait_for_log("gateway.toml:2:1: an allow rule has no field `hots`");
    gateway.reloads(|| std::fs::remove_file(world.path(".continuum/gateway.toml")).unwrap());
    gateway.wait_for_log("the file is gone");
    assert_eq!(read(), 200);
    gateway.reloads(|| world.configure(""));
    assert_eq!(read(), 403);
    assert_eq!(
        ["applied", "refused"]
            .map(|it| gateway.metric(&format!("reloads_total{{result=\"{it}\"}}"))),
        [Some(2); 2]
    );
}

#[test]
fn sighup_reads_a_file_that_does_not_look_changed() {
    let upstream = Upstream::start();
    let config = allow_all(&upstream, "path = '/a'");
    let (world, gateway) = World::running(&config);
    let mut file =
        std::fs::File::options().write(true).open(world.path(".continuum/gateway.toml")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all(config.replace("'/a'", "'/b'").as_bytes())
        .and(file.set_modified(modified))
        .unwrap();
    gateway.reloads(|| gateway.signal("HUP"));
    assert_eq!(
        ["/a", "/b"].map(|path| gateway.send(&Call::get(&upstream.url(path))).status()),
        [403, 200]
    );
}

#[test]
fn a_reload_that_would_give_effects_new_keys_is_refused_and_one_in_flight_is_untouched() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, AUTO);
    let (route, mut first) = (charge_route(&upstream, AUTO), gateway.begin(&charge(&upstream, 1)));
    upstream.wait_for(1);
    for (config, cause) in [
        (route.replace("charge:{", "c:{"), "changes how effects are keyed"),
        (format!("bound_tenant = 'acme'\n{route}"), "bound_tenant has changed"),
    ] {
        gateway.reloads(|| world.configure(&config));
        gateway.wait_for_log(cause);
    }
    gateway.reloads(|| world.configure(""));
    gate.open();
    assert_eq!(first.read().outcome(), "200 completed");
    gateway.reloads(|| world.configure(&route));
    assert_eq!(
        (gateway.send(&charge(&upstream, 1)).outcome().as_str(), upstream.hits()),
        ("200 replayed", 1)
    );
}

#[test]
fn a_tunnel_that_a_reload_denies_is_closed() {
    let server = raw_server(echo);
    let rule = format!("[[allow]]\nhost = '{server}'\ntunnel = true\n");
    let (world, gateway) = World::running(&rule);
    let mut tunnel = gateway.tunnel(&server.to_string());
    assert_eq!(&tunnel.write("ping").take(), b"ping");
    gateway.reloads(|| world.configure(&format!("{rule}[[deny]]\nhost = '127.0.0.1'")));
    assert_eq!(tunnel.rest(), "");
}

#[test]
fn sigterm_closes_idle_connections_and_lets_allowed_and_guarded_requests_end() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = World::new(&format!(
        "limits = {{ drain_time = '5m' }}\n{}{}",
        charge_route(&upstream, AUTO),
        allow_all(&upstream, "")
    ));
    let gateway = world.gateway(ADMIN);
    let (mut silent, mut idle, http2) = (gateway.connect(), gateway.connect(), Http2::to(&gateway));
    idle.send(&Call::get("http://continuum.internal/healthz"));
    let (mut read, guarded) =
        (gateway.begin(&Call::get(&upstream.url("/"))), http2.begin(&charge(&upstream, 1)));
    upstream.wait_for(2);
    assert_eq!(gateway.admin("/readyz").status(), 200);

    gateway.signal("TERM");
    assert_eq!([silent.rest(), idle.rest()], ["", ""]);
    assert!(TcpStream::connect(gateway.address).is_err());
    assert_eq!(["/readyz", "/healthz"].map(|path| gateway.admin(path).status()), [503, 200]);
    gate.open();
    assert_eq!([read.read().outcome(), guarded.read().outcome()], ["200", "200 completed"]);
    gateway.finish();
}

#[test]
fn past_drain_time_a_stream_is_cut_but_a_guarded_request_still_settles() {
    let endless = raw_server(|mut socket: TcpStream| {
        Message::read_head(&mut BufReader::new(&socket));
        socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").unwrap();
        echo(socket);
    });
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(
        &upstream,
        &format!("{AUTO}\n[[allow]]\nhost = 'http://{endless}'\n[limits]\ndrain_time = '1ms'"),
    );
    let (mut stream, mut guarded) = (
        gateway.begin(&Call::get(&format!("http://{endless}/"))),
        gateway.begin(&charge(&upstream, 1)),
    );
    stream.read_head();
    upstream.wait_for(1);
    gateway.signal("TERM");
    gateway.wait_for_log("stopping");
    gate.open();
    assert_eq!(guarded.read().outcome(), "200 completed");
    assert!(gateway.finish().contains("closing what is still open"));
    assert_eq!(world.action("charge:1")["status"], "completed");
}

#[test]
fn metrics_count_what_happened_and_no_client_can_add_a_series() {
    let upstream =
        Upstream::scripted(|_: &Message, number| respond(if number == 1 { 200 } else { 500 }, ""));
    let world = World::new(&charge_route(&upstream, AUTO));
    let gateway = world.gateway(ADMIN);
    let stray =
        |number| {
            drop(gateway.send(&Call::new(
                &format!("M{number}"),
                &format!("http://h{number}.test/{number}"),
            )))
        };
    for order in [1, 1, 2] {
        gateway.send(&charge(&upstream, order));
    }
    stray(0);
    let lines = gateway.admin("/metrics").text().lines().count();
    (1..20).for_each(stray);
    assert_eq!(gateway.admin("/metrics").text().lines().count(), lines);
    for (series, value) in [
        (r#"requests_total{verdict="sent",code=""}"#, 2),
        (r#"requests_total{verdict="replayed",code=""}"#, 1),
        (r#"requests_total{verdict="refused",code="host_denied"}"#, 20),
        (r#"request_duration_seconds_count{verdict="sent"}"#, 2),
        (r#"settlements_total{action_type="charge",outcome="unknown"}"#, 1),
        ("actions_unknown", 1),
        ("learning", 0),
    ] {
        assert_eq!(gateway.metric(series), Some(value), "{series}");
    }
}

#[test]
fn readiness_follows_the_store() {
    let world = World::new("limits = { store_wait = '200ms' }");
    let gateway = world.gateway(ADMIN);
    let lock = world.lock_store();
    assert_eq!(["/readyz", "/healthz"].map(|path| gateway.admin(path).status()), [503, 200]);
    drop(lock);
    wait_until("it is ready again", || gateway.admin("/readyz").status() == 200);
}

#[test]
fn no_rule_reaches_the_operators_port() {
    let world = World::empty();
    let gateway = world.gateway(&format!("{ADMIN} --learn"));
    let (admin, port) = (gateway.admin_address(), gateway.admin_address().port());
    gateway.reloads(|| {
        world.configure(&format!(
            "connect_to = {{ 'pinned.test:80' = '{admin}' }}\n\
             allow = [{{ host = 'http://*:{port}', allow_private = true }}, {{ host = '{admin}', tunnel = true }}]"
        ))
    });
    for host in [
        admin.to_string(),
        format!("127.1:{port}"),
        format!("[::ffff:127.0.0.1]:{port}"),
        "pinned.test".into(),
    ] {
        assert_eq!(
            gateway.send(&Call::get(&format!("http://{host}/metrics"))).outcome(),
            "403 address_denied",
            "{host}"
        );
    }
    assert_eq!(
        gateway.send(&Call::new("CONNECT", &admin.to_string())).outcome(),
        "403 address_denied"
    );
    assert_eq!(gateway.send(&Call::get("http://continuum.internal/metrics")).status(), 404);
    assert_eq!(gateway.metric("learning"), Some(1));
}
