//! A plan node that passes on its input's rows, and only watches them.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

pub(super) type Batches = BoxStream<'static, Result<arrow::array::RecordBatch>>;

/// What a [`Wrapper`] does.
pub(super) trait Watch: Send + Sync + 'static {
    fn name(&self) -> &'static str;
    /// Called for each partition.
    fn watch(self: Arc<Self>, batches: Batches) -> Batches;
    fn metrics(&self) -> MetricsSet;
}

pub(super) struct Wrapper {
    pub input: Arc<dyn ExecutionPlan>,
    pub watch: Arc<dyn Watch>,
}

impl fmt::Debug for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Wrapper {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Wrapper {
    fn name(&self) -> &str {
        self.watch.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Wrapper { input: children.swap_remove(0), watch: self.watch.clone() }))
    }

    /// The input starts at the first poll, so that the watch also sees a failure to start.
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.clone();
        let batches = async move { input.execute(partition, context) }.try_flatten_stream().boxed();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.watch.clone().watch(batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.watch.metrics())
    }
}
