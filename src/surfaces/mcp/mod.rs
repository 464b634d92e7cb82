//! The agent's calls as MCP tools, over stdio.

mod transport;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, RequestMetaObject, ServerCapabilities, ServerConfig,
    Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use transport::{Given, Stdio};

use super::api::call_target::CallTarget;
use crate::model::refusal::Refusal;
use crate::model::text::clipped;
use crate::ops::agent::calls::{Method, Params, TOOLS};
use crate::policy::access::agents::Token;
use crate::policy::access::call_permissions::{McpClearance, Reach};

const PREFIX: &str = "continuum_";
const INSTRUCTIONS: &str = "continuum keeps a ledger of your work, so that nothing is repeated after an \
    interruption. Call continuum_resume first. Before any side effect call continuum_intercept_action, and \
    perform it only if `proceed` is true. Record progress as you go.";

pub struct Server {
    pub desk: CallTarget,
    pub clearance: McpClearance,
}

impl Server {
    /// Until stdin ends.
    pub async fn run(self) -> Result<(), String> {
        match self.serve(Stdio::open()).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    fn offered(&self) -> impl Iterator<Item = &'static Method> {
        TOOLS.iter().filter(|method| !self.clearance.is_slim || method.reach == Reach::Reads)
    }

    async fn call(
        &self,
        method: &'static Method,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, Refusal> {
        let given = context.extensions.get::<Given>();
        let client = context.client_info().map(|it| it.name).unwrap_or_default();
        let token = auth_token(&context.meta).or(given.and_then(|it| it.session_token));
        self.clearance.check(method.reach, &clipped(&client, 128), token)?;
        self.desk
            .call(method, Params::parse(given.map_or("", |it| &it.arguments).as_bytes())?)
            .await
    }
}

fn auth_token(meta: &RequestMetaObject) -> Option<Token> {
    Token::of(meta.get("authToken")?.as_str()?.as_bytes())
}

fn tool(method: &Method) -> Tool {
    let (about, schema) = method.params_schema();
    let hints = ToolAnnotations::new()
        .read_only(method.reach == Reach::Reads)
        .destructive(false)
        .open_world(false);
    Tool::new(
        format!("{PREFIX}{}", method.name),
        about,
        schema.as_object().cloned().unwrap_or_default(),
    )
    .with_annotations(hints)
}

impl ServerHandler for Server {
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
        let method =
            self.offered().find(|method| request.name.strip_prefix(PREFIX) == Some(method.name));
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
