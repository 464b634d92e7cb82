//! The handlers for logging in and out.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri};
use maud::Markup;

use super::fields::FormFields;
use super::guards::SameSiteRequest;
use super::responses::{html_response, redirect};
use super::visit::CurrentVisit;
use super::{Dashboard, layout};

/// `GET /login`: logs in with the token of the login link, or else shows the login page.
pub async fn follow_link(
    State(dashboard): State<Dashboard>,
    Extension(request): Extension<SameSiteRequest>,
    Extension(form): Extension<Arc<FormFields>>,
    uri: Uri,
) -> Response {
    let query = FormFields::of_query(&uri);
    let token = query.get("token");
    match dashboard.sessions.follow_link(token, request.is_https) {
        Some(cookie) => redirect(form.return_path(), Some(cookie)),
        None => LoginPage::new(form.return_path(), !token.is_empty()).into_response(),
    }
}

/// `POST /login`: logs in with the token that was typed into the login page.
pub async fn submit_token(
    State(dashboard): State<Dashboard>,
    Extension(request): Extension<SameSiteRequest>,
    Extension(form): Extension<Arc<FormFields>>,
) -> Response {
    match dashboard.sessions.log_in(form.get("token"), &request.context.policy, request.is_https) {
        Some(cookie) => redirect(form.return_path(), Some(cookie)),
        None => LoginPage::new(form.return_path(), true).into_response(),
    }
}

/// `POST /logout`: ends the session, and clears its cookie.
pub async fn log_out(visit: CurrentVisit) -> Response {
    redirect("/", Some(visit.dashboard.sessions.log_out(&visit.session)))
}

/// The login page, sent with status 401.
pub struct LoginPage(Markup);

impl LoginPage {
    /// After logging in, the person is sent to `return_path`.
    pub fn new(return_path: &str, was_token_refused: bool) -> Self {
        Self(layout::login_page(return_path, was_token_refused))
    }
}

impl IntoResponse for LoginPage {
    fn into_response(self) -> Response {
        html_response(StatusCode::UNAUTHORIZED, self.0)
    }
}
