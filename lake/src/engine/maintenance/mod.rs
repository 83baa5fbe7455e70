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
pub(super) mod level;
mod orphans;
mod rewrite;
mod rows;
mod sieve;
mod tasks;
mod tiers;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use needle::{Error, Result};
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

pub use self::tasks::{Claim, DeleteRequest, DeleteTask, Predicates, RowFilter, TaskState};
use super::catalog::Lease;
use super::table::Table;
use super::{Lake, Options, Shared, layout, millis, now_ms};

/// One part of a sweep, as of a time in milliseconds.
type Duty = fn(&Shared, i64) -> Result<()>;

/// Each has a thread, so that a long one holds up no other.
pub(super) const DUTIES: [(&str, Duty); 3] =
    [("needle-tasks", Shared::run_tasks), ("needle-compact", Shared::tend_tables), ("needle-sweep", Shared::sweep)];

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
    /// The tables that a thread of this process is working on.
    busy: Mutex<HashSet<Uuid>>,
    freed: Condvar,
    erasers: Mutex<Vec<Box<dyn Fn() + Send + Sync>>>,
}

/// The right to rewrite one table.
struct Tenure<'a> {
    shared: &'a Shared,
    table: &'a Arc<Table>,
    lease: Lease,
    // Declared after the lease, so that the next thread finds that free.
    _busy: Busy<'a>,
}

struct Busy<'a>(&'a Maintenance, Uuid);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().remove(&self.1);
        self.0.freed.notify_all();
    }
}

impl<'a> Tenure<'a> {
    /// `None` if another process has it. Another thread of this one is waited for if `patient`.
    fn take(shared: &'a Shared, table: &'a Arc<Table>, patient: bool) -> Result<Option<Self>> {
        let Maintenance { busy, freed, .. } = &shared.maintenance;
        let mut busy = busy.lock();
        freed.wait_while(&mut busy, |busy| patient && busy.contains(&table.uuid));
        if !busy.insert(table.uuid) {
            return Ok(None);
        }
        drop(busy);
        let _busy = Busy(&shared.maintenance, table.uuid);
        let lease = shared.lease(&format!("table/{}", table.uuid))?;
        Ok(lease.map(|lease| Tenure { shared, table, lease, _busy }))
    }

    /// Fails once more work would be wasted.
    fn go_on(&self) -> Result<()> {
        let wanted = self.shared.is_running() && !self.lease.is_lost() && !self.table.is_dropped();
        if wanted { Ok(()) } else { Err(Error::Stopped) }
    }

    fn done(&self) -> &Done {
        &self.shared.maintenance.done
    }
}

impl Options {
    /// The length of `count` sweeps, in milliseconds.
    fn sweeps(&self, count: i64) -> i64 {
        millis(self.sweep_every.unwrap_or(Duration::from_secs(5))).saturating_mul(count)
    }
}

impl Lake {
    /// As [`Lake::open`], but it makes no lake where there is none.
    pub fn open_existing(options: Options) -> Result<Lake> {
        match options.lake.join(layout::MARKER)?.stat()? {
            Some(_) => Lake::open(options),
            None => Err(Error::Settings(format!("there is no lake at {}; check --lake", options.lake))),
        }
    }

    /// Runs one sweep on this thread. A part that fails does not stop the others.
    pub fn sweep(&self) -> Result<()> {
        DUTIES.map(|(_, duty)| duty(&self.shared, now_ms())).into_iter().collect()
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
