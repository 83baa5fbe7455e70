//! One table's rows in a frame: a short description, then the Arrow buffers as they are in memory.
//!
//! Columns are named by field id, so a frame still fits its table after fields are appended.

use std::collections::HashMap;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array, new_null_array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Float64Type, Int64Type, SchemaRef, TimeUnit, TimestampMicrosecondType};
use zerocopy::little_endian::{I32, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{RowsError, read_u32};
use crate::schema::field_id;
use crate::wire::{Damage, Input, records};

const TEXT: u8 = 1;
const BYTES: u8 = 2;
const LONG: u8 = 3;
const DOUBLE: u8 = 4;
const BOOL: u8 = 5;
const DATETIME: u8 = 6;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Column {
    field_id: I32,
    kind: u8,
    has_nulls: u8,
}

fn kind_of(data_type: &DataType) -> Option<u8> {
    Some(match data_type {
        DataType::Utf8 => TEXT,
        DataType::Binary => BYTES,
        DataType::Int64 => LONG,
        DataType::Float64 => DOUBLE,
        DataType::Boolean => BOOL,
        DataType::Timestamp(TimeUnit::Microsecond, _) => DATETIME,
        _ => return None,
    })
}

/// Appends the description of `batch` to `head`, and gives the buffers that follow it, uncopied.
pub(super) fn encode_rows(batch: &RecordBatch, head: &mut Vec<u8>) -> Result<Vec<Buffer>, RowsError> {
    let rows = u32::try_from(batch.num_rows()).map_err(|_| RowsError::TooLarge)?;
    let mut columns = Vec::with_capacity(batch.num_columns());
    let mut buffers = Vec::with_capacity(3 * batch.num_columns());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let (id, kind) = field_id(field)
            .zip(kind_of(field.data_type()))
            .ok_or_else(|| RowsError::Unsupported(field.name().clone()))?;
        // A column of nulls is left out. The first always stays, so that bytes vouch for the row count.
        if array.null_count() == array.len() && !columns.is_empty() {
            continue;
        }
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        columns.push(Column { field_id: id.into(), kind, has_nulls: nulls.is_some().into() });
        buffers.extend(nulls.map(|nulls| bitmap(nulls.inner().sliced(), array.len())));
        match kind {
            TEXT => buffers.extend(strings(array.as_string::<i32>().offsets(), array.as_string::<i32>().values())),
            BYTES => buffers.extend(strings(array.as_binary::<i32>().offsets(), array.as_binary::<i32>().values())),
            LONG => buffers.push(array.as_primitive::<Int64Type>().values().inner().clone()),
            DOUBLE => buffers.push(array.as_primitive::<Float64Type>().values().inner().clone()),
            BOOL => buffers.push(bitmap(array.as_boolean().values().sliced(), array.len())),
            _ => buffers.push(array.as_primitive::<TimestampMicrosecondType>().values().inner().clone()),
        }
    }
    head.extend(rows.to_le_bytes());
    head.extend((columns.len() as u32).to_le_bytes());
    head.extend(columns.as_bytes());
    Ok(buffers)
}

fn bitmap(bits: Buffer, rows: usize) -> Buffer {
    bits.slice_with_length(0, rows.div_ceil(8))
}

fn strings(offsets: &OffsetBuffer<i32>, values: &Buffer) -> [Buffer; 2] {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    [offsets.inner().inner().clone(), values.slice_with_length(first, last - first)]
}

/// The rows of a [`Part`](super::Part), in the table's present `schema`. A field that they lack is null.
pub fn decode_rows(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch, RowsError> {
    let mut input = Input(bytes);
    let rows = read_u32(&mut input)? as usize;
    let count = read_u32(&mut input)? as usize;
    let columns: &[Column] = records(input.take(count.saturating_mul(size_of::<Column>()))?)?;
    if columns.is_empty() {
        return Err(Damage("rows have no columns").into());
    }
    let fields = schema.fields();
    let places: HashMap<_, _> = fields.iter().enumerate().map(|(place, field)| (field_id(field), place)).collect();
    let mut arrays = vec![None; fields.len()];
    for column in columns {
        let id = column.field_id.get();
        let place = places.get(&Some(id)).filter(|place| kind_of(fields[**place].data_type()) == Some(column.kind));
        let place = *place.ok_or(RowsError::UnknownField(id))?;
        arrays[place] = Some(decode_column(&mut input, column, fields[place].data_type(), rows)?);
    }
    if !input.0.is_empty() {
        return Err(Damage("bytes follow the last column").into());
    }
    let arrays = arrays.into_iter().zip(fields);
    let arrays = arrays.map(|(array, field)| array.unwrap_or_else(|| new_null_array(field.data_type(), rows)));
    RecordBatch::try_new(schema.clone(), arrays.collect()).map_err(|_| Damage("a required field has nulls").into())
}

/// Copies, so that buffers are aligned and a few rows do not keep a whole segment in memory.
fn decode_column(input: &mut Input, column: &Column, data_type: &DataType, rows: usize) -> Result<ArrayRef, Damage> {
    let nulls = (column.has_nulls != 0).then(|| input.take(rows.div_ceil(8))).transpose()?;
    let buffers = match column.kind {
        TEXT | BYTES => {
            let stored: &[U32] = records(input.take((rows + 1).saturating_mul(4))?)?;
            let offsets: Vec<u32> = stored.iter().map(|offset| offset.get().wrapping_sub(stored[0].get())).collect();
            let values = input.take(offsets[rows] as usize)?;
            vec![Buffer::from_vec(offsets), Buffer::from(values)]
        }
        BOOL => vec![Buffer::from(input.take(rows.div_ceil(8))?)],
        _ => vec![Buffer::from(input.take(rows.saturating_mul(8))?)],
    };
    let data = ArrayData::builder(data_type.clone()).len(rows).null_bit_buffer(nulls.map(Buffer::from));
    data.buffers(buffers).build().map(make_array).map_err(|_| Damage("a column's offsets or text are not valid"))
}
