//! The body types of the requests and responses that the gateway sends.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body as HttpBody, Frame, SizeHint};

/// A body of any kind, streamed or in memory.
pub type Body = BoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// Returns a body that consists of exactly these bytes.
pub fn full_body(bytes: impl Into<Bytes>) -> Body {
    BufferedBody { bytes: bytes.into(), trailers: HeaderMap::new() }.boxed()
}

/// A body that is all in memory, with its trailers. A clone shares the bytes.
#[derive(Clone, Default)]
pub struct BufferedBody {
    pub bytes: Bytes,
    pub trailers: HeaderMap,
}

impl HttpBody for BufferedBody {
    type Data = Bytes;
    type Error = <Body as HttpBody>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = if !self.bytes.is_empty() {
            Frame::data(std::mem::take(&mut self.bytes))
        } else if !self.trailers.is_empty() {
            Frame::trailers(std::mem::take(&mut self.trailers))
        } else {
            return Poll::Ready(None);
        };
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty() && self.trailers.is_empty()
    }

    /// A body with trailers states no length, because HTTP/1.1 can send trailers only after chunks.
    fn size_hint(&self) -> SizeHint {
        if self.trailers.is_empty() {
            SizeHint::with_exact(self.bytes.len() as u64)
        } else {
            SizeHint::default()
        }
    }
}

/// A body that is still arriving, and so can be sent only once. Its clones share it.
#[derive(Clone)]
pub struct StreamedBody(Arc<Mutex<Option<Body>>>);

impl StreamedBody {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(Some(body))))
    }

    /// Returns `None` if the body has been taken already.
    pub fn take(&self) -> Option<Body> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// The body of a guarded request.
#[derive(Clone)]
pub enum RequestBody {
    Buffered(BufferedBody),
    Streamed(StreamedBody),
}

impl RequestBody {
    /// Returns the bytes of a buffered body, and none of a streamed one.
    pub fn buffered_bytes(&self) -> Bytes {
        match self {
            Self::Buffered(body) => body.bytes.clone(),
            Self::Streamed(_) => Bytes::new(),
        }
    }

    /// Returns the body for one send, or `None` if it is a stream that has been sent.
    pub(super) fn for_sending(&self) -> Option<Body> {
        match self {
            Self::Buffered(body) => Some(body.clone().boxed()),
            Self::Streamed(body) => body.take(),
        }
    }
}
