//! What a command asks the store to write.

use std::sync::Arc;

use bytes::Bytes;

use super::operator::prune::Removal;
use crate::model::action::Action;
use crate::model::digest::Digest;
use crate::model::event::{ActionStep, Fact, Origin};
use crate::model::ids::{ActionId, ApprovalId, RunId};
use crate::model::recording::Attachment;
use crate::model::response::StoredResponse;

/// The events that one command wants written, and the attachments that go with them.
///
/// An attachment is stored beside the log, because it is large or must be erasable. Its event holds
/// only its digest.
#[derive(Debug, Default)]
pub struct Draft {
    pub entries: Vec<DraftEvent>,
    /// The upstream's response to an action, kept so that a duplicate can be answered with it.
    pub response: Option<(ActionId, StoredResponse)>,
    /// A new checkpoint's state, which replaces the state of the run's previous checkpoint.
    pub state: Option<(RunId, Bytes)>,
    /// The previews of held requests that approvers are shown. `None` erases a preview.
    pub previews: Vec<(ApprovalId, Option<Bytes>)>,
    /// A recorded reply or the preview of a possible repeat, which is deleted with the row that names
    /// it, or an effect's `show` fields or its undo, which stay until they are pruned.
    pub attachments: Vec<Attachment>,
    /// What `prune` takes out of the store.
    pub removal: Option<Arc<Removal>>,
}

/// An event that has no timestamp and no place in its run's chain yet.
#[derive(Debug)]
pub struct DraftEvent {
    pub run: RunId,
    pub origin: Origin,
    pub fact: Fact,
}

impl Draft {
    /// Adds an attachment, and returns its digest for the event that names it.
    pub(super) fn attach(&mut self, attachment: Attachment) -> Digest {
        let digest = attachment.digest();
        self.attachments.push(attachment);
        digest
    }

    /// Adds an event for the chain of `run`.
    pub(super) fn log(&mut self, run: &RunId, origin: Origin, fact: Fact) {
        self.entries.push(DraftEvent { run: run.clone(), origin, fact });
    }
}

/// Gives consecutive version numbers to the events that one command adds to one action.
///
/// An action's events can be in the chains of several runs, so only their versions put them in
/// order.
pub struct Steps {
    action_id: ActionId,
    version: u64,
}

impl Steps {
    /// Starts after the action's current version, or at the beginning if it does not exist yet.
    pub(super) fn after(action_id: ActionId, action: Option<&Action>) -> Self {
        Self { action_id, version: action.map_or(0, |action| action.version) }
    }

    /// Wraps `change` as the action's next step.
    pub(super) fn next<T>(&mut self, change: T) -> ActionStep<T> {
        self.version += 1;
        ActionStep { action_id: self.action_id, version: self.version, change }
    }
}
