//! Reads and writes a CA's files. A gateway uses either its own CA, which it generates in its home
//! on first use, or a CA that the user names in the config.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::authority::{CertificateAuthority, generate};
use super::error::{CaError, CertificateError};
use crate::model::text::without_bom;
use crate::policy::CaFiles;
use crate::trust;

const PUBLIC_MODE: u32 = 0o644;
const PRIVATE_MODE: u32 = 0o600;

/// Returns the paths of the gateway's own CA in `home`.
pub fn own_files(home: &Path) -> CaFiles {
    CaFiles { certificate: home.join("ca.pem"), key: home.join("ca.key") }
}

impl CertificateAuthority {
    /// Opens the gateway's own CA in `home`, and generates it if there is none.
    pub fn open_own(home: &Path) -> Result<Self, CaError> {
        let files = own_files(home);
        if let Ok(authority) = Self::read(&files) {
            return Ok(authority);
        }
        // Another process may be halfway through writing the CA, so it is read again under the
        // lock. The lock also makes gateways that start together end up with the same CA.
        let _lock = lock(home)?;
        let is_new = !files.certificate.exists();
        if is_new {
            write_new_ca(home)?;
        }
        let mut authority = Self::read(&files).map_err(own_unusable(home))?;
        authority.is_new = is_new;
        Ok(authority)
    }

    /// Opens the CA that the user has named in the config.
    pub fn open_configured(files: &CaFiles) -> Result<Self, CaError> {
        Self::read(files)
            .map_err(|error| CaError::ConfiguredUnusable(files.certificate.clone(), error.into()))
    }

    fn read(files: &CaFiles) -> Result<Self, CertificateError> {
        let chain = trust::read_certificates(&files.certificate)?;
        let key = trust::read_file(&files.key)
            .map_err(|error| CertificateError::KeyFile(files.key.clone(), error))?;
        Self::load(chain, without_bom(&key))
    }
}

/// Replaces the CA in `home` with a new one, destroying the old key. A CA that no gateway generated
/// is left alone.
pub fn rotate(home: &Path) -> Result<(), CaError> {
    let _lock = lock(home)?;
    let path = own_files(home).certificate;
    if trust::read_certificates(&path).is_ok_and(|chain| !chain.iter().all(trust::is_local_ca)) {
        return Err(CaError::NotOurs(path));
    }
    write_new_ca(home)
}

/// Waits for the lock on the CA's files. The lock is held until the returned file is dropped.
fn lock(home: &Path) -> Result<File, CaError> {
    let path = home.join("ca.lock");
    let file = File::create(&path).map_err(file_error(&path))?;
    file.lock().map_err(file_error(&path))?;
    Ok(file)
}

/// Generates a CA in `home`. The certificate is written last, because a home without a certificate
/// counts as having no CA, and so a crash in between leaves nothing half made.
fn write_new_ca(home: &Path) -> Result<(), CaError> {
    let files = own_files(home);
    let (certificate, key) = generate().map_err(own_unusable(home))?;
    replace_file(&files.key, &key, PRIVATE_MODE).map_err(file_error(&files.key))?;
    replace_file(&files.certificate, &certificate, PUBLIC_MODE)
        .map_err(file_error(&files.certificate))
}

/// Writes a file that anyone may read, unless it already has this content.
pub(super) fn replace_if_changed(path: &Path, content: impl AsRef<[u8]>) -> Result<(), CaError> {
    if fs::read(path).is_ok_and(|written| written == content.as_ref()) {
        return Ok(());
    }
    replace_file(path, content, PUBLIC_MODE).map_err(file_error(path))
}

/// Replaces a file atomically: a reader sees the old content or the new, and never a part.
fn replace_file(
    path: &Path,
    content: impl AsRef<[u8]>,
    #[cfg_attr(not(unix), expect(unused))] mode: u32,
) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    file.write_all(content.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub(super) fn file_error(path: &Path) -> impl FnOnce(io::Error) -> CaError {
    move |error| CaError::File(path.into(), error)
}

fn own_unusable(home: &Path) -> impl FnOnce(CertificateError) -> CaError {
    move |error| CaError::OwnUnusable(home.into(), error.into())
}
