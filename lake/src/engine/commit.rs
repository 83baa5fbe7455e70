//! The one way a table changes: write every file durably, then move the catalog's pointer if nobody else has.
//!
//! A move whose outcome is unknown is kept with its files, and repeated until the catalog answers. No other commit
//! starts before that, so rows are never appended twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{DataFile, MAIN_BRANCH, ManifestFile, Operation, Snapshot, Summary, TableMetadata};
use needle::parts::FragmentPart;
use needle::store::Location;
use needle::{Error, Result};
use parking_lot::MutexGuard;

use super::catalog::{Garbage, Statement, Swap, TableRow};
use super::committed::{Committed, TOTAL_FILES};
use super::error::iceberg_failed;
use super::layout::Staged;
use super::maintenance::agenda;
use super::manifests::Manifests;
use super::positions::Positions;
use super::shape::Shape;
use super::table::Table;
use super::{Shared, keys, metadata, millis, now_ms};

/// Every commit writes all of the metadata, so the snapshots in it are bounded by number as well as by age.
const MOST_SNAPSHOTS: usize = 100;

/// What a commit changes.
#[derive(Default)]
pub(super) struct Change {
    /// New data files, and how far each WAL is committed with them.
    pub files: Vec<DataFile>,
    pub positions: Option<Positions>,
    pub removed: Removed,
    /// What its snapshot is called, unless it only adds files or only changes fragments.
    pub operation: Option<Operation>,
    /// Further entries for its snapshot's summary, and for the table's properties.
    pub summary: HashMap<String, String>,
    pub properties: HashMap<String, String>,
    /// All of the table's fragments from now on. With these, the commit makes a snapshot.
    pub parts: Option<Vec<FragmentPart>>,
    pub shape: Option<Arc<Shape>>,
    /// The files written for it.
    pub staged: Staged,
    /// Further statements for the catalog's transaction.
    pub also: Vec<Statement>,
}

/// The data files that a commit takes out.
#[derive(Default)]
pub(super) struct Removed {
    pub paths: Arc<HashSet<Arc<str>>>,
    /// The manifests that have them.
    pub manifests: HashSet<String>,
    pub rows: u64,
    pub bytes: u64,
}

/// A commit that lacks only the catalog's word.
pub(super) struct Proposal {
    pub swap: Swap,
    next: Arc<Committed>,
    /// Its files, until a try has gone unanswered. After that they may be in use, whatever the catalog says.
    files: Vec<Location>,
}

/// The right to make a table's next commit.
pub(super) struct Committer<'a> {
    shared: &'a Shared,
    table: &'a Table,
    unsettled: MutexGuard<'a, Option<Proposal>>,
    /// The version that the commit follows.
    pub base: Arc<Committed>,
}

/// A snapshot whose files are written.
struct Drafted {
    snapshot: Snapshot,
    manifests: Vec<ManifestFile>,
    /// The files that the snapshot before it was the last to need.
    retired: Vec<String>,
}

impl Shared {
    /// Learns the outcome of the table's last commit, if the catalog has not told it yet.
    pub(super) fn settle_last_commit(&self, table: &Table) -> Result<()> {
        self.settle(table, &mut table.committing.lock()).map(drop)
    }

    /// Brings the table up to date with the outcome of its proposal, and says whether that is the current version.
    fn settle(&self, table: &Table, unsettled: &mut Option<Proposal>) -> Result<bool> {
        let Shared { catalog, wal, .. } = self;
        let Some(proposal) = unsettled else { return Ok(true) };
        let files = std::mem::take(&mut proposal.files);
        let ours = &proposal.swap.to;
        let current = if catalog.swap(&proposal.swap)? { Some(ours.clone()) } else { catalog.table(ours.uuid)? };
        let landed = current.as_ref().is_some_and(|row| row.metadata_location == ours.metadata_location);
        if !landed {
            drop(Staged::from(files));
        }
        match current {
            Some(_) if landed => table.install(proposal.next.clone(), wal.id()),
            row => self.follow(table, row)?,
        }
        *unsettled = None;
        self.room.freed();
        Ok(landed)
    }
}

