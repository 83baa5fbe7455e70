//! The catalog's list of the WALs that may hold uncommitted rows, and the barriers that wait for them.
//!
//! A WAL is listed before it takes a write, and until it closes with none left. A barrier has a row for each WAL that
//! is listed when it is raised, which that WAL deletes after committing the table. No clock has a part in it.
//!
//! A retired WAL holds up no barrier, so its rows may be ones that have been deleted since. It commits nothing, and
//! keeps its files, until an operator decides.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use needle::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use super::catalog::{Catalog, Lease, Statement, parse_uuid};
use super::{Drain, Lake, Shared, claim};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// A segment that takes writes cannot be deleted, so under a steady trickle it would keep deleted rows for long.
const SEAL_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Where this process's WAL stands.
#[derive(Default)]
pub(super) struct Standing {
    /// Held while the catalog is told of it.
    reporting: Mutex<()>,
    closed: AtomicBool,
    retired: AtomicBool,
}

impl Standing {
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    /// Why it takes no more writes, if so.
    pub fn refusal(&self) -> Option<&'static str> {
        let retired = self.is_retired().then_some("this server's write-ahead log is retired; write to another");
        retired.or(self.closed.load(Relaxed).then_some("the server is shutting down; try again shortly"))
    }
}

/// Raises the barrier `id`: each WAL that is listed now must commit the rows that it has for `table`.
pub(super) fn barrier(id: &str, table: Uuid) -> Statement {
    const RAISE: &str = "INSERT INTO needle_barriers SELECT $1, wal_id, $2 FROM needle_wals WHERE retired_ms IS NULL";
    Statement::new(RAISE).bind(id).bind(table)
}

impl Catalog {
    /// Whether all rows that were acknowledged before the barrier `id` was raised are committed, or given up.
    pub fn barrier_passed(&self, id: &str) -> Result<bool> {
        const WAITING: &str = "SELECT wal_id FROM needle_barriers JOIN needle_wals USING (wal_id) \
                               WHERE barrier_id = $1 AND retired_ms IS NULL LIMIT 1";
        Ok(self.select::<(String,)>(Statement::new(WAITING).bind(id))?.is_empty())
    }

    /// The WALs that may have frames, on their disks or in their mirrors. Retired ones are among them.
    pub fn listed_logs(&self) -> Result<HashSet<Uuid>> {
        self.select::<(String,)>(Statement::new("SELECT wal_id FROM needle_wals"))?
            .iter()
            .map(|(id,)| parse_uuid(id))
            .collect()
    }

    /// Lists a WAL that is not running. Version 0.1 listed none.
    pub fn list_stopped_log(&self, id: Uuid, data_dir: &Path) -> Result<()> {
        const LIST: &str = "INSERT INTO needle_wals VALUES ($1, $2, NULL, $3, $now, NULL) ON CONFLICT DO NOTHING";
        let list = Statement::new(LIST).bind(id).bind(data_dir.display().to_string());
        self.change(list.bind(Drain::Local.name())).map(drop)
    }
}

impl Lake {
    /// Refuses further writes, commits the rest, and takes the WAL off the catalog's list. For the end of a process.
    pub fn close(&self) -> Result<()> {
        let shared = &*self.shared;
        let in_order = shared.appending.lock();
        shared.standing.closed.store(true, Relaxed);
        drop(in_order);
        let flushed = self.flush();
        if shared.options.commit_every.is_none() || shared.standing.is_retired() {
            return flushed;
        }
        // This leaves in the mirror what could not be committed, and nothing else.
        shared.mirror_log(true).unwrap_or_else(|error| tracing::warn!("cannot update the WAL's mirror: {error}"));
        flushed?;
        let _reporting = shared.standing.reporting.lock();
        shared.deregister()
    }
}

impl Shared {
    /// Lists this WAL or notes that it is alive. It fails its transaction if the WAL is retired.
    pub(super) fn heartbeat(&self) -> Statement {
        const BEAT: &str = "INSERT INTO needle_wals VALUES ($1, $2, $3, $4, $now, NULL) ON CONFLICT (wal_id) \
            DO UPDATE SET data_dir = excluded.data_dir, mirror = excluded.mirror, drain = excluded.drain, \
                seen_ms = excluded.seen_ms \
            WHERE needle_wals.retired_ms IS NULL";
        let options = &self.options;
        let beat = Statement::new(BEAT).bind(self.wal.id()).bind(options.data_dir.display().to_string());
        beat.bind(options.mirror.as_ref().map(ToString::to_string)).bind(options.drain.name()).required()
    }

    pub(super) fn is_listed(&self) -> Result<bool> {
        Ok(self.catalog.listed_logs()?.contains(&self.wal.id()))
    }

