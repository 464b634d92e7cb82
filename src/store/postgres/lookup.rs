//! Fetching rows by name, any number of them in one statement, and reading them as a [`View`].

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use strum::EnumDiscriminants;
use tokio_postgres::Row;

use super::row_tables::sql_of;
use super::schema::FORMAT;
use super::sql::{Sql, Tried, param};
use crate::ledger::rows::RowTable;
use crate::ledger::rows::erased::{RowFormat, RowValue};
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::Head;
use crate::model::digest::Salt;
use crate::model::ids::{ActionId, GatewayId, RunId};
use crate::model::response::StoredResponse;
use crate::model::run::Run;
use crate::model::time::Timestamp;
use crate::store::backend::OpenError;
use crate::store::meta::{Meta, StoredMeta};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, EnumDiscriminants)]
pub enum Kind {
    Status,
    /// Its name is how many to take. They are used up even if the transaction is undone.
    Positions,
    /// The hash of an event, named by its position.
    EventHash,
    Head,
    Run,
    NewestRun,
    Action,
    Holders,
    Namesakes,
    /// Named by action ids, with spaces between.
    Imported,
    /// Named by its action's position and its digest, so what one name has never changes.
    Response,
    AnyAuthority,
    /// One row of a table, by its stored name.
    Row(RowTable),
    /// The memos of one group, by the group's name. Each value is a pair of a name and a JSON text.
    MemoGroup,
    LiveGateways,
    ListedGateways,
}

impl Kind {
    /// Selects a name and a value for each row that is found. Every value but a response is JSON.
    fn select(self) -> &'static str {
        match self {
            // `now()` is when the transaction began, before any wait for a lock. Setting
            // synchronous_commit to what it is keeps a reload from changing it before the commit.
            Self::Status => {
                "SELECT '', json_build_object('meta', it, 'began', now(), 'now', clock_timestamp(),
                    'format', (SELECT max(format) FROM continuum.migrations),
                    'read_only', current_setting('transaction_read_only'),
                    'fsync', current_setting('fsync'), 'synchronous_commit',
                    set_config('synchronous_commit', current_setting('synchronous_commit'), true))
                FROM continuum.ledger it WHERE only_row"
            }
            Self::Positions => {
                "SELECT name, (SELECT json_agg(nextval('continuum.positions')) FROM generate_series(1, name::int))
                FROM unnest(?::text[]) name"
            }
            Self::EventHash => {
                "SELECT name, (SELECT to_json(encode(hash, 'hex')) FROM continuum.all_events WHERE position = name::bigint LIMIT 1)
                FROM unnest(?::text[]) name"
            }
            Self::Head => "SELECT run_id, to_json(it) FROM continuum.heads it WHERE run_id = ANY(?)",
            Self::Run => "SELECT run_id, to_json(it) FROM continuum.runs it WHERE run_id = ANY(?)",
            Self::NewestRun => {
                "SELECT '', to_json(run_id) FROM continuum.runs WHERE status = 'started' ORDER BY position DESC LIMIT 1"
            }

            Self::Action => "SELECT action_id, state FROM continuum.actions WHERE action_id = ANY(?)",
            Self::Holders => {
                "SELECT held_key, to_json(action_id) FROM continuum.actions WHERE held_key = ANY(?)"
            }
            Self::Namesakes => {
                "SELECT bare_key, to_json(action_id) FROM continuum.actions WHERE bare_key = ANY(?)"
            }
            Self::Imported => {
                "SELECT name, to_json(action_id) FROM unnest(?::text[]) name, LATERAL
                (SELECT action_id FROM continuum.actions WHERE action_id = ANY(string_to_array(name, ' '))) it"
            }
            Self::Response => {
                "SELECT name, (SELECT response FROM continuum.responses WHERE position = split_part(name, ' ', 1)::bigint)
                FROM unnest(?::text[]) name"
            }

