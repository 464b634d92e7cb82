//! An undo is the request that reverses a completed action. Sending one is an action of its own,
//! whose key names the first action and its attempt.

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::ids::{ActionId, ActionType, BadId, Identity};

/// The type of every undo's action. No agent may claim it.
const UNDO_TYPE: &str = "continuum.undo";

/// An undo with its templates filled. It holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoRequest {
    /// Which of the route's undos this is, from 0.
    pub index: usize,
    pub method: String,
    /// `None` for a tool on a stdio server.
    pub origin: Option<String>,
    /// The path and the query.
    pub target: String,
    /// `Content-Type`, and the headers that were copied from the first request.
    pub headers: Vec<(String, String)>,
    pub tool: Option<String>,
    /// The body, or the tool's arguments as JSON.
    pub body: String,
}

impl std::fmt::Display for UndoRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { method, origin, target, tool, body, .. } = self;
        let start = match tool {
            Some(tool) => format!("call the tool {tool}"),
            None => format!("{method} {}{target}", origin.as_deref().unwrap_or_default()),
        };
        f.write_str(format!("{start} {body}").trim_end())
    }
}

pub fn is_undo_type(action_type: &ActionType) -> bool {
    action_type.as_str() == UNDO_TYPE
}

/// Returns the identity of the action that undoes the latest effect of `original`.
pub fn identity_of_undo(original: &Action) -> Result<Identity, BadId> {
    Ok(Identity {
        tenant: original.identity.tenant.clone(),
        action_type: UNDO_TYPE.parse()?,
        key: format!("{}#{}", original.id, original.attempt).parse()?,
        run: None,
    })
}

/// Returns the action and the attempt that an action undoes, if it is an undo.
pub fn undone_by(undo: &Identity) -> Option<(ActionId, u32)> {
    let key = is_undo_type(&undo.action_type).then_some(undo.key.as_str())?;
    let (id, attempt) = key.split_once('#')?;
    Some((id.parse().ok()?, attempt.parse().ok()?))
}