    /// Settles this WAL's place on the list, once it has been replayed.
    pub(super) fn register(&self) -> Result<()> {
        let (id, has_rows) = (self.wal.id(), self.wal.held_bytes() > 0);
        if !has_rows {
            // With nothing to commit, it is past every barrier, and has no rows that a retirement could concern.
            self.deregister()?;
        }
        if (has_rows || self.options.commit_every.is_some()) && self.catalog.change(self.heartbeat())? == 0 {
            return Err(self.retired_error(id));
        }
        Ok(())
    }

    /// Unlists a WAL that has no rows. Tables may then forget how far they have it, so its mirror must have none either.
    fn deregister(&self) -> Result<()> {
        if let Err(error) = self.mirror_log(false) {
            tracing::warn!("the write-ahead log stays listed, since its mirror cannot be emptied: {error}");
            return Ok(());
        }
        let delete = |from| Statement::new(format!("DELETE FROM {from} WHERE wal_id = $1")).bind(self.wal.id());
        // A claimant may still have its frames in memory.
        let fence_out = Lease::revoke(&claim::lease_name(self.wal.id()));
        self.catalog.transact(vec![fence_out, delete("needle_wals"), delete("needle_barriers")]).map(drop)
    }

    fn retired_error(&self, id: Uuid) -> Error {
        Error::Settings(format!(
            "the write-ahead log {id} was retired, and delete tasks have not waited for its uncommitted rows; \
             to keep them, run `needle retire-wal --undo {id}`, start again and resubmit those tasks; \
             to give them up, move {} away",
            self.wal_folder().display()
        ))
    }

    /// Has this process look for new barriers now.
    pub(super) fn wake_registry(&self) {
        self.schedule.nudge();
    }

    /// The work of the thread that answers barriers.
    pub(super) fn report_until_stopped(&self) {
        let (mut pause, mut beaten, mut failing) = (POLL_EVERY, Instant::now(), false);
        let mut sealed = Instant::now();
        while self.schedule.sleep_unless_nudged(pause) {
            if sealed.elapsed() > SEAL_EVERY {
                sealed = Instant::now();
                self.wal.seal().unwrap_or_else(|error| tracing::warn!("cannot seal the write-ahead log: {error}"));
                self.trim_log();
            }
            let beat = beaten.elapsed() > self.options.lease / 3;
            let outcome = self.report(beat);
            if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
                tracing::warn!("cannot commit for delete tasks; will try again: {error}");
            }
            failing = outcome.is_err();
            pause = if failing { RETRY_AFTER } else { POLL_EVERY };
            if beat && !failing {
                beaten = Instant::now();
            }
        }
    }

    /// Answers the barriers that wait for this WAL, after a heartbeat if `beat`.
    pub(super) fn report(&self, beat: bool) -> Result<()> {
        const OWED: &str = "SELECT retired_ms, barrier_id, table_uuid FROM needle_wals \
                            LEFT JOIN needle_barriers USING (wal_id) WHERE wal_id = $1";
        let _reporting = self.standing.reporting.lock();
        if self.standing.refusal().is_some() {
            return Ok(());
        }
        let rows: Vec<(Option<i64>, Option<String>, Option<String>)> =
            self.catalog.select(Statement::new(OWED).bind(self.wal.id()))?;
        if rows.iter().any(|(retired_ms, ..)| retired_ms.is_some()) {
            self.withdraw();
            return Ok(());
        }
        if beat || rows.is_empty() {
            self.catalog.change(self.heartbeat())?;
        }
        let mut owed = HashMap::<_, Vec<_>>::new();
        for (id, table) in rows.into_iter().filter_map(|(_, id, table)| id.zip(table)) {
            owed.entry(parse_uuid(&table)?).or_default().push(id);
        }
        self.for_each(owed.into_iter().collect(), |(table, ids)| self.pass(*table, ids))
    }

    fn pass(&self, table: Uuid, barriers: &[String]) -> Result<()> {
        if let Some(table) = self.open_by_uuid(table) {
            self.drain(&table)?;
            self.trim_log();
        }
        let delete =
            Statement::new("DELETE FROM needle_barriers WHERE wal_id = $1 AND barrier_id = $2").bind(self.wal.id());
        self.catalog.transact(barriers.iter().map(|id| delete.clone().bind(id)).collect()).map(drop)
    }

    /// Stops taking, showing and committing rows. Their holds are not released, so they stay in the log.
    fn withdraw(&self) {
        tracing::error!("{}", self.retired_error(self.wal.id()));
        let _in_order = self.appending.lock();
        self.standing.retired.store(true, Relaxed);
        self.open_tables().iter().for_each(|table| table.state.lock().buffer = Default::default());
    }
}
