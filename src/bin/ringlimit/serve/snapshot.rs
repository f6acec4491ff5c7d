//! The file that keeps usage across restarts.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use ringlimit::http::Gate;

use super::Error;

pub struct Snapshot {
    path: PathBuf,
    /// A lock file beside the snapshot, since each save replaces the snapshot itself. The kernel
    /// unlocks it if the process is killed.
    _lock: File,
}

impl Snapshot {
    /// Claims the file, restores it, and proves that it can be written.
    pub fn open(path: PathBuf, gate: &Gate) -> Result<Self, Error> {
        let (lock_path, shown) = (path.with_added_extension("lock"), path.display());
        let cannot_write = |error| {
            format!("cannot write the snapshot {shown}: {error}; choose another with --snapshot")
        };
        let lock = File::options()
            .append(true)
            .create(true)
            .open(lock_path)
            .map_err(cannot_write)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => format!("another process is using the snapshot {shown}: give each its own with --snapshot, or share limits with --redis"),
            TryLockError::Error(error) => cannot_write(error),
        })?;
        match gate.restore(&path) {
            Ok(report) => log::info!(
                "restored {} keys from {shown}, and skipped {}",
                report.keys,
                report.skipped
            ),
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error.into()),
        }
        let snapshot = Self { path, _lock: lock };
        snapshot.save(gate).map(|()| snapshot)
    }

    pub fn save(&self, gate: &Gate) -> Result<(), Error> {
        Ok(gate.save(&self.path).map(drop)?)
    }
}
