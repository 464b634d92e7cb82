//! The ledger remembers how each action type makes its keys. If a config changed that unnoticed,
//! every effect that is already done would get a new key, and could be performed again.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Keying, Scope};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionType, RunId};
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// How a config's keying of a type compares with the one in the ledger.
pub enum KeyingMatch {
    /// The two are the same.
    Recorded,
    /// The keying is new, or differs in a way that loses no existing key, and may be recorded.
    Free,
    /// The ledger has actions under this other keying.
    Conflict(Keying),
}

pub fn compare_keying(
    action_type: &ActionType,
    wanted: &Keying,
    view: &dyn View,
) -> StoreResult<KeyingMatch> {
    Ok(match view.action_type(action_type)? {
        Some(record) if record.keying == *wanted => KeyingMatch::Recorded,
        // A global route finds the keys that were claimed before the type had any route.
        Some(record)
            if record.has_actions
                && (record.keying != Keying::UNROUTED
                    || wanted.scope != Scope::Global
                    || wanted.concealed) =>
        {
            KeyingMatch::Conflict(record.keying)
        }
        _ => KeyingMatch::Free,
    })
}

/// Returns how a type's keys are made, if the config or the store has a route for it. The ledger's
/// keying holds until a person accepts a change, since a key is found only as it was stored.
fn keying_in_force<'a>(
    action_type: &ActionType,
    policy: &'a Policy,
    view: &dyn View,
) -> StoreResult<Option<Cow<'a, Keying>>> {
    Ok(match policy.types.get(action_type) {
        Some(wanted) => Some(match compare_keying(action_type, wanted, view)? {
            KeyingMatch::Conflict(stored) => Cow::Owned(stored),
            KeyingMatch::Recorded | KeyingMatch::Free => Cow::Borrowed(wanted),
        }),
        None => view
            .action_type(action_type)?
            .filter(|record| record.keying.is_routed())
            .map(|record| Cow::Owned(record.keying)),
    })
}

/// Returns the scope of a type, if the config or the store has a route for it.
pub fn routed_scope(
    action_type: &ActionType,
    policy: &Policy,
    view: &dyn View,
) -> StoreResult<Option<Scope>> {
    Ok(keying_in_force(action_type, policy, view)?.map(|keying| keying.scope))
}

/// Whether the type's keys are logged as salted digests.
pub fn is_concealed(
    action_type: &ActionType,
    policy: &Policy,
    view: &dyn View,
) -> StoreResult<bool> {
    Ok(keying_in_force(action_type, policy, view)?.is_some_and(|keying| keying.concealed))
}

/// Records the keying of a claim's type, unless the ledger has it already. A claim `is_hidden` if
/// no route that was added later could find its action.
pub fn declare_for_claim(
    action_type: &ActionType,
    is_hidden: bool,
    policy: &Policy,
    view: &dyn View,
    draft: &mut Draft,
) -> StoreResult<()> {
    let news = match (policy.types.get(action_type), view.action_type(action_type)?, is_hidden) {
        (Some(wanted), ..) => {
            matches!(compare_keying(action_type, wanted, view)?, KeyingMatch::Free)
                .then_some(wanted)
        }
        (None, Some(record), _) if record.keying != Keying::UNROUTED => None,
        (None, _, true) => Some(const { &Keying::HIDDEN }),
        (None, record, false) => record.is_none().then_some(const { &Keying::UNROUTED }),
    };
    if let Some(keying) = news {
        declare(action_type, keying, Origin::Deterministic, draft);
    }
    Ok(())
}

/// Logs that the type has this keying from now on.
pub fn declare(action_type: &ActionType, keying: &Keying, origin: Origin, draft: &mut Draft) {
    draft.log(
        &RunId::system(),
        origin,
        Fact::TypeDeclared { action_type: action_type.clone(), keying: keying.clone() },
    );
}

/// A type whose keys a config would make differently from those of its existing actions.
#[derive(Debug, serde::Serialize)]
pub struct Rekeying {
    pub action_type: ActionType,
    pub stored: Keying,
    pub configured: Keying,
}

/// Returns the types that have actions and that `types` would key differently.
pub fn rekeyings(
    types: &BTreeMap<ActionType, Keying>,
    view: &dyn View,
) -> StoreResult<Vec<Rekeying>> {
    let mut found = Vec::new();
    for (action_type, configured) in types {
        if let KeyingMatch::Conflict(stored) = compare_keying(action_type, configured, view)? {
            found.push(Rekeying {
                action_type: action_type.clone(),
                stored,
                configured: configured.clone(),
            });
        }
    }
    Ok(found)
}

/// The command that records a config's types, and returns those that it rekeys. If there are any,
/// nothing is recorded unless a person accepts the changes.
pub struct DeclareTypes {
    pub types: BTreeMap<ActionType, Keying>,
    pub accept_changes: bool,
}

impl Command for DeclareTypes {
    type Outcome = Vec<Rekeying>;

    fn decide(
        &self,
        view: &dyn View,
        _: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Vec<Rekeying>> {
        let rekeyings = rekeyings(&self.types, view)?;
        if rekeyings.is_empty() || self.accept_changes {
            for (action_type, keying) in &self.types {
                match compare_keying(action_type, keying, view)? {
                    KeyingMatch::Recorded => {}
                    KeyingMatch::Free => declare(action_type, keying, Origin::Deterministic, draft),
                    KeyingMatch::Conflict(_) => declare(action_type, keying, Origin::Human, draft),
                }
            }
        }
        Ok(rekeyings)
    }
}
