//! The tools of a coding agent that need a claim.

use std::collections::BTreeMap;
use std::time::Duration;

use super::template::Template;
use crate::model::ids::{ActionType, Name};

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

/// Codex writes `_` for every other sign in a tool's name, and Claude Code does not.
pub fn find<'g>(gates: &'g Gates, tool: &Name) -> Option<&'g Gate> {
    let plain = |name: &Name| name.as_str().replace(|c: char| !c.is_alphanumeric(), "_");
    gates.get(tool).or_else(|| Some(gates.iter().find(|(name, _)| plain(name) == plain(tool))?.1))
}
