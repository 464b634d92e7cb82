//! A disk in memory that knows what has been synced, and can be made to fail.

use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

#[derive(Clone, Debug)]
enum DiskOperation {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl DiskOperation {
    fn perform(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(length) => bytes.resize(*length, 0),
            Self::Write(at, data) => {
                bytes.resize(bytes.len().max(at + data.len()), 0);
                bytes[*at..][..data.len()].copy_from_slice(data);
            }
        }
    }
}

/// A disk at the moment of a sync that never finished.
#[derive(Clone, Debug, Default)]
pub struct PowerCut {
    synced: Vec<u8>,
    unsynced: Vec<DiskOperation>,
    /// How many events had been acknowledged by then.
    pub acknowledged: usize,
}

impl PowerCut {
    /// Returns the disk as it is found after the power cut. `survives` decides for each unsynced
    /// write.
    pub fn remains(&self, mut survives: impl FnMut() -> bool) -> Disk {
        let mut bytes = self.synced.clone();
        self.unsynced
            .iter()
            .filter(|_| survives())
            .for_each(|operation| operation.perform(&mut bytes));
        let now = PowerCut { synced: bytes.clone(), ..Self::default() };
        Disk(Arc::new(Mutex::new(DiskState { bytes, now, ..DiskState::default() })))
    }
}

#[derive(Debug, Default)]
pub struct DiskState {
    bytes: Vec<u8>,
    pub now: PowerCut,
    /// While this is `Some`, every sync adds the power cut that would have interrupted it.
    pub cuts: Option<Vec<PowerCut>>,
    /// Every write and sync fails once this many more have been done.
    pub fails_after: Option<usize>,
}

impl DiskState {
    fn spend(&mut self) -> Result<(), BackendError> {
        if let Some(left) = &mut self.fails_after {
            *left = left
                .checked_sub(1)
                .ok_or_else(|| std::io::Error::from(std::io::ErrorKind::StorageFull))?;
        }
        Ok(())
    }

    fn perform(&mut self, operation: DiskOperation) -> Result<(), BackendError> {
        self.spend()?;
        operation.perform(&mut self.bytes);
        self.now.unsynced.push(operation);
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<DiskState>>);

impl Disk {
    pub fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }
}

/// Only one handle uses the disk at a time, so every lock is free.
impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.state();
        Ok(std::io::Read::read_exact(
            &mut state.bytes.get(offset as usize..).unwrap_or_default(),
            out,
        )?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.state().perform(DiskOperation::Resize(length as usize))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.state().perform(DiskOperation::Write(offset as usize, data.into()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.state();
        state.spend()?;
        state.cuts.iter_mut().for_each(|cuts| cuts.push(state.now.clone()));
        state.now.synced.clone_from(&state.bytes);
        state.now.unsynced.clear();
        Ok(())
    }

    fn try_lock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<bool, BackendError> {
        Ok(true)
    }

    fn try_lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<bool, BackendError> {
        Ok(true)
    }

    fn lock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<(), BackendError> {
        Ok(())
    }

    fn lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<(), BackendError> {
        Ok(())
    }

    fn unlock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<(), BackendError> {
        Ok(())
    }

    fn query_lock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Result<bool, BackendError> {
        Ok(false)
    }
}
