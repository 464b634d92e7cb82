//! A connection that fails once nothing has moved on it, in either direction, for too long.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

/// For so little, a copy and `send` cost less than `writev`.
const MAX_JOINED_BYTES: usize = 1024;

/// Both directions must be driven by one task, as they share one timer.
pub struct Idle<T> {
    io: T,
    limit: Duration,
    moved_at: Instant,
    timer: Pin<Box<Sleep>>,
}

impl<T: Unpin> Idle<T> {
    pub fn new(io: T, limit: Duration) -> Self {
        Self { io, limit, moved_at: Instant::now(), timer: Box::pin(tokio::time::sleep(limit)) }
    }

    fn watch<R>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let result = poll(Pin::new(&mut self.io), cx);
        if result.is_ready() {
            self.moved_at = Instant::now();
            return result;
        }
        // The timer is moved only when it fires, which keeps it off the busy path.
        while self.timer.as_mut().poll(cx).is_ready() {
            let due = self.moved_at + self.limit;
            if due <= Instant::now() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(due);
        }
        Poll::Pending
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Idle<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.watch(cx, |io, cx| io.poll_read(cx, buf))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Idle<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(cx, |io, cx| io.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|part| part.len()).sum::<usize>() > MAX_JOINED_BYTES {
            return self.watch(cx, |io, cx| io.poll_write_vectored(cx, bufs));
        }
        let (mut joined, mut length) = ([0; MAX_JOINED_BYTES], 0);
        for part in bufs {
            joined[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        self.poll_write(cx, &joined[..length])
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
