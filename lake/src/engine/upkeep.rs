//! Work beside the commits: merging and rebuilding fragments, and deleting files that nothing needs.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use needle::parts::{FragmentPart, worth_merging};
use needle::{Error, Result, Silent};

use super::commit::{Change, Committer};
use super::committed::Committed;
use super::layout::Staged;
use super::shape::Shape;
use super::table::{Merged, Table};
use super::{Shared, keys, manifests, now_ms};

/// Larger fragments are not merged again, which bounds the time that a merge takes.
const LARGEST_MERGED: u64 = 256 << 20;
const RETRY_DELETE_MS: i64 = 60_000;

pub(super) enum Job {
    Merge(Arc<Table>),
    Rebuild(Arc<Table>),
    Stop,
}

/// New fragments for a table's files, made while commits go on.
#[derive(Default)]
pub(super) struct Reindexed {
    paths: HashSet<String>,
    parts: Vec<FragmentPart>,
    staged: Staged,
}

impl Reindexed {
    /// Indexes the files of `version` that it does not cover yet, by the keys of `shape`.
    pub fn catch_up(&mut self, version: &Committed, shape: &Shape) -> Result<()> {
        // One manifest's worth at a time would make many fragments, and all at once would take much memory.
        const FILES_AT_ONCE: usize = 4096;
        let (mut pending, mut manifests) = (Vec::new(), version.manifests()?.iter().peekable());
        while let Some(manifest) = manifests.next() {
            let entries = manifests::read(&version.folder, manifest)?;
            pending.extend(entries.iter().filter(|entry| self.paths.insert(entry.file_path().into())).cloned());
            if pending.len() >= FILES_AT_ONCE || manifests.peek().is_none() {
                let files: Vec<_> = pending.iter().map(|entry| entry.data_file()).collect();
                self.parts.extend(aside(0, || keys::build(&version.folder, shape, &files, &mut self.staged))?);
                pending.clear();
            }
        }
        Ok(())
    }

    /// The change that gives `base` these fragments, after catching up with it.
    pub fn into_change(mut self, base: &Committed, shape: &Shape) -> Result<Change> {
        self.catch_up(base, shape)?;
        Ok(Change { parts: base.snapshot.as_ref().map(|_| self.parts), staged: self.staged, ..Change::default() })
    }
}

/// Runs long `work` on threads of its own, so that no commit or lookup queues behind it. With 0, one for each core.
fn aside<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    pool.map_err(|error| Error::io("a thread", std::io::Error::other(error)))?.install(work)
}

impl Shared {
    /// The work of the thread that looks after fragments.
    pub(super) fn keep_fragments(&self, jobs: Receiver<Job>) {
        for job in jobs {
            let (outcome, table) = match &job {
                Job::Merge(table) => (self.merge_fragments(table), table),
                Job::Rebuild(table) => (self.rebuild_fragments(table), table),
                Job::Stop => return,
            };
            if let Some(error) = outcome.err().filter(|_| !table.is_dropped()) {
                tracing::warn!("cannot update the key index of {}: {error}", table.committed().row.name);
            }
        }
    }

    /// Merges a tier of fragments, if there is one. The table's next commit publishes the result.
    pub(super) fn merge_fragments(&self, table: &Arc<Table>) -> Result<()> {
        if table.is_dropped() || table.merged.lock().is_some() {
            return Ok(());
        }
        let base = table.committed();
        let small: Vec<_> =
            base.parts()?.iter().filter(|part| part.descriptor.size < LARGEST_MERGED).cloned().collect();
        let chosen: Vec<_> = worth_merging(&small).into_iter().map(|number| &small[number]).collect();
        if chosen.is_empty() {
            return Ok(());
        }
        let folder = keys::folder(&base.folder)?;
        let merged = aside(1, || keys::writer(&folder, &base.shape).merge(&chosen, &self.readers.blocks, &Silent));
        if let Some(part) = merged.inspect_err(|error| self.readers.notice(table, &table.committed(), error))? {
            let staged = vec![part.location(&folder)?].into();
            let replaces = chosen.iter().map(|part| part.id.clone()).collect();
            *table.merged.lock() = Some(Merged { part, replaces, staged }).filter(|_| !table.is_dropped());
        }
        Ok(())
    }

    fn rebuild_fragments(&self, table: &Table) -> Result<()> {
        let (before, mut reindexed) = (table.committed(), Reindexed::default());
        tracing::warn!("building the key index of {} again", before.row.name);
        reindexed.catch_up(&before, &before.shape)?;
        let committer = Committer::begin(self, table)?;
        if committer.base.shape.keyed.keys != before.shape.keyed.keys {
            // Changing the keys has rebuilt it.
            return Ok(());
        }
        let change = reindexed.into_change(&committer.base, &before.shape)?;
        committer.commit(change)
    }

    /// The work of the thread that deletes files.
    pub(super) fn sweep_until_stopped(&self, every: Duration) {
        while self.schedule.sleep(every) {
            self.sweep(now_ms()).unwrap_or_else(|error| tracing::warn!("cannot delete unused files: {error}"));
        }
    }

    /// Deletes what the catalog has due at `now_ms`.
    pub(super) fn sweep(&self, now_ms: i64) -> Result<()> {
        loop {
            let due = self.catalog.due_garbage(now_ms)?;
            if due.is_empty() || !self.schedule.sleep(Duration::ZERO) {
                return Ok(());
            }
            let mut first_error = None;
            let delete =
                |path: &String| self.delete(path).map_err(|error| _ = first_error.get_or_insert(error)).is_ok();
            let (deleted, failed) = due.into_iter().partition(delete);
            self.catalog.settle_garbage(deleted, failed, now_ms.saturating_add(RETRY_DELETE_MS))?;
            first_error.map_or(Ok(()), Err)?;
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        let Some(folder) = path.strip_suffix('/') else { return self.root.join(path)?.delete() };
        let folder = self.root.join(folder)?;
        match folder.as_local().map(std::fs::remove_dir_all) {
            Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(&folder, error)),
            Some(_) => Ok(()),
            None => folder.list()?.iter().try_for_each(|(name, _)| folder.join(name)?.delete()),
        }
    }
}
