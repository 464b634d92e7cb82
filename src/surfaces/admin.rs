//! The gateway's admin port, which serves metrics, health checks and the dashboard to operators.
//!
//! The proxy's address guard keeps agents from reaching this port through the proxy.

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::any_service;
use futures_util::future::BoxFuture;
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;

use super::dashboard::GatewayDashboard;
use super::http_server::{JSON, normalize_paths, respond, restore_uris, serve};
use crate::gateway::{AdminServer, Monitor};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The server that a gateway runs on its admin port.
pub struct AdminPort {
    dashboard: GatewayDashboard,
}

impl AdminPort {
    pub fn new(dashboard: GatewayDashboard) -> Self {
        Self { dashboard }
    }
}

impl AdminServer for AdminPort {
    fn serve(&self, listener: TcpListener, monitor: Monitor) -> BoxFuture<'static, ()> {
        let dashboard = self.dashboard.router(monitor.clone());
        Box::pin(serve(listener, router(monitor, dashboard)))
    }
}

/// The three routes here need no login. Every other request goes to the dashboard, including one
/// for these paths with another method.
fn router(monitor: Monitor, dashboard: Router) -> Router {
    let dashboard = restore_uris(dashboard);
    let or_dashboard = || any_service(dashboard.clone());
    let routes = Router::new()
        .route("/metrics", or_dashboard().get(metrics))
        .route("/healthz", or_dashboard().get(liveness))
        .route("/readyz", or_dashboard().get(readiness))
        .fallback_service(dashboard)
        .with_state(monitor);
    normalize_paths(routes, |path| path.trim_end_matches('/').into())
}

async fn metrics(State(monitor): State<Monitor>) -> Response {
    match monitor.metrics().await {
        Ok(text) => respond(StatusCode::OK, OPEN_METRICS, text),
        Err(error) => unhealthy(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

/// Succeeds whenever the process can answer at all.
async fn liveness() -> Response {
    healthy()
}

/// Succeeds if the gateway should be given traffic.
async fn readiness(State(monitor): State<Monitor>) -> Response {
    match monitor.why_unready().await {
        None => healthy(),
        Some(reason) => unhealthy(StatusCode::SERVICE_UNAVAILABLE, &reason),
    }
}

fn healthy() -> Response {
    respond(StatusCode::OK, JSON, format!("{}\n", json!({"ok": true})))
}

fn unhealthy(status: StatusCode, reason: &str) -> Response {
    respond(status, JSON, format!("{}\n", json!({"ok": false, "reason": reason})))
}
