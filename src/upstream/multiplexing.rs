//! Lets requests that are not guarded share HTTP/2 connections.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http2};
use tokio::sync::watch;

use super::body::Body;
use super::connection::{Connection, PoolKey, adapt_to_connection};
use super::pool::MAX_IDLE;

/// nginx ends a connection at 1,000 requests, and turns away those that are then on their way.
const MAX_REQUESTS: usize = 900;
/// If an upstream allows fewer streams than this, waiting for one connection after another would be
/// slow, so each waiting request opens its own.
const MIN_STREAMS_WORTH_WAITING: usize = 10;
const MAX_SETTINGS_WAIT: Duration = Duration::from_millis(500);
const SETTINGS_POLL: Duration = Duration::from_millis(2);

/// The pool has one handle on this, and each stream has another.
struct SharedConnection {
    connection: Connection,
    sender: http2::SendRequest<Body>,
    requests: AtomicUsize,
    /// Set once a request has got no answer, since the connection may be dead without anyone knowing.
    is_suspect: AtomicBool,
    last_used: Mutex<Instant>,
}

impl SharedConnection {
    fn streams(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    /// Whether the connection may take new requests, now or when it has room.
    fn is_usable(self: &Arc<Self>) -> bool {
        let last_used = *self.last_used.lock().unwrap_or_else(PoisonError::into_inner);
        (self.streams() > 0 || last_used.elapsed() < MAX_IDLE)
            && self.requests.load(Ordering::Relaxed) < MAX_REQUESTS
            && !self.is_suspect.load(Ordering::Relaxed)
            && self.connection.is_ready()
    }
}

/// One request's place on a shared connection, which stays open for as long as this exists.
pub struct SharedStream {
    shared: Arc<SharedConnection>,
    is_answered: bool,
}

impl SharedStream {
    fn on(shared: &Arc<SharedConnection>) -> Self {
        shared.requests.fetch_add(1, Ordering::Relaxed);
        Self { shared: shared.clone(), is_answered: false }
    }

    pub fn connection(&self) -> &Connection {
        &self.shared.connection
    }

    /// Does the same as [`Connection::send`].
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        adapt_to_connection(&mut request, &self.connection().key, true);
        let result = self.shared.sender.clone().try_send_request(request).await;
        self.is_answered = result.is_ok();
        result
    }
}

impl Drop for SharedStream {
    fn drop(&mut self) {
        self.shared.is_suspect.fetch_or(!self.is_answered, Ordering::Relaxed);
        *self.shared.last_used.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

/// Becomes true once a new connection has room for more requests. It is closed if that will not be.
type OpeningResult = watch::Receiver<bool>;

/// The duty to open the connection that other requests are waiting for.
pub struct Opening(watch::Sender<bool>);

/// What a request that looks for a stream is to do.
pub enum Vacancy {
    Stream(SharedStream),
    Open(Opening),
    WaitFor(OpeningResult),
}

#[derive(Default)]
struct Group {
    open: Vec<Arc<SharedConnection>>,
    opening: Option<OpeningResult>,
}

impl Group {
    fn opening(&self) -> Option<&OpeningResult> {
        self.opening.as_ref().filter(|result| result.has_changed().is_ok() && !*result.borrow())
    }
}

/// The shared connections, whether or not they are in use.
#[derive(Default)]
pub struct SharedConnections(Mutex<HashMap<PoolKey, Group>>);

impl SharedConnections {
    fn lock(&self) -> MutexGuard<'_, HashMap<PoolKey, Group>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a stream on a connection that `is_acceptable`. If none has room, one request opens
    /// another, and the rest of a burst waits for that.
    pub fn find(&self, key: &PoolKey, is_acceptable: impl Fn(&Connection) -> bool) -> Vacancy {
        let mut groups = self.lock();
        let group = groups.entry(key.clone()).or_default();
        group.open.retain(SharedConnection::is_usable);
        let has_room = |shared: &&Arc<SharedConnection>| {
            shared.streams() < shared.connection.max_streams() && is_acceptable(&shared.connection)
        };
        if let Some(shared) = group.open.iter().find(has_room) {
            return Vacancy::Stream(SharedStream::on(shared));
        }
        if let Some(result) = group.opening() {
            return Vacancy::WaitFor(result.clone());
        }
        let (sender, result) = watch::channel(false);
        group.opening = Some(result);
        Vacancy::Open(Opening(sender))
    }

    /// Shares a connection from now on, and takes its first stream. Gives back one that is not HTTP/2.
    pub fn add(
        &self,
        connection: Connection,
        opening: Option<Opening>,
    ) -> Result<SharedStream, Box<Connection>> {
        let Some(sender) = connection.stream_sender() else { return Err(Box::new(connection)) };
        let key = connection.key.clone();
        let shared = Arc::new(SharedConnection {
            connection,
            sender,
            requests: AtomicUsize::new(0),
            is_suspect: AtomicBool::new(false),
            last_used: Mutex::new(Instant::now()),
        });
        let stream = SharedStream::on(&shared);
        let weak = Arc::downgrade(&shared);
        self.lock().entry(key).or_default().open.push(shared);
        if let Some(Opening(sender)) = opening {
            tokio::spawn(tokio::time::timeout(MAX_SETTINGS_WAIT, async move {
                let max_streams =
                    || weak.upgrade().map_or(0, |shared| shared.connection.max_streams());
                while max_streams() == 1 {
                    tokio::time::sleep(SETTINGS_POLL).await;
                }
                sender.send_replace(max_streams() >= MIN_STREAMS_WORTH_WAITING);
            }));
        }
        Ok(stream)
    }

    /// Lets go of the connections that can take no more requests. Each closes with its last stream.
    pub fn prune(&self) {
        self.retain(SharedConnection::is_usable);
    }

    /// Closes the connections that have no stream, and returns whether there were any.
    pub fn close_idle(&self) -> bool {
        self.retain(|shared| shared.streams() > 0)
    }

    /// Returns whether any connection was let go.
    fn retain(&self, keep: impl Fn(&Arc<SharedConnection>) -> bool) -> bool {
        let mut has_dropped = false;
        self.lock().retain(|_, group| {
            let before = group.open.len();
            group.open.retain(&keep);
            has_dropped |= group.open.len() < before;
            !group.open.is_empty() || group.opening().is_some()
        });
        has_dropped
    }
}
