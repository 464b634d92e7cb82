//! Carries rmcp's messages over stdin and stdout.
//!
//! This transport is used in place of rmcp's own because it limits the length of a line, answers
//! every malformed line with an error, reads batches, and runs tool calls one at a time, in the order
//! they came.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorCode, GetExtensions, GetMeta, ProtocolVersion,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::auth_token;
use super::batch::{self, Batch};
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
    /// Whether the version that was agreed on has batches.
    accepts_batches: bool,
    batch: Option<Batch>,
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
            accepts_batches: false,
            batch: None,
        }
    }

    /// Returns the next message of the open batch, or else the next line of the input.
    async fn next_line(&mut self) -> Option<InputLine> {
        if let Some(batch) = &mut self.batch {
            if batch.awaited.is_some() {
                // rmcp drops this future in order to send the reply, and then asks again.
                std::future::pending::<()>().await;
            }
            if let Some(message) = batch.next_message() {
                return Some(InputLine::Message(message));
            }
        }
        if let Some(reply) = self.batch.take().and_then(Batch::into_reply) {
            lines::write(&reply).ok()?;
        }
        self.input.recv().await
    }

    fn open_batch(&mut self, line: &[u8]) -> Result<(), ProtocolError> {
        self.batch = Batch::parse(line);
        if self.batch.is_some() {
            return Ok(());
        }
        let message = format!("a batch must have 1 to {} messages", batch::MAX_MESSAGES);
        Err(ProtocolError { id: Value::Null, code: ErrorCode::INVALID_REQUEST, message })
    }

    /// Parses a line into a message for rmcp. A tool call keeps `turn`, and anything else drops it.
    ///
    /// Returns `None` for a line that has no message of its own for rmcp: a batch, a response, or a
    /// notification that rmcp cannot read.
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
        if bytes.starts_with(b"[") && self.accepts_batches && self.batch.is_none() {
            return self.open_batch(&bytes).map(|()| None);
        }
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
            ClientRequest::InitializeRequest(_) if self.batch.is_some() => return Err(invalid()),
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
        if let Some(batch) = &mut self.batch {
            batch.awaited = Some(request.id.clone());
        }
        Ok(Some(ClientJsonRpcMessage::Request(request)))
    }

    fn write(&mut self, message: &ServerJsonRpcMessage) -> io::Result<()> {
        let json = to_json(message)?;
        let id = match message {
            ServerJsonRpcMessage::Response(response) => {
                if let ServerResult::InitializeResult(agreed) = &response.result {
                    self.accepts_batches = agreed.protocol_version == ProtocolVersion::V_2025_03_26;
                }
                Some(&response.id)
            }
            ServerJsonRpcMessage::Error(error) => error.id.as_ref(),
            ServerJsonRpcMessage::Request(_) | ServerJsonRpcMessage::Notification(_) => None,
        };
        match self.batch.as_mut().filter(|batch| id.is_some() && batch.awaited.as_ref() == id) {
            Some(batch) => batch.add_reply(json),
            None => lines::write(&json)?,
        }
        Ok(())
    }
}

/// Serialises a message. The text of a tool's successful result, which is a JSON object, is added
/// as its `structuredContent` here, because rmcp's own field would round long numbers.
fn to_json(message: &ServerJsonRpcMessage) -> serde_json::Result<String> {
    let ServerJsonRpcMessage::Response(response) = message else {
        return serde_json::to_string(message);
    };
    let text = match &response.result {
        ServerResult::CallToolResult(result) if result.is_error != Some(true) => {
            result.content.first().and_then(|block| block.as_text())
        }
        _ => None,
    };
    let Some(text) = text else { return serde_json::to_string(message) };
    let mut result: BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(&serde_json::to_string(&response.result)?)?;
    result.insert("structuredContent".into(), RawValue::from_string(text.text.clone())?);
    let result = serde_json::to_string(&result)?;
    Ok(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, json!(response.id)))
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        item: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.write(&item))
    }

    /// Returns the next message, or `None` once stdin has ended.
    ///
    /// rmcp may drop this future at any `await`. No line is lost then, because a line is kept in
    /// `self.pending` until its turn has come.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if self.pending.is_none() {
                self.pending = self.next_line().await;
            }
            // The end of the input waits for its turn too, so that the last call is finished.
            let turn = self.turn.clone().acquire_owned().await.ok()?;
            let line = self.pending.take()?;
            match self.parse(line, turn) {
                Ok(Some(message)) => return Some(message),
                Ok(None) => {}
                Err(error) => match &mut self.batch {
                    Some(batch) => batch.add_reply(error.to_json()),
                    None => lines::write(&error.to_json()).ok()?,
                },
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
