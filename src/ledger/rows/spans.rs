//! The row that remembers an OpenTelemetry span, so that it is logged only once.

use std::borrow::Cow;

use super::{KeyPart, Row, RowKind};
use crate::model::report::SpanId;

/// The position of the event that logged a span.
pub struct SpanRow;

impl Row for SpanRow {
    const KIND: RowKind = RowKind::Span;
    type Key = SpanId;
    type Value = u64;
}

impl KeyPart for SpanId {
    fn part_text(&self) -> Cow<'_, str> {
        format!("{}/{}", hex::encode(self.trace_id), hex::encode(self.span_id)).into()
    }
}
