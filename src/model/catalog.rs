//! What the log keeps of the tools that an MCP server has offered to a client.

use serde::{Deserialize, Serialize};

use super::digest::{Digest, PartsHasher};
use super::ids::{AgentName, PlainName, Tenant};

/// The most tools that are kept of one server.
pub const MAX_LISTED_TOOLS: usize = 500;
/// What stands before a skill's name in the catalogue.
pub const SKILL_PREFIX: &str = "skill:";

/// Returns the catalogue's name for an MCP client that calls itself `given`. The coding agents get the
/// names that `hooks install` has for them, so that their tools are listed with their skills.
pub fn client_name(given: &str) -> Option<PlainName> {
    let name = match given {
        "codex-mcp-client" => "codex".into(),
        _ if given.starts_with("gemini-cli") => "gemini".into(),
        _ => given.trim().replace(' ', "-"),
    };
    name.parse().or_else(|_| "unknown".parse()).ok()
}

/// Who was offered tools, and by which server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolSource {
    /// The name that the MCP client gives itself.
    pub client: PlainName,
    /// A stdio server's name, or else the server's host and masked path.
    pub server: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
}

impl ToolSource {
    pub fn id(&self) -> Digest {
        PartsHasher::new("tools")
            .add(self.client.as_str())
            .add(&self.server)
            .add(self.agent.as_ref().map_or("", AgentName::as_str))
            .add(self.tenant.as_ref().map_or("", Tenant::as_str))
            .finish()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ListedTool {
    /// The server's name and the tool's, as in `billing/refund`.
    pub name: PlainName,
    /// The server's words, masked and cut short. No agent is given them as advice.
    pub description: String,
}

/// The payload of `TOOLS_LISTED`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolListing {
    #[serde(flatten)]
    pub source: ToolSource,
    /// The server's tools from now on. Absent if they are the same as before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<ListedTool>>,
}
