//! One open Parquet file: its footer, its column chunks and its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use bytes::Bytes;
use formats::file::{Constant, Identity};
use formats::footer::{FooterError, check_footer};
use formats::schema::{Binding, FileSchema, Projection, encode_file_schema};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::metadata::{ParquetStatisticsPolicy, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::{Decoder, ReadAhead, guarded, typed};
use crate::store::{Location, Reader, merge_ranges, read_wave};
use crate::{Control, Error, Result};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length, then the magic bytes.
const TRAILER: u64 = 8;
const MAX_FOOTER: u64 = 1 << 30;

/// On disk a read is cheap, and a small one stays in the CPU's cache.
const LOCAL_READ: u64 = 64 << 10;
/// A request to a store costs as much as megabytes of transfer.
const REMOTE_TAIL: u64 = 256 << 10;
const REMOTE_READ: u64 = 8 << 20;
const REMOTE_READ_ALL_COLUMNS: u64 = 64 << 20;

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 8 << 20;

/// Whether a file starts with Parquet's magic bytes. One that is cut short or encrypted does, and fails to open.
pub fn is_parquet(location: &Location, identity: &Identity) -> Result<bool> {
    let length = MAGIC.len() as u64;
    Ok(identity.size >= length
        && matches!(&location.open(Some(identity))?.read(0..length)?[..], MAGIC | ENCRYPTED_MAGIC))
}

/// One version of a Parquet file, with its footer read. Clones share it.
#[derive(Clone)]
pub struct ParquetFile {
    path: Arc<str>,
    reader: Reader,
    remote: bool,
    /// The end of the file, and where that starts. Of a small file, it is the whole.
    tail: (u64, Bytes),
    metadata: Arc<ParquetMetaData>,
    schema: Arc<[u8]>,
}

impl ParquetFile {
    /// As [`Self::open`], but `None` for a file that neither starts like Parquet nor is named so.
    pub(crate) fn open_if_parquet(location: &Location, identity: &Identity) -> Result<Option<Self>> {
        let named_so = || location.name().to_ascii_lowercase().ends_with(".parquet");
        match ParquetFile::open(location, identity) {
            Err(Error::Unreadable { .. }) if !named_so() && !is_parquet(location, identity)? => Ok(None),
            file => file.map(Some),
        }
    }

    /// Reads and checks the footer. This and every later read fail with [`Error::Stale`] on another version.
    pub fn open(location: &Location, identity: &Identity) -> Result<Self> {
        let path: Arc<str> = location.to_string().into();
        let unreadable = |reason: &dyn ToString| Error::unreadable(&path, reason.to_string());
        let (reader, size) = (location.open(Some(identity))?, identity.size);
        if size < MAGIC.len() as u64 + TRAILER {
            return Err(unreadable(&format!(
                "it has {size} bytes, too few for Parquet; it may still be being written"
            )));
        }
        let remote = location.as_local().is_none();
        let tail_start = size.saturating_sub(if remote { REMOTE_TAIL } else { LOCAL_READ });
        let tail = reader.read(tail_start..size)?;
        let footer_end = size - TRAILER;
        let footer_start = match tail[tail.len() - TRAILER as usize..].split_first_chunk() {
            Some((length, MAGIC)) => Some(u64::from(u32::from_le_bytes(*length)))
                .filter(|length| *length <= MAX_FOOTER)
                .and_then(|length| footer_end.checked_sub(length))
                .ok_or_else(|| unreadable(&FooterError::Damaged))?,
            Some((_, ENCRYPTED_MAGIC)) => return Err(unreadable(&FooterError::Encrypted)),
            _ => {
                return Err(unreadable(
                    &"it does not end as Parquet does; it may be cut short, or still being written",
                ));
            }
        };
        let footer = match footer_start.checked_sub(tail_start) {
            Some(start) => tail.slice(start as usize..(footer_end - tail_start) as usize),
            None => reader.read(footer_start..footer_end)?,
        };
        check_footer(&footer).map_err(|error| unreadable(&error))?;
        let (metadata, schema) = guarded(&path, || {
            let metadata = decode_footer(&footer, footer_start).map_err(|error| typed(&path, error))?;
            let schema = encode_file_schema(metadata.file_metadata().schema_descr()).map_err(|e| unreadable(&e))?;
            Ok((Arc::new(metadata), schema.into()))
        })?;
        Ok(ParquetFile { path, reader, remote, tail: (tail_start, tail), metadata, schema })
    }

    /// The footer, without statistics. In a row group that has rows, every chunk's `byte_range` is inside the file.
    pub fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }

    /// The schema in its stored form, which [`FileSchema::decode`] reads.
    pub fn schema_bytes(&self) -> &[u8] {
        &self.schema
    }

    /// The schema, bound to a table's way of naming columns.
    pub fn schema(&self, binding: &Binding) -> Result<FileSchema> {
        FileSchema::decode(&self.schema, binding).map_err(|error| Error::unreadable(&self.path, error))
    }

    /// The rows of all row groups.
    pub fn num_rows(&self) -> u64 {
        self.metadata.row_groups().iter().fold(0, |rows, group| rows.saturating_add(group.num_rows().unsigned_abs()))
    }

    /// Every row in order, as the `wanted` columns. An error is the last item.
    pub fn batches(
        &self,
        binding: &Binding,
        wanted: &Fields,
        constants: &[Constant],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let projection = Projection::new(&self.schema(binding)?, wanted);
        let projection = projection.map_err(|error| Error::unreadable(&self.path, error))?;
        Ok(self.scan(Arc::new(projection), 0..self.metadata.num_row_groups(), constants))
    }

    /// The same for some row groups, and a projection of this file's schema.
    pub fn scan(
        &self,
        projection: Arc<Projection>,
        mut row_groups: Range<usize>,
        constants: &[Constant],
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let (file, constants) = (self.clone(), constants.to_vec());
        let mut decoder: Option<Decoder> = None;
        std::iter::from_fn(move || {
            let item = loop {
                if let Some(item) = decoder.as_mut().and_then(|rows| rows.next(&file.path, &projection, &constants)) {
                    break item;
                }
                let row_group = row_groups.find(|group| file.metadata.row_group(*group).num_rows() > 0)?;
                match file.decoder(&projection, row_group) {
                    Ok(next) => decoder = Some(next),
                    Err(error) => break Err(error),
                }
            };
            if item.is_err() {
                row_groups = 0..0;
            }
            Some(item)
        })
    }

    /// A reader for each of `leaves` in a row group that has rows. On a store, their first bytes come in one wave.
    pub(crate) fn chunks(&self, row_group: usize, leaves: &[usize]) -> Result<Vec<ReadAhead>> {
        let group = self.metadata.row_group(row_group);
        let ranges =
            leaves.iter().map(|leaf| group.column(*leaf).byte_range()).map(|(start, length)| start..start + length);
        let ahead = match self.remote {
            true => (REMOTE_READ_ALL_COLUMNS / leaves.len().max(1) as u64).clamp(LOCAL_READ, REMOTE_READ),
            false => LOCAL_READ,
        };
        let mut known = Vec::new();
        if self.remote {
            let heads = ranges.clone().filter(|range| range.start < self.tail.0 && !range.is_empty());
            let heads = heads.map(|range| range.start..range.end.min(range.start + ahead));
            let heads = merge_ranges(heads.collect(), LOCAL_READ, REMOTE_READ);
            let requests: Vec<_> = heads.iter().map(|head| (&self.reader, head.clone())).collect();
            known.extend(heads.iter().map(|head| head.start).zip(read_wave(&requests, &Control::default())?));
        }
        known.push(self.tail.clone());
        let chunks = ranges.map(|range| {
            let holder = known[..known.partition_point(|(start, _)| *start <= range.start)].last();
            let first = holder.map(|(start, bytes)| bytes.slice(bytes.len().min((range.start - start) as usize)..));
            ReadAhead::new(self.path.clone(), self.reader.clone(), range, ahead, first.unwrap_or_default())
        });
        Ok(chunks.collect())
    }

    fn decoder(&self, projection: &Projection, row_group: usize) -> Result<Decoder> {
        let (group, leaves) = (self.metadata.row_group(row_group), projection.leaves());
        let chunks = self.chunks(row_group, leaves)?;
        let rows = group.num_rows() as usize;
        Decoder::new(&self.path, projection, rows, batch_rows(group, leaves), |leaf| {
            let chunk = Arc::new(chunks[leaves.partition_point(|other| *other < leaf)].clone());
            let pages = SerializedPageReader::new(chunk, group.column(leaf), rows, None);
            Ok(Box::new(pages.map_err(|error| typed(&self.path, error))?))
        })
    }
}

