//! The ledger's metadata and the server's settings, which every transaction reads first.

use serde::{Deserialize, Deserializer};

use super::errors::SqlResult;
use super::lookup::{Fetched, Lookup, Query, fetch, first, found};
use super::pool::SqlSession;
use crate::ledger::{StoreError, StoreResult};
use crate::model::time::Timestamp;
use crate::store::backend::OpenError;
use crate::store::meta::{Meta, StoredMeta};

/// Migration N turns format N - 1 into format N. Each runs in a transaction that no commit
/// overlaps.
pub const MIGRATIONS: [&str; 2] =
    [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
/// The newest format that this version can read, and the one that it writes.
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

/// The result of [`Query::LedgerStatus`].
#[derive(Deserialize)]
pub struct LedgerStatus {
    #[serde(deserialize_with = "checked_meta")]
    pub meta: Meta,
    /// When the transaction began, by the server's clock.
    pub began: Timestamp,
    /// When this status was read, which in a commit is after the wait for locks.
    pub now: Timestamp,
    format: u32,
    fsync: String,
    read_only: String,
    synchronous_commit: String,
}

fn checked_meta<'de, D: Deserializer<'de>>(row: D) -> Result<Meta, D::Error> {
    StoredMeta::deserialize(row).map(StoredMeta::into_meta)
}

impl LedgerStatus {
    pub fn key() -> Lookup {
        Query::LedgerStatus.named("")
    }

    /// Finds the status in a fetch's result. Fails if a newer release has since upgraded the
    /// ledger.
    pub fn among(found: &Fetched) -> StoreResult<Self> {
        match found.get(&Self::key()).map_or(Ok(None), |values| first::<Self>(values))? {
            Some(status) if status.format <= FORMAT => Ok(status),
            Some(Self { format, .. }) => {
                Err(StoreError::other(OpenError::Newer { found: format, known: FORMAT }))
            }
            None => Err(StoreError::Damaged("continuum.ledger has no row".into())),
        }
    }

    /// Fails if the server would refuse a commit, or could forget one.
    pub fn check_settings(&self) -> StoreResult<()> {
        if self.read_only == "on" {
            return Err(StoreError::Unavailable("the database is read-only, as a hosted one becomes when it is full; free some space, or turn default_transaction_read_only off".into()));
        }
        match self.synchronous_commit.as_str() {
            "off" => Err(StoreError::Unavailable(
                "the database has synchronous_commit off, so a crash could forget a request that was sent; \
                 turn it on, for instance with ALTER ROLE CURRENT_USER SET synchronous_commit = on".into(),
            )),
            _ => Ok(()),
        }
    }

    pub fn warning(&self) -> Option<&'static str> {
        (self.fsync == "off").then_some(
            "the database has fsync off, so a power cut could forget requests that were sent",
        )
    }
}

/// Reads the status in the session's current transaction, or in one of its own.
pub async fn read_status(session: &SqlSession) -> SqlResult<LedgerStatus> {
    let key = LedgerStatus::key();
    let rows = session.query(&fetch([&key])).await?;
    Ok(LedgerStatus::among(&found([key], &rows)?)?)
}
