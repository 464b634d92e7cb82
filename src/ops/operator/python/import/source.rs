//! Reads the Python CONTINUUM's SQLite file, and checks every hash and link of its chains.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use serde_json::Value;

use super::error::{SourceDamage, SourceError, UnusableSource};
use crate::model::chain::{Head, ViolationKind, next_link};
use crate::model::digest::Digest;
use crate::python::canonical_json::{LoneSurrogates, canonicalise, quoted};

pub const SCHEMA_VERSION: &str = "6";
pub const MAX_EVENTS: u64 = 5_000_000;
const MAX_PAYLOAD_BYTES: u64 = 64 * 1024 * 1024;

/// A row of the table `runs`. No hash covers these fields.
pub struct RunRow {
    pub id: String,
    pub goal: String,
    pub status: String,
    pub parent: Option<String>,
    pub metadata: Value,
}

/// A row of the table `action_index`, which has the latest status of each action.
pub struct IndexedAction {
    pub run_id: String,
    /// The hash of the action's key, in hex.
    pub key: String,
    pub status: String,
}

/// A Python event whose hash and link have been checked.
pub struct SourceEvent {
    pub head: Head,
    /// The event's type, such as `RUN_STARTED`.
    pub kind: String,
    pub timestamp: String,
    /// The payload, as JSON text.
    pub payload: String,
}

/// A Python ledger's SQLite file, open for reading.
pub struct PythonDatabase<'a> {
    connection: Connection,
    path: &'a Path,
    events_read: u64,
}

impl<'a> PythonDatabase<'a> {
    /// Opens the file, and checks its schema and its pages. Everything is read in one transaction, so
    /// what another process writes meanwhile is not seen.
    pub fn open(path: &'a Path) -> Result<Self, SourceError> {
        if !path.metadata().map_err(UnusableSource::Io)?.is_file() {
            return Err(UnusableSource::NotAFile.into());
        }
        let absolute = std::path::absolute(path).map_err(UnusableSource::Io)?;
        let connection = Connection::open_with_flags(absolute, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
        check_schema(&connection)?;
        let integrity: String =
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if integrity != "ok" {
            return Err(SourceDamage::FailedIntegrityCheck(integrity).into());
        }
        Ok(Self { connection, path, events_read: 0 })
    }

    fn select_all<T>(
        &self,
        query: &str,
        read_row: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.connection.prepare(query)?.query_map([], read_row)?.collect()
    }

    /// Returns the runs, oldest first. Fails if any event belongs to a run that has no row.
    pub fn runs(&self) -> Result<Vec<RunRow>, SourceError> {
        let orphans = "SELECT run_id FROM events UNION SELECT run_id FROM events_archive EXCEPT SELECT run_id FROM runs";
        if let Some(run) = self.select_all(orphans, |row| row.get::<_, String>(0))?.first() {
            let detail = "the run has events, but no row in `runs`";
            return Err(SourceDamage::in_event(ViolationKind::IndexDrift, run, 1, detail).into());
        }
        let query = "SELECT run_id, goal, status, parent_run_id, metadata FROM runs ORDER BY created_at, run_id";
        Ok(self.select_all(query, |row| {
            let metadata = serde_json::from_str(&row.get::<_, String>(4)?).unwrap_or_default();
            Ok(RunRow {
                id: row.get(0)?,
                goal: row.get(1)?,
                status: row.get(2)?,
                parent: row.get(3)?,
                metadata,
            })
        })?)
    }

    pub fn indexed_actions(&self) -> rusqlite::Result<Vec<IndexedAction>> {
        self.select_all("SELECT run_id, key, status FROM action_index", |row| {
            Ok(IndexedAction { run_id: row.get(0)?, key: row.get(1)?, status: row.get(2)? })
        })
    }

    /// Checks each of a run's events in order, the archived ones too, and passes it to `on_event`.
    pub fn for_each_event(
        &mut self,
        run: &str,
        mut on_event: impl FnMut(SourceEvent) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        const COLUMNS: &str = "sequence, hash, causer_event_id, event_id, payload, prev_hash, source, timestamp, type";
        let mut statement = self.connection.prepare(&format!(
            "SELECT {COLUMNS} FROM events_archive WHERE run_id = ?1 UNION ALL SELECT {COLUMNS} FROM events WHERE run_id = ?1 ORDER BY sequence"
        ))?;
        let mut rows = statement.query([run])?;
        let mut head = None;
        while let Some(row) = rows.next()? {
            self.events_read += 1;
            if self.events_read > MAX_EVENTS {
                return Err(UnusableSource::TooManyEvents.into());
            }
            let (sequence, _) = next_link(head);
            let event = check_event(row, run, head)
                .and_then(|event| load_payload(event, self.path))
                .map_err(|error| SourceDamage::in_event(error.flaw(), run, sequence, error))?;
            head = Some(event.head);
            on_event(event)?;
        }
        Ok(())
    }
}

/// Checks that the database is a Python ledger of the one schema version that is read.
fn check_schema(connection: &Connection) -> Result<(), SourceError> {
    const TABLE_COUNT: i64 = 6;
    let count_tables = "SELECT count(*) FROM sqlite_master WHERE type = 'table'
        AND name IN ('continuum_meta', 'runs', 'events', 'events_archive', 'checkpoints', 'action_index')";
    let tables: i64 = connection.query_row(count_tables, [], |row| row.get(0))?;
    let select_version = "SELECT value FROM continuum_meta WHERE key = 'schema_version'";
    let version: String = match connection.query_row(select_version, [], |row| row.get(0)) {
        Ok(version) => version,
        Err(error)
            if tables > 0 && error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) =>
        {
            return Err(error.into());
        }
        Err(error) => return Err(UnusableSource::OtherDatabase(error).into()),
    };
    if version != SCHEMA_VERSION {
        return Err(UnusableSource::OtherSchemaVersion(version).into());
    }
    if tables != TABLE_COUNT {
        return Err(SourceDamage::MissingTable.into());
    }
    Ok(())
}

