//! Connections to the database, each with a bound on every wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, PoolError};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::dial::Dialler;
use super::errors::{FailureKind, SqlError, SqlResult};
use super::sql::Sql;
use crate::ledger::StoreError;

type PooledClient = managed::Object<Dialler>;

/// Holds the heartbeat's last error while the database is known to be out of reach.
pub type Outage = watch::Receiver<Option<StoreError>>;

/// A pool of connections. Every wait on one ends at a timeout, or as soon as an outage is known.
#[derive(Clone)]
pub struct SessionPool {
    connections: managed::Pool<Dialler>,
    outage: Outage,
    timeout: Duration,
}

impl SessionPool {
    /// No wait for a free connection or an answer is longer than `timeout`.
    pub fn new(
        dialler: Dialler,
        size: usize,
        timeout: Duration,
        outage: Outage,
    ) -> SqlResult<Self> {
        let built = managed::Pool::builder(dialler).max_size(size).build();
        let connections = built.map_err(StoreError::other)?;
        Ok(Self { connections, outage, timeout })
    }

    pub async fn session(&self) -> SqlResult<SqlSession> {
        let got = async {
            self.connections.get().await.map_err(|error| match error {
                PoolError::Backend(failure) => failure,
                _ => StoreError::Unavailable("the pool is closed".into()).into(),
            })
        };
        let client = self.bounded(self.connections.manager().longest_wait(), got).await?;
        Ok(SqlSession {
            client: Some(client),
            pool: self.clone(),
            is_idle: true,
            is_unusable: false.into(),
            extra_time: Duration::ZERO,
        })
    }

    /// Runs `work` until the timeout plus `extra` has passed, or an outage is known. If the
    /// connection fails, the pool's idle connections are dropped too, because they may be dead and
    /// not know it.
    async fn bounded<T>(
        &self,
        extra: Duration,
        work: impl Future<Output = SqlResult<T>>,
    ) -> SqlResult<T> {
        let timeout = self.timeout.saturating_add(extra);
        let mut outage = self.outage.clone();
        let away = async { outage.wait_for(Option::is_some).await.ok()?.clone() };
        let result = tokio::select! {
            biased;
            Some(error) = away => Err(error.into()),
            result = work => result,
            () = tokio::time::sleep(timeout) => {
                let why = format!("the database did not answer within {timeout:?}");
                Err(StoreError::Unavailable(why).into())
            }
        };
        if let Err(SqlError { kind: FailureKind::Closed | FailureKind::Other, .. }) = &result {
            self.connections.retain(|_, _| false);
        }
        result
    }
}

/// A statement for [`SqlSession::run`], which sends several together.
pub enum Statement<'a> {
    /// Statements with no parameters and no result.
    Plain(&'a str),
    Query(&'a Sql<'a>),
}

/// A [`Statement`] that is ready to be sent.
enum Prepared<'a> {
    Plain(&'a str),
    Query(tokio_postgres::Statement, Vec<&'a (dyn ToSql + Sync)>),
}

/// A connection that is borrowed from the pool. It goes back to the pool only if it is known to be
/// in no transaction.
pub struct SqlSession {
    client: Option<PooledClient>,
    pool: SessionPool,
    /// Whether the connection is in no transaction. Whoever begins one sets this to false.
    pub is_idle: bool,
    /// Whether a statement has failed or is still unanswered, so that the connection must not be
    /// reused.
    is_unusable: AtomicBool,
    /// Time that is added to the timeout of each statement, for a large write.
    pub extra_time: Duration,
}

impl SqlSession {
    fn client(&self) -> SqlResult<&PooledClient> {
        Ok(self
            .client
            .as_ref()
            .ok_or_else(|| StoreError::Unavailable("the session has ended".into()))?)
    }

    /// Runs `work` within the pool's time limits. The session counts as unusable until `work`
    /// succeeds, so it stays unusable if this future is dropped half way.
    async fn watched<T>(&self, work: impl Future<Output = SqlResult<T>>) -> SqlResult<T> {
        let was_unusable = self.is_unusable.swap(true, Ordering::Relaxed);
        let result = self.pool.bounded(self.extra_time, work).await;
        result.inspect(|_| self.is_unusable.store(was_unusable, Ordering::Relaxed))
    }

    /// Sends the statements in one round trip, and returns the last query's rows. The server runs
    /// each even after an earlier one has failed, so those that belong together must be in a
    /// transaction.
    pub async fn run(&self, statements: &[Statement<'_>]) -> SqlResult<Vec<Row>> {
        let client = self.client()?;
        let work = async {
            // All are prepared first, or a later statement could overtake one that was being
            // prepared.
            let mut prepared = Vec::new();
            for statement in statements {
                prepared.push(match statement {
                    Statement::Plain(text) => Prepared::Plain(text),
                    Statement::Query(sql) => {
                        Prepared::Query(client.prepare_cached(&sql.text).await?, sql.params())
                    }
                });
            }
            let sent = prepared.iter().map(|statement| async move {
                match statement {
                    Prepared::Plain(text) => client.batch_execute(text).await.map(|()| None),
                    Prepared::Query(statement, params) => {
                        client.query(statement, params).await.map(Some)
                    }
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

    pub async fn query(&self, sql: &Sql<'_>) -> SqlResult<Vec<Row>> {
        self.run(&[Statement::Query(sql)]).await
    }

    /// Runs a statement that is not worth keeping prepared.
    pub async fn query_once(&self, text: &str) -> SqlResult<Vec<Row>> {
        let client = self.client()?;
        self.watched(async { Ok(client.query_typed(text, &[]).await?) }).await
    }

    /// Ends the transaction with `COMMIT` or `ROLLBACK`, after `statements`.
    pub async fn end(
        &mut self,
        mut statements: Vec<Statement<'_>>,
        how: &'static str,
    ) -> SqlResult<()> {
        statements.push(Statement::Plain(how));
        self.run(&statements).await?;
        self.is_idle = true;
        Ok(())
    }
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        if !self.is_idle || *self.is_unusable.get_mut() {
            drop(self.client.take().map(PooledClient::take));
        }
    }
}
