//! The connections and DNS queries of an isolated command that knows of no proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::Method;
use tokio::io::AsyncReadExt;
use tokio::net::UdpSocket;
use tokio::time::{sleep, timeout};

use super::framing::TLS_HANDSHAKE;
use super::listener::{ACCEPT_PAUSE, Client};
use super::{connect, serving, tunnel};
use crate::gateway::Gateway;
use crate::gateway::request::identify::Credentials;
use crate::gateway::telemetry::access_log::AccessRecord;
use crate::policy::rules::matching::ConnectRuling;
use crate::policy::rules::transparent::Names;
use crate::protocol::host::{Endpoint, Host, Scheme, WebOrigin};
use crate::upstream::stream::{Stream, rewind};

const MAX_QUERY_BYTES: usize = 1500;

#[derive(Default)]
pub struct TransparentResolver(Mutex<Names>);

impl TransparentResolver {
    fn names(&self) -> MutexGuard<'_, Names> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// No query goes any further.
pub async fn answer_queries(gateway: Arc<Gateway>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answer = gateway.resolver.names().answer(&query[..length]);
        if let Some(answer) = answer {
            // A client that misses it asks again.
            drop(socket.send_to(&answer, client).await);
        }
    }
}

/// Treats the connection as a CONNECT to the host that was dialled. Where an address tells no
/// name, SNI or `Host` does.
pub async fn serve(
    gateway: Arc<Gateway>,
    mut client: Client,
    mut io: Stream,
    dialled: SocketAddr,
) -> io::Result<()> {
    let at = |host| Endpoint { host, port: dialled.port() };
    let mut target = at(gateway.resolver.names().host_at(dialled.ip()));
    let localhost = at(Host::Name("localhost".into()));
    if target.host.is_loopback() && is_tunnelled(&gateway, &localhost) {
        target = localhost;
    }
    // In a tunnel the server may be the first to speak, so nothing is waited for there.
    if matches!(target.host, Host::Ip(_)) && !is_tunnelled(&gateway, &target) {
        let patience = client.patience(&gateway.setup().policy.limits);
        let first = tokio::select! {
            first = timeout(patience, io.read_u8()) => first??,
            () = gateway.stopping() => return Ok(()),
        };
        io = rewind(vec![first], io);
        if first != TLS_HANDSHAKE {
            serving::serve(gateway, client, io).await;
            return Ok(());
        }
        let (hello, name) = timeout(patience, Box::pin(tunnel::read_hello(&mut io))).await??;
        target = name.as_deref().and_then(Host::parse).map_or(target, at);
        io = rewind(hello, io);
    }
    if is_tunnelled(&gateway, &target) {
        return carry(gateway, client, io, target).await;
    }
    // Even a denied host is answered, since a closed connection could not say why.
    client.tunnel = Some(WebOrigin { scheme: Scheme::Http, endpoint: target });
    serving::serve(gateway, client, io).await;
    Ok(())
}

fn is_tunnelled(gateway: &Gateway, target: &Endpoint) -> bool {
    let policy = &gateway.setup().policy;
    let agent = policy.guest.as_ref().map(|guest| &guest.agent);
    matches!(policy.rule_on_connect(target, agent), Ok(ConnectRuling::Tunnel(..)))
}

async fn carry(
    gateway: Arc<Gateway>,
    client: Client,
    io: Stream,
    target: Endpoint,
) -> io::Result<()> {
    let (setup, mut record) = (gateway.setup(), AccessRecord::new(&gateway, &Method::CONNECT));
    let admitted =
        connect::admit(&gateway, &setup, &client, Credentials::default(), target, &mut record)
            .await;
    let refusal = admitted.as_ref().err();
    record.finish(refusal.map_or(200, |refusal| refusal.http_status), refusal);
    drop(setup);
    admitted.map_err(|_| io::ErrorKind::PermissionDenied)?.run(io).await
}
