//! Ordering rows in memory.
//!
//! A *keyed* batch has one more column, its last: bytes that compare as the rows should. They end in the row's number,
//! so that rows with equal values keep their order however they are split and merged.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, BinaryBuilder, RecordBatch};
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use formats::schema::ColumnPath;

use crate::{Error, Result};

/// An order of rows: ascending by some columns, with nulls last.
pub(crate) struct SortOrder {
    columns: Vec<ColumnPath>,
    converter: RowConverter,
    plain: SchemaRef,
    keyed: SchemaRef,
}

impl SortOrder {
    pub(crate) fn new(fields: &Fields, columns: &[ColumnPath]) -> Result<Self> {
        let options = SortOptions { descending: false, nulls_first: false };
        let sort_fields = columns.iter().map(|column| {
            let field = column.field(fields).ok_or_else(|| no_column(column))?;
            Ok(SortField::new_with_options(field.data_type().clone(), options))
        });
        let converter = RowConverter::new(sort_fields.collect::<Result<_>>()?).map_err(unsortable)?;
        let keyed: Fields = fields.iter().cloned().chain([Field::new("", DataType::Binary, false).into()]).collect();
        let (plain, keyed) = (Schema::new(fields.clone()).into(), Schema::new(keyed).into());
        Ok(SortOrder { columns: columns.to_vec(), converter, plain, keyed })
    }

    /// The schema of keyed batches.
    pub(crate) fn keyed_schema(&self) -> &SchemaRef {
        &self.keyed
    }

    /// `batch` with its keys, numbering its rows from `next_row`, which moves past them.
    pub(crate) fn keyed(&self, batch: &RecordBatch, next_row: &mut u64) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|column| column.column(batch).ok_or_else(|| no_column(column)));
        let values = self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?).map_err(unsortable)?;
        let rows = batch.num_rows();
        let mut keys = BinaryBuilder::with_capacity(rows, values.lengths().sum::<usize>() + rows * size_of::<u64>());
        let (mut values, mut key) = (values.iter(), Vec::new());
        for _ in 0..rows {
            key.clear();
            key.extend_from_slice(values.next().map_or(&[], |value| value.data()));
            key.extend_from_slice(&next_row.to_be_bytes());
            *next_row += 1;
            keys.append_value(&key);
        }
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(keys.finish()));
        RecordBatch::try_new(self.keyed.clone(), columns).map_err(unsortable)
    }

    /// A keyed batch without its keys.
    pub(crate) fn unkeyed(&self, keyed: &RecordBatch) -> Result<RecordBatch> {
        RecordBatch::try_new(self.plain.clone(), keyed.columns()[..self.plain.fields().len()].to_vec())
            .map_err(unsortable)
    }
}

/// The keys of a keyed batch.
pub(crate) fn sort_keys(keyed: &RecordBatch) -> &BinaryArray {
    keyed.column(keyed.num_columns() - 1).as_binary()
}

/// The part of a key that comes from the row's values. It sorts before every key with those values.
pub(crate) fn without_row_number(key: &[u8]) -> &[u8] {
    &key[..key.len() - size_of::<u64>()]
}

/// The mean size in memory of a row.
pub(crate) fn row_bytes(batch: &RecordBatch) -> usize {
    let bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
    bytes.sum::<usize>().div_ceil(batch.num_rows().max(1))
}

/// Hands `each` the rows of keyed batches in order, a block at a time.
pub(crate) fn sorted(keyed: &[RecordBatch], mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let mut order = Vec::with_capacity(keyed.iter().map(RecordBatch::num_rows).sum());
    for (source, keys) in keyed.iter().map(sort_keys).enumerate() {
        order.extend((0..keys.len()).map(|row| (keys.value(row), source as u32, row as u32)));
    }
    // The stable sort is quick on input that is sorted in stretches, as files often are.
    order.sort_by_key(|(key, ..)| *key);
    let sizes: Vec<_> = keyed.iter().map(row_bytes).collect();
    let mut gather = Gather::default();
    for (_, source, row) in order {
        if gather.push(source as usize, row as usize, sizes[source as usize]) {
            gather.flush(keyed, &mut each)?;
        }
    }
    gather.flush(keyed, &mut each)
}

/// Collects rows from many batches into blocks.
#[derive(Default)]
pub(crate) struct Gather {
    rows: Vec<(usize, usize)>,
    bytes: usize,
}

impl Gather {
    /// The size of a full block.
    pub(crate) const BLOCK_BYTES: usize = 512 << 10;

    /// Adds a row of about `bytes`, and says whether the block is full.
    #[inline]
    pub(crate) fn push(&mut self, source: usize, row: usize, bytes: usize) -> bool {
        self.rows.push((source, row));
        self.bytes += bytes;
        self.bytes >= Self::BLOCK_BYTES
    }

    /// Hands `each` the block, unless it is empty, and starts another.
    pub(crate) fn flush(
        &mut self,
        sources: &[RecordBatch],
        each: impl FnOnce(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let block = interleave_record_batch(&sources.iter().collect::<Vec<_>>(), &self.rows).map_err(unsortable)?;
        self.rows.clear();
        self.bytes = 0;
        each(block)
    }
}

fn no_column(column: &ColumnPath) -> Error {
    Error::Settings(format!("cannot sort by {:?}: there is no such column", column.to_string()))
}

fn unsortable(error: ArrowError) -> Error {
    Error::Settings(format!("cannot sort these rows: {error}"))
}
