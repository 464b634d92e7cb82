//! [`Writes`] as one statement, so that no part of them can be committed without the rest.

use serde::Serialize;
use serde_json::json;

use super::row_tables::sql_of;
use super::sql::{Param, Sql, column, param, signed};
use crate::ledger::rows::json::encode;
use crate::ledger::{StoreError, StoreResult};
use crate::model::action::Action;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::store::writes::Writes;

pub const TABLES: &str = "continuum.events, continuum.heads, continuum.runs, continuum.action_types,
    continuum.actions, continuum.run_actions, continuum.responses, continuum.grants, continuum.authorities,
    continuum.archive, continuum.facts, continuum.states, continuum.memos, continuum.previews";

/// Those that repeat a part of `state`.
const ACTION_COLUMNS: &str =
    "action_id, position, tenant, action_type, key, run_id, status, external_id,
    attempts, updated_at, response_since, held_key, bare_key";
const ACTION_ROWS: &str = "unnest(?::text[], ?::bigint[], ?::text[], ?::text[], ?::text[], ?::text[],
    ?::text[], ?::text[], ?::bigint[], ?::timestamptz[], ?::timestamptz[], ?::text[], ?::text[], ?::text[])";

fn action_rows<'a>(actions: &[&'a Action]) -> StoreResult<[Param<'a>; 14]> {
    let time = |time: Timestamp| jiff::Timestamp::from_millisecond(time.0).ok();
    let each = || actions.iter().copied();
    Ok([
        column(each(), |it| it.id.to_string()),
        column(each(), |it| signed(it.position)),
        column(each(), |it| it.identity.tenant.as_str()),
        column(each(), |it| it.identity.action_type.as_str()),
        column(each(), |it| it.identity.key.as_str()),
        column(each(), |it| it.run_id.as_str()),
        column(each(), |it| it.status.wire_name()),
        column(each(), |it| it.external_id.as_deref()),
        column(each(), |it| i64::from(it.attempts)),
        column(each(), |it| time(it.updated_at)),
        column(each(), |it| time(it.response?.since)),
        column(each(), |it| it.held_key().map(String::from)),
        column(each(), |it| it.bare_key().map(String::from)),
        param(each().map(encode).collect::<StoreResult<Vec<_>>>()?),
    ])
}

/// Selects the ids of those of `actions` whose columns say something else than they do.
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

