//! Checks a store: applies its whole log again in a scratch file, and compares the resulting
//! indexes with the stored ones. A PostgreSQL ledger is first copied to a scratch file, and checked
//! there.

use redb::ReadableDatabase;

use super::errors::redb_error;
use super::layout::{Table, number, run_id};
use super::on_disk::OnDisk;
use super::tables::{FileContext, ReadTables, Tables};
use super::tail::{ChainLink, PendingRows};
use super::writing::WriteTables;
use crate::ledger::rows::json::decode;
use crate::ledger::rows::{Recording, RecordingRow};
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::{Audit, SealedEvent, Violation, ViolationKind, check_end};
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::store::batch::Batch;
use crate::store::copying::copy;
use crate::store::integrity::{catch_panic, panic_cause};
use crate::store::meta::Meta;
use crate::store::progress::ProgressReporter;
use crate::store::pruning::restore_baseline;
use crate::store::snapshot::{Snapshot, SnapshotReader};

const EVENTS_PER_COMMIT: usize = 20_000;
/// Action ids are random, so writing even a few thousand rewrites most pages of their index. They are
/// gathered in memory until there are this many.
const MAX_UNWRITTEN_IDS: usize = 200_000;
const SCRATCH_CACHE_BYTES: usize = 32 * 1024 * 1024;

/// Why a check stopped early.
enum VerifyError {
    /// The ledger is damaged.
    Found(Violation),
    /// The check itself failed, so nothing is known about the ledger.
    Store(StoreError),
}

impl From<Violation> for VerifyError {
    fn from(violation: Violation) -> Self {
        Self::Found(violation)
    }
}

impl From<StoreError> for VerifyError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Damaged(why) => {
                Self::Found(Violation::new(ViolationKind::UnreadableRecord, why))
            }
            other => Self::Store(other),
        }
    }
}

/// A temporary set of tables in a file with no name, which is gone once it is dropped.
struct Scratch<'a> {
    database: redb::Database,
    context: &'a FileContext,
}

impl<'a> Scratch<'a> {
    fn new(context: &'a FileContext) -> StoreResult<Self> {
        let file = tempfile::tempfile().map_err(|error| {
            StoreError::caused_by(
                format!("no scratch file could be made; set TMPDIR: {error}"),
                error,
            )
        })?;
        let database = redb::Builder::new()
            .set_cache_size(SCRATCH_CACHE_BYTES)
            .create_with_backend(redb::backends::FileBackend::new(file))
            .map_err(redb_error)?;
        let scratch = Self { database, context };
        scratch.write(|tables| tables.create_all())?;
        Ok(scratch)
    }

    /// Runs `work` in a transaction of its own. Keep each small, since its memory grows with its
    /// pages.
    fn write<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce(&mut WriteTables<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.database.begin_write().map_err(redb_error)?;
        let mut tables = WriteTables::of(&transaction, self.context, None)?;
        let result = work(&mut tables)?;
        tables.write_tail()?;
        drop(tables);
        transaction.commit().map_err(redb_error)?;
        Ok(result)
    }

    fn tables(&self) -> StoreResult<ReadTables> {
        Tables::of(self.database.begin_read().map_err(redb_error)?, self.context, None)
    }
}

/// Reports a copy's stages as "reading", because a user who runs `verify` did not ask for a copy.
struct ReadingProgress<'a>(&'a dyn ProgressReporter);

impl ProgressReporter for ReadingProgress<'_> {
    fn begin(&self, _: &'static str, total: Option<u64>) {
        self.0.begin(if total.is_some() { "reading events" } else { "reading rows" }, total);
    }

    fn advance(&self, steps: u64) {
        self.0.advance(steps);
    }
}

/// Checks a store of any kind, by way of a row-for-row copy.
pub fn verify_copy(
    stored: &Snapshot,
    run: Option<&RunId>,
    progress: &dyn ProgressReporter,
) -> StoreResult<Audit> {
    let context = FileContext::detached(*stored.salt());
    let scratch = Scratch::new(&context)?;
    copy(stored, &ReadingProgress(progress), &mut |part| {
        scratch.write(|tables| tables.store_writes(&part))
    })?;
    verify(&scratch.tables()?, &stored.meta()?, run, progress)
}

