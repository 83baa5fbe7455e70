//! Writes Parquet that is cheap to look up in, and that any reader opens.
//!
//! A lookup decompresses one page of each column and the dictionary it refers to, so both are small. Pages are zstd:
//! Snappy can be entered in the middle, but its files are nearly twice the size. Only version 1 pages and the plain
//! and dictionary encodings are used, and every column has a page index.

mod sort;
mod splice;
mod stretch;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields, Schema};
use formats::schema::{ColumnPath, CopySchema};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as Physical, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rayon::prelude::*;

pub(crate) use sort::{Gather, SortOrder, row_bytes, sort_keys, sorted, without_row_number};
pub use splice::Original;
pub use stretch::Stretch;

use crate::{Error, Result};

/// Page limits are checked after every so many rows.
const STEP_ROWS: usize = 32;

/// The shape of a file.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// The columns that rows are ordered by, ascending with nulls last. The footer says so.
    pub sort_by: Vec<ColumnPath>,
    /// A page ends once it has this many bytes before compression.
    pub page_bytes: usize,
    /// The same for 64-bit numbers that the rows are not sorted by. Scans read those most, and pay for each page.
    pub number_page_bytes: usize,
    /// A page ends once it has this many rows.
    pub page_rows: usize,
    /// Once a row group's dictionary has this many bytes, the rest of that column is plain.
    pub dictionary_bytes: usize,
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// A row group ends once it has this many encoded bytes. It is held in memory until then.
    pub row_group_bytes: usize,
    /// Entries for the footer.
    pub metadata: Vec<KeyValue>,
}

impl WriteOptions {
    /// The default shape, for rows in this order.
    pub fn new(sort_by: Vec<ColumnPath>) -> Self {
        WriteOptions {
            sort_by,
            page_bytes: 16 << 10,
            number_page_bytes: 32 << 10,
            page_rows: 4096,
            dictionary_bytes: 16 << 10,
            row_group_rows: 512 << 10,
            row_group_bytes: 64 << 20,
            metadata: Vec::new(),
        }
    }

    fn properties(&self, schema: &CopySchema) -> WriterProperties {
        let leaves = schema.declared.columns();
        // INT96 has no order in Parquet.
        let ordered = |leaf: &ColumnDescPtr| leaf.physical_type() != Physical::INT96;
        let sorting = self.sort_by.iter().map_while(|column| {
            let leaf = leaves.iter().position(|leaf| leaf.path().parts() == column.names && ordered(leaf))?;
            Some(SortingColumn { column_idx: leaf as i32, descending: false, nulls_first: false })
        });
        let mut builder = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_size_limit(self.page_bytes)
            .set_data_page_row_count_limit(self.page_rows.max(1))
            .set_dictionary_page_size_limit(self.dictionary_bytes)
            .set_write_batch_size(STEP_ROWS)
            .set_statistics_enabled(EnabledStatistics::Page)
            .set_sorting_columns(Some(sorting.collect::<Vec<_>>()).filter(|columns| !columns.is_empty()))
            .set_key_value_metadata(Some(self.metadata.clone()).filter(|entries| !entries.is_empty()));
        for leaf in leaves.iter().filter(|leaf| !ordered(leaf)) {
            builder = builder.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
        }
        let is_number = |leaf: &&ColumnDescPtr| matches!(leaf.physical_type(), Physical::INT64 | Physical::DOUBLE);
        let is_sorted = |leaf: &&ColumnDescPtr| self.sort_by.iter().any(|column| leaf.path().parts() == column.names);
        for leaf in leaves.iter().filter(|leaf| is_number(leaf) && !is_sorted(leaf)) {
            builder = builder.set_column_data_page_size_limit(leaf.path().clone(), self.number_page_bytes);
        }
        builder.build()
    }
}

/// Writes one Parquet file. After an error it must be dropped.
pub struct Writer<W: Write + Send> {
    path: String,
    file: SerializedFileWriter<W>,
    factory: ArrowRowGroupWriterFactory,
    fields: Fields,
    options: WriteOptions,
    /// The row group in progress: its leaves, if it has begun, and its rows.
    leaves: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl<W: Write + Send> Writer<W> {
    /// Starts a file in `out`, for batches with the schema's `carried` fields. `path` names it in errors.
    pub fn new(path: impl ToString, out: W, schema: &CopySchema, options: WriteOptions) -> Result<Self> {
        let path = path.to_string();
        let properties = Arc::new(options.properties(schema));
        let file = SerializedFileWriter::new(out, schema.declared.root_schema_ptr(), properties.clone());
        // Column writers take their types from a file writer, and this one only lends them the encoded schema.
        let template = SerializedFileWriter::new(io::sink(), schema.encoded.root_schema_ptr(), properties);
        let (file, template) = (file.map_err(failed(&path))?, template.map_err(failed(&path))?);
        let factory = ArrowRowGroupWriterFactory::new(&template, Arc::new(Schema::new(schema.carried.clone())));
        Ok(Writer { path, file, factory, fields: schema.carried.clone(), options, leaves: Vec::new(), rows: 0 })
    }

    /// Appends rows that are in order, and that follow the ones before them.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        check_columns(&self.path, &self.fields, batch)?;
        self.encode(batch).map_err(failed(&self.path))
    }