/// Decodes a footer that starts at `data_end`, and checks its row groups against the file.
fn decode_footer(footer: &[u8], data_end: u64) -> parquet::errors::Result<ParquetMetaData> {
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let mut metadata = ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?.into_builder();
    let refuse = |reason: &str| Err(parquet::errors::ParquetError::External(reason.into()));
    let mut groups = metadata.take_row_groups();
    for group in groups.iter_mut().filter(|group| group.num_rows() != 0) {
        let rows = group.num_rows();
        if rows < 0 || group.columns().is_empty() {
            return refuse("a row group claims rows that it cannot have");
        }
        for chunk in group.columns_mut() {
            // Some writers give 0 for a dictionary that is absent, or that is first among the data pages.
            if chunk.dictionary_page_offset() == Some(0) {
                *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
            }
            if chunk.file_path().is_some_and(|path| !path.is_empty()) {
                return refuse("its columns are in other files, as in a `_metadata` summary; use those files");
            }
            if chunk.num_values() < rows || !ends_by(chunk, data_end) {
                return refuse("its footer claims more than the file holds");
            }
        }
    }
    Ok(metadata.set_row_groups(groups).build())
}

fn ends_by(chunk: &ColumnChunkMetaData, end: u64) -> bool {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()));
    matches!((start, u64::try_from(chunk.compressed_size())), (Ok(start), Ok(length)) if start + length <= end)
}

/// Fewer rows to a batch where rows are large.
fn batch_rows(group: &RowGroupMetaData, leaves: &[usize]) -> usize {
    let row_bytes = leaves.iter().map(|leaf| group.column(*leaf)).fold(1, |bytes: u64, chunk| {
        let size = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
        bytes.saturating_add((size / group.num_rows()).max(chunk.column_descr().type_length().into()).max(0) as u64)
    });
    (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS) as usize
}
