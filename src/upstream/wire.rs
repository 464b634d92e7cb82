//! The socket under an upstream connection, below TLS and every buffer. Every byte passes through
//! here, so this layer enforces a permit's deadline and knows whether any byte of a request left.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::gauge::Share;
use super::stream::{Io, Stream};
use super::tls::TlsFailure;
use crate::model::time::Timestamp;
use crate::store::clock;

/// What a [`Wire`] and its [`WireControl`] share.
#[derive(Default)]
struct WireState {
    /// Writes fail after this time. Only a guarded request has a deadline.
    deadline: Option<Timestamp>,
    /// Whether a write of the current request has reached the kernel, or may have.
    has_written: bool,
    /// Whether the last write had to wait because the kernel's buffer was full.
    is_stalled: bool,
    is_writing_forbidden: bool,
    /// Whether the upstream has answered the current request with success.
    is_accepted: bool,
    /// Whether the socket carries requests, and is not still being opened or in use as a tunnel.
    carries_http: bool,
    /// Whether a write has found that the upstream closed the connection.
    has_hung_up: bool,
    write_count: u64,
    failed_handshake: Option<TlsFailure>,
}

/// Lets the sender of a request control a [`Wire`], which belongs to the connection's own task.
#[derive(Clone, Default)]
pub struct WireControl(Arc<Mutex<WireState>>);

impl WireControl {
    fn state(&self) -> MutexGuard<'_, WireState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Resets the state for a new request, which may be written until `deadline`.
    pub fn begin_request(&self, deadline: Option<Timestamp>) {
        let mut state = self.state();
        state.deadline = deadline;
        state.has_written = false;
        state.is_accepted = false;
        state.carries_http = true;
    }

    pub fn end_http(&self) {
        self.state().carries_http = false;
    }

    pub fn has_carried_http(&self) -> bool {
        self.state().carries_http
    }

    pub fn has_hung_up(&self) -> bool {
        self.state().has_hung_up
    }

    pub fn write_count(&self) -> u64 {
        self.state().write_count
    }

    /// Notes that the upstream has refused the TLS handshake, and so has read no request.
    pub fn report_failed_handshake(&self, failure: TlsFailure) {
        self.state().failed_handshake = Some(failure);
    }

    pub fn failed_handshake(&self) -> Option<TlsFailure> {
        self.state().failed_handshake.clone()
    }

    /// Notes that the upstream has answered with success, perhaps before reading all of the request.
    /// When the socket closes, what the kernel still holds must then be delivered and not discarded.
    pub fn mark_accepted(&self) {
        self.state().is_accepted = true;
    }

    pub fn lift_deadline(&self) {
        self.state().deadline = None;
    }

    /// Forbids any further write, and returns whether any byte of the current request left. Both
    /// happen under one lock, so no write can slip in after the answer.
    pub fn forbid_writes(&self) -> bool {
        let mut state = self.state();
        state.is_writing_forbidden = true;
        state.has_written
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.state().deadline
    }

    /// Whether bytes are still waiting for the upstream to read.
    pub fn is_stalled(&self) -> bool {
        self.state().is_stalled
    }
}

/// What a [`Wire`] runs over.
pub trait Socket: Io {
    /// Sets how long the kernel may go on delivering after the socket is closed.
    fn set_linger_time(&self, time: Option<Duration>) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn set_linger_time(&self, time: Option<Duration>) -> io::Result<()> {
        SockRef::from(self).set_linger(time)
    }
}

/// A lent stream shares its TCP connection with others, so it cannot choose how that is closed.
impl Socket for Stream {
    fn set_linger_time(&self, _: Option<Duration>) -> io::Result<()> {
        Ok(())
    }
}

/// A socket whose writes a [`WireControl`] can observe and stop.
pub struct Wire<S: Socket> {
    socket: S,
    control: WireControl,
    /// Whether closing the socket sends a TCP reset, and so discards what has not been sent.
    resets_on_drop: bool,
    /// Counts the socket against `limits.upstream_connections`.
    _slot: Share,
}

impl<S: Socket> Wire<S> {
    pub fn new(socket: S, control: WireControl, slot: Share) -> Self {
        Self { socket, control, resets_on_drop: false, _slot: slot }
    }

    /// Performs `write`, of `length` bytes, if writing is still allowed, and records what happened.
    fn write(
        &mut self,
        length: usize,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut state = self.control.state();
        if state.is_writing_forbidden
            || state.deadline.is_some_and(|deadline| clock::now() > deadline)
        {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        if state.deadline.is_some() && !self.resets_on_drop {
            // After a normal close, or if this process died, the kernel would go on delivering what
            // it holds, even past the deadline. A linger time of zero makes it discard that.
            self.socket.set_linger_time(Some(Duration::ZERO))?;
            self.resets_on_drop = true;
        }
        let result = write(Pin::new(&mut self.socket));
        state.is_stalled = result.is_pending();
        state.has_written |= result.is_ready();
        state.write_count += u64::from(result.is_ready());
        // An upstream may answer and close before it has read the whole request. hyper would give up
        // at the failed write and lose that answer, so the rest of the request is thrown away.
        if let Poll::Ready(Err(error)) = &result
            && matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
            && state.carries_http
        {
            state.has_hung_up = true;
            return Poll::Ready(Ok(length));
        }
        result
    }
}

impl<S: Socket> Drop for Wire<S> {
    fn drop(&mut self) {
        if self.resets_on_drop && self.control.state().is_accepted {
            // This restores the normal close. It fails only on a socket that is already gone.
            let _ = self.socket.set_linger_time(None);
        }
    }
}

impl<S: Socket> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl<S: Socket> AsyncWrite for Wire<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(buf.len(), |socket| socket.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = bufs.iter().map(|buf| buf.len()).sum();
        self.write(length, |socket| socket.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_sender_that_wakes_after_its_deadline_writes_nothing() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let control = WireControl::default();
        let mut wire = Wire::new(
            TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
            control.clone(),
            crate::upstream::gauge::Gauge::default().take(1),
        );
        let (mut upstream, _) = listener.accept().await.unwrap();

        control.begin_request(Some(Timestamp(clock::now().0 - 1)));
        assert_eq!(wire.write_all(b"POST").await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(!control.forbid_writes());
        drop(wire);
        assert_eq!(upstream.read(&mut [0; 4]).await.unwrap(), 0);
    }
}