/// Checks a redb snapshot. See [`SnapshotReader::verify`].
pub fn verify(
    stored: &ReadTables,
    meta: &Meta,
    run: Option<&RunId>,
    progress: &dyn ProgressReporter,
) -> StoreResult<Audit> {
    let mut checked = 0;
    let result = catch_panic(|| {
        progress.begin("checking events", Some(stored.event_count()?));
        let mut count = |owner: &RunId| {
            checked += u64::from(run.is_none_or(|run| run == owner));
            progress.advance(1);
        };
        let rebuilt = Scratch::new(&stored.context)?;
        let mark = (stored as &Snapshot).prune_mark()?;
        restore_baseline(stored, mark, &mut |_| (), &mut |part| {
            part.events.iter().for_each(|event| count(&event.run));
            rebuilt.write(|tables| tables.store_baseline(&part, mark.through))
        })?;
        let mut unwritten_ids = PendingRows::new();
        let mut rebuild_some = |tables: &mut WriteTables<'_>| {
            tables.tail_mut()?.swap(Table::ActionIds, &mut unwritten_ids);
            let has_more = rebuild(stored, meta, tables, &mut count)?;
            if has_more && tables.tail()?.of(Table::ActionIds).len() < MAX_UNWRITTEN_IDS {
                tables.tail_mut()?.swap(Table::ActionIds, &mut unwritten_ids);
            }
            Ok::<_, VerifyError>(has_more)
        };
        while rebuilt.write(&mut rebuild_some)? {}
        progress.begin("checking rows", None);
        compare(stored, &rebuilt.tables()?, progress)
    });
    let explain_panic = || Err(panic_cause(stored.context.check_disk(OnDisk::check_pages)).into());
    match result.unwrap_or_else(explain_panic) {
        Ok(()) => Ok(Audit { checked, violation: None }),
        Err(VerifyError::Found(violation)) => Ok(Audit { checked, violation: Some(violation) }),
        Err(VerifyError::Store(error)) => Err(error),
    }
}

/// Checks the next stored events, and applies them to `rebuilt`. Returns false if none were left.
fn rebuild(
    stored: &ReadTables,
    meta: &Meta,
    rebuilt: &mut WriteTables<'_>,
    mut count: impl FnMut(&RunId),
) -> Result<bool, VerifyError> {
    let mut done = rebuilt.tail()?.through;
    let events = stored.logged(done);
    let mut batch = Batch::on(rebuilt);
    let mut links = Vec::new();
    for event in events.take(EVENTS_PER_COMMIT) {
        // An event that is missing or unreadable is blamed on the position after the last good one.
        let mut current = done + 1;
        let apply = |(position, sealed): (u64, SealedEvent)| {
            if meta.lacks_events_between(done, position) {
                return Err(Violation::new(ViolationKind::SequenceGap, "it is missing").into());
            }
            current = position;
            batch.reapply::<VerifyError>(&sealed, position)
        };
        let event = match event.map_err(VerifyError::from).and_then(apply) {
            Ok(event) => event,
            Err(VerifyError::Found(violation)) => {
                return Err(locate(violation, current, stored)?.into());
            }
            Err(other) => return Err(other),
        };
        count(&event.run_id);
        links.push(ChainLink { run: event.run_id, sequence: event.sequence, position: current });
        done = current;
    }
    let writes = batch.writes;
    rebuilt.tail_mut()?.index_stored_events(&links, &writes)?;
    Ok(!links.is_empty())
}

/// Adds to a violation the run and sequence that the index has for `position`, because a damaged
/// event cannot be trusted to name itself.
fn locate(mut violation: Violation, position: u64, stored: &ReadTables) -> StoreResult<Violation> {
    violation.detail.push_str(&format!(" (position {position} in the store)"));
    if stored.tail.is_err()
        || (violation.kind == ViolationKind::SequenceGap && violation.sequence.is_some())
    {
        return Ok(violation);
    }
    let owners = stored.all(Table::Chains, |key, value| {
        if value != position.to_be_bytes() {
            return Ok(None);
        }
        Ok(Some((run_id(key)?, number(key)?)))
    });
    Ok(match owners.filter_map(Result::transpose).next().transpose()? {
        Some((run, sequence)) => violation.at(&run, sequence),
        None => violation,
    })
}