            Self::AnyAuthority => "SELECT '', to_json(true) FROM continuum.authorities LIMIT 1",
            Self::Row(table) => sql_of(table).fetch,
            // A group's name ends with the character 0x1F, and a space is the next character.
            Self::MemoGroup => {
                "SELECT prefix, json_build_array(name, value::text) FROM unnest(?::text[]) prefix, LATERAL
                (SELECT name, value FROM continuum.memos WHERE name >= prefix AND name < left(prefix, -1) || ' ') it"
            }
            Self::LiveGateways => "SELECT '', to_json(gateway_id) FROM continuum.live_gateways",
            Self::ListedGateways => "SELECT '', to_json(gateway_id) FROM continuum.gateways",
        }
    }

    /// Returns a number that no other query has, which marks this query's rows in a shared result.
    fn tag(self) -> i32 {
        let table = if let Self::Row(table) = self { table as i32 } else { 0 };
        KindDiscriminants::from(self) as i32 * 100 + table
    }

    pub fn named(self, name: impl ToString) -> Key {
        Key { kind: self, name: name.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    /// Empty for a kind that has only one key.
    pub name: String,
}

/// What a key has: often nothing, or one row.
pub type Values = Arc<[Bytes]>;
pub type Found = HashMap<Key, Values>;

/// One statement, so all that it finds is of one moment.
pub fn fetch<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Sql<'a> {
    let mut names = BTreeMap::<Kind, Vec<&str>>::new();
    keys.into_iter().for_each(|key| names.entry(key.kind).or_default().push(&key.name));
    let mut sql = Sql::default();
    for (kind, names) in names {
        let union = if sql.text.is_empty() { "" } else { " UNION ALL " };
        let value =
            if kind == Kind::Response { "value" } else { "convert_to(value::text, 'UTF8')" };
        let (number, select) = (kind.tag(), kind.select());
        let text =
            format!("{union}SELECT {number}, name, {value} FROM ({select}) it (name, value)");
        sql.add(&text, [param(names)]);
    }
    sql
}

/// What [`fetch`] found for each of `keys`.
pub fn found(keys: impl IntoIterator<Item = Key>, rows: &[Row]) -> Tried<Found> {
    let mut values = HashMap::<(i32, &str), Vec<Bytes>>::new();
    for row in rows {
        let value = row.try_get::<_, Option<&[u8]>>(2)?.map(Bytes::copy_from_slice);
        values.entry((row.try_get(0)?, row.try_get(1)?)).or_default().extend(value);
    }
    let found = keys.into_iter().map(|key| {
        let own = values.get(&(key.kind.tag(), &key.name)).map(|it| it.as_slice().into());
        (key, own.unwrap_or_default())
    });
    Ok(found.collect())
}

pub fn first<R: DeserializeOwned>(values: &[Bytes]) -> StoreResult<Option<R>> {
    values.first().map(|value| decode(value)).transpose()
}

/// What every transaction reads first.
#[derive(Deserialize)]
pub struct Status {
    #[serde(deserialize_with = "checked_meta")]
    pub meta: Meta,
    pub began: Timestamp,
    pub now: Timestamp,
    format: u32,
    fsync: String,
    read_only: String,
    synchronous_commit: String,
}

fn checked_meta<'de, D: Deserializer<'de>>(row: D) -> Result<Meta, D::Error> {
    StoredMeta::deserialize(row).map(StoredMeta::into_meta)
}

impl Status {
    pub fn key() -> Key {
        Kind::Status.named("")
    }

    pub fn among(found: &Found) -> StoreResult<Self> {
        match found.get(&Self::key()).map_or(Ok(None), |values| first::<Self>(values))? {
            Some(status) if status.format <= FORMAT => Ok(status),
            Some(Self { format, .. }) => Err(StoreError::Unavailable(
                OpenError::Newer { found: format, known: FORMAT }.to_string(),
            )),
            None => Err(StoreError::Damaged("continuum.ledger has no row".into())),
        }
    }

