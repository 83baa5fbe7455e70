//! The lock that the writers of an index on a disk share. It dies with its process.
//!
//! A writer that leaves no index behind removes the lock's file, while it still holds it. So whoever gets the lock
//! checks that the file is still the one in the folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::registry::{PARTS, REGISTRY};
use crate::store::Location;
use crate::{Error, Result};

const LOCK: &str = "lock";
/// A daemon that follows its data takes the lock briefly and often.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Lock {
    registry: PathBuf,
    /// Those of the parts' folder, the lock's file and the index's folder that were not there before.
    new: Vec<PathBuf>,
    _file: File,
}

impl Lock {
    /// Makes the index's folder if need be, and locks it. A store has no lock.
    pub fn take(index: &Location) -> Result<Option<Lock>> {
        let Some(folder) = index.as_local() else { return Ok(None) };
        let (path, started) = (folder.join(LOCK), Instant::now());
        let new = [folder.join(PARTS), path.clone(), folder.to_owned()];
        let new = new.into_iter().filter(|path| path.symlink_metadata().is_err()).collect();
        loop {
            if !folder.is_dir() {
                // This makes the folder durably.
                index.join(LOCK)?.temp_file()?;
            }
            match try_lock(&path) {
                Ok(Some(file)) => return Ok(Some(Lock { registry: folder.join(REGISTRY), new, _file: file })),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::io(index, error)),
                _ if started.elapsed() > PATIENCE => return Err(Error::Conflict(index.to_string())),
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok((file.metadata()?.ino() == path.metadata()?.ino()).then_some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Ok(false) = self.registry.try_exists() {
            for path in &self.new {
                // A folder that holds anything stays.
                let _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
            }
        }
    }
}
