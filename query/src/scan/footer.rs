//! Footers and page indexes, read once and kept.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use formats::file::Identity;
use needle::store::{Reader, read_wave};
use needle::{Control, Error, Result};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::files::DataFile;
use super::meter::Meter;
use super::table::sql_type;

/// The first read, which has all the metadata of a small file.
const TAIL_BYTES: u64 = 128 << 10;

pub(super) struct Footer {
    /// For reading columns in the types that SQL sees.
    pub metadata: ArrowReaderMetadata,
    /// The field id of each column.
    ids: Vec<Option<i32>>,
}

pub(super) struct Footers(Cache<String, Arc<Footer>, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<String, Arc<Footer>> for BySize {
    fn weight(&self, path: &String, footer: &Arc<Footer>) -> u64 {
        /// About what a column takes in the Arrow schema and its readers' description.
        const FIELD_BYTES: usize = 512;
        (path.len() + footer.metadata.metadata().memory_size() + footer.ids.len() * FIELD_BYTES) as u64
    }
}

impl Footers {
    pub fn new(bytes: u64) -> Self {
        // Few items make one shard, so that a large file's page index fits.
        Footers(Cache::with_weighter(32, bytes, BySize))
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    pub async fn of(&self, file: &Arc<DataFile>, meter: &Arc<Meter>) -> Result<Arc<Footer>> {
        let read = async {
            let (file, meter) = (file.clone(), meter.clone());
            super::blocking(move |control| Footer::read(&file, &meter, control).map(Arc::new)).await
        };
        self.0.get_or_insert_async(file.path(), read).await
    }
}

/// Opens a data file. One that is gone or has another size is an error, now or when it is read.
pub(super) fn open(file: &DataFile) -> Result<Reader> {
    file.location.open(Some(&Identity { size: file.bytes(), mtime_ns: None, etag: None }))
}

impl Footer {
    fn read(file: &DataFile, meter: &Meter, control: &Control) -> Result<Self> {
        let (reader, size) = (open(file)?, file.bytes());
        let unreadable = |error: ParquetError| Error::unreadable(file.path(), error);
        let decoder = ParquetMetaDataPushDecoder::try_new(size).map_err(unreadable)?;
        let mut decoder = decoder.with_offset_index_policy(PageIndexPolicy::Required);
        let mut ranges = Vec::from_iter(Some(size.saturating_sub(TAIL_BYTES)..size));
        let metadata = loop {
            let requests: Vec<_> = ranges.iter().map(|range| (&reader, range.clone())).collect();
            let replies = read_wave(&requests, control)?;
            meter.fetched(replies.len(), replies.iter().map(|bytes| bytes.len() as u64).sum());
            decoder.push_ranges(ranges, replies).map_err(unreadable)?;
            match decoder.try_decode().map_err(unreadable)? {
                DecodeResult::NeedsData(more) => ranges = more,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(Error::unreadable(file.path(), "it has no footer")),
            }
        };
        let rows: i64 = metadata.row_groups().iter().map(|group| group.num_rows()).sum();
        if metadata.num_row_groups() != file.groups.len() || rows as u64 != file.rows() {
            return Err(Error::unreadable(file.path(), "its rows are not those that its manifest lists"));
        }
        let stored = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).map_err(unreadable)?;
        let ids = stored.schema().fields().iter().map(|field| formats::schema::field_id(field)).collect();
        Ok(Footer { metadata: retyped(&stored, |_, stored| sql_type(stored)).map_err(unreadable)?, ids })
    }

    /// The place in the file of the column with this field id, unless it was added later.
    pub fn leaf(&self, id: Option<i32>) -> Option<usize> {
        self.ids.iter().position(|stored| *stored == id)
    }
}

/// The same metadata, for reading each column in the type that `choose` gives for its place and present type.
pub(super) fn retyped(
    metadata: &ArrowReaderMetadata,
    choose: impl Fn(usize, &DataType) -> DataType,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let retype =
        |(leaf, field): (usize, &FieldRef)| field.as_ref().clone().with_data_type(choose(leaf, field.data_type()));
    let schema = Schema::new(Vec::from_iter(metadata.schema().fields().iter().enumerate().map(retype)));
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}
