//! The responses that the dashboard's handlers return: a page, a redirect or an error page.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use maud::Markup;

use super::layout;
use crate::model::refusal::{Code, Refusal};
use crate::surfaces::http_server::{respond, status_of};

pub type HandlerResult = Result<Response, ErrorPage>;

/// A refusal, sent as a page with the refusal's status and message.
pub struct ErrorPage(Refusal);

impl From<Refusal> for ErrorPage {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let Self(refusal) = self;
        html_response(status_of(&refusal), layout::error_page(&refusal.message()))
    }
}

pub fn html_response(status: StatusCode, page: Markup) -> Response {
    respond(status, "text/html; charset=utf-8", page.into_string())
}

/// Sends the browser to the path `to`, and sets `cookie` if there is one.
pub fn redirect(to: &str, cookie: Option<HeaderValue>) -> Response {
    let mut response = respond(StatusCode::SEE_OTHER, "text/plain", "");
    let location = HeaderValue::try_from(to).unwrap_or(HeaderValue::from_static("/"));
    response.headers_mut().insert(header::LOCATION, location);
    if let Some(cookie) = cookie {
        response.headers_mut().insert(header::SET_COOKIE, cookie);
    }
    response
}

/// Returns the refusal for something that does not exist. `what` is a noun, such as `run`.
pub fn not_found(what: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("There is no such {what}."), "")
}
