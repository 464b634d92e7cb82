//! The tools of a coding agent that need a claim.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::ids::{ActionType, Name};
use crate::policy::keys::template::Template;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// By each tool's name.
pub type Gates = BTreeMap<Name, Gate>;

#[derive(Debug)]
pub struct Gate {
    pub action_type: ActionType,
    pub key_template: Template,
    /// With no word of a call by then, its action is unknown.
    pub timeout: Duration,
}

/// Finds a tool's gate however its client spells the name. Claude Code's `mcp__billing__send-invoice`
/// is `mcp__billing__send_invoice` in Codex and `mcp_billing_send-invoice` in Gemini CLI, which also
/// puts `...` in place of the middle of a long name.
pub fn find<'g>(gates: &'g Gates, tool: &Name) -> Option<&'g Gate> {
    let shortened = tool.as_str().split_once("...").map(|(start, end)| (plain(start), plain(end)));
    let is_same = |name: &Name| {
        let name = plain(name.as_str());
        match &shortened {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == plain(tool.as_str()),
        }
    };
    gates.get(tool).or_else(|| Some(gates.iter().find(|(name, _)| is_same(name))?.1))
}

/// The name's words in lower case, with one `_` between them.
fn plain(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_lowercase()
}
