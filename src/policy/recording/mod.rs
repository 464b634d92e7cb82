//! How a request on a recording rule is told from others, and how its reply is kept.
//!
//! `request` reduces a request to a digest, `outline` keeps enough of its shape to say where a later
//! request differs, and `sealing` encrypts the reply under a key that only the same request gives.

mod outline;
mod request;
mod sealing;

use regex::Regex;

pub use request::{DigestedRequest, RecordedCall, is_account_header};
pub use sealing::{RecordingKey, stored_outline};

use super::Policy;
use super::keys::template::ValueSource;
use super::rules::matching::RequestHead;
use crate::model::recording::RecordingKind;
use crate::protocol::path::PathReading;

/// An allow's `record`, `record_ignore` and `record_mask`.
#[derive(Debug)]
pub struct RecordRule {
    /// Either `Model` or `Read`.
    pub kind: RecordingKind,
    /// The body fields, headers and query parameters that are left out of a request's digest.
    pub ignore: Vec<ValueSource>,
    /// The text that is left out of it.
    pub mask: Vec<Regex>,
}

impl Policy {
    /// Whether any rule records. Without one, a durable launch would replay no decision.
    pub fn has_recording_rule(&self) -> bool {
        self.allows.iter().any(|allow| allow.record.is_some())
    }

    /// Whether a recording rule has the request's host and path, whatever its method.
    pub fn records_path_of(&self, head: &RequestHead) -> bool {
        self.allows.near(&head.origin.endpoint.host, &head.path).into_iter().any(|allow| {
            allow.record.is_some()
                && allow.rule.site.serves(&head.origin)
                && allow.rule.path.matches(&head.path, PathReading::Raw)
        })
    }
}
