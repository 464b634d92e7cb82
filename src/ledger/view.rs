//! How commands and [`apply`](super::apply) read rows.

use super::error::StoreResult;
use super::rows::erased::{RowFormat, RowValue, group_name, row_name};
use super::rows::{
    ActionApprovalRow, ActionTypeRow, ApprovalRow, AuthorityRow, GrantRow, KeyPart, Row,
};
use crate::model::action::{Action, TypeRecord};
use crate::model::approval::{Approval, ApprovalRequest, ApprovalStatus};
use crate::model::authority::ConsumedAuthority;
use crate::model::chain::Head;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, ActionType, ApprovalId, AuthorityId, GatewayId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;

/// The current rows, including the changes of earlier commands in the same commit.
///
/// Every read names the rows that it wants, so that PostgreSQL can lock exactly those. A new kind
/// of row needs no method here: define it in [`rows`](super::rows) and read it with
/// `view.get::<R>(key)`.
pub trait View {
    /// Returns the ledger's secret salt, which is mixed into digests of sensitive values.
    fn salt(&self) -> &Salt;

    /// Returns the sequence and hash of the last event in the run's chain.
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>>;

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>>;

    fn newest_open_run(&self) -> StoreResult<Option<RunId>>;

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>>;

    /// Returns the actions, in any run, that hold a key because they are in flight or unknown.
    /// `key` is the key's global id, which leaves out the run.
    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>>;

    /// Returns the actions that have the same type and key but belong to a tenant or a run. `bare`
    /// is the key's bare id, which leaves out both the tenant and the run.
    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>>;

    /// Returns those of `ids` that exist as imported actions. The caller must have read the row of
    /// their action type, because PostgreSQL locks that row in place of each of the ids.
    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>>;

    /// Returns the upstream's response that was stored for the action.
    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>>;

    /// Returns false only if no authority is consumed. It may return true when none is.
    fn has_consumed_authorities(&self) -> StoreResult<bool>;

    /// Whether the gateway is known to have stopped. Any sign of life makes this false.
    fn is_dead(&self, gateway: GatewayId) -> bool;

    /// The store's side of `get`: finds one row by its stored name.
    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>>;

    /// The store's side of `list_group`: returns the memos whose names begin with `group`, each
    /// with its name, in any order.
    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>>;

    fn action_type(&self, action_type: &ActionType) -> StoreResult<Option<TypeRecord>> {
        get::<ActionTypeRow>(self, action_type)
    }

    /// Returns the action that took a single-use grant.
    fn grant(&self, id: &Label) -> StoreResult<Option<ActionId>> {
        get::<GrantRow>(self, id)
    }

    /// Returns the record of an authority's use, if it is consumed.
    fn authority(&self, id: &AuthorityId) -> StoreResult<Option<ConsumedAuthority>> {
        get::<AuthorityRow>(self, id)
    }

    /// Returns the approval with exactly this id, unless a newer one for the same request has
    /// replaced it.
    fn approval(&self, id: ApprovalId) -> StoreResult<Option<Approval>> {
        Ok(get::<ApprovalRow>(self, &id)?.filter(|approval| approval.asked.approval_id == id))
    }

    /// Returns the approval that `request` takes the place of: the pending one of a different
    /// request for the same action.
    fn approval_replaced_by(&self, request: &ApprovalRequest) -> StoreResult<Option<ApprovalId>> {
        let open = get::<ActionApprovalRow>(self, &request.action_id)?.filter(|_| request.replaces);
        let Some(id) = open.and_then(|open| open.newest) else { return Ok(None) };
        let is_replaced = |other: &Approval| {
            other.asked.request != request.request && other.status() == ApprovalStatus::Pending
        };
        Ok(self.approval(id)?.filter(is_replaced).map(|_| id))
    }
}

impl dyn View + '_ {
    /// Returns the row of kind `R` that has this key, as in `view.get::<HaltRow>(&target)`.
    pub fn get<R: Row>(&self, key: &R::Key) -> StoreResult<Option<R::Value>> {
        get::<R>(self, key)
    }

    /// For a kind whose key is a pair, returns the rows whose key starts with `group`, in the order
    /// of the key's second part. For example, with the key `(RunId, u64)`, it returns one run's
    /// rows.
    ///
    /// Only a snapshot can list all rows of a kind, because no lock covers a whole kind.
    pub fn list_group<R, G, M>(&self, group: &G) -> StoreResult<Vec<R::Value>>
    where
        R: Row<Key = (G, M)>,
        G: KeyPart,
    {
        let mut rows = self.erased_group(RowFormat::of::<R>(), &group_name(R::KIND, group))?;
        rows.sort_by(|(left, _), (right, _)| left.cmp(right));
        rows.into_iter().map(|(_, value)| value.into_typed::<R>()).collect()
    }
}

fn get<R: Row>(view: &(impl View + ?Sized), key: &R::Key) -> StoreResult<Option<R::Value>> {
    let value = view.erased_row(RowFormat::of::<R>(), &row_name::<R>(key))?;
    value.map(RowValue::into_typed::<R>).transpose()
}
