//! Counting what a query's scans do, and stopping them at their limit of rows.

use std::time::Instant;

use datafusion::error::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What a query's scans have done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScanStats {
    /// Rows that were decoded from files, found by the key index or read from the WAL.
    pub rows_scanned: u64,
    /// Bytes read of data pages and of uncommitted columns.
    pub bytes_scanned: u64,
    /// The costliest way that any rows came by.
    pub served_by: ServedBy,
    /// Present if that is a scan.
    pub scan: Option<ScanDetail>,
    /// The time spent on uncommitted rows.
    #[serde(skip)]
    pub buffer_delta_micros: u64,
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServedBy {
    /// The result cache.
    Cache,
    /// Manifests and footers alone, or no table at all.
    #[default]
    Metadata,
    /// The key index.
    KeyIndex,
    /// Reading rows.
    Scan,
}

/// How much of the table a scan planned, ruled out and read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScanDetail {
    /// Files that the manifests did not rule out.
    pub files_planned: u64,
    /// Files that pages were read from.
    pub files_read: u64,
    /// Always 0: the lake writes no bloom filters.
    pub files_pruned_bloom: u64,
    /// The size of the planned files.
    pub planned_bytes: u64,
    /// Their rows.
    pub planned_rows: u64,
    /// Row groups whose statistics were looked at.
    pub row_groups_considered: u64,
    /// Row groups that pages were read from.
    pub row_groups_read: u64,
    /// Always 0.
    pub row_groups_pruned_bloom: u64,
    /// Row groups that their statistics ruled out.
    pub row_groups_pruned_stats: u64,
    /// Rows of the other row groups that the page index ruled out.
    pub rows_pruned_selection: u64,
    /// Reads of files, on a disk too.
    pub object_store_reads: u64,
    /// The bytes that they gave, footers included.
    pub fetched_bytes: u64,
    /// The size in memory of what was decoded.
    pub decoded_bytes: u64,
    /// `advertised` if rows were streamed in time order, else why not.
    pub ordering: String,
}

/// A query has read more rows than it may.
#[derive(Debug, thiserror::Error)]
#[error("the query scanned {scanned} rows, over its limit of {limit}; narrow it, or raise limits.max_rows_scanned")]
pub struct TooManyRows {
    /// How many it had read when it was stopped.
    pub scanned: u64,
    /// How many it may read.
    pub limit: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    pub rows: u64,
    pub bytes: u64,
    pub wal_nanos: u64,
    pub ordered: bool,
    pub served_by: ServedBy,
    pub detail: ScanDetail,
}

pub(super) struct Meter {
    most_rows: u64,
    counts: Mutex<Counts>,
}

impl Meter {
    pub fn new(most_rows: Option<u64>) -> Self {
        Meter { most_rows: most_rows.unwrap_or(u64::MAX), counts: Mutex::default() }
    }

    pub fn count(&self, add: impl FnOnce(&mut Counts)) {
        add(&mut self.counts.lock());
    }

    /// Counts rows that have been read, and fails if the query has now read too many.
    pub fn scanned(&self, by: ServedBy, rows: usize) -> Result<()> {
        let mut counts = self.counts.lock();
        counts.served_by = counts.served_by.max(by);
        counts.rows += rows as u64;
        match counts.rows > self.most_rows {
            true => Err(super::external(TooManyRows { scanned: counts.rows, limit: self.most_rows })),
            false => Ok(()),
        }
    }

    pub fn fetched(&self, reads: usize, bytes: u64) {
        let detail = &mut self.counts.lock().detail;
        detail.object_store_reads += reads as u64;
        detail.fetched_bytes += bytes;
    }

    /// Runs `work`, and counts its time as spent on uncommitted rows.
    pub fn on_wal<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let outcome = work();
        self.count(|counts| counts.wal_nanos += started.elapsed().as_nanos() as u64);
        outcome
    }

    pub fn stats(&self) -> ScanStats {
        let counts = self.counts.lock();
        let ordering = if counts.ordered { "advertised" } else { "not_ordered_by_time" };
        let detail = || ScanDetail { ordering: ordering.into(), ..counts.detail.clone() };
        ScanStats {
            rows_scanned: counts.rows,
            bytes_scanned: counts.bytes,
            served_by: counts.served_by,
            scan: (counts.served_by == ServedBy::Scan).then(detail),
            buffer_delta_micros: counts.wal_nanos / 1000,
        }
    }

    pub fn add_remote(&self, stats: &ScanStats) {
        let mut counts = self.counts.lock();
        counts.rows += stats.rows_scanned;
        counts.bytes += stats.bytes_scanned;
        counts.served_by = counts.served_by.max(stats.served_by);
        let Some(remote) = &stats.scan else { return };
        counts.ordered |= remote.ordering == "advertised";
        let detail = &mut counts.detail;
        detail.files_planned += remote.files_planned;
        detail.files_read += remote.files_read;
        detail.planned_bytes += remote.planned_bytes;
        detail.planned_rows += remote.planned_rows;
        detail.row_groups_considered += remote.row_groups_considered;
        detail.row_groups_read += remote.row_groups_read;
        detail.row_groups_pruned_stats += remote.row_groups_pruned_stats;
        detail.rows_pruned_selection += remote.rows_pruned_selection;
        detail.object_store_reads += remote.object_store_reads;
        detail.fetched_bytes += remote.fetched_bytes;
        detail.decoded_bytes += remote.decoded_bytes;
    }
}
