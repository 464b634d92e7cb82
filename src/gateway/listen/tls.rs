//! Terminates TLS inside an intercepted tunnel, with a certificate from the gateway's CA.

use std::io;

use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::gateway::request::server_name;
use crate::gateway::state::Gateway;
use crate::protocol::host::Endpoint;
use crate::upstream::stream::Stream;

/// Answers a client's TLS handshake in the name of `target`, and returns the decrypted stream.
pub async fn accept(gateway: &Gateway, target: &Endpoint, io: Stream) -> io::Result<Stream> {
    let setup = gateway.setup();
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
        server_name::check(gateway, target, hello.client_hello().server_name())?;
        let config = setup.authority.server_config(&target.host).map_err(io::Error::other)?;
        hello.into_stream(config).await.inspect_err(|error| {
            tracing::warn!(host = %target, %error, "a client broke off TLS; if it does not trust the gateway's CA, run `continuum env`");
        })
    };
    let tls = timeout(setup.policy.limits.header_time, Box::pin(handshake)).await??;
    Ok(Box::new(tls))
}
