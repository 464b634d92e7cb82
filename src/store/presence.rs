//! Tracks which gateways on this machine are alive.
//!
//! Each gateway holds a lock on a file of its own. The kernel releases the lock when the process
//! ends, however it ends, so an unlocked file belongs to a dead gateway.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::model::ids::GatewayId;

/// The directory that holds one ledger's lock files, each named after a gateway's id.
#[derive(Clone, Debug)]
pub struct Presence {
    directory: PathBuf,
}

/// Keeps a gateway listed as alive, until it is dropped.
pub struct Lease {
    pub id: GatewayId,
    path: PathBuf,
    _lock: File,
    /// The backend's guard that tells other machines, if the ledger can be shared with any.
    pub(super) registration: Option<Box<dyn Send + Sync>>,
}

impl Presence {
    /// Uses the directory `STORE.live`.
    pub(super) fn beside(store: &Path) -> Self {
        let mut directory = store.as_os_str().to_owned();
        directory.push(".live");
        Self { directory: directory.into() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Creates and locks the file for a new gateway, after removing the files of dead ones.
    pub(super) fn announce(&self, address: Option<SocketAddr>) -> io::Result<Lease> {
        fs::create_dir_all(&self.directory)?;
        for path in self.listed().filter(|path| is_released(path)) {
            // Another gateway may be tidying too.
            let _ = fs::remove_file(path);
        }
        let mut id = GatewayId([0; 8]);
        getrandom::fill(&mut id.0).map_err(io::Error::other)?;
        // The file is locked before it gets its name. Otherwise another process could see it
        // unlocked, and conclude that this gateway is dead.
        let mut file = tempfile::Builder::new().prefix(".").tempfile_in(&self.directory)?;
        file.as_file().lock()?;
        if let Some(address) = address {
            write!(file, "{address}")?;
        }
        let path = self.directory.join(id.to_string());
        Ok(Lease { id, _lock: file.persist(&path)?, path, registration: None })
    }

    pub(super) fn is_dead(&self, gateway: GatewayId) -> bool {
        is_released(&self.directory.join(gateway.to_string()))
    }

    pub(super) fn has_any(&self) -> bool {
        self.listed().any(|path| !is_released(&path))
    }

    /// Returns the addresses that the live gateways listen on, sorted.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let live = self.listed().filter(|path| !is_released(path));
        let mut addresses: Vec<_> =
            live.filter_map(|path| fs::read_to_string(path).ok()?.parse().ok()).collect();
        addresses.sort();
        addresses
    }

    /// Returns the gateways' files. A name that begins with a dot is a temporary file or a marker.
    fn listed(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
            .map(|entry| entry.path())
    }
}

/// Whether the file is missing or unlocked. If that cannot be found out, its owner counts as alive.
pub(super) fn is_released(path: &Path) -> bool {
    // The lock is shared, so that two processes that ask at once do not mistake each other for the
    // owner.
    match File::open(path).map_err(TryLockError::Error).and_then(|file| file.try_lock_shared()) {
        Ok(()) => true,
        Err(TryLockError::Error(error)) => error.kind() == io::ErrorKind::NotFound,
        Err(TryLockError::WouldBlock) => false,
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If this fails, the next gateway to start removes it.
        let _ = fs::remove_file(&self.path);
    }
}
