//! Copies bytes unread between a client and an upstream, for a `tunnel` rule or a WebSocket.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::client::ClientConnection;
use super::halts::Attribution;
use super::server_name;
use crate::gateway::framing::TLS_HANDSHAKE;
use crate::gateway::state::Gateway;
use crate::policy::Policy;
use crate::protocol::host::Endpoint;
use crate::upstream::stream::Stream;

/// The two connections that a tunnel joins.
pub struct TunnelEnds<'a> {
    pub client: Stream,
    pub upstream: Stream,
    /// The host that the client's hello must name, if the client starts TLS. `None` for a WebSocket.
    pub tls_target: Option<&'a Endpoint>,
}

/// Copies until both sides are done. The tunnel is closed earlier if its agent or run is halted, or
/// if a reload revokes the client's credentials or makes `is_allowed` false.
pub async fn copy_while_allowed(
    gateway: &Gateway,
    client: &ClientConnection,
    attribution: Attribution,
    ends: TunnelEnds<'_>,
    is_allowed: impl Fn(&Policy) -> bool,
) -> io::Result<()> {
    let is_still_allowed = |policy: &Policy| {
        let caller = policy.authenticate(client.credentials.token, client.peer());
        caller.is_ok_and(|caller| caller == attribution.caller) && is_allowed(policy)
    };
    tokio::select! {
        biased;
        () = gateway.revoked(is_still_allowed) => {
            tracing::info!("closed a tunnel or a WebSocket that the config no longer allows");
            Ok(())
        }
        () = gateway.wait_for_halt(attribution.clone()) => {
            tracing::info!("closed a tunnel or a WebSocket of a run or an agent that is halted");
            Ok(())
        }
        copied = copy_both_ways(gateway, ends) => copied,
    }
}

/// Copies in both directions, and passes a half-close on. Either side may speak first.
async fn copy_both_ways(
    gateway: &Gateway,
    TunnelEnds { client, upstream, tls_target }: TunnelEnds<'_>,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (mut from_upstream, mut to_upstream) = tokio::io::split(upstream);
    let outward = async {
        // The buffer exists only to peek at the first byte.
        let mut from_client = BufReader::with_capacity(1, from_client);
        if let Some(target) = tls_target
            && from_client.fill_buf().await?.first() == Some(&TLS_HANDSHAKE)
        {
            // No byte of the hello is passed on until its server name has been checked.
            let time_limit = gateway.setup().policy.limits.header_time;
            let read_hello = Box::pin(server_name::read_hello(&mut from_client));
            let (hello, name) = timeout(time_limit, read_hello).await??;
            server_name::check(gateway, target, name.as_deref())?;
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
    tokio::try_join!(outward, inward)?;
    Ok(())
}
