//! Connections to the database, each with a bound on every wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, PoolError};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::dial::Dialler;
use super::sql::{Failed, Sql, Tried, Trouble};
use crate::ledger::StoreError;

type Object = managed::Object<Dialler>;

/// Why the database is known to be away, if it is.
pub type Outage = watch::Receiver<Option<StoreError>>;

#[derive(Clone)]
pub struct Pool {
    connections: managed::Pool<Dialler>,
    outage: Outage,
    patience: Duration,
}

impl Pool {
    /// No wait for a free connection or an answer is longer than `patience`.
    pub fn new(dialler: Dialler, size: usize, patience: Duration, outage: Outage) -> Tried<Self> {
        let built = managed::Pool::builder(dialler).max_size(size).build();
        let connections = built.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Self { connections, outage, patience })
    }

    pub async fn session(&self) -> Tried<Session> {
        let got = async {
            self.connections.get().await.map_err(|error| match error {
                PoolError::Backend(failed) => failed,
                _ => StoreError::Unavailable("the pool is closed".into()).into(),
            })
        };
        let client = self.bounded(self.connections.manager().longest_wait(), got).await?;
        Ok(Session {
            client: Some(client),
            pool: self.clone(),
            is_idle: true,
            is_in_doubt: false.into(),
            allowance: Duration::ZERO,
        })
    }

    /// If the link has failed, the idle connections are dropped too: they may be dead and not know it.
    async fn bounded<T>(&self, extra: Duration, work: impl Future<Output = Tried<T>>) -> Tried<T> {
        let patience = self.patience.saturating_add(extra);
        let mut outage = self.outage.clone();
        let away = async { outage.wait_for(Option::is_some).await.ok()?.clone() };
        let result = tokio::select! {
            biased;
            Some(fault) = away => Err(fault.into()),
            result = work => result,
            () = tokio::time::sleep(patience) => {
                let why = format!("the database did not answer within {patience:?}");
                Err(StoreError::Unavailable(why).into())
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
    /// An answer is still owed on it, or it has failed.
    is_in_doubt: AtomicBool,
    /// More time for each answer, where much has to be carried.
    pub allowance: Duration,
}

impl Session {
    fn client(&self) -> Tried<&Object> {
        Ok(self
            .client
            .as_ref()
            .ok_or_else(|| StoreError::Unavailable("the session has ended".into()))?)
    }

    async fn watched<T>(&self, work: impl Future<Output = Tried<T>>) -> Tried<T> {
        let was_in_doubt = self.is_in_doubt.swap(true, Ordering::Relaxed);
        let result = self.pool.bounded(self.allowance, work).await;
        result.inspect(|_| self.is_in_doubt.store(was_in_doubt, Ordering::Relaxed))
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
        self.watched(work).await
    }

    pub async fn query(&self, sql: &Sql<'_>) -> Tried<Vec<Row>> {
        self.run(&[Step::Query(sql)]).await
    }

    /// For a statement that is not worth keeping prepared.
    pub async fn query_once(&self, text: &str) -> Tried<Vec<Row>> {
        let client = self.client()?;
        self.watched(async { Ok(client.query_typed(text, &[]).await?) }).await
    }

    /// Ends the transaction with `COMMIT` or `ROLLBACK`, after `steps`.
    pub async fn end(&mut self, mut steps: Vec<Step<'_>>, how: &'static str) -> Tried<()> {
        steps.push(Step::Plain(how));
        self.run(&steps).await.map(|_| self.is_idle = true)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_idle || *self.is_in_doubt.get_mut() {
            drop(self.client.take().map(Object::take));
        }
    }
}
