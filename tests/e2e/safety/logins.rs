//! A connection that carried a login is never lent to another client.

use std::io::{BufReader, Write};
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// A server that logs connections in as NTLM does: it challenges the first message, and takes the
/// second as a login for all that follows on the connection. It answers with who it is serving.
fn ntlm_server() -> SocketAddr {
    let challenge =
        [&b"NTLMSSP\0\x02\0\0\0"[..], &[0; 8], &[1, 2, 0, 0], &[7; 8], &[0; 16]].concat();
    let challenge = format!("WWW-Authenticate: NTLM {}", BASE64_STANDARD.encode(challenge));
    raw_server(move |socket| {
        let (mut reader, mut messages) = (BufReader::new(&socket), 0);
        while let Some(mut request) = Message::read_head(&mut reader) {
            request.read_body(&mut reader);
            messages += usize::from(request.header("authorization").is_some());
            let answer = match messages {
                0 => respond_with(401, &["WWW-Authenticate: NTLM"], b"nobody"),
                1 => respond_with(401, &[&challenge], b"nobody"),
                _ => respond(200, "the user of a"),
            };
            drop((&socket).write_all(&answer));
        }
    })
}

fn two_tenants(server: SocketAddr) -> (World, Gateway) {
    World::running(&format!(
        "[[allow]]\nhost = 'http://{server}'\n\
         [[routes]]\nhost = 'http://{server}'\naction_type = 'post'\nkey_template = '{{n}}'\n{AUTO}\n\
         [agents]\na = {{ token = 'token-of-agent-a', tenant = 'one' }}\nb = {{ token = 'token-of-agent-b', tenant = 'two' }}"
    ))
}

#[test]
fn a_logged_in_connection_serves_only_the_client_that_logged_in() {
    for scheme in ["NTLM", "negotiate"] {
        let server = ntlm_server();
        let (_world, gateway) = two_tenants(server);
        let url = format!("http://{server}/");
        let [of_a, of_b] =
            ["a", "b"].map(|agent| Call::get(&url).login(&format!(":token-of-agent-{agent}")));
        let logging_in = of_a.clone().header(&format!("Authorization: {scheme} message"));
        let mut first = gateway.connect();
        assert_eq!(
            [&logging_in, &logging_in, &of_a].map(|call| first.send(call).status()),
            [401, 200, 200]
        );

        let guarded = Call::post(&url).login(":token-of-agent-b").json(r#"{"n": 1}"#);
        for call in [&of_b, &of_a, &guarded] {
            assert_eq!(gateway.send(call).text(), "nobody");
        }
        assert_eq!([&of_b, &of_a].map(|call| first.send(call).status()), [401, 200]);
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_logs_in_with_ntlm_and_the_next_agent_is_nobody() {
    let server = ntlm_server();
    let (world, gateway) = two_tenants(server);
    let curl = |agent: &str, flags: &str| {
        let proxy = format!("http://:token-of-agent-{agent}@{}", gateway.address);
        world.shell(&format!("curl -sS -x {proxy} {flags} http://{server}/")).exits(0).stdout
    };
    assert_eq!([curl("a", "--ntlm -u ada:pw"), curl("b", "")], ["the user of a", "nobody"]);
}
