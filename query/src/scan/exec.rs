//! The leaf of every plan that reads a lake table.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SendableRecordBatchStream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::job::{BATCH_ROWS, Job, Pace};
use super::joined::Joined;
use super::summarize::{Batches, summarize};
use super::unordered::Found;
use super::{Cost, LakeTable, Output, Part, ScanSpec, ServedBy, ordered, unordered};

/// The share of rows that a filter is guessed to pass. It decides which side of a join is held in memory.
const SELECTIVITY: f64 = 0.2;

/// A scan of a lake table. It can be run again.
#[derive(Clone)]
pub struct ScanExec {
    job: Arc<Job>,
    cost: Cost,
    joined: Option<Arc<Joined>>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub(super) fn new(job: Job, cost: Cost) -> Self {
        let (shape, mut known) = (&job.spec.shape, EquivalenceProperties::new(job.schema.clone()));
        if let Some(order) = shape.order
            && let Some(time) = shape.output.inputs().iter().position(|column| *column == job.time)
        {
            let options = SortOptions { descending: order.descending, nulls_first: order.nulls_first };
            let time = Arc::new(Column::new(job.schema.field(time).name(), time));
            known.add_ordering([PhysicalSortExpr::new(time, options)]);
        }
        let partitioning = Partitioning::UnknownPartitioning(shape.partitions);
        let properties = PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        ScanExec { job: Arc::new(job), cost, joined: None, properties }
    }

    /// What it does.
    pub fn spec(&self) -> &ScanSpec {
        &self.job.spec
    }

    /// What it reads.
    pub fn table(&self) -> &LakeTable {
        &self.job.table
    }

    /// What it was expected to read when it was planned.
    pub fn cost(&self) -> &Cost {
        &self.cost
    }

    /// Whether the key index is to give its rows.
    pub fn uses_key_index(&self) -> bool {
        self.job.lookup.is_some()
    }

    /// The same scan of a part of the table.
    pub fn with_part(&self, part: Part) -> ScanExec {
        ScanExec { job: Arc::new(self.job.with_part(part)), ..self.clone() }
    }

    pub(super) fn with_join(&self, joined: Joined) -> ScanExec {
        ScanExec { joined: Some(Arc::new(joined)), ..self.clone() }
    }

    /// The job as a join has narrowed it, unless that leaves this partition nothing to do.
    async fn job_for(&self, partition: usize) -> Result<Option<Arc<Job>>> {
        let Some(joined) = &self.joined else { return Ok(Some(self.job.clone())) };
        let narrowed = joined.narrow(&self.job, self.cost.estimated_runtime_seconds).await?;
        Ok(narrowed.filter(|job| partition < job.spec.shape.partitions))
    }
}

/// A partition's output, found in the quickest way that the job allows.
async fn output(scan: ScanExec, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let Some(job) = scan.job_for(partition).await? else { return Ok(stream::empty().boxed()) };
    let looked_up = match &job.lookup {
        Some(lookup) => lookup.rows(&job).await?,
        None => None,
    };
    if let Output::Summary { measures, .. } = &job.spec.shape.output {
        return summarize(&job, measures, looked_up, context.memory_pool()).await;
    }
    if looked_up.is_none() {
        job.meter().scanned(ServedBy::Scan, 0)?;
    }
    let rows = match (looked_up, job.spec.shape.order) {
        (Some(rows), _) => stream::iter([Ok(rows)]).boxed(),
        (None, Some(order)) => {
            let memory = MemoryConsumer::new("ScanExec in time order").register(context.memory_pool());
            ordered::scan(job.clone(), order, context.session_config().target_partitions(), memory)
        }
        (None, None) => {
            let found = unordered::scan(job.clone(), unordered::pieces(&job, partition).await?.into_iter());
            let rows =
                |found| if let Found::Rows(rows) = found { rows } else { unreachable!("only a summary has totals") };
            found.map_ok(rows).boxed()
        }
    };
    Ok(rows.map(move |rows| job.project(rows?)).boxed())
}

/// Gives a partition's output in batches of the usual size, up to its limit.
struct Run {
    output: Batches,
    /// What has been made and not yet given.
    rest: Option<RecordBatch>,
    /// How many more rows may be given.
    room: usize,
    pace: Pace,
}

impl Run {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.room > 0 {
            self.pace.tick().await;
            if let Some(rest) = self.rest.take().filter(|rest| rest.num_rows() > 0) {
                let rows = rest.num_rows().min(self.room).min(BATCH_ROWS);
                (self.rest, self.room) = (Some(rest.slice(rows, rest.num_rows() - rows)), self.room - rows);
                return Ok(Some((rest.slice(0, rows), self)));
            }
            let Some(made) = self.output.try_next().await? else { break };
            self.rest = Some(made);
        }
        Ok(None)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let output = stream::once(output(self.clone(), partition, context)).try_flatten().boxed();
        let run = Run { output, rest: None, room: self.spec().shape.limit.unwrap_or(usize::MAX), pace: Pace::new() };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::try_unfold(run, Run::next))))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.job.schema);
        let (shape, read) = (&self.job.spec.shape, self.cost.estimated_rows_processed as usize);
        let rows = match shape.output {
            // Groups have been merged already, so the aggregate above gains nothing from more threads.
            Output::Summary { .. } => read.min(BATCH_ROWS),
            Output::Columns(_) if self.job.filter.is_window() || self.uses_key_index() => read,
            Output::Columns(_) => (read as f64 * SELECTIVITY).ceil() as usize,
        };
        statistics.num_rows = Precision::Inexact(rows / partition.map_or(1, |_| shape.partitions));
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (ScanSpec { filters, shape }, table) = (self.spec(), self.table());
        let access = if self.uses_key_index() { "key_index" } else { "scan" };
        let output = if matches!(shape.output, Output::Columns(_)) { "columns" } else { "aggregates" };
        let threads = shape.partitions * shape.readers;
        let (index, names) = (&table.view().config().index_id, shape.names.join(", "));
        write!(f, "ScanExec: table={index}, by={access}, threads={threads}, {output}=[{names}]")?;
        if !filters.is_empty() {
            write!(f, ", filters=[{}]", Vec::from_iter(filters.iter().map(ToString::to_string)).join(", "))?;
        }
        if let Some(order) = shape.order {
            write!(f, ", order={}", if order.descending { "newest" } else { "oldest" })?;
        }
        if let Some(top) = shape.top {
            write!(f, ", top={}", top.count)?;
        }
        if let Some(joined) = &self.joined {
            write!(f, ", joined_on={}", joined.column)?;
        }
        if let Some(slice) = table.slice() {
            write!(f, ", shard={}/{}", slice.index, slice.count)?;
        }
        if shape.part != Part::All {
            write!(f, ", part={:?}", shape.part)?;
        }
        shape.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
