//! The pool of idle upstream connections, and the response body that returns a connection to it.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use super::carrier::Carrier;
use super::connection::{Connection, PoolKey};
use super::multiplexing::SharedStream;
use super::owner::Owner;
use super::stream::Stream;
use crate::protocol::mcp;
use crate::store::clock;

/// The longest that a connection stays in the pool.
pub const MAX_IDLE: Duration = Duration::from_secs(30);
/// How long a connection is kept if it has never carried a request. A simple server serves nobody
/// else while it waits for one.
const MAX_UNUSED: Duration = Duration::from_secs(1);
const MAX_IDLE_PER_KEY: usize = 256;
const MAX_KEYS: usize = 256;

struct IdleConnection {
    since: Instant,
    connection: Connection,
}

/// Each list has the most recently used connection last.
type IdleByKey = HashMap<PoolKey, Vec<IdleConnection>>;

/// The connections that are open and not in use.
#[derive(Default)]
pub struct ConnectionPool(Mutex<IdleByKey>);

impl ConnectionPool {
    fn lock(&self) -> MutexGuard<'_, IdleByKey> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the most recently used connection, if it has been idle for less than `max_idle` and
    /// `is_acceptable` agrees. A connection that this thread opened is preferred, because using
    /// another thread's connection costs two wake-ups across threads for each request.
    pub fn take(
        &self,
        key: &PoolKey,
        max_idle: Duration,
        is_acceptable: impl Fn(&Connection) -> bool,
    ) -> Option<Connection> {
        let mut pool = self.lock();
        let list = pool.get_mut(key)?;
        let this_thread = std::thread::current().id();
        let now = Instant::now();
        let is_usable = |idle: &IdleConnection| {
            now.saturating_duration_since(idle.since) < max_idle && is_acceptable(&idle.connection)
        };
        loop {
            let local = list
                .iter()
                .rposition(|idle| idle.connection.thread == this_thread)
                .filter(|index| is_usable(&list[*index]));
            let idle = match local {
                Some(index) => list.remove(index),
                None => list.pop_if(|last| is_usable(last))?,
            };
            if idle.connection.is_ready() {
                return Some(idle.connection);
            }
        }
    }

    /// Drops the connections that are closed, have been idle too long, or whose owner has left.
    pub fn prune(&self) {
        self.lock().retain(|key, list| {
            list.retain(|idle| idle.since.elapsed() < MAX_IDLE && !idle.connection.is_closed());
            !list.is_empty() && !key.owner.as_ref().is_some_and(Owner::has_left)
        });
    }

    /// Closes all connections in the pool, and returns whether there were any.
    pub fn clear(&self) -> bool {
        std::mem::take(&mut *self.lock()).values().any(|list| !list.is_empty())
    }

    /// Adds a connection to the pool, or closes it if the pool is full.
    fn put(&self, connection: Connection) {
        // A lent stream leads to one wrapper's own server, and must never serve another client.
        if mcp::stdio_server(&connection.key.origin.endpoint.host).is_some() {
            return;
        }
        let mut pool = self.lock();
        // A login such as NTLM takes several requests on one connection, so a connection with an
        // owner is always kept. The limit on upstream connections still bounds their number.
        let has_room_for_key = pool.len() < MAX_KEYS || connection.key.owner.is_some();
        let idle = IdleConnection { since: Instant::now(), connection };
        match pool.get_mut(&idle.connection.key) {
            Some(list) if list.len() < MAX_IDLE_PER_KEY => list.push(idle),
            None if has_room_for_key => {
                pool.insert(idle.connection.key.clone(), vec![idle]);
            }
            _ => {}
        }
    }

    /// Adds a new connection, and closes it if no request has taken it after [`MAX_UNUSED`].
    pub fn put_briefly(self: &Arc<Self>, connection: Connection) {
        let pool = self.clone();
        let key = connection.key.clone();
        self.put(connection);
        tokio::spawn(async move {
            tokio::time::sleep(MAX_UNUSED).await;
            if let Some(list) = pool.lock().get_mut(&key) {
                list.retain(|idle| {
                    idle.connection.control.has_carried_http() || idle.since.elapsed() < MAX_UNUSED
                });
            }
        });
    }

    /// Takes back a connection whose response has ended.
    ///
    /// An upstream may answer before it has read the whole request. The rest of the request then
    /// gets until its deadline to go out, and a connection that is still writing is not reused.
    fn give_back(self: Arc<Self>, mut connection: Connection) {
        if connection.is_ready() && !connection.control.is_stalled() {
            return self.put(connection);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let time_limit =
            connection.control.deadline().map_or(MAX_IDLE, |deadline| clock::now().until(deadline));
        runtime.spawn(tokio::time::timeout(time_limit, async move {
            if !connection.wait_until_ready().await {
                connection.finish().await;
            } else if connection.control.is_stalled() {
                // This keeps the connection open, and writing, until the timeout drops it.
                std::future::pending().await
            } else {
                self.put(connection);
            }
        }));
    }
}

/// The body of an upstream's response. Reading it to its end returns the connection to the pool.
/// Dropping it earlier closes the connection, or only its stream if the connection is shared.
pub struct ResponseBody {
    body: Incoming,
    connection: Option<Connection>,
    shared_stream: Option<SharedStream>,
    pool: Weak<ConnectionPool>,
    has_ended: bool,
    /// Keeps the connection out of the pool even after the body has ended. This is set after a 101,
    /// and for a guarded request in HTTP/2: hyper may still hold part of that request, and the next
    /// request's later deadline would let that part out.
    is_withheld: bool,
}

impl ResponseBody {
    pub(super) fn new(
        body: Incoming,
        pool: &Arc<ConnectionPool>,
        carrier: Carrier,
        is_upgrade: bool,
    ) -> Self {
        let is_guarded_http2 =
            carrier.connection().is_http2() && carrier.connection().control.deadline().is_some();
        let (connection, shared_stream) = match carrier {
            Carrier::Own(connection) => (Some(connection), None),
            Carrier::Shared(stream) => (None, Some(stream)),
        };
        let mut body = Self {
            has_ended: body.is_end_stream(),
            body,
            connection,
            shared_stream,
            pool: Arc::downgrade(pool),
            is_withheld: is_upgrade || is_guarded_http2,
        };
        body.give_back_if_done();
        body
    }

    /// Frees a withheld connection from its deadline. Call this once the action is completed, when
    /// there is nothing left for the deadline to prevent. To read a long response, HTTP/2 must be
    /// able to write flow-control frames after the deadline.
    pub fn lift_deadline(&mut self) {
        let was_withheld = std::mem::take(&mut self.is_withheld);
        if was_withheld && let Some(connection) = &self.connection {
            connection.control.lift_deadline();
            self.give_back_if_done();
        }
    }

    /// Returns the connection's raw stream, after a 101 response.
    pub async fn into_stream(self) -> Option<Stream> {
        self.connection?.finish().await
    }

    fn give_back_if_done(&mut self) {
        self.shared_stream.take_if(|_| self.has_ended);
        if let Some(connection) = self.connection.take_if(|_| self.has_ended && !self.is_withheld)
            && let Some(pool) = self.pool.upgrade()
        {
            pool.give_back(connection);
        }
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.has_ended = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || self.body.is_end_stream(),
            Some(Err(_)) => false,
            None => true,
        };
        self.give_back_if_done();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
