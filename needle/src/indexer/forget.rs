//! Hiding a key.
//!
//! The registry keeps the key's hash, which lookups by primary key check. Entries of secondary keys do not know their
//! rows' primary keys, so the files that hold the key are indexed again without those rows.

use std::collections::HashSet;

use serde::Serialize;

use super::refresh::Refresh;
use super::session::Session;
use super::{Indexer, RefreshOptions, Settings};
use crate::origin::Origin;
use crate::registry::Registry;
use crate::source::IndexedFile;
use crate::{Control, Error, Progress, Result};

/// An empty file that says a key has been forgotten, in case the registry is ever damaged or deleted.
const MARKER: &str = "forgets";

/// What forgetting a key, or undoing that, did.
#[derive(Clone, Debug, Serialize)]
pub struct ForgetReport {
    /// False if it was so already.
    pub changed: bool,
    /// The key's indexed rows, which the data files still hold.
    pub rows: u64,
    /// The files that hold them.
    pub files: u64,
}

impl Indexer {
    /// Hides the rows of primary key `key`, now and in files indexed later, or with `undo` shows them again.
    ///
    /// `origin` is read only if the index has secondary keys.
    pub fn forget(&self, origin: &dyn Origin, key: &str, undo: bool, progress: &dyn Progress) -> Result<ForgetReport> {
        let (session, old) = Session::existing(&self.index)?;
        let primary = &old.table.keys[0];
        let hash = old.table.hash(&primary.parse(key).ok_or_else(|| {
            Error::BadQuery(format!("key: {key:?} is no value of the key {}", primary.names().join(", ")))
        })?);
        let (rows, required) = self.holders(&old, hash)?;
        let mut forgotten = old.forgotten.clone();
        let changed = if undo { forgotten.remove(&hash) } else { forgotten.insert(hash) };
        let report = ForgetReport { changed, rows, files: required.len() as u64 };
        if !changed {
            return Ok(report);
        }
        match self.index.join(MARKER)?.put_if(Default::default(), None) {
            Ok(()) | Err(Error::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
        if old.table.keys.len() == 1 || required.is_empty() {
            session.publish(Some(&old), Registry { forgotten, ..old.clone() })?;
        } else {
            let allow_empty = origin.spec().is_table();
            let options =
                &RefreshOptions { skip_unreadable: true, keep_replaced: true, allow_empty, ..Default::default() };
            let (settings, old) = (&Settings::default(), Some(&old));
            Refresh { indexer: self, origin, settings, options, progress, old, forgotten, required }.run(session)?;
        }
        Ok(report)
    }

    /// How many rows the primary key with this hash has, and the paths of their files.
    fn holders(&self, registry: &Registry, hash: u64) -> Result<(u64, HashSet<String>)> {
        let (mut rows, mut paths) = (0, HashSet::new());
        for part in &registry.fragments {
            let (fragment, mut files) = (part.open(&self.index, &self.blocks)?.fragment, Vec::new());
            for entry in fragment.find(0, hash)?.iter().flat_map(|postings| postings.entries()) {
                let entry = fragment.checked(entry)?;
                if !part.dropped.contains(entry.file) {
                    rows += entry.rows;
                    files.push((&*fragment, entry.file));
                }
            }
            paths.extend(
                IndexedFile::load(&files, false, &Control::default())?.iter().map(|file| file.record.path.to_string()),
            );
        }
        Ok((rows, paths))
    }

    /// Lets a refresh start from nothing after the registry was `damaged`, unless that would lose what it cannot see.
    pub(super) fn give_up_registry(&self, damaged: Error, settings: &Settings, options: &RefreshOptions) -> Result<()> {
        if settings.key_columns.is_empty() {
            return Err(Error::Settings(format!("{damaged}, giving its data and its key columns again")));
        }
        self.refuse_to_lose_forgotten(damaged, options)?;
        tracing::warn!("the registry of {} is damaged; building the index anew", self.index);
        Ok(())
    }

    /// Fails if the registry that `loss` tells of had forgotten keys, unless a rebuild is asked for.
    pub(super) fn refuse_to_lose_forgotten(&self, loss: Error, options: &RefreshOptions) -> Result<()> {
        if !options.rebuild && self.index.join(MARKER)?.stat()?.is_some() {
            return Err(Error::Settings(format!(
                "{loss}. Its list of forgotten keys is lost: forget them again after the rebuild"
            )));
        }
        Ok(())
    }
}
