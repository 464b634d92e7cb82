//! Starts a gateway's listeners and background tasks, and shuts them down in order.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::admin::{AdminServer, Monitor};
use super::api::Api;
use super::background::{housekeeping, probes, pruning, watching, webhooks};
use super::listen::dns;
use super::listen::listener::{self, Listeners};
use super::setup::Setup;
use super::state::{Gateway, MAX_COMMANDS_EACH};
use super::telemetry::metrics::Metrics;
use super::telemetry::tally::RequestTally;
use crate::model::launch::LaunchRef;
use crate::ops::agent::runs::RunResolver;
use crate::ops::turns::Turns;
use crate::store::{Lease, Store};
use crate::upstream::gauge::Gauge;

/// After the last guarded request settles, its response gets at least this long to reach the client.
const MIN_LAST_RESPONSE_TIME: Duration = Duration::from_secs(1);
/// The longest that a gateway which lingers goes on serving after it is told to stop.
const MAX_LINGER: Duration = Duration::from_secs(2);
/// The longest that a stopping gateway spends on its last webhooks.
const MAX_LAST_WEBHOOKS_TIME: Duration = Duration::from_secs(3);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most MCP sessions, and the most model calls, that a gateway remembers.
const MAX_REMEMBERED: usize = 4096;

/// The parts that the application supplies to [`run`].
pub struct Wiring {
    /// The config in force. The application sends a new value at each reload.
    pub setups: watch::Receiver<Arc<Setup>>,
    pub store: Arc<Store>,
    pub runs: Arc<RunResolver>,
    /// The launch that every request belongs to, if the gateway serves one command.
    pub launch: Option<LaunchRef>,
    pub api: Box<dyn Api>,
    pub admin: Option<Box<dyn AdminServer>>,
    pub lease: Arc<Lease>,
    pub metrics: Arc<Metrics>,
    pub tally: Option<Arc<RequestTally>>,
    /// Whether the gateway, when told to stop, first serves the requests that clients have already
    /// written. `exec` needs this, because its command has exited and cannot try again.
    pub lingers: bool,
    /// The runtimes that serve connections.
    pub shards: Vec<Handle>,
}

/// Serves until `stop` completes, and then drains the open connections.
pub async fn run(wiring: Wiring, listeners: Listeners, stop: impl Future<Output = ()>) {
    let Wiring { setups, store, runs, launch, api, admin, lease, metrics, tally, lingers, shards } =
        wiring;
    let gateway = Arc::new(Gateway {
        setups,
        store,
        runs,
        launch,
        api,
        lease,
        shards,
        metrics,
        tally,
        journal: Default::default(),
        throttle: Default::default(),
        halts: Default::default(),
        open_replies: Default::default(),
        dns_names: Default::default(),
        mcp_clients: Cache::new(MAX_REMEMBERED),
        model_calls: Cache::new(MAX_REMEMBERED),
        connections: Gauge::default(),
        open_requests: Gauge::default(),
        store_turns: Turns::new(Semaphore::MAX_PERMITS, MAX_COMMANDS_EACH),
        waiting_duplicates: Gauge::default(),
        held_requests: Gauge::default(),
        metered_calls: Gauge::default(),
        buffered_bytes: Gauge::default(),
        is_closing: watch::Sender::new(false),
        is_stopping: watch::Sender::new(false),
        is_cutting_off: watch::Sender::new(false),
        shutdown_lock: Arc::default(),
    });
    // These servers keep answering while the gateway drains, and end when this set is dropped.
    let mut side_servers = JoinSet::new();
    if let (Some(server), Some(listener)) = (&admin, listeners.admin) {
        side_servers.spawn(server.serve(listener, Monitor::new(gateway.clone())));
    }
    if let Some(socket) = listeners.dns {
        side_servers.spawn(dns::answer_queries(gateway.clone(), socket));
    }
    let serve_then_drain = async {
        let mut accept_loops = JoinSet::new();
        for listener in listeners.agents {
            accept_loops.spawn(listener::accept_loop(gateway.clone(), listener));
        }
        stop.await;
        if lingers {
            drop(timeout(MAX_LINGER, linger(&gateway, &mut accept_loops)).await);
        }
        accept_loops.shutdown().await;
        drain(&gateway).await;
    };
    // Only the first branch ever completes. The others run until it does.
    tokio::select! {
        () = serve_then_drain => {}
        () = housekeeping::run(&gateway) => {}
        () = gateway.halts.poll(&gateway.store) => {}
        () = webhooks::run(&gateway) => {}
        () = probes::run(&gateway) => {}
        () = pruning::run(&gateway) => {}
        () = watching::run(&gateway) => {}
        () = gateway.journal.flush_forever(&gateway.store) => {}
    }
}

/// Accepts the connections that are already queued, and serves all connections until they close.
async fn linger(gateway: &Gateway, accept_loops: &mut JoinSet<()>) {
    gateway.is_closing.send_replace(true);
    while accept_loops.join_next().await.is_some() {}
    all_connections_closed(gateway).await;
}

/// Waits for open traffic to end, then writes the journal and sends the last webhooks. Guarded
/// requests get as long as they need to settle. Other traffic gets `limits.drain_time`. So do the
/// replies that are being recorded, except that `exec` gives them `limits.recording_time`.
async fn drain(gateway: &Gateway) {
    let setup = gateway.setup();
    let limits = &setup.policy.limits;
    let deadline = Instant::now() + limits.drain_time;
    let recording_deadline = gateway.launch.map(|_| Instant::now() + limits.recording_time);
    gateway.is_stopping.send_replace(true);
    let _no_guarded_requests = gateway.shutdown_lock.write().await;

    let deadline = deadline.max(Instant::now() + MIN_LAST_RESPONSE_TIME);
    if timeout_at(deadline, all_connections_closed(gateway)).await.is_err() {
        let connections = gateway.connections.level();
        tracing::warn!(connections, "closing what is still open after limits.drain_time");
        gateway.is_cutting_off.send_replace(true);
    }
    let all_recorded =
        wait_until(|| gateway.open_replies.is_empty() && gateway.metered_calls.level() == 0);
    if timeout_at(recording_deadline.unwrap_or(deadline), all_recorded).await.is_err() {
        tracing::warn!("giving up on the replies that are still being recorded or charged");
    }
    gateway.journal.flush(&gateway.store).await;
    drop(timeout(MAX_LAST_WEBHOOKS_TIME, webhooks::send_pending(gateway)).await);
}

async fn all_connections_closed(gateway: &Gateway) {
    wait_until(|| gateway.connections.level() == 0).await;
}

async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
}
