//! Which requests wait for people, and who those people are.

use std::time::Duration;

use super::agents::Token;
use crate::model::approval::{Approval, Risk, seat};
use crate::model::digest::{Digest, Parts, Salt};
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
    /// It has this, or else the digest.
    pub secret: Option<Secret>,
    pub token_sha256: Option<Digest>,
}

impl Operator {
    /// `None` if its secret cannot be read here.
    pub fn token(&self) -> Option<Token> {
        self.token_sha256
            .map(Token)
            .or_else(|| Token::of(self.secret.as_ref()?.value()?.as_bytes()))
    }

    /// Its own name counts as one of its roles.
    pub fn roles_among(&self, wanted: &[Role]) -> Vec<Role> {
        let has = |role: &&Role| {
            self.roles.contains(role) || [ANYONE, self.name.as_str()].contains(&role.as_str())
        };
        wanted.iter().filter(has).cloned().collect()
    }
}

pub fn proof(token: Token, id: ApprovalId, salt: &Salt) -> Digest {
    salt.conceal(Parts::new("vote").add(token.0.0).add(id.0).finish())
}

/// The `[approvals]` table.
#[derive(Debug)]
pub struct Approvals {
    /// The roles that each risk needs, from low to critical.
    pub roles: [Vec<Role>; 4],
    pub hold: Duration,
    pub expires: Duration,
    /// More fields to mask, by their last names in lower case.
    pub mask: Vec<String>,
}

impl Default for Approvals {
    fn default() -> Self {
        const ROLES: [&str; 3] = ["project_lead", "security_reviewer", "release_manager"];
        Self {
            roles: [0, 0, 2, 3]
                .map(|count| ROLES[..count].iter().filter_map(|it| it.parse().ok()).collect()),
            hold: Duration::from_secs(25),
            expires: Duration::from_secs(24 * 3600),
            mask: Vec::new(),
        }
    }
}

impl Approvals {
    pub fn roles_for(&self, risk: Risk) -> &[Role] {
        &self.roles[risk as usize]
    }
}

/// A route's `risk` and `risk_when`.
#[derive(Debug)]
pub struct Stakes {
    pub risk: Risk,
    pub raised: Vec<(Condition, Risk)>,
}

impl Stakes {
    pub fn possible(&self) -> impl Iterator<Item = Risk> {
        self.raised.iter().map(|(_, risk)| *risk).chain([self.risk])
    }
}

impl Policy {
    /// Every token is compared, whichever matches.
    pub fn operator(&self, token: Token) -> Option<&Operator> {
        let has_it = |operator: &Operator| operator.token().is_some_and(|own| own.is(token));
        self.operators.iter().fold(None, |found, it| if has_it(it) { Some(it) } else { found })
    }

    pub fn can_fill(&self, roles: &[Role]) -> bool {
        are_filled(roles, self.operators.iter())
    }

    pub fn can_fill_among(&self, roles: &[Role], names: &[OperatorName]) -> bool {
        are_filled(roles, self.operators.iter().filter(|it| names.contains(&it.name)))
    }

    /// Whether the votes fill `roles`, counting only operators that this config has, with the tokens
    /// and roles that it gives them.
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

fn are_filled<'a>(roles: &[Role], operators: impl Iterator<Item = &'a Operator>) -> bool {
    let own = Vec::from_iter(operators.map(|it| it.roles_among(roles)));
    seat(roles, &Vec::from_iter(own.iter().map(Vec::as_slice))).iter().all(Option::is_some)
}
