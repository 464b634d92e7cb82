//! The approvals that are open, as people read them.

use serde::Serialize;

use crate::ledger::operator::approval::ExpireApprovals;
use crate::ledger::rows::ApprovalRow;
use crate::ledger::{MAX_ACTIONS_PER_COMMAND, StoreResult};
use crate::model::approval::{Approval, ApprovalStatus, Preview, Rejection, Risk};
use crate::model::digest::Digest;
use crate::model::ids::{
    ActionId, ActionType, AgentName, ApprovalId, Key, OperatorName, Role, RunId, Tenant,
};
use crate::model::time::Timestamp;
use crate::store::{AccessError, Snapshot, Store};

fn all(snapshot: &Snapshot) -> StoreResult<Vec<Approval>> {
    snapshot.list::<ApprovalRow>().collect()
}

/// Those that are neither used nor expired, oldest first.
pub fn open(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Vec<Approval>> {
    let mut open = all(snapshot)?;
    open.retain(|it| {
        snapshot.now() <= it.asked.expires_at
            && tenant.is_none_or(|own| *own == it.asked.identity.tenant)
    });
    open.sort_by_key(|it| it.position);
    Ok(open)
}

/// `None` once it is erased, or if it is not the one that the log names.
pub fn preview(snapshot: &Snapshot, approval: &Approval) -> StoreResult<Option<Preview>> {
    let stored = snapshot.previews(&approval.asked.approval_id.to_string()).next().transpose()?;
    let stored = stored
        .filter(|(_, bytes)| snapshot.salt().conceal(Digest::of(bytes)) == approval.asked.preview);
    Ok(stored.and_then(|(_, bytes)| serde_json::from_slice(&bytes).ok()))
}

/// Erases the expired ones, with what was kept of their requests.
pub async fn expire(store: &Store) -> Result<(), AccessError> {
    let expired = |it: &Snapshot| {
        let expired =
            all(it)?.into_iter().map(|it| it.asked).filter(|asked| asked.expires_at < it.now());
        Ok(Vec::from_iter(expired.map(|asked| asked.approval_id)))
    };
    for part in store.read(expired).await?.chunks(MAX_ACTIONS_PER_COMMAND) {
        store.run(ExpireApprovals(part.into())).await?;
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Listed {
    approval_id: ApprovalId,
    status: ApprovalStatus,
    risk: Risk,
    action_id: ActionId,
    action_type: ActionType,
    key: Key,
    tenant: Tenant,
    run_id: RunId,
    agent: Option<AgentName>,
    rule: String,
    roles: Vec<Seat>,
    rejection: Option<Rejection>,
    requested_at: Timestamp,
    expires_at: Timestamp,
    request: Option<Preview>,
}

#[derive(Serialize)]
struct Seat {
    role: Role,
    approved_by: Option<OperatorName>,
}

impl Listed {
    pub fn new(approval: Approval, request: Option<Preview>) -> Self {
        let seats = approval.seats().into_iter();
        let roles = seats
            .map(|(role, vote)| Seat {
                role: role.clone(),
                approved_by: vote.map(|it| it.operator.clone()),
            })
            .collect();
        let (status, Approval { asked, run_id, agent, requested_at, rejection, .. }) =
            (approval.status(), approval);
        Self {
            approval_id: asked.approval_id,
            status,
            risk: asked.risk,
            action_id: asked.action_id,
            action_type: asked.identity.action_type,
            key: asked.identity.key,
            tenant: asked.identity.tenant,
            run_id,
            agent,
            rule: asked.rule,
            roles,
            rejection,
            requested_at,
            expires_at: asked.expires_at,
            request,
        }
    }
}
