//! A connection to an upstream, in HTTP/1.1 or HTTP/2.
//!
//! A guarded request has a connection to itself, even in HTTP/2, because its deadline is enforced on
//! the whole socket. `multiplexing` lets other HTTP/2 requests share one.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::ThreadId;

use http::uri::{Authority, PathAndQuery, Scheme as UriScheme};
use http::{HeaderValue, Request, Response, Uri, Version, header};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use tokio::task::JoinHandle;

use super::body::Body;
use super::heads::{HeadReader, HeadSlot, MAX_HEAD_BYTES};
use super::owner::Owner;
use super::stream::{Stream, rewind};
use super::tasks::{Http2Tasks, Spawner};
use super::wire::WireControl;
use crate::policy::rules::credentials::ClientCert;
use crate::protocol::host::{Scheme, WebOrigin};

const STREAM_WINDOW_BYTES: u32 = 1024 * 1024;
/// The connection's window has room for this many full streams, so that a client that reads slowly
/// delays no other.
const MAX_STREAMS: u32 = 100;
const MAX_HEADERS: usize = 1000;

/// Describes a kind of connection. Requests with equal keys can reuse each other's connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub origin: WebOrigin,
    /// Over TLS, HTTP/2 is offered and the server chooses. In cleartext, it is simply used.
    pub wants_http2: bool,
    pub proxy_mode: ProxyMode,
    /// The only client that may use the connection, if that client has logged the connection in.
    pub owner: Option<Owner>,
    pub client_cert: Option<Arc<ClientCert>>,
}

/// Whether and how a request goes through the parent proxy, which the config calls `upstream_proxy`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProxyMode {
    Direct,
    /// The request goes inside a CONNECT tunnel through the parent proxy.
    Tunnelled,
    /// The request goes to the parent proxy with an absolute URL, and the proxy sends it on.
    Relayed,
}

impl ProxyMode {
    pub fn tunnelled_if(is_proxied: bool) -> Self {
        if is_proxied { Self::Tunnelled } else { Self::Direct }
    }
}

/// A connection on which HTTP has not begun yet.
pub struct OpenSocket {
    pub io: Stream,
    /// The upstream's addresses that were checked. Behind a parent proxy there may be many, or none.
    pub peers: Vec<SocketAddr>,
    pub control: WireControl,
}

/// hyper's handle for sending requests on a connection.
enum RequestSender {
    Http1(http1::SendRequest<Body>, HeadSlot),
    Http2(http2::SendRequest<Body>, Http2State),
}

type Http2Driver = http2::Connection<TokioIo<Stream>, Body, Spawner>;

struct Http2State {
    /// The driver's task owns this. Only the driver knows how many streams the upstream allows.
    driver: Weak<Mutex<Http2Driver>>,
    _tasks: Http2Tasks,
}

