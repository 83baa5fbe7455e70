//! Reading a lake table for SQL: a snapshot's files and the uncommitted rows, each row once.
//!
//! ```text
//! plan: lean | optimize -> LakeTable -> ScanExec -> keyed | ordered | unordered -> summarize
//!                                                            \_ read: files, row groups, pages _/
//! ```
//!
//! A scan applies its filters exactly, so it can stop at a limit, stream in time order and aggregate by itself.
//! Statistics only ever rule rows out, or answer for rows that are known to pass.

mod contenders;
mod cost;
mod distinct;
mod exec;
mod files;
mod filter;
mod footer;
mod group;
mod job;
mod joined;
mod keyed;
mod leaders;
mod lean;
mod meter;
mod ordered;
mod prune;
mod pushdown;
mod read;
mod sieve;
mod spec;
mod summarize;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod texts;
mod unordered;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use lake::engine::View;

pub use self::cost::{Complexity, Cost, cost};
pub use self::exec::ScanExec;
pub(crate) use self::job::compact;
pub use self::meter::{ScanDetail, ScanStats, ServedBy, TooManyRows};
pub(crate) use self::sieve::Sieve;
pub use self::spec::{Measure, Order, Output, Part, ScanSpec, Shape, Slice, Top};
pub use self::table::{FewestPartitions, LakeTable, sql_schema, table_of};

/// How a process scans.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    /// Whether `=` and `IN` on a key field use the key index. Answers are the same either way.
    pub key_index: bool,
    /// How much to keep in memory of footers, page indexes, lists of files and files' distinct values.
    pub metadata_cache_bytes: u64,
}

impl Default for ScanOptions {
    fn default() -> Self {
        ScanOptions { key_index: true, metadata_cache_bytes: 256 << 20 }
    }
}

/// What all of a process's scans share. Its caches are keyed by things that never change, so none is ever stale.
#[derive(Clone)]
pub struct Scanner {
    key_index: bool,
    /// Keys with more rows than this are scanned for, in the files that the index names.
    most_keyed_rows: u64,
    /// A reader passes its groups on, for the final aggregate to merge or spill, once they take more than this.
    most_group_bytes: usize,
    files: Arc<files::FileLists>,
    footers: Arc<footer::Footers>,
    values: Arc<distinct::FileValues>,
}

impl Scanner {
    /// A scanner with empty caches.
    pub fn new(options: ScanOptions) -> Self {
        let (for_lists, for_values) = (options.metadata_cache_bytes / 4, options.metadata_cache_bytes / 8);
        Scanner {
            key_index: options.key_index,
            most_keyed_rows: 100_000,
            most_group_bytes: 512 << 20,
            files: Arc::new(files::FileLists::new(for_lists)),
            footers: Arc::new(footer::Footers::new(options.metadata_cache_bytes - for_lists - for_values)),
            values: Arc::new(distinct::FileValues::new(for_values)),
        }
    }

    /// Empties the caches, whose statistics may hold values that have been deleted.
    pub fn clear(&self) {
        self.files.clear();
        self.footers.clear();
        self.values.clear();
    }

    /// Begins a query, which fails with [`TooManyRows`] once its scans have read more than `max_rows_scanned`.
    pub fn begin(&self, max_rows_scanned: Option<u64>) -> Scans {
        Scans { scanner: self.clone(), meter: Arc::new(meter::Meter::new(max_rows_scanned)) }
    }
}

/// The scans of one query.
#[derive(Clone)]
pub struct Scans {
    scanner: Scanner,
    meter: Arc<meter::Meter>,
}

impl Scans {
    /// The rows of `view`, or a slice of them, as a table. It reads nothing.
    pub fn table(&self, view: impl Into<Arc<View>>, slice: Option<Slice>) -> Arc<LakeTable> {
        Arc::new(LakeTable::new(self.clone(), view.into(), slice))
    }

    /// What the scans have done so far.
    pub fn stats(&self) -> ScanStats {
        self.meter.stats()
    }

    /// Adds what another process has done for this query.
    pub fn add_remote(&self, stats: &ScanStats) {
        self.meter.add_remote(stats);
    }
}

/// Sets the options of DataFusion that suit these scans.
pub fn configure(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let ConfigOptions { optimizer, execution, .. } = builder.config().get_or_insert_default().options_mut();
    // A scan has as many partitions as its size is worth, and more would only add hops between threads.
    optimizer.enable_round_robin_repartition = false;
    execution.use_row_number_estimates_to_optimize_partitioning = true;
    // `joined` and `leaders` do this work. DataFusion's filters also drop the nulls that `NOT IN` must see.
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    builder
}

/// Runs the session's optimizer, then hands orders and aggregates to the scans that can do them.
pub fn optimize(state: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan> {
    pushdown::apply(crate::mend::optimized(state.optimize(plan)?)?)
}

/// The physical form of a plan that has not been optimized.
pub async fn plan(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    match lean::plan(state, plan).await? {
        Some(scan) => Ok(Arc::new(scan)),
        None => joined::apply(state.query_planner().create_physical_plan(&optimize(state, plan)?, state).await?),
    }
}

/// Whether a plan is so little work that it is not worth a hop to another thread.
pub fn is_quick(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.downcast_ref::<ScanExec>().is_some_and(|scan| scan.cost().estimated_runtime_seconds < 0.002)
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Runs `work`, which may wait for a store, off the runtime's threads. It is cancelled if the future is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&needle::Control) -> needle::Result<T> + Send + 'static,
) -> needle::Result<T> {
    let control = needle::Control::default();
    let _cancel_on_drop = control.cancel.clone().drop_guard();
    match tokio::task::spawn_blocking(move || work(&control)).await {
        Ok(outcome) => outcome,
        Err(error) => {
            error.try_into_panic().map_or(Err(needle::Error::Stopped), |panic| std::panic::resume_unwind(panic))
        }
    }
}
