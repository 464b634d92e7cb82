//! The event streams in which an MCP server may answer. Each event's data is one JSON-RPC message.

use std::num::NonZeroUsize;
use std::time::Duration;

use sse_core::{PayloadTooLargeError, SseDecoder, SseEvent};

/// A comment, which keeps a connection from looking idle and which clients ignore.
pub const KEEP_ALIVE: &str = ":\n\n";

/// Finds the messages in a stream, however its bytes are split.
pub struct EventReader {
    decoder: SseDecoder,
    /// How long the server wants a client to wait before it resumes the stream.
    pub retry: Option<Duration>,
}

impl EventReader {
    pub fn new(max_message_bytes: usize) -> Self {
        let limit = NonZeroUsize::MIN.saturating_add(max_message_bytes);
        Self { decoder: SseDecoder::with_limit(limit), retry: None }
    }

    /// Reads the next bytes, and returns the messages that they complete.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<Vec<String>, PayloadTooLargeError> {
        let mut messages = Vec::new();
        while let Some(event) = self.decoder.next(&mut bytes) {
            match event? {
                SseEvent::Message(event) if event.event == "message" && !event.data.is_empty() => {
                    messages.push(event.data);
                }
                SseEvent::Message(_) => {}
                SseEvent::Retry(millis) => self.retry = Some(Duration::from_millis(millis.into())),
            }
        }
        Ok(messages)
    }

    /// Forgets a half-read event, and returns the id from which the server can resume the stream.
    pub fn resume(&mut self) -> Option<String> {
        self.decoder.reconnect();
        self.decoder.last_event_id().map(ToString::to_string).filter(|id| !id.is_empty())
    }
}

/// Writes a message as an event. The event has no id, so a client never resumes the stream by itself
/// and gets a result that the ledger has not seen.
pub fn event(message: &str) -> String {
    // JSON has raw line breaks only between its values, where a space does as well.
    format!("event: message\ndata: {}\n\n", message.replace(['\r', '\n'], " "))
}
