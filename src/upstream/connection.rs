//! One connection to an upstream, in HTTP/1.1 or HTTP/2. It carries one request at a time in both:
//! a deadline is enforced on its socket, and one client's slow stream must not hold up another's.

use std::net::SocketAddr;
use std::thread::ThreadId;

use http::uri::{Authority, PathAndQuery, Scheme as UriScheme};
use http::{HeaderValue, Request, Response, Uri, Version, header};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use super::Body;
use super::owner::Owner;
use super::stream::{Stream, rewind};
use super::tasks::Tasks;
use super::wire::Control;
use crate::protocol::host::{Scheme, WebOrigin};

const WINDOW_BYTES: u32 = 1024 * 1024;
const MAX_HEAD_BYTES: u32 = 256 * 1024;

/// The requests that can share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lane {
    pub origin: WebOrigin,
    /// Over TLS it is offered; in cleartext it is assumed.
    pub wants_http2: bool,
    pub way: Way,
    /// `None` unless a request has logged the connection in.
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Way {
    Direct,
    /// Inside a CONNECT to the parent proxy.
    Tunnelled,
    /// As an absolute URL, which the parent proxy reads and sends on.
    Relayed,
}

/// An open socket, and the upstream's addresses that were checked for it.
pub struct Line {
    pub io: Stream,
    pub peers: Vec<SocketAddr>,
    pub control: Control,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>, #[expect(dead_code, reason = "kept to be dropped")] Tasks),
}

/// Dropping it closes the connection.
pub struct Connection {
    sender: Sender,
    pub lane: Lane,
    pub peers: Vec<SocketAddr>,
    pub control: Control,
    /// The thread that opened it, and most likely drives it.
    pub home: ThreadId,
    /// Reads and writes it. In HTTP/1.1 it hands the socket back when it ends, so the socket closes
    /// only once the sender has seen the response.
    driver: JoinHandle<Option<Stream>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Connection {
    pub async fn begin(line: Line, lane: Lane, is_http2: bool) -> hyper::Result<Self> {
        let Line { io, peers, control } = line;
        let (sender, driver) = if is_http2 {
            let tasks = Tasks::default();
            let mut builder = http2::Builder::new(tasks.spawner());
            builder
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES);
            builder.max_header_list_size(MAX_HEAD_BYTES);
            let (sender, connection) = builder.handshake(TokioIo::new(io)).await?;
            (Sender::Http2(sender, tasks), tokio::spawn(async { connection.await.ok().and(None) }))
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).title_case_headers(true);
            builder.allow_obsolete_multiline_headers_in_responses(true);
            let (sender, mut connection) = builder.handshake(TokioIo::new(io)).await?;
            let drive = async move {
                (&mut connection).await.ok()?;
                let parts = connection.into_parts();
                Some(rewind(parts.read_buf, parts.io.into_inner()))
            };
            (Sender::Http1(sender), tokio::spawn(drive))
        };
        Ok(Self { sender, lane, peers, control, home: std::thread::current().id(), driver })
    }

    /// `request` is in origin form with a `Host`, or as an earlier call gave it back.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        set_form(&mut request, &self.lane, self.is_http2());
        match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).await,
            Sender::Http2(sender, _) => sender.try_send_request(request).await,
        }
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(..))
    }

    pub fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender, _) => sender.is_ready(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender, _) => sender.is_closed(),
        }
    }

    /// Waits until it can take another request; false if it never will.
    pub async fn becomes_ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender, _) => sender.ready().await.is_ok(),
        }
    }

    /// Waits until HTTP is done with the socket, as it is after a 101.
    pub async fn finish(mut self) -> Option<Stream> {
        (&mut self.driver).await.ok()?
    }
}

/// HTTP/2 and a parent proxy want the host in the URL, HTTP/1.1 in `Host`.
fn set_form(request: &mut Request<Body>, lane: &Lane, is_http2: bool) {
    *request.version_mut() = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    let wants_url = is_http2 || lane.way == Way::Relayed;
    if wants_url != request.uri().authority().is_some() {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        let headers = request.headers_mut();
        if let Some(authority) = parts.authority.take() {
            parts.scheme = None;
            headers.extend(HeaderValue::try_from(authority.as_str()).map(|it| (header::HOST, it)));
        } else {
            // A parent dials what the URL says, and a `Host` may leave out the port that was checked.
            let named = headers.get(header::HOST).filter(|_| lane.way != Way::Relayed);
            let named = named.and_then(|it| Authority::try_from(it.as_bytes()).ok());
            parts.authority = named.or_else(|| lane.origin.authority().parse().ok());
            parts.scheme = Some(if lane.origin.scheme == Scheme::Https {
                UriScheme::HTTPS
            } else {
                UriScheme::HTTP
            });
            parts.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
        }
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    }
    let headers = request.headers_mut();
    if is_http2 {
        headers.remove(header::HOST);
        headers.remove(header::CONNECTION);
    } else if headers.contains_key(header::TE) {
        headers.entry(header::CONNECTION).or_insert(HeaderValue::from_static("TE"));
    }
}
