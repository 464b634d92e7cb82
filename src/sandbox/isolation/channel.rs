//! The socket over which `exec` and the stages of isolation exchange messages. Each message is JSON,
//! and may have one file descriptor attached.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_MESSAGE_BYTES: u32 = 64 * 1024 * 1024;

/// An end of the channel. All its operations block.
pub struct Channel(UnixStream);

impl Channel {
    /// Creates a channel. Returns our end, and the other end, which becomes a stage's stdin.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), theirs.into()))
    }

    /// Returns a stage's end of the channel.
    pub fn on_stdin() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// Limits how long each later read or write may block.
    pub fn set_timeout(&self, time: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(time)).and(self.0.set_write_timeout(Some(time)))
    }

    pub fn close(&self) {
        // This fails only if the other end has gone already.
        drop(self.0.shutdown(std::net::Shutdown::Both));
    }

    /// Sends a message in three parts: a byte to which the descriptor is attached, the length of
    /// the JSON, and the JSON.
    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let length = u32::try_from(json.len()).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        sendmsg(&self.0, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
        (&self.0).write_all(&[&length.to_be_bytes(), json.as_slice()].concat())
    }

    /// Waits for a message, and returns it with its descriptor.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut [0])],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let fd = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length)?;
        let mut json = vec![0; u32::from_be_bytes(length).min(MAX_MESSAGE_BYTES) as usize];
        (&self.0).read_exact(&mut json)?;
        Ok((serde_json::from_slice(&json)?, fd))
    }
}
