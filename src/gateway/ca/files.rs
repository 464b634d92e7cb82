//! Where a CA is kept: the home's own, made on first use, or the user's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{CertificateAuthority, Failure, generate};
use crate::model::text::without_bom;
use crate::policy::CaFiles;
use crate::trust;

#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("{path}: {1}", path = .0.display())]
    File(PathBuf, io::Error),
    #[error("the CA in {home} cannot be used: {1}; `continuum ca rotate` makes a new one, which clients must then trust", home = .0.display())]
    Unusable(PathBuf, Failure),
    #[error("the CA {path} cannot be used: {1}", path = .0.display())]
    UsersUnusable(PathBuf, Failure),
    #[error("{path} is not a CA that the gateway made, so it is left alone; move it and its key away first", path = .0.display())]
    NotOurs(PathBuf),
    #[error("{path} is a private key; give --certs a directory of its own", path = .0.display())]
    NotPublic(PathBuf),
}

pub fn own_files(home: &Path) -> CaFiles {
    CaFiles { certificate: home.join("ca.pem"), key: home.join("ca.key") }
}

impl CertificateAuthority {
    /// The CA in `home`, which is made on first use.
    pub fn open_own(home: &Path) -> Result<Self, CaError> {
        let files = own_files(home);
        if let Ok(authority) = Self::read(&files) {
            return Ok(authority);
        }
        // Gateways that start together must end up with one CA, and a rotation may be half done.
        let _lock = lock(home)?;
        let is_new = !files.certificate.exists();
        if is_new {
            write_new(home)?;
        }
        let authority = Self::read(&files).map_err(|why| CaError::Unusable(home.into(), why))?;
        Ok(Self { is_new, ..authority })
    }

    pub fn open_users(files: &CaFiles) -> Result<Self, CaError> {
        Self::read(files).map_err(|why| CaError::UsersUnusable(files.certificate.clone(), why))
    }

    fn read(files: &CaFiles) -> Result<Self, Failure> {
        let chain = trust::read_roots(&files.certificate)?;
        let key =
            fs::read(&files.key).map_err(|error| format!("{}: {error}", files.key.display()))?;
        Self::load(chain, without_bom(&key))
    }
}

pub(super) fn replace_if_changed(path: &Path, content: impl AsRef<[u8]>) -> Result<(), CaError> {
    if fs::read(path).is_ok_and(|written| written == content.as_ref()) {
        return Ok(());
    }
    replace_file(path, content, 0o644).map_err(at(path))
}

/// Replaces the CA in `home`. Its key is gone afterwards.
pub fn rotate(home: &Path) -> Result<(), CaError> {
    let (_lock, path) = (lock(home)?, own_files(home).certificate);
    if trust::read_roots(&path).is_ok_and(|chain| !chain.iter().all(trust::is_local_ca)) {
        return Err(CaError::NotOurs(path));
    }
    write_new(home)
}

fn lock(home: &Path) -> Result<File, CaError> {
    let path = home.join("ca.lock");
    File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(at(&path))
}

/// The certificate is written last, since its absence is what says that there is no CA.
fn write_new(home: &Path) -> Result<(), CaError> {
    let files = own_files(home);
    let (pem, key) = generate().map_err(|why| CaError::Unusable(home.into(), why))?;
    replace_file(&files.key, &key, 0o600).map_err(at(&files.key))?;
    replace_file(&files.certificate, &pem, 0o644).map_err(at(&files.certificate))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> CaError {
    move |error| CaError::File(path.into(), error)
}

/// A reader sees the old file or the new one, never a part.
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
