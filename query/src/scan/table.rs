//! A view of a lake table, as DataFusion sees it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use lake::engine::View;

use super::job::Job;
use super::{Cost, Measure, Output, ScanExec, ScanSpec, Scans, Shape, Slice, cost, keyed};

/// Fewer rows than this are not worth another partition.
const PARTITION_ROWS: u64 = 32 << 10;

/// Among a session's extensions, gives even a small scan of unordered rows this many partitions.
pub struct FewestPartitions(pub usize);

/// One query's reading of a table.
#[derive(Clone)]
pub struct LakeTable {
    pub(super) scans: Scans,
    pub(super) view: Arc<View>,
    pub(super) schema: SchemaRef,
    /// The field id of each column.
    pub(super) ids: Arc<[Option<i32>]>,
    slice: Option<Slice>,
}

/// A table's columns as SQL sees them. Text is in views, which point into pages and so need no copy.
pub fn sql_schema(view: &View) -> SchemaRef {
    let field = |field: &FieldRef| Field::new(field.name(), sql_type(field.data_type()), true);
    Arc::new(Schema::new(Vec::from_iter(view.schema().fields().iter().map(field))))
}

pub(super) fn sql_type(stored: &DataType) -> DataType {
    if *stored == DataType::Utf8 { DataType::Utf8View } else { stored.clone() }
}

/// The lake table that a node of a plan reads, if it reads one.
pub fn table_of(scan: &TableScan) -> Option<&LakeTable> {
    let source = (scan.source.as_ref() as &dyn Any).downcast_ref::<DefaultTableSource>()?;
    (source.table_provider.as_ref() as &dyn Any).downcast_ref()
}

impl LakeTable {
    pub(super) fn new(scans: Scans, view: Arc<View>, slice: Option<Slice>) -> Self {
        let ids = view.schema().fields().iter().map(|field| formats::schema::field_id(field)).collect();
        LakeTable { scans, schema: sql_schema(&view), ids, view, slice: slice.filter(|slice| slice.count != 1) }
    }

    /// The rows that it reads.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The slice of them that it gives, unless it gives all.
    pub fn slice(&self) -> Option<Slice> {
        self.slice
    }

    /// A scan that another process has planned. It reads nothing yet, and has no estimate of its cost.
    pub fn exec(&self, spec: ScanSpec) -> Result<ScanExec> {
        Ok(ScanExec::new(Job::new(self, spec, &ExecutionProps::new())?, Cost::default()))
    }

    /// Plans a scan: whether the key index serves it, what it costs, and how many partitions that is worth.
    pub(super) async fn plan(&self, state: &dyn Session, spec: ScanSpec) -> Result<ScanExec> {
        let mut job = Job::new(self, spec, state.execution_props())?;
        let warning = keyed::choose(&mut job).await;
        let mut cost = cost::estimate(&job).await?;
        cost.warnings.extend(warning);
        if job.lookup.is_none() && job.spec.shape.order.is_none() {
            let worth = (cost.estimated_rows_processed / PARTITION_ROWS) as usize;
            let (shape, threads) = (&mut job.spec.shape, worth.min(state.config().target_partitions()).max(1));
            match shape.output {
                Output::Columns(_) => {
                    let fewest = state.config().get_extension::<FewestPartitions>().map_or(1, |fewest| fewest.0);
                    shape.partitions = threads.max(fewest);
                }
                Output::Summary { .. } => shape.readers = threads,
            }
        }
        Ok(ScanExec::new(job, cost))
    }

    pub(super) fn output_schema(&self, output: &Output, names: &[String]) -> SchemaRef {
        let of_column = |column: &usize| (self.schema.field(*column).data_type().clone(), true);
        let of_measure = |measure: &Measure| match measure.column().filter(|_| !measure.is_count()) {
            Some(column) => of_column(&column),
            None => (DataType::Int64, false),
        };
        let types: Vec<_> = match output {
            Output::Columns(columns) => columns.iter().map(of_column).collect(),
            Output::Summary { key, measures } => {
                key.iter().map(of_column).chain(measures.iter().map(of_measure)).collect()
            }
        };
        let fields = names.iter().zip(types).map(|(name, (data_type, nullable))| Field::new(name, data_type, nullable));
        Arc::new(Schema::new(Vec::from_iter(fields)))
    }

    /// The shape of a scan that gives these columns, or all.
    pub(super) fn shape_of(&self, projection: Option<&Vec<usize>>) -> Shape {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.ids.len()).collect());
        let names = columns.iter().map(|column| self.schema.field(*column).name().clone()).collect();
        Shape::new(Output::Columns(columns), names)
    }
}

impl fmt::Debug for LakeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LakeTable").field(&self.view.config().index_id).finish()
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let needs_more_than_the_row = |expr: &Expr| {
            use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
            let nests = matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_));
            Ok(nests || matches!(expr, OuterReferenceColumn(..)) || expr.is_volatile_node())
        };
        let support = |filter: &&Expr| match filter.exists(needs_more_than_the_row)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let spec = ScanSpec { filters: filters.to_vec(), shape: Shape { limit, ..self.shape_of(projection) } };
        Ok(Arc::new(self.plan(state, spec).await?))
    }
}
