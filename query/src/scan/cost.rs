//! What a plan is expected to read, from manifests and the key index alone.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::filter::overlap;
use super::job::Job;
use super::summary::known_totals;
use super::{ScanExec, keyed};

/// About how fast one core decodes stored bytes, and looks up one column of a row.
const BYTES_PER_SECOND: f64 = 250e6;
const SECONDS_PER_KEYED_VALUE: f64 = 6e-6;
/// The rows of the two pages of times at the ends of a window.
const EDGE_ROWS: u64 = 4096;

/// An estimate of a query's work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// The stored size of the columns and rows to read.
    pub estimated_bytes_scanned: u64,
    /// Those rows.
    pub estimated_rows_processed: u64,
    /// How long reading them takes one core. What the query does with them is not counted.
    pub estimated_runtime_seconds: f64,
    /// The files of the tables' snapshots.
    pub files_considered: u64,
    /// Those that neither the manifests nor the key index rule out or answer for.
    pub files_to_scan: u64,
    /// What makes the query costlier than it may seem.
    pub warnings: Vec<String>,
    /// Whether the rows are counted, with no guess at how many are in a window, pass a filter or precede a limit.
    pub exact: bool,
    /// The bytes, in a word.
    pub complexity_class: Complexity,
}

/// How much a query reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Complexity {
    /// Under 100 MiB.
    #[default]
    Small,
    /// Under 10 GiB.
    Medium,
    /// Under 1 TiB.
    Large,
    /// More.
    Huge,
}

impl Complexity {
    /// Its name in the API.
    pub fn as_str(self) -> &'static str {
        match self {
            Complexity::Small => "small",
            Complexity::Medium => "medium",
            Complexity::Large => "large",
            Complexity::Huge => "huge",
        }
    }

    fn of(bytes: u64) -> Self {
        let classes = [(100 << 20, Complexity::Small), (10 << 30, Complexity::Medium), (1 << 40, Complexity::Large)];
        classes.into_iter().find(|(bound, _)| bytes < *bound).map_or(Complexity::Huge, |(_, class)| class)
    }
}

impl Default for Cost {
    /// The cost of reading nothing.
    fn default() -> Self {
        Cost {
            estimated_bytes_scanned: 0,
            estimated_rows_processed: 0,
            estimated_runtime_seconds: 0.0,
            files_considered: 0,
            files_to_scan: 0,
            warnings: Vec::new(),
            exact: true,
            complexity_class: Complexity::Small,
        }
    }
}

/// The cost of all the scans in a plan.
pub fn cost(plan: &Arc<dyn ExecutionPlan>) -> Cost {
    let (mut total, mut nodes) = (Cost::default(), vec![plan]);
    while let Some(node) = nodes.pop() {
        nodes.extend(node.children());
        let Some(cost) = node.downcast_ref::<ScanExec>().map(ScanExec::cost) else { continue };
        total.estimated_bytes_scanned += cost.estimated_bytes_scanned;
        total.estimated_rows_processed += cost.estimated_rows_processed;
        total.estimated_runtime_seconds += cost.estimated_runtime_seconds;
        total.files_considered += cost.files_considered;
        total.files_to_scan += cost.files_to_scan;
        total.warnings.extend_from_slice(&cost.warnings);
        total.exact &= cost.exact;
    }
    Cost { complexity_class: Complexity::of(total.estimated_bytes_scanned), ..total }
}

pub(super) async fn estimate(job: &Job) -> Result<Cost> {
    let mut cost = Cost { files_considered: job.table.view().file_count(), ..Cost::default() };
    match &job.lookup {
        Some(lookup) => {
            // A row costs a page of each column, and a page is stored in about 4 KiB.
            let bytes = lookup.rows * job.all_columns().len() as u64 * (4 << 10);
            cost.estimated_bytes_scanned = bytes.min(keyed::MOST_BYTES);
            cost.estimated_rows_processed = lookup.rows;
            cost.estimated_runtime_seconds = lookup_seconds(job);
            cost.files_to_scan = lookup.files;
            cost.exact = !job.filter.has_window();
        }
        None => estimate_scan(job, &mut cost).await?,
    }
    Ok(Cost { complexity_class: Complexity::of(cost.estimated_bytes_scanned), ..cost })
}

/// The time of the job's lookup, or 0 if it has none. Finding a row costs about as much as one of its columns.
pub(super) fn lookup_seconds(job: &Job) -> f64 {
    let rows = job.lookup.as_ref().map_or(0, |lookup| lookup.rows);
    rows as f64 * (job.all_columns().len() + 1) as f64 * SECONDS_PER_KEYED_VALUE
}

async fn estimate_scan(job: &Job, cost: &mut Cost) -> Result<()> {
    let (filter, ids, columns) = (&job.filter, &job.table.ids, job.all_columns());
    let (mut rows, mut bytes) = (0.0, 0.0);
    for file in job.files().await?.iter().map(|file| &file.data) {
        let known_at = |times| known_totals(job, file.rows(), times, |column| file.bounds(ids[column])).is_some();
        if known_at(&file.times) {
            continue;
        }
        let mut share = length(&overlap(&filter.window, &file.times)) / length(&file.times);
        if filter.is_window() && job.columns.is_empty() {
            share = if filter.covers(&file.times) { 0.0 } else { (EDGE_ROWS as f64 / file.rows() as f64).min(1.0) };
        }
        rows += share * file.rows() as f64;
        bytes += share * columns.iter().map(|column| file.column_bytes(ids[*column])).sum::<u64>() as f64;
        cost.files_to_scan += 1;
        cost.exact &= filter.covers(&file.times) && filter.tests.is_empty() && job.table.slice().is_none();
    }
    for batch in job.wal().filter(|_| !(columns.is_empty() && filter.is_window())) {
        rows += batch.num_rows() as f64;
        bytes += job.wal_bytes(batch) as f64;
    }
    if let Some(limit) = job.spec.shape.limit.map(|limit| limit as f64).filter(|limit| *limit < rows) {
        cost.exact = false;
        if filter.is_window() {
            (rows, bytes) = (limit, bytes * limit / rows);
        }
    }
    (cost.estimated_rows_processed, cost.estimated_bytes_scanned) = (rows.ceil() as u64, bytes.ceil() as u64);
    cost.estimated_runtime_seconds = bytes / BYTES_PER_SECOND;
    if !filter.has_window() && Complexity::of(cost.estimated_bytes_scanned) > Complexity::Small {
        let (table, time) = (&job.table.view().config().index_id, job.table.schema.field(job.time).name());
        cost.warnings.push(format!("all of {table} may be read; a bound on {time} would narrow it"));
    }
    Ok(())
}

fn length(times: &RangeInclusive<i64>) -> f64 {
    times.end().abs_diff(*times.start()) as f64 + 1.0
}
