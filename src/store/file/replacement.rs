//! How a gateway tells other processes that the file under the ledger's name is not its ledger.
//!
//! A process that starts after a backup was copied over the ledger cannot tell that this happened,
//! and would send the lost keys again. So a running gateway that notices keeps a marker file
//! locked. The lock ends with that gateway, so an operator who means to restore a backup just stops
//! the gateways.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::ledger::{StoreError, StoreResult};
use crate::store::presence::is_released;

/// The marker file that says, while it is locked, that the ledger was replaced.
pub struct ReplacementNotice {
    path: PathBuf,
    /// The locked file, while this process is the one that gives the notice.
    held: Mutex<Option<File>>,
}

impl ReplacementNotice {
    pub fn in_directory(directory: &Path) -> Self {
        Self { path: directory.join(".replaced"), held: Mutex::default() }
    }

    /// Gives or withdraws the notice. The caller repeats this, so a failure is only a delay.
    pub fn set(&self, is_replaced: bool) {
        let mut held = self.held();
        if !is_replaced {
            if held.take().is_some() {
                drop(fs::remove_file(&self.path));
            }
        } else if is_released(&self.path) {
            *held = self.create().ok();
        }
    }

    /// Creates the marker. It is locked before it gets its name, or another process could take it
    /// for one that a dead gateway left, and remove it.
    fn create(&self) -> io::Result<File> {
        let directory = self.path.parent().unwrap_or(&self.path);
        let file = tempfile::Builder::new().prefix(".").tempfile_in(directory)?;
        file.as_file().lock()?;
        Ok(file.persist(&self.path)?)
    }

    /// Fails if another process gives the notice.
    pub fn check(&self) -> StoreResult<()> {
        // Every commit asks, so this must not need a file descriptor unless there is a notice.
        if !self.path.exists() || self.held().is_some() {
            return Ok(());
        }
        if is_released(&self.path) {
            drop(fs::remove_file(&self.path));
            return Ok(());
        }
        Err(StoreError::Unavailable(
            "a running gateway has found that its ledger was removed or replaced, so this file may lack keys; put the ledger back, or stop that gateway to go on with this one".into(),
        ))
    }

    fn held(&self) -> MutexGuard<'_, Option<File>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
