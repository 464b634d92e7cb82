//! Asks an MCP server for its tools, for `continuum suggest`. No tool is ever called.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::process::{MAX_LINE_BYTES, ServerProcess};
use crate::model::limits::Limits;
use crate::policy::rules::matching::Destination;
use crate::protocol::mcp::reply::Reply;
use crate::protocol::mcp::{METHOD_HEADER, SESSION_HEADER, VERSION_HEADER, VERSION_KEY};
use crate::protocol::response::UpstreamResponse;
use crate::surfaces::api::lines::InputLine;
use crate::upstream::{SendError, Unreachable, Upstreams, full_body};

/// The last revision that begins with `initialize`, and the first that does not.
const HANDSHAKE_VERSION: &str = "2025-11-25";
const STATELESS_VERSION: &str = "2026-07-28";
/// A server that a package manager must first download can take this long to answer.
const MAX_WAIT: Duration = Duration::from_secs(120);
const MAX_PAGES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("the server was not reached: {0}")]
    Unreachable(Unreachable),
    #[error("the server ended, or closed the connection, without answering")]
    Ended,
    #[error("the server did not list its tools within {MAX_WAIT:?}")]
    TimedOut,
    #[error(
        "the server answered {0}, and not in MCP; check the URL, and give any credentials with --header"
    )]
    Status(StatusCode),
    #[error("the server would not list its tools: {0}")]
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
    pub async fn tools(&mut self) -> Result<Vec<Value>, ListingError> {
        timeout(MAX_WAIT, self.list()).await.map_err(|_| ListingError::TimedOut)?
    }

    async fn list(&mut self) -> Result<Vec<Value>, ListingError> {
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
        Err(ListingError::Endless)
    }

    /// Shakes hands, if the server's revision does. Returns the parameters that each request needs.
    async fn begin(&mut self) -> Result<Value, ListingError> {
        let client = json!({"name": "continuum", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client});
        match self.ask(0, "initialize", &hello).await {
            Ok(result) => {
                self.set_header(
                    VERSION_HEADER,
                    result["protocolVersion"].as_str().unwrap_or_default(),
                );
                self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))
                    .await?;
                Ok(json!({}))
            }
            Err(ListingError::Refused(_)) => {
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
    ) -> Result<Value, ListingError> {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": parameters});
        let reply = self.send(&request).await?.ok_or(ListingError::Ended)?;
        reply.into_result().map_err(ListingError::Refused)
    }

    /// Sends a message, and returns its answer if it is a request.
    async fn send(&mut self, message: &Value) -> Result<Option<Reply>, ListingError> {
        let is_request = !message["id"].is_null();
        let (upstreams, destination, target, headers) = match self {
            Self::Http { upstreams, destination, target, headers } => {
                (upstreams, destination, target, headers)
            }
            Self::Stdio(process) => {
                process.write(message.to_string().into());
                while is_request && let Some(InputLine::Message(line)) = process.next_line().await {
                    if let Some(reply) = Reply::parse(&line) {
                        return Ok(Some(reply));
                    }
                }
                return Ok(None);
            }
        };
        let body = message.to_string();
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::new(full_body(body));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = target.clone();
        *request.headers_mut() = headers.clone();
        let (head, mut unread) = match upstreams.forward(destination, request).await {
            Ok(response) => response.into_parts(),
            Err(SendError::NotSent(why)) => return Err(ListingError::Unreachable(why)),
            Err(SendError::MaybeSent(_)) => return Err(ListingError::Ended),
        };
        if let Some(session) = head.headers.get(SESSION_HEADER) {
            headers.insert(SESSION_HEADER, session.clone());
        }
        // A server need not end its stream after the answer, so each frame could be the last.
        let mut body = Vec::new();
        while is_request && body.len() <= MAX_LINE_BYTES {
            let Some(Ok(frame)) = unread.frame().await else {
                return Err(ListingError::Status(head.status));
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
