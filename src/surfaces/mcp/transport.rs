//! stdio for rmcp, with a limit on each line, an answer to every bad one, and one call at a time.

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
use crate::ops::agent::calls::MAX_CALL_BYTES;
use crate::policy::access::agents::Token;
use crate::surfaces::api::lines::{self, Line};
use crate::surfaces::http_server::too_large;

/// What a tool call carries to its handler.
#[derive(Clone)]
pub struct Given {
    /// As they were written. rmcp would round a long number, and so merge two different calls.
    pub arguments: String,
    /// From `initialize`.
    pub session_token: Option<Token>,
    _turn: Arc<OwnedSemaphorePermit>,
}

pub struct Stdio {
    input: mpsc::Receiver<Line>,
    /// It has been read, and waits for the call before it.
    next: Option<Line>,
    turn: Arc<Semaphore>,
    session_token: Option<Token>,
}

#[derive(Deserialize)]
struct Outline<'a> {
    id: Option<IgnoredAny>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct CallOutline<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

type Objection = (Value, ErrorCode, String);

impl Stdio {
    pub fn open() -> Self {
        Self {
            input: lines::read(),
            next: None,
            turn: Arc::new(Semaphore::new(1)),
            session_token: None,
        }
    }

    /// `None` for what needs no answer and no handler.
    fn read(
        &mut self,
        line: Line,
        turn: OwnedSemaphorePermit,
    ) -> Result<Option<ClientJsonRpcMessage>, Objection> {
        let bytes = match line {
            Line::Message(bytes) => bytes,
            Line::TooLong(id) => {
                return Err((id, ErrorCode::INVALID_REQUEST, too_large(MAX_CALL_BYTES).message()));
            }
        };
        let object = |code, why: &str| (lines::id_of(bytes.as_slice()), code, why.to_owned());
        if str::from_utf8(&bytes).is_err() || serde_json::from_slice::<IgnoredAny>(&bytes).is_err()
        {
            return Err((Value::Null, ErrorCode::PARSE_ERROR, "the line is not JSON".into()));
        }
        let invalid = || object(ErrorCode::INVALID_REQUEST, "this is not one JSON-RPC 2.0 request");
        let outline =
            serde_json::from_slice::<Outline<'_>>(&bytes).ok().filter(|_| bytes.starts_with(b"{"));
        let Outline { id, method, params } = outline.ok_or_else(invalid)?;
        let mut request = match serde_json::from_slice(&bytes) {
            Ok(ClientJsonRpcMessage::Request(request)) => request,
            Ok(ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_)) => {
                return Ok(None);
            }
            notification if id.is_none() && method.is_some() => return Ok(notification.ok()),
            _ => return Err(invalid()),
        };
        match &request.request {
            ClientRequest::InitializeRequest(initialize) => {
                let metas = initialize.params.meta.iter().chain([request.request.get_meta()]);
                self.session_token = metas.into_iter().find_map(auth_token);
            }
            ClientRequest::CallToolRequest(_) => {
                let call =
                    params.and_then(|it| serde_json::from_str::<CallOutline<'_>>(it.get()).ok());
                let arguments =
                    call.ok_or_else(invalid)?.arguments.map_or("", RawValue::get).into();
                let given =
                    Given { arguments, session_token: self.session_token, _turn: Arc::new(turn) };
                request.request.extensions_mut().insert(given);
            }
            _ if method.as_deref() == Some("tools/call") => {
                return Err(object(
                    ErrorCode::INVALID_PARAMS,
                    "tools/call takes a `name`, and `arguments` as an object",
                ));
            }
            _ => {}
        }
        Ok(Some(ClientJsonRpcMessage::Request(request)))
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        item: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(
            serde_json::to_string(&item).map_err(Into::into).and_then(|it| lines::write(&it)),
        )
    }

    /// It may be dropped at any wait, and loses nothing then.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if self.next.is_none() {
                self.next = self.input.recv().await;
            }
            let turn = self.turn.clone().acquire_owned().await.ok()?;
            let line = self.next.take()?;
            match self.read(line, turn) {
                Ok(None) => {}
                Ok(message) => return message,
                Err((id, code, message)) => {
                    let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
                    lines::write(&error.to_string()).ok()?;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
