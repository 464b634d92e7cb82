//! Traffic that is passed or denied rather than guarded.

use std::net::{Shutdown, TcpListener, TcpStream};

use crate::harness::*;

fn allowing(upstream: &Upstream, more: &str) -> (World, Gateway) {
    World::running(&format!("[[allow]]\nhost = '{}'\n{more}", upstream.url("")))
}

#[test]
fn with_no_config_everything_is_denied_and_the_gateway_says_how_to_begin() {
    let (upstream, world) = (Upstream::start(), World::empty());
    let gateway = world.gateway("");
    assert_eq!(gateway.send(&Call::get(&upstream.url("/"))).outcome(), "403 host_denied");
    let refused = gateway.send(&Call::new("CONNECT", &upstream.address.to_string()));
    assert_eq!(
        refused.start_line,
        format!("HTTP/1.1 403 host_denied: no upstream registered for {}", upstream.address)
    );
    assert_eq!(upstream.connections(), 0);
    let log = gateway.stop();
    assert!(log.contains("continuum init") && log.contains("created a new, empty ledger"), "{log}");
}

#[test]
fn absolute_form_origin_form_and_cleartext_in_a_tunnel_meet_the_same_rules_over_one_pooled_connection()
 {
    let upstream = Upstream::start();
    let (_world, gateway) = allowing(
        &upstream,
        &format!("[[deny]]\nhost = '{}'\nprefix = '/secret'", upstream.address.ip()),
    );
    let host = format!("Host: {}", upstream.address);
    for (method, path, expected) in [
        ("GET", "/a?b=%20c", "200"),
        ("GET", "/secret/x", "403 request_denied"),
        ("DELETE", "/a", "403 request_denied"),
    ] {
        assert_eq!(gateway.send(&Call::new(method, &upstream.url(path))).outcome(), expected);
        assert_eq!(gateway.send(&Call::new(method, path).header(&host)).outcome(), expected);
        assert_eq!(
            gateway
                .tunnel(&upstream.address.to_string())
                .send(&Call::new(method, path).header(&host))
                .outcome(),
            expected
        );
    }
    assert_eq!(
        upstream.seen().iter().map(|request| request.start_line.as_str()).collect::<Vec<_>>(),
        ["GET /a?b=%20c HTTP/1.1"; 3]
    );
    assert_eq!(upstream.connections(), 1);
}

#[test]
fn end_to_end_headers_cross_as_they_are_and_hop_by_hop_ones_stop() {
    let headers = [
        "Connection: x-hop",
        "X-Hop: 1",
        "Continuum-Status: forged",
        "Continuum-Refusal: forged",
        "x-Odd-CASE: 1",
        "Set-Cookie: a",
        "Set-Cookie: b",
    ];
    let upstream = Upstream::scripted(move |_: &Message, _| respond_with(302, &headers, b"moved"));
    let (_world, gateway) = allowing(&upstream, "");
    let stopping = [
        "Connection: keep-alive, X-Mine",
        "X-Mine: 1",
        "Proxy-Connection: keep-alive",
        "TE: gzip",
        "Upgrade: h2c",
        "Continuum-Anything: 1",
    ];
    let response = gateway.send(
        &stopping
            .into_iter()
            .fold(Call::get(&upstream.url("/")), Call::header)
            .header("x-API-version: 2"),
    );

    let names = |message: &Message| {
        let mut names: Vec<_> = message.headers.iter().map(|(name, _)| name.clone()).collect();
        names.sort();
        names
    };
    assert_eq!(names(&upstream.seen()[0]), ["Host", "x-API-version"]);
    assert_eq!(names(&response), ["Content-Length", "Set-Cookie", "Set-Cookie", "x-Odd-CASE"]);
    assert_eq!(
        (response.start_line.as_str(), response.text(), upstream.hits()),
        ("HTTP/1.1 302 Scripted", "moved", 1)
    );
}

