//! The sidecar over HTTP: its routes, and the checks that run before them.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{map_request, map_request_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use serde_json::json;

use super::{CallDefaults, PROTOCOL_VERSION, Sidecar, find_method, openapi};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::MAX_CALL_BYTES;
use crate::policy::access::agents::Token;
use crate::policy::access::call_permissions::CallAccess;
use crate::surfaces::api::call_target::open;
use crate::surfaces::api::refuse_web_pages;
use crate::surfaces::http_server::{JSON, normalize_paths, read_body, respond, status_of};
use crate::surfaces::otlp;

/// Builds the sidecar's router.
///
/// A request that matches no other route is taken for one of the agent's calls: `POST /v1/resume`
/// and `POST /resume` both call `resume`. Tokens are checked in the handlers, because a call may
/// carry its token in its body.
pub fn router(sidecar: Arc<Sidecar>) -> Router {
    let agent_call = || any(refuse_method).post(call);
    let routes = Router::new()
        .route("/healthz", agent_call().get(health))
        .route("/v1/healthz", agent_call().get(health))
        .route("/openapi.json", agent_call().get(openapi_document))
        .route("/v1/openapi.json", agent_call().get(openapi_document))
        .route(otlp::PATH, any(refuse_method).post(export_traces))
        .fallback(agent_call())
        // A request passes through these from top to bottom.
        .layer((
            map_response(add_version_header),
            map_request(buffer_body),
            map_request(check_origin),
            map_request_with_state(sidecar.clone(), read_call_defaults),
        ))
        .with_state(sidecar);
    normalize_paths(routes, without_extra_slashes)
}

/// Drops trailing slashes, and repeated slashes before a bare name: `//healthz/` is `/healthz`.
/// The prefix `/v1/` has to be exact, so `//v1/healthz` stays as it is.
fn without_extra_slashes(path: &str) -> String {
    let path = path.trim_end_matches('/');
    match path.trim_start_matches('/') {
        versioned if versioned.starts_with("v1/") => path.into(),
        name => format!("/{name}"),
    }
}

/// A refusal, sent as `{"error": …, "code": …}`.
struct JsonRefusal(Refusal);

impl From<Refusal> for JsonRefusal {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for JsonRefusal {
    fn into_response(self) -> Response {
        let Self(refusal) = self;
        let body = json!({"error": refusal.message(), "code": refusal.code});
        respond_json(status_of(&refusal), body.to_string())
    }
}

fn respond_json(status: StatusCode, json: String) -> Response {
    respond(status, JSON, json + "\n")
}

async fn add_version_header(mut response: Response) -> Response {
    response.headers_mut().insert("continuum-version", HeaderValue::from_static(PROTOCOL_VERSION));
    response
}

/// A request's whole body, or the reason why it could not be read.
#[derive(Clone)]
struct CallBody(Result<Bytes, Refusal>);

/// Reads the body before anything is refused, since most clients read no response until they have
/// sent it all. A failure to read it is reported later, by the handler that needs the body.
async fn buffer_body(mut head: Parts, body: Body) -> Request {
    let is_export = head.method == Method::POST && head.uri.path() == otlp::PATH;
    let limit = if is_export { otlp::MAX_BODY_BYTES } else { MAX_CALL_BYTES };
    head.extensions.insert(CallBody(read_body(body, limit).await));
    Request::from_parts(head, Body::empty())
}

async fn check_origin(request: Request) -> Result<Request, JsonRefusal> {
    refuse_web_pages(request.headers())?;
    Ok(request)
}

/// Reads the `Authorization` and `Continuum-Run` headers into [`CallDefaults`].
async fn read_call_defaults(
    State(sidecar): State<Arc<Sidecar>>,
    mut request: Request,
) -> Result<Request, JsonRefusal> {
    let defaults = CallDefaults {
        token: bearer_token(request.headers()),
        run: named_run(request.headers())?.or_else(|| sidecar.run.clone()),
    };
    request.extensions_mut().insert(defaults);
    Ok(request)
}

fn bearer_token(headers: &HeaderMap) -> Option<Token> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Token::of(secret.trim().as_bytes()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}

fn named_run(headers: &HeaderMap) -> Result<Option<RunId>, Refusal> {
    let Some(name) = headers.get("continuum-run") else {
        return Ok(None);
    };
    match String::from_utf8_lossy(name.as_bytes()).parse::<RunId>() {
        Ok(run) => Ok(Some(run)),
        Err(why) => Err(Refusal::bad_request(why.to_string(), "Correct the Continuum-Run header.")),
    }
}

/// Returns the name of the call that a URI is for. The name is not percent-decoded.
fn call_name(uri: &Uri) -> &str {
    uri.path().strip_prefix("/v1/").unwrap_or(uri.path().trim_start_matches('/'))
}

async fn health() -> Response {
    respond_json(StatusCode::OK, json!({"ok": true, "version": PROTOCOL_VERSION}).to_string())
}

async fn openapi_document() -> Response {
    respond_json(StatusCode::OK, format!("{:#}", openapi::document()))
}

async fn call(
    State(sidecar): State<Arc<Sidecar>>,
    uri: Uri,
    Extension(defaults): Extension<CallDefaults>,
    Extension(CallBody(body)): Extension<CallBody>,
) -> Result<Response, JsonRefusal> {
    let method = find_method(call_name(&uri))?;
    let result = sidecar.call(method, &body?, &defaults).await?;
    Ok(respond_json(StatusCode::OK, result))
}

/// Answers a request that is not a POST: with 405 if its path names a call, and with 404 if not.
async fn refuse_method(uri: Uri) -> Result<Response, JsonRefusal> {
    let method = find_method(call_name(&uri))?;
    let body = json!({"error": format!("{} takes a POST", method.name), "code": Code::BadRequest});
    let mut response = respond_json(StatusCode::METHOD_NOT_ALLOWED, body.to_string());
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
    Ok(response)
}

/// Receives OpenTelemetry traces. Refusals go through `otlp`, which sends them in OTLP's format.
async fn export_traces(
    State(sidecar): State<Arc<Sidecar>>,
    Extension(defaults): Extension<CallDefaults>,
    Extension(CallBody(body)): Extension<CallBody>,
    head: Parts,
) -> Response {
    let admitted = sidecar.clearance.check(CallAccess::Writes, defaults.token).and(body);
    let (context, body) = match admitted {
        Ok(body) => (open(&sidecar.opener).await, body),
        Err(refusal) => (Err(refusal), Bytes::new()),
    };
    otlp::receive(Request::from_parts(head, body), context, defaults.run).await.map(Body::from)
}
