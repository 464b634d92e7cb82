//! The typed definition of every row that is found by a key, and the registry of their kinds.
//!
//! To add a kind of row:
//!
//! 1. Implement [`Row`] for a new marker type, and give it a [`RowKind`] and a stored name below.
//! 2. In [`apply`](super::apply), return `Change::put::<R>` or `Change::delete::<R>` for the events
//!    that change the row.
//!
//! Read the row with `view.get::<R>(key)`, `view.list_group(group)` or `snapshot.list::<R>()`. Both
//! backends, locking, `verify`, `repair`, `backup` and `migrate` handle it with no further code.
//!
//! Runs, actions and the heads of chains are not defined here. Runs and actions are also found by
//! status and by position, and a head is written by sealing an event, so each has code of its own
//! in the store. See [`Change`](super::apply::Change).

/// Declares rows, each as `Marker: Kind, Key => Value;`.
macro_rules! rows {
    ($($(#[$doc:meta])* $name:ident: $kind:ident, $key:ty => $value:ty;)+) => {
        $($(#[$doc])*
        pub struct $name;

        impl Row for $name {
            const KIND: RowKind = RowKind::$kind;
            type Key = $key;
            type Value = $value;
        })+
    };
}

mod actions;
mod approvals;
mod attachments;
mod caps;
pub mod erased;
mod halts;
pub mod json;
mod key;
mod launches;
mod notices;
mod plans;
mod pruning;
mod recordings;
mod repeats;
mod revalidation;
mod spans;
mod watch;

use std::fmt::Debug;

pub use actions::{ActionTypeRow, AuthorityRow, GrantRow, RunClaims, RunClaimsRow};
pub use approvals::{
    ActionApprovalRow, ActionApprovals, AgentApprovalCountRow, ApprovalCountRow, ApprovalRow,
};
pub use attachments::LostAttachmentRow;
pub use caps::{Total, TotalRow, WarnedTotalRow};
pub use halts::{HaltRow, HaltVersionRow};
pub use key::{KeyPart, RowKey};
pub use launches::{Hit, Launch, LaunchEffect, LaunchEffectRow, Launches, LaunchesRow, Replay};
pub use notices::{Delivery, NoticeRow};
pub use plans::{
    CertificateRow, CertifiedStep, Count, Lease, LeasesRow, ObservationRow, PLAN_ROWS_PREFIX,
    PlanState, PlanStateRow, PrefixName, PrefixRow, Proposal, ProposalRow, SealedPlan,
    StepIndexRow, StepProgress, StepProgressRow, StepRow, Watched,
};
pub use pruning::{BaselineName, BaselineRow, PruneMarkRow, PrunedKeyRow};
pub use recordings::{RecordedRunRow, Recording, RecordingRow, RepliesGiven, RepliesGivenRow};
pub use repeats::{
    HeldRepeat, HeldRepeatRow, RepeatAnswer, RepeatAnswerRow, WordedCall, WordedCallsRow,
};
pub use revalidation::{LastRevalidation, RevalidationRow};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use spans::SpanRow;
use strum::VariantArray;
pub use watch::{
    AdvisoryRow, Listing, ListingRow, RaisedAdvisory, Receipt, RunTools, RunToolsRow, Watch,
    WatchNews, WatchNewsItem, WatchNewsRow, WatchRow,
};

/// One kind of row: the type of its key, the type of its value, and where it is stored.
pub trait Row: 'static {
    const KIND: RowKind;

    /// Use `()` for a kind that has a single row, and a pair for rows that are listed in groups.
    type Key: RowKey;

    /// The value is stored as JSON. `continuum verify` compares that JSON byte for byte with what
    /// the log gives, so it must be deterministic: use a `BTreeMap`, and never a `HashMap`.
    /// Listings return only values, so repeat the key in the value if readers need it.
    type Value: Clone + Debug + Serialize + DeserializeOwned + Send + Sync;
}

/// The registry of all kinds of row. Each variant belongs to exactly one [`Row`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum RowKind {
    ActionType,
    Grant,
    Authority,
    RunClaims,
    Approval,
    ApprovalCount,
    Halt,
    HaltVersion,
    Notice,
    Span,
    ActionApproval,
    Launches,
    LaunchEffect,
    Recording,
    RepliesGiven,
    RecordedRun,
    HeldRepeat,
    RepeatAnswer,
    WordedCalls,
    Total,
    WarnedTotal,
    AgentApprovalCount,
    LostAttachment,
    PruneMark,
    PrunedKey,
    Baseline,
    Proposal,
    Certificate,
    PlanState,
    Step,
    StepProgress,
    StepIndex,
    Prefix,
    Observation,
    Leases,
    Revalidation,
    Watch,
    Advisory,
    WatchNews,
    Listing,
    RunTools,
    #[cfg(test)]
    Sample,
}

impl RowKind {
    /// Returns the kind's table, and the prefix that its rows' names have in that table. Both are
    /// part of the stored format, and never change once they are released.
    pub const fn location(self) -> (RowTable, &'static str) {
        match self {
            Self::ActionType => (RowTable::ActionTypes, ""),
            Self::Grant => (RowTable::Grants, ""),
            Self::Authority => (RowTable::Authorities, ""),
            Self::RunClaims => (RowTable::Memos, "in-runs/"),
            Self::Approval => (RowTable::Memos, "approval/"),
            Self::ApprovalCount => (RowTable::Memos, "approvals"),
            Self::Halt => (RowTable::Memos, "halt/"),
            Self::HaltVersion => (RowTable::Memos, "halts"),
            Self::Notice => (RowTable::Memos, "notice/"),
            Self::Span => (RowTable::Memos, "span/"),
            Self::ActionApproval => (RowTable::Memos, "approval-of/"),
            Self::Launches => (RowTable::Memos, "launches/"),
            Self::LaunchEffect => (RowTable::Memos, "effect/"),
            Self::Recording => (RowTable::Memos, "recording/"),
            Self::RepliesGiven => (RowTable::Memos, "given/"),
            Self::RecordedRun => (RowTable::Memos, "recorded/"),
            Self::HeldRepeat => (RowTable::Memos, "repeat/"),
            Self::RepeatAnswer => (RowTable::Memos, "answer/"),
            Self::WordedCalls => (RowTable::Memos, "words/"),
            Self::Total => (RowTable::Memos, "total/"),
            Self::WarnedTotal => (RowTable::Memos, "warned/"),
            Self::AgentApprovalCount => (RowTable::Memos, "agent-approvals/"),
            Self::LostAttachment => (RowTable::Memos, "lost/"),
            Self::PruneMark => (RowTable::Memos, "pruned"),
            Self::PrunedKey => (RowTable::Memos, "key/"),
            Self::Baseline => (RowTable::Memos, "base/"),
            Self::Proposal => (RowTable::Memos, "proposal/"),
            Self::Certificate => (RowTable::Memos, "certificate/"),
            Self::PlanState => (RowTable::Memos, "plan/state/"),
            Self::Step => (RowTable::Memos, "plan/step/"),
            Self::StepProgress => (RowTable::Memos, "plan/progress/"),
            Self::StepIndex => (RowTable::Memos, "plan/index/"),
            Self::Prefix => (RowTable::Memos, "plan/prefix/"),
            Self::Observation => (RowTable::Memos, "plan/observation/"),
            Self::Leases => (RowTable::Memos, "plan/leases/"),
            Self::Revalidation => (RowTable::Memos, "revalidation/"),
            Self::Watch => (RowTable::Memos, "watch/"),
            Self::Advisory => (RowTable::Memos, "advisory/"),
            Self::WatchNews => (RowTable::Memos, "watch-news"),
            Self::Listing => (RowTable::Memos, "listing/"),
            Self::RunTools => (RowTable::Memos, "tools/"),
            #[cfg(test)]
            Self::Sample => (RowTable::Memos, "sample/"),
        }
    }
}

/// A table that maps names to JSON values, which both backends have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, VariantArray)]
pub enum RowTable {
    ActionTypes,
    Grants,
    Authorities,
    /// The table that many kinds share, each under its own prefix. A new kind belongs here, because
    /// a new table would need a migration.
    Memos,
}

/// A kind of row for tests, whose key is a pair.
#[cfg(test)]
pub struct SampleRow;

#[cfg(test)]
impl Row for SampleRow {
    const KIND: RowKind = RowKind::Sample;
    type Key = (crate::model::ids::RunId, u64);
    type Value = String;
}

#[cfg(test)]
mod tests {
    use super::erased::row_name;
    use super::*;
    use crate::model::halt::HaltTarget;
    use crate::model::report::SpanId;

    #[test]
    fn no_kind_can_read_or_list_the_rows_of_another() {
        for kind in RowKind::VARIANTS {
            for other in RowKind::VARIANTS.iter().filter(|other| *other != kind) {
                let (table, prefix) = kind.location();
                let (other_table, other_prefix) = other.location();
                let overlaps = table == other_table && other_prefix.starts_with(prefix);
                assert!(!overlaps, "{kind:?} and {other:?}");
            }
        }
    }

    #[test]
    fn rows_keep_their_released_names() {
        assert_eq!(row_name::<HaltRow>(&HaltTarget::Run("a".parse().unwrap())), "halt/run/a");
        assert_eq!(row_name::<HaltRow>(&HaltTarget::Agent("a".parse().unwrap())), "halt/agent/a");
        assert_eq!(row_name::<HaltVersionRow>(&()), "halts");
        assert_eq!(row_name::<ApprovalCountRow>(&()), "approvals");
        assert_eq!(row_name::<GrantRow>(&"a".parse().unwrap()), "a");
        let span = SpanId { trace_id: [1; 16], span_id: [2; 8] };
        let expected = format!("span/{}/{}", "01".repeat(16), "02".repeat(8));
        assert_eq!(row_name::<SpanRow>(&span), expected);
    }
}
