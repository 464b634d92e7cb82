//! Carrying bytes unread, for a `tunnel` rule or a WebSocket.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::connect::check_server_name;
use super::framing::TLS_HANDSHAKE;
use super::listener::Client;
use crate::gateway::Gateway;
use crate::gateway::request::halts::Whose;
use crate::policy::Policy;
use crate::protocol::host::Endpoint;
use crate::upstream::stream::Stream;

const MAX_HELLO_BYTES: usize = 64 * 1024;

pub struct Ends<'a> {
    pub io: Stream,
    pub upstream: Stream,
    /// The host that a TLS hello from the client must name, if one may come.
    pub tls_target: Option<&'a Endpoint>,
}

/// Goes on until both sides are done, a reload takes away the client's login or its rule, or it is halted.
pub async fn carry(
    gateway: &Gateway,
    client: &Client,
    whose: Whose,
    ends: Ends<'_>,
    is_allowed: impl Fn(&Policy) -> bool,
) -> io::Result<()> {
    let holds = |policy: &Policy| {
        let now = policy.authenticate(client.login.token, client.peer());
        now.is_ok_and(|now| now == whose.caller) && is_allowed(policy)
    };
    tokio::select! {
        biased;
        () = gateway.revoked(holds) => {
            tracing::info!("closed a tunnel or a WebSocket that the config no longer allows");
            Ok(())
        }
        () = gateway.halted(whose.clone()) => {
            tracing::info!("closed a tunnel or a WebSocket of a run or an agent that is halted");
            Ok(())
        }
        copied = copy(gateway, ends) => copied,
    }
}

/// Copies both ways, passing a half-close on. Either side may speak first.
async fn copy(gateway: &Gateway, Ends { io, upstream, tls_target }: Ends<'_>) -> io::Result<()> {
    let ((from_client, mut to_client), (mut from_upstream, mut to_upstream)) =
        (tokio::io::split(io), tokio::io::split(upstream));
    let outward = async {
        let mut from_client = BufReader::with_capacity(1, from_client);
        if let Some(target) = tls_target
            && from_client.fill_buf().await?.first() == Some(&TLS_HANDSHAKE)
        {
            let patience = gateway.setup().policy.limits.header_time;
            let (hello, name) = timeout(patience, Box::pin(read_hello(&mut from_client))).await??;
            // Before any of it is passed on: many hosts share an address.
            check_server_name(gateway, target, name.as_deref())?;
            to_upstream.write_all(&hello).await?;
            to_upstream.flush().await?;
        }
        tokio::io::copy(&mut from_client, &mut to_upstream).await?;
        to_upstream.shutdown().await
    };
    let inward = async {
        tokio::io::copy(&mut from_upstream, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}

/// The bytes of a TLS hello, and the server name in it.
pub async fn read_hello(
    client: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut acceptor, mut hello, mut fed) = (Acceptor::default(), Vec::with_capacity(4096), 0);
    loop {
        if fed == hello.len() && (fed > MAX_HELLO_BYTES || client.read_buf(&mut hello).await? == 0)
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        fed += acceptor.read_tls(&mut &hello[fed..])?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((hello, accepted.client_hello().server_name().map(Into::into)));
        }
    }
}
