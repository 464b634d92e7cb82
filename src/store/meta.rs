//! What a store says of itself, apart from its log.

use serde::{Deserialize, Serialize};

use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::{Digest, Parts, Salt};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// It is also what tells one ledger, and its copies, from another.
    pub salt: Salt,
    #[serde(flatten)]
    pub standing: MoveState,
    /// Past this position the log skips none. `None` in a store that may skip one anywhere.
    pub gaps_until: Option<u64>,
}

/// Of the stores that a ledger has been moved between, at most one is open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "standing", content = "other_store", rename_all = "snake_case")]
pub enum MoveState {
    Open,
    ArrivingFrom(String),
    MovedTo(String),
    /// A process has found this damage, and `continuum repair` has not run since.
    Damaged(String),
}

impl MoveState {
    /// Why nothing may be written.
    pub fn objection(&self) -> Option<StoreError> {
        Some(match self {
            Self::Open => return None,
            Self::ArrivingFrom(source) => StoreError::Unavailable(format!(
                "the ledger has not finished moving here from {source}; if `continuum migrate` was stopped, run it again"
            )),
            Self::MovedTo(target) => StoreError::Unavailable(format!(
                "the ledger was moved to {target}; point --db or CONTINUUM_DB there"
            )),
            Self::Damaged(why) => StoreError::Quarantined(why.clone()),
        })
    }
}

/// A [`Meta`] as a store keeps it. No event depends on the salt, so it needs a check of its own.
#[derive(Serialize, Deserialize)]
pub struct StoredMeta {
    #[serde(flatten)]
    meta: Meta,
    /// Format 1 has none.
    salt_check: Option<Digest>,
}

impl StoredMeta {
    pub fn of(meta: &Meta) -> Self {
        Self { meta: meta.clone(), salt_check: Some(salt_check(&meta.salt)) }
    }

    pub fn is_intact(&self) -> bool {
        self.salt_check.is_none_or(|check| check == salt_check(&self.meta.salt))
    }

    pub fn into_meta(self) -> Meta {
        let damage = (!self.is_intact()).then(|| "its salt does not match its checksum".into());
        self.meta.with_damage(damage)
    }
}

fn salt_check(salt: &Salt) -> Digest {
    Parts::new("salt check").add(salt.0).finish()
}

impl Meta {
    /// A ledger that is closed for another reason stays closed for that reason.
    pub fn with_damage(self, damage: Option<String>) -> Self {
        match damage {
            Some(why) if self.standing == MoveState::Open => {
                Self { standing: MoveState::Damaged(why), ..self }
            }
            _ => self,
        }
    }

    pub fn check_undamaged(&self) -> StoreResult<()> {
        self.standing.objection().filter(StoreError::is_damage).map_or(Ok(()), Err)
    }

    /// Whether an event is missing between two that follow each other at these positions.
    pub fn lacks_events_between(&self, previous: u64, position: u64) -> bool {
        position != previous + 1 && self.gaps_until.is_some_and(|until| position > until)
    }
    pub fn fresh() -> StoreResult<Self> {
        let salt = Salt(super::random_bytes()?);
        Ok(Self { salt, standing: MoveState::Open, gaps_until: Some(0) })
    }

    /// Fails unless this is still the ledger that was opened.
    pub fn check_same(&self, opened: &Salt) -> StoreResult<()> {
        match self.salt == *opened {
            true => Ok(()),
            false => Err(StoreError::Replaced("another ledger has taken the store's place".into())),
        }
    }

    /// Every commit asks, under its locks.
    pub fn check_writable(&self, opened: &Salt) -> StoreResult<()> {
        self.check_same(opened)?;
        self.standing.objection().map_or(Ok(()), Err)
    }
}