/// An HTTP connection to an upstream. Dropping this value closes the connection.
pub struct Connection {
    sender: RequestSender,
    pub key: PoolKey,
    pub peers: Vec<SocketAddr>,
    pub control: WireControl,
    /// The thread that opened the connection, and so most likely runs its `driver`.
    pub thread: ThreadId,
    /// The task that reads and writes the socket. In HTTP/1.1 the task returns the socket when it
    /// ends, so the socket does not close before the sender has seen the response.
    driver: JoinHandle<Option<Stream>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Connection {
    /// Begins HTTP on an open socket, and starts the task that drives it.
    pub async fn handshake(
        socket: OpenSocket,
        key: PoolKey,
        is_http2: bool,
    ) -> hyper::Result<Self> {
        let OpenSocket { io, peers, control } = socket;
        let (sender, driver) = if is_http2 {
            let tasks = Http2Tasks::default();
            let mut builder = http2::Builder::new(tasks.spawner());
            builder
                .initial_max_send_streams(1)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS);
            builder.max_header_list_size(MAX_HEAD_BYTES as u32);
            let (sender, connection) = builder.handshake(TokioIo::new(io)).await?;
            let driver = Arc::new(Mutex::new(connection));
            let state = Http2State { driver: Arc::downgrade(&driver), _tasks: tasks };
            let drive = std::future::poll_fn(move |cx| {
                let mut driver = driver.lock().unwrap_or_else(PoisonError::into_inner);
                Pin::new(&mut *driver).poll(cx).map(|_| None)
            });
            (RequestSender::Http2(sender, state), tokio::spawn(drive))
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).title_case_headers(true);
            builder
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .ignore_invalid_headers_in_responses(true)
                .max_headers(MAX_HEADERS)
                .max_header_size(MAX_HEAD_BYTES);
            let heads = HeadSlot::default();
            let io = TokioIo::new(HeadReader::new(io, heads.clone()));
            let (sender, mut connection) = builder.handshake(io).await?;
            let drive = async move {
                (&mut connection).await.ok()?;
                let parts = connection.into_parts();
                Some(rewind(parts.read_buf, parts.io.into_inner().into_stream()))
            };
            (RequestSender::Http1(sender, heads), tokio::spawn(drive))
        };
        Ok(Self { sender, key, peers, control, thread: std::thread::current().id(), driver })
    }

    /// Sends a request, and returns once the head of the response has arrived. `request` must have
    /// only a path in its URL and a `Host` header, or be one that a failed call gave back.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        adapt_to_connection(&mut request, &self.key, self.is_http2());
        match &mut self.sender {
            RequestSender::Http1(sender, heads) => {
                heads.expect_head();
                let mut response = sender.try_send_request(request).await?;
                if let Some(head) = heads.take() {
                    response.extensions_mut().insert(head);
                }
                Ok(response)
            }
            RequestSender::Http2(sender, _) => sender.try_send_request(request).await,
        }
    }

    /// Returns a handle for sending one more request at the same time as others, in HTTP/2.
    pub fn stream_sender(&self) -> Option<http2::SendRequest<Body>> {
        match &self.sender {
            RequestSender::Http1(..) => None,
            RequestSender::Http2(sender, _) => Some(sender.clone()),
        }
    }

    /// Returns how many requests the connection can carry at once. This is 1 until an HTTP/2 upstream
    /// has sent its settings.
    pub fn max_streams(&self) -> usize {
        let RequestSender::Http2(_, state) = &self.sender else { return 1 };
        state.driver.upgrade().map_or(0, |driver| {
            let driver = driver.lock().unwrap_or_else(PoisonError::into_inner);
            driver.current_max_send_streams().min(MAX_STREAMS as usize)
        })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, RequestSender::Http2(..))
    }

    /// Whether the connection can take a request now.
    pub fn is_ready(&self) -> bool {
        let is_ready = match &self.sender {
            RequestSender::Http1(sender, _) => sender.is_ready(),
            RequestSender::Http2(sender, _) => sender.is_ready(),
        };
        is_ready && !self.control.has_hung_up()
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            RequestSender::Http1(sender, _) => sender.is_closed(),
            RequestSender::Http2(sender, _) => sender.is_closed(),
        }
    }

    /// Waits until the connection can take another request. Returns false if it never will.
    pub async fn wait_until_ready(&mut self) -> bool {
        match &mut self.sender {
            RequestSender::Http1(sender, _) => sender.ready().await.is_ok(),
            RequestSender::Http2(sender, _) => sender.ready().await.is_ok(),
        }
    }

    /// Waits until HTTP is done with the socket, as it is after a 101, and returns the socket.
    pub async fn finish(mut self) -> Option<Stream> {
        let stream = (&mut self.driver).await.ok()?;
        self.control.end_http();
        stream
    }
}

/// Puts a request in the form that its connection needs. HTTP/2 and a relaying proxy expect the host
/// in the URL, and an HTTP/1.1 server expects it in the `Host` header.
pub(super) fn adapt_to_connection(request: &mut Request<Body>, key: &PoolKey, is_http2: bool) {
    *request.version_mut() = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    let needs_host_in_url = is_http2 || key.proxy_mode == ProxyMode::Relayed;
    let has_host_in_url = request.uri().authority().is_some();
    if needs_host_in_url && !has_host_in_url {
        add_host_to_url(request, key);
    } else if has_host_in_url && !needs_host_in_url {
        move_host_to_header(request);
    }
    let headers = request.headers_mut();
    if is_http2 {
        headers.remove(header::HOST);
        headers.remove(header::CONNECTION);
    } else if headers.contains_key(header::TE) {
        // HTTP/1.1 requires `TE` to be listed in `Connection`.
        headers.entry(header::CONNECTION).or_insert(HeaderValue::from_static("TE"));
    }
}

fn add_host_to_url(request: &mut Request<Body>, key: &PoolKey) {
    let mut parts = std::mem::take(request.uri_mut()).into_parts();
    // A relaying proxy dials what the URL says, and `Host` may leave out the port that was checked.
    // So for a proxy, the URL is always built from the origin.
    let from_header = request
        .headers()
        .get(header::HOST)
        .filter(|_| key.proxy_mode != ProxyMode::Relayed)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    parts.authority = from_header.or_else(|| key.origin.authority().parse().ok());
    let is_https = key.origin.scheme == Scheme::Https;
    parts.scheme = Some(if is_https { UriScheme::HTTPS } else { UriScheme::HTTP });
    parts.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}

/// Undoes [`add_host_to_url`], for a request that an HTTP/2 connection gave back unsent.
fn move_host_to_header(request: &mut Request<Body>) {
    let mut parts = std::mem::take(request.uri_mut()).into_parts();
    parts.scheme = None;
    if let Some(authority) = parts.authority.take()
        && let Ok(host) = HeaderValue::try_from(authority.as_str())
    {
        request.headers_mut().append(header::HOST, host);
    }
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}
