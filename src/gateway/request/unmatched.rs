//! Records the shape of a request that matched no rule, so that `continuum suggest` can propose a
//! rule for it. The names of the request's fields are recorded, and their values are not.

use std::time::Duration;

use http::header;
use http::request::Parts;
use hyper::body::Body as _;
use tokio::time::timeout;

use super::exchange::Exchange;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::policy::rules::matching::RequestHead;
use crate::policy::suggest::candidates::candidates;
use crate::policy::suggest::names;

/// The largest body that is read only to learn the names of its fields.
const MAX_SAMPLE_BYTES: usize = 64 * 1024;
/// The longest that a refusal is delayed to read such a body.
const MAX_SAMPLE_WAIT: Duration = Duration::from_millis(100);

impl Exchange<'_> {
    /// Buffers the body of a write, if its length is known and small. Any other body is left unread.
    pub async fn sample_body(&mut self, head: &Parts) -> Result<(), Refusal> {
        let length = self.incoming_body.as_ref().and_then(|body| body.size_hint().exact());
        let is_small = length.is_some_and(|length| length <= MAX_SAMPLE_BYTES as u64);
        if !head.method.is_safe() && is_small {
            self.buffer_body(MAX_SAMPLE_BYTES, "Send less.").await?;
        }
        Ok(())
    }

    /// Samples the body of a request that will be refused, if the body arrives at once. With an
    /// `Expect` header the body is left alone, because reading it would tell the client to send it.
    pub async fn sample_body_if_ready(&mut self, head: &Parts) {
        if !head.headers.contains_key(header::EXPECT) {
            drop(timeout(MAX_SAMPLE_WAIT, self.sample_body(head)).await);
        }
    }

    /// Marks the request as unmatched. For a write, also records the operation that it names and
    /// the fields that could serve as its key.
    ///
    /// A request whose operation has been read is left out, since a rule on its URL would be wrong
    /// for it, and its refusal says which rule it needs.
    pub fn record_unmatched(&mut self, head: &Parts, request: &RequestHead) {
        if request.operation.is_some() {
            return;
        }
        self.record.traffic.unmatched = true;
        if head.method.is_safe() {
            return;
        }
        let limits = Limits { decompressed_body: MAX_SAMPLE_BYTES, ..Limits::default() };
        let body = self
            .buffered_body
            .as_ref()
            .map(|body| &body.bytes[..])
            .filter(|bytes| bytes.len() <= MAX_SAMPLE_BYTES);
        let query = head.uri.query().unwrap_or_default();
        self.record.traffic.operation = names::operation(&head.headers);
        self.record.traffic.fields = candidates(query, &head.headers, body, &limits);
    }
}
