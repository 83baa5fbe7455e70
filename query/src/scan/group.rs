//! One row group of a data file: its statistics, its pages, and decoding some of its rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use bytes::Bytes;
use datafusion::error::Result;
use needle::Error;
use needle::store::{Reader, read_wave};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;

use super::files::DataFile;
use super::footer::{self, Footer};
use super::job::{BATCH_ROWS, Job, Planned};
use super::meter::Meter;
use super::prune::{Bounds, Value};
use super::{blocking, external};

/// Pages on a store that are this near share a request, up to [`MOST_REQUEST_BYTES`].
const MOST_GAP_BYTES: u64 = 256 << 10;
const MOST_REQUEST_BYTES: u64 = 8 << 20;

/// Ascending ranges of a row group's rows.
pub(super) type Selection = Vec<Range<usize>>;

/// Decoded columns, in the order that they were asked for, a batch of rows at a time.
pub(super) type Decoded = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

pub(super) struct Group {
    pub job: Arc<Job>,
    file: Arc<Planned>,
    footer: Arc<Footer>,
    number: usize,
    was_read: AtomicBool,
}

impl Group {
    /// The row groups of `file` with these places in it.
    pub async fn open(job: &Arc<Job>, file: &Arc<Planned>, numbers: impl Iterator<Item = usize>) -> Result<Vec<Group>> {
        let scans = &job.table.scans;
        let footer = scans.scanner.footers.of(&file.data, &scans.meter).await.map_err(external)?;
        let group = |number| Group {
            job: job.clone(),
            file: file.clone(),
            footer: footer.clone(),
            number,
            was_read: AtomicBool::new(false),
        };
        Ok(numbers.map(group).collect())
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.footer.metadata.metadata().row_group(self.number)
    }

    fn leaf(&self, column: usize) -> Option<usize> {
        self.footer.leaf(self.job.table.ids[column])
    }

    fn locations(&self, leaf: usize) -> &[PageLocation] {
        let index = self.footer.metadata.metadata().offset_index();
        index.and_then(|index| index.get(self.number)?.get(leaf)).map_or(&[], |index| index.page_locations())
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    pub fn bounds(&self, column: usize) -> Bounds<'_> {
        let rows = self.rows() as u64;
        let Some(leaf) = self.leaf(column) else { return Bounds::absent(rows) };
        let statistics = self.metadata().column(leaf).statistics();
        let values = match statistics {
            Some(Statistics::Int64(of)) => longs(of.min_opt(), of.max_opt()),
            Some(Statistics::ByteArray(of)) => texts(of.min_bytes_opt(), of.max_bytes_opt()),
            _ => None,
        };
        Bounds { rows, nulls: statistics.and_then(Statistics::null_count_opt), values }
    }

    /// The rows and the bounds of each page of a column. Without a page index, the whole is one page.
    pub fn pages(&self, column: usize) -> Vec<(Range<usize>, Bounds<'_>)> {
        let indexed = self.leaf(column).and_then(|leaf| {
            let index = self.footer.metadata.metadata().column_index()?.get(self.number)?.get(leaf)?;
            let locations = self.locations(leaf);
            let fits = !matches!(index, ColumnIndexMetaData::NONE) && index.num_pages() == locations.len() as u64;
            (fits && !locations.is_empty()).then_some((index, locations))
        });
        let Some((index, locations)) = indexed else { return vec![(0..self.rows(), self.bounds(column))] };
        let start = |page: usize| locations.get(page).map_or(self.rows(), |page| page.first_row_index as usize);
        let describe = |page| {
            let values = match index {
                ColumnIndexMetaData::INT64(of) => longs(of.min_value(page), of.max_value(page)),
                ColumnIndexMetaData::BYTE_ARRAY(of) => texts(of.min_value(page), of.max_value(page)),
                _ => None,
            };
            let (rows, nulls) = (start(page)..start(page + 1), index.null_count(page).map(|nulls| nulls as u64));
            (rows.clone(), Bounds { rows: rows.len() as u64, nulls, values })
        };
        (0..locations.len()).map(describe).collect()
    }

    /// Decodes `columns`, which ascend, of the `selected` rows. The column `as_dictionary` keeps its dictionary if
    /// all of its pages use one.
    pub async fn decode(
        &self,
        columns: &[usize],
        selected: &Selection,
        as_dictionary: Option<usize>,
    ) -> Result<Decoded> {
        let schema = &self.job.table.schema;
        let sources: Vec<_> = columns.iter().map(|&at| (self.leaf(at), schema.field(at).data_type().clone())).collect();
        let mut leaves: Vec<usize> = sources.iter().filter_map(|(leaf, _)| *leaf).collect();
        leaves.sort_unstable();
        let batches = self.decode_leaves(&leaves, selected, as_dictionary.and_then(|column| self.leaf(column))).await?;
        let arrange = move |batch: RecordBatch| {
            let column = |(leaf, data_type): &(Option<usize>, DataType)| match leaf {
                Some(leaf) => batch.column(leaves.partition_point(|other| other < leaf)).clone(),
                None => new_null_array(data_type, batch.num_rows()),
            };
            sources.iter().map(column).collect()
        };
        Ok(Box::new(batches.map(move |batch| batch.map(&arrange))))
    }

