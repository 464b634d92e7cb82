//! The interface between a running gateway and its admin port, which `surfaces::admin` serves.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::net::TcpListener;

use super::setup::Setup;
use super::state::Gateway;
use crate::ops::caps;

/// Serves the admin port, which is for operators and their monitoring.
pub trait AdminServer: Send + Sync {
    /// Returns a future that answers connections on `listener` until it is dropped.
    fn serve(&self, listener: TcpListener, monitor: Monitor) -> BoxFuture<'static, ()>;
}

/// A read-only handle on a running gateway.
#[derive(Clone)]
pub struct Monitor {
    gateway: Arc<Gateway>,
}

impl Monitor {
    pub(super) fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway }
    }

    /// Returns the config that is in force now.
    pub fn setup(&self) -> Arc<Setup> {
        self.gateway.setup()
    }

    /// Returns why the gateway should be given no traffic, or `None` if it is ready.
    pub async fn why_unready(&self) -> Option<String> {
        let gateway = &self.gateway;
        if *gateway.is_stopping.borrow() {
            return Some("the gateway is stopping".into());
        }
        gateway.store.check_health().await.err().map(|error| error.to_string())
    }

    /// Renders every metric as OpenMetrics text.
    pub async fn metrics(&self) -> Result<String, std::fmt::Error> {
        let gateway = &self.gateway;
        let setup = gateway.setup();
        let unsettled = gateway
            .store
            .read(|snapshot| Ok((snapshot.unknown()?.len(), snapshot.in_flight()?.len())))
            .await;
        let is_up = unsettled.is_ok() && gateway.store.check_usable().await.is_ok();
        let mut gauges = vec![
            ("client_connections", "Open connections from clients", gateway.connections.level()),
            (
                "upstream_connections",
                "Open connections to upstreams",
                setup.upstreams.connections.level(),
            ),
            ("buffered_bytes", "Bytes of bodies held in memory", gateway.buffered_bytes.level()),
            (
                "waiting_duplicates",
                "Duplicates waiting for the first request",
                gateway.waiting_duplicates.level(),
            ),
            ("held_requests", "Requests held for an approval", gateway.held_requests.level()),
            ("learning", "1 if requests that meet no rule pass", setup.policy.is_learning.into()),
            ("store_up", "1 if the ledger can be read and written", is_up.into()),
        ];
        if let Ok((unknown, in_flight)) = unsettled {
            gauges.push((
                "actions_unknown",
                "Actions in the ledger whose outcome is unknown",
                unknown,
            ));
            gauges.push((
                "actions_in_flight",
                "Actions in the ledger that are being sent",
                in_flight,
            ));
        }
        let policy = setup.policy.clone();
        let by_cap = gateway.store.read(move |snapshot| caps::list(snapshot, &policy)).await;
        let fullest: Vec<_> =
            by_cap.into_iter().flatten().filter_map(|uses| uses.into_iter().next()).collect();
        let warned = fullest.iter().filter(|fullest| fullest.warning).count();
        gauges.push(("caps_warning", "Caps that have a total at or above their warn_at", warned));
        gateway.metrics.render(&gauges, &fullest)
    }
}
