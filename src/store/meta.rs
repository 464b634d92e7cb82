//! A ledger's metadata: the few facts about it that are not in its log.

use serde::{Deserialize, Serialize};

use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::{Digest, PartsHasher, Salt};

const SALT_DAMAGE: &str = "its salt does not match its checksum";

/// The metadata that every commit checks before it writes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The secret that is mixed into digests. It also identifies the ledger: a backup or a moved
    /// ledger has the same salt, and any other ledger has a different one.
    pub salt: Salt,
    #[serde(flatten)]
    pub write_state: WriteState,
    /// Above this position the log's positions are consecutive, so a gap means a lost event. It is
    /// `None` in PostgreSQL, where a transaction that rolls back leaves a gap anywhere.
    pub gaps_until: Option<u64>,
}

/// Whether a ledger is open for writing, and if not, why. Of all the stores that a ledger has been
/// moved between, at most one is open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "standing", content = "other_store", rename_all = "snake_case")]
pub enum WriteState {
    Open,
    /// The ledger is being copied here from the named store.
    ArrivingFrom(String),
    /// The ledger was moved to the named store.
    MovedTo(String),
    /// A process has found this damage, and `continuum repair` has not run since.
    Damaged(String),
}

impl WriteState {
    /// Returns the error that a write gets in this state, or `None` if the ledger is open.
    pub fn write_error(&self) -> Option<StoreError> {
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

/// A [`Meta`] as it is stored. No event's hash covers the salt, so the salt has a checksum of its
/// own.
#[derive(Serialize, Deserialize)]
pub struct StoredMeta {
    #[serde(flatten)]
    meta: Meta,
    /// A ledger in format 1 has no checksum.
    salt_check: Option<Digest>,
}

impl StoredMeta {
    pub fn of(meta: &Meta) -> Self {
        Self { meta: meta.clone(), salt_check: Some(salt_check(&meta.salt)) }
    }

    pub fn is_intact(&self) -> bool {
        self.salt_check.is_none_or(|check| check == salt_check(&self.meta.salt))
    }

    /// Returns the metadata, which says that the ledger is damaged if the salt fails its checksum.
    pub fn into_meta(self) -> Meta {
        let is_in_use = matches!(self.meta.write_state, WriteState::Open | WriteState::Damaged(_));
        if self.is_intact() || !is_in_use {
            return self.meta;
        }
        Meta { write_state: WriteState::Damaged(SALT_DAMAGE.into()), ..self.meta }
    }
}

fn salt_check(salt: &Salt) -> Digest {
    PartsHasher::new("salt check").add(salt.0).finish()
}

impl Meta {
    pub fn has_damaged_salt(&self) -> bool {
        matches!(&self.write_state, WriteState::Damaged(why) if why == SALT_DAMAGE)
    }

    /// Marks an open ledger as damaged if `damage` is given. A ledger that is already closed keeps
    /// its earlier reason.
    pub fn with_damage(self, damage: Option<String>) -> Self {
        match damage {
            Some(why) if self.write_state == WriteState::Open => {
                Self { write_state: WriteState::Damaged(why), ..self }
            }
            _ => self,
        }
    }

    pub fn check_undamaged(&self) -> StoreResult<()> {
        self.write_state.write_error().filter(StoreError::is_damage).map_or(Ok(()), Err)
    }

    /// Whether an event is missing between two that follow each other at these positions.
    pub fn lacks_events_between(&self, previous: u64, position: u64) -> bool {
        position != previous + 1 && self.gaps_until.is_some_and(|until| position > until)
    }
    /// Returns the metadata of a new ledger, with a random salt.
    pub fn fresh() -> StoreResult<Self> {
        let salt = Salt(super::random_bytes()?);
        Ok(Self { salt, write_state: WriteState::Open, gaps_until: Some(0) })
    }

    /// Fails unless this is still the ledger that was opened.
    pub fn check_same(&self, opened: &Salt) -> StoreResult<()> {
        if self.salt != *opened {
            return Err(StoreError::Replaced("another ledger has taken the store's place".into()));
        }
        Ok(())
    }

    /// Fails unless this is the ledger that was opened, and it is still open for writing. Every
    /// commit checks this while it holds its locks.
    pub fn check_writable(&self, opened: &Salt) -> StoreResult<()> {
        self.check_same(opened)?;
        self.write_state.write_error().map_or(Ok(()), Err)
    }
}