#[test]
fn allowed_traffic_streams_both_ways_and_is_not_capped() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (_world, gateway) = World::running(&format!(
        "[[allow]]\nhost = '{url}'\nmethods = 'POST'\n[limits]\nguarded_body = 4\nstored_response = 4"
    ));
    let mut client =
        gateway.begin(&Call::post(&format!("{url}/")).header("Transfer-Encoding: chunked"));
    let mut upstream = Connection::over(listener.accept().unwrap().0);
    let mut request = upstream.read_head();
    upstream.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    let mut response = client.read_head();
    // Neither side sends its next piece until the other has the last.
    for _ in 0..3 {
        client.write("4\r\nping\r\n");
        request.read_chunk(&mut upstream.0);
        upstream.write("4\r\npong\r\n");
        response.read_chunk(&mut client.0);
    }
    assert_eq!((request.text(), response.text()), ("pingpingping", "pongpongpong"));
    drop(upstream);
    response.read_body(&mut client.0);
    assert!(!response.is_whole);
}

#[test]
fn a_head_request_keeps_its_length_and_its_connection() {
    let upstream = Upstream::scripted(|_: &Message, _| {
        respond(200, "12345").strip_suffix(b"12345").unwrap().into()
    });
    let (_world, gateway) = allowing(&upstream, "");
    let mut client = gateway.connect();
    for _ in 0..2 {
        assert_eq!(
            client
                .write(Call::new("HEAD", &upstream.url("/")).bytes())
                .read_head()
                .header("content-length"),
            Some("5")
        );
    }
}

#[test]
fn on_a_connection_that_drops_only_a_read_is_sent_again() {
    let upstream = Upstream::scripted(
        |_: &Message, number| if number % 2 == 0 { Vec::new() } else { respond(200, "") },
    );
    let (_world, gateway) = allowing(&upstream, "methods = ['GET', 'POST']");
    gateway.send(&Call::get(&upstream.url("/")));
    assert_eq!(
        (gateway.send(&Call::get(&upstream.url("/"))).outcome().as_str(), upstream.hits()),
        ("200", 3)
    );
    assert_eq!(
        (gateway.send(&Call::post(&upstream.url("/"))).outcome().as_str(), upstream.hits()),
        ("502 upstream_failed", 4)
    );
}

#[test]
fn a_silent_upstream_is_given_up_on() {
    let (upstream, _gate) = Upstream::gated(Upstream::receipt);
    let (_world, gateway) = allowing(&upstream, "[limits]\nidle_time = '1s'");
    assert_eq!(gateway.send(&Call::get(&upstream.url("/"))).outcome(), "504 upstream_failed");
}

#[test]
fn the_url_and_the_host_header_must_agree() {
    let upstream = Upstream::start();
    let (_world, gateway) = allowing(&upstream, "");
    let (url, address) = (upstream.url("/"), upstream.address);
    for head in [
        format!("GET {url} HTTP/1.1\r\nHost: other.test"),
        format!("GET {url} HTTP/1.1\r\nHost: {address}\r\nHost: other.test"),
        format!("GET http://user:secret@{address}/ HTTP/1.1"),
        format!("GET ftp://{address}/ HTTP/1.1"),
        format!("OPTIONS * HTTP/1.1\r\nHost: {address}"),
        "GET / HTTP/1.0".into(),
    ] {
        assert_eq!(
            gateway.connect().write(format!("{head}\r\n\r\n")).read().outcome(),
            "400 bad_request",
            "{head}"
        );
    }
    assert_eq!(
        gateway
            .tunnel(&address.to_string())
            .send(&Call::get("/").header("Host: other.test"))
            .outcome(),
        "400 bad_request"
    );
    assert_eq!(upstream.connections(), 0);
}

