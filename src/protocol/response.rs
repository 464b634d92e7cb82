//! An upstream's response, as far as it was received.

use http::{HeaderMap, StatusCode};

use super::body::document::Document;
use crate::model::limits::Limits;

/// A borrowed view of a response whose head has arrived.
pub struct UpstreamResponse<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The body, or `None` if it was not received whole.
    pub body: Option<&'a [u8]>,
    pub trailers: Option<&'a HeaderMap>,
}

impl UpstreamResponse<'_> {
    /// Parses the body. Returns `None` if it is incomplete, malformed or beyond the limits.
    pub fn document(&self, limits: &Limits) -> Option<Document> {
        Document::parse_response(self.headers, self.body?, limits)
    }
}
