//! Passes a body from the task that reads it to the client, and counts how much the client took.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::sync::mpsc;

use crate::upstream::gauge::Share;

/// The task's end. At most one frame waits in between, so a slow client slows the upstream.
pub struct Relay {
    /// `None` marks the end of a complete body.
    frames: mpsc::Sender<Option<Frame<Bytes>>>,
    delivered: Arc<Mutex<usize>>,
}

/// The client's end. The body fails if the [`Relay`] goes before the body is complete.
pub struct ClientEnd {
    frames: mpsc::Receiver<Option<Frame<Bytes>>>,
    delivered: Arc<Mutex<usize>>,
    has_ended: bool,
    /// Makes a hang-up drop this end at once.
    _hangup_watch: Share,
}

impl Relay {
    pub fn new(hangup_watch: Share) -> (Self, ClientEnd) {
        let (sender, receiver) = mpsc::channel(1);
        let delivered = Arc::new(Mutex::new(0));
        let client = ClientEnd {
            frames: receiver,
            delivered: delivered.clone(),
            has_ended: false,
            _hangup_watch: hangup_watch,
        };
        (Self { frames: sender, delivered }, client)
    }

    /// Returns false if the client has left.
    pub async fn send(&self, frame: Frame<Bytes>) -> bool {
        self.frames.send(Some(frame)).await.is_ok()
    }

    pub async fn until_client_leaves(&self) {
        self.frames.closed().await;
    }

    /// Waits until the client has taken the last frame or has left, and ends the body. Returns how
    /// many bytes the client took.
    pub async fn finish(self, is_complete: bool) -> usize {
        if let Ok(slot) = self.frames.reserve().await
            && is_complete
        {
            slot.send(None);
        }
        *lock(&self.delivered)
    }
}

fn lock(delivered: &Mutex<usize>) -> MutexGuard<'_, usize> {
    delivered.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Body for ClientEnd {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { frames, delivered, has_ended, .. } = self.get_mut();
        if *has_ended {
            return Poll::Ready(None);
        }
        // Taking a frame wakes `finish`. The lock makes it wait until the frame has been counted.
        let mut delivered = lock(delivered);
        Poll::Ready(match ready!(frames.poll_recv(context)) {
            Some(Some(frame)) => {
                *delivered += frame.data_ref().map_or(0, Bytes::len);
                Some(Ok(frame))
            }
            Some(None) => {
                *has_ended = true;
                None
            }
            None => Some(Err("the reply was cut off")),
        })
    }
}
