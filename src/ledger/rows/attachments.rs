//! The row that remembers that `repair` could not keep an attachment, so that `verify` expects none.

use super::{Row, RowKind};
use crate::model::digest::Digest;

/// The position of the event that recorded the loss of an effect's `show` fields or its undo.
pub struct LostAttachmentRow;

impl Row for LostAttachmentRow {
    const KIND: RowKind = RowKind::LostAttachment;
    type Key = Digest;
    type Value = u64;
}
