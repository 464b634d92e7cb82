//! The backend that keeps a ledger in PostgreSQL, which gateways on many machines can share.
//!
//! A commit passes through these modules:
//!
//! 1. `lanes.rs` groups waiting commands into batches, and gives each batch a connection.
//! 2. `rehearsal.rs` runs the commands on guessed rows, to learn which rows they read and write.
//! 3. `commit.rs` locks those rows (`locks.rs`), fetches them (`lookup.rs`), and decides again.
//! 4. `writing.rs` turns the result into one statement, which is sent together with `COMMIT`.
//!
//! So commands do not declare their rows, and still never act on a row that they have not locked.

mod commit;
mod dial;
mod driver;
mod errors;
mod horizon;
mod lanes;
mod listing;
mod liveness;
mod locks;
mod lookup;
mod pool;
mod rehearsal;
mod row_tables;
mod schema;
pub mod settings;
mod sql;
mod status;
mod view;
mod writing;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use dial::Dialler;
use driver::Driver;
use listing::DatabaseSnapshot;
use liveness::{Connectivity, Registration};
use locks::Locks;
pub use settings::address::Address;
pub use settings::error::AddressError;
use status::read_status;

use errors::{FailureKind, SqlError, SqlResult};
use pool::{SessionPool, SqlSession, Statement};
use sql::{Sql, param, signed};

use super::backend::{Access, Backend, Database, OpenError};
use super::copying::copy;
use super::integrity::LastSeen;
use super::meta::Meta;
use super::progress::ProgressReporter;
use super::queue::Writer;
use super::snapshot::Snapshot;
use crate::ledger::StoreResult;
use crate::model::digest::Salt;
use crate::model::ids::GatewayId;

/// How many connections a process has for snapshots.
const READERS: usize = 3;
const MARK_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A ledger in the `continuum` schema of a PostgreSQL database.
pub struct PostgresLedger {
    dialler: Dialler,
    readers: SessionPool,
    /// One connection for the poll for halts, which busy readers must not keep waiting.
    priority_reader: SessionPool,
    last_seen: LastSeen,
    connectivity: Arc<Connectivity>,
    salt: Salt,
    warning: Option<&'static str>,
    driver: Driver,
}

impl PostgresLedger {
    pub fn open(address: &Address, access: Access) -> Result<Database, OpenError> {
        let dialler = Dialler::new(address)?;
        let connectivity = Arc::<Connectivity>::default();
        let readers =
            SessionPool::new(dialler.clone(), READERS, READ_TIMEOUT, connectivity.outage())?;
        let priority_reader =
            SessionPool::new(dialler.clone(), 1, READ_TIMEOUT, connectivity.outage())?;
        let driver = Driver::start()?;
        let (is_new, status) = driver.wait(async {
            let mut session = readers.session().await?;
            let is_new = schema::prepare(&mut session, access).await?;
            Ok::<_, OpenError>((is_new, read_status(&session).await?))
        })?;
        if access != Access::Read {
            status.check_settings()?;
        }
        let salt = status.meta.salt;
        let warning = status.warning().filter(|_| access != Access::Read);
        let backend = Arc::new(Self {
            dialler,
            readers,
            priority_reader,
            last_seen: LastSeen::default(),
            connectivity,
            salt,
            warning,
            driver,
        });
        Ok(Database { backend, meta: status.meta, is_new })
    }

    /// Returns a dialler whose sessions begin with the `SET` statements in `settings`.
    fn dialler(&self, settings: &'static str) -> Dialler {
        let mut dialler = self.dialler.clone();
        dialler.settings = settings;
        dialler
    }

    fn pool(
        &self,
        settings: &'static str,
        size: usize,
        timeout: Duration,
    ) -> SqlResult<SessionPool> {
        SessionPool::new(self.dialler(settings), size, timeout, self.connectivity.outage())
    }

