//! Checks a store: walks the log, rebuilds every index in a scratch file, and compares.

use redb::ReadableDatabase;

use super::layout::{Table, number, run_id};
use super::on_disk::OnDisk;
use super::tables::{Context, Readable, Tables, fault};
use super::writing::Writable;
use crate::ledger::rows::json::decode;
use crate::ledger::{StoreError, StoreResult, View};
use crate::model::action::Action;
use crate::model::chain::{Audit, Flaw, Sealed, Violation, check_end};
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::store::batch::Batch;
use crate::store::copying::copy;
use crate::store::integrity::{blame_panic, catch_panic};
use crate::store::meta::Meta;

use crate::store::progress::Progress;
use crate::store::snapshot::{Reader, Snapshot};

const EVENTS_PER_COMMIT: usize = 20_000;
const SCRATCH_CACHE_BYTES: usize = 32 * 1024 * 1024;

enum Stop {
    Found(Violation),
    Store(StoreError),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Found(violation)
    }
}

impl From<StoreError> for Stop {
    fn from(fault: StoreError) -> Self {
        match fault {
            StoreError::Damaged(why) => Self::Found(Violation::new(Flaw::UnreadableRecord, why)),
            other => Self::Store(other),
        }
    }
}

/// A file with no name, which is gone once it is dropped.
struct Scratch<'a>(redb::Database, &'a Context);

impl<'a> Scratch<'a> {
    fn new(context: &'a Context) -> StoreResult<Self> {
        let file = tempfile::tempfile().map_err(|error| {
            StoreError::Unavailable(format!("no scratch file could be made; set TMPDIR: {error}"))
        })?;
        let database = redb::Builder::new()
            .set_cache_size(SCRATCH_CACHE_BYTES)
            .create_with_backend(redb::backends::FileBackend::new(file))
            .map_err(fault)?;
        let scratch = Self(database, context);
        scratch.write(|tables| tables.create_all())?;
        Ok(scratch)
    }

    /// A transaction's memory grows with its pages, so each is kept small.
    fn write<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce(&mut Writable<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.0.begin_write().map_err(fault)?;
        let mut tables = Writable::of(&transaction, self.1, None)?;
        let result = work(&mut tables)?;
        tables.write_tail()?;
        drop(tables);
        transaction.commit().map_err(fault)?;
        Ok(result)
    }

    fn tables(&self) -> StoreResult<Readable> {
        Tables::of(self.0.begin_read().map_err(fault)?, self.1, None)
    }
}

/// A copy that is made only to be checked is not shown as one.
struct Reading<'a>(&'a dyn Progress);

impl Progress for Reading<'_> {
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
    progress: &dyn Progress,
) -> StoreResult<Audit> {
    let context = Context::detached(*stored.salt());
    let scratch = Scratch::new(&context)?;
    copy(stored, &Reading(progress), &mut |part| scratch.write(|tables| tables.keep(&part)))?;
    verify(&scratch.tables()?, &stored.meta()?, run, progress)
}

pub fn verify(
    stored: &Readable,
    meta: &Meta,
    run: Option<&RunId>,
    progress: &dyn Progress,
) -> StoreResult<Audit> {
    let mut checked = 0;
    let result = catch_panic(|| {
        progress.begin("checking events", Some(stored.event_count()?));
        let mut count = |owner: &RunId| {
            checked += u64::from(run.is_none_or(|run| run == owner));
            progress.advance(1);
        };
        let rebuilt = Scratch::new(&stored.context)?;
        while rebuilt.write(|tables| rebuild(stored, meta, tables, &mut count))? {}
        progress.begin("checking rows", None);
        compare(stored, &rebuilt.tables()?, progress)
    });
    let explain_panic = || Err(blame_panic(stored.context.check_disk(OnDisk::check_pages)).into());
    match result.unwrap_or_else(explain_panic) {
        Ok(()) => Ok(Audit { checked, violation: None }),
        Err(Stop::Found(violation)) => Ok(Audit { checked, violation: Some(violation) }),
        Err(Stop::Store(fault)) => Err(fault),
    }
}

