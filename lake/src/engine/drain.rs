//! Moving a table's buffered rows into a snapshot.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use needle::parts::FragmentPart;
use needle::{Error, Result};
use parking_lot::Mutex;

use super::commit::{Change, Committer};
use super::data_file::DataFiles;
use super::error::wal_failed;
use super::layout::Staged;
use super::schedule::Urgency;
use super::table::{State, Table};
use super::upkeep::Job;
use super::{Lake, Shared, keys};

/// While commits follow each other with no gap, the WAL is trimmed this often.
const TRIM_EVERY: Duration = Duration::from_secs(1);

impl Lake {
    /// Makes every acknowledged row durable, those of [`CommitMode::Auto`](super::CommitMode::Auto) too.
    pub fn sync(&self) -> Result<()> {
        self.shared.wal.sync().map_err(wal_failed)
    }

    /// Commits every buffered row, if this process commits at all. For the end of a process.
    pub fn flush(&self) -> Result<()> {
        let shared = &*self.shared;
        self.sync()?;
        if shared.options.commit_every.is_none() {
            return Ok(());
        }
        let outcome = shared.drain_all();
        shared.open_tables().iter().for_each(|table| drop(table.merged.lock().take()));
        outcome.and(shared.wal.trim().map_err(wal_failed))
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
                self.wal.trim().unwrap_or_else(|error| tracing::warn!("cannot trim the write-ahead log: {error}"));
            }
        }
    }

    /// How many tables are committed at once. A commit mostly waits, and on a store for much longer.
    pub(super) fn drain_threads(&self) -> usize {
        if self.root.as_local().is_some() { 4 } else { 16 }
    }

    /// Commits the rows of every table. One that fails does not stop the others.
    pub(super) fn drain_all(&self) -> Result<()> {
        let (tables, outcome) = (Mutex::new(self.open_tables()), Mutex::new(Ok(())));
        let work = || {
            for table in std::iter::from_fn(|| tables.lock().pop()) {
                self.drain(&table).unwrap_or_else(|error| *outcome.lock() = Err(error));
            }
        };
        std::thread::scope(|scope| (0..self.drain_threads()).for_each(|_| _ = scope.spawn(work)));
        outcome.into_inner()
    }

    /// Waits until every row so far is synced or lost. Acknowledged rows are committed either way.
    fn settle_log(&self) {
        self.wal.sync().unwrap_or_else(|error| tracing::warn!("cannot sync the write-ahead log: {error}"));
    }

    /// Commits the rows that `table` has now.
    pub(super) fn drain(&self, table: &Arc<Table>) -> Result<()> {
        let committer = Committer::begin(self, table)?;
        self.settle_log();
        let frozen = {
            let State { committed, buffer } = &mut *table.state.lock();
            buffer.freeze(&committed.shape)
        };
        let Some((chunks, position)) = frozen else { return Ok(()) };
        // Rows that needed no fsync may have come since. A position is recorded only once the WAL is past it for good.
        self.settle_log();

        let base = committer.base.clone();
        let mut parts = base.parts().inspect_err(|error| self.readers.notice(table, &base, error))?.to_vec();
        let (batches, mut staged) = (chunks.iter().map(|chunk| &chunk.rows).collect::<Vec<_>>(), Staged::default());
        let files = DataFiles { table: &base.folder, shape: &base.shape, batches: &batches, encoders: &self.encoders };
        let files = files.write(&mut staged)?;
        parts.extend(keys::build(&base.folder, &base.shape, &files.iter().collect::<Vec<_>>(), &mut staged)?);
        take_merged(table, &mut parts, &mut staged);
        committer.commit(Change { files, position: Some(position), parts: Some(parts), shape: None, staged })?;

        self.counts.commits.fetch_add(1, Relaxed);
        self.counts.committed_rows.fetch_add(batches.iter().map(|batch| batch.num_rows() as u64).sum(), Relaxed);
        self.readers.ask(Job::Merge(table.clone()));
        Ok(())
    }
}

/// Puts the table's merged fragment in the place of those it was made from, if they are all still there.
fn take_merged(table: &Table, parts: &mut Vec<FragmentPart>, staged: &mut Staged) {
    let Some(merged) = table.merged.lock().take() else { return };
    if merged.replaces.iter().all(|id| parts.iter().any(|part| part.id == *id)) {
        parts.retain(|part| !merged.replaces.contains(&part.id));
        parts.insert(0, merged.part);
        staged.append(merged.staged);
    }
}
