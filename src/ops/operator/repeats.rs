//! Lists the requests that are held as possible repeats, and records a person's verdict on one.

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::actions::doubt::current;
use crate::ledger::launches::holds::{RepeatVerdictError, ResolveRepeat};
use crate::ledger::rows::{HeldRepeat, HeldRepeatRow};
use crate::model::action::Status;
use crate::model::approval::Preview;
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, Identity, Key, Nonce, RunId, Tenant};
use crate::model::repeat::{RepeatResolution, RepeatVerdict};
use crate::model::time::Timestamp;
use crate::store::{AccessError, Snapshot, Store};

/// Returns the holds that have not expired, oldest first. `tenant` narrows them to one.
pub fn open(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Vec<HeldRepeat>> {
    let mut open = snapshot.list::<HeldRepeatRow>().collect::<StoreResult<Vec<_>>>()?;
    open.retain(|held| {
        snapshot.now() <= held.repeat.expires_at
            && tenant.is_none_or(|tenant| *tenant == held.repeat.identity.tenant)
    });
    open.sort_by_key(|held| held.held_at);
    Ok(open)
}

/// Returns what a person is shown of the held request, if that is in the store as it was kept.
pub fn preview(snapshot: &Snapshot, held: &HeldRepeat) -> StoreResult<Option<Preview>> {
    let Some(digest) = held.repeat.preview else { return Ok(None) };
    let kept = snapshot.attachment(digest)?;
    let kept = kept.and_then(|bytes| serde_json::from_slice::<(Nonce, Preview)>(&bytes).ok());
    Ok(kept.map(|(_, preview)| preview))
}

/// A held request as it is shown in JSON output.
#[derive(Serialize)]
pub struct RepeatJson {
    pub action_id: ActionId,
    pub action_type: ActionType,
    pub key: Key,
    pub tenant: Tenant,
    pub run_id: RunId,
    pub launch: Option<u64>,
    pub earlier: Option<EarlierJson>,
    /// The fields in which the two requests are known to differ.
    pub differences: Vec<String>,
    pub held_at: Timestamp,
    pub expires_at: Timestamp,
    pub request: Option<Preview>,
}

/// The action that a held request may repeat.
#[derive(Serialize)]
pub struct EarlierJson {
    pub action_id: ActionId,
    pub key: Key,
    pub status: Status,
    pub external_id: Option<String>,
    pub updated_at: Timestamp,
}

impl RepeatJson {
    pub fn new(
        snapshot: &Snapshot,
        HeldRepeat { run_id, held_at, repeat }: HeldRepeat,
        request: Option<Preview>,
    ) -> StoreResult<Self> {
        let earlier =
            current(repeat.earlier, snapshot, snapshot.now())?.map(|action| EarlierJson {
                action_id: action.id,
                key: action.identity.key,
                status: action.status,
                external_id: action.external_id,
                updated_at: action.updated_at,
            });
        Ok(Self {
            action_id: repeat.action_id,
            action_type: repeat.identity.action_type,
            key: repeat.identity.key,
            tenant: repeat.identity.tenant,
            run_id,
            launch: repeat.launch,
            earlier,
            differences: repeat.differences,
            held_at,
            expires_at: repeat.expires_at,
            request,
        })
    }
}

/// Says what a verdict means for the held request, as the rest of a sentence.
pub fn consequence(verdict: RepeatVerdict) -> String {
    match verdict {
        RepeatVerdict::SameAs(earlier) => format!("gets the response of {earlier}"),
        RepeatVerdict::Different => "may be sent".into(),
        RepeatVerdict::AllDifferent => {
            "may be sent, as may the rest of its launch while that runs".into()
        }
    }
}

/// Records a verdict on the newest request that is held for an action, and returns its identity.
/// With `shown`, the verdict counts only for the request that has this digest.
pub fn resolve(
    store: &Store,
    resolution: RepeatResolution,
    shown: Option<Digest>,
) -> Result<Result<Identity, RepeatVerdictError>, AccessError> {
    let mut holds = store.read_blocking(|snapshot| open(snapshot, None))?;
    holds.retain(|held| held.repeat.action_id == resolution.action_id);
    // Two runs can each hold a request for one key.
    holds.sort_by_key(|held| Some(held.repeat.request) == shown);
    let Some(HeldRepeat { run_id, repeat, .. }) = holds.pop() else {
        return Ok(Err(RepeatVerdictError::NotHeld));
    };
    let command =
        ResolveRepeat { run: run_id, request: shown.unwrap_or(repeat.request), resolution };
    Ok(store.run_blocking(command)?.map(|()| repeat.identity))
}