/// Folds the next of the events. False if there were none.
fn rebuild(
    stored: &Readable,
    meta: &Meta,
    rebuilt: &mut Writable<'_>,
    mut count: impl FnMut(&RunId),
) -> Result<bool, Stop> {
    let mut done = rebuilt.tail()?.upto;
    let events = stored.logged(done);
    let (mut batch, mut links) = (Batch::on(rebuilt), Vec::new());
    for event in events.take(EVENTS_PER_COMMIT) {
        let mut at = done + 1;
        let fold = |(position, sealed): (u64, Sealed)| {
            if meta.lacks_events_between(done, position) {
                return Err(Violation::new(Flaw::SequenceGap, "it is missing").into());
            }
            at = position;
            batch.reapply::<Stop>(&sealed, position)
        };
        let event = match event.map_err(Stop::from).and_then(fold) {
            Err(Stop::Found(violation)) => Err(place(violation, at, stored)?.into()),
            other => other,
        }?;
        count(&event.run_id);
        links.push((event.run_id, event.sequence, at));
        done = at;
    }
    let writes = batch.writes;
    rebuilt.tail_mut()?.refolded(&links, &writes)?;
    Ok(!links.is_empty())
}

/// Names the event that the index expects at `position`, since a damaged one cannot name itself.
fn place(mut violation: Violation, position: u64, stored: &Readable) -> StoreResult<Violation> {
    violation.detail.push_str(&format!(" (position {position} in the store)"));
    if stored.tail.is_err() || (violation.kind == Flaw::SequenceGap && violation.sequence.is_some())
    {
        return Ok(violation);
    }
    let owners = stored.all(Table::Chains, |key, value| match value == position.to_be_bytes() {
        true => Ok(Some((run_id(key)?, number(key)?))),
        false => Ok(None),
    });
    Ok(match owners.filter_map(Result::transpose).next().transpose()? {
        Some((run, sequence)) => violation.at(&run, sequence),
        None => violation,
    })
}

fn compare(stored: &Readable, rebuilt: &Readable, progress: &dyn Progress) -> Result<(), Stop> {
    for head in stored.all(Table::Heads, |run, head| Ok((run_id(run)?, decode(head)?))) {
        let (run, head) = head?;
        check_end(&run, rebuilt.head(&run)?, Some(head))?;
    }
    for table in Table::ALL.iter().copied().filter(|table| table.is_index()) {
        let entry = |key: &[u8], value: &[u8]| Ok((key.to_vec(), value.to_vec()));
        let (mut ours, mut theirs) = (rebuilt.all(table, entry), stored.all(table, entry));
        loop {
            match (ours.next().transpose()?, theirs.next().transpose()?) {
                (None, None) => break,
                (ours, theirs) if ours == theirs => progress.advance(1),
                (ours, theirs) => {
                    let first = ours
                        .into_iter()
                        .chain(theirs)
                        .min_by(|a, b| a.0.cmp(&b.0))
                        .unwrap_or_default();
                    return Err(drift(table, &first.0, &first.1).into());
                }
            }
        }
    }
    for run in rebuilt.runs() {
        let run = run?;
        run.check_state(stored.state(&run.run_id)?.as_deref())?;
    }
    for action in rebuilt.all(Table::Actions, |_, action| decode(action)) {
        let action: Action = action?;
        // A scan can list every key of a page that a search by key no longer finds its way in.
        if stored.action(action.id)?.is_none() {
            return Err(drift(Table::ActionIds, &action.id.0, &[]).into());
        }
        if stored.response(&action)?.map(|response| response.digest())
            != action.response.map(|kept| kept.digest)
        {
            let detail = format!(
                "the stored response of {} ({}) is not the one that the log names",
                action.id, action.identity
            );
            return Err(Violation::new(Flaw::TamperedResponse, detail).into());
        }
    }
    Ok(())
}

fn drift(table: Table, key: &[u8], value: &[u8]) -> Violation {
    let differs = |what: &str| {
        Violation::new(
            Flaw::IndexDrift,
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
