//! A gateway's heartbeat, on a session of its own. It shows other gateways that this one is alive,
//! and shows this gateway whether the database can be reached.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::PostgresLedger;
use super::errors::SqlResult;
use super::lookup::Query;
use super::pool::{Outage, SessionPool};
use super::sql::{Sql, param};
use crate::ledger::{StoreError, StoreResult};
use crate::model::ids::GatewayId;

const BEAT_PAUSE: Duration = Duration::from_millis(250);
const BEAT_TIMEOUT: Duration = Duration::from_secs(5);
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a gateway that lost its session has to come back. The view `live_gateways` has the same
/// value.
const GRACE: Duration = Duration::from_secs(3);
const SETTINGS: &str = "SET tcp_user_timeout = '10s';
    SET default_transaction_isolation = 'read committed'";

/// What this process's heartbeat has found out about its connection to the database.
#[derive(Default)]
pub struct Connectivity {
    outage: watch::Sender<Option<StoreError>>,
    /// The last time that the heartbeat failed, or found itself on a new session.
    reconnected_at: Mutex<Option<Instant>>,
}

impl Connectivity {
    pub fn outage(&self) -> Outage {
        self.outage.subscribe()
    }

    /// Returns the query for the gateways that may be alive. Whatever cut this gateway off may have
    /// cut off the others, so for a short time after it reconnects, every listed gateway counts as
    /// alive.
    pub fn gateways_query(&self) -> Query {
        match *self.reconnected_at() {
            Some(moment) if moment.elapsed() < GRACE => Query::ListedGateways,
            _ => Query::LiveGateways,
        }
    }

    fn reconnected_at(&self) -> MutexGuard<'_, Option<Instant>> {
        self.reconnected_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a gateway in `continuum.gateways`, until it is dropped.
pub struct Registration {
    database: Arc<PostgresLedger>,
    heartbeat: Arc<Heartbeat>,
    beating: JoinHandle<()>,
}

struct Heartbeat {
    pool: SessionPool,
    gateway: String,
    address: Option<String>,
}

impl Heartbeat {
    /// Updates the gateway's row, and returns the process id of the session on the server.
    ///
    /// Like every write in this file, it turns `synchronous_commit` off for its own transaction, so
    /// it waits for no disk or standby. The commit of the gateway's first dispatch makes the row
    /// durable.
    async fn beat(&self) -> SqlResult<Option<i32>> {
        let sql = Sql::of(
            "INSERT INTO continuum.gateways (gateway_id, listens_at, version) VALUES (?, ?, ?)
            ON CONFLICT (gateway_id) DO UPDATE SET seen_at = now() RETURNING pg_backend_pid(), set_config('synchronous_commit', 'off', true)",
            [param(&self.gateway), param(&self.address), param(env!("CARGO_PKG_VERSION"))],
        );
        Ok(self.run(&sql).await?.first().and_then(|row| row.try_get(0).ok()))
    }

    async fn run(&self, sql: &Sql<'_>) -> SqlResult<Vec<tokio_postgres::Row>> {
        self.pool.session().await?.query(sql).await
    }

    async fn keep_beating(&self, connectivity: &Connectivity, mut session: Option<i32>) {
        loop {
            tokio::time::sleep(BEAT_PAUSE).await;
            let beat = self.beat().await;
            let current = beat.as_ref().ok().copied().flatten();
            if current.is_none() || current != session {
                *connectivity.reconnected_at() = Some(Instant::now());
            }
            session = current;
            let outage = beat.err().map(StoreError::from);
            // Waiters are woken only when an outage begins or ends.
            connectivity.outage.send_if_modified(|known| {
                let has_changed = known.is_some() != outage.is_some();
                *known = outage;
                has_changed
            });
        }
    }
}

impl Registration {
    /// Registers the gateway and starts its heartbeat, after deleting gateways that have been dead
    /// for a day.
    pub fn new(
        database: Arc<PostgresLedger>,
        gateway: GatewayId,
        address: Option<SocketAddr>,
    ) -> StoreResult<Self> {
        let mut dialler = database.dialler(SETTINGS);
        dialler.set_application_name(&format!("continuum gateway {gateway}"));
        // This pool ignores outages, because the heartbeat is what finds out that one has ended.
        let pool = SessionPool::new(dialler, 1, BEAT_TIMEOUT, Connectivity::default().outage())?;
        let gateway = gateway.to_string();
        let address = address.map(|address| address.to_string());
        let heartbeat = Arc::new(Heartbeat { pool, gateway, address });
        let session = database.driver.wait(async {
            let tidy = "DELETE FROM continuum.gateways WHERE seen_at < now() - interval '1 day'
                AND gateway_id NOT IN (SELECT gateway_id FROM continuum.live_gateways)
                RETURNING set_config('synchronous_commit', 'off', true)";
            heartbeat.run(&Sql::of(tidy, [])).await?;
            heartbeat.beat().await
        })?;
        let beating = database.driver.spawn({
            let heartbeat = heartbeat.clone();
            let connectivity = database.connectivity.clone();
            async move { heartbeat.keep_beating(&connectivity, session).await }
        });
        Ok(Self { database, heartbeat, beating })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.beating.abort();
        let sql = "DELETE FROM continuum.gateways WHERE gateway_id = ?
            RETURNING set_config('synchronous_commit', 'off', true)";
        let sql = Sql::of(sql, [param(&self.heartbeat.gateway)]);
        // If this fails, the gateway is taken for dead a little later.
        let _ = self.database.driver.wait(async {
            tokio::time::timeout(DEREGISTER_TIMEOUT, self.heartbeat.run(&sql)).await
        });
    }
}
