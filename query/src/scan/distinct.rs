//! The distinct values of a text column. Those of a file never change, so they are kept, and only new rows are read.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::job::{Job, Planned};
use super::summarize::summarize;
use super::{LakeTable, Output, Part, ScanSpec, Shape};

/// How many files are read at once.
const FILES_AHEAD: usize = 8;
/// About what an entry takes beside its values.
const ENTRY_BYTES: usize = 1 << 10;

type Values = Arc<[Box<str>]>;
type Lists = BoxStream<'static, Result<Values>>;
/// A file's path, a column's field id, and the filters.
type Key = (String, Option<i32>, Vec<Expr>);

/// The values of files that have no more than a batch of them.
pub(super) struct FileValues(Cache<Key, Values, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Values> for BySize {
    fn weight(&self, (_, _, filters): &Key, values: &Values) -> u64 {
        let asked = filters.iter().map(|filter| filter.to_string().len());
        (ENTRY_BYTES + size_of_val(&values[..]) + values.iter().map(|value| value.len()).chain(asked).sum::<usize>())
            as u64
    }
}

impl FileValues {
    pub fn new(bytes: u64) -> Self {
        FileValues(Cache::with_weighter(32, bytes, BySize))
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

impl LakeTable {
    /// The values that a text column has where `filters` are true, in lists that may overlap. Null is left out.
    ///
    /// The filters are as in a [`ScanSpec`], and depend on nothing but the row. A slice of a table has no such lists.
    pub(crate) async fn distinct(&self, column: &str, filters: Vec<Expr>, context: Arc<TaskContext>) -> Result<Lists> {
        debug_assert!(self.slice().is_none());
        let output = Output::Summary { key: Some(self.schema.index_of(column)?), measures: Vec::new() };
        let spec = ScanSpec { filters, shape: Shape::new(output, vec![column.to_owned()]) };
        let job = Job::new(self, spec, &ExecutionProps::new())?;
        let uncommitted = read(job.with_part(Part::Wal), &context).await?;
        let files = stream::iter(job.files().await?.to_vec());
        let committed = files.map(move |file| {
            let lists = of_file(job.with_file(file.clone()), file, context.clone());
            stream::once(lists).try_flatten().boxed()
        });
        Ok(uncommitted.chain(committed.flatten_unordered(FILES_AHEAD)).boxed())
    }
}

async fn of_file(mut job: Job, file: Arc<Planned>, context: Arc<TaskContext>) -> Result<Lists> {
    let known = job.table.scans.scanner.values.clone();
    let column = job.grouped_by.and_then(|column| job.table.ids[column]);
    let key = (file.data.path().to_owned(), column, job.spec.filters.clone());
    if let Some(values) = known.0.get(&key) {
        return Ok(stream::iter([Ok(values)]).boxed());
    }
    job.spec.shape.readers = file.data.groups.len().min(context.session_config().target_partitions()).max(1);
    let mut lists = read(job, &context).await?.fuse();
    let (first, second) = (lists.try_next().await?.unwrap_or_default(), lists.try_next().await?);
    if second.is_none() {
        known.0.insert(key, first.clone());
    }
    Ok(stream::iter([first].into_iter().chain(second).map(Ok)).chain(lists).boxed())
}

async fn read(job: Job, context: &TaskContext) -> Result<Lists> {
    let batches = summarize(&Arc::new(job), &[], None, context.memory_pool()).await?;
    Ok(batches.map_ok(|batch| values(&batch)).boxed())
}

fn values(batch: &RecordBatch) -> Values {
    batch.column(0).as_string_view().iter().flatten().map(Box::from).collect()
}
