//! Tells the scan on one side of a join which values the other side has, so that it can use the key index and
//! statistics as it would for a written `IN` list.
//!
//! A hash join reads all of its left side before it asks for a row of its right. A tap notes the left's values on the
//! way. The scan uses them only once every partition has ended, and the join still compares every row.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, ScalarValue, Statistics};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, SendableRecordBatchStream,
};
use futures::{StreamExt, stream};
use tokio::sync::{OnceCell, watch};

use super::job::Job;
use super::{Output, ScanExec, ScanSpec, cost, keyed};

type Plan = Arc<dyn ExecutionPlan>;

/// Past any of these, the scan is not told.
const MOST_VALUES: usize = 10_000;
const MOST_ROWS: usize = 100_000;
const MOST_VALUE_BYTES: usize = 1 << 10;

/// What a tap has seen.
#[derive(Debug)]
struct Seen {
    /// Absent once they cannot all be known.
    values: Option<HashSet<ScalarValue>>,
    rows: usize,
    open_partitions: usize,
}

/// A scan's side of a tap.
pub(super) struct Joined {
    /// The table's column that is compared.
    pub column: String,
    seen: watch::Sender<Seen>,
    narrowed: OnceCell<Option<Arc<Job>>>,
}

/// Taps each join that a scan can gain from.
pub(super) fn apply(plan: Plan) -> Result<Plan> {
    // Its joins run again and again, on other rows each time.
    if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
        return Ok(plan);
    }
    Ok(plan.transform_up(|node| Ok(tapped(&node)?.map_or_else(|| Transformed::no(node), Transformed::yes)))?.data)
}

fn tapped(node: &Plan) -> Result<Option<Plan>> {
    let needs_only_matches = |join: &&HashJoinExec| {
        let nulls_matter = join.null_aware || join.null_equality() == NullEquality::NullEqualsNull;
        join.join_type().on_lr_is_preserved().1 && !nulls_matter
    };
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(needs_only_matches) else { return Ok(None) };
    let (input, open_partitions) = (join.left().clone(), join.left().output_partitioning().partition_count());
    for (left, right) in join.on() {
        let (Some(left), Some(right)) = (place(left), place(right)) else { continue };
        let seen = watch::Sender::new(Seen { values: Some(HashSet::new()), rows: 0, open_partitions });
        if let Some(told) = told(join.right(), right, &seen)? {
            return node
                .clone()
                .with_new_children(vec![Arc::new(TapExec { input, column: left, seen }), told])
                .map(Some);
        }
    }
    Ok(None)
}

fn place(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// `plan` with its scan listening, if its `column` comes from one through nodes that pass on every row.
fn told(plan: &Plan, column: usize, seen: &watch::Sender<Seen>) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let shape = &scan.spec().shape;
        let Output::Columns(columns) = &shape.output else { return Ok(None) };
        let field = scan.table().schema.field(columns[column]);
        let is_all = shape.limit.is_none() && shape.top.is_none() && !scan.uses_key_index();
        let joined = || Joined { column: field.name().clone(), seen: seen.clone(), narrowed: OnceCell::new() };
        let is_wanted = is_all && matches!(field.data_type(), DataType::Utf8View | DataType::Int64);
        return Ok(is_wanted.then(|| Arc::new(scan.with_join(joined())) as Plan));
    }
    let only_moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>() || plan.is::<SortExec>();
    let below = match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => place(&projection.expr()[column].expr),
        None => (only_moves_rows && plan.fetch().is_none()).then_some(column),
    };
    let Some(column) = below else { return Ok(None) };
    told(plan.children()[0], column, seen)?.map(|input| plan.clone().with_new_children(vec![input])).transpose()
}

impl Joined {
    /// What to do in place of `job`: the same for all of its partitions, and nothing if no row can match.
    pub async fn narrow(&self, job: &Arc<Job>, scan_seconds: f64) -> Result<Option<Arc<Job>>> {
        let narrow = async || {
            let Some(values) = self.values().await else { return Ok(Some(job.clone())) };
            if values.is_empty() {
                return Ok(None);
            }
            let filters = job.spec.filters.iter().cloned().chain([ident(&self.column).in_list(values, false)]);
            let spec = ScanSpec { filters: filters.collect(), shape: job.spec.shape.clone() };
            let mut job = Job::new(&job.table, spec, &Default::default())?;
            keyed::choose(&mut job).await;
            if cost::lookup_seconds(&job) > scan_seconds {
                job.lookup = None;
            }
            if job.lookup.is_some() {
                job.spec.shape.partitions = 1;
            }
            Result::Ok(Some(Arc::new(job)))
        };
        self.narrowed.get_or_try_init(narrow).await.cloned()
    }

    async fn values(&self) -> Option<Vec<Expr>> {
        let mut changes = self.seen.subscribe();
        let seen = changes.wait_for(|seen| seen.open_partitions == 0 || seen.values.is_none()).await.ok()?;
        Some(seen.values.as_ref()?.iter().cloned().map(lit).collect())
    }
}

impl Seen {
    fn add(&mut self, batch: &RecordBatch, column: usize) {
        self.rows += batch.num_rows();
        self.values = self.values.take().filter(|_| self.rows <= MOST_ROWS).and_then(|mut values| {
            for row in 0..batch.num_rows() {
                let value = ScalarValue::try_from_array(batch.column(column), row).ok()?;
                (value.size() <= MOST_VALUE_BYTES).then_some(())?;
                values.extend(Some(value).filter(|value| !value.is_null()));
            }
            (values.len() <= MOST_VALUES).then_some(values)
        });
    }
}

/// Passes rows on, and notes the values of one column.
#[derive(Debug)]
struct TapExec {
    input: Plan,
    column: usize,
    seen: watch::Sender<Seen>,
}

/// One partition of a tap. If it goes before its end, no scan may rely on the values or wait for them.
struct Open(Option<watch::Sender<Seen>>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.iter().for_each(|seen| seen.send_modify(|seen| seen.values = None));
    }
}

impl ExecutionPlan for TapExec {
    fn name(&self) -> &str {
        "TapExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(TapExec { input: children[0].clone(), column: self.column, seen: self.seen.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut open, column) = (Open(Some(self.seen.clone())), self.column);
        let mut batches = self.input.execute(partition, context)?;
        let noted = stream::poll_fn(move |context| {
            let (next, open) = (ready!(batches.poll_next_unpin(context)), &mut open);
            match &next {
                Some(Ok(batch)) => open.0.iter().for_each(|seen| seen.send_modify(|seen| seen.add(batch, column))),
                Some(Err(_)) => *open = Open(None),
                None => open.0.take().iter().for_each(|seen| seen.send_modify(|seen| seen.open_partitions -= 1)),
            }
            Poll::Ready(next)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), noted)))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.input.partition_statistics(partition)
    }
}

impl DisplayAs for TapExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TapExec: column={}", self.schema().field(self.column).name())
    }
}
