//! What a store says of itself, apart from its log.

use serde::{Deserialize, Serialize};

use crate::ledger::{Fault, Read};
use crate::model::digest::Salt;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// It is also what tells one ledger, and its copies, from another.
    pub salt: Salt,
    #[serde(flatten)]
    pub standing: Standing,
    /// Past this position the log skips none. `None` in a store that may skip one anywhere.
    pub gaps_until: Option<u64>,
}

/// Of the stores that a ledger has been moved between, at most one is open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "standing", content = "other_store", rename_all = "snake_case")]
pub enum Standing {
    Open,
    ArrivingFrom(String),
    MovedTo(String),
}

impl Standing {
    /// Why nothing may be written.
    pub fn objection(&self) -> Option<String> {
        match self {
            Self::Open => None,
            Self::ArrivingFrom(source) => Some(format!(
                "the ledger has not finished moving here from {source}; if `continuum migrate` was stopped, run it again"
            )),
            Self::MovedTo(target) => {
                Some(format!("the ledger was moved to {target}; point --db or CONTINUUM_DB there"))
            }
        }
    }
}

impl Meta {
    pub fn fresh() -> Read<Self> {
        let mut salt = Salt([0; 32]);
        getrandom::fill(&mut salt.0)
            .map_err(|error| Fault::Unavailable(format!("no randomness: {error}")))?;
        Ok(Self { salt, standing: Standing::Open, gaps_until: Some(0) })
    }

    /// Fails unless this is still the ledger that was opened.
    pub fn check_same(&self, opened: &Salt) -> Read<()> {
        match self.salt == *opened {
            true => Ok(()),
            false => Err(Fault::Unavailable(
                "another ledger has taken the store's place; restart".into(),
            )),
        }
    }

    /// Every commit asks, under its locks.
    pub fn check_writable(&self, opened: &Salt) -> Read<()> {
        self.check_same(opened)?;
        self.standing.objection().map_or(Ok(()), |why| Err(Fault::Unavailable(why)))
    }
}
