//! Approvals: a risky request is held until enough operators approve it, or one rejects it.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::digest::Digest;
use super::ids::{ActionId, AgentName, ApprovalId, CapName, Identity, OperatorName, Role, RunId};
use super::time::Timestamp;

/// How dangerous a request is. `[approvals]` says who must approve each level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Risk {
    Low,
    Medium,
    High,
    Critical,
}

/// Where an approval stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalStatus {
    /// At least one role has no approver yet.
    Pending,
    /// Every role has an approver, so the request is sent when it is next tried.
    Approved,
    /// An operator rejected the request.
    Rejected,
}

/// A request for approval: the payload of `REQUEST_HELD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The id by which operators approve or reject the request.
    pub approval_id: ApprovalId,
    /// The action that the request would perform.
    pub action_id: ActionId,
    /// The action's tenant, type and key.
    #[serde(flatten)]
    pub identity: Identity,
    /// The route that matched the request, as text.
    pub rule: String,
    /// The risk that the route gave the request.
    pub risk: Risk,
    /// The roles that must approve. Each must be filled by a different person.
    pub roles: Vec<Role>,
    /// A salted digest of the action, the whole request and its account. The approval holds only
    /// for a request with the same digest.
    pub request: Digest,
    /// A salted digest of the [`Preview`], which is stored outside the log.
    pub preview: Digest,
    /// When the approval lapses, whether or not it has been given.
    pub expires_at: Timestamp,
    /// Whether this takes the place of the pending approval of any other request for the same action.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces: bool,
    /// The caps that the request would exceed, if that is why it is held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub over_caps: Vec<CapName>,
    /// The agent towards whose share of `limits.approvals` this counts, if it shares the limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_for: Option<AgentName>,
}

impl ApprovalRequest {
    /// Returns words such as `the cap 'count' and the cap 'spend'`, if the request would exceed any.
    pub fn exceeded_caps(&self) -> Option<String> {
        let caps: Vec<_> = self.over_caps.iter().map(|cap| format!("the cap '{cap}'")).collect();
        (!caps.is_empty()).then(|| caps.join(" and "))
    }
}

/// One operator's approval of a held request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// Who approved.
    pub operator: OperatorName,
    /// The required roles that the operator has. The vote fills only one of them.
    pub roles: Vec<Role>,
    /// A salted digest of the operator's token and the approval's id. A gateway counts the vote
    /// only if the token in its own config gives the same digest.
    pub proof: Digest,
    /// The operator's note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// One operator's rejection of a held request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// Who rejected the request.
    pub operator: OperatorName,
    /// The operator's note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The row for a held request. The row exists until the request is sent or its approval expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub asked: ApprovalRequest,
    pub run_id: RunId,
    pub agent: Option<AgentName>,
    pub requested_at: Timestamp,
    /// The place of the `REQUEST_HELD` event among all events of the store.
    pub position: u64,
    pub votes: Vec<Vote>,
    pub rejection: Option<Rejection>,
}

impl Approval {
    /// Returns each required role, with the vote that fills it if there is one.
    pub fn role_assignments(&self) -> Vec<(&Role, Option<&Vote>)> {
        let votes = assign_votes(&self.asked.roles, &self.votes).into_iter();
        self.asked.roles.iter().zip(votes.map(|voter| self.votes.get(voter?))).collect()
    }

    pub fn status(&self) -> ApprovalStatus {
        if self.rejection.is_some() {
            ApprovalStatus::Rejected
        } else if self.role_assignments().iter().all(|(_, vote)| vote.is_some()) {
            ApprovalStatus::Approved
        } else {
            ApprovalStatus::Pending
        }
    }
}

fn assign_votes(roles: &[Role], votes: &[Vote]) -> Vec<Option<usize>> {
    let voters: Vec<_> = votes.iter().map(|vote| vote.roles.as_slice()).collect();
    assign_roles(roles, &voters)
}

/// Returns those of `roles` that no vote fills.
pub fn unfilled(roles: &[Role], votes: &[Vote]) -> Vec<Role> {
    let assigned = roles.iter().zip(assign_votes(roles, votes));
    assigned.filter(|(_, voter)| voter.is_none()).map(|(role, _)| role.clone()).collect()
}

/// Writes roles with commas between them.
pub fn listed(roles: &[Role]) -> String {
    roles.iter().map(Role::as_str).collect::<Vec<_>>().join(", ")
}

/// Assigns people to as many of `roles` as possible, with each person in at most one role. Each item
/// of `people` lists one person's roles. Returns, for each role, the index of the person who fills it.
///
/// For example, `lead` and `finance` are needed, and Ada, who has both, approves first as `lead`.
/// When Bob, who is only a `lead`, approves too, Ada moves to `finance`.
pub fn assign_roles(roles: &[Role], people: &[&[Role]]) -> Vec<Option<usize>> {
    let mut matching = RoleMatching { roles, people, filled_by: vec![None; roles.len()] };
    for person in 0..people.len() {
        matching.assign(person, &mut vec![false; roles.len()]);
    }
    matching.filled_by
}

/// A bipartite matching of people to roles, which grows by augmenting paths.
struct RoleMatching<'a> {
    roles: &'a [Role],
    people: &'a [&'a [Role]],
    /// For each role, the index of the person who fills it so far.
    filled_by: Vec<Option<usize>>,
}

impl RoleMatching<'_> {
    /// Finds a role for `person`, moving others aside if they can fill another. Returns whether it
    /// found one. `visited` marks the roles that this search has already tried.
    fn assign(&mut self, person: usize, visited: &mut [bool]) -> bool {
        for role in 0..self.roles.len() {
            if visited[role] || !self.people[person].contains(&self.roles[role]) {
                continue;
            }
            visited[role] = true;
            if self.filled_by[role].is_none_or(|holder| self.assign(holder, visited)) {
                self.filled_by[role] = Some(person);
                return true;
            }
        }
        false
    }
}

/// What a dispatch records of the approval that it used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsedApproval {
    /// The approval that was used.
    pub approval_id: ApprovalId,
    /// The digest of the request that was approved.
    pub request: Digest,
    /// When the approval lapses.
    pub expires_at: Timestamp,
    /// The operators who approved.
    pub approved_by: Vec<OperatorName>,
}

/// What approvers are shown of a request, with its secrets masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub method: String,
    /// The request's URL, without its query.
    pub url: String,
    /// The fields of the body, and those of the query with a `?` before their names. The fields
    /// that set the risk come first.
    pub fields: Vec<PreviewField>,
    /// Notes that tell the approver what is not shown, such as how many values were masked.
    pub omissions: Vec<String>,
}

/// One field of a request, as an approver sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewField {
    pub name: String,
    pub value: String,
}
