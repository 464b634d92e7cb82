//! Reads the Python CONTINUUM's SQLite file, and checks every hash and link of its chains.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use serde_json::Value;

use crate::model::chain::{Flaw, Head, next_link};
use crate::model::digest::Digest;
use crate::python::canonical_json::{Halves, quoted, respelled};

const SCHEMA_VERSION: &str = "6";
const MAX_EVENTS: u64 = 5_000_000;
const MAX_PAYLOAD_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{0}")]
    Unusable(String),
    #[error("nothing was imported, since it is damaged: {0}")]
    Damaged(String),
}

type Sourced<T> = Result<T, SourceError>;

impl From<rusqlite::Error> for SourceError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::Unusable(
                "this is not an SQLite file; name the Python CONTINUUM's continuum.db".into(),
            ),
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                Self::Unusable(format!(
                    "{error}; copy it, with its -wal file, to a directory that you can write to"
                ))
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                Self::Unusable(format!("{error}; stop what is using it"))
            }
            _ => Self::Damaged(error.to_string()),
        }
    }
}

pub fn damaged(
    kind: Flaw,
    run: &str,
    sequence: u64,
    detail: impl std::fmt::Display,
) -> SourceError {
    SourceError::Damaged(format!("{kind} at event {sequence} of run '{run}': {detail}"))
}

/// A row of its `runs`, which no hash covers.
pub struct RunRow {
    pub id: String,
    pub goal: String,
    pub status: String,
    pub parent: Option<String>,
    pub metadata: Value,
}

pub struct SourceEvent {
    pub head: Head,
    pub kind: String,
    pub timestamp: String,
    /// JSON.
    pub payload: String,
}

pub struct Source<'a> {
    connection: Connection,
    path: &'a Path,
    events_read: u64,
}

impl<'a> Source<'a> {
    /// All that is read of it afterwards is of one moment.
    pub fn open(path: &'a Path) -> Sourced<Self> {
        match path.metadata() {
            Ok(found) if found.is_file() => {}
            Ok(_) => {
                return Err(SourceError::Unusable(
                    "this is not a file; name the continuum.db in it".into(),
                ));
            }
            Err(error) => return Err(SourceError::Unusable(error.to_string())),
        }
        let whole =
            std::path::absolute(path).map_err(|error| SourceError::Unusable(error.to_string()))?;
        let connection = Connection::open_with_flags(whole, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
        let source = Self { connection, path, events_read: 0 };
        let tables = "SELECT count(*) FROM sqlite_master WHERE type = 'table'
            AND name IN ('continuum_meta', 'runs', 'events', 'events_archive', 'checkpoints', 'action_index')";
        let found: i64 = source.connection.query_row(tables, [], |row| row.get(0))?;
        let version = "SELECT value FROM continuum_meta WHERE key = 'schema_version'";
        match source.connection.query_row(version, [], |row| row.get::<_, String>(0)) {
            Ok(version) if version == SCHEMA_VERSION && found == 6 => {}
            Ok(version) if version != SCHEMA_VERSION => {
                return Err(SourceError::Unusable(format!(
                    "it has schema version {version}, and only {SCHEMA_VERSION} is read; continuum-agent 0.1.0 upgrades an older one when it opens it"
                )));
            }
            Ok(_) => return Err(SourceError::Damaged("one of its tables is missing".into())),
            Err(error)
                if found > 0 && error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) =>
            {
                return Err(error.into());
            }
            Err(_) => {
                return Err(SourceError::Unusable(
                    "this is not a database of the Python CONTINUUM".into(),
                ));
            }
        }
        match source
            .connection
            .query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))?
        {
            verdict if verdict == "ok" => Ok(source),
            why => Err(SourceError::Damaged(why)),
        }
    }

    fn all<T>(
        &self,
        select: &str,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Sourced<Vec<T>> {
        Ok(self.connection.prepare(select)?.query_map([], read)?.collect::<Result<_, _>>()?)
    }

    /// Oldest first.
    pub fn runs(&self) -> Sourced<Vec<RunRow>> {
        let orphans = "SELECT run_id FROM events UNION SELECT run_id FROM events_archive EXCEPT SELECT run_id FROM runs";
        if let Some(run) = self.all(orphans, |row| row.get::<_, String>(0))?.first() {
            return Err(damaged(
                Flaw::IndexDrift,
                run,
                1,
                "the run has events, but no row in `runs`",
            ));
        }
        self.all("SELECT run_id, goal, status, parent_run_id, metadata FROM runs ORDER BY created_at, run_id", |row| {
            let metadata = serde_json::from_str(&row.get::<_, String>(4)?).unwrap_or_default();
            Ok(RunRow { id: row.get(0)?, goal: row.get(1)?, status: row.get(2)?, parent: row.get(3)?, metadata })
        })
    }

    /// Each action's run, key hash and status, by its index. A chain whose end was cut off still
    /// verifies, but these give it away.
    pub fn indexed_actions(&self) -> Sourced<Vec<[String; 3]>> {
        self.all("SELECT run_id, key, status FROM action_index", |row| {
            Ok([row.get(0)?, row.get(1)?, row.get(2)?])
        })
    }

    /// Shows `see` the run's events, archived and live, each once it has been checked.
    pub fn walk(
        &mut self,
        run: &str,
        mut see: impl FnMut(SourceEvent) -> Sourced<()>,
    ) -> Sourced<()> {
        const COLUMNS: &str = "sequence, hash, causer_event_id, event_id, payload, prev_hash, source, timestamp, type";
        let mut statement = self.connection.prepare(&format!(
            "SELECT {COLUMNS} FROM events_archive WHERE run_id = ?1 UNION ALL SELECT {COLUMNS} FROM events WHERE run_id = ?1 ORDER BY sequence"
        ))?;
        let (mut rows, mut head) = (statement.query([run])?, None);
        while let Some(row) = rows.next()? {
            self.events_read += 1;
            if self.events_read > MAX_EVENTS {
                return Err(SourceError::Unusable(format!("it has more than {MAX_EVENTS} events")));
            }
            let at = next_link(head).0;
            let event = check(row, run, head).and_then(|event| fetch_payload(event, self.path));
            let event = event.map_err(|(kind, detail)| damaged(kind, run, at, detail))?;
            head = Some(event.head);
            see(event)?;
        }
        Ok(())
    }
}

