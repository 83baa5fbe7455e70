//! Rows in time order, a batch at a time: from a file, from a merge of several, and into new files.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Fields, TimestampMicrosecondType};
use formats::file::Identity;
use formats::schema::Projection;
use iceberg::spec::DataFile;
use needle::scan::ParquetFile;
use needle::write::Writer;
use needle::{Error, Result};

use super::digest::Brief;
use crate::engine::committed::Committed;
use crate::engine::data_file::{NewFile, ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::engine::data_name::Level;
use crate::engine::layout::Staged;
use crate::engine::time_order::{self, DAY_MICROS};

/// Once one split has written this many days, the rest stay together, so that bad clocks cannot make a flood of files.
const MOST_SPLIT_DAYS: usize = 512;

/// An open data file.
pub(super) struct Stored<'a> {
    pub version: &'a Committed,
    pub file: &'a Brief,
    parquet: ParquetFile,
}

/// These files never change, so their size is enough.
pub(super) fn identity(file: &Brief) -> Identity {
    Identity { size: file.bytes, mtime_ns: None, etag: None }
}

impl<'a> Stored<'a> {
    pub fn open(version: &'a Committed, file: &'a Brief) -> Result<Self> {
        let parquet = ParquetFile::open(&version.folder.join(&file.path)?, &identity(file))?;
        if parquet.num_rows() != file.rows {
            return Err(Error::unreadable(&file.path, "it does not have the number of rows that its manifest gives"));
        }
        Ok(Stored { version, file, parquet })
    }

    pub fn row_groups(&self) -> usize {
        self.parquet.metadata().num_row_groups()
    }

    /// The `columns` of some row groups. Those that were added after the file was written are null.
    pub fn read(
        &self,
        groups: Range<usize>,
        columns: &Fields,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (shape, file) = (&self.version.shape, self.file);
        let projection = Projection::new(&self.parquet.schema(&shape.keyed.binding)?, columns);
        let projection = projection.map_err(|error| Error::unreadable(&file.path, error))?;
        let time = columns.find(&shape.config.doc_mapping.timestamp_field).map(|(time, _)| time);
        let (path, bounds, mut last) = (file.path.clone(), file.times.clone(), *file.times.start());
        // Merges and time bounds rest on the order.
        let mut check = move |batch: RecordBatch| {
            let times = time.map_or(&[][..], |time| times(batch.column(time)));
            if times.iter().all(|time| std::mem::replace(&mut last, *time) <= *time) && last <= *bounds.end() {
                Ok(batch)
            } else {
                Err(Error::unreadable(&path, "its times are out of order, or out of its bounds"))
            }
        };
        Ok(self.parquet.scan(Arc::new(projection), groups, &[]).map(move |batch| check(batch?)))
    }
}

pub(super) fn times(column: &dyn Array) -> &[i64] {
    column.as_primitive::<TimestampMicrosecondType>().values()
}

/// A stream of whole rows in time order.
pub(super) struct Ordered<'a> {
    version: &'a Committed,
    head: Option<RecordBatch>,
    rest: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
}

impl<'a> Ordered<'a> {
    pub fn new(version: &'a Committed, batches: impl Iterator<Item = Result<RecordBatch>> + 'a) -> Self {
        Ordered { version, head: None, rest: Box::new(batches.fuse()) }
    }

    /// The rows of all `files`. `go_on` is asked before each batch.
    pub fn merged(version: &'a Committed, files: &[Brief], go_on: impl Fn() -> Result<()> + 'a) -> Result<Self> {
        let open = |file: &Brief| {
            let stored = Stored::open(version, file)?;
            Ok(Ordered::new(version, stored.read(0..stored.row_groups(), version.shape.schema().fields())?))
        };
        let mut inputs = files.iter().map(open).collect::<Result<Vec<_>>>()?;
        let mut ready = Vec::new().into_iter();
        let next = move || {
            if ready.len() == 0 {
                go_on()?;
                ready = earliest(version, &mut inputs)?.into_iter();
            }
            Ok(ready.next())
        };
        Ok(Ordered::new(version, until_none(next)))
    }

