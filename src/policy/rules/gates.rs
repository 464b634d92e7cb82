//! Gated tools: the tools of a coding agent that may run only on a claim. A hook enforces this,
//! because such a tool's effect does not pass through the proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ids::{ActionType, Name};
use crate::policy::keys::template::Template;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The gated tools, by name.
pub type GatedTools = BTreeMap<Name, GatedTool>;

/// How the calls of one tool become actions.
#[derive(Debug)]
pub struct GatedTool {
    pub action_type: ActionType,
    /// The template that makes a key from the tool's arguments.
    pub key_template: Template,
    /// If no result of a call is reported within this time, its action's outcome becomes unknown.
    pub timeout: Duration,
    /// From `similarity`: a call is held if it has this percentage of its words in common with an
    /// earlier call in its run.
    pub similarity: Option<u8>,
}

/// Finds a tool's gate however its client spells the name. Claude Code's `mcp__billing__send-invoice`
/// is `mcp__billing__send_invoice` in Codex and `mcp_billing_send-invoice` in Gemini CLI, which also
/// puts `...` in place of the middle of a long name.
pub fn find<'g>(gates: &'g GatedTools, tool: &Name) -> Option<&'g GatedTool> {
    let shortened =
        tool.as_str().split_once("...").map(|(start, end)| (normalised(start), normalised(end)));
    let is_same = |name: &Name| {
        let name = normalised(name.as_str());
        match &shortened {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == normalised(tool.as_str()),
        }
    };
    gates.get(tool).or_else(|| Some(gates.iter().find(|(name, _)| is_same(name))?.1))
}

/// Returns the name's words in lower case, with one `_` between them.
fn normalised(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}