    /// Fails if the server would refuse a commit, or could forget one.
    pub fn check_settings(&self) -> StoreResult<()> {
        if self.read_only == "on" {
            return Err(StoreError::Unavailable("the database is read-only, as a hosted one becomes when it is full; free some space, or turn default_transaction_read_only off".into()));
        }
        match self.synchronous_commit.as_str() {
            "off" => Err(StoreError::Unavailable(
                "the database has synchronous_commit off, so a crash could forget a request that was sent; \
                 turn it on, for instance with ALTER ROLE CURRENT_USER SET synchronous_commit = on".into(),
            )),
            _ => Ok(()),
        }
    }

    pub fn warning(&self) -> Option<&'static str> {
        (self.fsync == "off").then_some(
            "the database has fsync off, so a power cut could forget requests that were sent",
        )
    }
}

pub trait Lookup {
    fn ledger_salt(&self) -> &Salt;
    /// The kind that lists the gateways which may be alive.
    fn living(&self) -> Kind;
    fn find(&self, key: Key) -> StoreResult<Values>;

    fn one<R: DeserializeOwned>(&self, kind: Kind, name: impl ToString) -> StoreResult<Option<R>> {
        first(&self.find(kind.named(name))?)
    }

    fn each<R: DeserializeOwned>(&self, kind: Kind, name: impl ToString) -> StoreResult<Vec<R>> {
        self.find(kind.named(name))?.iter().map(|value| decode(value)).collect()
    }
}

impl<L: Lookup> View for L {
    fn head(&self, run: &RunId) -> StoreResult<Option<Head>> {
        self.one(Kind::Head, run)
    }

    fn salt(&self) -> &Salt {
        self.ledger_salt()
    }

    fn run(&self, run: &RunId) -> StoreResult<Option<Run>> {
        self.one(Kind::Run, run)
    }

    fn newest_open_run(&self) -> StoreResult<Option<RunId>> {
        self.one(Kind::NewestRun, "")
    }

    fn action(&self, id: ActionId) -> StoreResult<Option<Action>> {
        self.one(Kind::Action, id)
    }

    fn holders(&self, key: ActionId) -> StoreResult<Vec<ActionId>> {
        self.each(Kind::Holders, key)
    }

    fn namesakes(&self, bare: ActionId) -> StoreResult<Vec<ActionId>> {
        self.each(Kind::Namesakes, bare)
    }

    fn imported_among(&self, ids: Vec<ActionId>) -> StoreResult<Vec<ActionId>> {
        self.each(Kind::Imported, Vec::from_iter(ids.into_iter().map(String::from)).join(" "))
    }

    fn response(&self, action: &Action) -> StoreResult<Option<StoredResponse>> {
        let Some(kept) = action.response else { return Ok(None) };
        let stored =
            self.find(Kind::Response.named(format!("{} {}", action.position, kept.digest)))?;
        Ok(stored.first().cloned().map(StoredResponse::from_bytes))
    }

    fn has_consumed_authorities(&self) -> StoreResult<bool> {
        Ok(self.one(Kind::AnyAuthority, "")?.unwrap_or(false))
    }

    fn erased_row(&self, format: RowFormat, name: &str) -> StoreResult<Option<RowValue>> {
        let values = self.find(Kind::Row(format.table).named(name))?;
        values.first().map(|json| format.decode(name, json)).transpose()
    }

    fn erased_group(&self, format: RowFormat, group: &str) -> StoreResult<Vec<(String, RowValue)>> {
        let mut rows = Vec::new();
        for (name, json) in self.each::<(String, String)>(Kind::MemoGroup, group)? {
            let value = format.decode(&name, json.as_bytes())?;
            rows.push((name, value));
        }
        Ok(rows)
    }

    fn is_dead(&self, gateway: GatewayId) -> bool {
        self.each(self.living(), "").is_ok_and(|living| !living.contains(&gateway))
    }
}
