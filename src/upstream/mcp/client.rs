//! A small MCP client. `suggest` lists a server's tools with it, and `undo` calls one.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::process::{MAX_LINE_BYTES, ServerProcess};
use crate::lines::InputLine;
use crate::model::limits::Limits;
use crate::policy::rules::matching::Destination;
use crate::protocol::mcp::reply::Reply;
use crate::protocol::mcp::{METHOD_HEADER, SESSION_HEADER, VERSION_HEADER, VERSION_KEY};
use crate::protocol::response::UpstreamResponse;
use crate::store::{Permit, clock};
use crate::upstream::{BufferedBody, RequestBody, SendError, Unreachable, Upstreams};

/// The last revision that begins with `initialize`, and the first that does not.
const HANDSHAKE_VERSION: &str = "2025-11-25";
const STATELESS_VERSION: &str = "2026-07-28";
/// A server that a package manager must first download can take this long to answer.
const MAX_WAIT: Duration = Duration::from_secs(120);
const MAX_PAGES: usize = 100;
/// The JSON-RPC id of a session's one tool call.
pub const CALL_ID: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the server was not reached: {0}")]
    Unreachable(Unreachable),
    #[error("the server ended, or closed the connection, without answering")]
    Ended,
    #[error("the server did not answer in time")]
    TimedOut,
    #[error("the server answered {0}, and not in MCP; check its URL and the credentials")]
    Status(StatusCode),
    #[error("the server turned the request down: {0}")]
    Refused(Value),
    #[error("the server's list has more than {MAX_PAGES} pages")]
    Endless,
}

/// A server that can be asked.
pub enum Server<'a> {
    Stdio(&'a mut ServerProcess),
    Http { upstreams: &'a Upstreams, destination: &'a Destination, target: Uri, headers: HeaderMap },
}

impl Server<'_> {
    /// Returns the `tools` of every page of `tools/list`.
    pub async fn tools(&mut self) -> Result<Vec<Value>, ClientError> {
        timeout(MAX_WAIT, self.list()).await.map_err(|_| ClientError::TimedOut)?
    }

    /// Shakes hands. Returns the parameters that [`Self::call_tool`] needs.
    pub async fn open_session(&mut self) -> Result<Value, ClientError> {
        timeout(MAX_WAIT, self.begin()).await.map_err(|_| ClientError::TimedOut)?
    }

    /// Calls a tool once, and waits for its answer until the permit's deadline. `arguments` is JSON
    /// text, so that its numbers keep every digit.
    pub async fn call_tool(
        &mut self,
        permit: Permit,
        session: Value,
        name: &str,
        arguments: &str,
    ) -> Result<Reply, ClientError> {
        let meta = session.get("_meta").map(|meta| format!(r#""_meta":{meta},"#));
        if meta.is_some() {
            self.set_header(METHOD_HEADER, "tools/call");
            self.set_header("mcp-name", name);
        }
        let message = format!(
            r#"{{"jsonrpc":"2.0","id":{CALL_ID},"method":"tools/call","params":{{{}"name":{},"arguments":{arguments}}}}}"#,
            meta.unwrap_or_default(),
            json!(name)
        );
        let time_left = clock::now().until(permit.deadline());
        if time_left.is_zero() {
            return Err(ClientError::Unreachable(Unreachable::Timeout));
        }
        let reply = timeout(time_left, self.send(message, true, Some(permit))).await;
        reply.map_err(|_| ClientError::TimedOut)??.ok_or(ClientError::Ended)
    }

    async fn list(&mut self) -> Result<Vec<Value>, ClientError> {
        let mut parameters = self.begin().await?;
        let mut tools = Vec::new();
        for page in 1..=MAX_PAGES {
            let mut result = self.ask(page, "tools/list", &parameters).await?;
            tools.extend(result["tools"].as_array_mut().map(std::mem::take).unwrap_or_default());
            if !result["nextCursor"].is_string() {
                return Ok(tools);
            }
            parameters["cursor"] = result["nextCursor"].take();
        }
        Err(ClientError::Endless)
    }

    /// Shakes hands, if the server's revision does. Returns the parameters that each request needs.
    async fn begin(&mut self) -> Result<Value, ClientError> {
        let client = json!({"name": "continuum", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client});
        match self.ask(0, "initialize", &hello).await {
            Ok(result) => {
                self.set_header(
                    VERSION_HEADER,
                    result["protocolVersion"].as_str().unwrap_or_default(),
                );
                let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
                self.send(ready.to_string(), false, None).await?;
                Ok(json!({}))
            }
            Err(ClientError::Refused(_)) => {
                self.set_header(VERSION_HEADER, STATELESS_VERSION);
                self.set_header(METHOD_HEADER, "tools/list");
                Ok(json!({"_meta": {
                    VERSION_KEY: STATELESS_VERSION,
                    "io.modelcontextprotocol/clientInfo": client,
                    "io.modelcontextprotocol/clientCapabilities": {},
                }}))
            }
            Err(error) => Err(error),
        }
    }

    fn set_header(&mut self, name: &'static str, value: &str) {
        if let (Self::Http { headers, .. }, Ok(value)) = (self, HeaderValue::try_from(value)) {
            headers.insert(name, value);
        }
    }

    async fn ask(
        &mut self,
        id: usize,
        method: &str,
        parameters: &Value,
    ) -> Result<Value, ClientError> {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters});
        let reply = self.send(request.to_string(), true, None).await?.ok_or(ClientError::Ended)?;
        reply.into_result().map_err(ClientError::Refused)
    }

    /// Sends a message, and returns its answer if it is a request.
    async fn send(
        &mut self,
        message: String,
        is_request: bool,
        permit: Option<Permit>,
    ) -> Result<Option<Reply>, ClientError> {
        let (upstreams, destination, target, headers) = match self {
            Self::Http { upstreams, destination, target, headers } => {
                (upstreams, destination, target, headers)
            }
            Self::Stdio(process) => {
                process.write(message.into());
                while is_request && let Some(InputLine::Message(line)) = process.next_line().await {
                    if let Some(reply) = Reply::parse(&line) {
                        return Ok(Some(reply));
                    }
                }
                return Ok(None);
            }
        };
        headers.insert(header::CONTENT_LENGTH, message.len().into());
        let mut request =
            Request::new(BufferedBody { bytes: message.into(), ..Default::default() });
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = target.clone();
        *request.headers_mut() = headers.clone();
        let response = match permit {
            Some(permit) => {
                upstreams
                    .send_guarded(permit, destination, request.map(RequestBody::Buffered))
                    .await
            }
            None => upstreams.forward(destination, request.map(BodyExt::boxed)).await,
        };
        let (head, mut unread) = match response {
            Ok(response) => response.into_parts(),
            Err(SendError::NotSent(why)) => return Err(ClientError::Unreachable(why)),
            Err(SendError::MaybeSent(_)) => return Err(ClientError::Ended),
        };
        if let Some(session) = head.headers.get(SESSION_HEADER) {
            headers.insert(SESSION_HEADER, session.clone());
        }
        // A server need not end its stream after the answer, so each frame could be the last.
        let mut body = Vec::new();
        while is_request && body.len() <= MAX_LINE_BYTES {
            let Some(Ok(frame)) = unread.frame().await else {
                return Err(ClientError::Status(head.status));
            };
            body.extend(frame.into_data().unwrap_or_default());
            let response = UpstreamResponse {
                status: head.status,
                headers: &head.headers,
                body: Some(&body),
                trailers: None,
            };
            if let Some(reply) = Reply::in_response(&response, &Limits::default()) {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }
}
