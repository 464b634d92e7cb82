//! Making a connection: to whichever of the URL's hosts is the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio_postgres::config::Host;
use tokio_postgres::{Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::sql::{Failed, Tried};
use crate::ledger::{Fault, Read};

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
    tls: MakeRustlsConnect,
    time_each: Duration,
    /// Statements that each session begins with.
    pub settings: &'static str,
}

impl Dialler {
    pub fn new(address: &Address) -> Read<Self> {
        let all = &address.config;
        let mut dialler = Self {
            configs: (0..all.get_hosts().len()).map(|place| for_host(all, place)).collect(),
            first: Arc::default(),
            tls: address.tls.connector().map_err(Fault::Unavailable)?,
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
        let said = tokio::select! {
            biased;
            said = client.simple_query(&opening) => said?,
            ended = &mut connection => ended.map(|()| Vec::new())?,
        };
        // A replica can lag, and cannot tell which commits are still under way.
        if said
            .iter()
            .any(|it| matches!(it, SimpleQueryMessage::Row(row) if row.get(0) == Some("t")))
        {
            return Err(
                Fault::Unavailable("the server is a replica; name the primary".into()).into()
            );
        }
        // Whoever uses the client hears of its end.
        Ok(ClientWrapper::new(client, tokio::spawn(async { drop(connection.await) })))
    }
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
        Err(Fault::Unavailable(failures.join("; the next host: ")).into())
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
