//! An idle timeout for a connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

/// A vectored write of up to this size is copied into one buffer, which costs less than `writev`.
const MAX_JOINED_BYTES: usize = 1024;

/// Wraps a connection, and fails it once nothing has moved in either direction for `limit`. One
/// task must drive both directions, because they share one timer.
pub struct IdleTimeout<T> {
    io: T,
    limit: Duration,
    last_active: Instant,
    timer: Pin<Box<Sleep>>,
}

impl<T: Unpin> IdleTimeout<T> {
    pub fn new(io: T, limit: Duration) -> Self {
        Self { io, limit, last_active: Instant::now(), timer: Box::pin(tokio::time::sleep(limit)) }
    }

    /// Polls one operation on the connection, and fails it if it is pending past the limit.
    fn poll_with_timeout<R>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let result = poll(Pin::new(&mut self.io), cx);
        if result.is_ready() {
            self.last_active = Instant::now();
            return result;
        }
        // The timer is reset only when it fires, so a busy connection pays nothing for it.
        while self.timer.as_mut().poll(cx).is_ready() {
            let due = self.last_active + self.limit;
            if due <= Instant::now() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(due);
        }
        Poll::Pending
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for IdleTimeout<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_with_timeout(cx, |io, cx| io.poll_read(cx, buf))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for IdleTimeout<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_with_timeout(cx, |io, cx| io.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|part| part.len()).sum::<usize>() > MAX_JOINED_BYTES {
            return self.poll_with_timeout(cx, |io, cx| io.poll_write_vectored(cx, bufs));
        }
        let mut joined = [0; MAX_JOINED_BYTES];
        let mut length = 0;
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