/// An event or a new action is only ever inserted: were a lock missed, the commit would fail.
pub fn statement(writes: &Writes) -> StoreResult<Sql<'_>> {
    let Writes {
        events,
        heads,
        runs,
        actions,
        responses,
        run_actions,
        rows,
        state_events,
        states,
        previews,
        archived,
    } = writes;
    let mut parts = Parts::default();

    let texts = events.iter().map(|event| str::from_utf8(&event.sealed.bytes));
    let texts: Vec<_> = texts
        .collect::<Result<_, _>>()
        .map_err(|_| StoreError::Damaged("an event is not text".into()))?;
    parts.add(
        events.len(),
        "INSERT INTO continuum.events SELECT * FROM
            unnest(?::bigint[], ?::text[], ?::bigint[], ?::bytea[], ?::text[]::json[])",
        [
            column(events, |it| signed(it.position)),
            column(events, |it| it.run.as_str()),
            column(events, |it| signed(it.sequence)),
            column(events, |it| &it.sealed.hash.0[..]),
            param(texts),
        ],
    );

    let changing =
        "run_id, status, external_id, attempts, updated_at, response_since, held_key, state";
    for is_new in [true, false] {
        let edits = actions.values().filter(|edit| edit.before.is_none() == is_new);
        let rows: Vec<_> = edits.map(|edit| &edit.action).collect();
        let or_else = if is_new { String::new() } else { or_update("action_id", changing) };
        let text = format!(
            "INSERT INTO continuum.actions SELECT {ACTION_COLUMNS}, state::json
            FROM {ACTION_ROWS} it ({ACTION_COLUMNS}, state) {or_else}"
        );
        parts.add(rows.len(), &text, action_rows(&rows)?);
    }
    parts.add(
        run_actions.len(),
        "INSERT INTO continuum.run_actions SELECT * FROM unnest(?::text[], ?::bigint[]) ON CONFLICT DO NOTHING",
        [column(run_actions, |it| it.0.as_str()), column(run_actions, |it| signed(it.1))],
    );

    parts.add(
        state_events.len(),
        "INSERT INTO continuum.facts SELECT * FROM unnest(?::text[], ?::bigint[])",
        [column(state_events, |it| it.0.as_str()), column(state_events, |it| signed(it.1))],
    );
    parts.add(
        states.len(),
        "INSERT INTO continuum.states SELECT * FROM unnest(?::text[], ?::bytea[])
            ON CONFLICT (run_id) DO UPDATE SET state = excluded.state",
        [column(states, |it| it.0.as_str()), column(states, |it| &it.1[..])],
    );
    let take_in = format!("INSERT INTO continuum.archive TABLE part{}", parts.count);
    parts.add(
        archived.len(),
        "DELETE FROM continuum.events USING unnest(?::text[], ?::bigint[], ?::bigint[]) it (run, first, last)
            WHERE run_id = run AND sequence > first AND sequence <= last RETURNING events.*",
        [
            column(archived, |range| range.run.as_str()),
            column(archived, |range| signed(range.after)),
            column(archived, |range| signed(range.through)),
        ],
    );
    parts.add(archived.len(), &take_in, []);

    let (kept, gone): (Vec<_>, Vec<_>) = responses.iter().partition(|(_, it)| it.is_some());
    parts.add(
        kept.len(),
        "INSERT INTO continuum.responses SELECT * FROM unnest(?::bigint[], ?::bytea[])
            ON CONFLICT (position) DO UPDATE SET response = excluded.response",
        [
            column(&kept, |it| signed(*it.0)),
            column(&kept, |(_, response)| response.as_ref().map(|it| it.bytes())),
        ],
    );
    let delete = "DELETE FROM continuum.responses WHERE position = ANY(?)";
    parts.add(gone.len(), delete, [column(gone, |it| signed(*it.0))]);

    let heads = heads
        .iter()
        .map(|(run, head)| json!({"run_id": run, "sequence": head.sequence, "hash": head.hash}));
    parts.put("heads", "run_id", "sequence, hash", heads)?;
    let changing = "tenant, agent, status, pinning, checkpoint, checkpoint_version, fingerprint, archived_through, imported";
    parts.put("runs", "run_id", changing, runs.values())?;
    for (table, rows) in rows.tables() {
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
        parts.add(names.len(), sql_of(table).upsert, [param(names), param(values)]);
        parts.add(deleted.len(), sql_of(table).delete, [param(deleted)]);
    }

    let (kept, gone): (Vec<_>, Vec<_>) = previews.iter().partition(|(_, it)| it.is_some());
    parts.add(
        kept.len(),
        "INSERT INTO continuum.previews SELECT * FROM unnest(?::text[], ?::bytea[])",
        [column(&kept, |it| it.0.as_str()), column(&kept, |it| it.1.as_deref())],
    );
    let delete = "DELETE FROM continuum.previews WHERE approval_id = ANY(?)";
    parts.add(gone.len(), delete, [column(gone, |it| it.0.as_str())]);

    parts.sql.add(" SELECT", []);
    Ok(parts.sql)
}

fn or_update(key: &str, columns: &str) -> String {
    let values = columns.replace(", ", ", excluded.");
    format!("ON CONFLICT ({key}) DO UPDATE SET ({columns}) = ROW(excluded.{values})")
}

#[derive(Default)]
struct Parts<'a> {
    sql: Sql<'a>,
    count: usize,
}

impl<'a> Parts<'a> {
    fn add(&mut self, rows: usize, text: &str, params: impl IntoIterator<Item = Param<'a>>) {
        if rows > 0 {
            let start = if self.count == 0 { "WITH" } else { "," };
            self.sql.add(&format!("{start} part{} AS ({text})", self.count), params);
            self.count += 1;
        }
    }

    /// For a table whose columns are the fields of its rows' JSON.
    fn put(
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
