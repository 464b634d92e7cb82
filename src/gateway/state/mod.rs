//! The state that all connections and background tasks of a running gateway share.

pub mod halts;
pub mod replies;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use quick_cache::sync::Cache;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, watch};

use self::halts::Halts;
use self::replies::OpenReplies;
use super::api::Api;
use super::setup::Setup;
use super::telemetry::journal::Journal;
use super::telemetry::metrics::Metrics;
use super::telemetry::tally::RequestTally;
use crate::model::digest::Digest;
use crate::model::ids::{AgentName, PlainName, RunId};
use crate::model::launch::LaunchRef;
use crate::model::refusal::Refusal;
use crate::ops::agent::runs::RunResolver;
use crate::ops::throttle::Throttle;
use crate::ops::turns::{Turn, Turns};
use crate::policy::Policy;
use crate::policy::rules::transparent::StandInNames;
use crate::store::{Lease, Store};
use crate::upstream::gauge::Gauge;

/// The most commands that an agent which shares the limits has in the store's queue.
pub const MAX_COMMANDS_EACH: usize = 16;

/// A running gateway. Unlike a [`Setup`], all of this survives a reload of the config.
pub struct Gateway {
    /// The config in force. The value changes at each reload.
    pub setups: watch::Receiver<Arc<Setup>>,
    pub store: Arc<Store>,
    pub runs: Arc<RunResolver>,
    /// The launch that every request belongs to. Only the private gateway of `exec` has one.
    pub launch: Option<LaunchRef>,
    pub api: Box<dyn Api>,
    /// Shows other processes that this gateway is alive, and so that its sends are still in flight.
    pub lease: Arc<Lease>,
    /// The runtimes that serve connections.
    pub shards: Vec<Handle>,

    pub metrics: Arc<Metrics>,
    /// Counts requests for the summary of `exec`. `None` in a standalone gateway.
    pub tally: Option<Arc<RequestTally>>,
    pub journal: Journal,

    pub throttle: Throttle,
    pub halts: Halts,
    pub open_replies: OpenReplies,
    /// The names that an isolated command has looked up, and the address that each was given.
    pub dns_names: Mutex<StandInNames>,
    /// The name that an MCP client gave in its handshake, by its run, its agent and the server.
    pub mcp_clients: Cache<(Option<RunId>, Option<AgentName>, String), PlainName>,
    /// When each recent request to a model was last answered, by its digest.
    pub model_calls: Cache<Digest, Instant>,

    /// Open connections from clients.
    pub connections: Gauge,
    /// Requests for upstreams, until their responses end. Only those of agents that share the limits
    /// are counted.
    pub open_requests: Gauge,
    /// The commands that such agents have in the store's queue.
    pub store_turns: Turns,
    /// Duplicates that are waiting for the outcome of the first request.
    pub waiting_duplicates: Gauge,
    /// Requests that are waiting for an approval, or for a verdict on a possible repeat.
    pub held_requests: Gauge,
    /// Model calls whose replies are still to be charged to a cap.
    pub metered_calls: Gauge,
    /// Bytes of bodies in memory.
    pub buffered_bytes: Gauge,

    /// Once this is true, each listener accepts the connections that are already queued, and ends.
    pub is_closing: watch::Sender<bool>,
    /// Once this is true, each HTTP connection finishes its current requests, and closes.
    pub is_stopping: watch::Sender<bool>,
    /// Once this is true, each HTTP connection is dropped, whatever it is doing.
    pub is_cutting_off: watch::Sender<bool>,
    /// Each guarded request holds a read lock until its outcome is recorded. Shutdown takes the
    /// write lock, which waits for those requests and keeps new ones out.
    pub shutdown_lock: Arc<RwLock<()>>,
}

impl Gateway {
    /// Returns the config that is in force now.
    pub fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    /// Waits until an agent that shares the limits may add a command to the store's queue. Hundreds of
    /// one agent's commands in each commit would make every other agent's commit slow.
    pub async fn store_turn(
        &self,
        policy: &Policy,
        agent: Option<&AgentName>,
    ) -> Result<Option<Turn>, Refusal> {
        let Some(agent) = policy.sharer(agent) else { return Ok(None) };
        let turn = self.store_turns.take(Some(agent), policy.limits.store_wait).await;
        turn.map(Some).ok_or_else(|| Refusal::over_share("store_queue"))
    }

    pub fn dns_names(&self) -> MutexGuard<'_, StandInNames> {
        self.dns_names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the gateway begins to stop.
    pub async fn stopping(&self) {
        drop(self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
    }

    /// Waits until a gateway that is stopping has run out of time for its connections.
    pub async fn cutting_off(&self) {
        drop(self.is_cutting_off.subscribe().wait_for(|is_cutting_off| *is_cutting_off).await);
    }

    /// Waits until a policy is in force for which `is_allowed` returns false.
    pub async fn revoked(&self, is_allowed: impl Fn(&Policy) -> bool) {
        if self.setups.clone().wait_for(|setup| !is_allowed(&setup.policy)).await.is_err() {
            // The config will never be reloaded again.
            std::future::pending().await
        }
    }
}
