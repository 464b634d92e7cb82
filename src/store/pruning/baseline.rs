//! The baseline as a [`View`], to which the next events to be pruned are applied.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::ledger::operator::prune::can_become_a_key;
use crate::ledger::rows::erased::{RowFormat, RowValue, row_name};
use crate::ledger::rows::json::decode;
use crate::ledger::rows::{BaselineName, BaselineRow, RowTable};
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::Head;
use crate::model::digest::{Digest, Salt};
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::store::snapshot::{Listing, Snapshot};

/// The kinds of row in the baseline.
#[derive(Clone, Copy)]
pub(super) enum Section {
    Heads,
    Runs,
    Actions,
    Rows(RowTable),
}

impl Section {
    pub fn all() -> impl Iterator<Item = Self> {
        let rows = RowTable::VARIANTS.iter().copied().map(Self::Rows);
        [Self::Heads, Self::Runs, Self::Actions].into_iter().chain(rows)
    }

    /// These names are part of the stored format.
    pub fn name(self, own: impl std::fmt::Display) -> BaselineName {
        let section = match self {
            Self::Heads => "heads",
            Self::Runs => "runs",
            Self::Actions => "actions",
            Self::Rows(RowTable::ActionTypes) => "types",
            Self::Rows(RowTable::Grants) => "grants",
            Self::Rows(RowTable::Authorities) => "authorities",
            Self::Rows(RowTable::Memos) => "memos",
        };
        BaselineName(format!("{section}/{own}"))
    }

    /// Returns the text that begins the stored name of each of the section's rows.
    pub fn stored_prefix(self) -> String {
        row_name::<BaselineRow>(&self.name("")).into_owned()
    }
}

/// An action in the baseline, with what the indexes say of it.
#[derive(Serialize, Deserialize)]
pub(super) struct KeptAction {
    pub action: Action,
    /// The runs that claimed or sent the action.
    pub runs: Vec<RunId>,
    /// A used grant is refused by naming its action, which must therefore keep its row.
    pub has_grant: bool,
}

impl KeptAction {
    pub fn can_become_a_key(&self) -> bool {
        !self.has_grant && can_become_a_key(&self.action)
    }

    pub fn attachments(&self) -> impl Iterator<Item = Digest> + use<> {
        self.action.shown.into_iter().chain(self.action.undo)
    }
}

impl Snapshot {
    /// Returns the end of the part of a run's chain that has been pruned, if any has.
    pub fn pruned_head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        Baseline(self).head(run)
    }

    /// Lists the actions that were too new or still in use when their events were pruned.
    pub fn actions_left_by_pruning(&self) -> StoreResult<Vec<ActionId>> {
        let id_if_ready = |kept: KeptAction| kept.can_become_a_key().then_some(kept.action.id);
        self.kept_actions().filter_map(|kept| kept.map(id_if_ready).transpose()).collect()
    }

    /// Lists the attachments that only pruned events name.
    pub(in crate::store) fn baseline_attachments(&self) -> Listing<'_, Digest> {
        Box::new(self.kept_actions().flat_map(|kept| match kept {
            Ok(kept) => kept.attachments().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    /// Lists the actions that still have rows, as they were after the last pruned event.
    pub(in crate::store) fn baseline_actions(&self) -> impl Iterator<Item = StoreResult<Action>> {
        self.kept_actions().map(|kept| Ok(kept?.action))
    }

    fn kept_actions(&self) -> impl Iterator<Item = StoreResult<KeptAction>> {
        let rows = self.erased_rows(RowTable::Memos, &Section::Actions.stored_prefix());
        rows.map(|row| decode(decode::<String>(&row?.1)?.as_bytes()))
    }
}

/// The rows as they were after the last pruned event.
pub(super) struct Baseline<'a>(pub &'a Snapshot);

impl Baseline<'_> {
    pub fn get<T: DeserializeOwned>(&self, name: &BaselineName) -> StoreResult<Option<T>> {
        self.0.get::<BaselineRow>(name)?.map(|json| decode(json.as_bytes())).transpose()
    }
}

/// Only commands make the lookups that fail here. Applying an event makes none of them.
impl View for Baseline<'_> {
    fn salt(&self) -> &Salt {
        self.0.salt()
    }

    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        self.get(&Section::Heads.name(run))
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        self.get(&Section::Runs.name(run))
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        Ok(self.get::<KeptAction>(&Section::Actions.name(id))?.map(|kept| kept.action))
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        let json = self.0.get::<BaselineRow>(&Section::Rows(format.table).name(name))?;
        json.map(|json| format.decode(name, json.as_bytes())).transpose()
    }

    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let prefix = Section::Rows(format.table).stored_prefix();
        let stored =
            self.0.erased_group(RowFormat::of::<BaselineRow>(), &format!("{prefix}{group}"))?;
        let unwrap = |(name, json): (String, RowValue)| {
            let name = name.strip_prefix(&prefix).unwrap_or(&name);
            let value = format.decode(name, json.into_typed::<BaselineRow>()?.as_bytes())?;
            Ok((name.to_owned(), value))
        };
        stored.into_iter().map(unwrap).collect()
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        Err(StoreError::Internal)
    }

    fn holders(&self, _: ActionId) -> StoreResult<Vec<ActionId>> {
        Err(StoreError::Internal)
    }

    fn namesakes(&self, _: ActionId) -> StoreResult<Vec<ActionId>> {
        Err(StoreError::Internal)
    }

    fn imported_among(&self, _: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        Err(StoreError::Internal)
    }

    fn response(&self, _: &Action) -> StoreResult<Option<StoredResponse>> {
        Err(StoreError::Internal)
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Err(StoreError::Internal)
    }

    fn is_dead(&self, _: GatewayId) -> bool {
        false
    }
}
