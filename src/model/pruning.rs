//! What a ledger keeps of the events that `continuum prune` has moved to archive files.

use serde::{Deserialize, Serialize};

use super::action::{Action, Status};
use super::digest::{Digest, PartsHasher};
use super::ids::{Identity, RunId};
use super::time::Timestamp;

/// A longer receipt is left in the archive, so that every pruned key is small.
const MAX_RECEIPT_BYTES: usize = 64;

/// How far the log has been pruned: the payload of `LOG_PRUNED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PruneMark {
    /// Every event up to this position is in an archive file.
    pub through: u64,
    /// The time of the event at that position.
    pub until: Timestamp,
    /// How many of those events have left the store. The rest are runs' states, and stay.
    pub removed: u64,
    /// The [`next_log_digest`] of every archived event, in order.
    pub log_digest: Digest,
    /// The [`SetDigest`] of all that stands in for those events in the store.
    pub kept_digest: SetDigest,
}

impl PruneMark {
    /// The mark of a log that has never been pruned.
    pub const NONE: Self = Self {
        through: 0,
        until: Timestamp(0),
        removed: 0,
        log_digest: Digest([0; 32]),
        kept_digest: SetDigest::EMPTY,
    };
}

/// Returns the digest of a sequence of events, given that of all but the last, and the last one's hash.
pub fn next_log_digest(earlier: Digest, hash: Digest) -> Digest {
    PartsHasher::new("archived").add(earlier.0).add(hash.0).finish()
}

/// The digest of a set of named values, which can be updated without reading the whole set. It is
/// the sum of their hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetDigest(Digest);

impl SetDigest {
    pub const EMPTY: Self = Self(Digest([0; 32]));

    pub fn insert(&mut self, name: &str, value: &[u8]) {
        self.combine(name, value, 1);
    }

    /// Adds an event that stays in the store.
    pub fn insert_event(&mut self, position: u64, hash: Digest) {
        self.insert(&position.to_string(), &hash.0);
    }

    pub fn remove(&mut self, name: &str, value: &[u8]) {
        self.combine(name, value, -1);
    }

    /// Adds the hash times `sign`, as a big-endian number that wraps around.
    fn combine(&mut self, name: &str, value: &[u8], sign: i32) {
        let hash = PartsHasher::new("kept").add(name).add(value).finish();
        let mut carry = 0;
        for (sum, byte) in self.0.0.iter_mut().zip(hash.0).rev() {
            let column = i32::from(*sum) + sign * i32::from(byte) + carry;
            *sum = column.to_le_bytes()[0];
            carry = column >> 8;
        }
    }
}

/// All that stays of a completed action once it is pruned. It is stored as a list, to be small.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredKey", into = "StoredKey")]
pub struct PrunedKey {
    completed_at: Timestamp,
    attempt: u32,
    routed: bool,
    receipt: Option<String>,
}

type StoredKey = (i64, u32, bool, Option<String>);

impl From<StoredKey> for PrunedKey {
    fn from((milliseconds, attempt, routed, receipt): StoredKey) -> Self {
        Self { completed_at: Timestamp(milliseconds), attempt, routed, receipt }
    }
}

impl From<PrunedKey> for StoredKey {
    fn from(key: PrunedKey) -> Self {
        (key.completed_at.0, key.attempt, key.routed, key.receipt)
    }
}

impl PrunedKey {
    pub fn of(action: &Action) -> Self {
        Self {
            completed_at: action.completed_at(),
            attempt: action.attempt,
            routed: action.routed,
            receipt: action
                .external_id
                .clone()
                .filter(|receipt| receipt.len() <= MAX_RECEIPT_BYTES),
        }
    }

    /// Returns the key as a completed action with no response, for `run` to meet.
    ///
    /// The action has no row, and so its version is 0. The only event that can follow is the claim
    /// of an intended repeat, which makes a new row.
    pub fn into_action(self, identity: Identity, run: &RunId) -> Action {
        Action {
            status: Status::Completed,
            attempt: self.attempt,
            routed: self.routed,
            external_id: self.receipt,
            ..Action::blank(identity, run, 0, self.completed_at)
        }
    }
}

impl Action {
    /// Returns the attempt that completed the action, if this is what a [`PrunedKey`] stands for.
    pub fn pruned_attempt(&self) -> Option<u32> {
        (self.version == 0 && self.status == Status::Completed).then_some(self.attempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sets_digest_depends_on_its_members_and_not_on_their_history() {
        let mut direct = SetDigest::EMPTY;
        direct.insert("a", b"1");
        direct.insert("b", b"2");
        let mut roundabout = SetDigest::EMPTY;
        for (name, value) in [("b", b"2"), ("c", b"3"), ("a", b"1")] {
            roundabout.insert(name, value);
        }
        assert_ne!(roundabout, direct);
        roundabout.remove("c", b"3");
        assert_eq!(roundabout, direct);
    }
}
