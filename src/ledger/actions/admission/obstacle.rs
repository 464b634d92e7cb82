//! The reasons for which a key is not admitted.

use super::lookalikes::Resemblance;
use crate::ledger::plans::FileQuery;
use crate::ledger::refusals;
use crate::ledger::runs::revalidation::NotValid;
use crate::model::action::{Action, Grant, Keying, Status};
use crate::model::authority::ConsumedAuthority;
use crate::model::refusal::{Code, Refusal, Subject};

/// What stands in a key's way. The variants are in the order in which they are checked.
pub enum Obstacle {
    /// Another action stands for the same effect, and is completed, under way or in doubt.
    HeldBy(Box<Action>),
    /// The run is frozen, revoked or closed, or lacks a capability.
    RunBarred(Refusal),
    /// A newer durable launch of the run has begun.
    Superseded {
        launch: u64,
    },
    /// The ledger has this keying for the type, and the route has another.
    Rekeyed(Keying),
    AuthorityConsumed(ConsumedAuthority),
    OutOfAttempts(Box<Action>),
    /// The key needs an open claim, and has none.
    Unclaimed {
        last_status: Option<Status>,
    },
    /// The claim said to expect another value in this field.
    UnexpectedValue {
        field: String,
    },
    /// The claim's grant was used by the action `prior`.
    GrantUsed {
        grant: Grant,
        prior: Box<Action>,
    },
    /// The run's plan has no step for the effect, or that step is not ready.
    Planned(Refusal),
    /// The effect publishes, and these files have not been measured.
    Unmeasured(FileQuery),
    /// The effect would exceed a cap, or its cost cannot be read.
    Capped(Refusal),
    /// In a dry run, the agent would perform the effect itself.
    DryRun,
    /// The run's files and dependencies are due to be checked, or have changed.
    Unvalidated(NotValid),
    /// The key is new, and may be an earlier action in other words.
    Resembles(Box<Resemblance>),
}

impl Obstacle {
    /// Words the obstacle for the agent.
    pub fn into_refusal(self, subject: Subject) -> Refusal {
        match self {
            Self::HeldBy(holder) => refusals::held_elsewhere(subject, &holder),
            Self::RunBarred(refusal) => refusal,
            Self::Superseded { launch } => refusals::launch_superseded(&subject, launch),
            Self::Rekeyed(stored) => refusals::rekeyed(subject, &stored),
            Self::AuthorityConsumed(authority) => {
                refusals::authority_consumed(&subject.identity, &authority)
            }
            Self::OutOfAttempts(action) => refusals::budget_exhausted(&action),
            Self::Unclaimed { last_status } => refusals::claim_required(subject, last_status),
            Self::UnexpectedValue { field } => refusals::unexpected_value(subject, &field),
            Self::GrantUsed { grant, prior } => {
                refusals::grant_used(&subject.identity, &grant, &prior)
            }
            Self::Planned(refusal) | Self::Capped(refusal) => refusal,
            Self::Unmeasured(_) => Refusal::new(
                Code::StepNotReady,
                format!("{} publishes, so only a gateway can send it", subject.identity),
                "Send its request through the gateway.",
            ),
            Self::Unvalidated(NotValid::Unsafe(refusal)) => refusal,
            Self::Unvalidated(NotValid::Due(_)) => Refusal::new(
                Code::Overloaded,
                "the run's other effects used up each revalidation before this one's turn came",
                "Nothing was sent. Try again shortly.",
            ),
            Self::DryRun => refusals::dry_run(subject),
            Self::Resembles(resemblance) => {
                refusals::possible_repeat(subject, &resemblance.earlier)
            }
        }
    }
}
