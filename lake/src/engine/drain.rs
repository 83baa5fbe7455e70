//! Moving a table's buffered rows into a snapshot.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use needle::{Error, Result};
use uuid::Uuid;
use wal::Position;

use super::catalog::Statement;
use super::commit::Change;
use super::committed::Committed;
use super::data_file::DataFiles;
use super::error::wal_failed;
use super::layout::Staged;
use super::schedule::Urgency;
use super::table::{State, Table};
use super::upkeep::{Job, take_merged};
use super::{Lake, Shared, keys};

/// While commits follow each other with no gap, the WAL is trimmed this often.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// Who commits a WAL's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// The process that took them.
    Local,
    /// Whichever compacting process claims their mirrored segments.
    Claim,
}

impl Drain {
    pub(super) fn name(self) -> &'static str {
        match self {
            Drain::Local => "local",
            Drain::Claim => "claim",
        }
    }
}

/// The stretch of a WAL that some rows are: all of their table's, from its last commit on.
pub(super) struct Stretch {
    pub wal: Uuid,
    pub end: Position,
    /// No frame of an earlier epoch will be read again.
    pub oldest_epoch: u64,
    /// What shows that this process may commit them.
    pub fences: Vec<Statement>,
}

impl Lake {
    /// Makes every acknowledged row durable, those of [`CommitMode::Auto`](super::CommitMode::Auto) too.
    pub fn sync(&self) -> Result<()> {
        self.shared.wal.sync().map_err(wal_failed)
    }

    /// Commits every buffered row, if this process commits at all, and tells the barriers that wait for them.
    pub fn flush(&self) -> Result<()> {
        let shared = &*self.shared;
        self.sync()?;
        if shared.options.commit_every.is_none() {
            return Ok(());
        }
        let outcome = shared.drain_all();
        shared.open_tables().iter().for_each(|table| drop(table.merged.lock().take()));
        outcome.and(shared.wal.trim().map_err(wal_failed)).and_then(|()| shared.report(false))
    }
}

impl Shared {
    /// The work of one drain thread.
    pub(super) fn drain_until_stopped(&self) {
        let mut trimmed = Instant::now();
        while let Some(table) = self.schedule.next() {
            // The rows are still in the WAL, and other tables must go on.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.drain(&table))).unwrap_or(Err(Error::Stopped));
            if let Some(error) = outcome.err().filter(|_| !table.is_dropped()) {
                tracing::error!("cannot commit to {}; will try again: {error}", table.committed().row.name);
                self.counts.failed_commits.fetch_add(1, Relaxed);
                self.schedule.remove(&table);
                let bytes = table.state.lock().buffer.held_bytes();
                self.schedule.add(&table, bytes, Urgency::AfterFailure);
            }
            if self.schedule.done(&table) || trimmed.elapsed() > TRIM_EVERY {
                trimmed = Instant::now();
                self.trim_log();
            }
        }
    }

    pub(super) fn trim_log(&self) {
        self.wal.trim().unwrap_or_else(|error| tracing::warn!("cannot trim the write-ahead log: {error}"));
    }

    /// How many tables are committed at once. A commit mostly waits, and on a store for much longer.
    pub(super) fn drain_threads(&self) -> usize {
        if self.root.as_local().is_some() { 4 } else { 16 }
    }

    /// Commits the rows of every table. One that fails does not stop the others.
    pub(super) fn drain_all(&self) -> Result<()> {
        self.for_each(self.open_tables(), |table| self.drain(table))
    }

    /// Waits until every row so far is synced or lost. Acknowledged rows are committed either way.
    fn settle_log(&self) {
        self.wal.sync().unwrap_or_else(|error| tracing::warn!("cannot sync the write-ahead log: {error}"));
    }

    /// Commits the rows that `table` has now.
    pub(super) fn drain(&self, table: &Arc<Table>) -> Result<()> {
        let _draining = table.draining.lock();
        loop {
            // A commit whose outcome is unknown may hold some of them.
            self.settle_last_commit(table)?;
            self.settle_log();
            let (base, frozen) = {
                let State { committed, buffer } = &mut *table.state.lock();
                (committed.clone(), buffer.freeze(&committed.shape))
            };
            let Some((chunks, end)) = frozen else { return Ok(()) };
            // Rows that needed no fsync may have come since. A position is recorded only once the WAL is past it for good.
            self.settle_log();
            let batches: Vec<_> = chunks.iter().map(|chunk| &chunk.rows).collect();
            let (wal, oldest_epoch) = (self.wal.id(), self.wal.oldest_epoch());
            let stretch = Stretch { wal, end, oldest_epoch, fences: vec![self.heartbeat()] };
            if self.append_rows(table, &base, &batches, Some(stretch))? {
                return Ok(());
            }
        }
    }

    /// Commits rows that are in no WAL. After a failure they may or may not be in the table.
    pub(super) fn commit_rows(&self, table: &Arc<Table>, batches: &[RecordBatch]) -> Result<()> {
        let base = table.committed();
        let batches: Vec<_> = batches.iter().map(|batch| base.shape.conform(batch)).collect();
        self.append_rows(table, &base, &batches.iter().collect::<Vec<_>>(), None).map(drop)
    }

    /// Writes and commits `batches`, which have the shape of `base`. A lost race writes no data file again.
    ///
    /// Gives false, having done nothing, if their WAL has been committed further than it was in `base`.
    pub(super) fn append_rows(
        &self,
        table: &Arc<Table>,
        base: &Committed,
        batches: &[&RecordBatch],
        stretch: Option<Stretch>,
    ) -> Result<bool> {
        let mut written = Staged::default();
        let files = DataFiles { table: &base.folder, shape: &base.shape, batches, encoders: &self.encoders };
        let files = files.write(&mut written)?;
        let listed: Vec<_> = files.iter().collect();
        let new_parts = keys::build(&base.folder, &base.shape, &listed, &mut written)?;

        let landed = self.commit_in_turn(table, base, written, |latest| {
            let mut change = Change { files: files.clone(), ..Change::default() };
            if let Some(Stretch { wal, end, oldest_epoch, fences }) = &stretch {
                if latest.positions.last(*wal) != base.positions.last(*wal) {
                    return Ok(None);
                }
                let positions = change.positions.insert(latest.positions.clone());
                if positions.is_crowded_by(*wal) {
                    positions.keep_only(&self.catalog.listed_logs()?);
                }
                positions.advance(*wal, *end, *oldest_epoch);
                change.also.clone_from(fences);
            }
            let mut parts = latest.parts().inspect_err(|error| self.readers.notice(table, latest, error))?.to_vec();
            if latest.shape.keyed.keys == base.shape.keyed.keys {
                parts.extend_from_slice(&new_parts);
            } else {
                parts.extend(keys::build(&latest.folder, &latest.shape, &listed, &mut change.staged)?);
            }
            take_merged(table, latest, &mut parts, &mut change.staged);
            Ok(Some(Change { parts: Some(parts), ..change }))
        })?;
        if landed {
            self.counts.commits.fetch_add(1, Relaxed);
            self.counts.committed_rows.fetch_add(batches.iter().map(|batch| batch.num_rows() as u64).sum(), Relaxed);
            self.readers.ask(Job::Merge(table.clone()));
        }
        Ok(landed)
    }
}
