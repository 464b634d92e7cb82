//! Bodies: holding one within a limit, and relaying one as it arrives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::time::{Instant, timeout_at};

use super::headers;
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::upstream::gauge::{Gauge, Share};
use crate::upstream::{Body, Held, ResponseBody};

const MAX_INLINE_PARSE_BYTES: usize = 64 * 1024;
pub const GUARDED_BODY_ADVICE: &str = "Nothing was sent. Send less, or raise limits.guarded_body.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    TooLarge,
    NoRoom,
    Broken,
    Late,
}

/// The memory that held bodies share.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub gauge: &'a Gauge,
    pub limit: usize,
}

impl Room<'_> {
    pub fn take(self, bytes: usize) -> Result<Share, Refusal> {
        self.gauge.try_take(bytes, self.limit).ok_or_else(|| self.refusal())
    }

    fn refusal(self) -> Refusal {
        Refusal::overloaded(format!("{} bytes of bodies in memory", self.limit), "buffered_bytes")
    }

    /// Reads until the body ends, passes `limit`, or runs out of room or time. Only bytes that have
    /// come take room, so a length that is promised and never sent holds none.
    pub async fn hold(
        self,
        body: &mut (impl HttpBody<Data = Bytes> + Unpin),
        limit: usize,
        until: Instant,
    ) -> (Held, Ending) {
        let (mut bytes, mut trailers, mut share) =
            (BytesMut::new(), HeaderMap::new(), self.gauge.take(0));
        let ending = loop {
            if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
                break Ending::TooLarge;
            }
            match timeout_at(until, body.frame())
                .await
                .map(|frame| frame.map(|it| it.map(Frame::into_data)))
            {
                Ok(Some(Ok(Ok(data)))) if share.try_grow(data.len(), self.limit) => {
                    bytes.extend_from_slice(&data)
                }
                Ok(Some(Ok(Ok(_)))) => break Ending::NoRoom,
                Ok(Some(Ok(Err(frame)))) => {
                    trailers = tidied(frame).into_trailers().unwrap_or_default()
                }
                Ok(Some(Err(_))) => break Ending::Broken,
                Ok(None) => break Ending::Whole,
                Err(_) => break Ending::Late,
            }
        };
        (Held { bytes: share.attach(bytes.freeze()), trailers }, ending)
    }

    /// `if_too_large` is the advice for a body over `limit`.
    pub async fn read_request(
        self,
        body: &mut Incoming,
        limit: usize,
        time: Duration,
        if_too_large: &str,
    ) -> Result<Held, Refusal> {
        match self.hold(body, limit, Instant::now() + time).await {
            (held, Ending::Whole) => Ok(held),
            (_, Ending::TooLarge) => Err(too_large(limit, if_too_large)),
            (_, Ending::NoRoom) => Err(self.refusal()),
            (_, Ending::Broken) => Err(Refusal::bad_request(
                "the body was cut off, or its chunks are malformed",
                "Nothing was sent. Send all of it.",
            )),
            (_, Ending::Late) => Err(Refusal::bad_request(
                format!("the body did not arrive within {time:?}"),
                "Nothing was sent. Send it faster, or raise limits.body_time.",
            )),
        }
    }

    /// Parses a request's body, with room set aside for what it could decompress to.
    pub fn parse<T>(
        self,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
        parse: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let is_encoded = headers.contains_key(header::CONTENT_ENCODING);
        let _share =
            self.take(if is_encoded { limits.decompressed_body.min(self.limit / 2) } else { 0 })?;
        parsing(headers, body, parse)
    }
}

/// Trailers lose what headers would.
pub fn tidied(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        headers::strip(trailers);
    }
    frame
}

/// Runs `parse` over a body, off the async threads if it is large or could decompress to be.
pub fn parsing<T>(headers: &HeaderMap, body: &[u8], parse: impl FnOnce() -> T) -> T {
    let is_light =
        body.len() <= MAX_INLINE_PARSE_BYTES && !headers.contains_key(header::CONTENT_ENCODING);
    if is_light { parse() } else { tokio::task::block_in_place(parse) }
}

pub fn too_large(limit: usize, advice: &str) -> Refusal {
    Refusal::new(Code::TooLarge, format!("the body exceeds {limit} bytes"), advice)
}

/// What was already read of a response, then the rest. With no rest, the client's connection is
/// broken off as the upstream's was, so a part never passes for the whole.
pub fn relay(held: Bytes, rest: Option<ResponseBody>) -> Body {
    Relay { held, rest, has_paused: false }.boxed()
}

struct Relay {
    held: Bytes,
    rest: Option<ResponseBody>,
    has_paused: bool,
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = <Body as HttpBody>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if !self.held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.held)))));
        }
        if let Some(rest) = &mut self.rest {
            match ready!(Pin::new(rest).poll_frame(cx)).transpose() {
                Ok(frame) => return Poll::Ready(frame.map(tidied).map(Ok)),
                Err(_) => self.rest = None,
            }
        }
        // hyper drops what it has not flushed when a body fails, so it gets one turn to flush.
        if std::mem::replace(&mut self.has_paused, true) {
            return Poll::Ready(Some(Err("the upstream's response was cut off".into())));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.rest.as_ref().is_some_and(HttpBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.rest
            .as_ref()
            .filter(|_| self.held.is_empty())
            .map(HttpBody::size_hint)
            .unwrap_or_default()
    }
}
