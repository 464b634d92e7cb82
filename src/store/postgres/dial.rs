//! Making a connection: to whichever of the URL's hosts is the primary.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::sql::{Failed, Tried};
use crate::ledger::{StoreError, StoreResult};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A plan is kept for the session, and may be made while the tables are still empty.
/// A peer that vanishes without closing is noticed within about ten seconds.
const SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3";

#[derive(Clone)]
pub struct Dialler {
    /// One for each host.
    configs: Vec<Config>,
    /// The host to try first: the last that worked.
    first: Arc<AtomicUsize>,
    /// Whether a connection has been seen to keep one server session to itself.
    has_own_sessions: Arc<AtomicBool>,
    tls: MakeRustlsConnect,
    time_each: Duration,
    /// Statements that each session begins with.
    pub settings: &'static str,
}

impl Dialler {
    pub fn new(address: &Address) -> StoreResult<Self> {
        let all = &address.config;
        let mut dialler = Self {
            configs: (0..all.get_hosts().len()).map(|place| for_host(all, place)).collect(),
            first: Arc::default(),
            has_own_sessions: Arc::default(),
            tls: address.tls.connector().map_err(StoreError::Unavailable)?,
            time_each: *all.get_connect_timeout().unwrap_or(&CONNECT_TIME),
            settings: "",
        };
        dialler.call_itself(all.get_application_name().unwrap_or("continuum"));
        Ok(dialler)
    }

    pub fn call_itself(&mut self, name: &str) {
        for config in &mut self.configs {
            config.application_name(name);
        }
    }

    pub fn longest_wait(&self) -> Duration {
        self.time_each.saturating_mul(u32::try_from(self.configs.len()).unwrap_or(u32::MAX))
    }

    async fn connect(&self, config: &Config) -> Tried<ClientWrapper> {
        let (client, mut connection) = config.connect(self.tls.clone()).await?;
        let opening = format!("{SETTINGS}; {}; SELECT pg_is_in_recovery()", self.settings);
        let open = async {
            self.refuse_pooler(&client, config).await?;
            first_cell(&client, &opening).await
        };
        let is_in_recovery = tokio::select! {
            biased;
            said = open => said?,
            ended = &mut connection => ended.map(|()| None)?,
        };
        // A replica can lag, and cannot tell which commits are still under way.
        if is_in_recovery.is_some_and(|answer| answer == "t") {
            return Err(StoreError::Unavailable(
                "the server is a replica; name the primary".into(),
            )
            .into());
        }
        // Whoever uses the client hears of its end.
        Ok(ClientWrapper::new(client, tokio::spawn(async { drop(connection.await) })))
    }

    /// Fails behind a pooler that lends its server sessions out by the transaction. Prepared
    /// statements and signs of life need a session, and our settings would leak to other clients,
    /// so this comes before any `SET`. Such a pooler either gives two clients the same session in
    /// turn, or gives one client different sessions.
    async fn refuse_pooler(&self, client: &Client, config: &Config) -> Tried<()> {
        if self.has_own_sessions.load(Ordering::Relaxed) {
            return Ok(());
        }
        // A server that is short of connections is asked again at the next one.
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

async fn first_cell(client: &Client, statements: &str) -> Tried<Option<String>> {
    Ok(client.simple_query(statements).await?.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    }))
}

impl Manager for Dialler {
    type Type = ClientWrapper;
    type Error = Failed;

    async fn create(&self) -> Tried<ClientWrapper> {
        let (first, mut failures) = (self.first.load(Ordering::Relaxed), Vec::new());
        for (place, config) in
            self.configs.iter().enumerate().cycle().skip(first).take(self.configs.len())
        {
            match tokio::time::timeout(self.time_each, Box::pin(self.connect(config))).await {
                Ok(Ok(client)) => {
                    self.first.store(place, Ordering::Relaxed);
                    return Ok(client);
                }
                Ok(Err(failed)) => failures.push(failed.fault.to_string()),
                Err(_) => failures
                    .push(format!("the database did not answer within {:?}", self.time_each)),
            }
        }
        Err(StoreError::Unavailable(failures.join("; the next host: ")).into())
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Failed> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// The client's own walk through several hosts has no time limit past the TCP connection.
fn for_host(all: &Config, place: usize) -> Config {
    let mut one = Config::new();
    match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => one.host(name),
        #[cfg(unix)]
        Some(Host::Unix(directory)) => one.host_path(directory),
        None => &mut one,
    };
    all.get_hostaddrs().get(place).map(|ip| one.hostaddr(*ip));
    all.get_ports().get(place).or(all.get_ports().first()).map(|port| one.port(*port));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_tcp_user_timeout().map(|time| one.tcp_user_timeout(*time));
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle());
    one.channel_binding(all.get_channel_binding());
    one
}
