//! A checkpoint between every two operators: it ends the query when told, lets other queries have the thread, and
//! checks each batch for what the operator above would make of it.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Statistics, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{Stream, StreamExt};

use super::{BUILT, Current, join_filter, pressure, size};
use crate::{Error, Stop};

/// How long an operator keeps a thread while it has rows.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// The most that a join or an unnest may make of one batch.
const MAX_BATCH_BYTES: u64 = 1 << 30;

/// `plan`, made to fail soon after `stop` says so. It looks the same from outside.
pub fn interruptible(plan: Arc<dyn ExecutionPlan>, stop: &Stop) -> crate::Result<Arc<dyn ExecutionPlan>> {
    Ok(wrap(plan, Consumer::Plain, false, stop)?)
}

fn wrap(node: Arc<dyn ExecutionPlan>, consumer: Consumer, once: bool, stop: &Stop) -> Result<Arc<dyn ExecutionPlan>> {
    let has_run = once.then(AtomicBool::default);
    // What is under it runs on workers, which add their own.
    if node.is_network_boundary() {
        return Ok(Arc::new(Checkpoint { node, consumer, has_run, stop: stop.clone() }));
    }
    let mut node = join_filter::watch(node, stop)?;
    let children = node.children().into_iter().enumerate().map(|(side, child)| {
        wrap(child.clone(), Consumer::of(&node), side == 0 && node.is::<NestedLoopJoinExec>(), stop)
    });
    let children = children.collect::<Result<Vec<_>>>()?;
    if !children.is_empty() {
        node = node.with_new_children(children)?;
    }
    Ok(Arc::new(Checkpoint { node, consumer, has_run, stop: stop.clone() }))
}

/// What the operator above does with its input, beyond what the pool knows of.
#[derive(Clone, Debug)]
enum Consumer {
    Plain,
    /// It keeps every batch, and then copies them into one.
    Buffering,
    /// It may fill a batch with copies of one row.
    Joining,
    /// It copies each row for each element of these lists.
    Unnesting(Vec<ListUnnest>),
}

impl Consumer {
    fn of(node: &Arc<dyn ExecutionPlan>) -> Self {
        if node.is::<WindowAggExec>() {
            Consumer::Buffering
        } else if node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>() || node.is::<HashJoinExec>() {
            Consumer::Joining
        } else if let Some(unnest) = node.downcast_ref::<UnnestExec>() {
            Consumer::Unnesting(unnest.list_column_indices().to_vec())
        } else {
            Consumer::Plain
        }
    }
}

/// Stands in for `node`.
#[derive(Debug)]
struct Checkpoint {
    node: Arc<dyn ExecutionPlan>,
    consumer: Consumer,
    /// Set on the left of a nested loop join, which runs that side again to spill it if it does not fit. Operators
    /// keep state from their first run, and the join then gives unmatched rows once for each partition.
    has_run: Option<AtomicBool>,
    stop: Stop,
}

impl Checkpoint {
    fn around(&self, node: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let has_run = self.has_run.as_ref().map(|_| AtomicBool::default());
        Arc::new(Checkpoint { node, consumer: self.consumer.clone(), has_run, stop: self.stop.clone() })
    }
}

impl DisplayAs for Checkpoint {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for Checkpoint {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.node.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.around(self.node.clone().with_new_children(children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.around(self.node.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
        Some(self.around(self.node.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.node.partition_statistics(partition)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.has_run.as_ref().is_some_and(|has_run| has_run.swap(true, Relaxed)) {
            return resources_err!("one side of a join does not fit in the pool");
        }
        let is_buffered = matches!(self.consumer, Consumer::Buffering);
        Ok(Box::pin(Checked {
            buffered: is_buffered.then(|| MemoryConsumer::new("Window").register(context.memory_pool())),
            batch_rows: context.session_config().batch_size() as u64,
            batches: self.node.execute(partition, context)?,
            consumer: self.consumer.clone(),
            stop: self.stop.clone(),
            running_since: None,
        }))
    }
}

struct Checked {
    batches: SendableRecordBatchStream,
    consumer: Consumer,
    stop: Stop,
    running_since: Option<Instant>,
    buffered: Option<MemoryReservation>,
    batch_rows: u64,
}

impl Checked {
    fn admit(&self, batch: &RecordBatch) -> Result<()> {
        let rows = 0..batch.num_rows();
        let (made, operator) = match &self.consumer {
            Consumer::Plain => return Ok(()),
            Consumer::Buffering => {
                return self.buffered.iter().try_for_each(|held| held.try_grow(2 * size::batch_bytes(batch) as usize));
            }
            Consumer::Joining if copied_bytes(batch, rows.clone(), &[]) * self.batch_rows <= MAX_BATCH_BYTES => {
                return Ok(());
            }
            Consumer::Joining => {
                (rows.map(|row| copied_bytes(batch, row..row + 1, &[])).max().unwrap_or(0) * self.batch_rows, "a join")
            }
            Consumer::Unnesting(lists) => {
                let made = rows.map(|row| {
                    let copies = lists.iter().map(|list| {
                        size::unnested_rows(batch.column(list.index_in_input_schema), row..row + 1, list.depth)
                    });
                    copies.max().unwrap_or(1) * copied_bytes(batch, row..row + 1, lists)
                });
                (made.sum(), "unnest")
            }
        };
        if made > MAX_BATCH_BYTES {
            let message =
                format!("{operator} would copy wide rows into more than {MAX_BATCH_BYTES} bytes; narrow them");
            return Err(Error::invalid(message).into());
        }
        Ok(())
    }
}

/// What a copy of these rows takes, without the lists that are taken apart. A copy of a view shares its bytes.
fn copied_bytes(batch: &RecordBatch, rows: std::ops::Range<usize>, lists: &[ListUnnest]) -> u64 {
    let columns = batch.columns().iter().enumerate();
    let copied = columns.filter(|(index, _)| lists.iter().all(|list| list.index_in_input_schema != *index));
    let bytes = copied.map(|(_, column)| match column.data_type() {
        DataType::Utf8View | DataType::BinaryView => 16 * rows.len() as u64,
        _ => size::bytes(column, rows.clone()),
    });
    bytes.sum()
}

impl Stream for Checked {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let (this, now) = (self.get_mut(), Instant::now());
        this.stop.check_at(now).and_then(|()| pressure::check(now))?;
        // It is put back only with a batch: any wait has let others run.
        let since = this.running_since.take().unwrap_or(now);
        if now - since > TIME_SLICE {
            crate::threads::offer_core();
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        BUILT.set(None);
        let next = ready!(Current::during(&this.stop, false, || this.batches.poll_next_unpin(context)));
        // A join's filter is evaluated many times for one batch.
        BUILT.set((!matches!(this.consumer, Consumer::Joining)).then_some(0));
        this.running_since = Some(since);
        Poll::Ready(next.map(|batch| batch.and_then(|batch| this.admit(&batch).map(|()| batch))))
    }
}

impl RecordBatchStream for Checked {
    fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }
}