    /// Begins a snapshot. A pooled connection may have closed unnoticed, so that failure is retried
    /// once.
    fn begin_snapshot(
        self: &Arc<Self>,
        pool: &SessionPool,
        is_ordered: bool,
    ) -> StoreResult<Box<Snapshot>> {
        let begin = || async {
            let session = pool.session().await?;
            let horizon = if is_ordered { horizon::find(&session).await? } else { i64::MAX };
            DatabaseSnapshot::begin(self.clone(), session, horizon).await
        };
        let begun = match self.driver.wait(begin()) {
            Err(SqlError { kind: FailureKind::Closed, .. }) => self.driver.wait(begin()),
            begun => begun,
        };
        Ok(Box::new(begun?))
    }

    /// Begins a transaction that has the whole ledger locked. Returns `None` if the ledger's
    /// metadata is no longer `meta`.
    async fn exclusive(&self, meta: &Meta) -> SqlResult<Option<SqlSession>> {
        let mut session = self.readers.session().await?;
        session.is_idle = false;
        session
            .run(&[Statement::Plain(schema::BEGIN), Statement::Query(&Locks::whole().sql())])
            .await?;
        Ok((read_status(&session).await?.meta == *meta).then_some(session))
    }
}

impl Backend for PostgresLedger {
    fn snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        self.begin_snapshot(&self.readers, false)
    }

    fn priority_snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        self.begin_snapshot(&self.priority_reader, false)
    }

    fn ordered_snapshot(self: Arc<Self>) -> StoreResult<Box<Snapshot>> {
        self.begin_snapshot(&self.readers, true)
    }

    fn writer(self: Arc<Self>, wait: Duration) -> StoreResult<Box<dyn Writer>> {
        Ok(Box::new(lanes::Lanes::new(self, wait)?))
    }

    fn register_gateway(
        self: Arc<Self>,
        gateway: GatewayId,
        address: Option<SocketAddr>,
    ) -> StoreResult<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(Registration::new(self, gateway, address)?)))
    }

    fn replace_meta(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool> {
        self.driver.wait(async {
            let Some(mut session) = self.exclusive(old).await? else { return Ok(false) };
            if listing::event_count(&session).await? != events {
                return Ok(false);
            }
            session.end(vec![Statement::Query(&schema::write_meta(new)?)], "COMMIT").await?;
            Ok(true)
        })
    }

    fn fill(
        &self,
        meta: &Meta,
        source: &Snapshot,
        progress: &dyn ProgressReporter,
    ) -> StoreResult<bool> {
        let Some(mut session) = self.driver.wait(self.exclusive(meta))? else { return Ok(false) };
        let empty = format!("TRUNCATE {}", writing::TABLES);
        self.driver.wait(session.run(&[Statement::Plain(&empty)]))?;
        let last = copy(source, progress, &mut |part| {
            Ok(self.driver.wait(session.query(&writing::statement(&part)?)).map(drop)?)
        })?;
        // New events continue after the last position that was copied.
        let restart = "SELECT setval('continuum.positions', ?, false)";
        let restart = Sql::of(restart, [param(signed(last.saturating_add(1)))]);
        self.driver.wait(session.end(vec![Statement::Query(&restart)], "COMMIT"))?;
        Ok(true)
    }

    /// The caller may hold the last of the readers, so this makes a connection of its own.
    fn mark_damaged(&self, why: &str) {
        let mark = "UPDATE continuum.ledger SET standing = 'damaged', other_store = ? WHERE standing = 'open'";
        let sql = Sql::of(mark, [param(why.replace('\0', " "))]);
        let marked = self
            .driver
            .wait(async { self.pool("", 1, MARK_TIMEOUT)?.session().await?.query(&sql).await });
        if let Err(SqlError { error, .. }) = marked {
            tracing::error!(fault = %error, why, "the ledger is damaged, but could not be marked so");
        }
    }

    fn warning(&self) -> Option<&'static str> {
        self.warning
    }
}
