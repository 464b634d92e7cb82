//! Serves the connections of an isolated command that ignores the proxy variables. The command
//! dials what it takes for an upstream, and its network delivers the connection to the gateway.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::Method;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::serving;
use crate::gateway::framing::TLS_HANDSHAKE;
use crate::gateway::request::access_log::AccessRecord;
use crate::gateway::request::client::ClientConnection;
use crate::gateway::request::credentials::Credentials;
use crate::gateway::request::{connect, server_name};
use crate::gateway::state::Gateway;
use crate::policy::rules::matching::ConnectRuling;
use crate::protocol::host::{Endpoint, Host, Scheme, WebOrigin};
use crate::upstream::stream::{Stream, rewind};

/// Treats the connection as a CONNECT to the host that was dialled. That host is the name for which
/// `dns` handed out the address. If there is no such name, it comes from TLS's SNI or from `Host`.
pub async fn serve(
    gateway: Arc<Gateway>,
    mut client: ClientConnection,
    mut io: Stream,
    dialled: SocketAddr,
) -> io::Result<()> {
    let at_dialled_port = |host| Endpoint { host, port: dialled.port() };
    let mut target = at_dialled_port(gateway.dns_names().host_at(dialled.ip()));
    // The command finds `localhost` in /etc/hosts, so the gateway's name server never sees it.
    let localhost = at_dialled_port(Host::Name("localhost".into()));
    if target.host.is_loopback() && has_tunnel_rule(&gateway, &localhost) {
        target = localhost;
    }
    // A bare address needs a name from the client's first bytes. An address with a `tunnel` rule
    // cannot wait for those, because in its protocol the server may speak first.
    if matches!(target.host, Host::Ip(_)) && !has_tunnel_rule(&gateway, &target) {
        let time_limit = client.header_timeout(&gateway.setup().policy.limits);
        let first_byte = tokio::select! {
            first_byte = timeout(time_limit, io.read_u8()) => first_byte??,
            () = gateway.stopping() => return Ok(()),
        };
        io = rewind(vec![first_byte], io);
        if first_byte != TLS_HANDSHAKE {
            // In plain HTTP, each request names its host.
            serving::serve(gateway, client, io).await;
            return Ok(());
        }
        let (hello, name) =
            timeout(time_limit, Box::pin(server_name::read_hello(&mut io))).await??;
        if let Some(host) = name.as_deref().and_then(Host::parse) {
            target = at_dialled_port(host);
        }
        io = rewind(hello, io);
    }
    if has_tunnel_rule(&gateway, &target) {
        return admit_and_serve_tunnel(gateway, client, io, target).await;
    }
    // Even a denied host is intercepted, so that the client gets a refusal with a reason rather
    // than a closed connection.
    client.tunnel = Some(WebOrigin { scheme: Scheme::Http, endpoint: target });
    serving::serve(gateway, client, io).await;
    Ok(())
}

/// Whether the policy has the isolated command's connections to `target` copied unread.
fn has_tunnel_rule(gateway: &Gateway, target: &Endpoint) -> bool {
    let policy = &gateway.setup().policy;
    let agent = policy.guest.as_ref().map(|guest| &guest.agent);
    matches!(policy.rule_on_connect(target, agent), Ok(ConnectRuling::Tunnel(..)))
}

async fn admit_and_serve_tunnel(
    gateway: Arc<Gateway>,
    client: ClientConnection,
    io: Stream,
    target: Endpoint,
) -> io::Result<()> {
    let setup = gateway.setup();
    let mut record = AccessRecord::new(&gateway, &Method::CONNECT);
    let credentials = Credentials::default();
    let admitted =
        connect::admit(&gateway, &setup, &client, credentials, target, &mut record).await;
    let refusal = admitted.as_ref().err();
    record.finish(refusal.map_or(200, |refusal| refusal.http_status), refusal);
    // A tunnel can stay open for long, and must not keep an old config alive.
    drop(setup);
    let admitted = admitted.map_err(|_| io::ErrorKind::PermissionDenied)?;
    serving::serve_tunnel(admitted, io).await
}
