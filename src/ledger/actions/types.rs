//! The store remembers how each type is keyed, since keying it anew would repeat its effects.

use std::collections::BTreeMap;

use crate::ledger::{Command, Draft, StoreResult, View};
use crate::model::action::{Keying, Scope};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionType, RunId};
use crate::model::time::Timestamp;
use crate::policy::Policy;

/// How a config's keying of a type stands with the store's.
pub enum KeyingMatch {
    Recorded,
    /// New, or changed with no key at stake.
    Free,
    Conflict(Keying),
}

pub fn standing(
    action_type: &ActionType,
    wanted: &Keying,
    view: &dyn View,
) -> StoreResult<KeyingMatch> {
    Ok(match view.action_type(action_type)? {
        Some(record) if record.keying == *wanted => KeyingMatch::Recorded,
        Some(record)
            if record.has_actions
                && (record.keying != Keying::UNROUTED || wanted.scope != Scope::Global) =>
        {
            KeyingMatch::Conflict(record.keying)
        }
        _ => KeyingMatch::Free,
    })
}

/// The scope of a type, if the config or the store has a route for it.
pub fn routed_scope(
    action_type: &ActionType,
    policy: &Policy,
    view: &dyn View,
) -> StoreResult<Option<Scope>> {
    Ok(match policy.types.get(action_type) {
        Some(wanted) => Some(match standing(action_type, wanted, view)? {
            KeyingMatch::Conflict(stored) => stored.scope,
            KeyingMatch::Recorded | KeyingMatch::Free => wanted.scope,
        }),
        None => view
            .action_type(action_type)?
            .filter(|it| it.keying.is_routed())
            .map(|it| it.keying.scope),
    })
}

/// Has the store remember how a claim keys its type, if that is news. A claim `is_hidden` if no
/// route that was added later could find it.
pub fn note(
    action_type: &ActionType,
    is_hidden: bool,
    policy: &Policy,
    view: &dyn View,
    draft: &mut Draft,
) -> StoreResult<()> {
    let news = match (policy.types.get(action_type), view.action_type(action_type)?, is_hidden) {
        (Some(wanted), ..) => {
            matches!(standing(action_type, wanted, view)?, KeyingMatch::Free).then_some(wanted)
        }
        (None, Some(record), _) if record.keying != Keying::UNROUTED => None,
        (None, _, true) => Some(const { &Keying::HIDDEN }),
        (None, record, false) => record.is_none().then_some(const { &Keying::UNROUTED }),
    };
    news.into_iter().for_each(|keying| declare(action_type, keying, Origin::Deterministic, draft));
    Ok(())
}

pub fn declare(action_type: &ActionType, keying: &Keying, origin: Origin, draft: &mut Draft) {
    draft.log(
        &RunId::system(),
        origin,
        Fact::TypeDeclared { action_type: action_type.clone(), keying: keying.clone() },
    );
}

#[derive(Debug, serde::Serialize)]
pub struct Rekeying {
    pub action_type: ActionType,
    pub stored: Keying,
    pub configured: Keying,
}

/// The types that have actions and that `types` would key differently.
pub fn rekeyings(
    types: &BTreeMap<ActionType, Keying>,
    view: &dyn View,
) -> StoreResult<Vec<Rekeying>> {
    let mut found = Vec::new();
    for (action_type, configured) in types {
        if let KeyingMatch::Conflict(stored) = standing(action_type, configured, view)? {
            found.push(Rekeying {
                action_type: action_type.clone(),
                stored,
                configured: configured.clone(),
            });
        }
    }
    Ok(found)
}

/// Records a config's types. If it rekeys any, nothing is recorded unless a person accepts that.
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
                match standing(action_type, keying, view)? {
                    KeyingMatch::Recorded => {}
                    KeyingMatch::Free => declare(action_type, keying, Origin::Deterministic, draft),
                    KeyingMatch::Conflict(_) => declare(action_type, keying, Origin::Human, draft),
                }
            }
        }
        Ok(rekeyings)
    }
}
