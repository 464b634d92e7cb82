//! Reads the head of each HTTP/1 response before hyper does, to mend its status line and to keep the
//! spelling of its headers, which hyper does not show.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::{Stream, poll_append, rewind};
use crate::protocol::response_head;

pub const MAX_HEAD_BYTES: usize = 256 * 1024;

/// The extension of a response that holds its head as it arrived.
#[derive(Clone)]
pub struct WireHead(pub Bytes);

#[derive(Default)]
enum HeadState {
    #[default]
    NotExpected,
    Expected,
    Arrived(WireHead),
}

/// Connects the sender of a request with the [`HeadReader`], which belongs to the connection's task.
#[derive(Clone, Default)]
pub struct HeadSlot(Arc<Mutex<HeadState>>);

impl HeadSlot {
    fn state(&self) -> MutexGuard<'_, HeadState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says that the next bytes to arrive are the start of a response.
    pub fn expect_head(&self) {
        *self.state() = HeadState::Expected;
    }

    pub fn take(&self) -> Option<WireHead> {
        match std::mem::take(&mut *self.state()) {
            HeadState::Arrived(head) => Some(head),
            HeadState::NotExpected | HeadState::Expected => None,
        }
    }

    fn is_expected(&self) -> bool {
        matches!(*self.state(), HeadState::Expected)
    }
}

pub struct HeadReader {
    io: Stream,
    slot: HeadSlot,
    /// What is left to pass on of a head that has been examined.
    head: Bytes,
    /// The bytes that have been read beyond `head`.
    buffer: BytesMut,
}

impl HeadReader {
    pub fn new(io: Stream, slot: HeadSlot) -> Self {
        Self { io, slot, head: Bytes::new(), buffer: BytesMut::new() }
    }

    pub fn into_stream(self) -> Stream {
        rewind(self.buffer, self.io)
    }

    /// Reads until `self.head` has the next head. Anything that is not a head is left for hyper to
    /// refuse.
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let length = loop {
            if let Some(length) = response_head::length(&self.buffer) {
                break length;
            }
            if !response_head::may_be_head(&self.buffer)
                || self.buffer.len() > MAX_HEAD_BYTES
                || ready!(poll_append(&mut self.io, cx, &mut self.buffer))? == 0
            {
                *self.slot.state() = HeadState::NotExpected;
                return Poll::Ready(Ok(()));
            }
        };
        let head = self.buffer.split_to(length).freeze();
        self.head = response_head::mend(&head).map_or(head, Bytes::from);
        if !response_head::is_interim(&self.head) {
            *self.slot.state() = HeadState::Arrived(WireHead(self.head.clone()));
        }
        Poll::Ready(Ok(()))
    }
}

fn move_bytes(from: &mut impl Buf, out: &mut ReadBuf<'_>) {
    let count = from.chunk().len().min(out.remaining());
    out.put_slice(&from.chunk()[..count]);
    from.advance(count);
}

impl AsyncRead for HeadReader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.head.is_empty() && this.slot.is_expected() {
            ready!(this.poll_head(cx))?;
        }
        if this.head.is_empty() && this.buffer.is_empty() {
            return Pin::new(&mut this.io).poll_read(cx, out);
        }
        move_bytes(&mut this.head, out);
        if !this.slot.is_expected() {
            move_bytes(&mut this.buffer, out);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HeadReader {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
