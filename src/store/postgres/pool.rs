//! Connections to the database, each with a bound on every wait.

use std::pin::Pin;
use std::time::Duration;

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, PoolError};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::{Failed, Sql, Tried, Trouble};
use crate::ledger::Fault;

/// A plan is kept for the session, and may be made while the tables are still empty.
/// A peer that vanishes without closing is noticed within about ten seconds.
const SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;";

/// Why the database is known to be away, if it is.
pub type Outage = watch::Receiver<Option<Fault>>;

#[derive(Clone)]
pub struct Dialler {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// Statements that each session begins with.
    pub settings: &'static str,
}

type Dialled = Result<(Client, JoinHandle<()>), tokio_postgres::Error>;

impl Connect for Dialler {
    fn connect(&self, _: &Config) -> Pin<Box<dyn Future<Output = Dialled> + Send + '_>> {
        Box::pin(async {
            let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
            let settings = format!("{SETTINGS} {}", self.settings);
            tokio::select! {
                biased;
                set = client.batch_execute(&settings) => set?,
                ended = &mut connection => ended?,
            }
            // Whoever uses the client hears of its end.
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}

#[derive(Clone)]
pub struct Pool {
    connections: deadpool_postgres::Pool,
    outage: Outage,
    patience: Duration,
}

impl Pool {
    /// No wait for a connection or an answer is longer than `patience`.
    pub fn new(dialler: Dialler, size: usize, patience: Duration, outage: Outage) -> Tried<Self> {
        let manager = Manager::from_connect(Config::new(), dialler, ManagerConfig::default());
        let built = deadpool_postgres::Pool::builder(manager).max_size(size).build();
        let connections = built.map_err(|error| Fault::Unavailable(error.to_string()))?;
        Ok(Self { connections, outage, patience })
    }

    pub async fn session(&self) -> Tried<Session> {
        self.connections.retain(|client, _| !client.is_closed());
        let got = async {
            self.connections.get().await.map_err(|error| match error {
                PoolError::Backend(error) => Failed { trouble: Trouble::Other, ..error.into() },
                other => Fault::Unavailable(other.to_string()).into(),
            })
        };
        Ok(Session { client: Some(self.bounded(got).await?), pool: self.clone(), is_idle: true })
    }

    /// If the link has failed, the idle connections are dropped too: they may be dead and not know it.
    async fn bounded<T>(&self, work: impl Future<Output = Tried<T>>) -> Tried<T> {
        let mut outage = self.outage.clone();
        let away = async { outage.wait_for(Option::is_some).await.ok()?.clone() };
        let result = tokio::select! {
            biased;
            Some(fault) = away => Err(fault.into()),
            result = work => result,
            () = tokio::time::sleep(self.patience) => {
                let why = format!("the database did not answer within {:?}", self.patience);
                Err(Fault::Unavailable(why).into())
            }
        };
        if let Err(Failed { trouble: Trouble::Closed | Trouble::Other, .. }) = &result {
            self.connections.retain(|_, _| false);
        }
        result
    }
}

pub enum Step<'a> {
    /// Statements with no parameters and no result.
    Plain(&'a str),
    Query(&'a Sql<'a>),
}

/// One connection. It goes back to the pool only if it is known to be in no transaction.
pub struct Session {
    client: Option<Object>,
    pool: Pool,
    pub is_idle: bool,
}

impl Session {
    fn client(&self) -> Tried<&Object> {
        Ok(self
            .client
            .as_ref()
            .ok_or_else(|| Fault::Unavailable("the session has ended".into()))?)
    }

    /// Sends the steps in one round trip, and gives the last query's rows. The server runs a step
    /// even after one has failed, so steps that belong together must be in a transaction.
    pub async fn run(&self, steps: &[Step<'_>]) -> Tried<Vec<Row>> {
        let client = self.client()?;
        let work = async {
            // All are prepared first, or a later step could overtake one that was being prepared.
            let mut prepared = Vec::new();
            for step in steps {
                prepared.push(match step {
                    Step::Plain(text) => Err(*text),
                    Step::Query(sql) => Ok((client.prepare_cached(&sql.text).await?, sql.params())),
                });
            }
            let sent = prepared.iter().map(|step| async move {
                match step {
                    Err(text) => client.batch_execute(text).await.map(|()| None),
                    Ok((statement, params)) => client.query(statement, params).await.map(Some),
                }
            });
            let mut last = None;
            for rows in join_all(sent).await {
                last = rows?.or(last);
            }
            Ok(last.unwrap_or_default())
        };
        self.pool.bounded(work).await
    }

    pub async fn query(&self, sql: &Sql<'_>) -> Tried<Vec<Row>> {
        self.run(&[Step::Query(sql)]).await
    }

    /// For a statement that is not worth keeping prepared.
    pub async fn query_once(&self, text: &str) -> Tried<Vec<Row>> {
        let client = self.client()?;
        self.pool.bounded(async { Ok(client.query_typed(text, &[]).await?) }).await
    }

    /// Ends the transaction with `COMMIT` or `ROLLBACK`, after `steps`.
    pub async fn end(&mut self, mut steps: Vec<Step<'_>>, how: &'static str) -> Tried<()> {
        steps.push(Step::Plain(how));
        self.run(&steps).await.map(|_| self.is_idle = true)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_idle {
            drop(self.client.take().map(Object::take));
        }
    }
}
