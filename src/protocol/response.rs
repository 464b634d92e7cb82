//! An upstream's response, as far as it was received.

use http::{HeaderMap, StatusCode};

pub struct UpstreamResponse<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// `None` unless it came whole.
    pub body: Option<&'a [u8]>,
    pub trailers: Option<&'a HeaderMap>,
}
