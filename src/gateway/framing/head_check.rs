//! Reads each request head before hyper does.
//!
//! hyper answers a malformed head with an empty 400, and accepts both `Content-Length` and
//! `Transfer-Encoding` without saying so. [`HeadCheck`] swaps such a head for a stand-in that names
//! the defect, so that it is refused, logged and counted like any other request. To find the next
//! head it follows each body's framing, but it does not buffer the body.
//!
//! In HTTP/2 it follows the frames instead, and checks only each request's target.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::hangup::HangupSwitch;
use super::http2::{self, FrameVerdict};
use super::{Defect, Framing, parse_head, target, trailers_length};
use crate::upstream::stream::{Stream, poll_append, rewind};

/// How long a client may go on sending a body that was refused. Closing on unread bytes would
/// reset the connection, and the client would lose the refusal.
pub const MAX_LINGER: Duration = Duration::from_secs(5);

/// What the client is expected to send next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Head,
    ChunkSize,
    Trailers,
    /// The bytes after a CONNECT belong to the tunnel, and pass unchecked.
    Tunnel,
    Http2Frame,
    /// A head was refused. Where its body ends is unknown, so nothing more is passed on.
    Nothing,
}

/// A run of bytes that may pass to hyper, such as a head with its body, or one chunk.
struct Piece {
    length: u64,
    followed_by: Next,
}

/// Wraps a client's connection, and checks each request head that is read from it.
pub struct HeadCheck<T> {
    io: T,
    max_head: usize,
    /// Bytes that have been read from the client and not passed on yet.
    buffer: BytesMut,
    /// How many more bytes may pass unchecked before `next` begins.
    cleared: u64,
    next: Next,
    /// The [`MAX_LINGER`] timer, which starts when the connection is shut down.
    linger: Option<Pin<Box<Sleep>>>,
    hangup: HangupSwitch,
}

/// Takes a client's connection back from hyper, once hyper has sent a 101 or the 200 for a CONNECT.
/// Bytes that hyper or the [`HeadCheck`] had read ahead are put back in front of it.
pub async fn take_upgraded(upgrade: OnUpgrade) -> io::Result<Stream> {
    let upgraded = upgrade.await.map_err(io::Error::other)?;
    let parts = upgraded
        .downcast::<TokioIo<HeadCheck<Stream>>>()
        .map_err(|_| io::ErrorKind::Unsupported)?;
    let HeadCheck { buffer, io, .. } = parts.io.into_inner();
    Ok(rewind([&parts.read_buf[..], &buffer].concat(), io))
}

impl<T: AsyncRead + Unpin> HeadCheck<T> {
    pub fn new(io: T, max_head: usize) -> Self {
        Self {
            io,
            max_head,
            buffer: BytesMut::new(),
            cleared: 0,
            next: Next::Head,
            linger: None,
            hangup: HangupSwitch::default(),
        }
    }

    pub fn for_http2(io: T) -> Self {
        Self { cleared: http2::PREFACE_BYTES, next: Next::Http2Frame, ..Self::new(io, usize::MAX) }
    }

    pub fn with_hangup_switch(self, hangup: HangupSwitch) -> Self {
        Self { hangup, ..self }
    }

    /// Fails if the switch is on and the client's input has ended. Otherwise the connection's task
    /// is woken when it does end. A client that has sent a further request is still there.
    fn check_for_hangup(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if !self.hangup.is_on() || !self.buffer.is_empty() {
            return Ok(());
        }
        let mut byte = [0];
        let mut read = ReadBuf::new(&mut byte);
        if Pin::new(&mut self.io).poll_read(cx, &mut read)?.is_ready() && read.filled().is_empty() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.buffer.extend_from_slice(read.filled());
        Ok(())
    }

    /// Clears the next piece to pass. Returns false if the buffer does not yet show where it ends.
    fn clear_next_piece(&mut self) -> io::Result<bool> {
        let window = &self.buffer[..self.buffer.len().min(self.max_head)];
        let is_full = window.len() == self.max_head;
        let piece = match self.next {
            Next::Head => match parse_head(window) {
                Ok(Some((length, framing))) => Some(Piece::head(length as u64, framing)),
                Ok(None) if is_full => Some(self.substitute_stand_in(Defect::HeadTooLarge)),
                Ok(None) => None,
                Err(defect) => match target::escaped_in_request(&self.buffer) {
                    Some(escaped) => {
                        self.buffer = escaped.as_slice().into();
                        return self.clear_next_piece();
                    }
                    None => Some(self.substitute_stand_in(defect)),
                },
            },
            Next::ChunkSize => match httparse::parse_chunk_size(window).map_err(|_| bad_chunk())? {
                httparse::Status::Complete((length, size)) => {
                    Some(Piece::chunk(length as u64, size))
                }
                httparse::Status::Partial => None,
            },
            Next::Trailers => trailers_length(window)
                .map_err(|_| bad_chunk())?
                .map(|length| Piece { length: length as u64, followed_by: Next::Head }),
            Next::Tunnel => Some(Piece { length: u64::MAX, followed_by: Next::Tunnel }),
            Next::Http2Frame => http2::check_frame(window).map(|verdict| self.apply(verdict)),
            Next::Nothing => None,
        };
        match piece {
            Some(piece) => {
                self.clear(piece);
                Ok(true)
            }
            None if is_full => Err(bad_chunk()),
            None => Ok(false),
        }
    }

    fn clear(&mut self, piece: Piece) {
        self.cleared = piece.length;
        self.next = piece.followed_by;
    }

