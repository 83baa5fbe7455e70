//! Merging and rebuilding fragments, beside the commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use needle::fragment::BlockCache;
use needle::parts::FragmentPart;
use needle::{Error, Result, Silent};

use super::commit::Change;
use super::committed::{Committed, SCRUB_DUE};
use super::keys::{self, Dropper};
use super::layout::Staged;
use super::shape::Shape;
use super::table::Table;
use super::threads::{aside, gently};
use super::{Shared, manifests};

/// Larger fragments are not merged again, which bounds the time that a merge takes.
const LARGEST_MERGED: u64 = 256 << 20;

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
    pub staged: Staged,
}

impl Reindexed {
    /// Makes it cover exactly the files of `version`, by the keys of `shape`.
    pub fn catch_up(&mut self, version: &Committed, shape: &Shape, blocks: &BlockCache) -> Result<()> {
        // One manifest's worth at a time would make many fragments, and all at once would take much memory.
        const FILES_AT_ONCE: usize = 4096;
        let mut gone = std::mem::take(&mut self.paths);
        let (mut pending, mut manifests) = (Vec::new(), version.manifests()?.iter().peekable());
        while let Some(manifest) = manifests.next() {
            let entries = manifests::read(&version.folder, manifest)?;
            self.paths.extend(entries.iter().map(|entry| entry.file_path().to_owned()));
            pending.extend(entries.iter().filter(|entry| !gone.remove(entry.file_path())).cloned());
            if pending.len() >= FILES_AT_ONCE || manifests.peek().is_none() {
                let files: Vec<_> = pending.iter().map(|entry| entry.data_file()).collect();
                self.parts.extend(aside(0, || keys::build(&version.folder, shape, &files, &mut self.staged))?);
                pending.clear();
            }
        }
        self.parts = Dropper::new(version, gone.iter().map(String::as_str), blocks)?.drop_from(&self.parts)?;
        Ok(())
    }

    /// The change that gives `base` these fragments, and those that it takes to catch up with it.
    pub fn change(&self, base: &Committed, shape: &Shape, blocks: &BlockCache) -> Result<Change> {
        let mut all = Reindexed { paths: self.paths.clone(), parts: self.parts.clone(), staged: Staged::default() };
        all.catch_up(base, shape, blocks)?;
        // It may be a delete task that took files out meanwhile.
        let is_stale = all.parts.iter().any(|part| !part.dropped.is_empty());
        let properties = HashMap::from_iter(is_stale.then(|| (SCRUB_DUE.into(), true.to_string())));
        Ok(Change {
            parts: base.snapshot.as_ref().map(|_| all.parts),
            properties,
            staged: all.staged,
            ..Change::default()
        })
    }
}

/// A fragment that stands for several others.
pub(super) struct Merged {
    part: FragmentPart,
    replaces: Vec<FragmentPart>,
    /// The table's count of collections before it was written.
    collections: u64,
    pub staged: Staged,
}

impl Merged {
    /// `parts` with this in the place of those it was made from, if they are all there and have lost no file since.
    pub fn put_in(&self, parts: &[FragmentPart]) -> Option<Vec<FragmentPart>> {
        let others = parts.iter().filter(|part| !self.replaces.contains(part));
        let merged: Vec<_> = [&self.part].into_iter().chain(others).cloned().collect();
        (merged.len() + self.replaces.len() == parts.len() + 1).then_some(merged)
    }
}

/// Puts the table's merged fragment among `parts`, which are to follow `base`, if it still fits.
pub(super) fn take_merged(table: &Table, base: &Committed, parts: &mut Vec<FragmentPart>, staged: &mut Staged) {
    let Some(merged) = table.merged.lock().take() else { return };
    if let Some(fewer) = merged.put_in(parts).filter(|_| merged.collections == base.collections) {
        *parts = fewer;
        staged.append(merged.staged);
    }
}

/// A tier of fragments, and those that are mostly dropped.
pub(super) fn worth_merging(parts: &[FragmentPart]) -> Vec<FragmentPart> {
    let may_shrink =
        |part: &&FragmentPart| part.descriptor.size < LARGEST_MERGED || part.dropped.len() > part.live_files();
    let small: Vec<_> = parts.iter().filter(may_shrink).cloned().collect();
    needle::parts::worth_merging(&small).into_iter().map(|number| small[number].clone()).collect()
}

/// One merge's worth of the fragments that still have entries of removed files.
pub(super) fn with_dropped_files(parts: &[FragmentPart]) -> Vec<FragmentPart> {
    let mut bytes = 0;
    let has_room = |part: &&FragmentPart| {
        bytes += part.descriptor.size;
        bytes - part.descriptor.size < LARGEST_MERGED
    };
    parts.iter().filter(|part| !part.dropped.is_empty()).take_while(has_room).cloned().collect()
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
        let chosen = worth_merging(base.parts()?);
        if !chosen.is_empty() {
            let merged = self.merge_parts(table, &base, chosen)?;
            *table.merged.lock() = Some(merged).filter(|_| !table.is_dropped());
        }
        Ok(())
    }

    /// Writes one fragment for the live files of some of those of `base`.
    pub(super) fn merge_parts(&self, table: &Arc<Table>, base: &Committed, parts: Vec<FragmentPart>) -> Result<Merged> {
        let (folder, chosen) = (keys::folder(&base.folder)?, parts.iter().collect::<Vec<_>>());
        let merged = gently(1, || keys::writer(&folder, &base.shape).merge(&chosen, &self.readers.blocks, &Silent));
        let part = merged.inspect_err(|error| self.readers.notice(table, &table.committed(), error))?;
        let part = part.ok_or_else(|| Error::damaged(&folder, "a snapshot names a fragment of no file"))?;
        let staged = vec![part.location(&folder)?].into();
        Ok(Merged { part, replaces: parts, collections: base.collections, staged })
    }

    fn rebuild_fragments(&self, table: &Table) -> Result<()> {
        let (before, blocks) = (table.committed(), &self.readers.blocks);
        tracing::warn!("building the key index of {} again", before.row.name);
        let mut reindexed = Reindexed::default();
        reindexed.catch_up(&before, &before.shape, blocks)?;
        let written = std::mem::take(&mut reindexed.staged);
        let change = |base: &Arc<Committed>| {
            // Changing the keys has rebuilt it.
            let is_wanted = base.shape.keyed.keys == before.shape.keyed.keys;
            is_wanted.then(|| reindexed.change(base, &before.shape, blocks)).transpose()
        };
        self.commit_in_turn(table, &before, written, change).map(drop)
    }
}
