//! One leaf's values, from the type they were decoded in to the table's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray, StringArray};
use arrow::array::{make_array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{ArrowNativeTypeOp, Field, Int64Type, IntervalMonthDayNano, TimeUnit};
use arrow::error::ArrowError;

use super::SchemaError;
use super::file::Stored;
use super::projection::unplanned;
use crate::json::{Column, JsonOptions};
use crate::text::write_hex;
use crate::time::{Instant, nanos_per};
use crate::view::{Integers, Slices};

const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// What a leaf's values need.
#[derive(Clone, Copy, Debug)]
pub(super) enum Conversion {
    Keep,
    AllNull,
    /// A widening that Arrow does exactly.
    Cast,
    Int96,
    Interval,
    /// Timestamps or dates, to timestamps of another unit or zone.
    Instants,
    /// Times of day, multiplied into a finer unit.
    Times(i64),
    BytesAsText,
}

impl Conversion {
    /// How values of the table type `found` become `wanted`, if they can without being written as text.
    /// A `declared` type is the table's word on what the bytes mean.
    pub(super) fn plan(found: &DataType, stored: Stored, wanted: &DataType, declared: bool) -> Option<Self> {
        let exact = |number: &DataType| number.is_numeric() && !number.is_floating();
        Some(match (stored, found, wanted) {
            (Stored::Int96, _, Timestamp(..)) => Self::Int96,
            (Stored::Int96 | Stored::Interval, _, FixedSizeBinary(12)) => Self::Keep,
            (Stored::Interval, ..) if found == wanted => Self::Interval,
            (Stored::Bytes, _, Utf8) => Self::BytesAsText,
            (Stored::Int96 | Stored::Interval | Stored::Bytes, ..) => return None,
            _ if found == wanted => Self::Keep,
            (_, Null, _) => Self::AllNull,
            (_, Binary, Utf8) if declared => Self::BytesAsText,
            (_, Timestamp(..) | Date32, Timestamp(..)) => Self::Instants,
            (_, Time32(from) | Time64(from), Time64(to)) if from < to => Self::Times(nanos_per(*from) / nanos_per(*to)),
            (_, Utf8 | FixedSizeBinary(_), Binary) | (_, Binary, FixedSizeBinary(_)) => Self::Cast,
            _ if found.is_numeric() && wanted.is_floating() || exact(found) && exact(wanted) => Self::Cast,
            _ => return None,
        })
    }

    pub(super) fn apply(self, array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, SchemaError> {
        let (rows, nulls) = (array.len(), array.nulls());
        match self {
            Self::Keep => Ok(array.clone()),
            Self::AllNull => Ok(new_null_array(wanted, rows)),
            Self::Cast => cast_exactly(array, wanted),
            Self::Int96 => {
                let words = twelve_bytes(array)?;
                timestamps(rows, nulls, wanted, |row| {
                    let [low, high, day] = words(row);
                    let nanos = (u64::from(high) << 32 | u64::from(low)).cast_signed();
                    Instant::in_day(i64::from(day.cast_signed()) - JULIAN_DAY_OF_EPOCH, nanos)
                })
            }
            Self::Interval => {
                // The format calls these unsigned, but writers that have negative intervals store them signed.
                let values = (0..rows).map(twelve_bytes(array)?).map(|words| words.map(u32::cast_signed));
                let values =
                    values.map(|[months, days, ms]| IntervalMonthDayNano::new(months, days, i64::from(ms) * 1_000_000));
                Ok(Arc::new(IntervalMonthDayNanoArray::new(values.collect(), nulls.cloned())))
            }
            Self::Instants => {
                let values = Integers::new(array).ok_or_else(unplanned)?;
                timestamps(rows, nulls, wanted, |row| match array.data_type() {
                    Timestamp(unit, _) => Instant::new(values.get(row), *unit),
                    _ => Instant::in_day(values.get(row), 0),
                })
            }
            Self::Times(factor) => {
                let counts = cast_exactly(array, &Int64)?;
                let finer = counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|n| n.mul_checked(factor));
                relabel(finer?, wanted)
            }
            Self::BytesAsText => bytes_as_text(array),
        }
    }
}

/// A cast that fails where Arrow's default would give null.
pub(super) fn cast_exactly(array: &dyn Array, wanted: &DataType) -> Result<ArrayRef, SchemaError> {
    Ok(cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Each value as the text that the renderer gives it.
pub(super) fn to_text(field: &Field, array: &ArrayRef) -> Result<ArrayRef, SchemaError> {
    let column = Column::new(field, array, JsonOptions::default())?;
    strings(array.len(), array.logical_nulls().as_ref(), |row, out| column.write_text(row, out))
}

/// A column of the timestamp type `wanted`, or of text if that type cannot hold every instant.
pub(super) fn timestamps(
    rows: usize,
    nulls: Option<&NullBuffer>,
    wanted: &DataType,
    instant: impl Fn(usize) -> Instant,
) -> Result<ArrayRef, SchemaError> {
    let Timestamp(unit, zone) = wanted else { return Err(unplanned()) };
    let count = |row, unit: TimeUnit| if is_null(nulls, row) { Some(0) } else { instant(row).exactly_in(unit) };
    match (0..rows).map(|row| count(row, *unit)).collect::<Option<Vec<_>>>() {
        Some(counts) => relabel(Int64Array::new(counts.into(), nulls.cloned()), wanted),
        None => strings(rows, nulls, |row, out| instant(row).write(zone.is_some(), out)),
    }
}

/// The same values under another type of the same layout.
pub(super) fn relabel(array: impl Array, wanted: &DataType) -> Result<ArrayRef, SchemaError> {
    Ok(make_array(array.into_data().into_builder().data_type(wanted.clone()).build()?))
}

fn bytes_as_text(array: &ArrayRef) -> Result<ArrayRef, SchemaError> {
    if let Some(Ok(text)) = array.as_binary_opt().cloned().map(StringArray::try_from_binary) {
        return Ok(Arc::new(text));
    }
    // Escapes, where U+FFFD would make different keys equal.
    let values = Slices::new(array).ok_or_else(unplanned)?;
    strings(array.len(), array.nulls(), |row, out| {
        for chunk in values.get(row).utf8_chunks() {
            out.extend_from_slice(chunk.valid().as_bytes());
            for byte in chunk.invalid() {
                out.extend_from_slice(b"\\x");
                write_hex(&[*byte], out);
            }
        }
    })
}

pub(super) fn strings(
    rows: usize,
    nulls: Option<&NullBuffer>,
    write: impl Fn(usize, &mut Vec<u8>),
) -> Result<ArrayRef, SchemaError> {
    let mut text = Vec::new();
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    for row in 0..rows {
        if !is_null(nulls, row) {
            write(row, &mut text);
        }
        offsets.push(i32::try_from(text.len()).map_err(|_| ArrowError::OffsetOverflowError(text.len()))?);
    }
    Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), nulls.cloned())?))
}

/// Reads each row of twelve bytes as three little-endian words.
fn twelve_bytes(array: &ArrayRef) -> Result<impl Fn(usize) -> [u32; 3], SchemaError> {
    let array = array.as_fixed_size_binary_opt().filter(|array| array.value_length() == 12).ok_or_else(unplanned)?;
    Ok(|row| {
        let (words, _) = array.value(row).as_chunks();
        [words[0], words[1], words[2]].map(u32::from_le_bytes)
    })
}

fn is_null(nulls: Option<&NullBuffer>, row: usize) -> bool {
    nulls.is_some_and(|nulls| nulls.is_null(row))
}
