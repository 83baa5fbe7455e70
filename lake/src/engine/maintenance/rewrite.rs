//! The one commit that takes files out of a table, puts others in, and keeps the key fragments in step.
//!
//! The files are written first, from one version. If the table has moved on since, only its lists are written again.
//! If it has lost a file that the rewrite replaces, nothing is committed, and the caller plans anew.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::Fields;
use iceberg::spec::{DataFile, Operation};
use needle::{Error, Result};

use super::Tenure;
use super::digest::Brief;
use super::inputs::Inputs;
use super::rows::{Ordered, Stored};
use super::sieve::Sieved;
use super::tiers::Merge;
use crate::engine::catalog::Statement;
use crate::engine::commit::{Change, Removed};
use crate::engine::committed::Committed;
use crate::engine::keys::{self, Dropper};
use crate::engine::layout::Staged;
use crate::engine::manifests;
use crate::engine::threads::{erasing_threads, gently, half_the_cores};

/// Files out and files in.
#[derive(Default)]
pub(super) struct Rewrite {
    pub removed: Vec<Brief>,
    pub added: Vec<DataFile>,
    pub staged: Staged,
}

/// What else goes into its commit.
#[derive(Default)]
pub(super) struct Extras {
    pub summary: HashMap<String, String>,
    pub properties: HashMap<String, String>,
    pub also: Vec<Statement>,
}

impl Rewrite {
    /// `file` with only the rows that `keeps` is true for, or nothing if that is all of them. `keeps` gets the time,
    /// and the columns that it `reads`.
    pub fn filtered(
        version: &Committed,
        file: Brief,
        guard: &Inputs,
        reads: impl Fn(&str) -> bool,
        keeps: impl Fn(&RecordBatch) -> Result<BooleanArray> + Sync,
    ) -> Result<Self> {
        let needed = |name: &str| name == version.shape.config.doc_mapping.timestamp_field || reads(name);
        let columns: Fields =
            version.shape.schema().fields().iter().filter(|field| needed(field.name())).cloned().collect();
        let sieved =
            Sieved::new(Stored::open(version, &file)?, &columns, |rows| guard.go_on().and_then(|()| keeps(rows)))?;
        if !sieved.loses_rows() {
            return Ok(Rewrite::default());
        }
        guard.check(&file)?;
        let mut staged = Staged::default();
        let added = sieved.write(&mut staged, || guard.go_on())?;
        Ok(Rewrite { removed: vec![file], added: added.into_iter().collect(), staged })
    }

    /// The same rows in fewer files, or in one for each day.
    pub fn merged(version: &Committed, merge: Merge, guard: &Inputs) -> Result<Self> {
        let (Merge { inputs, level, splits }, mut staged) = (merge, Staged::default());
        inputs.iter().try_for_each(|file| guard.check(file))?;
        let mut rows = Ordered::merged(version, &inputs, || guard.go_on())?;
        let added = match splits {
            true => rows.write_days(level, &mut staged)?,
            false => Vec::from_iter(rows.write(inputs[0].day, level, &mut staged)?),
        };
        Ok(Rewrite { removed: inputs, added, staged })
    }

    pub fn join(mut self, other: Rewrite) -> Self {
        self.removed.extend(other.removed);
        self.added.extend(other.added);
        self.staged.append(other.staged);
        self
    }

    pub fn rows_added(&self) -> u64 {
        self.added.iter().map(DataFile::record_count).sum()
    }

    fn rows_removed(&self) -> u64 {
        self.removed.iter().map(|file| file.rows).sum()
    }

    /// How many rows fewer the table will have.
    pub fn rows_lost(&self) -> u64 {
        self.rows_removed() - self.rows_added()
    }

    fn operation(&self) -> Operation {
        match self.rows_lost() {
            0 => Operation::Replace,
            _ if self.added.is_empty() => Operation::Delete,
            _ => Operation::Overwrite,
        }
    }
}

/// Follows some files from manifest to manifest, as commits merge those.
struct Whereabouts {
    paths: Arc<HashSet<Arc<str>>>,
    /// How many of them each manifest has, as far as is known.
    counts: HashMap<String, usize>,
}

