//! What the handlers of pages and forms take from a request.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::extract::FromRequestParts;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::Dashboard;
use super::fields::FormFields;
use super::sessions::BrowserSession;
use crate::model::refusal::Refusal;
use crate::ops::agent::calls::CallContext;

/// One request from a person who is logged in.
pub struct Visit {
    pub dashboard: Dashboard,
    pub context: Arc<CallContext>,
    pub session: BrowserSession,
    /// The request's path and query. A form on the page sends the browser back here.
    pub current_url: String,
    pub query: FormFields,
    /// The fields in the request's body.
    pub form: Arc<FormFields>,
}

/// Extracts the [`Visit`]. Only `guards::require_session` makes one, so a handler that takes this
/// cannot run without a login.
pub type CurrentVisit = Extension<Arc<Visit>>;

impl Visit {
    /// Runs `work` on a thread where it may block, as reading the ledger does.
    pub async fn run_blocking<R: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        CallContext::clone(&self.context).run_off_thread(move |_| work(&self)).await
    }

    /// Returns what was typed into the search box.
    pub fn search(&self) -> SearchText {
        SearchText(self.query.get("q").to_lowercase())
    }

    /// Returns the position below which a list starts, or `None` on the list's first page.
    pub fn before(&self) -> Option<u64> {
        self.query.parsed("before")
    }

    /// Returns whether the query narrows a list, or asks for a later page of it.
    pub fn is_filtered(&self) -> bool {
        ["q", "status", "run", "before"].iter().any(|name| !self.query.get(name).is_empty())
    }
}

/// The text that a person searches for, in lower case.
pub struct SearchText(String);

impl SearchText {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether any of `texts` contains this, in any letter case. An empty search matches all.
    pub fn matches(&self, texts: &[&str]) -> bool {
        self.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&self.0))
    }
}

/// Extracts the last segment of the path, percent-decoded: the `{id}` of `/actions/{id}`.
///
/// Invalid UTF-8 is replaced. axum's own `Path` would reject it, with a plain-text 400.
pub struct LastSegment(pub String);

impl<S: Sync> FromRequestParts<S> for LastSegment {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let segment = head.uri.path().rsplit('/').next().unwrap_or_default();
        Ok(Self(percent_decode_str(segment).decode_utf8_lossy().into_owned()))
    }
}
