//! The row that tracks the delivery of a webhook notice.

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::digest::Digest;
use crate::model::time::Timestamp;

/// The state of one notice's delivery, found by the notice's id. Under an endpoint's id, `busy_until`
/// holds back all notices to that endpoint.
pub struct NoticeRow;

impl Row for NoticeRow {
    const KIND: RowKind = RowKind::Notice;
    type Key = Digest;
    type Value = Delivery;
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// When the notice was last delivered.
    pub sent_at: Option<Timestamp>,
    /// No process may send the notice before this time, because one is sending it now or because
    /// the last attempt failed.
    pub busy_until: Option<Timestamp>,
    /// How many attempts have failed since the last delivery.
    pub failures: u32,
}
