//! A scan that can be split over tasks and sent to workers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Statistics, internal_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_distributed::DistributedLeafExec;
use datafusion_proto::bytes::Serializeable;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::physical_plan::from_proto::parse_record_batches;
use datafusion_proto::physical_plan::to_proto::serialize_record_batches;
use lake::engine::View;
use serde::{Deserialize, Serialize};

use crate::scan::{Part, ScanExec, ScanSpec, Scans, Shape, Slice};

/// A scan of a snapshot's files, and as one more partition the rows that only the coordinator could find.
#[derive(Debug)]
pub(super) struct ShareExec {
    /// Its part is [`Part::Wal`] if no file is to be read: a pinned view has no uncommitted rows.
    scan: ScanExec,
    /// In the scan's order, if it has one.
    found: Vec<RecordBatch>,
    properties: Arc<PlanProperties>,
}

impl ShareExec {
    pub fn new(scan: ScanExec, found: Vec<RecordBatch>) -> Self {
        let partitions = Partitioning::UnknownPartitioning(scan.spec().shape.partitions + 1);
        let properties = Arc::new(scan.properties().as_ref().clone().with_partitioning(partitions));
        ShareExec { scan, found, properties }
    }

    pub fn reads_files(&self) -> bool {
        self.scan.spec().shape.part != Part::Wal
    }

    /// One variant for each of `count` tasks. The first has the found rows.
    pub fn split(&self, whole: Arc<dyn ExecutionPlan>, count: u32) -> Result<DistributedLeafExec> {
        let share = |index| {
            let part = if self.reads_files() { Part::Files { index, count } } else { Part::Wal };
            let found = if index == 0 { self.found.clone() } else { Vec::new() };
            Arc::new(ShareExec::new(self.scan.with_part(part), found)) as _
        };
        DistributedLeafExec::try_new(whole, (0..count).map(share))
    }
}

impl DisplayAs for ShareExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)
    }
}

impl ExecutionPlan for ShareExec {
    fn name(&self) -> &str {
        "ShareExec"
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
        let batches = match partition < self.scan.spec().shape.partitions {
            true if self.reads_files() => return self.scan.execute(partition, context),
            true => Vec::new(),
            false => self.found.clone(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches.into_iter().map(Ok)))))
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        self.scan.partition_statistics(None)
    }
}

/// A [`ShareExec`] on the wire. It names a table, and never a file.
#[derive(Serialize, Deserialize)]
struct Sent {
    table: String,
    slice: Option<Slice>,
    filters: Vec<Vec<u8>>,
    shape: Shape,
    /// An Arrow stream.
    found: Vec<u8>,
}

/// The tables that a task may read: the pinned views of its tenant.
pub(super) struct Tables {
    pub views: Arc<HashMap<String, Arc<View>>>,
    pub scans: Scans,
}

/// Decoding needs [`Tables`] among the session's extensions.
#[derive(Debug)]
pub(super) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Arc<dyn ExecutionPlan>, bytes: &mut Vec<u8>) -> Result<()> {
        let Some(ShareExec { scan, found, .. }) = node.downcast_ref() else {
            return internal_err!("{} cannot be sent to a worker", node.name());
        };
        let ScanSpec { filters, shape } = scan.spec();
        let sent = Sent {
            table: scan.table().view().config().index_id.clone(),
            slice: scan.table().slice(),
            filters: filters.iter().map(|filter| Ok(filter.to_bytes()?.into())).collect::<Result<_>>()?,
            shape: shape.clone(),
            found: serialize_record_batches(found)?,
        };
        postcard::to_io(&sent, bytes).map(drop).map_err(malformed)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Sent { table, slice, filters, shape, found } = postcard::from_bytes(bytes).map_err(malformed)?;
        let tables = context.session_config().get_extension::<Tables>();
        let table = tables.and_then(|tables| Some(tables.scans.table(tables.views.get(&table)?.clone(), slice)));
        let Some(table) = table else { return internal_err!("a plan reads a table that its query has not pinned") };
        let filters = filters.iter().map(|filter| Expr::from_bytes_with_ctx(filter, context)).collect::<Result<_>>()?;
        Ok(Arc::new(ShareExec::new(table.exec(ScanSpec { filters, shape })?, parse_record_batches(&found)?)))
    }
}

fn malformed(error: postcard::Error) -> DataFusionError {
    internal_datafusion_err!("a malformed scan: {error}")
}
