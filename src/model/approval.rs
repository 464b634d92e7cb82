//! A request that waits for people, and their decisions on it.

use super::digest::Digest;
use super::ids::{ActionId, AgentName, ApprovalId, Identity, OperatorName, Role, RunId};
use super::time::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Rejected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asking {
    pub approval_id: ApprovalId,
    pub action_id: ActionId,
    #[serde(flatten)]
    pub identity: Identity,
    pub rule: String,
    pub risk: Risk,
    /// Each needs a person of its own.
    pub roles: Vec<Role>,
    /// A salted digest of the action, the whole fingerprint and the account.
    pub request: Digest,
    /// A salted digest of the [`Preview`], which is kept beside the chain.
    pub preview: Digest,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub operator: OperatorName,
    /// Those of the approval's roles that the operator has.
    pub roles: Vec<Role>,
    /// A salted digest of the operator's token with the approval's id. A gateway counts the vote
    /// only if its own config gives the same.
    pub proof: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub operator: OperatorName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The row, from when a request is held until it is sent or its approval expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub asked: Asking,
    pub run_id: RunId,
    pub agent: Option<AgentName>,
    pub requested_at: Timestamp,
    /// Of its first event.
    pub position: u64,
    pub votes: Vec<Vote>,
    pub rejection: Option<Rejection>,
}

impl Approval {
    /// Who fills each role.
    pub fn seats(&self) -> Vec<(&Role, Option<&Vote>)> {
        let voters = Vec::from_iter(self.votes.iter().map(|vote| vote.roles.as_slice()));
        let seated = seat(&self.asked.roles, &voters).into_iter().map(|it| self.votes.get(it?));
        self.asked.roles.iter().zip(seated).collect()
    }

    pub fn status(&self) -> ApprovalStatus {
        match (&self.rejection, self.seats().iter().all(|(_, vote)| vote.is_some())) {
            (Some(_), _) => ApprovalStatus::Rejected,
            (None, true) => ApprovalStatus::Approved,
            (None, false) => ApprovalStatus::Pending,
        }
    }
}

/// Fills as many roles as can be, each with the place of another of `people`. One who has two roles
/// moves over for a later one who has only the first.
pub fn seat(roles: &[Role], people: &[&[Role]]) -> Vec<Option<usize>> {
    fn place(
        person: usize,
        all: (&[Role], &[&[Role]]),
        seats: &mut [Option<usize>],
        tried: &mut [bool],
    ) -> bool {
        (0..seats.len()).any(|at| {
            let is_free = all.1[person].contains(&all.0[at])
                && !std::mem::replace(&mut tried[at], true)
                && seats[at].is_none_or(|other| place(other, all, seats, tried));
            if is_free {
                seats[at] = Some(person);
            }
            is_free
        })
    }
    let mut seats = vec![None; roles.len()];
    for person in 0..people.len() {
        place(person, (roles, people), &mut seats, &mut vec![false; roles.len()]);
    }
    seats
}

/// The approval that a dispatch used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sanction {
    pub approval_id: ApprovalId,
    pub request: Digest,
    pub expires_at: Timestamp,
    pub approved_by: Vec<OperatorName>,
}

/// What approvers are shown of a request, with its secrets masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub method: String,
    /// With no query.
    pub url: String,
    /// The body's, and with a `?` before their names the query's. Those that set the risk come first.
    pub fields: Vec<Field>,
    /// What the approver should know is not shown.
    pub omissions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub value: String,
}
