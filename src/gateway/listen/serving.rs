//! Finds out what a connection speaks from its first bytes, and serves HTTP/1.1 or HTTP/2 on it.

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

use super::framing::TLS_HANDSHAKE;
use super::head_check::HeadCheck;
use super::listener::Client;
use super::{connect, socks};
use crate::gateway::Gateway;
use crate::gateway::request::pipeline;
use crate::protocol::host::Scheme;
use crate::protocol::socks::VERSION as SOCKS_VERSION;
use crate::upstream::stream::{Stream, rewind};
use crate::upstream::tasks::Tasks;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const FIRST_READ_BYTES: usize = 512;
/// Each stream has room of its own, so that one whose upstream is slow does not stall the rest.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
const CONNECTION_WINDOW_BYTES: u32 = 4 * 1024 * 1024;
/// How long an HTTP/2 client with no stream open gets to acknowledge a GOAWAY.
const GOAWAY_PATIENCE: Duration = Duration::from_secs(1);

/// Boxed, because a tunnel that it serves calls it again.
pub fn serve(
    gateway: Arc<Gateway>,
    client: Client,
    mut io: Stream,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let patience = client.patience(&gateway.setup().policy.limits);
        let first = tokio::select! {
            biased;
            read = timeout(patience, first_bytes(&mut io)) => read.ok().flatten(),
            () = gateway.stopping() => None,
        };
        let Some(first) = first else { return };
        let (opening, is_http2) = (first.first().copied(), first.starts_with(HTTP2_PREFACE));
        let io = rewind(first, io);
        // A client that goes away is not the gateway's failure, and each request has had its line.
        match (opening, client.tunnel.as_ref().map(|origin| origin.scheme)) {
            (Some(SOCKS_VERSION), None) => drop(Box::pin(socks::serve(gateway, client, io)).await),
            (Some(TLS_HANDSHAKE), Some(Scheme::Http)) => {
                drop(connect::intercept(gateway, client, io).await)
            }
            _ if is_http2 => Box::pin(serve_http2(gateway, client, io)).await,
            _ => serve_http1(gateway, client, io).await,
        }
    })
}

async fn first_bytes(io: &mut Stream) -> Option<Vec<u8>> {
    let mut first = Vec::with_capacity(FIRST_READ_BYTES);
    while first.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&first) {
        if io.read_buf(&mut first).await.ok()? == 0 {
            break;
        }
    }
    Some(first).filter(|first| !first.is_empty())
}

async fn serve_http1(gateway: Arc<Gateway>, client: Client, io: Stream) {
    let limits = gateway.setup().policy.limits.clone();
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(client.patience(&limits)).half_close(true);
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    // Boxed, so that an idle connection keeps no room for a request.
    let service = service_fn(|request| {
        Box::pin(async { Ok::<_, Infallible>(pipeline::answer(&gateway, &client, request).await) })
    });
    let io = TokioIo::new(HeadCheck::new(io, limits.header_size));
    let mut connection = pin!(builder.serve_connection(io, service).with_upgrades());
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = gateway.stopping() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}

/// The connection that an HTTP/1.1 request came on, once its 101 or its CONNECT's 200 is sent.
pub async fn upgraded(upgrade: OnUpgrade) -> io::Result<Stream> {
    let upgraded = upgrade.await.map_err(io::Error::other)?;
    let parts = upgraded
        .downcast::<TokioIo<HeadCheck<Stream>>>()
        .map_err(|_| io::ErrorKind::Unsupported)?;
    let (unread, io) = parts.io.into_inner().into_parts();
    Ok(rewind([&parts.read_buf[..], &unread].concat(), io))
}

async fn serve_http2(gateway: Arc<Gateway>, client: Client, io: Stream) {
    let (limits, streams) = (gateway.setup().policy.limits.clone(), Tasks::default());
    let (patience, small) = (client.patience(&limits), |it| u32::try_from(it).unwrap_or(u32::MAX));
    let mut builder = http2::Builder::new(streams.spawner());
    builder
        .max_concurrent_streams(small(limits.streams))
        .max_header_list_size(small(limits.header_size));
    builder
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    builder.auto_date_header(false);
    let shared = Arc::new((gateway, client, AtomicBool::new(false)));
    let (gateway, client, was_used) = &*shared;
    let service = service_fn(|request| {
        was_used.store(!client.is_surplus, Ordering::Relaxed);
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(pipeline::answer(&shared.0, &shared.1, request).await) }
    });
    // Pings and half-sent headers would keep the socket from ever being idle.
    let unused_for = async |span| loop {
        let was_quiet = streams.are_done();
        sleep(span).await;
        if !was_used.swap(false, Ordering::Relaxed) && was_quiet {
            break;
        }
    };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = gateway.stopping() => {}
        () = unused_for(patience) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = unused_for(GOAWAY_PATIENCE) => {}
    }
}