impl<'a> Committer<'a> {
    /// Waits for the table's turn, and settles the commit before.
    pub fn begin(shared: &'a Shared, table: &'a Table) -> Result<Self> {
        let mut unsettled = table.committing.lock();
        shared.settle(table, &mut unsettled)?;
        Ok(Committer { shared, table, unsettled, base: table.committed() })
    }

    /// Fails with [`Error::Conflict`] if the table was changed or dropped by someone else.
    pub fn commit(mut self, change: Change) -> Result<()> {
        *self.unsettled = Some(self.propose(change)?);
        let landed = self.shared.settle(self.table, &mut self.unsettled)?;
        if landed { Ok(()) } else { Err(Error::Conflict(self.base.folder.to_string())) }
    }

    fn propose(&self, mut change: Change) -> Result<Proposal> {
        let (base, failed) = (&*self.base, iceberg_failed(&self.base.folder));
        let shape = change.shape.clone().unwrap_or_else(|| base.shape.clone());
        let from = base.folder.join(&base.row.metadata_location)?;
        let old = metadata::read(&from)?;
        let drafted = change.parts.is_some().then(|| self.draft(&old, &shape, &mut change)).transpose()?;

        let expired = self.expired(&old);
        let mut builder = old.into_builder(Some(base.row.metadata_location.clone())).remove_snapshots(&expired);
        builder = builder.set_properties(change.properties).map_err(&failed)?;
        if change.shape.is_some() {
            builder = builder.add_current_schema(metadata::schema(&shape)?).map_err(&failed)?;
        }
        if let Some(positions) = &change.positions {
            builder = builder.set_properties(positions.to_properties()).map_err(&failed)?;
        }
        if let Some(drafted) = &drafted {
            builder = builder.set_branch_snapshot(drafted.snapshot.clone(), MAIN_BRANCH).map_err(&failed)?;
        }
        let built = builder.build().map_err(&failed)?;
        let to = change.staged.add(metadata::next_location(&base.folder, Some(&from))?);
        metadata::write(&to, &built.metadata)?;

        let needed_by = base.snapshot.as_ref().map(|snapshot| snapshot.sequence_number());
        let retired = drafted.iter().flat_map(|drafted| &drafted.retired).map(|file| (file, needed_by));
        let logs = built.expired_metadata_logs.iter().map(|log| (&log.metadata_file, None));
        let garbage = retired.chain(logs).filter_map(|(file, needed_by)| self.garbage(file, needed_by)).collect();
        let config = serde_json::json!(shape.config).to_string();
        let row = TableRow { config, metadata_location: to.to_string(), ..base.row.clone() };
        let oldest_sequence = built.metadata.snapshots().map(|snapshot| snapshot.sequence_number()).min().unwrap_or(0);
        change.also.push(agenda::changed(&row, &self.shared.options, now_ms()));
        let swap = Swap {
            from: base.row.metadata_location.clone(),
            to: row.clone(),
            garbage,
            oldest_sequence,
            also: change.also,
        };

        let mut next = Committed::new(to.stores(), row, shape, &built.metadata)?;
        if let Some((drafted, parts)) = drafted.zip(change.parts) {
            (next.manifests, next.parts) = (drafted.manifests.into(), parts.into());
        }
        if let Some(open) = base.fragments.get() {
            // The table is being looked up in. If this fails, so will the next lookup, which reports it.
            let _ = next.fragments(&self.shared.readers.blocks, open);
        }
        Ok(Proposal { swap, next: Arc::new(next), files: change.staged.keep() })
    }

