//! The file's rows, as commands see them.

use super::layout::{Table, number};
use super::tables::{Source, Tables};
use crate::ledger::{Read, View};
use crate::model::action::{Action, TypeRecord};
use crate::model::authority::Consumed;
use crate::model::chain::Head;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, ActionType, AuthorityId, GatewayId, Label, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::store::batch::decode;

impl<S: Source> View for Tables<S> {
    fn head(&self, run: &RunId) -> Read<Option<Head>> {
        self.get(Table::Heads, run.as_str().as_bytes(), decode)
    }

    fn salt(&self) -> &Salt {
        &self.context.salt
    }

    fn run(&self, run: &RunId) -> Read<Option<Run>> {
        self.get(Table::Runs, run.as_str().as_bytes(), decode)
    }

    fn newest_open_run(&self) -> Read<Option<RunId>> {
        self.run_ids(Table::OpenRuns)?.next().transpose()
    }

    fn action_type(&self, action_type: &ActionType) -> Read<Option<TypeRecord>> {
        self.get(Table::Types, action_type.as_str().as_bytes(), decode)
    }

    fn action(&self, id: ActionId) -> Read<Option<Action>> {
        self.get(Table::ActionIds, &id.0, |position| self.action_at(number(position)?))
    }

    fn holders(&self, key: ActionId) -> Read<Vec<ActionId>> {
        self.ids(Table::Holds, &key.0, None)
    }

    fn namesakes(&self, bare: ActionId) -> Read<Vec<ActionId>> {
        self.ids(Table::Namesakes, &bare.0, None)
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> Read<Vec<ActionId>> {
        let stored = |id: ActionId| self.get(Table::ActionIds, &id.0, |_| Ok(id)).transpose();
        ids.into_iter().filter_map(stored).collect()
    }

    fn response(&self, action: &Action) -> Read<Option<StoredResponse>> {
        self.get(Table::Responses, &action.position.to_be_bytes(), |bytes| {
            Ok(StoredResponse::from_bytes(bytes.to_vec().into()))
        })
    }

    fn grant(&self, id: &Label) -> Read<Option<ActionId>> {
        self.get(Table::Grants, id.as_str().as_bytes(), decode)
    }

    fn has_consumed_authorities(&self) -> Read<bool> {
        Ok(self.all(Table::Authorities, |_, _| Ok(())).next().transpose()?.is_some())
    }

    fn authority(&self, id: &AuthorityId) -> Read<Option<Consumed>> {
        self.get(Table::Authorities, id.as_str().as_bytes(), decode)
    }

    fn memo(&self, name: &str) -> Read<Option<serde_json::Value>> {
        self.get(Table::Memos, name.as_bytes(), decode)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.context.presence.is_dead(gateway)
    }
}
