//! Every route of the dashboard, and the guards in front of each.
//!
//! The routers are nested. Each runs its guards, answers its own routes, and passes all other
//! requests on to the next:
//!
//! 1. [`router`] limits the body, and serves the static files.
//! 2. [`same_site_routes`] checks `Host` and `Origin`, and serves the login page.
//! 3. [`logged_in_routes`] checks the session and the CSRF token, and serves the rest.

use axum::Router;
use axum::body::Body;
use axum::middleware::{map_request, map_request_with_state, map_response};
use axum::routing::{MethodRouter, any};
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::responses::HandlerResult;
use super::visit::CurrentVisit;
use super::{ContextLoader, Dashboard, forms, guards, login, pages};
use crate::surfaces::http_server::{normalize_paths, respond};

const STYLESHEET: &str = include_str!("assets/style.css");
const SCRIPT: &str = include_str!("assets/live.js");
const ICON: &str = include_str!("assets/icon.svg");

/// Builds the whole dashboard's router. The static files need neither a login nor the ledger,
/// because the login page and the error page use them too.
pub fn router(dashboard: Dashboard, load_context: ContextLoader) -> Router {
    Router::new()
        .route("/assets/style.css", static_file("text/css; charset=utf-8", STYLESHEET))
        .route("/assets/live.js", static_file("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/icon.svg", static_file("image/svg+xml", ICON))
        .fallback_service(same_site_routes(dashboard, load_context))
        .layer(map_request(guards::read_form))
        .layer(map_response(guards::add_security_headers))
}

fn same_site_routes(dashboard: Dashboard, load_context: ContextLoader) -> Router {
    Router::new()
        .route("/login", any(login::follow_link).post(login::submit_token))
        .fallback_service(logged_in_routes(dashboard.clone()))
        .layer(map_request_with_state(load_context, guards::require_same_site))
        .with_state(dashboard)
}

fn logged_in_routes(dashboard: Dashboard) -> Router {
    // Starting from this, a route answers a method that it lacks with 404 instead of axum's 405.
    let or_404 = || any(no_such_route);
    let pages_and_forms = Router::new()
        .route("/", or_404().get(pages::overview))
        .route("/approvals/{id}", or_404().get(pages::approval).post(forms::decide_approval))
        .route("/repeats/{id}", or_404().get(pages::repeat).post(forms::resolve_repeat))
        .route("/actions", or_404().get(pages::action_list))
        .route("/actions/{id}", or_404().get(pages::action).post(forms::resolve_action))
        .route("/runs", or_404().get(pages::run_list))
        .route("/runs/{name}", or_404().get(pages::run))
        .route("/report", or_404().get(pages::run_report))
        .route("/undo", or_404().get(pages::undo_plan).post(forms::send_undos))
        .route("/caps", or_404().get(pages::cap_list))
        .route("/refusals", or_404().get(pages::refusal_list))
        .route("/log", or_404().get(pages::event_log))
        .route("/halts", or_404().post(forms::freeze_or_thaw))
        .route("/verify", or_404().post(forms::verify_ledger))
        .fallback(no_such_route);
    Router::new()
        .route("/logout", or_404().post(login::log_out))
        .fallback_service(normalize_paths(pages_and_forms, canonical_path))
        .layer(map_request(guards::require_csrf_token))
        .layer(map_request_with_state(dashboard, guards::require_session))
}

fn static_file(content_type: &'static str, content: &'static str) -> MethodRouter {
    any(move || async move { respond::<Body>(StatusCode::OK, content_type, content) })
}

async fn no_such_route(method: Method, visit: CurrentVisit) -> HandlerResult {
    match method {
        Method::POST => forms::unknown(visit).await,
        _ => pages::unknown(visit).await,
    }
}

/// Drops empty segments, and decodes those that spell a plain word: `//r%75ns/a%2Fb/` becomes
/// `/runs/a%2Fb`. Other segments stay encoded, so that an encoded slash does not split one in two.
fn canonical_path(path: &str) -> String {
    let segments: Vec<_> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .map(|segment| {
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            let is_word = decoded.bytes().all(|byte| byte.is_ascii_alphabetic());
            if is_word { decoded } else { segment.into() }
        })
        .collect();
    format!("/{}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::canonical_path;

    #[test]
    fn a_path_is_routed_without_empty_segments_and_is_never_decoded_twice() {
        assert_eq!(canonical_path("//r%75ns/a%2Fb/"), "/runs/a%2Fb");
        assert_eq!(canonical_path("/runs/%2561"), "/runs/%2561");
        assert_eq!(canonical_path("/runs/%ff"), "/runs/%ff");
        assert_eq!(canonical_path(""), "/");
    }
}
