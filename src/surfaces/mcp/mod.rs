//! The MCP server that `continuum mcp` runs. It offers the agent's calls as tools, over stdio.
//!
//! The rmcp crate speaks the protocol. The call `resume` is the tool `continuum_resume`, and so on.

mod batch;
mod transport;
pub mod wrapper;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, RequestMetaObject, ServerCapabilities, ServerConfig,
    Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::task::JoinError;

use self::transport::{CallExtras, StdioTransport};
use super::api::call_target::CallTarget;
use crate::model::refusal::Refusal;
use crate::model::text::clipped;
use crate::ops::agent::calls::{CallMethod, Params, TOOLS};
use crate::policy::access::agents::Token;
use crate::policy::access::call_permissions::{CallAccess, McpPermissions};

const TOOL_PREFIX: &str = "continuum_";
/// The text that a client gives its model, to say how the tools are meant to be used.
const INSTRUCTIONS: &str = "continuum keeps a ledger of your work, so that nothing is repeated after an \
    interruption. Call continuum_resume first. Before any side effect call continuum_intercept_action, and \
    perform it only if `proceed` is true. Record progress as you go.";

/// Why the server stopped before its input ended.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error(transparent)]
    Handshake(Box<ServerInitializeError>),
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

/// An MCP server for the one client that started this process.
pub struct McpServer {
    pub target: CallTarget,
    /// Decides which clients may make which calls.
    pub clearance: McpPermissions,
}

impl McpServer {
    /// Serves the client until stdin ends.
    pub async fn run(self) -> Result<(), McpError> {
        let running = match self.serve(StdioTransport::open()).await {
            Ok(running) => running,
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            Err(error) => return Err(McpError::Handshake(Box::new(error))),
        };
        running.waiting().await?;
        Ok(())
    }

    /// Returns the calls that are offered as tools. In slim mode, those are only the ones that read.
    fn offered(&self) -> impl Iterator<Item = &'static CallMethod> {
        TOOLS.iter().filter(|method| !self.clearance.is_slim || method.access == CallAccess::Reads)
    }

    /// Checks that the client may make this call, makes it, and returns the JSON of its result.
    async fn call(
        &self,
        method: &'static CallMethod,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, Refusal> {
        let extras = context.extensions.get::<CallExtras>();
        let client_name = context.client_info().map(|client| client.name).unwrap_or_default();
        let token = auth_token(&context.meta).or(extras.and_then(|extras| extras.session_token));
        self.clearance.check(method.access, &clipped(&client_name, 128), token)?;
        let arguments = extras.map_or("", |extras| &extras.raw_arguments);
        self.target.call(method, Params::parse(arguments.as_bytes())?).await
    }
}

/// Returns the token in a request's `_meta.authToken`.
fn auth_token(meta: &RequestMetaObject) -> Option<Token> {
    Token::of(meta.get("authToken")?.as_str()?.as_bytes())
}

/// Describes one call as an MCP tool.
fn tool(method: &CallMethod) -> Tool {
    let (description, schema) = method.params_schema();
    let hints = ToolAnnotations::new()
        .read_only(method.access == CallAccess::Reads)
        .destructive(false)
        .open_world(false);
    Tool::new(
        format!("{TOOL_PREFIX}{}", method.name),
        description,
        schema.as_object().cloned().unwrap_or_default(),
    )
    .with_annotations(hints)
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("continuum", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offered().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let method = self
            .offered()
            .find(|method| request.name.strip_prefix(TOOL_PREFIX) == Some(method.name));
        let method = method.ok_or_else(|| {
            ErrorData::invalid_params(
                format!("Unknown tool: {}", clipped(&request.name, 128)),
                None,
            )
        })?;
        Ok(CallToolResponse::from(match self.call(method, &context).await {
            Ok(json) => CallToolResult::success(vec![ContentBlock::text(json)]),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.message())]),
        }))
    }
}
