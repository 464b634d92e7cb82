//! Turns [`Writes`] into one statement, so that no part of them can be committed without the rest.

use std::collections::BTreeMap;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::json;

use super::row_tables::sql_of;
use super::sql::{Param, Sql, column, param, signed};
use crate::ledger::operator::prune::Removal;
use crate::ledger::rows::RowTable;
use crate::ledger::rows::json::encode;
use crate::ledger::{StoreError, StoreResult};
use crate::model::action::Action;
use crate::model::ids::{ActionId, RunId};
use crate::model::response::StoredResponse;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::writes::{ActionEdit, ArchivedRange, LogEntry, TableWrites, Writes};

/// Every table that [`statement`] writes, which must all be emptied before a ledger is copied in.
pub const TABLES: &str = "continuum.events, continuum.heads, continuum.runs, continuum.action_types,
    continuum.actions, continuum.run_actions, continuum.responses, continuum.grants, continuum.authorities,
    continuum.archive, continuum.facts, continuum.states, continuum.memos, continuum.previews,
    continuum.attachments";

/// The columns of `actions` that repeat a part of its `state` column, for indexes and for people.
const ACTION_COLUMNS: &str =
    "action_id, position, tenant, action_type, key, run_id, status, external_id,
    attempts, updated_at, response_since, held_key, bare_key";
/// Turns the parameters from [`action_rows`] into rows of [`ACTION_COLUMNS`] followed by `state`.
const ACTION_ROWS: &str = "unnest(?::text[], ?::bigint[], ?::text[], ?::text[], ?::text[], ?::text[],
    ?::text[], ?::text[], ?::bigint[], ?::timestamptz[], ?::timestamptz[], ?::text[], ?::text[], ?::text[])";

fn action_rows<'a>(actions: &[&'a Action]) -> StoreResult<[Param<'a>; 14]> {
    let time = |time: Timestamp| jiff::Timestamp::from_millisecond(time.0).ok();
    let each = || actions.iter().copied();
    Ok([
        column(each(), |action| action.id.to_string()),
        column(each(), |action| signed(action.position)),
        column(each(), |action| action.identity.tenant.as_str()),
        column(each(), |action| action.identity.action_type.as_str()),
        column(each(), |action| action.identity.key.as_str()),
        column(each(), |action| action.run_id.as_str()),
        column(each(), |action| action.status.wire_name()),
        column(each(), |action| action.external_id.as_deref()),
        column(each(), |action| i64::from(action.attempts)),
        column(each(), |action| time(action.updated_at)),
        column(each(), |action| time(action.response?.since)),
        column(each(), |action| action.held_key().map(String::from)),
        column(each(), |action| action.bare_key().map(String::from)),
        param(each().map(encode).collect::<StoreResult<Vec<_>>>()?),
    ])
}

/// Returns a query for the ids of those `actions` whose stored columns disagree with the action.
pub fn drifted<'a>(actions: &[&'a Action]) -> StoreResult<Sql<'a>> {
    let mut sql = Sql::default();
    let text = format!(
        "SELECT action_id FROM {ACTION_ROWS} it ({ACTION_COLUMNS}, state)
        WHERE ROW({ACTION_COLUMNS})::text IS DISTINCT FROM
            (SELECT ROW({ACTION_COLUMNS})::text FROM continuum.actions WHERE action_id = it.action_id)"
    );
    sql.add(&text, action_rows(actions)?);
    Ok(sql)
}

/// Returns the statement that stores `writes`.
///
/// An event or a new action is only ever inserted, and never upserted. So if a lock were missed,
/// the commit would fail, and could not overwrite another gateway's write.
pub fn statement(writes: &Writes) -> StoreResult<Sql<'_>> {
    let Writes {
        events,
        heads,
        runs,
        actions,
        rows,
        run_actions,
        state_events,
        responses,
        states,
        previews,
        attachments,
        archived,
        removals,
    } = writes;
    let mut builder = StatementBuilder::default();
    builder.events(events)?;
    builder.actions(actions)?;
    builder.run_numbers(
        "INSERT INTO continuum.run_actions SELECT * FROM unnest(?::text[], ?::bigint[]) ON CONFLICT DO NOTHING",
        run_actions,
    );
    builder.run_numbers(
        "INSERT INTO continuum.facts SELECT * FROM unnest(?::text[], ?::bigint[])",
        state_events,
    );
    builder.states(states);
    builder.archive(archived);
    removals.iter().for_each(|removal| builder.removal(removal));
    builder.responses(responses);
    let heads = heads
        .iter()
        .map(|(run, head)| json!({"run_id": run, "sequence": head.sequence, "hash": head.hash}));
    builder.upsert_json("heads", "run_id", "sequence, hash", heads)?;
    let changing = "tenant, agent, status, pinning, checkpoint, checkpoint_version, fingerprint, archived_through, imported";
    builder.upsert_json("runs", "run_id", changing, runs.values())?;
    for (table, rows) in rows.tables() {
        builder.rows(table, rows)?;
    }
    builder.previews(previews);
    builder.attachments(attachments);
    builder.sql.add(" SELECT", []);
    Ok(builder.sql)
}