    async fn decode_leaves(
        &self,
        leaves: &[usize],
        selected: &Selection,
        as_dictionary: Option<usize>,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let mut left: usize = selected.iter().map(Range::len).sum();
        if leaves.is_empty() || left == 0 {
            return Ok(Box::new(batch_sizes(left).map(|rows| super::job::batch(Vec::new(), rows))));
        }
        let (file, meter) = (self.file.data.clone(), self.job.meter().clone());
        let selection = RowSelection::from_consecutive_ranges(selected.iter().cloned(), self.rows());
        let pages = self.fetch(leaves, &selection).await.map_err(external)?;
        let metadata = match as_dictionary.filter(|leaf| self.is_all_dictionary(*leaf)) {
            Some(chosen) => footer::retyped(&self.footer.metadata, |leaf, stored| match leaf == chosen {
                true => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
                false => stored.clone(),
            }),
            None => Ok(self.footer.metadata.clone()),
        };
        let reader = metadata.and_then(|metadata| {
            let projection = ProjectionMask::leaves(metadata.parquet_schema(), leaves.iter().copied());
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, metadata);
            // The other policy decodes the rows between those selected, whose pages may not have been fetched.
            let builder =
                builder.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
            builder.with_row_groups(vec![self.number]).with_projection(projection).with_batch_size(BATCH_ROWS).build()
        });
        let mut reader = reader.map_err(|error| unreadable(&file, error))?;
        let next = move |rows: usize| match reader.next() {
            Some(Ok(batch)) if batch.num_rows() == rows => {
                left -= rows;
                meter.count(|counts| counts.detail.decoded_bytes += decoded_bytes(&batch));
                Ok(batch)
            }
            Some(Err(error)) => Err(unreadable(&file, error)),
            _ => Err(unreadable(&file, format!("its pages lack {left} rows that its footer lists"))),
        };
        Ok(Box::new(batch_sizes(left).map(next)))
    }

    fn is_all_dictionary(&self, leaf: usize) -> bool {
        let encodings = self.metadata().column(leaf).page_encoding_stats_mask();
        encodings.is_some_and(|encodings| encodings.is_only(Encoding::RLE_DICTIONARY))
    }

    /// From a store, gets the pages of these rows in one wave. On a disk, each is read when it is decoded.
    async fn fetch(&self, leaves: &[usize], selection: &RowSelection) -> needle::Result<Pages> {
        let (file, meter) = (&self.file.data, self.job.meter().clone());
        let [group, whole] = [&self.was_read, &self.file.was_read].map(|was_read| !was_read.swap(true, Relaxed));
        meter.count(|counts| {
            counts.detail.row_groups_read += u64::from(group);
            counts.detail.files_read += u64::from(whole);
        });
        let (reader, size) = (footer::open(file)?, file.bytes());
        if reader.as_file().is_some() {
            return Ok(Pages { reader, fetched: Vec::new(), size, meter });
        }
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for &leaf in leaves {
            let (start, locations) = (self.metadata().column(leaf).byte_range().0, self.locations(leaf));
            let dictionary = locations.first().map(|first| start..first.offset as u64);
            ranges.extend(dictionary.into_iter().filter(|range| !range.is_empty()));
            ranges.extend(selection.scan_ranges(locations));
        }
        let ranges = needle::store::merge_ranges(ranges, MOST_GAP_BYTES, MOST_REQUEST_BYTES);
        meter.fetched(ranges.len(), ranges.iter().map(|range| range.end - range.start).sum());
        blocking(move |control| {
            let requests: Vec<_> = ranges.iter().map(|range| (&reader, range.clone())).collect();
            let fetched = ranges.iter().map(|range| range.start).zip(read_wave(&requests, control)?).collect();
            Ok(Pages { reader, fetched, size, meter })
        })
        .await
    }
}

/// The sizes of the batches that so many rows are decoded in.
pub(super) fn batch_sizes(rows: usize) -> impl Iterator<Item = usize> {
    (0..rows).step_by(BATCH_ROWS).map(move |first| BATCH_ROWS.min(rows - first))
}

fn decoded_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| column.get_buffer_memory_size() as u64).sum()
}

fn longs<'a>(min: Option<&i64>, max: Option<&i64>) -> Option<(Value<'a>, Value<'a>)> {
    Some((Value::Long(*min?), Value::Long(*max?)))
}

fn texts<'a>(min: Option<&'a [u8]>, max: Option<&'a [u8]>) -> Option<(Value<'a>, Value<'a>)> {
    Some((Value::text(min?), Value::text(max?)))
}

fn unreadable(file: &DataFile, reason: impl ToString) -> datafusion::error::DataFusionError {
    external(Error::unreadable(file.path(), reason))
}

/// Where a decoder gets its pages.
struct Pages {
    reader: Reader,
    /// Bytes from a store, by their offsets.
    fetched: Vec<(u64, Bytes)>,
    size: u64,
    meter: Arc<Meter>,
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Pages {
    type T = std::io::Empty;

    fn get_read(&self, _: u64) -> Result<Self::T, ParquetError> {
        Err(ParquetError::General("it has no offset index".into()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.meter.count(|counts| counts.bytes += length as u64);
        if self.reader.as_file().is_some() {
            self.meter.fetched(1, length as u64);
            return Ok(self.reader.read(start..start.saturating_add(length as u64))?);
        }
        let before = &self.fetched[..self.fetched.partition_point(|(offset, _)| *offset <= start)];
        let page = before
            .last()
            .and_then(|(offset, bytes)| Some(bytes.slice_ref(bytes.get((start - offset) as usize..)?.get(..length)?)));
        page.ok_or_else(|| ParquetError::General("a page is not where its offset index says".into()))
    }
}
