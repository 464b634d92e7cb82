//! The operator's port: metrics, health and the dashboard. The address guard keeps agents from reaching it through the proxy.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::json;
use tokio::net::TcpListener;

use super::Gateway;
use super::site::{self, JSON, respond};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    site::serve(listener, move |request| {
        let gateway = gateway.clone();
        async move { answer(&gateway, request).await }
    })
    .await
}

async fn answer(gateway: &Gateway, request: Request<Incoming>) -> Response<Bytes> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let problem = match request.uri().path().trim_end_matches('/') {
        "/metrics" if is_read => match metrics(gateway).await {
            Ok(text) => return respond(StatusCode::OK, OPEN_METRICS, text),
            Err(error) => Some((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        },
        "/healthz" if is_read => None,
        "/readyz" if is_read => {
            why_unready(gateway).await.map(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
        }
        _ => match &gateway.pages {
            Some(pages) => return pages.answer(request, &gateway.setup()).await,
            None => Some((
                StatusCode::NOT_FOUND,
                "this port has GET /metrics, /healthz and /readyz".into(),
            )),
        },
    };
    let (status, body) = match problem {
        Some((status, reason)) => (status, json!({"ok": false, "reason": reason})),
        None => (StatusCode::OK, json!({"ok": true})),
    };
    respond(status, JSON, format!("{body}\n"))
}

async fn why_unready(gateway: &Gateway) -> Option<String> {
    if *gateway.is_stopping.borrow() {
        return Some("the gateway is stopping".into());
    }
    gateway.store.check_health().await.err().map(|error| error.to_string())
}

async fn metrics(gateway: &Gateway) -> Result<String, std::fmt::Error> {
    let setup = gateway.setup();
    let unsettled =
        gateway.store.read(|view| Ok((view.unknown()?.len(), view.in_flight()?.len()))).await;
    let is_up = unsettled.is_ok() && gateway.store.check_usable().await.is_ok();
    let mut levels = vec![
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
        levels.push(("actions_unknown", "Actions in the ledger whose outcome is unknown", unknown));
        levels.push(("actions_in_flight", "Actions in the ledger that are being sent", in_flight));
    }
    gateway.metrics.render(&levels)
}
