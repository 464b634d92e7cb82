//! A gateway's own session, which shows others that it lives and shows it whether the database does.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::PostgresLedger;
use super::lookup::Kind;
use super::pool::{Outage, Pool};
use super::sql::{Sql, Tried, param};
use crate::ledger::{StoreError, StoreResult};
use crate::model::ids::GatewayId;

const BEAT_PAUSE: Duration = Duration::from_millis(250);
const BEAT_PATIENCE: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_secs(1);
/// As in the view `live_gateways`.
const GRACE: Duration = Duration::from_secs(3);
const SETTINGS: &str = "SET tcp_user_timeout = '10s';
    SET default_transaction_isolation = 'read committed'";

/// What this process knows of its way to the database.
#[derive(Default)]
pub struct Link {
    outage: watch::Sender<Option<StoreError>>,
    mended_at: Mutex<Option<Instant>>,
}

impl Link {
    pub fn outage(&self) -> Outage {
        self.outage.subscribe()
    }

    /// Whatever cut this gateway off may have cut off the others, so they get time to come back too.
    pub fn living(&self) -> Kind {
        match *self.mended_at() {
            Some(moment) if moment.elapsed() < GRACE => Kind::ListedGateways,
            _ => Kind::LiveGateways,
        }
    }

    fn mended_at(&self) -> MutexGuard<'_, Option<Instant>> {
        self.mended_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a gateway in `continuum.gateways`.
pub struct Enlistment {
    database: Arc<PostgresLedger>,
    beater: Arc<Beater>,
    beating: JoinHandle<()>,
}

struct Beater {
    pool: Pool,
    gateway: String,
    address: Option<String>,
}

impl Beater {
    /// Gives the session's process id. Like every write here it waits for no disk or standby, which
    /// is set for its own transaction alone. The first dispatch's commit makes the row durable.
    async fn beat(&self) -> Tried<Option<i32>> {
        let sql = Sql::of(
            "INSERT INTO continuum.gateways (gateway_id, listens_at, version) VALUES (?, ?, ?)
            ON CONFLICT (gateway_id) DO UPDATE SET seen_at = now() RETURNING pg_backend_pid(), set_config('synchronous_commit', 'off', true)",
            [param(&self.gateway), param(&self.address), param(env!("CARGO_PKG_VERSION"))],
        );
        Ok(self.run(&sql).await?.first().and_then(|row| row.try_get(0).ok()))
    }

    async fn run(&self, sql: &Sql<'_>) -> Tried<Vec<tokio_postgres::Row>> {
        self.pool.session().await?.query(sql).await
    }

    async fn keep_beating(&self, link: &Link, mut session: Option<i32>) {
        loop {
            tokio::time::sleep(BEAT_PAUSE).await;
            let beat = self.beat().await;
            let current = beat.as_ref().ok().copied().flatten();
            if std::mem::replace(&mut session, current) != current || current.is_none() {
                *link.mended_at() = Some(Instant::now());
            }
            let outage = beat.err().map(StoreError::from);
            link.outage.send_if_modified(|known| {
                std::mem::replace(known, outage).is_some() != known.is_some()
            });
        }
    }
}

impl Enlistment {
    pub fn new(
        database: Arc<PostgresLedger>,
        gateway: GatewayId,
        address: Option<SocketAddr>,
    ) -> StoreResult<Self> {
        let mut dialler = database.dialler(SETTINGS);
        dialler.call_itself(&format!("continuum gateway {gateway}"));
        // It alone keeps trying during an outage.
        let pool = Pool::new(dialler, 1, BEAT_PATIENCE, Link::default().outage())?;
        let (gateway, address) = (gateway.to_string(), address.map(|it| it.to_string()));
        let beater = Arc::new(Beater { pool, gateway, address });
        let session = database.driver.wait(async {
            let tidy = "DELETE FROM continuum.gateways WHERE seen_at < now() - interval '1 day'
                AND gateway_id NOT IN (SELECT gateway_id FROM continuum.live_gateways)
                RETURNING set_config('synchronous_commit', 'off', true)";
            beater.run(&Sql::of(tidy, [])).await?;
            beater.beat().await
        })?;
        let beating = database.driver.spawn({
            let (beater, link) = (beater.clone(), database.link.clone());
            async move { beater.keep_beating(&link, session).await }
        });
        Ok(Self { database, beater, beating })
    }
}

impl Drop for Enlistment {
    fn drop(&mut self) {
        self.beating.abort();
        let sql = "DELETE FROM continuum.gateways WHERE gateway_id = ?
            RETURNING set_config('synchronous_commit', 'off', true)";
        let sql = Sql::of(sql, [param(&self.beater.gateway)]);
        // If this fails, the gateway is taken for dead a little later.
        let _ = self
            .database
            .driver
            .wait(async { tokio::time::timeout(FAREWELL, self.beater.run(&sql)).await });
    }
}
