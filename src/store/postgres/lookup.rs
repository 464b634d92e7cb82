//! Fetches rows by name, any number of them in one statement, so that a commit needs one round
//! trip.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use strum::EnumDiscriminants;
use tokio_postgres::Row;

use super::errors::SqlResult;
use super::row_tables::sql_of;
use super::sql::{Sql, param};
use crate::ledger::StoreResult;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::json::decode;

/// A kind of thing to fetch. Each variant's comment says what the name in its [`Lookup`] means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, EnumDiscriminants)]
pub enum Query {
    /// The ledger's metadata, and the server's clock and settings. It has no name.
    LedgerStatus,
    /// Takes new positions for events. The name is how many. They are used up even if the
    /// transaction is rolled back.
    Positions,
    /// The hash of an event, by its position.
    EventHash,
    /// The end of a chain, by its run's id.
    Head,
    /// A run, by its id.
    Run,
    /// The id of the newest open run. It has no name.
    NewestRun,
    /// An action, by its id.
    Action,
    /// The actions that hold a key, by the key's global id.
    Holders,
    /// The actions of tenants and runs that have a key, by the key's bare id.
    Namesakes,
    /// Which of some actions exist. The name is their ids, separated by spaces.
    Imported,
    /// A stored response. The name is its action's position and its digest, so the value under one
    /// name never changes, and can be fetched without a lock.
    Response,
    /// Whether any authority is consumed. It has no name.
    AnyAuthority,
    /// One row of a table, by its stored name.
    Row(RowTable),
    /// The memos of one group, by the group's name. Each value is a pair of a name and a JSON text.
    MemoGroup,
    /// The gateways that show a sign of life. It has no name.
    LiveGateways,
    /// All registered gateways, whether or not they show a sign of life. It has no name.
    ListedGateways,
}

impl Query {
    /// Returns SQL that selects a name and a value for each row that is found. Its parameter, if it
    /// has one, is the array of wanted names. Every value is JSON, except for a response.
    fn select(self) -> &'static str {
        match self {
            // `now()` is when the transaction began, before any wait for a lock. Setting
            // synchronous_commit to its current value keeps a reload of the server's configuration
            // from turning it off between this check and the commit.
            Self::LedgerStatus => {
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
        QueryDiscriminants::from(self) as i32 * 100 + table
    }

    pub fn named(self, name: impl ToString) -> Lookup {
        Lookup { query: self, name: name.to_string() }
    }
}

/// One thing to fetch: a query, and the name to give it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub query: Query,
    /// This is empty for a query that takes no name.
    pub name: String,
}

/// The result of one lookup, which is usually one value or none.
pub type Values = Arc<[Bytes]>;
pub type Fetched = HashMap<Lookup, Values>;

/// Returns one statement that answers all the lookups, so that they all see the same moment.
pub fn fetch<'a>(lookups: impl IntoIterator<Item = &'a Lookup>) -> Sql<'a> {
    let mut names = BTreeMap::<Query, Vec<&str>>::new();
    for lookup in lookups {
        names.entry(lookup.query).or_default().push(&lookup.name);
    }
    let mut sql = Sql::default();
    for (query, names) in names {
        let union = if sql.text.is_empty() { "" } else { " UNION ALL " };
        let value =
            if query == Query::Response { "value" } else { "convert_to(value::text, 'UTF8')" };
        let tag = query.tag();
        let select = query.select();
        let text = format!("{union}SELECT {tag}, name, {value} FROM ({select}) it (name, value)");
        sql.add(&text, [param(names)]);
    }
    sql
}

/// Matches the rows that a [`fetch`] returned with its lookups. Every lookup gets an entry.
pub fn found(lookups: impl IntoIterator<Item = Lookup>, rows: &[Row]) -> SqlResult<Fetched> {
    let mut values = HashMap::<(i32, &str), Vec<Bytes>>::new();
    for row in rows {
        let value = row.try_get::<_, Option<&[u8]>>(2)?.map(Bytes::copy_from_slice);
        values.entry((row.try_get(0)?, row.try_get(1)?)).or_default().extend(value);
    }
    let found = lookups.into_iter().map(|lookup| {
        let own = values.get(&(lookup.query.tag(), &lookup.name)).map(|own| own.as_slice().into());
        (lookup, own.unwrap_or_default())
    });
    Ok(found.collect())
}

/// Decodes the first of a lookup's values, if it has any.
pub fn first<R: DeserializeOwned>(values: &[Bytes]) -> StoreResult<Option<R>> {
    values.first().map(|value| decode(value)).transpose()
}