    fn draft(&self, old: &TableMetadata, shape: &Shape, change: &mut Change) -> Result<Drafted> {
        let (base, parts) = (&*self.base, change.parts.as_deref().unwrap_or_default());
        let snapshot_id = (rand::random::<u64>() >> 1) as i64;
        let mut summary = keys::write_list(&base.folder, shape, parts, &mut change.staged)?;
        summary.extend(totals(base, &change.files, &change.removed));
        summary.extend(std::mem::take(&mut change.summary));

        let (list, staged) = (base.manifests()?.to_vec(), &mut change.staged);
        let mut manifests = Manifests { table: &base.folder, metadata: old, snapshot_id, list, staged };
        let mut retired = manifests.change(&change.removed, &change.files)?;
        let (manifest_list, manifests) = manifests.write_list()?;

        retired.extend(change.removed.paths.iter().map(|path| path.to_string()));
        retired.extend(base.snapshot.iter().map(|snapshot| snapshot.manifest_list().to_owned()));
        retired.extend(base.summary(keys::LIST).map(String::from));
        // A list that is damaged cannot say which fragments it had.
        for part in base.parts().unwrap_or_default().iter().filter(|old| parts.iter().all(|part| part.id != old.id)) {
            retired.push(part.location(&keys::folder(&base.folder)?)?.to_string());
        }
        let usual = if change.files.is_empty() { Operation::Replace } else { Operation::Append };
        let operation = change.operation.take().unwrap_or(usual);
        let snapshot = Snapshot::builder()
            .with_snapshot_id(snapshot_id)
            .with_parent_snapshot_id(old.current_snapshot_id())
            .with_sequence_number(old.next_sequence_number())
            // Iceberg refuses a history that runs backwards, as a clock can.
            .with_timestamp_ms(now_ms().max(old.last_updated_ms()))
            .with_manifest_list(manifest_list)
            .with_summary(Summary { operation, additional_properties: summary })
            .with_schema_id(old.current_schema_id())
            .build();
        Ok(Drafted { snapshot, manifests, retired })
    }

    /// The snapshots to leave out, so that there is room for one more. The current one always stays.
    fn expired(&self, old: &TableMetadata) -> Vec<i64> {
        let cutoff = now_ms().saturating_sub(millis(self.shared.options.snapshot_retention));
        let mut newest_first: Vec<_> = old.snapshots().collect();
        newest_first.sort_by_key(|snapshot| -snapshot.sequence_number());
        // A snapshot's age counts from when the next one replaced it.
        let young = newest_first.iter().take_while(|snapshot| snapshot.timestamp_ms() >= cutoff).count() + 1;
        newest_first.iter().skip(young.min(MOST_SNAPSHOTS - 1)).map(|snapshot| snapshot.snapshot_id()).collect()
    }

    /// `file` as garbage, unless it is outside the table.
    fn garbage(&self, file: &str, needed_by: Option<i64>) -> Option<Garbage> {
        let file = self.base.folder.join(file).ok()?;
        let path = file.relative_to(&self.base.folder).and(file.relative_to(&self.shared.root))?.to_owned();
        let due_ms = now_ms().saturating_add(millis(self.shared.options.snapshot_retention));
        Some(Garbage { path, due_ms, needed_by })
    }
}

/// The standard counts of a snapshot that adds some files to `base`, and takes others out.
fn totals(base: &Committed, added: &[DataFile], removed: &Removed) -> HashMap<String, String> {
    let (rows, bytes) = (added.iter().map(DataFile::record_count), added.iter().map(DataFile::file_size_in_bytes));
    let kinds = [
        (["added-data-files", "deleted-data-files", TOTAL_FILES], added.len() as u64, removed.paths.len() as u64),
        (["added-records", "deleted-records", "total-records"], rows.sum(), removed.rows),
        (["added-files-size", "removed-files-size", "total-files-size"], bytes.sum(), removed.bytes),
    ];
    let mut counts =
        Vec::from(["total-delete-files", "total-position-deletes", "total-equality-deletes"].map(|name| (name, 0)));
    for ([added, removed, total], more, fewer) in kinds {
        counts.extend([(added, more), (total, base.total(total) + more - fewer)]);
        counts.extend((fewer > 0).then_some((removed, fewer)));
    }
    counts.into_iter().map(|(name, count)| (name.into(), count.to_string())).collect()
}
