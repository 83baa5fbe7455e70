//! Copying row groups from one file to another as bytes, with their statistics and page indexes.

use std::io::Write;

use formats::file::Identity;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};

use super::{Writer, failed};
use crate::Result;
use crate::scan::{ReadAhead, guarded, typed};
use crate::store::Location;

/// A file whose row groups may be copied.
pub struct Original {
    bytes: ReadAhead,
    metadata: ParquetMetaData,
}

impl Original {
    /// Reads the whole footer and the page indexes of a file that [`ParquetFile`](crate::scan::ParquetFile) opens.
    pub fn open(location: &Location, identity: &Identity) -> Result<Self> {
        let bytes = ReadAhead::whole(location, identity)?;
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let reader = ParquetMetaDataReader::new().with_metadata_options(Some(options));
        let reader = reader.with_page_index_policy(PageIndexPolicy::Optional);
        let metadata = guarded(location, || reader.parse_and_finish(&bytes).map_err(|error| typed(location, error)))?;
        Ok(Original { bytes, metadata })
    }
}

impl<W: Write + Send> Writer<W> {
    /// Whether `original` has exactly this file's columns, and the page indexes that they must have here.
    pub fn can_copy(&self, Original { metadata, .. }: &Original) -> bool {
        let is_indexed = metadata.column_index().is_some() && metadata.offset_index().is_some();
        is_indexed && metadata.file_metadata().schema_descr().columns() == self.file.schema_descr().columns()
    }

    /// Appends a row group of a file that it [can copy](Self::can_copy). Its rows follow the ones before them.
    pub fn copy_row_group(&mut self, original: &Original, group: usize) -> Result<()> {
        self.end_row_group().and_then(|()| self.splice(original, group)).map_err(failed(&self.path))
    }

    fn splice(&mut self, Original { bytes, metadata }: &Original, number: usize) -> Result<(), ParquetError> {
        let (from, mut to) = (metadata.row_group(number), self.file.next_row_group()?);
        for (leaf, chunk) in from.columns().iter().enumerate() {
            let close = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: from.num_rows() as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: metadata.column_index().map(|index| index[number][leaf].clone()),
                offset_index: metadata.offset_index().map(|index| index[number][leaf].clone()),
            };
            to.append_column(bytes, close)?;
        }
        to.close().map(drop)
    }
}
