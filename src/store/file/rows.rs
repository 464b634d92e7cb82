//! The [`View`] of a redb transaction: how a command's lookups are answered from the tables.

use super::layout::{Table, number};
use super::tables::{AnyTransaction, Tables};
use crate::ledger::rows::erased::{RowFormat, RowValue};
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::Head;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;

impl<S: AnyTransaction> View for Tables<S> {
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        self.get(Table::Heads, run.as_str().as_bytes(), decode)
    }

    fn salt(&self) -> &Salt {
        &self.context.salt
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        self.get(Table::Runs, run.as_str().as_bytes(), decode)
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        self.run_ids(Table::OpenRuns)?.next().transpose()
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        self.get(Table::ActionIds, &id.0, |position| self.action_at(number(position)?))
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        self.ids(Table::Holds, &key.0, None)
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        self.ids(Table::Namesakes, &bare.0, None)
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        let stored = |id: ActionId| self.get(Table::ActionIds, &id.0, |_| Ok(id)).transpose();
        ids.into_iter().filter_map(stored).collect()
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        self.get(Table::Responses, &action.position.to_be_bytes(), |bytes| {
            Ok(StoredResponse::from_bytes(bytes.to_vec().into()))
        })
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Ok(self.all(Table::Authorities, |_, _| Ok(())).next().transpose()?.is_some())
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        self.get(format.table.into(), name.as_bytes(), |json| format.decode(name, json))
    }

    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let rows = self.with_prefix(format.table.into(), group.as_bytes(), |name, json| {
            let name = String::from_utf8_lossy(name).into_owned();
            let value = format.decode(&name, json)?;
            Ok((name, value))
        });
        rows.collect()
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.context.presence.is_dead(gateway)
    }
}
