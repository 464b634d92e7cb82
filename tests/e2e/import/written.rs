//! A database in the Python CONTINUUM's format, written by the test, so that it can hold what only
//! later versions write and can be damaged at will.

use rusqlite::{Connection, params};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::World;

/// For JSON in ASCII.
pub fn hash(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(Sha256::digest(value.to_string()))
}

pub struct Old(pub Connection);

impl Old {
    pub fn create(world: &World, name: &str) -> Self {
        let events = "(run_id, sequence, event_id, type, timestamp, payload, causer_event_id, source, prev_hash, hash)";
        let connection = Connection::open(world.path(name)).unwrap();
        let schema = format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE continuum_meta (key, value); INSERT INTO continuum_meta VALUES ('schema_version', '6');
            CREATE TABLE runs (run_id, goal, status, created_at, metadata, parent_run_id);
            CREATE TABLE events {events}; CREATE TABLE events_archive {events}; CREATE TABLE checkpoints (run_id);
            CREATE TABLE action_index (key PRIMARY KEY, run_id, status)"
        );
        connection.execute_batch(&schema).unwrap();
        Self(connection)
    }

    pub fn start(&self, run: &str, parent: Option<&str>, metadata: Value) {
        let insert = "INSERT INTO runs SELECT ?, 'unhashed', 'started', count(*), ?, ? FROM runs";
        self.0.execute(insert, params![run, metadata.to_string(), parent]).unwrap();
        self.append(run, "RUN_STARTED", json!({"goal": "old work"}));
    }

    pub fn append(&self, run: &str, kind: &str, payload: Value) {
        let last = "SELECT coalesce(max(sequence), 0) + 1, hash FROM events WHERE run_id = ?";
        let (sequence, prev_hash): (i64, Option<String>) =
            self.0.query_row(last, [run], |row| row.try_into()).unwrap();
        let (id, time) = (format!("event_{run}{sequence}"), "2026-01-02T03:04:05+00:00");
        let own = hash(json!({
            "causer_event_id": null, "event_id": id, "payload": payload, "prev_hash": prev_hash, "run_id": run,
            "sequence": sequence, "source": "deterministic", "timestamp": time, "type": kind,
        }));
        let insert = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, NULL, 'deterministic', ?, ?)";
        self.0
            .execute(
                insert,
                params![run, sequence, id, kind, time, format!("{payload:#}"), prev_hash, own],
            )
            .unwrap();
    }

    /// Takes a charge, scoped to the run, through `statuses`. Its events also have the fields of `more`.
    pub fn charge(&self, run: &str, key: &str, statuses: &str, more: Value) {
        let key = hash(json!({"key": key, "scope": run, "type": "charge"}));
        for status in statuses.split(' ') {
            let mut payload = json!({"key": key, "action_id": "action_old", "action_type": "charge", "status": status});
            payload.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
            self.append(
                run,
                if status == "compensated" { "ACTION_COMPENSATED" } else { "ACTION_RECORDED" },
                payload,
            );
            self.0
                .execute(
                    "INSERT OR REPLACE INTO action_index VALUES (?, ?, ?)",
                    params![key, run, status],
                )
                .unwrap();
        }
    }
}