    /// Appends a row group for each of `groups`, whose ordered `rows` are asked for and encoded on all cores.
    pub fn write_row_groups<'a, G: Sync, S: Into<Stretch<'a>>>(
        &mut self,
        groups: &[G],
        rows: impl Fn(&G) -> Result<Vec<S>> + Sync,
    ) -> Result<()> {
        self.end_row_group().map_err(failed(&self.path))?;
        // Encoded groups wait in memory for their turn.
        for groups in groups.chunks(4 * rayon::current_num_threads()) {
            let (path, fields, factory) = (&self.path, &self.fields, &self.factory);
            let (schema, first) = (self.file.schema_descr(), self.file.flushed_row_groups().len());
            let encode = |(number, group): (usize, &G)| {
                let rows: Vec<Stretch> = rows(group)?.into_iter().map(Into::into).collect();
                rows.iter().try_for_each(|stretch| check_columns(path, fields, stretch.source()))?;
                let leaves = factory.create_column_writers(first + number);
                leaves.and_then(|leaves| encode_columns(schema, fields, leaves, &rows)).map_err(failed(path))
            };
            let encoded: Result<Vec<_>> = groups.par_iter().enumerate().with_max_len(1).map(encode).collect();
            encoded?.into_iter().try_for_each(|chunks| self.append(chunks)).map_err(failed(&self.path))?;
        }
        Ok(())
    }

    /// Sorts rows in memory, and appends them as row groups of their own. Equal rows keep their order.
    pub fn sort_and_write(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let order = SortOrder::new(&self.fields, &self.options.sort_by)?;
        let mut next_row = 0;
        let keyed = batches.iter().map(|batch| order.keyed(batch, &mut next_row)).collect::<Result<Vec<_>>>()?;
        self.end_row_group().map_err(failed(&self.path))?;
        sorted(&keyed, |block| self.write(&order.unkeyed(&block)?))?;
        self.end_row_group().map_err(failed(&self.path))
    }

    /// The file's size so far, with an estimate for the row group in progress.
    pub fn size(&self) -> u64 {
        (self.file.bytes_written() + self.pending_bytes()) as u64
    }

    /// Writes the footer, and returns it.
    pub fn finish(mut self) -> Result<ParquetMetaData> {
        self.end_row_group().and_then(|()| self.file.finish()).map_err(failed(&self.path))
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        let (most_rows, mut start) = (self.options.row_group_rows.max(1), 0);
        while start < batch.num_rows() {
            if self.leaves.is_empty() {
                self.leaves = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            }
            // Steps keep their rhythm across batches, since vectorized readers are faster on pages of round row counts.
            let end =
                if self.rows.is_multiple_of(STEP_ROWS) { most_rows } else { self.rows.next_multiple_of(STEP_ROWS) };
            let part = batch.slice(start, (batch.num_rows() - start).min(end.min(most_rows) - self.rows));
            let mut writers = self.leaves.iter_mut();
            for (field, column) in self.fields.iter().zip(part.columns()) {
                for (leaf, writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                }
            }
            start += part.num_rows();
            self.rows += part.num_rows();
            if self.rows == most_rows || self.pending_bytes() >= self.options.row_group_bytes {
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let chunks = self.leaves.drain(..).map(ArrowColumnWriter::close).collect::<Result<_, _>>()?;
        self.append(chunks)
    }

    fn append(&mut self, chunks: Vec<ArrowColumnChunk>) -> Result<(), ParquetError> {
        let declared = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (mut chunk, leaf) in chunks.into_iter().zip(declared) {
            if leaf.physical_type() == Physical::INT96 {
                redeclare(&mut chunk, leaf)?;
            }
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }
}

fn check_columns(path: &str, fields: &Fields, batch: &RecordBatch) -> Result<()> {
    let given = batch.schema_ref().fields();
    let fits = |(field, given): (&FieldRef, &FieldRef)| field.data_type() == given.data_type();
    if given.len() != fields.len() || !fields.iter().zip(given).all(fits) {
        return Err(Error::Settings(format!("cannot write {path}: the rows do not have its columns")));
    }
    Ok(())
}

/// Encodes one row group, with its top-level columns in parallel.
fn encode_columns(
    schema: &SchemaDescriptor,
    fields: &Fields,
    leaves: Vec<ArrowColumnWriter>,
    rows: &[Stretch],
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let mut columns: Vec<Vec<_>> = fields.iter().map(|_| Vec::new()).collect();
    for (leaf, writer) in leaves.into_iter().enumerate() {
        columns[schema.get_column_root_idx(leaf)].push(writer);
    }
    let encode = |(column, mut writers): (usize, Vec<ArrowColumnWriter>)| {
        for stretch in rows {
            let leaves = compute_leaves(&fields[column], &stretch.column(column)?)?;
            leaves.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()
    };
    let chunks: Result<Vec<_>, _> = columns.into_par_iter().enumerate().with_max_len(1).map(encode).collect();
    Ok(chunks?.into_iter().flatten().collect())
}

/// Gives a chunk another type with the same bytes. The Parquet library cannot write INT96 from Arrow.
fn redeclare(chunk: &mut ArrowColumnChunk, leaf: ColumnDescPtr) -> Result<(), ParquetError> {
    let old = &mut chunk.close_mut().metadata;
    *old = ColumnChunkMetaData::builder(leaf)
        .set_compression(old.compression())
        .set_encodings_mask(*old.encodings_mask())
        .set_num_values(old.num_values())
        .set_total_compressed_size(old.compressed_size())
        .set_total_uncompressed_size(old.uncompressed_size())
        .set_dictionary_page_offset(old.dictionary_page_offset())
        .set_data_page_offset(old.data_page_offset())
        .build()?;
    Ok(())
}

fn failed(path: &str) -> impl Fn(ParquetError) -> Error {
    move |error| match error {
        ParquetError::External(cause) => Error::io(path, cause.downcast().map_or_else(io::Error::other, |io| *io)),
        other => Error::io(path, io::Error::other(other)),
    }
}