#[test]
fn a_wildcard_does_not_reach_loopback_unless_it_says_so_and_a_denied_address_never() {
    let upstream = Upstream::start();
    let port = upstream.address.port();
    let wildcard = format!("[[allow]]\nhost = 'http://*:{port}'\n");
    for (config, expected) in [
        (wildcard.clone(), "403 address_denied"),
        (
            format!(
                "{wildcard}allow_private = true\n[[deny]]\nhost = '127.0.0.0/8'\n[[deny]]\nhost = '::1'"
            ),
            "403 address_denied",
        ),
        (format!("{wildcard}allow_private = true"), "200"),
        (format!("[[allow]]\nhost = 'http://localhost:{port}'"), "200"),
    ] {
        let (_world, gateway) = World::running(&config);
        assert_eq!(
            gateway.send(&Call::get(&format!("http://localhost:{port}/"))).outcome(),
            expected,
            "{config}"
        );
    }
    assert_eq!(upstream.connections(), 2);
}

#[test]
fn a_tunnel_carries_any_protocol_and_passes_a_half_close_on() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (_world, gateway) =
        World::running(&format!("[[allow]]\nhost = '{address}'\ntunnel = true"));
    let socket = TcpStream::connect(gateway.address).unwrap();
    let mut client = Connection::over(socket.try_clone().unwrap());
    assert_eq!(
        client.write(format!("CONNECT {address} HTTP/1.1\r\n\r\n")).read_head().status(),
        200
    );
    let mut server = Connection::over(listener.accept().unwrap().0);

    server.write("220 the server speaks first\r\n\r\n");
    assert_eq!(client.read_head().start_line, "220 the server speaks first");
    client.write("QUIT");
    socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.rest(), "QUIT");
    server.write("221 bye");
    drop(server);
    assert_eq!(client.rest(), "221 bye");
}

#[test]
fn past_the_connection_limit_a_client_is_told_so_and_later_served() {
    let upstream = Upstream::start();
    let (_world, gateway) = allowing(&upstream, "[limits]\nconnections = 1");
    let (call, holder) =
        (Call::get(&upstream.url("/")), gateway.tunnel(&upstream.address.to_string()));
    assert_eq!(gateway.send(&call).outcome(), "503 overloaded");
    drop(holder);
    wait_until("the seat is free", || gateway.send(&call).status() == 200);
}

#[test]
fn git_gets_its_refusal_as_plain_text() {
    let (_world, gateway) = World::running("");
    let refused = gateway
        .send(&Call::get("http://git.test/r.git/info/refs").header("User-Agent: git/2.47.3"));
    assert_eq!(refused.header("content-type"), Some("text/plain; charset=utf-8"));
    assert!(refused.text().starts_with("continuum: no upstream registered"));
}

#[test]
fn a_url_with_no_path_is_sent_on_with_a_slash() {
    let upstream = Upstream::start();
    let (_world, gateway) = World::running(&allow_all(&upstream, ""));
    for rest in ["", "?a=1", "#x", "/a?b#x"] {
        let mut client = gateway.connect();
        client.write(format!("GET {} HTTP/1.1\r\n\r\n", upstream.url(rest)));
        assert_eq!(client.read().status(), 200);
    }
    let targets = upstream.seen().into_iter().map(|it| it.start_line.replace(" HTTP/1.1", ""));
    assert_eq!(Vec::from_iter(targets), ["GET /", "GET /?a=1", "GET /", "GET /a?b"]);
}

#[test]
fn max_forwards_counts_the_gateway_as_a_hop() {
    let upstream = Upstream::start();
    let rule =
        format!("[[allow]]\nhost = '{}'\nmethods = ['GET', 'OPTIONS', 'TRACE']", upstream.url(""));
    let (_world, gateway) = World::running(&rule);
    let send = |method: &str, hops: u32| {
        let call = Call::new(method, &upstream.url("/")).header(&format!("Max-Forwards: {hops}"));
        gateway.send(&call).status()
    };
    assert_eq!([send("OPTIONS", 0), send("TRACE", 0)], [200, 405]);
    assert_eq!(upstream.hits(), 0);
    assert_eq!([send("OPTIONS", 3), send("TRACE", 1), send("GET", 0)], [200; 3]);
    let seen = upstream.seen();
    assert_eq!(
        Vec::from_iter(seen.iter().map(|request| request.header("max-forwards").unwrap())),
        ["2", "0", "0"]
    );
}