/// Returns the clause that makes an `INSERT` update `columns` when a row with the same `key`
/// exists.
fn or_update(key: &str, columns: &str) -> String {
    let values = columns.replace(", ", ", excluded.");
    format!("ON CONFLICT ({key}) DO UPDATE SET ({columns}) = ROW(excluded.{values})")
}

/// Builds `WITH part0 AS (INSERT …), part1 AS (DELETE …) SELECT`, with one part for each write.
#[derive(Default)]
struct StatementBuilder<'a> {
    sql: Sql<'a>,
    /// How many parts there are so far.
    count: usize,
}

impl<'a> StatementBuilder<'a> {
    fn events(&mut self, events: &'a [LogEntry]) -> StoreResult<()> {
        let texts = events.iter().map(|event| str::from_utf8(&event.sealed.bytes));
        let texts: Vec<_> = texts
            .collect::<Result<_, _>>()
            .map_err(|_| StoreError::Damaged("an event is not text".into()))?;
        self.add(
            events.len(),
            "INSERT INTO continuum.events SELECT * FROM
                unnest(?::bigint[], ?::text[], ?::bigint[], ?::bytea[], ?::text[]::json[])",
            [
                column(events, |event| signed(event.position)),
                column(events, |event| event.run.as_str()),
                column(events, |event| signed(event.sequence)),
                column(events, |event| &event.sealed.hash.0[..]),
                param(texts),
            ],
        );
        Ok(())
    }

    fn actions(&mut self, edits: &'a IndexMap<ActionId, ActionEdit>) -> StoreResult<()> {
        let changing =
            "run_id, status, external_id, attempts, updated_at, response_since, held_key, state";
        for is_new in [true, false] {
            let edits = edits.values().filter(|edit| edit.before.is_none() == is_new);
            let actions: Vec<_> = edits.map(|edit| &*edit.action).collect();
            let on_conflict = if is_new { String::new() } else { or_update("action_id", changing) };
            let text = format!(
                "INSERT INTO continuum.actions SELECT {ACTION_COLUMNS}, state::json
                FROM {ACTION_ROWS} it ({ACTION_COLUMNS}, state) {on_conflict}"
            );
            self.add(actions.len(), &text, action_rows(&actions)?);
        }
        Ok(())
    }

    /// Adds `insert` for a table whose columns are a run and a number.
    fn run_numbers(&mut self, insert: &str, pairs: &'a [(RunId, u64)]) {
        let runs = column(pairs, |(run, _)| run.as_str());
        let numbers = column(pairs, |(_, number)| signed(*number));
        self.add(pairs.len(), insert, [runs, numbers]);
    }

    fn states(&mut self, states: &'a IndexMap<RunId, Bytes>) {
        self.add(
            states.len(),
            "INSERT INTO continuum.states SELECT * FROM unnest(?::text[], ?::bytea[])
                ON CONFLICT (run_id) DO UPDATE SET state = excluded.state",
            [column(states.keys(), RunId::as_str), column(states.values(), |state| &state[..])],
        );
    }

    /// Deletes the events in these ranges, and inserts what was deleted into the archive.
    fn archive(&mut self, ranges: &'a [ArchivedRange]) {
        let insert_deleted = format!("INSERT INTO continuum.archive TABLE part{}", self.count);
        self.add(
            ranges.len(),
            "DELETE FROM continuum.events USING unnest(?::text[], ?::bigint[], ?::bigint[]) it (run, first, last)
                WHERE run_id = run AND sequence > first AND sequence <= last RETURNING events.*",
            [
                column(ranges, |range| range.run.as_str()),
                column(ranges, |range| signed(range.after)),
                column(ranges, |range| signed(range.through)),
            ],
        );
        self.add(ranges.len(), &insert_deleted, []);
    }

