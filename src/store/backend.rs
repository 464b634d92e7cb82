//! What redb and PostgreSQL each provide, and opening a ledger on either.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::FileLedger;
use super::job::Writer;
use super::meta::{Meta, MoveState};
use super::postgres::{Address, PostgresLedger};
use super::presence::{Lease, Presence};
use super::progress::Progress;
use super::snapshot::Snapshot;
use crate::ledger::{StoreError, StoreResult};
use crate::model::ids::GatewayId;

pub(super) trait Backend: Send + Sync {
    fn snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>>;

    /// See [`Database::ordered_snapshot`].
    fn ordered_snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        self.snapshot()
    }

    /// See [`Database::priority_snapshot`].
    fn priority_snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        self.snapshot()
    }

    /// A command's sender waits for `wait` at most.
    fn writer(self: Arc<Self>, wait: Duration) -> StoreResult<Box<dyn Writer>>;

    /// Tells other machines that the gateway lives, until the result is dropped.
    fn enlist(
        self: Arc<Self>,
        _gateway: GatewayId,
        _address: Option<SocketAddr>,
    ) -> StoreResult<Option<Box<dyn Send + Sync>>> {
        Ok(None)
    }

    /// Replaces `old` by `new` while no commit is under way, unless the store no longer has `old`
    /// and exactly `events` events.
    fn amend(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool>;

    /// Replaces all that the store holds by a copy of `source`, in one commit, unless it no longer has `meta`.
    fn fill(&self, meta: &Meta, source: &Snapshot, progress: &dyn Progress) -> StoreResult<bool>;

    /// Closes the ledger to every writer, as far as this process is able to.
    fn mark_damaged(&self, why: &str);

    /// Compares every page with its checksum, if the backend lets us.
    fn check_pages(&self) -> StoreResult<()> {
        Ok(())
    }

    /// Fails if the disk is full, if the backend can tell without a commit.
    fn check_room(&self) -> StoreResult<()> {
        Ok(())
    }

    /// A gateway says here whether it has found its ledger replaced. While it says so, no other
    /// process writes to what has taken the ledger's place, if the backend can warn them.
    fn set_replaced(&self, _is_replaced: bool) {}

    /// A setting of the backend's that weakens the promises.
    fn warning(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Postgres(Arc<Address>),
}

impl Location {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Postgres(_) => None,
        }
    }

    /// The ledger's gateways on this machine. Those of a database are listed in their `home`.
    pub fn presence(&self, home: &Path) -> Presence {
        match self {
            Self::File(path) => Presence::beside(&path.canonicalize().unwrap_or(path.clone())),
            Self::Postgres(address) => Presence::beside(&home.join(address.file_name())),
        }
    }
}

/// Never with a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Write, making the ledger if there is none.
    Create,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "there is no ledger here; run `continuum init`, or point --home or --db at the one in use"
    )]
    Missing,
    #[error(
        "this is not a continuum ledger, or its header is damaged; check --db and CONTINUUM_DB"
    )]
    Foreign,
    #[error(
        "the ledger has format {found}, and this continuum reads up to format {known}; upgrade continuum"
    )]
    Newer { found: u32, known: u32 },
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Database {
    pub(super) backend: Arc<dyn Backend>,
    /// As it was when it was opened.
    pub(super) meta: Meta,
    /// Whether opening it made it.
    pub is_new: bool,
}

impl Database {
    /// A ledger that was moved away or is damaged can still be read.
    pub fn open(location: &Location, access: Access) -> Result<Self, OpenError> {
        let ledger = Self::open_in_any_standing(location, access)?;
        match (ledger.meta.standing.objection(), &ledger.meta.standing, access) {
            (None, ..) | (_, MoveState::MovedTo(_) | MoveState::Damaged(_), Access::Read) => {
                Ok(ledger)
            }
            (Some(fault), ..) => Err(fault.into()),
        }
    }

    pub(super) fn open_in_any_standing(
        location: &Location,
        access: Access,
    ) -> Result<Self, OpenError> {
        match location {
            Location::File(path) => FileLedger::open(path, access),
            Location::Postgres(address) => PostgresLedger::open(address, access),
        }
    }

    /// Whether it has been moved away, and so stands still.
    pub fn is_closed(&self) -> bool {
        matches!(self.meta.standing, MoveState::ArrivingFrom(_) | MoveState::MovedTo(_))
    }

    /// What whoever opened it should be told.
    pub fn warning(&self) -> Option<String> {
        self.meta
            .standing
            .objection()
            .map(|fault| fault.to_string())
            .or(self.backend.warning().map(Into::into))
    }

    pub fn snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().snapshot()
    }

    /// For paging by position across snapshots. Commits that run side by side can land out of order,
    /// so this lists events and actions only up to where none can still appear behind them.
    pub fn ordered_snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().ordered_snapshot()
    }

    /// A snapshot that waits behind no other reader. Only the poll for halts may use it.
    pub fn priority_snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().priority_snapshot()
    }

    /// Lists a gateway as alive. `address` is where it listens, unless it is private.
    pub fn announce(&self, presence: &Presence, address: Option<SocketAddr>) -> StoreResult<Lease> {
        let mut lease = presence.announce(address).map_err(|error| {
            StoreError::Unavailable(format!("{}: {error}", presence.directory().display()))
        })?;
        lease.elsewhere = self.backend.clone().enlist(lease.id, address)?;
        Ok(lease)
    }
}
