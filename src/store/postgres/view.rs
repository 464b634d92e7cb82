//! The [`View`] of a PostgreSQL ledger: each of a command's reads becomes one [`Lookup`].

use serde::de::DeserializeOwned;

use super::lookup::{Lookup, Query, Values, first};
use crate::ledger::rows::erased::{RowFormat, RowValue};
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::Head;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;

/// Answers lookups, and so is a [`View`]. A snapshot asks the server. A rehearsal answers from rows
/// that it has fetched or guessed.
pub trait RowSource {
    fn ledger_salt(&self) -> &Salt;
    /// Returns the query that lists the gateways which may be alive.
    fn gateways_query(&self) -> Query;
    fn find(&self, key: Lookup) -> StoreResult<Values>;

    /// Looks up a single value.
    fn one<R: DeserializeOwned>(
        &self,
        query: Query,
        name: impl ToString,
    ) -> StoreResult<Option<R>> {
        first(&self.find(query.named(name))?)
    }

    /// Looks up a list of values.
    fn each<R: DeserializeOwned>(&self, query: Query, name: impl ToString) -> StoreResult<Vec<R>> {
        self.find(query.named(name))?.iter().map(|value| decode(value)).collect()
    }
}

impl<L: RowSource> View for L {
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        self.one(Query::Head, run)
    }

    fn salt(&self) -> &Salt {
        self.ledger_salt()
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        self.one(Query::Run, run)
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        self.one(Query::NewestRun, "")
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        self.one(Query::Action, id)
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        self.each(Query::Holders, key)
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        self.each(Query::Namesakes, bare)
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        let ids: Vec<_> = ids.into_iter().map(String::from).collect();
        self.each(Query::Imported, ids.join(" "))
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        let Some(kept) = action.response else { return Ok(None) };
        let stored =
            self.find(Query::Response.named(format!("{} {}", action.position, kept.digest)))?;
        Ok(stored.first().cloned().map(StoredResponse::from_bytes))
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Ok(self.one(Query::AnyAuthority, "")?.unwrap_or(false))
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        let values = self.find(Query::Row(format.table).named(name))?;
        values.first().map(|json| format.decode(name, json)).transpose()
    }

    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let mut rows = Vec::new();
        for (name, json) in self.each::<(String, String)>(Query::MemoGroup, group)? {
            let value = format.decode(&name, json.as_bytes())?;
            rows.push((name, value));
        }
        Ok(rows)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.each(self.gateways_query(), "").is_ok_and(|alive| !alive.contains(&gateway))
    }
}
