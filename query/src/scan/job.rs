//! A scan made ready to run, and what its ways of running share.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, cast};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use tokio::sync::OnceCell;

use super::files::DataFile;
use super::filter::{Filter, micros};
use super::keyed::Lookup;
use super::meter::Meter;
use super::{LakeTable, Output, Part, ScanSpec, ServedBy, external};
use crate::threads::offer_core;

pub(super) const BATCH_ROWS: usize = 8192;

pub(super) struct Job {
    pub table: LakeTable,
    pub spec: ScanSpec,
    pub schema: SchemaRef,
    pub filter: Arc<Filter>,
    /// The place of the event time.
    pub time: usize,
    /// The columns that the output is made from, ascending.
    pub columns: Vec<usize>,
    /// The column that a summary is grouped by.
    pub grouped_by: Option<usize>,
    /// Present if the key index is to give the rows.
    pub lookup: Option<Lookup>,
    /// The only files that hold the wanted keys, by their paths from the table's folder, if the index has told.
    pub keyed_files: Option<HashSet<Arc<str>>>,
    planned: OnceCell<Vec<Arc<Planned>>>,
}

/// A file that the manifests do not rule out.
pub(super) struct Planned {
    pub data: Arc<DataFile>,
    pub was_read: AtomicBool,
}

/// A job's columns of some rows.
pub(super) struct Rows {
    pub columns: Vec<ArrayRef>,
    pub count: usize,
    /// Which of them pass the filter, unless all do.
    pub passing: Option<BooleanBuffer>,
}

impl Job {
    pub fn new(table: &LakeTable, spec: ScanSpec, properties: &ExecutionProps) -> Result<Self> {
        let (shape, time) = (&spec.shape, table.view().time_column());
        let mut columns = shape.output.inputs();
        if columns.iter().any(|column| *column >= table.ids.len()) || shape.partitions.min(shape.readers) == 0 {
            return plan_err!("the scan does not fit the table {}", table.view().config().index_id);
        }
        columns.extend(shape.order.map(|_| time));
        columns.sort_unstable();
        columns.dedup();
        Ok(Job {
            schema: table.output_schema(&shape.output, &shape.names),
            filter: Arc::new(Filter::new(table, &spec, properties)?),
            grouped_by: if let Output::Summary { key, .. } = shape.output { key } else { None },
            table: table.clone(),
            lookup: None,
            keyed_files: None,
            planned: OnceCell::new(),
            spec,
            time,
            columns,
        })
    }

    /// The same job, for another share of the rows.
    pub fn with_part(&self, part: Part) -> Self {
        let mut spec = self.spec.clone();
        spec.shape.part = part;
        Job {
            table: self.table.clone(),
            schema: self.schema.clone(),
            filter: self.filter.clone(),
            columns: self.columns.clone(),
            lookup: self.lookup.clone().filter(|_| part == Part::All),
            keyed_files: self.keyed_files.clone(),
            planned: OnceCell::new(),
            spec,
            ..*self
        }
    }

    /// The same job, for one of its files alone.
    pub fn with_file(&self, file: Arc<Planned>) -> Self {
        Job { planned: OnceCell::new_with(Some(vec![file])), ..self.with_part(Part::Files { index: 0, count: 1 }) }
    }

    pub fn meter(&self) -> &Arc<Meter> {
        &self.table.scans.meter
    }

    pub fn is_remote(&self) -> bool {
        self.table.view().folder().as_local().is_none()
    }

    /// The place of one of the table's columns among the job's.
    pub fn place(&self, column: usize) -> usize {
        self.columns.partition_point(|other| *other < column)
    }

    /// The files in this part in which a row may pass.
    pub async fn files(&self) -> Result<&[Arc<Planned>]> {
        let plan = async || {
            let part = self.spec.shape.part;
            if part == Part::Wal {
                return Ok(Vec::new());
            }
            let listed = self.table.scans.scanner.files.of(&self.table.view).await.map_err(external)?;
            let wanted =
                |file: &&Arc<DataFile>| self.may_pass(file) && file.groups.clone().any(|at| part.has_group(at));
            let planned = |file: &Arc<DataFile>| Arc::new(Planned { data: file.clone(), was_read: false.into() });
            Result::Ok(listed.iter().filter(wanted).map(planned).collect())
        };
        let planned: Result<&Vec<_>> = self.planned.get_or_try_init(plan).await;
        Ok(planned?)
    }

    fn may_pass(&self, file: &DataFile) -> bool {
        let has_key = |paths: &HashSet<Arc<str>>| {
            file.location.relative_to(self.table.view().folder()).is_none_or(|path| paths.contains(path))
        };
        self.filter.may_pass_at(&file.times)
            && self.keyed_files.as_ref().is_none_or(has_key)
            && self.filter.may_pass(&|column| file.bounds(self.table.ids[column]))
    }

