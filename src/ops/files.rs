//! Measuring a file, and replacing one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest as _, Sha256};

use crate::model::digest::Digest;

pub const MAX_COPY_BYTES: u64 = 10 * 1024 * 1024;
const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024 * 1024;

/// Its digest, and its content if that is small enough to keep. `None` if there is no such file.
pub fn measure(path: &Path) -> io::Result<Option<(Digest, Option<Vec<u8>>)>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    // Opening a pipe would wait for ever.
    match path.metadata() {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a regular file")),
        Ok(found) if found.len() > MAX_FILE_BYTES => {
            return Err(io::Error::other("it is larger than 16 GiB"));
        }
        Ok(_) => {}
        Err(error) => return Err(error),
    }
    let (mut file, mut hash) = (File::open(path)?.take(MAX_FILE_BYTES), Sha256::new());
    let (mut part, mut parts) = (Vec::new(), 0);
    loop {
        let length = file.by_ref().take(MAX_COPY_BYTES + 1).read_to_end(&mut part)? as u64;
        hash.update(&part);
        parts += 1;
        if length <= MAX_COPY_BYTES {
            return Ok(Some((Digest(hash.finalize().into()), (parts == 1).then_some(part))));
        }
        part.clear();
    }
}

pub fn permissions_of(path: &Path) -> Option<fs::Permissions> {
    let permissions = path.metadata().ok()?.permissions();
    // A file that was an agent's must not become one that runs as the operator.
    #[cfg(unix)]
    let permissions = PermissionsExt::from_mode(permissions.mode() & 0o777);
    Some(permissions)
}

/// All at once. With no `permissions`, only its owner can read it.
pub fn replace(
    path: &Path,
    content: &[u8],
    permissions: Option<fs::Permissions>,
) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut part = tempfile::NamedTempFile::new_in(directory)?;
    part.write_all(content)?;
    permissions.into_iter().try_for_each(|it| part.as_file().set_permissions(it))?;
    part.as_file().sync_all()?;
    part.persist(path).map(drop).map_err(|error| error.error)
}
