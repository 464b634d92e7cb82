//! Which gateways on this machine are alive. Each holds a lock on a file of its own; the kernel
//! lets go of it when the process ends, however it ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::model::ids::GatewayId;

#[derive(Clone, Debug)]
pub struct Presence {
    directory: PathBuf,
}

/// Keeps a gateway listed as alive.
pub struct Lease {
    pub id: GatewayId,
    path: PathBuf,
    _lock: File,
    /// What tells other machines, if the ledger has any.
    pub(super) elsewhere: Option<Box<dyn Send + Sync>>,
}

impl Presence {
    pub(super) fn beside(store: &Path) -> Self {
        let mut directory = store.as_os_str().to_owned();
        directory.push(".live");
        Self { directory: directory.into() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn announce(&self, address: Option<SocketAddr>) -> io::Result<Lease> {
        fs::create_dir_all(&self.directory)?;
        for path in self.listed().filter(|path| is_released(path)) {
            // Another gateway may be tidying too.
            let _ = fs::remove_file(path);
        }
        let mut id = GatewayId([0; 8]);
        getrandom::fill(&mut id.0).map_err(io::Error::other)?;
        // Locked before it has its name, or it could be seen as dead.
        let mut file = tempfile::Builder::new().prefix(".").tempfile_in(&self.directory)?;
        file.as_file().lock()?;
        address.map(|address| write!(file, "{address}")).transpose()?;
        let path = self.directory.join(id.to_string());
        Ok(Lease { id, _lock: file.persist(&path)?, path, elsewhere: None })
    }

    pub(super) fn is_dead(&self, gateway: GatewayId) -> bool {
        is_released(&self.directory.join(gateway.to_string()))
    }

    pub(super) fn has_any(&self) -> bool {
        self.listed().any(|path| !is_released(&path))
    }

    /// Where the live gateways listen, in order.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let live = self.listed().filter(|path| !is_released(path));
        let mut addresses: Vec<_> =
            live.filter_map(|path| fs::read_to_string(path).ok()?.parse().ok()).collect();
        addresses.sort();
        addresses
    }

    fn listed(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
            .map(|entry| entry.path())
    }
}

pub(super) fn is_released(path: &Path) -> bool {
    // A shared lock, so that two processes that ask at once do not take each other for the owner.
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
