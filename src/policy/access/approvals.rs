//! Which requests must wait for approval, and which people may give it.

use std::time::Duration;

use super::agents::Token;
use crate::model::approval::{Approval, Risk, assign_roles};
use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::model::ids::{ApprovalId, OperatorName, Role};
use crate::policy::Policy;
use crate::policy::rules::condition::Condition;
use crate::policy::rules::secret::Secret;

/// The role that every operator has.
pub const ANYONE: &str = "any";

/// An `[operators.NAME]` table.
#[derive(Debug)]
pub struct Operator {
    pub name: OperatorName,
    pub roles: Vec<Role>,
    /// The operator's token. An operator has either this or `token_sha256`.
    pub secret: Option<Secret>,
    pub token_sha256: Option<Digest>,
}

impl Operator {
    /// Returns the operator's token, or `None` if this process has not been able to read its
    /// secret.
    pub fn token(&self) -> Option<Token> {
        self.token_sha256
            .map(Token)
            .or_else(|| Token::of(self.secret.as_ref()?.value()?.as_bytes()))
    }

    /// Returns the `wanted` roles that the operator can fill: its listed roles, its own name and
    /// `any`.
    pub fn roles_among(&self, wanted: &[Role]) -> Vec<Role> {
        let has = |role: &&Role| {
            self.roles.contains(role) || [ANYONE, self.name.as_str()].contains(&role.as_str())
        };
        wanted.iter().filter(has).cloned().collect()
    }
}

/// Returns the digest that a vote stores to show that the voter held `token`. Once an operator's
/// token changes, its earlier votes no longer count.
pub fn proof(token: Token, id: ApprovalId, salt: &Salt) -> Digest {
    salt.conceal(PartsHasher::new("vote").add(token.0.0).add(id.0).finish())
}

/// The `[approvals]` table.
#[derive(Debug)]
pub struct Approvals {
    /// The roles that must approve each risk, from low to critical. An empty list needs no
    /// approval.
    pub roles: [Vec<Role>; 4],
    /// How long a client's request is kept open while it waits for approval.
    pub hold: Duration,
    /// How long an approval or a rejection lasts, counted from when approval was requested.
    pub expires: Duration,
    /// The names of more fields to mask in previews, in lower case and without their parents'
    /// names.
    pub mask: Vec<String>,
}

impl Default for Approvals {
    fn default() -> Self {
        const ROLES: [&str; 3] = ["project_lead", "security_reviewer", "release_manager"];
        let first =
            |count: usize| ROLES[..count].iter().filter_map(|role| role.parse().ok()).collect();
        Self {
            roles: [Vec::new(), Vec::new(), first(2), first(3)],
            hold: Duration::from_secs(25),
            expires: Duration::from_secs(24 * 3600),
            mask: Vec::new(),
        }
    }
}

impl Approvals {
    /// Returns the roles that must approve a request with this risk.
    pub fn roles_for(&self, risk: Risk) -> &[Role] {
        &self.roles[risk as usize]
    }
}

/// A route's `risk` and `risk_when`.
#[derive(Debug)]
pub struct RiskRules {
    /// The risk of every request on the route.
    pub risk: Risk,
    /// The conditions that raise a request's risk, each with the risk that it raises it to.
    pub raised: Vec<(Condition, Risk)>,
}

impl RiskRules {
    /// Lists every risk that the route names.
    pub fn possible_risks(&self) -> impl Iterator<Item = Risk> {
        self.raised.iter().map(|(_, risk)| *risk).chain([self.risk])
    }
}

impl Policy {
    /// Finds the operator who has this token. Every token is compared, so that the time taken does
    /// not reveal which one matched.
    pub fn operator(&self, token: Token) -> Option<&Operator> {
        let mut found = None;
        for operator in &self.operators {
            if operator.token().is_some_and(|own| own.matches(token)) {
                found = Some(operator);
            }
        }
        found
    }

    /// Whether the configured operators could fill all of `roles`.
    pub fn can_fill(&self, roles: &[Role]) -> bool {
        are_filled(roles, self.operators.iter())
    }

    /// Whether the operators with these `names` could fill all of `roles`.
    pub fn can_fill_among(&self, roles: &[Role], names: &[OperatorName]) -> bool {
        are_filled(roles, self.operators.iter().filter(|operator| names.contains(&operator.name)))
    }

    /// Whether an approval's votes fill `roles` under the current config. A vote counts only if its
    /// operator is still configured with the same token, and only for the roles that it has now.
    pub fn honours(&self, approval: &Approval, roles: &[Role], salt: &Salt) -> bool {
        let has_voted = |operator: &&Operator| {
            let proof =
                operator.token().map(|token| proof(token, approval.asked.approval_id, salt));
            approval
                .votes
                .iter()
                .any(|vote| vote.operator == operator.name && Some(vote.proof) == proof)
        };
        are_filled(roles, self.operators.iter().filter(has_voted))
    }
}

/// Whether each role can be given to a different one of the operators.
fn are_filled<'a>(roles: &[Role], operators: impl Iterator<Item = &'a Operator>) -> bool {
    let roles_of_each: Vec<Vec<Role>> =
        operators.map(|operator| operator.roles_among(roles)).collect();
    let roles_of_each: Vec<&[Role]> = roles_of_each.iter().map(Vec::as_slice).collect();
    assign_roles(roles, &roles_of_each).iter().all(Option::is_some)
}
