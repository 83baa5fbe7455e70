//! Rows as an Arrow IPC stream. What a client needs for paging travels in the schema's metadata.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::StreamWriter;

use super::{Attempt, Found, RenderError, Sink, page};

/// Keeps each record batch's `_key` column within 32-bit offsets, however long the keys.
const KEY_BYTES_PER_BATCH: usize = 16 << 20;

pub(super) fn write(found: &Found, limit: Option<u64>, sink: &mut Sink) -> Result<Attempt, RenderError> {
    let Found { lookup, answer, .. } = found;
    let key_field = lookup.batch.then(|| Arc::new(Field::new("_key", DataType::Utf8, false)));
    let fields: Vec<_> = key_field.into_iter().chain(answer.rows.schema_ref().fields().iter().cloned()).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, paging(found, limit)));

    let rows = within_limit(found, limit)?;
    let pages = lookup.keys.iter().zip(&answer.keys);
    let mut keys = pages.flat_map(|(text, key)| std::iter::repeat_n(text, page(key, limit).len()));
    let batch_rows = KEY_BYTES_PER_BATCH.div_ceil(lookup.keys.iter().map(String::len).max().unwrap_or(0).max(1));
    let mut stream = StreamWriter::try_new(Vec::new(), &schema)?;
    for start in (0..rows.num_rows()).step_by(batch_rows) {
        let part = rows.slice(start, batch_rows.min(rows.num_rows() - start));
        let key_column = lookup.batch.then(|| {
            Arc::new(StringArray::from_iter_values(Vec::from_iter(keys.by_ref().take(part.num_rows())))) as ArrayRef
        });
        let columns = key_column.into_iter().chain(part.columns().iter().cloned()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(part.num_rows()));
        let part = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        if lend(&mut stream, sink, |stream| stream.write(&part))? {
            return Ok(Attempt::TooLarge { rows: start + part.num_rows() });
        }
    }
    let over = lend(&mut stream, sink, StreamWriter::finish)?;
    Ok(if over { Attempt::TooLarge { rows: rows.num_rows() } } else { Attempt::Fits })
}

/// Lets the stream write to the sink's bytes, and tells whether they are now over the cap.
fn lend(
    stream: &mut StreamWriter<Vec<u8>>,
    sink: &mut Sink,
    write: impl FnOnce(&mut StreamWriter<Vec<u8>>) -> arrow::error::Result<()>,
) -> Result<bool, RenderError> {
    sink.bytes.append(stream.get_mut());
    std::mem::swap(stream.get_mut(), &mut sink.bytes);
    write(stream)?;
    std::mem::swap(stream.get_mut(), &mut sink.bytes);
    sink.is_over()
}

fn within_limit(found: &Found, limit: Option<u64>) -> Result<RecordBatch, RenderError> {
    let rows = &found.answer.rows;
    if found.rows_within(limit) == rows.num_rows() {
        return Ok(rows.clone());
    }
    let mut kept = vec![false; rows.num_rows()];
    for key in &found.answer.keys {
        kept[page(key, limit)].fill(true);
    }
    Ok(filter_record_batch(rows, &BooleanArray::from(kept))?)
}

fn paging(found: &Found, limit: Option<u64>) -> HashMap<String, String> {
    let value_count: u64 = found.answer.keys.iter().map(|key| key.value_count).sum();
    let mut metadata = HashMap::from([
        ("needle.value_count".to_owned(), value_count.to_string()),
        ("needle.index_version".to_owned(), found.index_version.to_owned()),
    ]);
    metadata.extend(limit.map(|limit| ("needle.limit".to_owned(), limit.to_string())));
    metadata
}
