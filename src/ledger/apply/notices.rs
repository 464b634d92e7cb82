//! How an attempt to deliver a webhook notice changes the notice's row.

use std::time::Duration;

use super::change::Change;
use crate::ledger::rows::{Delivery, NoticeRow};
use crate::ledger::{StoreResult, View};
use crate::model::event::{EndpointPause, Notice};
use crate::model::time::Timestamp;

const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(30);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3600);

/// Reserves the notice for its sender until `until`.
pub fn started(notice: &Notice, until: Timestamp, view: &dyn View) -> StoreResult<Vec<Change>> {
    let delivery = view.get::<NoticeRow>(&notice.notice_id)?.unwrap_or_default();
    Ok(put(notice, Delivery { busy_until: Some(until), ..delivery }))
}

pub fn sent(notice: &Notice, now: Timestamp) -> Vec<Change> {
    put(notice, Delivery { sent_at: Some(now), ..Delivery::default() })
}

/// Delays the next attempt, by a pause that doubles with each failure, or by a longer one that the
/// endpoint has chosen.
pub fn failed(
    notice: &Notice,
    chosen: Option<EndpointPause>,
    now: Timestamp,
    view: &dyn View,
) -> StoreResult<Vec<Change>> {
    let mut delivery = view.get::<NoticeRow>(&notice.notice_id)?.unwrap_or_default();
    let pause = (FIRST_RETRY_PAUSE * 2_u32.pow(delivery.failures.min(8))).min(MAX_RETRY_PAUSE);
    delivery.busy_until = Some(now.plus(pause)).max(chosen.map(|chosen| chosen.until));
    delivery.failures = delivery.failures.saturating_add(1);
    let mut changes = put(notice, delivery);
    if let Some(EndpointPause { endpoint_id, until }) = chosen {
        let earlier = view.get::<NoticeRow>(&endpoint_id)?.unwrap_or_default();
        let busy_until = earlier.busy_until.max(Some(until));
        changes.push(Change::put::<NoticeRow>(&endpoint_id, Delivery { busy_until, ..earlier }));
    }
    Ok(changes)
}

fn put(notice: &Notice, delivery: Delivery) -> Vec<Change> {
    vec![Change::put::<NoticeRow>(&notice.notice_id, delivery)]
}
