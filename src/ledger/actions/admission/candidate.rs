//! What the admission checks are told of the key that wants to go ahead.

use std::borrow::Cow;

use crate::ledger::actions::claim_request::ClaimRequest;
use crate::ledger::actions::repeats::{may_claim_again, may_repeat};
use crate::ledger::actions::types::KeyingMatch;
use crate::ledger::caps::Draw;
use crate::ledger::launches::RequestLaunch;
use crate::ledger::plans::admission::Placing;
use crate::ledger::runs::revalidation::Revalidating;
use crate::model::action::{Action, Scope, Status};
use crate::model::digest::Digest;
use crate::model::ids::{Identity, RunId, Tenant};
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::keys::arguments::Arguments;
use crate::policy::keys::effect::Effect;

/// A key that a run wants to perform.
pub struct Candidate<'a> {
    pub intent: Intent<'a>,
    pub policy: &'a Policy,
    pub run: &'a RunId,
    pub identity: &'a Identity,
    /// The key's own action, if it has one yet.
    pub action: Option<&'a Action>,
    /// What going ahead would add to the caps' totals, or why that cannot be read.
    pub draws: Result<&'a [Draw], &'a Refusal>,
    /// What the run's plan says of the effect.
    pub placing: &'a Placing,
    pub revalidating: Revalidating,
    pub now: Timestamp,
}

/// What the run wants to do with the key.
pub enum Intent<'a> {
    /// Have the gateway send a request.
    Send {
        effect: &'a Effect,
        /// How the route's keying compares with the one that the ledger has recorded.
        keying: &'a KeyingMatch,
        launch: &'a RequestLaunch,
        tenant: Option<&'a Tenant>,
    },
    /// Claim the key, before sending a request or performing the effect itself.
    Claim {
        request: &'a ClaimRequest,
        /// The key under each way to spell it, the claimed one first.
        spellings: &'a [Identity],
        scope: Scope,
        /// Whether the config or the ledger knows of a route for the action's type.
        has_route: bool,
        /// Whether a gateway, and not the agent, is to perform the effect.
        routed: bool,
    },
    /// Call a coding agent's tool, on a claim that was made earlier.
    CallTool {
        input: &'a Arguments,
        /// The input as the Python CONTINUUM hashed it, which finds an imported action with no key.
        python_arguments: &'a str,
        /// The input's words, if the tool has a `similarity`.
        worded: Option<&'a WordedInput>,
    },
}

/// A tool call's input, as it is compared with the run's earlier calls.
pub struct WordedInput {
    /// A salted digest of the whole input.
    pub request: Digest,
    /// Short salted digests of its words.
    pub words: Vec<u8>,
    /// The share of words in common from which two calls are alike.
    pub percent: u8,
}

impl<'a> Candidate<'a> {
    /// Whether an action under this key keeps the candidate from going ahead: it is completed or
    /// in doubt, and the config does not mean the key to be repeated.
    pub fn is_blocked_by(&self, action: &Action) -> bool {
        if action.status.is_dormant() {
            return false;
        }
        match self.intent {
            Intent::Send { effect, .. } => !may_repeat(&effect.route, action, self.now),
            Intent::Claim { .. } | Intent::CallTool { .. } => {
                !may_claim_again(self.policy, action, self.now)
            }
        }
    }

    /// Returns the identity with its key as it was given, even if the ledger conceals it. The gate's
    /// key stays concealed, but its call has a route, which checks the key again.
    pub fn identity_in_clear(&self) -> Cow<'a, Identity> {
        let key = match self.intent {
            Intent::Send { effect, .. } if self.identity.key.is_concealed() => &effect.key,
            Intent::Claim { request, .. } if self.identity.key.is_concealed() => &request.key,
            _ => return Cow::Borrowed(self.identity),
        };
        Cow::Owned(Identity { key: key.clone(), ..self.identity.clone() })
    }

    /// Returns the key's action if its claim is still open, as it is until an outcome is known.
    pub fn open_action(&self) -> Option<&'a Action> {
        self.action.filter(|action| matches!(action.status, Status::Started | Status::Unknown))
    }
}
