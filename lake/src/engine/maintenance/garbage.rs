//! Deleting the files that commits have replaced, and the folders of dropped tables, when the catalog has them due.

use needle::{Error, Result};
use parking_lot::Mutex;

use crate::engine::Shared;

const RETRY_MS: i64 = 60_000;
/// A stop, or a store that is down, is noticed after this many files of a folder.
const FILES_AT_ONCE: usize = 256;

impl Shared {
    /// Deletes what the catalog has due at `now_ms`, several at a time: each commit leaves some files, and tables
    /// commit side by side.
    pub(in crate::engine) fn delete_garbage(&self, now_ms: i64) -> Result<()> {
        loop {
            let due = self.catalog.due_garbage(now_ms)?;
            if due.is_empty() || !self.is_running() {
                return Ok(());
            }
            let (deleted, failed) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
            let outcome = self.for_each(due, |path| {
                let outcome = self.delete(path);
                let list = if outcome.is_ok() { &deleted } else { &failed };
                list.lock().push(path.clone());
                outcome
            });
            self.catalog.settle_garbage(deleted.into_inner(), failed.into_inner(), now_ms.saturating_add(RETRY_MS))?;
            outcome?;
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        let Some(folder) = path.strip_suffix('/') else { return self.delete_file(path) };
        let folder = self.root.join(folder)?;
        match folder.as_local().map(std::fs::remove_dir_all) {
            Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(&folder, error)),
            Some(_) => Ok(()),
            None => folder.list()?.chunks(FILES_AT_ONCE).try_for_each(|files| match self.is_running() {
                true => self.for_each(files.iter().collect(), |(name, _)| folder.join(name)?.delete()),
                false => Err(Error::Stopped),
            }),
        }
    }

    fn delete_file(&self, path: &str) -> Result<()> {
        let file = self.root.join(path)?;
        file.delete()?;
        if let Some(day) = file.as_local().filter(|_| path.ends_with(".parquet")).and_then(|file| file.parent()) {
            // This works only on a folder that is empty. A commit that was about to write there tries again.
            let _ = std::fs::remove_dir(day);
        }
        Ok(())
    }
}
