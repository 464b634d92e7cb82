//! Finds out from a connection's first bytes which protocol it speaks, and serves it.
//!
//! Protocols nest: HTTPS through the proxy is HTTP inside TLS inside a CONNECT tunnel. [`serve`]
//! removes one layer and calls itself on what is inside.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use super::{socks, tls};
use crate::gateway::framing::TLS_HANDSHAKE;
use crate::gateway::framing::head_check::{self, HeadCheck};
use crate::gateway::request::client::ClientConnection;
use crate::gateway::request::connect::AdmittedTunnel;
use crate::gateway::request::{pipeline, spelling, tunnel};
use crate::gateway::state::Gateway;
use crate::policy::Policy;
use crate::policy::rules::matching::ConnectRuling;
use crate::protocol::host::Scheme;
use crate::protocol::socks::VERSION as SOCKS_VERSION;
use crate::upstream::stream::{Stream, rewind};
use crate::upstream::tasks::Http2Tasks;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const FIRST_READ_BYTES: usize = 512;
/// A stream's flow-control window is much smaller than the connection's, so that a stream whose
/// upstream is slow does not stall the others.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
const CONNECTION_WINDOW_BYTES: u32 = 4 * 1024 * 1024;
/// How long an HTTP/2 client with no open stream gets to acknowledge a GOAWAY.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves a connection, or the inside of a tunnel, until it closes. The future is boxed because
/// the function is recursive.
pub fn serve(
    gateway: Arc<Gateway>,
    client: ClientConnection,
    mut io: Stream,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let time_limit = client.header_timeout(&gateway.setup().policy.limits);
        let first_bytes = tokio::select! {
            biased;
            read = timeout(time_limit, read_first_bytes(&mut io)) => read.ok().flatten(),
            () = gateway.stopping() => None,
        };
        let Some(first_bytes) = first_bytes else { return };
        let first_byte = first_bytes.first().copied();
        let is_http2 = first_bytes.starts_with(HTTP2_PREFACE);
        let io = rewind(first_bytes, io);
        // I/O errors are dropped. A client that goes away is not a failure of the gateway, and
        // each of its requests is already in the access log.
        match (first_byte, client.tunnel.as_ref().map(|origin| origin.scheme)) {
            (Some(SOCKS_VERSION), None) => drop(Box::pin(serve_socks(gateway, client, io)).await),
            (Some(TLS_HANDSHAKE), Some(Scheme::Http)) => drop(serve_tls(gateway, client, io).await),
            _ if is_http2 => Box::pin(serve_http2(gateway, client, io)).await,
            _ => serve_http1(gateway, client, io).await,
        }
    })
}

/// Reads until it is clear whether the connection starts with the HTTP/2 preface. Returns `None`
/// if the read fails or the client closes without sending anything.
async fn read_first_bytes(io: &mut Stream) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
    while bytes.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&bytes) {
        if io.read_buf(&mut bytes).await.ok()? == 0 {
            break;
        }
    }
    (!bytes.is_empty()).then_some(bytes)
}

async fn serve_socks(
    gateway: Arc<Gateway>,
    client: ClientConnection,
    io: Stream,
) -> io::Result<()> {
    match socks::accept(&gateway, &client, io).await? {
        Some((admitted, io)) => serve_tunnel(admitted, io).await,
        None => Ok(()),
    }
}

/// Decrypts an intercepted tunnel, and serves what is inside.
async fn serve_tls(
    gateway: Arc<Gateway>,
    mut client: ClientConnection,
    io: Stream,
) -> io::Result<()> {
    let origin = client.tunnel.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
    origin.scheme = Scheme::Https;
    let target = origin.endpoint.clone();
    let decrypted = tls::accept(&gateway, &client, &target, io).await?;
    serve(gateway, client, decrypted).await;
    Ok(())
}

/// Starts a task that serves a CONNECT's tunnel, once hyper has sent the 200 response.
fn spawn_tunnel(admitted: AdmittedTunnel, upgrade: OnUpgrade) {
    tokio::spawn(async { serve_tunnel(admitted, head_check::take_upgraded(upgrade).await?).await });
}

/// Serves the requests inside an intercepted tunnel, or copies the bytes of any other tunnel.
/// `io` is the client's end.
pub async fn serve_tunnel(admitted: AdmittedTunnel, io: Stream) -> io::Result<()> {
    let AdmittedTunnel { gateway, client, attribution, target, upstream } = admitted;
    let Some(upstream) = upstream else {
        serve(gateway, client, io).await;
        return Ok(());
    };
    let is_allowed = |policy: &Policy| {
        let agent = attribution.caller.as_ref().map(|caller| &caller.agent);
        matches!(policy.rule_on_connect(&target, agent), Ok(ConnectRuling::Tunnel(..)))
    };
    let ends = tunnel::TunnelEnds { client: io, upstream, tls_target: Some(&target) };
    tunnel::copy_while_allowed(&gateway, &client, attribution.clone(), ends, is_allowed).await
}

async fn serve_http1(gateway: Arc<Gateway>, mut client: ClientConnection, io: Stream) {
    client.hangup = Default::default();
    let limits = gateway.setup().policy.limits.clone();
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(client.header_timeout(&limits))
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false);
    // The request's future is boxed, so that an idle connection does not hold memory for it.
    let service = service_fn(|request| {
        Box::pin(async {
            let mut response = pipeline::answer(&gateway, &client, request, spawn_tunnel).await;
            spelling::restore(&mut response).await;
            Ok::<_, Infallible>(response)
        })
    });
    let io = TokioIo::new(
        HeadCheck::new(io, limits.header_size).with_hangup_switch(client.hangup.clone()),
    );
    let mut connection = pin!(builder.serve_connection(io, service).with_upgrades());
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = gateway.stopping() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        () = gateway.cutting_off() => {}
    }
}

async fn serve_http2(gateway: Arc<Gateway>, client: ClientConnection, io: Stream) {
    let limits = gateway.setup().policy.limits.clone();
    let idle_time = client.header_timeout(&limits);
    let streams = Http2Tasks::default();
    let saturate = |limit| u32::try_from(limit).unwrap_or(u32::MAX);
    let mut builder = http2::Builder::new(streams.spawner());
    builder
        .max_concurrent_streams(saturate(limits.streams))
        .max_header_list_size(saturate(limits.header_size))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .auto_date_header(false);

    // Each stream runs in a task of its own, so it needs shared ownership of these.
    let shared = Arc::new((gateway, client, AtomicBool::new(false)));
    let (gateway, client, was_used) = &*shared;
    let service = service_fn(|request| {
        // The requests of a connection that is over a limit are all refused, and must not keep it open.
        was_used.store(!client.is_unwelcome(), Ordering::Relaxed);
        let shared = shared.clone();
        async move {
            let (gateway, client, _) = &*shared;
            Ok::<_, Infallible>(pipeline::answer(gateway, client, request, spawn_tunnel).await)
        }
    });
    // Completes after a whole period without a request. The socket's own idle timeout is not
    // enough, since pings and half-sent headers count as activity there.
    let unused_for = async |period| loop {
        let had_no_streams = streams.are_done();
        sleep(period).await;
        if !was_used.swap(false, Ordering::Relaxed) && had_no_streams {
            break;
        }
    };
    let io = TokioIo::new(HeadCheck::for_http2(io));
    let mut connection = pin!(builder.serve_connection(io, service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = gateway.stopping() => {}
        () = unused_for(idle_time) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = unused_for(GOAWAY_TIMEOUT) => {}
        () = gateway.cutting_off() => {}
    }
}
