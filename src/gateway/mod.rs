//! The proxy: listener, interception, the request pipeline and refusals.

pub mod background;
pub mod ca;
pub mod listen;
pub mod request;
pub mod telemetry;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use ca::CertificateAuthority;
use http::{Request, Response};
use listen::listener::Listeners;
use telemetry::metrics::Metrics;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::ops::agent::runs::Runs;
use crate::ops::notify::Notifier;
use crate::ops::operator::reconcile::Prober;
use crate::ops::recovery::workspace::Workspace;
use crate::policy::Policy;
use crate::store::{Lease, Store};
use crate::upstream::Upstreams;
use crate::upstream::gauge::Gauge;
use background::journal;
use background::probes;
use futures_util::future::BoxFuture;
use listen::listener;
use listen::transparent;
use request::halts;
use request::throttle;
pub use telemetry::monitor::Monitor;
use telemetry::tally;
use tokio::net::TcpListener;

/// The name under which the agent's API is reached through the proxy.
pub const API_HOST: &str = "continuum.internal";
/// The least time that the last settlements' answers get to reach their clients.
const FAREWELL: Duration = Duration::from_secs(1);
const MAX_LINGER: Duration = Duration::from_secs(2);
const MAX_LAST_NOTICES: Duration = Duration::from_secs(3);
const DRAIN_POLL: Duration = Duration::from_millis(5);

pub type ApiReply<'a> = Pin<Box<dyn Future<Output = Result<Response<Bytes>, Refusal>> + Send + 'a>>;

/// Whose a request is.
#[derive(Default)]
pub struct Sender {
    /// `None` if the config names no agents.
    pub caller: Option<Caller>,
    /// `None` if it has no run yet.
    pub run: Option<RunId>,
    /// False if `run` is only the gateway's fallback.
    pub is_run_its_own: bool,
}

/// What answers requests that are addressed to the gateway itself.
pub trait Api: Send + Sync {
    /// Whether anyone who can connect may call `path`.
    fn is_public(&self, path: &str) -> bool;

    fn max_body_bytes(&self, path: &str) -> usize;

    fn call<'a>(
        &'a self,
        request: Request<Bytes>,
        sender: Sender,
        setup: &'a Setup,
    ) -> ApiReply<'a>;
}

/// Serves the operator's port.
pub trait AdminServer: Send + Sync {
    fn serve(&self, listener: TcpListener, monitor: Monitor) -> BoxFuture<'static, ()>;
}

/// All that one reading of the config gives. A request keeps the one that it began with.
pub struct Setup {
    pub policy: Arc<Policy>,
    pub upstreams: Arc<Upstreams>,
    pub prober: Arc<Prober>,
    pub notifier: Notifier,
    pub authority: CertificateAuthority,
    /// Confined to what an agent may name.
    pub workspace: Workspace,
    /// The config has changed since, and was refused.
    pub is_outdated: AtomicBool,
}

/// What a gateway is made of.
pub struct Wiring {
    pub setups: watch::Receiver<Arc<Setup>>,
    pub store: Arc<Store>,
    pub runs: Arc<Runs>,
    pub api: Box<dyn Api>,
    pub admin: Option<Box<dyn AdminServer>>,
    pub lease: Arc<Lease>,
    pub metrics: Arc<Metrics>,
    pub tally: Option<Arc<tally::Tally>>,
    /// Whether it first takes the requests that were written before `stop`. Their sender has ended,
    /// and could not try again.
    pub lingers: bool,
    /// The runtimes that serve connections.
    pub shards: Vec<Handle>,
}

pub struct Gateway {
    wiring: Wiring,
    journal: journal::Journal,
    throttle: throttle::Throttle,
    resolver: transparent::TransparentResolver,
    connections: Gauge,
    waiting_duplicates: Gauge,
    held_requests: Gauge,
    halts: halts::Halts,
    buffered_bytes: Gauge,
    /// Each listener ends once it has no connection waiting.
    is_closing: watch::Sender<bool>,
    is_stopping: watch::Sender<bool>,
    /// Read-locked by each guarded request until it is settled; write-locked to wait for them.
    busy: Arc<RwLock<()>>,
}

impl std::ops::Deref for Gateway {
    type Target = Wiring;

    fn deref(&self) -> &Wiring {
        &self.wiring
    }
}

/// Serves until `stop`, then drains.
pub async fn run(wiring: Wiring, listeners: Listeners, stop: impl Future<Output = ()>) {
    let gateway = Arc::new(Gateway {
        wiring,
        journal: Default::default(),
        throttle: Default::default(),
        resolver: Default::default(),
        connections: Gauge::default(),
        waiting_duplicates: Gauge::default(),
        held_requests: Gauge::default(),
        halts: Default::default(),
        buffered_bytes: Gauge::default(),
        is_closing: watch::Sender::new(false),
        is_stopping: watch::Sender::new(false),
        busy: Arc::default(),
    });
    let mut beside = JoinSet::new();
    if let (Some(server), Some(listener)) = (&gateway.admin, listeners.admin) {
        beside.spawn(server.serve(listener, Monitor::new(gateway.clone())));
    }
    listeners.dns.map(|it| beside.spawn(transparent::answer_queries(gateway.clone(), it)));
    let serving = async {
        let accept = |it| listener::accept(gateway.clone(), it);
        let mut accepting: JoinSet<_> = listeners.agents.into_iter().map(accept).collect();
        stop.await;
        if gateway.lingers {
            gateway.is_closing.send_replace(true);
            let heard_out = async {
                while accepting.join_next().await.is_some() {}
                gateway.emptied().await;
            };
            drop(timeout(MAX_LINGER, heard_out).await);
        }
        accepting.shutdown().await;
        gateway.drain().await;
    };
    tokio::select! {
        () = serving => {}
        () = gateway.keep_house() => {}
        () = gateway.keep_halts() => {}
        () = gateway.keep_notifying() => {}
        () = gateway.keep_probing() => {}
        () = gateway.journal.keep_flushing(&gateway.store) => {}
    }
}

impl Gateway {
    fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    async fn stopping(&self) {
        drop(self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
    }

    /// Ends once a policy is loaded under which `holds` does not.
    async fn revoked(&self, holds: impl Fn(&Policy) -> bool) {
        if self.setups.clone().wait_for(|setup| !holds(&setup.policy)).await.is_err() {
            std::future::pending().await
        }
    }

    async fn emptied(&self) {
        while self.connections.level() > 0 {
            sleep(DRAIN_POLL).await;
        }
    }

    /// Guarded requests settle however long they take. Other traffic gets `drain_time`.
    async fn drain(&self) {
        let until = Instant::now() + self.setup().policy.limits.drain_time;
        self.is_stopping.send_replace(true);
        let _closed = self.busy.write().await;
        if timeout_at(until.max(Instant::now() + FAREWELL), self.emptied()).await.is_err() {
            let connections = self.connections.level();
            tracing::warn!(connections, "closing what is still open after limits.drain_time");
        }
        self.journal.flush(&self.store).await;
        drop(timeout(MAX_LAST_NOTICES, self.notify_once()).await);
    }

    /// A new config starts the probes afresh, since it may be the mending of one.
    async fn keep_probing(&self) {
        let mut setups = self.setups.clone();
        loop {
            let prober = setups.borrow_and_update().prober.clone();
            tokio::select! {
                () = probes::keep_probing(prober) => {}
                Ok(()) = setups.changed() => {}
            }
        }
    }
}
