//! How a typed key is written as the text that a row is stored under.

use std::borrow::Cow;

use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, AuthorityId, Label, Name, RunId, StepId};

/// Separates the two parts of a pair. No other key contains it, since ids have no control
/// characters.
pub(super) const GROUP_SEPARATOR: char = '\u{1f}';

/// A type that can be the key of a [`Row`](super::Row).
pub trait RowKey {
    /// Returns the text that follows the kind's prefix in the row's stored name.
    fn key_text(&self) -> Cow<'_, str>;
}

/// A simple key, which can also be one half of a pair.
pub trait KeyPart {
    /// Returns the key as text, which must contain no control character.
    fn part_text(&self) -> Cow<'_, str>;
}

impl<K: KeyPart> RowKey for K {
    fn key_text(&self) -> Cow<'_, str> {
        self.part_text()
    }
}

/// The key of a kind that has a single row.
impl RowKey for () {
    fn key_text(&self) -> Cow<'_, str> {
        "".into()
    }
}

/// Rows whose keys have the same first part form a group, which is listed and locked as a whole.
impl<G: KeyPart, M: KeyPart> RowKey for (G, M) {
    fn key_text(&self) -> Cow<'_, str> {
        let (group, member) = self;
        format!("{}{GROUP_SEPARATOR}{}", group.part_text(), member.part_text()).into()
    }
}

/// A number is padded with zeros, so that names sort in the order of their numbers.
impl KeyPart for u64 {
    fn part_text(&self) -> Cow<'_, str> {
        format!("{self:020}").into()
    }
}

/// An index is padded in the same way.
impl KeyPart for usize {
    fn part_text(&self) -> Cow<'_, str> {
        format!("{self:06}").into()
    }
}

macro_rules! key_parts {
    ($method:ident: $($id:ty),+) => {
        $(impl KeyPart for $id {
            fn part_text(&self) -> Cow<'_, str> {
                self.$method().into()
            }
        })+
    };
}

key_parts!(as_str: ActionType, AuthorityId, Label, Name, RunId, StepId);
key_parts!(to_string: ActionId, Digest);
