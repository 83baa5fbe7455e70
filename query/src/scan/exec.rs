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
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::job::{BATCH_ROWS, Job, Pace};
use super::summary::Summary;
use super::unordered::Found;
use super::{Cost, LakeTable, Output, Part, ScanSpec, ServedBy, ordered, unordered};

/// A scan of a lake table. It holds no state of a run, so it can be run again.
#[derive(Clone)]
pub struct ScanExec {
    job: Arc<Job>,
    cost: Cost,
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
        ScanExec { job: Arc::new(job), cost, properties }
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
}

/// Finds a partition's rows in the quickest way that the job allows.
async fn find(job: Arc<Job>, partition: usize, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<Found>>> {
    if let Some(lookup) = &job.lookup
        && let Some(rows) = lookup.rows(&job).await?
    {
        return Ok(stream::iter([Ok(Found::Rows(rows))]).boxed());
    }
    if matches!(job.spec.shape.output, Output::Columns(_)) {
        job.meter().scanned(ServedBy::Scan, 0)?;
    }
    let Some(order) = job.spec.shape.order else { return Ok(unordered::scan(job, partition)) };
    let memory = MemoryConsumer::new("ScanExec in time order").register(context.memory_pool());
    Ok(ordered::scan(job, order, context.session_config().target_partitions(), memory).map_ok(Found::Rows).boxed())
}

/// Makes a partition's output of what is found.
struct Run {
    job: Arc<Job>,
    /// Absent once it has ended.
    found: Option<BoxStream<'static, Result<Found>>>,
    summary: Option<Summary>,
    /// What is made and not yet given.
    made: RecordBatch,
    /// How many more rows may be given.
    room: usize,
    pace: Pace,
}

impl Run {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.room > 0 {
            self.pace.tick().await;
            let rows = self.made.num_rows().min(self.room).min(BATCH_ROWS);
            if rows > 0 {
                let given = self.made.slice(0, rows);
                (self.made, self.room) = (self.made.slice(rows, self.made.num_rows() - rows), self.room - rows);
                return Ok(Some((given, self)));
            }
            let Some(found) = &mut self.found else { break };
            let made = match (found.try_next().await?, &mut self.summary) {
                (Some(found), Some(summary)) => summary.add(found)?,
                (Some(Found::Rows(rows)), None) => Some(self.job.project(rows)?),
                (Some(Found::Totals(_)), None) => unreachable!("only a summary has totals"),
                (None, summary) => {
                    self.found = None;
                    summary.as_mut().map(Summary::take).transpose()?
                }
            };
            self.made = made.unwrap_or(self.made);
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
        let (job, schema) = (self.job.clone(), self.job.schema.clone());
        let summary = match &job.spec.shape.output {
            Output::Columns(_) => None,
            Output::Summary { measures, .. } => {
                let memory = MemoryConsumer::new("ScanExec groups").with_can_spill(true);
                Some(Summary::new(job.clone(), measures, memory.register(context.memory_pool()))?)
            }
        };
        let run = Run {
            found: Some(stream::once(find(job.clone(), partition, context)).try_flatten().boxed()),
            made: RecordBatch::new_empty(Arc::new(arrow::datatypes::Schema::empty())),
            room: job.spec.shape.limit.unwrap_or(usize::MAX),
            pace: Pace::new(),
            summary,
            job,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::try_unfold(run, Run::next))))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.job.schema);
        let shape = &self.job.spec.shape;
        if matches!(shape.output, Output::Columns(_)) {
            let rows = self.cost.estimated_rows_processed as usize / partition.map_or(1, |_| shape.partitions);
            statistics.num_rows = Precision::Inexact(rows);
        }
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (ScanSpec { filters, shape }, table) = (self.spec(), self.table());
        let access = if self.uses_key_index() { "key_index" } else { "scan" };
        let output = if matches!(shape.output, Output::Columns(_)) { "columns" } else { "aggregates" };
        let (index, names) = (&table.view().config().index_id, shape.names.join(", "));
        write!(f, "ScanExec: table={index}, by={access}, partitions={}, {output}=[{names}]", shape.partitions)?;
        if !filters.is_empty() {
            write!(f, ", filters=[{}]", Vec::from_iter(filters.iter().map(ToString::to_string)).join(", "))?;
        }
        if let Some(order) = shape.order {
            write!(f, ", order={}", if order.descending { "newest" } else { "oldest" })?;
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
