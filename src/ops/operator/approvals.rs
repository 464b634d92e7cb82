//! Lists open approvals for people to read, and removes expired ones.

use serde::Serialize;

use crate::ledger::operator::approval::{ExpireApprovals, has_expired};
use crate::ledger::rows::{ApprovalRow, HaltRow};
use crate::ledger::{MAX_ACTIONS_PER_COMMAND, StoreResult};
use crate::model::approval::{Approval, ApprovalStatus, Preview, Rejection, Risk};
use crate::model::digest::Digest;
use crate::model::halt::{HaltKind, HaltTarget};
use crate::model::ids::{
    ActionId, ActionType, AgentName, ApprovalId, CapName, Key, OperatorName, Role, RunId, Tenant,
};
use crate::model::time::Timestamp;
use crate::store::{AccessError, Snapshot, Store};

fn all(snapshot: &Snapshot) -> StoreResult<Vec<Approval>> {
    snapshot.list::<ApprovalRow>().collect()
}

/// Returns the approvals that are neither used nor expired, oldest first. `tenant` narrows them to
/// one.
pub fn open(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Vec<Approval>> {
    let mut open = all(snapshot)?;
    open.retain(|approval| {
        snapshot.now() <= approval.asked.expires_at
            && tenant.is_none_or(|tenant| *tenant == approval.asked.identity.tenant)
    });
    open.sort_by_key(|approval| approval.position);
    Ok(open)
}

/// Returns what approvers are shown of the held request. Returns `None` if the preview has been
/// erased, or if it does not match the digest in the log, so that nobody approves a preview that
/// was altered.
pub fn preview(snapshot: &Snapshot, approval: &Approval) -> StoreResult<Option<Preview>> {
    let stored = snapshot.previews(&approval.asked.approval_id.to_string()).next().transpose()?;
    let stored = stored
        .filter(|(_, bytes)| snapshot.salt().conceal(Digest::of(bytes)) == approval.asked.preview);
    Ok(stored.and_then(|(_, bytes)| serde_json::from_slice(&bytes).ok()))
}

/// Deletes the expired approvals, with the previews of their requests.
pub async fn expire(store: &Store) -> Result<(), AccessError> {
    let expired = |snapshot: &Snapshot| {
        let approvals = all(snapshot)?;
        let halts = if approvals.is_empty() {
            Vec::new()
        } else {
            snapshot.list::<HaltRow>().collect::<StoreResult<_>>()?
        };
        let is_revoked = |target: &HaltTarget| {
            Ok(halts
                .iter()
                .any(|halt| halt.kind == HaltKind::Revoked && halt.order.target == *target))
        };
        let mut ids = Vec::new();
        for approval in approvals {
            if has_expired(&approval, snapshot.now(), is_revoked)? {
                ids.push(approval.asked.approval_id);
            }
        }
        Ok(ids)
    };
    for part in store.read(expired).await?.chunks(MAX_ACTIONS_PER_COMMAND) {
        store.run(ExpireApprovals(part.into())).await?;
    }
    Ok(())
}

/// An approval as it is shown in JSON output.
#[derive(Serialize)]
pub struct ApprovalJson {
    approval_id: ApprovalId,
    status: ApprovalStatus,
    risk: Risk,
    over_caps: Vec<CapName>,
    action_id: ActionId,
    action_type: ActionType,
    key: Key,
    tenant: Tenant,
    run_id: RunId,
    agent: Option<AgentName>,
    rule: String,
    roles: Vec<ListedRole>,
    rejection: Option<Rejection>,
    requested_at: Timestamp,
    expires_at: Timestamp,
    request: Option<Preview>,
}

/// A role that an approval needs, and the operator who fills it so far.
#[derive(Serialize)]
struct ListedRole {
    role: Role,
    approved_by: Option<OperatorName>,
}

impl ApprovalJson {
    pub fn new(approval: Approval, request: Option<Preview>) -> Self {
        let seats = approval.role_assignments().into_iter();
        let roles = seats
            .map(|(role, vote)| ListedRole {
                role: role.clone(),
                approved_by: vote.map(|vote| vote.operator.clone()),
            })
            .collect();
        let status = approval.status();
        let Approval { asked, run_id, agent, requested_at, rejection, .. } = approval;
        Self {
            approval_id: asked.approval_id,
            status,
            risk: asked.risk,
            over_caps: asked.over_caps,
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