    fn removal(&mut self, Removal { events, actions, .. }: &'a Removal) {
        for table in ["events", "archive"] {
            let delete = format!("DELETE FROM continuum.{table} WHERE position = ANY(?)");
            self.add(events.len(), &delete, [column(events, |event| signed(event.position))]);
        }
        let delete = "DELETE FROM continuum.actions WHERE position = ANY(?)";
        self.add(
            actions.len(),
            delete,
            [column(actions, |removed| signed(removed.action.position))],
        );
        let pairs = || {
            actions
                .iter()
                .flat_map(|removed| removed.runs.iter().map(|run| (run, removed.action.position)))
        };
        self.add(
            actions.len(),
            "DELETE FROM continuum.run_actions WHERE (run_id, position) IN (SELECT * FROM unnest(?::text[], ?::bigint[]))",
            [column(pairs(), |(run, _)| run.as_str()), column(pairs(), |(_, position)| signed(position))],
        );
    }

    fn responses(&mut self, responses: &'a IndexMap<u64, Option<StoredResponse>>) {
        let (kept, deleted): (Vec<_>, Vec<_>) =
            responses.iter().partition(|(_, response)| response.is_some());
        self.add(
            kept.len(),
            "INSERT INTO continuum.responses SELECT * FROM unnest(?::bigint[], ?::bytea[])
                ON CONFLICT (position) DO UPDATE SET response = excluded.response",
            [
                column(&kept, |(position, _)| signed(**position)),
                column(&kept, |(_, response)| response.as_ref().map(StoredResponse::bytes)),
            ],
        );
        let delete = "DELETE FROM continuum.responses WHERE position = ANY(?)";
        self.add(deleted.len(), delete, [column(deleted, |(position, _)| signed(*position))]);
    }

    fn rows(&mut self, table: RowTable, rows: &'a TableWrites) -> StoreResult<()> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        let mut deleted = Vec::new();
        for (name, value) in rows {
            match value {
                Some(value) => {
                    names.push(name.as_str());
                    values.push(value.to_json()?);
                }
                None => deleted.push(name.as_str()),
            }
        }
        self.add(names.len(), sql_of(table).upsert, [param(names), param(values)]);
        self.add(deleted.len(), sql_of(table).delete, [param(deleted)]);
        Ok(())
    }

    fn previews(&mut self, previews: &'a BTreeMap<String, Option<Bytes>>) {
        let (kept, deleted): (Vec<_>, Vec<_>) =
            previews.iter().partition(|(_, preview)| preview.is_some());
        self.add(
            kept.len(),
            "INSERT INTO continuum.previews SELECT * FROM unnest(?::text[], ?::bytea[])",
            [
                column(&kept, |(id, _)| id.as_str()),
                column(&kept, |(_, preview)| preview.as_deref()),
            ],
        );
        let delete = "DELETE FROM continuum.previews WHERE approval_id = ANY(?)";
        self.add(deleted.len(), delete, [column(deleted, |(id, _)| id.as_str())]);
    }

    fn attachments(&mut self, attachments: &'a BTreeMap<[u8; 32], Option<Bytes>>) {
        let (kept, deleted): (Vec<_>, Vec<_>) =
            attachments.iter().partition(|(_, content)| content.is_some());
        self.add(
            kept.len(),
            "INSERT INTO continuum.attachments SELECT * FROM unnest(?::bytea[], ?::bytea[]) ON CONFLICT DO NOTHING",
            [column(&kept, |(digest, _)| &digest[..]), column(&kept, |(_, content)| content.as_deref())],
        );
        let delete = "DELETE FROM continuum.attachments WHERE digest = ANY(?)";
        self.add(deleted.len(), delete, [column(deleted, |(digest, _)| &digest[..])]);
    }

    /// Adds one part, unless it has no `rows` to write.
    fn add(&mut self, rows: usize, text: &str, params: impl IntoIterator<Item = Param<'a>>) {
        if rows > 0 {
            let start = if self.count == 0 { "WITH" } else { "," };
            self.sql.add(&format!("{start} part{} AS ({text})", self.count), params);
            self.count += 1;
        }
    }

    /// Upserts into a table whose columns are the fields of its rows' JSON. `changing` lists the
    /// columns that an update can change.
    fn upsert_json(
        &mut self,
        table: &str,
        key: &str,
        changing: &str,
        rows: impl Iterator<Item: Serialize>,
    ) -> StoreResult<()> {
        let rows: Vec<_> = rows.collect();
        if !rows.is_empty() {
            let text = format!(
                "INSERT INTO continuum.{table}
                SELECT * FROM json_populate_recordset(NULL::continuum.{table}, ?::text::json) {}",
                or_update(key, changing)
            );
            self.add(rows.len(), &text, [param(encode(&rows)?)]);
        }
        Ok(())
    }
}
