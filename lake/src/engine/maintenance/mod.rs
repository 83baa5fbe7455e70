//! What the `compact` role does at each sweep: delete tasks, the chores of tables that are due, and deleting files.
//!
//! ```text
//! compaction --+
//! retention  --+--> rows (read, filter, merge, write) --> rewrite (one commit) --> garbage, once no snapshot needs it
//! delete task -+
//! ```
//!
//! A table's rewrites run under its lease, which only spares wasted work: a rewrite commits only if every file that it
//! replaces is still in the table. `docs/maintenance.md` has the rules.

pub(super) mod agenda;
mod chores;
mod digest;
mod erasure;
mod garbage;
mod inputs;
mod orphans;
mod rewrite;
mod rows;
mod sieve;
mod tasks;
mod tenure;
mod tiers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use needle::{Error, Result};
use uuid::Uuid;

pub use self::tasks::{Claim, DeleteRequest, DeleteTask, Predicates, RowFilter, TaskState};
use self::tenure::{TableLocks, Tenure};
use super::table::Table;
use super::{Lake, Options, Shared, millis, now_ms};

/// One part of a sweep, as of a time in milliseconds.
type Duty = fn(&Shared, i64) -> Result<()>;

/// Each has this many threads of its own, so that a long one holds up no other.
pub(super) const DUTIES: [(&str, Duty, usize); 3] = [
    ("needle-tasks", Shared::run_tasks, 4),
    ("needle-compact", Shared::tend_tables, 1),
    ("needle-sweep", Shared::delete_garbage, 1),
];

/// What maintenance has done in this process.
#[derive(Default)]
pub struct Done {
    /// Commits that merged files.
    pub compactions: AtomicU64,
    /// The rows that those wrote.
    pub compacted_rows: AtomicU64,
    /// Rows that delete tasks removed.
    pub deleted_rows: AtomicU64,
    /// Rows that retention removed.
    pub expired_rows: AtomicU64,
    /// Deleted files that no commit had named.
    pub orphans: AtomicU64,
    /// Chores and tries at a task that failed, and will be repeated.
    pub failures: AtomicU64,
}

/// What the duties share.
#[derive(Default)]
pub(super) struct Maintenance {
    done: Done,
    has_swept: AtomicBool,
    digests: digest::Digests,
    /// Held with a table's [`Tenure`].
    rewriting: TableLocks,
    /// Held by the thread that goes through a table's delete tasks.
    running_tasks: TableLocks,
    erasure: erasure::Erasure,
}

impl Options {
    /// The length of `count` sweeps, in milliseconds.
    fn sweeps(&self, count: i64) -> i64 {
        millis(self.sweep_every.unwrap_or(Duration::from_secs(5))).saturating_mul(count)
    }
}

impl Lake {
    /// Runs one sweep on this thread. A part that fails does not stop the others.
    pub fn sweep(&self) -> Result<()> {
        DUTIES.map(|(_, duty, _)| duty(&self.shared, now_ms())).into_iter().collect()
    }

    /// Maintenance's counters.
    pub fn maintained(&self) -> &Done {
        &self.shared.maintenance.done
    }
}

impl Shared {
    /// The work of one duty's thread.
    pub(super) fn repeat(&self, duty: Duty, every: Duration) {
        while self.schedule.sleep(every) {
            if let Some(error) = duty(self, now_ms()).err().filter(|_| self.is_running()) {
                tracing::warn!("maintenance failed, and will be tried again: {error}");
                self.maintenance.done.failures.fetch_add(1, Relaxed);
            }
        }
    }

    fn is_running(&self) -> bool {
        self.schedule.sleep(Duration::ZERO)
    }

    /// The table at its current version, unless it has been dropped.
    fn latest_table(&self, uuid: Uuid) -> Result<Option<Arc<Table>>> {
        let Some(table) = self.table_by_uuid(uuid)? else { return Ok(None) };
        self.refresh(&table)?;
        Ok(Some(table).filter(|table| !table.is_dropped()))
    }
}

/// Turns a panic on one table into an error, so that the others go on.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let panicked = |_| Err(Error::unreadable("a table", "maintenance panicked on it"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
}
