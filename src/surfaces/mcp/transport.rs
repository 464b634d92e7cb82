//! Carries rmcp's messages over stdin and stdout.
//!
//! This transport is used in place of rmcp's own because it limits the length of a line, answers
//! every malformed line with an error, and runs tool calls one at a time, in the order they came.

use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorCode, GetExtensions, GetMeta, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::auth_token;
use crate::lines::{self, InputLine};
use crate::ops::agent::calls::MAX_CALL_BYTES;
use crate::policy::access::agents::Token;
use crate::surfaces::http_server::too_large;

/// What the transport attaches to a tool call, for the call's handler.
#[derive(Clone)]
pub struct CallExtras {
    /// The arguments exactly as the client wrote them. rmcp's parsed copy rounds long numbers, which
    /// could make two different calls look like one.
    pub raw_arguments: String,
    /// The token that the client sent with `initialize`.
    pub session_token: Option<Token>,
    /// No other message is handled until this is dropped, which happens when the call ends.
    _turn: Arc<OwnedSemaphorePermit>,
}

pub struct StdioTransport {
    input: mpsc::Receiver<InputLine>,
    /// A line that has been read, and is waiting for the call before it to end.
    pending: Option<InputLine>,
    /// Has one permit, which a tool call holds while it runs.
    turn: Arc<Semaphore>,
    session_token: Option<Token>,
}

/// The top level of a JSON-RPC message, with its parameters left as text.
#[derive(Deserialize)]
struct RawMessage<'a> {
    id: Option<IgnoredAny>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// The parameters of `tools/call`, with the arguments left as text.
#[derive(Deserialize)]
struct RawCallParams<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// The JSON-RPC error with which the transport itself answers a malformed line.
struct ProtocolError {
    id: Value,
    code: ErrorCode,
    message: String,
}

impl ProtocolError {
    /// Makes an error that has the `id` of `line`, if one can be found in it.
    fn replying_to(line: &[u8], code: ErrorCode, message: &str) -> Self {
        Self { id: lines::id_of(line), code, message: message.into() }
    }

    fn to_json(&self) -> String {
        let error = json!({"code": self.code, "message": self.message});
        json!({"jsonrpc": "2.0", "id": self.id, "error": error}).to_string()
    }
}

impl StdioTransport {
    /// Starts reading stdin.
    pub fn open() -> Self {
        Self {
            input: lines::read_from(std::io::stdin(), crate::ops::agent::calls::MAX_CALL_BYTES),
            pending: None,
            turn: Arc::new(Semaphore::new(1)),
            session_token: None,
        }
    }

    /// Parses a line into a message for rmcp. A tool call keeps `turn`, and anything else drops it.
    ///
    /// Returns `None` for a line that is ignored: a response, or a notification that rmcp cannot read.
    fn parse(
        &mut self,
        line: InputLine,
        turn: OwnedSemaphorePermit,
    ) -> Result<Option<ClientJsonRpcMessage>, ProtocolError> {
        let bytes = match line {
            InputLine::Message(bytes) => bytes,
            InputLine::TooLong { id } => {
                let message = too_large(MAX_CALL_BYTES).message();
                return Err(ProtocolError { id, code: ErrorCode::INVALID_REQUEST, message });
            }
        };
        if str::from_utf8(&bytes).is_err() || serde_json::from_slice::<IgnoredAny>(&bytes).is_err()
        {
            let message = "the line is not JSON".into();
            return Err(ProtocolError { id: Value::Null, code: ErrorCode::PARSE_ERROR, message });
        }
        let invalid = || {
            let message = "this is not one JSON-RPC 2.0 request";
            ProtocolError::replying_to(&bytes, ErrorCode::INVALID_REQUEST, message)
        };
        // An array is a batch, which is not supported.
        if !bytes.starts_with(b"{") {
            return Err(invalid());
        }
        let raw: RawMessage<'_> = serde_json::from_slice(&bytes).map_err(|_| invalid())?;
        let mut request = match serde_json::from_slice(&bytes) {
            Ok(ClientJsonRpcMessage::Request(request)) => request,
            Ok(ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_)) => {
                return Ok(None);
            }
            notification if raw.id.is_none() && raw.method.is_some() => {
                return Ok(notification.ok());
            }
            _ => return Err(invalid()),
        };
        match &request.request {
            ClientRequest::InitializeRequest(initialize) => {
                let mut metas = initialize.params.meta.iter().chain([request.request.get_meta()]);
                self.session_token = metas.find_map(auth_token);
            }
            ClientRequest::CallToolRequest(_) => {
                let params = raw.params.ok_or_else(invalid)?.get();
                let call: RawCallParams<'_> =
                    serde_json::from_str(params).map_err(|_| invalid())?;
                request.request.extensions_mut().insert(CallExtras {
                    raw_arguments: call.arguments.map_or("", RawValue::get).into(),
                    session_token: self.session_token,
                    _turn: Arc::new(turn),
                });
            }
            // rmcp takes a `tools/call` with malformed parameters for some other, custom request.
            _ if raw.method.as_deref() == Some("tools/call") => {
                let message = "tools/call takes a `name`, and `arguments` as an object";
                return Err(ProtocolError::replying_to(&bytes, ErrorCode::INVALID_PARAMS, message));
            }
            _ => {}
        }
        Ok(Some(ClientJsonRpcMessage::Request(request)))
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        item: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let json = serde_json::to_string(&item).map_err(io::Error::from);
        std::future::ready(json.and_then(|json| lines::write(&json)))
    }

    /// Returns the next message, or `None` once stdin has ended.
    ///
    /// rmcp may drop this future at any `await`. No line is lost then, because a line is kept in
    /// `self.pending` until its turn has come.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if self.pending.is_none() {
                self.pending = self.input.recv().await;
            }
            // The end of the input waits for its turn too, so that the last call is finished.
            let turn = self.turn.clone().acquire_owned().await.ok()?;
            let line = self.pending.take()?;
            match self.parse(line, turn) {
                Ok(Some(message)) => return Some(message),
                Ok(None) => {}
                Err(error) => lines::write(&error.to_json()).ok()?,
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