impl Whereabouts {
    fn new(version: &Committed, files: &[Brief]) -> Result<Self> {
        let mut counts: HashMap<_, _> = version.manifests()?.iter().map(|of| (of.manifest_path.clone(), 0)).collect();
        files.iter().for_each(|file| *counts.entry(file.manifest.to_string()).or_default() += 1);
        Ok(Whereabouts { paths: Arc::new(files.iter().map(|file| file.path.clone()).collect()), counts })
    }

    /// The manifests of `version` that have the files, if it has them all.
    fn find(&mut self, version: &Committed) -> Result<Option<HashSet<String>>> {
        let all = version.manifests()?;
        let mut found: usize = all.iter().filter_map(|manifest| self.counts.get(&manifest.manifest_path)).sum();
        for manifest in all {
            if found < self.paths.len() && !self.counts.contains_key(&manifest.manifest_path) {
                let entries = manifests::read(&version.folder, manifest)?;
                let count = entries.iter().filter(|entry| self.paths.contains(entry.file_path())).count();
                self.counts.insert(manifest.manifest_path.clone(), count);
                found += count;
            }
        }
        let holders =
            all.iter().map(|manifest| &manifest.manifest_path).filter(|path| self.counts.get(*path) > Some(&0));
        Ok((found == self.paths.len()).then(|| holders.cloned().collect()))
    }
}

impl Tenure<'_> {
    /// Commits a `rewrite` of files of `begun`, and says whether it could.
    pub(super) fn commit(&self, begun: &Committed, mut rewrite: Rewrite, extras: Extras) -> Result<bool> {
        let (shared, mut written) = (self.shared, std::mem::take(&mut rewrite.staged));
        let added: Vec<_> = rewrite.added.iter().collect();
        let threads = if rewrite.rows_lost() > 0 { erasing_threads() } else { half_the_cores() };
        let indexed = gently(threads, || keys::build(&begun.folder, &begun.shape, &added, &mut written))?;
        let mut whereabouts = Whereabouts::new(begun, &rewrite.removed)?;
        let paths = whereabouts.paths.clone();
        let mut dropper = Dropper::new(begun, rewrite.removed.iter().map(|file| &*file.path), &shared.readers.blocks)?;
        let notice = |error: &Error| shared.readers.notice(self.table, &self.table.committed(), error);
        // It was indexed by the keys of `begun`, and may have dropped rows by its retention.
        let mut holders = |base: &Committed| {
            let (old, new) = (&begun.shape, &base.shape);
            let same_rules = old.keyed.keys == new.keyed.keys && old.config.retention == new.config.retention;
            if same_rules { whereabouts.find(base) } else { Ok(None) }
        };
        // The fragments are searched now, while no commit waits. Those of `begun` may be deleted after a long rewrite.
        let latest = self.table.committed();
        if holders(&latest)?.is_none() {
            return Ok(false);
        }
        latest.parts().and_then(|parts| dropper.drop_from(parts)).inspect_err(notice)?;

        let change = |base: &Arc<Committed>| {
            let Some(manifests) = holders(base)? else { return Ok(None) };
            let mut parts = dropper.drop_from(base.parts()?)?;
            parts.extend(indexed.iter().cloned());
            let removed = Removed {
                paths: paths.clone(),
                manifests,
                rows: rewrite.rows_removed(),
                bytes: rewrite.removed.iter().map(|file| file.bytes).sum(),
            };
            Ok(Some(Change {
                files: rewrite.added.clone(),
                removed,
                operation: Some(rewrite.operation()),
                parts: Some(parts),
                summary: extras.summary.clone(),
                properties: extras.properties.clone(),
                also: [self.lease.fence()].into_iter().chain(extras.also.iter().cloned()).collect(),
                ..Change::default()
            }))
        };
        shared.commit_in_turn(self.table, begun, written, change).inspect_err(notice)
    }

    /// Commits a change that adds and removes no data file, and says whether there was one.
    pub(super) fn amend(
        &self,
        begun: &Committed,
        written: Staged,
        change: impl Fn(&Committed) -> Result<Option<Change>>,
    ) -> Result<bool> {
        let fenced = |change| Change { also: vec![self.lease.fence()], ..change };
        self.shared.commit_in_turn(self.table, begun, written, |base: &Arc<Committed>| Ok(change(base)?.map(fenced)))
    }
}
