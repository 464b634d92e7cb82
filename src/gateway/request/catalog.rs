//! Notes for the catalogue which tools an MCP client is offered, and which it calls.

use std::sync::Arc;

use super::exchange::Exchange;
use crate::ledger::runs::catalog::ListingPage;
use crate::ledger::runs::journal::Note;
use crate::model::catalog::{ListedTool, MAX_LISTED_TOOLS, ToolSource, client_name};
use crate::model::ids::{AgentName, PlainName, RunId};
use crate::policy::rules::matching::RequestHead;
use crate::protocol::mcp::reply::Reply;
use crate::protocol::mcp::{self, ClientMessage};
use crate::watch::judge::masked;

impl Exchange<'_> {
    /// Notes a message that the server has answered: the client's name, or the use of a tool.
    pub fn note_mcp_message(&self, request: &RequestHead, message: &ClientMessage) {
        match message {
            ClientMessage::Session { client: Some(name), .. }
            | ClientMessage::ToolListing { client: Some(name), .. } => {
                if let Some(name) = client_name(name) {
                    self.gateway.mcp_clients.insert(self.session_of(request), name);
                }
            }
            ClientMessage::ToolCall(call) => {
                if let Some(name) = catalog_name(request, &call.name) {
                    self.record.add_to_journal(self.record.run.clone(), Note::ToolUsed(name));
                }
            }
            _ => {}
        }
    }

    /// Notes one page of a server's tools, as the client is about to get it.
    pub fn note_listing(&self, request: &RequestHead, reply: &Reply, is_first: bool) {
        let policy = &self.setup.policy;
        let session = self.session_of(request);
        let Some(client) = self.gateway.mcp_clients.get(&session).or_else(|| client_name(""))
        else {
            return;
        };
        let Some(listed) = reply.tools() else { return };
        let tool = |(name, description): (String, String)| {
            let has_secret =
                policy.secrets().any(|secret| secret.is_copied_in(description.as_bytes()));
            let description = if has_secret { String::new() } else { masked(&description) };
            Some(ListedTool { name: catalog_name(request, &name)?, description })
        };
        let tools = listed.into_iter().filter_map(tool).take(MAX_LISTED_TOOLS).collect();
        let (run, agent, server) = session;
        let configured = agent.as_ref().and_then(|name| policy.agent(name.as_str()));
        let tenant =
            configured.map(|agent| policy.caller(agent).tenant).or(policy.bound_tenant.clone());
        let page =
            ListingPage { source: ToolSource { client, server, agent, tenant }, tools, is_first };
        self.record.add_to_journal(run, Note::Listed(Arc::new(page)));
    }

    fn session_of(&self, request: &RequestHead) -> (Option<RunId>, Option<AgentName>, String) {
        let traffic = &self.record.traffic;
        let server = match mcp::stdio_server(&request.origin.endpoint.host) {
            Some(name) => name.into(),
            None => format!("{}{}", traffic.host, request.path.masked()),
        };
        (self.record.run.clone(), request.agent.clone(), server)
    }
}

/// Returns a name such as `billing/refund`. A tool whose name is not plain stays out of the catalogue.
fn catalog_name(request: &RequestHead, tool: &str) -> Option<PlainName> {
    let host = &request.origin.endpoint.host;
    let server = mcp::stdio_server(host).map_or_else(|| host.without_brackets(), Into::into);
    format!("{server}/{tool}").parse().ok()
}
