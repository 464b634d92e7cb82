//! Sends one undo at most once, and settles it from the response.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use super::Undoer;
use super::plan::KeptUndo;
use crate::ledger::StoreError;
use crate::ledger::actions::dispatch::{Attempt, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::operator::undo::DispatchUndo;
use crate::ledger::refusals::evidence;
use crate::model::action::{Action, Cause, Status};
use crate::model::ids::GatewayId;
use crate::policy::outcomes::settlement::SentRequest;
use crate::policy::outcomes::undo::{Undo, UndoConfigError};
use crate::policy::rules::matching::Destination;
use crate::policy::rules::rule::Route;
use crate::protocol::host::{Scheme, WebOrigin};
use crate::protocol::mcp::{self, ClientMessage, ToolCall, ToolInput};
use crate::protocol::operation::Operation;
use crate::protocol::response::UpstreamResponse;
use crate::store::{AccessError, Permit, new_nonce};
use crate::upstream::mcp::client::{CALL_ID, ClientError, Server};
use crate::upstream::mcp::process::ServerProcess;
use crate::upstream::{BufferedBody, RequestBody, SendError};

/// Why an undo is not known to have succeeded.
#[derive(Debug, thiserror::Error)]
pub enum SendFailure {
    /// This is the undo's own action.
    #[error("its undo may have happened")]
    InDoubt(Box<Action>),
    #[error("its undo was not performed: {}", evidence(.0.cause, .0.http_status))]
    NotPerformed(Box<Action>),
    #[error("{0}")]
    Declined(String),
    #[error("its server could not be started: {0}")]
    NotStarted(#[source] std::io::Error),
    #[error(transparent)]
    NoSession(#[from] ClientError),
    #[error(transparent)]
    Config(#[from] UndoConfigError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A response, whose body is `None` if it did not arrive whole.
struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Option<bytes::Bytes>,
}

/// One undo that is being sent.
struct Sending<'a> {
    undoer: &'a Undoer,
    kept: &'a KeptUndo,
    route: &'a Route,
    undo: &'a Undo,
    sender: GatewayId,
}

impl Undoer {
    /// Returns the undo's receipt if it has succeeded.
    pub(super) async fn send(
        &self,
        kept: &KeptUndo,
        sender: GatewayId,
    ) -> Result<Option<String>, SendFailure> {
        let (route, undo) = self.policy.undo_of(&kept.action, &kept.request)?;
        let sending = Sending { undoer: self, kept, route, undo, sender };
        let built =
            undo.url.as_ref().map(|url| self.policy.build_undo(route, undo, url, &kept.request));
        match (built.transpose()?, &undo.tool) {
            (Some((destination, request)), None) => sending.over_http(&destination, request).await,
            (Some((destination, request)), Some(tool)) => {
                let (mut head, ()) = request.into_parts();
                head.headers.insert(
                    header::ACCEPT,
                    HeaderValue::from_static("application/json, text/event-stream"),
                );
                let upstreams = &self.upstreams;
                let server = Server::Http {
                    upstreams,
                    destination: &destination,
                    target: head.uri,
                    headers: head.headers,
                };
                sending.call_tool(server, &destination.origin, tool).await
            }
            (None, tool) => sending.over_stdio(tool.as_deref().unwrap_or_default()).await,
        }
    }
}

impl Sending<'_> {
    async fn over_http(
        &self,
        destination: &Destination,
        mut request: Request<()>,
    ) -> Result<Option<String>, SendFailure> {
        let Undoer { upstreams, policy, .. } = self.undoer;
        let bytes = bytes::Bytes::from(self.kept.request.body.clone());
        request.headers_mut().insert(header::CONTENT_LENGTH, bytes.len().into());
        let body = RequestBody::Buffered(BufferedBody { bytes, trailers: HeaderMap::new() });
        let permit = self.dispatch().await?;
        let attempt = permit.attempt().clone();
        let answer = match upstreams.send_guarded(permit, destination, request.map(|()| body)).await
        {
            Ok(response) => {
                let (head, body) = response.into_parts();
                let body = Limited::new(body, policy.limits.stored_response).collect().await;
                Ok(Answer {
                    status: head.status,
                    headers: head.headers,
                    body: body.ok().map(|body| body.to_bytes()),
                })
            }
            Err(SendError::NotSent(_)) => Err(Cause::Unsent),
            Err(SendError::MaybeSent(cause)) => Err(cause),
        };
        self.settle(attempt, &destination.origin, None, answer).await
    }

    async fn over_stdio(&self, tool: &str) -> Result<Option<String>, SendFailure> {
        let host = self.route.rule.stdio_server().and_then(mcp::stdio_host);
        let (host, (program, arguments)) =
            host.zip(self.undo.command.split_first()).ok_or(UndoConfigError::Gone)?;
        let mut command = std::process::Command::new(program);
        command.args(arguments).current_dir(&self.undoer.directory);
        // The server is the agent's, and gets none of the gateway's secrets.
        for name in self.undoer.policy.secret_variables() {
            command.env_remove(name);
        }
        let mut process = ServerProcess::start(&mut command).map_err(SendFailure::NotStarted)?;
        let origin = WebOrigin::new(Scheme::Http, host, None);
        let result = self.call_tool(Server::Stdio(&mut process), &origin, tool).await;
        drop(process.stop(drop).await);
        result
    }

    /// Shakes hands before the dispatch, so that a server which is down leaves nothing in doubt.
    async fn call_tool(
        &self,
        mut server: Server<'_>,
        origin: &WebOrigin,
        tool: &str,
    ) -> Result<Option<String>, SendFailure> {
        let session = server.open_session().await?;
        let permit = self.dispatch().await?;
        let attempt = permit.attempt().clone();
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let answer = match server.call_tool(permit, session, tool, &self.kept.request.body).await {
            Ok(reply) => {
                Ok(Answer { status: StatusCode::OK, headers, body: Some(reply.to_json().into()) })
            }
            Err(ClientError::Status(status)) => Ok(Answer { status, headers, body: None }),
            Err(ClientError::Unreachable(_)) => Err(Cause::Unsent),
            Err(ClientError::TimedOut) => Err(Cause::Timeout),
            Err(_) => Err(Cause::ConnectionLost),
        };
        let call = ToolCall {
            id: Value::from(CALL_ID),
            name: tool.into(),
            wants_result_type: false,
            input: ToolInput::Absent,
        };
        let operation = Arc::new(Operation::Mcp(ClientMessage::ToolCall(call)));
        self.settle(attempt, origin, Some(&operation), answer).await
    }

    async fn dispatch(&self) -> Result<Permit, SendFailure> {
        let command = DispatchUndo {
            id: new_nonce()?,
            original: self.kept.action.id,
            request: self.kept.digest,
            sender: self.sender,
            timeout: self.route.timeout,
            settle_time: self.route.settle_time,
        };
        match self.undoer.store.dispatch(command).await? {
            DispatchOutcome::Send(permit) => Ok(permit),
            DispatchOutcome::Refuse(refusal) => Err(SendFailure::Declined(refusal.message())),
            _ => Err(StoreError::Internal.into()),
        }
    }

    async fn settle(
        &self,
        attempt: Attempt,
        origin: &WebOrigin,
        operation: Option<&Arc<Operation>>,
        answer: Result<Answer, Cause>,
    ) -> Result<Option<String>, SendFailure> {
        let Undoer { policy, store, .. } = self.undoer;
        let id = attempt.subject.action_id;
        let settlement = match answer {
            Err(cause) => Settle::unanswered(attempt, cause),
            Ok(Answer { status, headers, body }) => {
                let method: &Method = &self.undo.method;
                let path = &self.kept.request.target;
                let is_aws = self.route.egress.is_aws(&self.route.rule);
                let sent = SentRequest {
                    method,
                    origin,
                    path,
                    agent: None,
                    is_grpc: false,
                    is_aws,
                    operation,
                };
                let response = UpstreamResponse {
                    status,
                    headers: &headers,
                    body: body.as_deref(),
                    trailers: None,
                };
                let (outcome, external_id) = policy.settle_undo(self.undo, &sent, &response);
                Settle {
                    outcome,
                    http_status: Some(status.as_u16()),
                    external_id,
                    ..Settle::unanswered(attempt, Cause::Response)
                }
            }
        };
        store.settle(settlement).await;
        let action =
            store.read(move |snapshot| snapshot.action(id)).await?.ok_or(StoreError::Internal)?;
        match action.status {
            Status::Completed => Ok(action.external_id),
            Status::InFlight | Status::Unknown => Err(SendFailure::InDoubt(Box::new(action))),
            _ => Err(SendFailure::NotPerformed(Box::new(action))),
        }
    }
}
