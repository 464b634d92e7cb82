//! The ledger as a file in a directory: whether it is still there, whether its pages match their
//! checksums, whether its disk has room, and the mark that says it is damaged.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use redb::{DatabaseError, StorageError};

use super::errors::{io_error, redb_error};
use super::handle::builder;
use super::replacement::ReplacementNotice;
use crate::ledger::{StoreError, StoreResult};
use crate::store::integrity::catch_panic;
use crate::store::presence::Presence;

/// A commit of a few events needs about this many bytes of free space.
const ROOM_NEEDED: usize = 256 * 1024;
const MAX_MARK_BYTES: u64 = 4096;

/// The ledger's file and the marker files beside it.
pub struct OnDisk {
    pub path: PathBuf,
    pub replacement: ReplacementNotice,
    identity: FileIdentity,
    /// The file that marks the ledger as damaged, and says why. It is a separate file, since
    /// writing to a damaged ledger could destroy more of it.
    mark: PathBuf,
    /// The reason for a mark that could not be written. It still stops this process from writing.
    unwritten_mark: Mutex<Option<String>>,
}

/// A file's device and inode on Unix. Other systems need none, as an open file cannot be replaced
/// there.
#[derive(PartialEq, Eq)]
struct FileIdentity(#[cfg(unix)] (u64, u64));

impl FileIdentity {
    #[cfg(unix)]
    fn of(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self((file.dev(), file.ino()))
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self()
    }
}

impl OnDisk {
    /// `path` must have no links in it, so that every process finds the same mark.
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            replacement: ReplacementNotice::in_directory(Presence::beside(path).directory()),
            identity: FileIdentity::of(&path.metadata()?),
            mark: Presence::beside(path).directory().join(".damaged"),
            unwritten_mark: Mutex::default(),
        })
    }

    /// Fails if the ledger's name no longer leads to the file that was opened. What is written to
    /// that file would be forgotten at the next start.
    pub fn check_in_place(&self) -> StoreResult<()> {
        match self.path.metadata() {
            Ok(file) if FileIdentity::of(&file) == self.identity => Ok(()),
            Ok(_) => Err(StoreError::Replaced("another file has taken the ledger's place".into())),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(StoreError::Replaced("the ledger's file was removed or renamed".into()))
            }
            Err(error) => Err(io_error(error)),
        }
    }

    /// Reads every page in use and compares it with its checksum, without blocking writers.
    pub fn check_pages(&self) -> StoreResult<()> {
        self.check_in_place()?;
        // The check itself reports any failure to read.
        #[cfg(target_os = "linux")]
        drop(read_ahead(&self.path));
        let check =
            || builder().set_check_integrity_on_open(true).open_read_only(&self.path).map(drop);
        let checked = catch_panic(|| match check() {
            // After a crash, a reader can open the file only while a writer has it open.
            Err(DatabaseError::RepairAborted) => {
                builder().open(&self.path).and_then(|_writer| check())
            }
            checked => checked,
        });
        match checked {
            Some(Ok(())) => Ok(()),
            None | Some(Err(DatabaseError::Storage(StorageError::Corrupted(_)))) => {
                Err(StoreError::Damaged("a page of its file does not match its checksum".into()))
            }
            Some(Err(error)) => Err(redb_error(error)),
        }
    }

    /// Fails if there is no room for a commit. It tries a real write beside the ledger, which
    /// detects a quota as well as a full disk.
    pub fn check_room(&self) -> StoreResult<()> {
        let directory = self.path.parent().unwrap_or(&self.path);
        let written = tempfile::tempfile_in(directory)
            .and_then(|mut file| file.write_all(&vec![0xa5; ROOM_NEEDED]));
        match written.map_err(io_error) {
            Err(full @ StoreError::Full(_)) => Err(full),
            // Other errors prove nothing: the ledger's file can be writable although its directory
            // is not.
            _ => Ok(()),
        }
    }

    /// Returns why the ledger was marked as damaged, if it was.
    pub fn damage(&self) -> StoreResult<Option<String>> {
        // Every commit asks, so this must not need a file descriptor unless there is a mark.
        match self.mark.metadata() {
            Ok(_) => Ok(Some(self.read_mark().unwrap_or_else(|_| "it has been marked so".into()))),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(self.unwritten_mark().clone())
            }
            Err(error) => {
                Err(StoreError::caused_by(format!("{}: {error}", self.mark.display()), error))
            }
        }
    }

    fn read_mark(&self) -> io::Result<String> {
        io::read_to_string(io::Read::take(fs::File::open(&self.mark)?, MAX_MARK_BYTES))
    }

    /// Marks the ledger as damaged. An existing mark keeps its reason. Nothing is marked if another
    /// file has taken the ledger's place, because the damage was not found in that file.
    pub fn mark_damaged(&self, why: &str) {
        let write = || {
            fs::create_dir_all(self.mark.parent().unwrap_or(&self.mark))?;
            let mut file = fs::File::create_new(&self.mark)?;
            file.write_all(why.as_bytes())?;
            file.sync_all()
        };
        if self.check_in_place().is_ok()
            && write().is_err_and(|error| error.kind() != ErrorKind::AlreadyExists)
        {
            self.unwritten_mark().get_or_insert_with(|| why.into());
        }
    }

    pub fn clear_mark(&self) -> StoreResult<()> {
        *self.unwritten_mark() = None;
        match fs::remove_file(&self.mark) {
            Err(error) if self.mark.exists() => Err(io_error(error)),
            _ => Ok(()),
        }
    }

    fn unwritten_mark(&self) -> MutexGuard<'_, Option<String>> {
        self.unwritten_mark.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Brings a large file into the system's cache. The check of its pages holds a snapshot, under which
/// writers can reuse no space, and its scattered reads would take many times as long from the disk.
///
/// Plainly reading the file would cache it in huge pages, which make each later write slower.
#[cfg(target_os = "linux")]
fn read_ahead(path: &Path) -> io::Result<()> {
    use rustix::fs::{Advice, fadvise};
    const MIN_FILE_BYTES: u64 = 1 << 30;
    /// Linux may cut a longer request short.
    const STEP_BYTES: u64 = 128 * 1024;

    let size = path.metadata()?.len();
    if size >= MIN_FILE_BYTES {
        let file = fs::File::open(path)?;
        for offset in (0..size).step_by(STEP_BYTES as usize) {
            fadvise(&file, offset, std::num::NonZero::new(STEP_BYTES), Advice::WillNeed)?;
        }
    }
    Ok(())
}
