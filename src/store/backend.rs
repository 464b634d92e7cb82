//! What redb and PostgreSQL each provide, and opening a ledger on either.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::FileLedger;
use super::meta::{Meta, WriteState};
use super::postgres::{Address, PostgresLedger};
use super::presence::{Lease, Presence};
use super::progress::ProgressReporter;
use super::queue::Writer;
use super::snapshot::Snapshot;
use crate::ledger::{StoreError, StoreResult};
use crate::model::digest::Salt;
use crate::model::ids::GatewayId;

/// The operations that differ between redb and PostgreSQL.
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

    /// Starts the writer. `wait` is the longest that a caller waits for a command.
    fn writer(self: Arc<Self>, wait: Duration) -> StoreResult<Box<dyn Writer>>;

    /// Tells other machines that the gateway is alive, until the returned guard is dropped. A
    /// backend that only one machine can use returns `None`.
    fn register_gateway(
        self: Arc<Self>,
        _gateway: GatewayId,
        _address: Option<SocketAddr>,
    ) -> StoreResult<Option<Box<dyn Send + Sync>>> {
        Ok(None)
    }

    /// Replaces the metadata `old` by `new` while no commit is under way. Returns false, and
    /// changes nothing, unless the store still has `old` and exactly `events` events.
    fn replace_meta(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool>;

    /// Replaces everything in the store by a copy of `source`, in one commit. Returns false, and
    /// changes nothing, if the store's metadata is no longer `meta`.
    fn fill(
        &self,
        meta: &Meta,
        source: &Snapshot,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<bool>;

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

    /// Names another process that holds the write lock, if the backend can tell.
    fn lock_holder(&self) -> Option<String> {
        None
    }

    /// Records whether this gateway has found its ledger replaced. While that is so, other
    /// processes refuse to write to the replacement, if the backend has a way to warn them.
    fn set_replaced(&self, _is_replaced: bool) {}

    /// Describes a setting of the backend that weakens the guarantees, such as `fsync = off`.
    fn warning(&self) -> Option<&'static str> {
        None
    }
}

/// Where a ledger is kept.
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

    /// Returns the list of this machine's gateways that use the ledger. It is kept beside a ledger
    /// file, or in `home` for a ledger in PostgreSQL.
    pub fn presence(&self, home: &Path) -> Presence {
        match self {
            Self::File(path) => Presence::beside(&path.canonicalize().unwrap_or(path.clone())),
            Self::Postgres(address) => Presence::beside(&home.join(address.file_name())),
        }
    }
}

/// A location is never shown with its password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}

/// What a ledger is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Open for writing, and create the ledger if there is none.
    Create,
}

/// Why a ledger could not be opened.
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

/// An opened ledger, on either backend. To write to it, wrap it in a [`Store`](super::Store).
pub struct Database {
    pub(super) backend: Arc<dyn Backend>,
    /// The metadata as it was when the ledger was opened.
    pub(super) meta: Meta,
    /// Whether this process created the ledger by opening it.
    pub is_new: bool,
}

impl Database {
    /// Opens a ledger. One that is damaged or was moved away can be opened only for reading, and
    /// one that is still being moved here cannot be opened at all.
    pub fn open(location: &Location, access: Access) -> Result<Self, OpenError> {
        let database = Self::open_in_any_state(location, access)?;
        let state = &database.meta.write_state;
        let is_readable = matches!(state, WriteState::MovedTo(_) | WriteState::Damaged(_));
        if access == Access::Read && is_readable {
            return Ok(database);
        }
        match state.write_error() {
            Some(error) => Err(error.into()),
            None => Ok(database),
        }
    }

    /// Opens a ledger even if it is damaged or part of a move, for `migrate` and `repair`.
    pub(super) fn open_in_any_state(
        location: &Location,
        access: Access,
    ) -> Result<Self, OpenError> {
        match location {
            Location::File(path) => FileLedger::open(path, access),
            Location::Postgres(address) => PostgresLedger::open(address, access),
        }
    }

    /// Whether a move, from here or to here, has closed the ledger, so that no new events can
    /// appear.
    pub fn is_closed(&self) -> bool {
        matches!(self.meta.write_state, WriteState::ArrivingFrom(_) | WriteState::MovedTo(_))
    }

    /// Returns a warning for the user: why the ledger is closed, or else an unsafe backend setting.
    pub fn warning(&self) -> Option<String> {
        self.meta
            .write_state
            .write_error()
            .map(|error| error.to_string())
            .or(self.backend.warning().map(Into::into))
    }

    pub fn salt(&self) -> &Salt {
        &self.meta.salt
    }

    pub fn snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().snapshot()
    }

    /// Takes a snapshot for a reader that pages through the log by position, with one snapshot
    /// after another. Concurrent commits can land out of order, so this snapshot lists events and
    /// actions only up to the position below which no more can appear.
    pub fn ordered_snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().ordered_snapshot()
    }

    /// Takes a snapshot that waits behind no other reader. Only the poll for halts may use it.
    pub fn priority_snapshot(&self) -> StoreResult<Box<Snapshot>> {
        self.backend.clone().priority_snapshot()
    }

    /// Lists a new gateway as alive, until the lease is dropped. `address` is where the gateway
    /// listens, or `None` if it is private.
    pub fn announce(&self, presence: &Presence, address: Option<SocketAddr>) -> StoreResult<Lease> {
        let mut lease = presence.announce(address).map_err(|error| {
            StoreError::caused_by(format!("{}: {error}", presence.directory().display()), error)
        })?;
        lease.registration = self.backend.clone().register_gateway(lease.id, address)?;
        Ok(lease)
    }
}
