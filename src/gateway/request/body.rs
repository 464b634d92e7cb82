//! Bodies: reading one into memory within the limits, parsing it, or relaying one as it arrives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, timeout_at};

use super::headers;
use super::incoming::IncomingBody;
use crate::model::refusal::{Code, Refusal};
use crate::upstream::gauge::{Gauge, Share};
use crate::upstream::{Body, BufferedBody};

/// The largest body that is parsed without first moving the thread's other tasks elsewhere.
const MAX_INLINE_PARSE_BYTES: usize = 64 * 1024;
/// The advice in the refusal of a body that exceeds `limits.guarded_body`.
pub const GUARDED_BODY_ADVICE: &str = "Nothing was sent. Send less, or raise limits.guarded_body.";

/// Why reading a body into memory stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadEnd {
    Complete,
    /// The body is larger than the limit for one body.
    TooLarge,
    /// All buffered bodies together have reached the [`MemoryBudget`].
    OverBudget,
    /// The connection failed, or the body's framing is malformed.
    Broken,
    TimedOut,
}

/// The memory that all buffered bodies share, and its limit in bytes.
#[derive(Clone)]
pub struct MemoryBudget {
    pub gauge: Gauge,
    pub limit: usize,
}

impl MemoryBudget {
    /// Counts `bytes` as used until the share is dropped, or refuses if they do not fit.
    pub fn reserve(&self, bytes: usize) -> Result<Share, Refusal> {
        self.gauge.try_take(bytes, self.limit).ok_or_else(|| self.exhausted())
    }

    pub fn exhausted(&self) -> Refusal {
        if self.gauge.is_of_holder() {
            return Refusal::over_share("buffered_bytes");
        }
        Refusal::overloaded(format!("{} bytes of bodies in memory", self.limit), "buffered_bytes")
    }

    /// Reads a body of up to `max_bytes`. Returns what was read, and why reading stopped.
    ///
    /// Only bytes that have arrived count against the budget, so a client cannot use it up by
    /// announcing a length that it never sends.
    pub async fn read(
        &self,
        body: &mut (impl HttpBody<Data = Bytes> + Unpin),
        max_bytes: usize,
        deadline: Instant,
    ) -> (BufferedBody, ReadEnd) {
        let mut bytes = BytesMut::new();
        let mut trailers = HeaderMap::new();
        let mut share = self.gauge.take(0);
        let end = loop {
            let least_total = body.size_hint().lower().saturating_add(bytes.len() as u64);
            if least_total > max_bytes as u64 {
                break ReadEnd::TooLarge;
            }
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(_))) => break ReadEnd::Broken,
                Ok(None) => break ReadEnd::Complete,
                Err(_) => break ReadEnd::TimedOut,
            };
            match frame.into_data() {
                Ok(data) => {
                    if !share.try_grow(data.len(), self.limit) {
                        break ReadEnd::OverBudget;
                    }
                    bytes.extend_from_slice(&data);
                }
                Err(frame) => trailers = strip_trailers(frame).into_trailers().unwrap_or_default(),
            }
        };
        (BufferedBody { bytes: share.attach(bytes.freeze()), trailers }, end)
    }

    /// Reads the whole body of a request, or returns the refusal that says why it could not.
    pub async fn read_request(
        &self,
        body: &mut IncomingBody,
        max_bytes: usize,
        time_limit: Duration,
        advice_if_too_large: &str,
    ) -> Result<BufferedBody, Refusal> {
        let (buffered, end) = self.read(body, max_bytes, Instant::now() + time_limit).await;
        self.check(end, max_bytes, time_limit, advice_if_too_large).map(|()| buffered)
    }

    /// Returns the refusal for a request's body that was not read to its end.
    pub fn check(
        &self,
        end: ReadEnd,
        max_bytes: usize,
        time_limit: Duration,
        advice_if_too_large: &str,
    ) -> Result<(), Refusal> {
        match end {
            ReadEnd::Complete => Ok(()),
            ReadEnd::TooLarge => Err(too_large(max_bytes, advice_if_too_large)),
            ReadEnd::OverBudget => Err(self.exhausted()),
            ReadEnd::Broken => Err(cut_off()),
            ReadEnd::TimedOut => Err(too_slow(time_limit)),
        }
    }
}

/// Removes from a frame of trailers the fields that would be removed from headers.
pub(super) fn strip_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        headers::strip(trailers);
    }
    frame
}

/// Runs `parse`, which works on `body`. A large or compressed body can take long, so the thread's
/// other tasks are first moved to another thread, where they do not have to wait.
pub(super) fn run_parser<T>(headers: &HeaderMap, body: &[u8], parse: impl FnOnce() -> T) -> T {
    if is_quick_to_parse(headers, body) { parse() } else { tokio::task::block_in_place(parse) }
}

pub(super) fn is_quick_to_parse(headers: &HeaderMap, body: &[u8]) -> bool {
    body.len() <= MAX_INLINE_PARSE_BYTES && !headers.contains_key(header::CONTENT_ENCODING)
}

/// Returns the refusal of a body that exceeds `limit` bytes.
pub fn too_large(limit: usize, advice: &str) -> Refusal {
    Refusal::new(Code::TooLarge, format!("the body exceeds {limit} bytes"), advice)
}

pub(super) fn cut_off() -> Refusal {
    Refusal::bad_request(
        "the body was cut off, or its chunks are malformed",
        "Nothing was sent. Send all of it.",
    )
}

pub(super) fn too_slow(time_limit: Duration) -> Refusal {
    Refusal::bad_request(
        format!("the body did not arrive within {time_limit:?}"),
        "Nothing was sent. Send it faster, or raise limits.body_time.",
    )
}

/// Returns a body that yields `already_read`, and then streams `rest`.
///
/// `rest` is `None` if the upstream's response broke off. The client's response then breaks off
/// too, so that the client never takes a part for the whole.
pub(super) fn relay<B>(already_read: Bytes, rest: Option<B>) -> Body
where
    B: HttpBody<Data = Bytes> + Unpin + Send + Sync + 'static,
{
    RelayedBody { already_read, rest, has_yielded: false }.boxed()
}

struct RelayedBody<B> {
    already_read: Bytes,
    rest: Option<B>,
    /// Whether hyper has had its chance to flush before the body fails.
    has_yielded: bool,
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for RelayedBody<B> {
    type Data = Bytes;
    type Error = <Body as HttpBody>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if !self.already_read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.already_read)))));
        }
        if let Some(rest) = &mut self.rest {
            match ready!(Pin::new(rest).poll_frame(cx)).transpose() {
                Ok(frame) => return Poll::Ready(frame.map(strip_trailers).map(Ok)),
                Err(_) => self.rest = None,
            }
        }
        // When a body fails, hyper drops what it has not flushed. Yielding once lets it flush first.
        if !self.has_yielded {
            self.has_yielded = true;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Some(Err("the upstream's response was cut off".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.already_read.is_empty() && self.rest.as_ref().is_some_and(HttpBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Some(rest) if self.already_read.is_empty() => rest.size_hint(),
            _ => SizeHint::default(),
        }
    }
}
