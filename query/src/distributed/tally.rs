//! What a coordinator hears of its workers while a query runs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use datafusion::error::DataFusionError;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};
use datafusion_distributed::TaskMetrics;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::task::{Report, SCANNED};
use super::wrapper::{Batches, Watch};
use crate::scan::{Scans, TooManyRows};
use crate::{Error, Stop};

pub(super) struct Tally {
    scans: Scans,
    stop: Stop,
    max_rows_scanned: u64,
    spilled_bytes: Count,
    times: Mutex<Times>,
    /// The first failure of a worker to take or keep its plan.
    failure: OnceLock<Error>,
    failed: CancellationToken,
}

#[derive(Default)]
struct Times {
    /// Each worker's longest task, in microseconds.
    walls: BTreeMap<Url, u64>,
    last_arrival: Option<Instant>,
    ended: Option<Instant>,
}

impl Tally {
    /// What the workers scan is added to `scans`.
    pub fn new(scans: Scans, stop: Stop, max_rows_scanned: u64) -> Arc<Self> {
        let (spilled_bytes, times, failure, failed) = Default::default();
        Arc::new(Tally { scans, stop, max_rows_scanned, spilled_bytes, times, failure, failed })
    }

    pub fn add_worker(&self, worker: &Url) {
        self.times.lock().walls.entry(worker.clone()).or_default();
    }

    pub fn add_task(&self, worker: &Url, metrics: &TaskMetrics) {
        let Some(report) = Report::among(metrics) else { return };
        self.scans.add_remote(&report.scans);
        self.spilled_bytes.add(metrics.pre_order_plan_metrics.iter().filter_map(MetricsSet::spilled_bytes).sum());
        let mut times = self.times.lock();
        let wall = times.walls.entry(worker.clone()).or_default();
        *wall = report.wall_micros.max(*wall);
    }

    pub fn rows_arrived(&self) {
        self.times.lock().last_arrival = Some(Instant::now());
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.failed.cancel();
    }

    /// `stats.phases.distributed`.
    pub fn phase(&self, mode: &str) -> Value {
        let Times { walls, last_arrival, ended } = &*self.times.lock();
        let merge = last_arrival.map(|arrival| ended.unwrap_or_else(Instant::now).duration_since(arrival));
        json!({
            "mode": mode,
            "peers": walls.len(),
            "shard_wall_micros": Vec::from_iter(walls.values()),
            "merge_micros": merge.unwrap_or_default().as_micros() as u64,
        })
    }

    /// What the client is told of `error`. Past the deadline workers hang up, which is no fault of theirs.
    fn explain(&self, mut error: Error) -> Error {
        if let Some(Ok(scanned)) = error.details.remove(SCANNED).map(serde_json::from_value) {
            self.scans.add_remote(&scanned);
        }
        self.stop.check().err().unwrap_or(error)
    }

    /// Why the rows so far are not the answer, if they are not. Every task has reported by the time that they end.
    fn end(&self) -> Option<Error> {
        self.times.lock().ended = Some(Instant::now());
        let (scanned, limit) = (self.scans.stats().rows_scanned, self.max_rows_scanned);
        let too_many = || DataFusionError::External(Box::new(TooManyRows { scanned, limit })).into();
        self.failure.get().map(|error| self.explain(error.clone())).or_else(|| (scanned > limit).then(too_many))
    }
}

impl Watch for Tally {
    fn name(&self) -> &'static str {
        "GatherExec"
    }

    fn watch(self: Arc<Self>, batches: Batches) -> Batches {
        let tally = self.clone();
        let batches = batches.map_err(move |error| tally.explain(error.into()).into());
        let until_failure = batches.take_until(self.failed.clone().cancelled_owned());
        let end = stream::once(async move { stream::iter(self.end().map(|error| Err(error.into()))) });
        until_failure.chain(end.flatten()).boxed()
    }

    fn metrics(&self) -> MetricsSet {
        let mut metrics = MetricsSet::new();
        metrics.push(Arc::new(Metric::new(MetricValue::SpilledBytes(self.spilled_bytes.clone()), None)));
        metrics
    }
}
