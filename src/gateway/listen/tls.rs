//! Terminates TLS inside an intercepted tunnel, with a certificate from the gateway's CA.

use std::io;
use std::sync::Arc;

use rustls::server::{Acceptor, ClientHello};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::gateway::request::client::ClientConnection;
use crate::gateway::request::server_name;
use crate::gateway::state::Gateway;
use crate::protocol::host::Endpoint;
use crate::upstream::stream::Stream;

/// Answers a client's TLS handshake in the name of `target`, and returns the decrypted stream.
/// A client that speaks both versions of HTTP gets the one that the upstream would choose.
pub async fn accept(
    gateway: &Gateway,
    client: &ClientConnection,
    target: &Endpoint,
    io: Stream,
) -> io::Result<Stream> {
    let setup = gateway.setup();
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
        server_name::check(gateway, target, hello.client_hello().server_name())?;
        let mut config = setup.authority.server_config(&target.host).map_err(io::Error::other)?;
        let has_choice = offers_both_versions(&hello.client_hello());
        let caller = setup.policy.authenticate(client.credentials.token, client.peer());
        let agent = caller.ok().flatten().map(|caller| caller.agent);
        if has_choice && setup.upstreams.lacks_http2(target, agent.as_ref()).await {
            Arc::make_mut(&mut config).alpn_protocols.retain(|protocol| protocol != b"h2");
        }
        hello.into_stream(config).await.inspect_err(|error| {
            let advice = if gateway.launch.is_some() {
                "it may ignore the variables that `exec` set, so point it at the file in $SSL_CERT_FILE"
            } else {
                "run `continuum env`"
            };
            tracing::warn!(host = %target, %error, "a client broke off TLS; if it does not trust the gateway's CA, {advice}");
        })
    };
    let tls = timeout(setup.policy.limits.header_time, Box::pin(handshake)).await??;
    Ok(Box::new(tls))
}

fn offers_both_versions(hello: &ClientHello<'_>) -> bool {
    let offers = |protocol: &str| {
        hello.alpn().is_some_and(|mut offered| offered.any(|own| own == protocol.as_bytes()))
    };
    offers("h2") && offers("http/1.1")
}