    /// Counts the planned files, and gives them.
    pub async fn begin(&self, counted: bool) -> Result<&[Arc<Planned>]> {
        let files = self.files().await?;
        if counted {
            self.meter().count(|counts| {
                counts.detail.files_planned += files.len() as u64;
                counts.detail.planned_bytes += files.iter().map(|file| file.data.bytes()).sum::<u64>();
                counts.detail.planned_rows += files.iter().map(|file| file.data.rows()).sum::<u64>();
            });
        }
        Ok(files)
    }

    /// The uncommitted batches in this part.
    pub fn wal(&self) -> impl Iterator<Item = &RecordBatch> {
        self.table.view().batches().filter(|_| self.spec.shape.part.has_wal())
    }

    /// The size of what the job reads of an uncommitted batch.
    pub fn wal_bytes(&self, rows: &RecordBatch) -> u64 {
        let size = |column: usize| rows.column(column).to_data().get_slice_memory_size().unwrap_or(0) as u64;
        self.all_columns().into_iter().map(size).sum()
    }

    /// Every column that the job needs of rows that are not known to be in the window.
    pub fn all_columns(&self) -> Vec<usize> {
        let time = self.filter.has_window().then_some(&self.time);
        let mut all: Vec<usize> = self.columns.iter().chain(&self.filter.columns).chain(time).copied().collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Filters uncommitted rows.
    pub fn read_wal(&self, rows: &RecordBatch) -> Result<Rows> {
        self.meter().scanned(ServedBy::Scan, rows.num_rows())?;
        self.meter().on_wal(|| {
            let bytes = self.wal_bytes(rows);
            self.meter().count(|counts| counts.bytes += bytes);
            self.filter_rows(rows.num_rows(), |column| rows.column(column))
        })
    }

    /// Filters rows in memory, in any order of time. `column` gives any of [`Self::all_columns`], as it is stored.
    pub fn filter_rows<'a>(&self, count: usize, column: impl Fn(usize) -> &'a ArrayRef) -> Result<Rows> {
        let in_window = self.filter.has_window().then(|| {
            let times = micros(column(self.time));
            BooleanBuffer::collect_bool(count, |row| self.filter.window.contains(&times[row]))
        });
        // Rows outside the window go first, as in a file, so that they cannot make the rest of the filter fail.
        let in_window = |columns: &[usize]| {
            let columns = columns.iter().map(|at| column(*at).clone()).zip(columns);
            let typed = columns.map(|(stored, at)| cast(&stored, self.table.schema.field(*at).data_type()));
            Rows { columns: typed.collect::<Result<_, _>>()?, count, passing: in_window.clone() }.filtered()
        };
        let mut rows = in_window(&self.columns)?;
        if !self.filter.is_window() {
            rows.passing = Some(self.filter.passing(&batch(in_window(&self.filter.columns)?.columns, rows.count)?)?);
        }
        Ok(rows)
    }

    /// The output's columns of the rows that pass.
    pub fn project(&self, rows: Rows) -> Result<RecordBatch> {
        let rows = rows.filtered()?;
        let inputs = self.spec.shape.output.inputs().into_iter();
        let columns = inputs.map(|column| rows.columns[self.place(column)].clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

impl Rows {
    pub fn all(columns: Vec<ArrayRef>, count: usize) -> Self {
        Rows { columns, count, passing: None }
    }

    /// Only the rows that pass.
    pub fn filtered(self) -> Result<Self> {
        let count = self.passing.as_ref().map_or(self.count, BooleanBuffer::count_set_bits);
        let Some(passing) = self.passing.filter(|_| count < self.count) else {
            return Ok(Rows::all(self.columns, count));
        };
        let filter = FilterBuilder::new(&BooleanArray::new(passing, None));
        let filter = if self.columns.len() > 1 { filter.optimize() } else { filter }.build();
        let rows = Rows::all(self.columns.iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?, count);
        Ok(if count < self.count / 2 { rows.compacted() } else { rows })
    }

    /// The same rows with copies of their text, so that a few do not keep whole pages in memory.
    pub fn compacted(mut self) -> Self {
        self.columns.iter_mut().for_each(compact);
        self
    }
}

/// Copies a column's text out of the pages that it points into.
pub(crate) fn compact(column: &mut ArrayRef) {
    if let Some(texts) = column.as_string_view_opt() {
        *column = Arc::new(texts.gc());
    }
}

/// Columns as a batch, for an expression that knows them by their places.
pub(super) fn batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let types = columns.iter().map(|column| column.data_type().clone());
    let schema = Schema::new(Vec::from_iter(types.map(|data_type: DataType| Field::new("", data_type, true))));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// Lets other tasks run, and this one be dropped, about once a millisecond.
pub(super) struct Pace(Instant);

impl Pace {
    pub fn new() -> Self {
        Pace(Instant::now())
    }

    pub async fn tick(&mut self) {
        if self.0.elapsed() > Duration::from_millis(1) {
            offer_core();
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
    }
}
