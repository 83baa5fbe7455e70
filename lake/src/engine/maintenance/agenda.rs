//! Which tables need looking at. Every commit marks its table in the catalog, and a compactor notes when to look next,
//! so an idle table costs a sweep nothing.

use needle::Result;
use uuid::Uuid;

use crate::engine::catalog::{Catalog, Statement, TableRow};
use crate::engine::{Options, millis};

/// A time that never comes.
pub(super) const NEVER: i64 = i64::MAX;
/// A table's folder is listed at most once in this many sweeps, however short the retention of snapshots.
const LISTING_GAP: i64 = 12;
/// A changed table is searched for orphans after this many such periods: a day, by default.
const PERIODS_BETWEEN_SEARCHES: i64 = 24;

impl Options {
    /// When the files that are unnamed at `now_ms` will be old enough to collect.
    pub(super) fn orphans_ripe(&self, now_ms: i64) -> i64 {
        now_ms.saturating_add(millis(self.snapshot_retention).max(self.sweeps(LISTING_GAP)))
    }

    /// When to search a table that changes at `now_ms`.
    pub(super) fn routine_search(&self, now_ms: i64) -> i64 {
        now_ms.saturating_add(self.orphans_ripe(0).saturating_mul(PERIODS_BETWEEN_SEARCHES))
    }
}

/// What a commit adds to its transaction.
pub(in crate::engine) fn changed(row: &TableRow, options: &Options, now_ms: i64) -> Statement {
    let mark = "INSERT INTO needle_upkeep VALUES ($1, $2, 0, $3) ON CONFLICT (table_uuid) DO UPDATE \
                SET metadata_location = excluded.metadata_location, due_ms = 0, orphans_ms = CASE \
                WHEN needle_upkeep.orphans_ms < excluded.orphans_ms THEN needle_upkeep.orphans_ms \
                ELSE excluded.orphans_ms END";
    Statement::new(mark).bind(row.uuid).bind(&row.metadata_location).bind(options.routine_search(now_ms))
}

/// Has a table searched for orphans no later than `at_ms`.
pub(super) fn search_by(table: Uuid, at_ms: i64) -> Statement {
    let hasten = "UPDATE needle_upkeep SET orphans_ms = $2, due_ms = 0 WHERE table_uuid = $1 AND orphans_ms > $2";
    Statement::new(hasten).bind(table).bind(at_ms)
}

impl Catalog {
    /// The tables to look at, each with the time of its next search for orphans.
    pub(super) fn due_tables(&self, now_ms: i64) -> Result<Vec<(Uuid, i64)>> {
        let due = Statement::new("SELECT table_uuid, orphans_ms FROM needle_upkeep WHERE due_ms <= $1").bind(now_ms);
        let due = self.select::<(String, i64)>(due)?;
        Ok(due.into_iter().filter_map(|(uuid, orphans_ms)| Some((uuid.parse().ok()?, orphans_ms))).collect())
    }

    /// Makes the tables with old snapshots due, since they may have been put to rest under a longer retention.
    pub(super) fn wake_unexpired(&self) -> Result<()> {
        let wake = "UPDATE needle_upkeep SET due_ms = 0 WHERE table_uuid IN \
                    (SELECT table_uuid FROM needle_garbage WHERE needed_by_sequence IS NOT NULL)";
        self.change(Statement::new(wake)).map(drop)
    }

    /// Leaves a table alone until `until_ms` or its search for orphans, unless it has moved on from `row`.
    pub(super) fn rest(&self, row: &TableRow, until_ms: i64) -> Result<()> {
        let rest = "UPDATE needle_upkeep SET due_ms = CASE WHEN orphans_ms < $3 THEN orphans_ms ELSE $3 END \
                    WHERE table_uuid = $1 AND metadata_location = $2";
        self.change(Statement::new(rest).bind(row.uuid).bind(&row.metadata_location).bind(until_ms)).map(drop)
    }

    /// Leaves a table that fails alone until `until_ms`, or its next commit.
    pub(super) fn put_off(&self, table: Uuid, until_ms: i64) -> Result<()> {
        let put_off = Statement::new("UPDATE needle_upkeep SET due_ms = $2 WHERE table_uuid = $1");
        self.change(put_off.bind(table).bind(until_ms)).map(drop)
    }

    /// Sets the next search for orphans: `if_idle_ms` if the table is still at `row`, else `if_changed_ms`.
    pub(super) fn searched(&self, row: &TableRow, if_idle_ms: i64, if_changed_ms: i64) -> Result<()> {
        let next = "UPDATE needle_upkeep SET orphans_ms = CASE WHEN metadata_location = $2 THEN $3 ELSE $4 END \
                    WHERE table_uuid = $1";
        let next = Statement::new(next).bind(row.uuid).bind(&row.metadata_location);
        self.change(next.bind(if_idle_ms).bind(if_changed_ms)).map(drop)
    }

    pub(super) fn strike_off(&self, table: Uuid) -> Result<()> {
        self.change(Statement::new("DELETE FROM needle_upkeep WHERE table_uuid = $1").bind(table)).map(drop)
    }
}
