//! Makes a connection to whichever of the URL's hosts is the primary.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors::{SqlError, SqlResult};
use super::settings::address::Address;
use crate::ledger::{StoreError, StoreResult};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The settings of every session. A query's plan is kept for the whole session, and may be made
/// while the tables are still empty, so the planner is told always to use the indexes. The
/// keepalives let the server notice within about ten seconds that a gateway has vanished without
/// closing its connection.
const SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3";

/// Opens connections for a pool, trying each of the URL's hosts in turn.
#[derive(Clone)]
pub struct Dialler {
    /// One configuration for each host.
    configs: Vec<Config>,
    /// The index of the host to try first, which is the last one that worked.
    first: Arc<AtomicUsize>,
    /// Whether a connection has been seen to keep one server session to itself.
    has_own_sessions: Arc<AtomicBool>,
    tls: MakeRustlsConnect,
    /// How long to wait for each host.
    host_timeout: Duration,
    /// Statements that each session begins with.
    pub settings: &'static str,
}

impl Dialler {
    pub fn new(address: &Address) -> StoreResult<Self> {
        let all = &address.config;
        let mut dialler = Self {
            configs: (0..all.get_hosts().len()).map(|place| for_host(address, place)).collect(),
            first: Arc::default(),
            has_own_sessions: Arc::default(),
            tls: address.tls.connector().map_err(StoreError::other)?,
            host_timeout: *all.get_connect_timeout().unwrap_or(&CONNECT_TIME),
            settings: "",
        };
        dialler.set_application_name(all.get_application_name().unwrap_or("continuum"));
        Ok(dialler)
    }

    pub fn set_application_name(&mut self, name: &str) {
        for config in &mut self.configs {
            config.application_name(name);
        }
    }

    /// Returns how long connecting can take, if every host has to be tried.
    pub fn longest_wait(&self) -> Duration {
        self.host_timeout.saturating_mul(u32::try_from(self.configs.len()).unwrap_or(u32::MAX))
    }

    async fn connect(&self, config: &Config) -> SqlResult<ClientWrapper> {
        let (client, mut connection) = config.connect(self.tls.clone()).await?;
        let opening = format!("{SETTINGS}; {}; SELECT pg_is_in_recovery()", self.settings);
        let open = async {
            self.refuse_pooler(&client, config).await?;
            first_cell(&client, &opening).await
        };
        let is_in_recovery = tokio::select! {
            biased;
            answer = open => answer?,
            ended = &mut connection => ended.map(|()| None)?,
        };
        // A replica can lag, and cannot tell which commits are still under way.
        if is_in_recovery.is_some_and(|answer| answer == "t") {
            return Err(StoreError::Unavailable(
                "the server is a replica; name the primary".into(),
            )
            .into());
        }
        // The connection's result can be dropped, because the client's next query fails if it has
        // ended.
        Ok(ClientWrapper::new(client, tokio::spawn(async { drop(connection.await) })))
    }

    /// Fails behind a pooler that lends its server sessions out by the transaction. Prepared
    /// statements and signs of life need a session, and our settings would leak to other clients,
    /// so this comes before any `SET`. Such a pooler either gives two clients the same session in
    /// turn, or gives one client different sessions.
    async fn refuse_pooler(&self, client: &Client, config: &Config) -> SqlResult<()> {
        if self.has_own_sessions.load(Ordering::Relaxed) {
            return Ok(());
        }
        // If the server has no second connection to spare, the check is left for the next
        // connection.
        let Ok((other, connection)) = config.connect(self.tls.clone()).await else { return Ok(()) };
        tokio::spawn(connection);
        let mut sessions = [HashSet::new(), HashSet::new()];
        for turn in [0, 0, 1, 0, 1, 1] {
            sessions[turn]
                .insert(first_cell([client, &other][turn], "SELECT pg_backend_pid()").await?);
        }
        if sessions.iter().any(|seen| seen.len() > 1) || sessions[0] == sessions[1] {
            return Err(StoreError::Unavailable(
                "the URL leads to a pooler in transaction mode, such as PgBouncer with pool_mode = transaction, and continuum needs sessions of its own; connect to the server itself, or use pool_mode = session".into(),
            ).into());
        }
        self.has_own_sessions.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// Runs `statements`, and returns the first column of the first row that they give.
async fn first_cell(client: &Client, statements: &str) -> SqlResult<Option<String>> {
    Ok(client.simple_query(statements).await?.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    }))
}

impl Manager for Dialler {
    type Type = ClientWrapper;
    type Error = SqlError;

    async fn create(&self) -> SqlResult<ClientWrapper> {
        let first = self.first.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for (place, config) in
            self.configs.iter().enumerate().cycle().skip(first).take(self.configs.len())
        {
            match tokio::time::timeout(self.host_timeout, Box::pin(self.connect(config))).await {
                Ok(Ok(client)) => {
                    self.first.store(place, Ordering::Relaxed);
                    return Ok(client);
                }
                Ok(Err(failure)) => failures.push(failure.error.to_string()),
                Err(_) => failures
                    .push(format!("the database did not answer within {:?}", self.host_timeout)),
            }
        }
        Err(StoreError::Unavailable(failures.join("; the next host: ")).into())
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<SqlError> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// Returns a copy of the configuration with only the host at index `place`. The client library can try several
/// hosts by itself, but it has no time limit once a TCP connection is made.
fn for_host(address: &Address, place: usize) -> Config {
    let all = &address.config;
    let mut one = Config::new();
    match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => one.host(name),
        #[cfg(unix)]
        Some(Host::Unix(directory)) => one.host_path(directory),
        None => &mut one,
    };
    if let Some(ip) = all.get_hostaddrs().get(place) {
        one.hostaddr(*ip);
    }
    if let Some(port) = all.get_ports().get(place).or(all.get_ports().first()) {
        one.port(*port);
    }
    if let Some(user) = all.get_user() {
        one.user(user);
    }
    if let Some(password) = address.password_for(place) {
        one.password(password);
    }
    if let Some(name) = all.get_dbname() {
        one.dbname(name);
    }
    if let Some(options) = all.get_options() {
        one.options(options);
    }
    if let Some(timeout) = all.get_tcp_user_timeout() {
        one.tcp_user_timeout(*timeout);
    }
    if let Some(interval) = all.get_keepalives_interval() {
        one.keepalives_interval(interval);
    }
    if let Some(count) = all.get_keepalives_retries() {
        one.keepalives_retries(count);
    }
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle());
    one.channel_binding(all.get_channel_binding());
    one
}
