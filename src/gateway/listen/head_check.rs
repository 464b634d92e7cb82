//! Reads each request head before hyper does.
//!
//! hyper answers a malformed head with an empty 400, and accepts both `Content-Length` and
//! `Transfer-Encoding` without saying so. The screen swaps such a head for a stand-in that names
//! the defect, so that it is refused, logged and counted like any other request. To find the next
//! head it follows each body's framing, but holds none of it back.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::framing::{self, Defect, Framing};

const READ_BYTES: usize = 8 * 1024;
/// How long a client may go on sending a body that was refused. Closing on unread bytes would
/// reset the connection, and the client would lose the refusal.
const MAX_LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Head,
    ChunkSize,
    Trailers,
    /// After CONNECT the bytes are not ours to read.
    Tunnel,
    /// A head was refused; what follows it means nothing.
    Nothing,
}

pub struct HeadCheck<T> {
    io: T,
    max_head: usize,
    buffer: BytesMut,
    /// Bytes that may pass before `next` begins.
    cleared: u64,
    next: Next,
    linger: Option<Pin<Box<Sleep>>>,
}

impl<T: AsyncRead + Unpin> HeadCheck<T> {
    pub fn new(io: T, max_head: usize) -> Self {
        Self { io, max_head, buffer: BytesMut::new(), cleared: 0, next: Next::Head, linger: None }
    }

    /// What was read and not yet passed on, and the connection.
    pub fn into_parts(self) -> (BytesMut, T) {
        (self.buffer, self.io)
    }

    /// Clears the next piece if the buffer holds enough to tell where it ends.
    fn advance(&mut self) -> io::Result<bool> {
        let window = &self.buffer[..self.buffer.len().min(self.max_head)];
        let is_full = window.len() == self.max_head;
        let piece = match self.next {
            Next::Head => match framing::head(window) {
                Ok(None) if is_full => Some(self.refuse(Defect::HeadTooLarge)),
                Err(defect) => Some(self.refuse(defect)),
                Ok(head) => head.map(|(length, framing)| match framing {
                    Framing::Length(body) => (body.saturating_add(length as u64), Next::Head),
                    Framing::Chunked => (length as u64, Next::ChunkSize),
                    Framing::Tunnel => (length as u64, Next::Tunnel),
                }),
            },
            Next::ChunkSize => match httparse::parse_chunk_size(window).map_err(|_| bad_chunk())? {
                httparse::Status::Complete((length, 0)) => Some((length as u64, Next::Trailers)),
                httparse::Status::Complete((length, size)) => {
                    Some((size.saturating_add(length as u64 + 2), Next::ChunkSize))
                }
                httparse::Status::Partial => None,
            },
            Next::Trailers => framing::trailers(window)
                .map_err(|_| bad_chunk())?
                .map(|length| (length as u64, Next::Head)),
            Next::Tunnel => Some((u64::MAX, Next::Tunnel)),
            Next::Nothing => None,
        };
        match piece {
            Some(piece) => (self.cleared, self.next) = piece,
            None if is_full => return Err(bad_chunk()),
            None => {}
        }
        Ok(piece.is_some())
    }

    fn refuse(&mut self, defect: Defect) -> (u64, Next) {
        self.buffer = defect.stand_in().as_str().into();
        (self.buffer.len() as u64, Next::Nothing)
    }

    /// Reads more into the buffer; zero at the end of the stream.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut space = [std::mem::MaybeUninit::uninit(); READ_BYTES];
        let mut space = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut space))?;
        self.buffer.extend_from_slice(space.filled());
        Poll::Ready(Ok(space.filled().len()))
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
        while this.cleared == 0 && !this.advance()? {
            if this.next == Next::Nothing {
                return Poll::Ready(Ok(()));
            }
            if ready!(this.poll_fill(cx))? == 0 {
                if this.next != Next::Head || this.buffer.trim_ascii().is_empty() {
                    return Poll::Ready(Ok(()));
                }
                (this.cleared, this.next) = this.refuse(Defect::Syntax);
            }
        }
        let start = out.filled().len();
        if this.buffer.is_empty() {
            // Straight into hyper's buffer; whatever belongs to the next piece is taken back.
            ready!(Pin::new(&mut this.io).poll_read(cx, out))?;
            let end = usize::try_from(this.cleared)
                .unwrap_or(usize::MAX)
                .saturating_add(start)
                .min(out.filled().len());
            this.buffer.extend_from_slice(&out.filled()[end..]);
            out.set_filled(end);
        } else {
            let count = usize::try_from(this.cleared)
                .unwrap_or(usize::MAX)
                .min(this.buffer.len())
                .min(out.remaining());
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

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.linger.is_none() {
            ready!(Pin::new(&mut this.io).poll_shutdown(cx))?;
            if this.next == Next::Tunnel
                || (this.next == Next::Head && this.cleared == 0 && this.buffer.is_empty())
            {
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
            if !matches!(ready!(this.poll_fill(cx)), Ok(1..)) {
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
                let (mut screen, mut seen, mut piece) = (HeadCheck::new(server, 1024), Vec::new(), vec![0; read_bytes]);
                while let count @ 1.. = screen.read(&mut piece).await.unwrap() {
                    seen.extend_from_slice(&piece[..count]);
                }
                seen
            });
            prop_assert_eq!(String::from_utf8(seen).unwrap(), good + &Defect::LengthAndEncoding.stand_in());
        }
    }
}
