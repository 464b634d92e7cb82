//! Hashing and reading files, and replacing one atomically.

use std::fs::{self, File};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use sha2::{Digest as _, Sha256};
use tokio::time::timeout;

use super::turns::Turns;
use crate::ledger::StoreResult;
use crate::model::digest::Digest;
use crate::model::ids::AgentName;
use crate::store::blocking;

/// The size of the largest file whose content is kept, so that a rewind can put it back.
pub const MAX_COPY_BYTES: u64 = 10 * 1024 * 1024;
/// The size of the largest file that is hashed.
const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024 * 1024;

/// How long a request waits for its turn to have files hashed, and then for that to be done.
const MAX_HASHING_WAIT: Duration = Duration::from_secs(60);

static HASHING: LazyLock<Turns> = LazyLock::new(|| Turns::new(4, 1));

/// Runs work that hashes files for a request, off the async threads and a few at a time. Returns
/// `None` if that takes too long.
pub async fn hash_in_turn<R: Send + 'static>(
    agent: Option<&AgentName>,
    work: impl FnOnce() -> R + Send + 'static,
) -> Option<StoreResult<R>> {
    let turn = HASHING.take(agent, MAX_HASHING_WAIT).await?;
    let work = blocking::run(move || {
        let _turn = turn;
        work()
    });
    timeout(MAX_HASHING_WAIT, work).await.ok()
}

/// Reads a text file that an agent may have written. A pipe or a huge file is an error.
pub fn read_small_file(path: &Path, max_bytes: u64) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > max_bytes {
        let max = bytesize::ByteSize(max_bytes);
        return Err(io::Error::other(format!("it is not a regular file of up to {max}")));
    }
    io::read_to_string(File::open(path)?.take(max_bytes))
}

/// Returns a file's SHA-256 digest, with its content if that is at most [`MAX_COPY_BYTES`]. Returns
/// `None` if there is no such file.
pub fn hash_file(path: &Path) -> io::Result<Option<(Digest, Option<Vec<u8>>)>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    // The file's type is checked before it is opened, because opening a pipe would wait for ever.
    let metadata = match path.metadata() {
        Ok(metadata) => metadata,
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        Err(error) => return Err(error),
    };
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 16 GiB"));
    }

    let mut file = File::open(path)?.take(MAX_FILE_BYTES);
    let mut hasher = Sha256::new();
    let mut chunk = Vec::new();
    let mut is_first_chunk = true;
    loop {
        let length = file.by_ref().take(MAX_COPY_BYTES + 1).read_to_end(&mut chunk)? as u64;
        hasher.update(&chunk);
        let is_last_chunk = length <= MAX_COPY_BYTES;
        if is_last_chunk {
            return Ok(Some((Digest(hasher.finalize().into()), is_first_chunk.then_some(chunk))));
        }
        is_first_chunk = false;
        chunk.clear();
    }
}

/// Returns the permissions to give a replacement of the file, or `None` if they cannot be read.
pub fn permissions_of(path: &Path) -> Option<fs::Permissions> {
    let permissions = path.metadata().ok()?.permissions();
    // The setuid and setgid bits are dropped, or an agent's file could come to run as the operator.
    #[cfg(unix)]
    let permissions = PermissionsExt::from_mode(permissions.mode() & 0o777);
    Some(permissions)
}

/// Writes a file atomically, and creates its directory if need be. Without `permissions`, only the
/// file's owner can read it.
pub fn replace(
    path: &Path,
    content: &[u8],
    permissions: Option<fs::Permissions>,
) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut temporary = tempfile::NamedTempFile::new_in(directory)?;
    temporary.write_all(content)?;
    if let Some(permissions) = permissions {
        temporary.as_file().set_permissions(permissions)?;
    }
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

/// Creates a directory and its parents, which only their owner can enter.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(directory)
}
