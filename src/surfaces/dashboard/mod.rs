//! The dashboard: web pages on which operators watch the ledger and make their decisions.
//!
//! Pages are rendered on the server with maud. There is no build step, and nothing is fetched from
//! another site. Text that an agent wrote is untrusted, and must go through [`components::text`].
//!
//! Start at [`routes`], which lists every route and the guards in front of it.

mod components;
mod fields;
mod forms;
mod guards;
mod layout;
mod login;
mod pages;
mod paging;
mod responses;
mod routes;
mod sessions;
mod verifier;
mod visit;

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;

use self::sessions::Sessions;
use self::verifier::BackgroundVerifier;
use super::api::call_target::{ContextOpener, open};
use super::http_server;
use crate::gateway::Monitor;
use crate::model::refusal::Refusal;
use crate::ops::agent::calls::{CallContext, CallerKind};
use crate::ops::operator::undo::Undoer;
use crate::store::Store;

/// Returns the store and the config as they are now. The dashboard calls this for each request, so
/// that an edit of the config takes effect without a restart.
type ContextLoader =
    Arc<dyn Fn() -> BoxFuture<'static, Result<CallContext, Refusal>> + Send + Sync>;

/// Builds the sender of undos for a store. It reads the config's certificates, so few requests need it.
pub type UndoerOpener = Arc<dyn Fn(Arc<Store>) -> Result<Undoer, Refusal> + Send + Sync>;

/// What the dashboard remembers between requests. Clones share it.
#[derive(Clone)]
pub struct Dashboard {
    sessions: Arc<Sessions>,
    verifier: Arc<BackgroundVerifier>,
    open_undoer: UndoerOpener,
}

impl Dashboard {
    /// Creates the dashboard that will listen on `address`. If that is a loopback address, this
    /// also returns the token for a login link, with which a person needs no operator's token.
    pub fn new(
        address: SocketAddr,
        open_undoer: UndoerOpener,
    ) -> Result<(Self, Option<String>), getrandom::Error> {
        let link_token = address.ip().is_loopback().then(sessions::random_secret).transpose()?;
        let sessions = Arc::new(Sessions::new(address.port(), link_token.as_deref()));
        Ok((Self { sessions, verifier: Arc::default(), open_undoer }, link_token))
    }

    /// Serves the dashboard on a port of its own, until this future is dropped.
    pub async fn serve(self, listener: TcpListener, opener: ContextOpener) {
        let load_context = move || {
            let opener = opener.clone();
            async move { Ok(CallContext { caller_kind: CallerKind::Person, ..open(&opener).await? }) }.boxed()
        };
        http_server::serve(listener, routes::router(self, Arc::new(load_context))).await
    }
}

/// The dashboard as a gateway serves it on its admin port, with the gateway's own store.
pub struct GatewayDashboard {
    pub dashboard: Dashboard,
    pub store: Arc<Store>,
    /// How the commands that pages suggest begin, such as `continuum`.
    pub program: String,
}

impl GatewayDashboard {
    /// Builds the dashboard's router, which gets the config that is in force from `monitor`.
    pub(super) fn router(&self, monitor: Monitor) -> Router {
        let store = self.store.clone();
        let program = self.program.clone();
        let load_context = move || {
            let setup = monitor.setup();
            let context = CallContext {
                store: store.clone(),
                policy: setup.policy.clone(),
                workspace: setup.workspace.clone(),
                program: program.clone(),
                caller_kind: CallerKind::Person,
            };
            ready(Ok(context)).boxed()
        };
        routes::router(self.dashboard.clone(), Arc::new(load_context))
    }
}