/// Compares the stored heads, indexes, checkpoint states, responses and recordings with what the log gives.
fn compare(
    stored: &ReadTables,
    rebuilt: &ReadTables,
    progress: &dyn ProgressReporter,
) -> Result<(), VerifyError> {
    for head in stored.all(Table::Heads, |run, head| Ok((run_id(run)?, decode(head)?))) {
        let (run, head) = head?;
        check_end(&run, rebuilt.head(&run)?, Some(head))?;
    }
    for table in Table::ALL.iter().copied().filter(|table| table.is_index()) {
        let entry = |key: &[u8], value: &[u8]| Ok((key.to_vec(), value.to_vec()));
        let mut expected_rows = rebuilt.all(table, entry);
        let mut stored_rows = stored.all(table, entry);
        loop {
            match (expected_rows.next().transpose()?, stored_rows.next().transpose()?) {
                (None, None) => break,
                (expected, found) if expected == found => progress.advance(1),
                (expected, found) => {
                    // The row with the smaller key is the one that is missing from the other side.
                    let rows = expected.into_iter().chain(found);
                    let (key, value) =
                        rows.min_by(|(left, _), (right, _)| left.cmp(right)).unwrap_or_default();
                    return Err(drift(table, &key, &value).into());
                }
            }
        }
    }
    for run in rebuilt.runs() {
        let run = run?;
        run.check_state(stored.state(&run.run_id)?.as_deref())?;
    }
    // On a damaged page, a scan can list a key that a lookup fails to find. A dispatch uses a lookup.
    for table in [Table::ActionIds, Table::Actions, Table::Memos] {
        for row in rebuilt.all(table, |key, value| {
            let is_found = stored.get(table, key, |found| Ok(found == value))? == Some(true);
            Ok((!is_found).then(|| drift(table, key, value)))
        }) {
            row?.map_or(Ok(()), Err)?;
        }
    }
    for action in rebuilt.all(Table::Actions, |_, action| decode(action)) {
        let action: Action = action?;
        if stored.response(&action)?.map(|response| response.digest())
            != action.response.map(|kept| kept.digest)
        {
            let detail = format!(
                "the stored response of {} ({}) is not the one that the log names",
                action.id, action.identity
            );
            return Err(Violation::new(ViolationKind::TamperedResponse, detail).into());
        }
    }
    for recording in (rebuilt as &Snapshot).list::<RecordingRow>() {
        let Recording { number, recorded, .. } = recording?;
        if (stored as &Snapshot).attachment(recorded.reply)?.is_none() {
            let detail = format!(
                "the reply of recording {number} ({}) is not the one that the log names",
                recorded.rule
            );
            return Err(Violation::new(ViolationKind::TamperedResponse, detail).into());
        }
    }
    if let Some(digest) = (stored as &Snapshot).missing_effect_attachments()?.first() {
        let detail =
            format!("the `show` fields or the undo {digest} are not as the log names them");
        return Err(Violation::new(ViolationKind::TamperedResponse, detail).into());
    }
    Ok(())
}

/// Describes a row that differs from the log, by the most readable name that its table allows.
fn drift(table: Table, key: &[u8], value: &[u8]) -> Violation {
    let differs = |what: &str| {
        Violation::new(
            ViolationKind::IndexDrift,
            format!("the `{table}` index differs from the log at {what}"),
        )
    };
    match (table, run_id(key), number(key), decode::<Action>(value)) {
        (Table::Chains, Ok(run), Ok(sequence), _) => {
            differs("this event, which was moved or cut off").at(&run, sequence)
        }
        (Table::Facts, Ok(run), Ok(sequence), _) => differs("this event").at(&run, sequence),
        (Table::Actions, _, _, Ok(action)) => {
            differs(&format!("{} ({})", action.id, action.identity))
        }
        (
            Table::Heads
            | Table::Runs
            | Table::Types
            | Table::RunActions
            | Table::Grants
            | Table::Authorities
            | Table::Memos,
            Ok(name),
            ..,
        ) => differs(&format!("'{name}'")),
        _ => differs(&format!("key {}", hex::encode(key))),
    }
}
