//! Deleting the files that commits have replaced, and the folders of dropped tables, when the catalog has them due.

use needle::{Error, Result};

use crate::engine::Shared;

const RETRY_MS: i64 = 60_000;

impl Shared {
    /// Deletes what the catalog has due at `now_ms`.
    pub(in crate::engine) fn sweep(&self, now_ms: i64) -> Result<()> {
        loop {
            let due = self.catalog.due_garbage(now_ms)?;
            if due.is_empty() || !self.is_running() {
                return Ok(());
            }
            let mut first_error = None;
            let delete =
                |path: &String| self.delete(path).map_err(|error| _ = first_error.get_or_insert(error)).is_ok();
            let (deleted, failed) = due.into_iter().partition(delete);
            self.catalog.settle_garbage(deleted, failed, now_ms.saturating_add(RETRY_MS))?;
            first_error.map_or(Ok(()), Err)?;
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        let Some(folder) = path.strip_suffix('/') else { return self.delete_file(path) };
        let folder = self.root.join(folder)?;
        match folder.as_local().map(std::fs::remove_dir_all) {
            Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(&folder, error)),
            Some(_) => Ok(()),
            None => folder.list()?.iter().try_for_each(|(name, _)| folder.join(name)?.delete()),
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
