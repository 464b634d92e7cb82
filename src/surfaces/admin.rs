//! The operator's port: metrics, health and the dashboard. The address guard keeps agents from reaching it through the proxy.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::json;
use tokio::net::TcpListener;

use super::dashboard::OnGateway;
use super::http_server::{self, JSON, respond};
use crate::gateway::{AdminServer, Monitor};
use futures_util::future::BoxFuture;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct AdminPort {
    dashboard: Arc<OnGateway>,
}

impl AdminPort {
    pub fn new(dashboard: OnGateway) -> Self {
        Self { dashboard: Arc::new(dashboard) }
    }
}

impl AdminServer for AdminPort {
    fn serve(&self, listener: TcpListener, monitor: Monitor) -> BoxFuture<'static, ()> {
        let dashboard = self.dashboard.clone();
        Box::pin(http_server::serve(listener, move |request| {
            let (monitor, dashboard) = (monitor.clone(), dashboard.clone());
            async move { answer(&monitor, &dashboard, request).await }
        }))
    }
}

async fn answer(
    monitor: &Monitor,
    dashboard: &OnGateway,
    request: Request<Incoming>,
) -> Response<Bytes> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let problem = match request.uri().path().trim_end_matches('/') {
        "/metrics" if is_read => match monitor.metrics().await {
            Ok(text) => return respond(StatusCode::OK, OPEN_METRICS, text),
            Err(error) => Some((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        },
        "/healthz" if is_read => None,
        "/readyz" if is_read => {
            monitor.why_unready().await.map(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
        }
        _ => return dashboard.answer(request, &monitor.setup()).await,
    };
    let (status, body) = match problem {
        Some((status, reason)) => (status, json!({"ok": false, "reason": reason})),
        None => (StatusCode::OK, json!({"ok": true})),
    };
    respond(status, JSON, format!("{body}\n"))
}
