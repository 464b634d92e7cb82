//! The body of a request as it arrives from the client.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::gateway::framing::head_check::MAX_LINGER;

/// In HTTP/2, dropping an unfinished body would reset its stream, and some clients then discard the
/// response that they have been given. So the rest is read and thrown away, for up to [`MAX_LINGER`].
pub struct IncomingBody {
    /// `None` once the body has ended.
    body: Option<Incoming>,
    is_http2: bool,
}

impl IncomingBody {
    pub fn new(body: Incoming, is_http2: bool) -> Self {
        Self { body: Some(body), is_http2 }
    }
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let polled = Pin::new(body).poll_frame(cx);
        if matches!(polled, Poll::Ready(None)) {
            self.body = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for IncomingBody {
    fn drop(&mut self) {
        if let Some(mut rest) =
            self.body.take().filter(|body| self.is_http2 && !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                let drain = async { while let Some(Ok(_)) = rest.frame().await {} };
                tokio::time::timeout(MAX_LINGER, drain).await
            });
        }
    }
}
