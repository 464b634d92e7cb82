//! The SQL for each [`RowTable`]. Every kind of row in a table shares these statements.

use crate::ledger::rows::RowTable;

/// The statements for one table. Each `?` is a parameter.
pub struct TableSql {
    /// Selects the name and JSON of the rows whose names are in an array.
    pub fetch: &'static str,
    /// Selects the name and JSON text of the rows from a given name on, in the order of their
    /// names.
    pub list_from: &'static str,
    /// Inserts or replaces rows, given an array of names and an array of their JSON texts.
    pub upsert: &'static str,
    /// Deletes the rows whose names are in an array.
    pub delete: &'static str,
}

/// Returns the table's statements. Only `memos` keeps JSON as it is given. The other tables keep it
/// as columns, so their statements convert in both directions.
pub fn sql_of(table: RowTable) -> &'static TableSql {
    match table {
        RowTable::ActionTypes => &TableSql {
            fetch: "SELECT action_type, to_json(it) FROM continuum.action_types it WHERE action_type = ANY(?)",
            list_from: "SELECT action_type, to_json(it)::text FROM continuum.action_types it
                WHERE action_type >= ? ORDER BY action_type",
            upsert: "INSERT INTO continuum.action_types SELECT fields.*
                FROM unnest(?::text[], ?::text[]::json[]) it (name, value),
                    json_populate_record(NULL::continuum.action_types, value) fields
                ON CONFLICT (action_type) DO UPDATE SET (keying, has_actions, imported_scopes)
                    = ROW(excluded.keying, excluded.has_actions, excluded.imported_scopes)",
            delete: "DELETE FROM continuum.action_types WHERE action_type = ANY(?)",
        },
        RowTable::Grants => &TableSql {
            fetch: "SELECT grant_id, to_json(action_id) FROM continuum.grants WHERE grant_id = ANY(?)",
            list_from: "SELECT grant_id, to_json(action_id)::text FROM continuum.grants
                WHERE grant_id >= ? ORDER BY grant_id",
            upsert: "INSERT INTO continuum.grants SELECT name, value #>> '{}'
                FROM unnest(?::text[], ?::text[]::json[]) it (name, value)
                ON CONFLICT (grant_id) DO UPDATE SET action_id = excluded.action_id",
            delete: "DELETE FROM continuum.grants WHERE grant_id = ANY(?)",
        },
        RowTable::Authorities => &TableSql {
            fetch: "SELECT authority_id, to_json(it) FROM continuum.authorities it WHERE authority_id = ANY(?)",
            list_from: "SELECT authority_id, to_json(it)::text FROM continuum.authorities it
                WHERE authority_id >= ? ORDER BY authority_id",
            upsert: "INSERT INTO continuum.authorities SELECT fields.*
                FROM unnest(?::text[], ?::text[]::json[]) it (name, value),
                    json_populate_record(NULL::continuum.authorities, value) fields
                ON CONFLICT (authority_id) DO UPDATE SET (consumer_run_id, via_action_id, consumed_at, sequence)
                    = ROW(excluded.consumer_run_id, excluded.via_action_id, excluded.consumed_at, excluded.sequence)",
            delete: "DELETE FROM continuum.authorities WHERE authority_id = ANY(?)",
        },
        RowTable::Memos => &TableSql {
            fetch: "SELECT name, value FROM continuum.memos WHERE name = ANY(?)",
            list_from: "SELECT name, value::text FROM continuum.memos WHERE name >= ? ORDER BY name",
            upsert: "INSERT INTO continuum.memos SELECT * FROM unnest(?::text[], ?::text[]::json[])
                ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            delete: "DELETE FROM continuum.memos WHERE name = ANY(?)",
        },
    }
}
