//! Idle upstream connections, and the response body that gives one back when it ends.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use super::connection::{Connection, Lane};
use super::owner::Owner;
use super::stream::Stream;
use crate::store::clock;

pub const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_ORIGIN: usize = 256;
const MAX_ORIGINS: usize = 256;

type Shelves = HashMap<Lane, Vec<(Instant, Connection)>>;

#[derive(Default)]
pub struct Pool(Mutex<Shelves>);

impl Pool {
    fn shelves(&self) -> MutexGuard<'_, Shelves> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The connection used last, if it has been idle for less than `max_idle` and `accepts` it. One of
    /// this thread's own goes first, since another's has to be woken twice for each request.
    pub fn take(
        &self,
        lane: &Lane,
        max_idle: Duration,
        accepts: impl Fn(&Connection) -> bool,
    ) -> Option<Connection> {
        let mut shelves = self.shelves();
        let shelf = shelves.get_mut(lane)?;
        let (here, now) = (std::thread::current().id(), Instant::now());
        loop {
            let is_usable = |(since, connection): &(Instant, Connection)| {
                now.saturating_duration_since(*since) < max_idle && accepts(connection)
            };
            let own = shelf
                .iter()
                .rposition(|(_, it)| it.home == here)
                .filter(|at| is_usable(&shelf[*at]));
            let (_, connection) = match own {
                Some(place) => shelf.remove(place),
                None => shelf.pop_if(|last| is_usable(last))?,
            };
            if connection.is_ready() {
                return Some(connection);
            }
        }
    }

    pub fn prune(&self) {
        self.shelves().retain(|lane, shelf| {
            shelf.retain(|(since, connection)| {
                since.elapsed() < MAX_IDLE && !connection.is_closed()
            });
            !shelf.is_empty() && !lane.owner.as_ref().is_some_and(Owner::has_left)
        });
    }

    /// Says whether there were any.
    pub fn clear(&self) -> bool {
        std::mem::take(&mut *self.shelves()).values().any(|shelf| !shelf.is_empty())
    }

    fn put(&self, connection: Connection) {
        let mut shelves = self.shelves();
        // A login takes several requests on one connection, so there is always room for it. The
        // limit on upstream connections still bounds them.
        let has_room = shelves.len() < MAX_ORIGINS || connection.lane.owner.is_some();
        match shelves.get_mut(&connection.lane) {
            Some(shelf) if shelf.len() < MAX_IDLE_PER_ORIGIN => {
                shelf.push((Instant::now(), connection))
            }
            None if has_room => {
                drop(shelves.insert(connection.lane.clone(), vec![(Instant::now(), connection)]))
            }
            _ => {}
        }
    }

    /// An upstream may answer before it has read the whole request. The rest then gets until the
    /// request's deadline to leave, and the connection is not used again if it is still leaving.
    fn give_back(self: Arc<Self>, mut connection: Connection) {
        if connection.is_ready() && !connection.control.is_stalled() {
            return self.put(connection);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let patience =
            connection.control.deadline().map_or(MAX_IDLE, |deadline| clock::now().until(deadline));
        runtime.spawn(tokio::time::timeout(patience, async move {
            match connection.becomes_ready().await {
                true if connection.control.is_stalled() => std::future::pending().await,
                true => self.put(connection),
                false => drop(connection.finish().await),
            }
        }));
    }
}

/// Read to its end, it returns its connection to the pool; dropped before that, it closes it.
pub struct ResponseBody {
    body: Incoming,
    connection: Option<Connection>,
    pool: Weak<Pool>,
    has_ended: bool,
    /// HTTP/2 may still hold part of a guarded request, which another's deadline would let out.
    is_kept: bool,
}

impl ResponseBody {
    pub(super) fn new(
        body: Incoming,
        pool: &Arc<Pool>,
        connection: Connection,
        is_upgrade: bool,
    ) -> Self {
        let is_kept =
            is_upgrade || (connection.is_http2() && connection.control.deadline().is_some());
        let (has_ended, pool) = (body.is_end_stream(), Arc::downgrade(pool));
        let mut body = Self { body, connection: Some(connection), pool, has_ended, is_kept };
        body.give_back_if_done();
        body
    }

    /// The action is completed, so the deadline has nothing left to stop. HTTP/2 must be able to
    /// write after it, to go on reading a long response.
    pub fn release(&mut self) {
        if let (true, Some(connection)) = (std::mem::take(&mut self.is_kept), &self.connection) {
            connection.control.lift_deadline();
            self.give_back_if_done();
        }
    }

    /// The connection itself, after a 101.
    pub async fn into_stream(self) -> Option<Stream> {
        self.connection?.finish().await
    }

    fn give_back_if_done(&mut self) {
        if let Some(connection) = self.connection.take_if(|_| self.has_ended && !self.is_kept)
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