/// What is wrong with one stored event.
#[derive(Debug, thiserror::Error)]
enum EventDamage {
    #[error(transparent)]
    UnreadableColumn(#[from] rusqlite::Error),
    #[error(transparent)]
    UnreadablePayload(#[from] serde_json::Error),
    #[error("its payload, {}, is missing, changed or over 64 MiB", .0.display())]
    UnreadableBlob(PathBuf),
    #[error("event {0} stands in its place")]
    WrongSequence(i64),
    #[error("it does not match its hash")]
    WrongHash,
    #[error("it does not follow from the event before it")]
    WrongLink,
}

impl EventDamage {
    fn flaw(&self) -> ViolationKind {
        match self {
            Self::UnreadableColumn(_) | Self::UnreadablePayload(_) | Self::UnreadableBlob(_) => {
                ViolationKind::UnreadableRecord
            }
            Self::WrongSequence(_) => ViolationKind::SequenceGap,
            Self::WrongHash => ViolationKind::TamperedContent,
            Self::WrongLink => ViolationKind::BrokenChain,
        }
    }
}

/// Checks that a row is the event that follows `head`, and that it matches its own hash.
fn check_event(row: &Row<'_>, run: &str, head: Option<Head>) -> Result<SourceEvent, EventDamage> {
    let text = |column: &str| row.get::<_, Option<String>>(column);
    let json =
        |column: &str| text(column).map(|text| text.map_or("null".into(), |text| quoted(&text)));
    let (sequence, prev_hash) = next_link(head);
    let stored_sequence: i64 = row.get("sequence")?;
    if u64::try_from(stored_sequence) != Ok(sequence) {
        return Err(EventDamage::WrongSequence(stored_sequence));
    }
    // The Python CONTINUUM hashed the event as canonical JSON, with its keys sorted.
    let payload = text("payload")?.unwrap_or_default();
    let canonical = format!(
        r#"{{"causer_event_id":{},"event_id":{},"payload":{},"prev_hash":{},"run_id":{},"sequence":{sequence},"source":{},"timestamp":{},"type":{}}}"#,
        json("causer_event_id")?,
        json("event_id")?,
        canonicalise(&payload, LoneSurrogates::Kept)?,
        json("prev_hash")?,
        quoted(run),
        json("source")?,
        json("timestamp")?,
        json("type")?,
    );
    let hash = Digest::of(canonical.as_bytes());
    if text("hash")? != Some(hash.to_string()) {
        return Err(EventDamage::WrongHash);
    }
    if text("prev_hash")? != prev_hash.map(|hash| hash.to_string()) {
        return Err(EventDamage::WrongLink);
    }
    Ok(SourceEvent {
        head: Head { sequence, hash },
        kind: text("type")?.unwrap_or_default(),
        timestamp: text("timestamp")?.unwrap_or_default(),
        payload,
    })
}

/// Gives an event its real payload, as JSON that can be parsed here. Later Python versions may keep
/// a large payload in a file in `blobs/` beside the database, and only its digest in the event.
fn load_payload(mut event: SourceEvent, database: &Path) -> Result<SourceEvent, EventDamage> {
    if let Some(digest) = offloaded_digest(&event.payload) {
        let path = database.with_file_name("blobs").join(format!("{digest}.blob"));
        event.payload = read_blob(&path, digest).ok_or(EventDamage::UnreadableBlob(path))?;
    }
    event.payload = canonicalise(&event.payload, LoneSurrogates::Replaced)?;
    Ok(event)
}

/// Returns the digest in a payload of the form `{"__offloaded": "<digest>"}`.
fn offloaded_digest(payload: &str) -> Option<Digest> {
    if !payload.contains("\"__offloaded\"") {
        return None;
    }
    let stub: Value = serde_json::from_str(payload).ok()?;
    Digest::from_hex(stub.get("__offloaded")?.as_str()?)
}

/// Returns a blob's text, or `None` if the file is missing, is too large or has another digest.
fn read_blob(path: &Path, digest: Digest) -> Option<String> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_PAYLOAD_BYTES {
        return None;
    }
    let blob = std::fs::read_to_string(path).ok()?;
    (Digest::of(blob.as_bytes()) == digest).then_some(blob)
}