    /// The times of the next batch, which has rows.
    fn peek(&mut self) -> Result<Option<&[i64]>> {
        while self.head.as_ref().is_none_or(|head| head.num_rows() == 0) {
            self.head = self.rest.next().transpose()?;
            if self.head.is_none() {
                break;
            }
        }
        Ok(self.head.as_ref().map(|head| times(head.column(self.version.shape.mapping.time_column()))))
    }

    /// Up to `most` rows of the next batch, none later than `last`.
    fn take(&mut self, last: i64, most: usize) -> Result<Option<RecordBatch>> {
        let count = self.peek()?.map_or(0, |times| times.partition_point(|time| *time <= last)).min(most);
        let Some(head) = self.head.as_mut().filter(|_| count > 0) else { return Ok(None) };
        let taken = head.slice(0, count);
        *head = head.slice(count, head.num_rows() - count);
        Ok(Some(taken))
    }

    /// Writes every row to one file of `day`, unless there is none.
    pub fn write(&mut self, day: Option<i32>, level: Level, staged: &mut Staged) -> Result<Option<DataFile>> {
        self.write_until(i64::MAX, day, level, staged)
    }

    /// Writes a file for each day.
    pub fn write_days(&mut self, level: Level, staged: &mut Staged) -> Result<Vec<DataFile>> {
        let mut files = Vec::new();
        while let Some(day) = self.peek()?.map(|times| times[0].div_euclid(DAY_MICROS)) {
            files.extend(match files.len() {
                MOST_SPLIT_DAYS => self.write(None, level, staged)?,
                _ => self.write_until((day + 1).saturating_mul(DAY_MICROS) - 1, Some(day as i32), level, staged)?,
            });
        }
        Ok(files)
    }

    fn write_until(
        &mut self,
        last: i64,
        day: Option<i32>,
        level: Level,
        staged: &mut Staged,
    ) -> Result<Option<DataFile>> {
        if self.peek()?.is_none_or(|times| times[0] > last) {
            return Ok(None);
        }
        let file = NewFile { table: &self.version.folder, shape: &self.version.shape, day, level };
        file.write(staged, |writer| self.encode_until(last, writer)).map(Some)
    }

    /// Appends the rows that are no later than `last`, as row groups of their own.
    pub fn encode_until(&mut self, last: i64, writer: &mut Writer<impl Write + Send>) -> Result<()> {
        loop {
            let group = self.row_group(last)?;
            if group.is_empty() {
                return Ok(());
            }
            writer.write_row_groups(&[group], |rows| Ok(rows.clone()))?;
        }
    }

    fn row_group(&mut self, last: i64) -> Result<Vec<RecordBatch>> {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while bytes < ROW_GROUP_BYTES
            && let Some(batch) = self.take(last, ROW_GROUP_ROWS - rows)?
        {
            let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
            (rows, bytes) = (rows + batch.num_rows(), bytes + sizes.sum::<usize>());
            group.push(batch);
        }
        Ok(group)
    }
}

fn until_none<T>(mut next: impl FnMut() -> Result<Option<T>>) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || next().transpose())
}

/// The next rows of a merge: all up to the end of the batch that ends first, since no earlier one can follow.
fn earliest(version: &Committed, inputs: &mut [Ordered]) -> Result<Vec<RecordBatch>> {
    let mut last = i64::MAX;
    for input in inputs.iter_mut() {
        last = last.min(input.peek()?.and_then(<[i64]>::last).copied().unwrap_or(i64::MAX));
    }
    let taken = inputs.iter_mut().filter_map(|input| input.take(last, usize::MAX).transpose());
    let taken = taken.collect::<Result<Vec<_>>>()?;
    if taken.len() < 2 {
        return Ok(taken);
    }
    let batches: Vec<_> = taken.iter().collect();
    let order = time_order::sorted(&batches, version.shape.mapping.time_column());
    time_order::gather(&batches, &order).map_err(|error| Error::unreadable(&version.folder, error))
}
