//! Archive files: stretches of the log in the format of an export, compressed with zstd.
//!
//! A file's name has the position of its last event, and the start of the log's digest before and
//! after its events. Two files of one name therefore have the same events, and the ledger's own digest
//! leads back through the right files even among those of an interrupted step or another ledger.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{EventTally, Extent, verify, write_end, write_event};
use crate::model::chain::{Head, SealedEvent, Violation, ViolationKind, check_end, follow};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::pruning::{PruneMark, next_log_digest};
use crate::ops::files::{create_private_directory, replace};
use crate::store::transfer::sync_name;

const SUFFIX: &str = ".jsonl.zst";
const COMPRESSION_LEVEL: i32 = 9;
/// A step of pruning writes far less than this.
const MAX_DECOMPRESSED_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} lacks the archive file *-{digest}{SUFFIX}; put it back, or name its folder with --archive", directory.display())]
    Missing { directory: PathBuf, digest: String },
    #[error("{}: {violation}", path.display())]
    Damaged { path: PathBuf, violation: Box<Violation> },
}

fn short(digest: Digest) -> String {
    hex::encode(&digest.0[..8])
}

/// Writes the events between two marks to a file of their own, durably. Returns its size.
pub fn write(
    directory: &Path,
    from: PruneMark,
    to: PruneMark,
    events: &[SealedEvent],
) -> Result<u64, ArchiveError> {
    let name =
        format!("{:012}-{}-{}{SUFFIX}", to.through, short(from.log_digest), short(to.log_digest));
    let path = directory.join(name);
    let write = || {
        let mut lines = Vec::new();
        let mut tally = EventTally::default();
        for sealed in events {
            write_event(&mut lines, sealed, &mut tally)?;
        }
        write_end(&mut lines, &tally)?;
        let compressed = zstd::encode_all(&lines[..], COMPRESSION_LEVEL)?;
        create_private_directory(directory)?;
        sync_name(directory)?;
        replace(&path, &compressed, None)?;
        sync_name(&path)?;
        Ok(compressed.len() as u64)
    };
    write().map_err(|source| ArchiveError::Io { path: path.clone(), source })
}

/// Opens an archive file, to be read as an export's lines.
pub fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    Ok(BufReader::new(zstd::Decoder::new(File::open(path)?)?.take(MAX_DECOMPRESSED_BYTES)))
}

/// Reads every event that a ledger with this `mark` has archived, and gives `visit` one file's at a
/// time, oldest first. Fails if any is missing or altered.
pub fn read<E: From<ArchiveError>>(
    directory: &Path,
    mark: PruneMark,
    visit: &mut dyn FnMut(Vec<(RunId, SealedEvent)>) -> Result<(), E>,
) -> Result<(), E> {
    let mut digest = PruneMark::NONE.log_digest;
    let mut files = find_files(directory, mark)?.into_iter().peekable();
    while let Some((path, expected)) = files.next() {
        let mut events = Vec::new();
        let mut collect = |run: &RunId, _, sealed| events.push((run.clone(), sealed));
        let audit = open(&path).and_then(|lines| verify(lines, Extent::Part, &(), &mut collect));
        let audit = audit.map_err(|source| ArchiveError::Io { path: path.clone(), source })?;
        digest =
            events.iter().fold(digest, |digest, (_, sealed)| next_log_digest(digest, sealed.hash));
        let is_expected =
            short(digest) == expected && (files.peek().is_some() || digest == mark.log_digest);
        let swapped = || {
            Violation::new(ViolationKind::BrokenChain, "these are not the events that were pruned")
        };
        if let Some(violation) = audit.violation.or((!is_expected).then(swapped)) {
            return Err(ArchiveError::Damaged { path, violation: Box::new(violation) }.into());
        }
        visit(events)?;
    }
    Ok(())
}

/// Checks each link of the archived part of a run's chain, which must end at `last`, and shows
/// `visit` each one. Returns the first that is broken.
pub fn follow_chain(
    directory: &Path,
    mark: PruneMark,
    run: &RunId,
    last: Option<Head>,
    visit: &mut dyn FnMut(Head),
) -> Result<Option<Violation>, ArchiveError> {
    let mut head = None;
    let mut broken = None;
    read(directory, mark, &mut |events| {
        for (_, sealed) in events.iter().filter(|(own, _)| own == run) {
            if broken.is_none() {
                broken = follow(run, &mut head, sealed).err();
                head.into_iter().for_each(&mut *visit);
            }
        }
        Ok::<_, ArchiveError>(())
    })?;
    Ok(broken.or(check_end(run, head, last).err()))
}

/// Returns the files that lead up to `mark`, oldest first, each with the digest that it ends at.
fn find_files(directory: &Path, mark: PruneMark) -> Result<Vec<(PathBuf, String)>, ArchiveError> {
    let mut by_end = HashMap::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let parts = name.to_str().and_then(|name| name.strip_suffix(SUFFIX)).unwrap_or_default();
        if let [_, start, end] = parts.split('-').collect::<Vec<_>>()[..] {
            by_end.insert(end.to_owned(), (start.to_owned(), entry.path()));
        }
    }
    let mut files = Vec::new();
    let mut end = short(mark.log_digest);
    while end != short(PruneMark::NONE.log_digest) {
        let missing = || ArchiveError::Missing { directory: directory.into(), digest: end.clone() };
        let (start, path) = by_end.remove(&end).ok_or_else(missing)?;
        files.push((path, std::mem::replace(&mut end, start)));
    }
    files.reverse();
    Ok(files)
}