type Checked<T> = Result<T, (Flaw, String)>;

fn unreadable(error: impl ToString) -> (Flaw, String) {
    (Flaw::UnreadableRecord, error.to_string())
}

fn check(row: &Row<'_>, run: &str, head: Option<Head>) -> Checked<SourceEvent> {
    let text = |name: &str| row.get::<_, Option<String>>(name).map_err(unreadable);
    let json = |name: &str| Ok(text(name)?.map_or("null".into(), |it| quoted(&it)));
    let (sequence, prev_hash) = next_link(head);
    let found: i64 = row.get("sequence").map_err(unreadable)?;
    if u64::try_from(found) != Ok(sequence) {
        return Err((Flaw::SequenceGap, format!("event {found} stands in its place")));
    }
    let payload = text("payload")?.unwrap_or_default();
    let hashed = format!(
        r#"{{"causer_event_id":{},"event_id":{},"payload":{},"prev_hash":{},"run_id":{},"sequence":{sequence},"source":{},"timestamp":{},"type":{}}}"#,
        json("causer_event_id")?,
        json("event_id")?,
        respelled(&payload, Halves::Kept).map_err(unreadable)?,
        json("prev_hash")?,
        quoted(run),
        json("source")?,
        json("timestamp")?,
        json("type")?,
    );
    let hash = Digest::of(hashed.as_bytes());
    if text("hash")? != Some(hash.to_string()) {
        return Err((Flaw::TamperedContent, "it does not match its hash".into()));
    }
    if text("prev_hash")? != prev_hash.map(|hash| hash.to_string()) {
        return Err((Flaw::BrokenChain, "it does not follow from the event before it".into()));
    }
    let (kind, timestamp) =
        (text("type")?.unwrap_or_default(), text("timestamp")?.unwrap_or_default());
    Ok(SourceEvent { head: Head { sequence, hash }, kind, timestamp, payload })
}

/// Later versions may keep a large payload in a file, and only its digest in the event.
fn fetch_payload(mut event: SourceEvent, database: &Path) -> Checked<SourceEvent> {
    let stub = event
        .payload
        .contains("\"__offloaded\"")
        .then(|| serde_json::from_str::<Value>(&event.payload).ok());
    if let Some(digest) =
        stub.flatten().and_then(|stub| Digest::from_hex(stub.get("__offloaded")?.as_str()?))
    {
        let path = database.with_file_name("blobs").join(format!("{digest}.blob"));
        let is_small =
            path.metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_PAYLOAD_BYTES);
        let blob = is_small.then(|| std::fs::read_to_string(&path).ok()).flatten();
        event.payload =
            blob.filter(|blob| Digest::of(blob.as_bytes()) == digest).ok_or_else(|| {
                unreadable(format!(
                    "its payload, {}, is missing, changed or over 64 MiB",
                    path.display()
                ))
            })?;
    }
    Ok(SourceEvent {
        payload: respelled(&event.payload, Halves::Replaced).map_err(unreadable)?,
        ..event
    })
}
