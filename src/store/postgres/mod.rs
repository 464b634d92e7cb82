//! A ledger in PostgreSQL, which gateways on many machines can share.

mod address;
mod commit;
mod dial;
mod driver;
mod horizon;
mod lanes;
mod libpq;
mod listing;
mod liveness;
mod locks;
mod lookup;
mod pool;
mod rehearsal;
mod row_tables;
mod schema;
mod sql;
mod tls;
mod writing;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use address::Address;
use dial::Dialler;
use driver::Driver;
use listing::DatabaseSnapshot;
use liveness::{Enlistment, Link};
use locks::Locks;
use lookup::{Status, fetch, found};
use pool::{Pool, Session, Step};
use sql::{Failed, Sql, Tried, Trouble, param, signed};

use super::backend::{Access, Backend, Database, OpenError};
use super::copying::copy;
use super::integrity::LastSeen;
use super::job::Writer;
use super::meta::Meta;
use super::progress::Progress;
use super::snapshot::Snapshot;
use crate::ledger::StoreResult;
use crate::model::digest::Salt;
use crate::model::ids::GatewayId;

const READERS: usize = 3;
const MARK_PATIENCE: Duration = Duration::from_secs(5);
const READ_PATIENCE: Duration = Duration::from_secs(30);

pub struct PostgresLedger {
    dialler: Dialler,
    readers: Pool,
    /// One connection for the poll for halts, which busy readers must not keep waiting.
    priority_reader: Pool,
    last_seen: LastSeen,
    link: Arc<Link>,
    salt: Salt,
    warning: Option<&'static str>,
    driver: Driver,
}

impl PostgresLedger {
    pub fn open(address: &Address, access: Access) -> Result<Database, OpenError> {
        let (dialler, link) = (Dialler::new(address)?, Arc::<Link>::default());
        let readers = Pool::new(dialler.clone(), READERS, READ_PATIENCE, link.outage())?;
        let priority_reader = Pool::new(dialler.clone(), 1, READ_PATIENCE, link.outage())?;
        let driver = Driver::start()?;
        let (is_new, status) = driver.wait(async {
            let mut session = readers.session().await?;
            let is_new = schema::prepare(&mut session, access).await?;
            Ok::<_, OpenError>((is_new, read_status(&session).await?))
        })?;
        if access != Access::Read {
            status.check_settings()?;
        }
        let (salt, warning) =
            (status.meta.salt, status.warning().filter(|_| access != Access::Read));
        let backend = Arc::new(Self {
            dialler,
            readers,
            priority_reader,
            last_seen: LastSeen::default(),
            link,
            salt,
            warning,
            driver,
        });
        Ok(Database { backend, meta: status.meta, is_new })
    }

    fn dialler(&self, settings: &'static str) -> Dialler {
        let mut dialler = self.dialler.clone();
        dialler.settings = settings;
        dialler
    }

    fn pool(&self, settings: &'static str, size: usize, patience: Duration) -> Tried<Pool> {
        Pool::new(self.dialler(settings), size, patience, self.link.outage())
    }

    fn begin_snapshot(
        self: &Arc<Self>,
        pool: &Pool,
        is_ordered: bool,
    ) -> StoreResult<Box<Snapshot>> {
        let begin = || async {
            let session = pool.session().await?;
            let horizon = if is_ordered { horizon::find(&session).await? } else { i64::MAX };
            DatabaseSnapshot::begin(self.clone(), session, horizon).await
        };
        let begun = match self.driver.wait(begin()) {
            Err(Failed { trouble: Trouble::Closed, .. }) => self.driver.wait(begin()),
            begun => begun,
        };
        Ok(Box::new(begun?))
    }

    /// A transaction that has the whole ledger locked, unless the store no longer has `meta`.
    async fn exclusive(&self, meta: &Meta) -> Tried<Option<Session>> {
        let mut session = self.readers.session().await?;
        session.is_idle = false;
        session.run(&[Step::Plain(schema::BEGIN), Step::Query(&Locks::whole().sql())]).await?;
        Ok((read_status(&session).await?.meta == *meta).then_some(session))
    }
}

async fn read_status(session: &Session) -> Tried<Status> {
    let key = Status::key();
    let rows = session.query(&fetch([&key])).await?;
    Ok(Status::among(&found([key], &rows)?)?)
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

    fn enlist(
        self: Arc<Self>,
        gateway: GatewayId,
        address: Option<SocketAddr>,
    ) -> StoreResult<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(Enlistment::new(self, gateway, address)?)))
    }

    fn amend(&self, old: &Meta, events: u64, new: &Meta) -> StoreResult<bool> {
        self.driver.wait(async {
            let Some(mut session) = self.exclusive(old).await? else { return Ok(false) };
            if listing::event_count(&session).await? != events {
                return Ok(false);
            }
            session.end(vec![Step::Query(&schema::write_meta(new)?)], "COMMIT").await?;
            Ok(true)
        })
    }

    fn fill(&self, meta: &Meta, source: &Snapshot, progress: &dyn Progress) -> StoreResult<bool> {
        let Some(mut session) = self.driver.wait(self.exclusive(meta))? else { return Ok(false) };
        let empty = format!("TRUNCATE {}", writing::TABLES);
        self.driver.wait(session.run(&[Step::Plain(&empty)]))?;
        let last = copy(source, progress, &mut |part| {
            Ok(self.driver.wait(session.query(&writing::statement(&part)?)).map(drop)?)
        })?;
        let go_on = "SELECT setval('continuum.positions', ?, false)";
        let go_on = Sql::of(go_on, [param(signed(last.saturating_add(1)))]);
        self.driver.wait(session.end(vec![Step::Query(&go_on)], "COMMIT"))?;
        Ok(true)
    }

    /// The caller may hold the last of the readers, so this makes a connection of its own.
    fn mark_damaged(&self, why: &str) {
        let mark = "UPDATE continuum.ledger SET standing = 'damaged', other_store = ? WHERE standing = 'open'";
        let sql = Sql::of(mark, [param(why.replace('\0', " "))]);
        let marked = self
            .driver
            .wait(async { self.pool("", 1, MARK_PATIENCE)?.session().await?.query(&sql).await });
        if let Err(Failed { fault, .. }) = marked {
            tracing::error!(%fault, why, "the ledger is damaged, but could not be marked so");
        }
    }

    fn warning(&self) -> Option<&'static str> {
        self.warning
    }
}
