//! A JSON-RPC batch, which only MCP 2025-03-26 has. Its messages are handled one at a time, and their
//! replies go back in one list.

use std::collections::VecDeque;

use rmcp::model::RequestId;
use serde_json::value::RawValue;

pub const MAX_MESSAGES: usize = 100;

pub struct Batch {
    unread: VecDeque<Box<RawValue>>,
    /// The request whose reply must come before the next message is handled.
    pub awaited: Option<RequestId>,
    replies: Vec<String>,
}

impl Batch {
    /// Returns `None` unless `line` is a list of 1 to [`MAX_MESSAGES`] values.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let unread: VecDeque<_> = serde_json::from_slice(line).ok()?;
        let is_usable = (1..=MAX_MESSAGES).contains(&unread.len());
        is_usable.then_some(Self { unread, awaited: None, replies: Vec::new() })
    }

    pub fn next_message(&mut self) -> Option<Vec<u8>> {
        self.unread.pop_front().map(|message| message.get().into())
    }

    pub fn add_reply(&mut self, reply: String) {
        self.awaited = None;
        self.replies.push(reply);
    }

    /// Returns the line that answers the batch. A batch of only notifications has none.
    pub fn into_reply(self) -> Option<String> {
        (!self.replies.is_empty()).then(|| format!("[{}]", self.replies.join(",")))
    }
}
