//! What a worker wraps around each plan that it is sent.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Count, Label, Metric, MetricValue, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{BroadcastExec, TaskMetrics};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::refusal;
use super::wrapper::{Batches, Watch, Wrapper};
use crate::scan::{ScanStats, Scans};
use crate::{Error, ErrorKind, Stop, guard};

const REPORT: &str = "needle_report";
/// The key under which a task that scanned too much gives its [`ScanStats`].
pub(super) const SCANNED: &str = "stats";

/// What a task has done. It travels as the label of a metric.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub scans: ScanStats,
    /// From the plan's arrival to its last rows.
    pub wall_micros: u64,
}

impl Report {
    pub fn among(metrics: &TaskMetrics) -> Option<Report> {
        let mut labels = metrics.pre_order_plan_metrics.iter().flat_map(MetricsSet::iter).flat_map(|it| it.labels());
        serde_json::from_str(labels.find(|label| label.name() == REPORT)?.value()).ok()
    }
}

struct Task {
    scans: Scans,
    arrived: Instant,
    wall_micros: AtomicU64,
}

/// Makes a task's plan end at `stop`, send its failures as refusals, and report on `scans`.
pub(super) fn prepare(plan: Arc<dyn ExecutionPlan>, scans: &Scans, stop: &Stop) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |input: &Arc<dyn ExecutionPlan>| -> Result<Arc<dyn ExecutionPlan>> {
        let task = Task { scans: scans.clone(), arrived: Instant::now(), wall_micros: AtomicU64::new(0) };
        Ok(Arc::new(Wrapper { input: guard::interruptible(input.clone(), stop)?, watch: Arc::new(task) }))
    };
    // The transport replaces either of these if it is the top node, to suit the stage that reads it.
    if plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>() {
        let input = wrap(plan.children()[0])?;
        return plan.with_new_children(vec![input]);
    }
    wrap(&plan)
}

impl Task {
    /// The report would come too late for the body of a 413, so that carries the figures itself.
    fn explained(&self, error: Error) -> Error {
        match error.kind == ErrorKind::ScannedTooMuch && !error.details.contains_key(SCANNED) {
            true => error.with(SCANNED, self.scans.stats()),
            false => error,
        }
    }
}

impl Watch for Task {
    fn name(&self) -> &'static str {
        "TaskExec"
    }

    fn watch(self: Arc<Self>, batches: Batches) -> Batches {
        // The transport would take a panic for the end of the rows.
        let mut batches = AssertUnwindSafe(batches).catch_unwind();
        let watched = futures::stream::poll_fn(move |context| {
            let next = std::task::ready!(batches.poll_next_unpin(context));
            self.wall_micros.fetch_max(self.arrived.elapsed().as_micros() as u64, Relaxed);
            let next = next.map(|batch| batch.unwrap_or_else(|_| Err(Error::internal("a task panicked").into())));
            next.map(|batch| batch.map_err(|error| refusal::to_send(self.explained(error.into())))).into()
        });
        watched.boxed()
    }

    fn metrics(&self) -> MetricsSet {
        let report = Report { scans: self.scans.stats(), wall_micros: self.wall_micros.load(Relaxed) };
        let label = Label::new(REPORT, serde_json::json!(report).to_string());
        let value = MetricValue::Count { name: REPORT.into(), count: Count::new() };
        let mut metrics = MetricsSet::new();
        metrics.push(Arc::new(Metric::new_with_labels(value, None, vec![label])));
        metrics
    }
}
