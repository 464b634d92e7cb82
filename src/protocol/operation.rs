//! What a request asks for, in the protocols that say so apart from its method and its path.

use http::HeaderMap;

use super::aws::{self, AwsCall};
use super::body::document::Document;
use super::git::Push;
use super::mcp::{self, ClientMessage, ToolCall};
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;

/// A request as its protocol reads it. A request is read so only if a rule could depend on it.
#[derive(Debug)]
pub enum Operation {
    Mcp(ClientMessage),
    Push(Push),
    Aws(AwsCall),
}

impl Operation {
    pub fn as_tool_call(&self) -> Option<&ToolCall> {
        match self {
            Self::Mcp(ClientMessage::ToolCall(call)) => Some(call),
            Self::Mcp(_) | Self::Push(_) | Self::Aws(_) => None,
        }
    }

    pub fn as_push(&self) -> Option<&Push> {
        match self {
            Self::Push(push) => Some(push),
            Self::Mcp(_) | Self::Aws(_) => None,
        }
    }

    /// Returns the name of the tool or of the AWS operation, such as `sqs:SendMessage`.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Aws(call) => Some(&call.name),
            Self::Mcp(_) | Self::Push(_) => self.as_tool_call().map(|call| call.name.as_str()),
        }
    }

    /// Whether the request only prepares for others: MCP's handshake, listings and notifications,
    /// or the empty push with which git tests its credentials.
    pub fn is_preliminary(&self) -> bool {
        match self {
            Self::Mcp(message) => message.is_preliminary(),
            Self::Push(push) => push.updates.is_empty(),
            Self::Aws(_) => false,
        }
    }

    /// Returns the fields that keys and conditions read: a tool's arguments, a push's refs, or an
    /// AWS call's parameters.
    pub fn fields(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
    ) -> Result<Document, Refusal> {
        match self {
            Self::Mcp(_) => mcp::parameter(mcp::ARGUMENTS, headers, body, limits),
            Self::Push(push) => Ok(push.fields()),
            Self::Aws(call) => aws::parameters(call, headers, body, limits),
        }
    }
}