    /// Replaces everything in the buffer with the stand-in request for `defect`.
    fn substitute_stand_in(&mut self, defect: Defect) -> Piece {
        self.buffer = defect.stand_in().as_str().into();
        Piece { length: self.buffer.len() as u64, followed_by: Next::Nothing }
    }

    fn apply(&mut self, verdict: FrameVerdict) -> Piece {
        let length = match verdict {
            FrameVerdict::Pass(length) => length,
            FrameVerdict::Replace(length, frame) => {
                self.buffer = [&frame, &self.buffer[length..]].concat().as_slice().into();
                frame.len()
            }
        };
        Piece { length: length as u64, followed_by: Next::Http2Frame }
    }
}

impl Piece {
    /// Covers a head, and also its body if the head states the body's length.
    fn head(head_length: u64, framing: Framing) -> Self {
        match framing {
            Framing::Length(body_length) => {
                Self { length: body_length.saturating_add(head_length), followed_by: Next::Head }
            }
            Framing::Chunked => Self { length: head_length, followed_by: Next::ChunkSize },
            Framing::Tunnel => Self { length: head_length, followed_by: Next::Tunnel },
        }
    }

    /// Covers a chunk's size line, its data and its closing CRLF. The last chunk has only the line.
    fn chunk(line_length: u64, size: u64) -> Self {
        if size == 0 {
            return Self { length: line_length, followed_by: Next::Trailers };
        }
        Self { length: size.saturating_add(line_length + 2), followed_by: Next::ChunkSize }
    }
}

fn bad_chunk() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "malformed chunked body")
}

impl<T: AsyncRead + Unpin> AsyncRead for HeadCheck<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.cleared == 0 && !this.clear_next_piece()? {
            if this.next == Next::Nothing {
                return Poll::Ready(Ok(()));
            }
            if ready!(poll_append(&mut this.io, cx, &mut this.buffer))? == 0 {
                if this.next != Next::Head || this.buffer.trim_ascii().is_empty() {
                    return Poll::Ready(Ok(()));
                }
                // The client closed the connection in the middle of a head.
                let stand_in = this.substitute_stand_in(Defect::Syntax);
                this.clear(stand_in);
            }
        }
        let start = out.filled().len();
        let cleared = usize::try_from(this.cleared).unwrap_or(usize::MAX);
        if this.buffer.is_empty() {
            // Reading straight into hyper's buffer saves a copy. Bytes beyond the cleared piece are
            // then moved back to our buffer, to be checked.
            ready!(Pin::new(&mut this.io).poll_read(cx, out))?;
            let end = cleared.saturating_add(start).min(out.filled().len());
            this.buffer.extend_from_slice(&out.filled()[end..]);
            out.set_filled(end);
        } else {
            let count = cleared.min(this.buffer.len()).min(out.remaining());
            out.put_slice(&this.buffer[..count]);
            this.buffer.advance(count);
        }
        this.cleared -= (out.filled().len() - start) as u64;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for HeadCheck<T> {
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

    /// hyper does not read while it answers, but it flushes each time that its task is woken.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_for_hangup(cx)?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    /// Closes the writing side. If the client may still be sending a request, this then reads and
    /// discards its bytes until it closes too, for at most [`MAX_LINGER`].
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.linger.is_none() {
            ready!(Pin::new(&mut this.io).poll_shutdown(cx))?;
            let is_between_requests =
                this.next == Next::Head && this.cleared == 0 && this.buffer.is_empty();
            if matches!(this.next, Next::Tunnel | Next::Http2Frame) || is_between_requests {
                return Poll::Ready(Ok(()));
            }
        }
        while this
            .linger
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(MAX_LINGER)))
            .as_mut()
            .poll(cx)
            .is_pending()
        {
            this.buffer.clear();
            if !matches!(ready!(poll_append(&mut this.io, cx, &mut this.buffer)), Ok(1..)) {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const GOOD: [&str; 4] = [
        "GET /a HTTP/1.1\r\nHost: a\r\n\r\n",
        "POST /b HTTP/1.1\r\nContent-Length: 26\r\n\r\nGET /in-a-body BAD/9.9\r\n\r\n",
        "POST /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\n\r\n0\r\n1\r\nz\r\n0\r\n\r\n",
        "POST /d HTTP/1.1\r\ntransfer-encoding: Chunked\r\n\r\n0\r\nSum: 1\r\n\r\n",
    ];
    const BAD: &str =
        "POST /e HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";

    proptest! {
        #![proptest_config(crate::testing::seeds::seeded())]

        #[test]
        fn good_requests_pass_whole_and_a_bad_one_is_found_however_they_are_split(
            picks in prop::collection::vec(0..GOOD.len(), 0..6),
            pipe_bytes in 1_usize..300,
            read_bytes in 1_usize..300,
        ) {
            let good: String = picks.iter().map(|pick| GOOD[*pick]).collect();
            let input = format!("{good}{BAD}{}", GOOD[0]);
            let seen = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let (mut client, server) = tokio::io::duplex(pipe_bytes);
                tokio::spawn(async move { client.write_all(input.as_bytes()).await });
                let mut checked = HeadCheck::new(server, 1024);
                let mut seen = Vec::new();
                let mut piece = vec![0; read_bytes];
                while let count @ 1.. = checked.read(&mut piece).await.unwrap() {
                    seen.extend_from_slice(&piece[..count]);
                }
                seen
            });
            prop_assert_eq!(String::from_utf8(seen).unwrap(), good + &Defect::LengthAndEncoding.stand_in());
        }
    }
}
