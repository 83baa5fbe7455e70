//! The bytes that values take once each is written out. Arrow's own sizes count shared and unused buffers instead.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

/// The bytes of all of a batch's values.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| bytes(column, 0..batch.num_rows())).sum()
}

/// The bytes of the values in `rows`. An element of a list counts as at least one.
pub fn bytes(array: &dyn Array, rows: Range<usize>) -> u64 {
    let views = |views: &[u128]| views[rows.clone()].iter().map(|view| u64::from(*view as u32)).sum();
    let elements =
        |values: &dyn Array, elements: Range<usize>| bytes(values, elements.clone()).max(elements.len() as u64);
    match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets(), rows).len() as u64,
        DataType::LargeUtf8 => span(array.as_string::<i64>().value_offsets(), rows).len() as u64,
        DataType::Binary => span(array.as_binary::<i32>().value_offsets(), rows).len() as u64,
        DataType::LargeBinary => span(array.as_binary::<i64>().value_offsets(), rows).len() as u64,
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            elements(list.values(), span(list.value_offsets(), rows))
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            elements(list.values(), span(list.value_offsets(), rows))
        }
        DataType::FixedSizeList(_, size) => {
            elements(array.as_fixed_size_list().values(), rows.start * *size as usize..rows.end * *size as usize)
        }
        DataType::Map(..) => elements(array.as_map().entries(), span(array.as_map().value_offsets(), rows)),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| bytes(column, rows.clone())).sum(),
        DataType::FixedSizeBinary(width) => *width as u64 * rows.len() as u64,
        DataType::Null | DataType::Boolean => rows.len() as u64,
        other => {
            let average = || array.get_buffer_memory_size().div_ceil(array.len().max(1));
            (other.primitive_width().unwrap_or_else(average) * rows.len()) as u64
        }
    }
}

/// How many rows it makes to unnest `depth` levels of the list in `row`.
pub fn unnested_rows(array: &dyn Array, rows: Range<usize>, depth: usize) -> u64 {
    let (values, elements) = match array.data_type() {
        DataType::List(_) if depth > 0 => {
            (array.as_list::<i32>().values(), span(array.as_list::<i32>().value_offsets(), rows))
        }
        DataType::LargeList(_) if depth > 0 => {
            (array.as_list::<i64>().values(), span(array.as_list::<i64>().value_offsets(), rows))
        }
        DataType::FixedSizeList(_, size) if depth > 0 => {
            (array.as_fixed_size_list().values(), rows.start * *size as usize..rows.end * *size as usize)
        }
        _ => return rows.len() as u64,
    };
    unnested_rows(values, elements, depth - 1)
}

fn span<O: OffsetSizeTrait>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}
