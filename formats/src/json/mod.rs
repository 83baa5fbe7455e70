//! The one renderer of rows as JSON.
//!
//! Types are resolved once for a batch, so writing a value is a jump and a copy.

#[cfg(test)]
mod tests;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::schema::{Meaning, SchemaError, is_uuid};
use crate::text::{Plain, write_hex, write_integer};
use crate::time::Instant;
use crate::view::Slices;

/// Choices of how values are written.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonOptions {
    /// Timestamps as Unix milliseconds, rounded down, in place of RFC 3339.
    pub timestamps_as_ms: bool,
}

/// Writes the rows of one batch.
pub struct RowWriter<'a> {
    members: Members<'a>,
}

impl<'a> RowWriter<'a> {
    /// Prepares to write `batch`, which may have any Arrow types.
    pub fn new(batch: &'a RecordBatch, options: JsonOptions) -> Result<Self, SchemaError> {
        Ok(RowWriter { members: Members::new(batch.schema_ref().fields(), batch.columns(), options)? })
    }

    /// Appends one row as an object, nulls included.
    pub fn write_object(&self, row: usize, out: &mut Vec<u8>) {
        self.members.write(row, out);
    }

    /// Appends one value.
    pub fn write_value(&self, row: usize, column: usize, out: &mut Vec<u8>) {
        self.members.0[column].1.write(row, out);
    }
}

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    write_utf8(text.as_bytes(), out);
}

/// An object's values, each with the bytes that come before it: `{"a":` or `,"b":`.
struct Members<'a>(Vec<(Vec<u8>, Column<'a>)>);

impl<'a> Members<'a> {
    fn new(fields: &Fields, arrays: &'a [ArrayRef], options: JsonOptions) -> Result<Self, SchemaError> {
        let mut members = Vec::with_capacity(arrays.len());
        for (field, array) in fields.iter().zip(arrays) {
            let mut lead = Vec::with_capacity(field.name().len() + 4);
            lead.push(if members.is_empty() { b'{' } else { b',' });
            write_string(field.name(), &mut lead);
            lead.push(b':');
            members.push((lead, Column::new(field, array, options)?));
        }
        Ok(Members(members))
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) {
        for (lead, column) in &self.0 {
            out.extend_from_slice(lead);
            column.write(row, out);
        }
        if self.0.is_empty() {
            out.push(b'{');
        }
        out.push(b'}');
    }
}

/// One array, ready to be written.
pub(crate) struct Column<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Null,
    String(Slices<'a>),
    /// Text that is a JSON value as it stands.
    Bare(Plain<'a>),
    /// Text that needs quotes but no escapes.
    Quoted(Plain<'a>),
    Float(Plain<'a>),
    Millis(Plain<'a>),
    Object(Members<'a>),
    List(Offsets<'a>, Box<Column<'a>>),
    Map(Offsets<'a>, Box<[Column<'a>; 2]>),
    Dictionary(Vec<usize>, Box<Column<'a>>),
    /// A type that only SQL can produce, as Arrow displays it.
    Other(ArrayFormatter<'a>),
}

enum Offsets<'a> {
    Small(&'a [i32]),
    Large(&'a [i64]),
    Every(usize),
}

impl<'a> Column<'a> {
    pub(crate) fn new(field: &Field, array: &'a dyn Array, options: JsonOptions) -> Result<Self, SchemaError> {
        let child = |field, array: &'a ArrayRef| Column::new(field, array, options).map(Box::new);
        let shape = match array.data_type() {
            DataType::Null => Shape::Null,
            DataType::Struct(fields) => Shape::Object(Members::new(fields, array.as_struct().columns(), options)?),
            DataType::List(item) => {
                let list = array.as_list();
                Shape::List(Offsets::Small(list.value_offsets()), child(item, list.values())?)
            }
            DataType::LargeList(item) => {
                let list = array.as_list();
                Shape::List(Offsets::Large(list.value_offsets()), child(item, list.values())?)
            }
            DataType::FixedSizeList(item, size) => {
                Shape::List(Offsets::Every(*size as usize), child(item, array.as_fixed_size_list().values())?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (key, value) = map.entries_fields();
                let keys = Column::new(key, map.keys(), JsonOptions::default())?;
                let values = Column::new(value, map.values(), options)?;
                Shape::Map(Offsets::Small(map.value_offsets()), Box::new([keys, values]))
            }
            DataType::Dictionary(..) => match array.as_any_dictionary() {
                dictionary if dictionary.values().is_empty() => Shape::Null,
                dictionary => Shape::Dictionary(dictionary.normalized_keys(), child(field, dictionary.values())?),
            },
            _ => match Plain::new(array, is_uuid(field)) {
                Some(plain) => Shape::of_plain(plain, Meaning::of(field), options),
                None => Shape::Other(ArrayFormatter::try_new(array, &FormatOptions::new())?),
            },
        };
        Ok(Column { nulls: array.logical_nulls(), shape })
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value's text: what its JSON string holds, or else its JSON.
    pub(crate) fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.shape {
            _ if self.is_null(row) => self.write(row, out),
            Shape::String(values) => out.extend_from_slice(values.get(row)),
            Shape::Quoted(plain) | Shape::Float(plain) => plain.write(row, out),
            Shape::Dictionary(keys, values) => values.write_text(keys[row], out),
            Shape::Other(formatter) => out.extend_from_slice(formatter.value(row).to_string().as_bytes()),
            _ => self.write(row, out),
        }
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.extend_from_slice(b"null");
        }
        match &self.shape {
            Shape::Null => out.extend_from_slice(b"null"),
            Shape::String(values) => write_utf8(values.get(row), out),
            Shape::Bare(plain) => plain.write(row, out),
            Shape::Quoted(plain) => {
                out.push(b'"');
                plain.write(row, out);
                out.push(b'"');
            }
            Shape::Float(plain) => {
                let start = out.len();
                plain.write(row, out);
                // JSON has no number for NaN or the infinities.
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            }
            Shape::Millis(plain) => write_millis(plain, row, out),
            Shape::Object(members) => members.write(row, out),
            Shape::List(offsets, items) => offsets.write(row, *b"[]", out, |item, out| items.write(item, out)),
            Shape::Map(offsets, entries) => offsets.write(row, *b"{}", out, |entry, out| {
                let [keys, values] = &**entries;
                keys.write_as_string(entry, out);
                out.push(b':');
                values.write(entry, out);
            }),
            Shape::Dictionary(keys, values) => values.write(keys[row], out),
            Shape::Other(_) => self.write_as_string(row, out),
        }
    }

    fn write_as_string(&self, row: usize, out: &mut Vec<u8>) {
        out.push(b'"');
        let start = out.len();
        self.write_text(row, out);
        escape_from(start, out);
        out.push(b'"');
    }
}

impl<'a> Shape<'a> {
    fn of_plain(plain: Plain<'a>, meaning: Option<Meaning>, options: JsonOptions) -> Self {
        match (plain, meaning) {
            (Plain::Timestamp { .. }, _) | (Plain::String(_), Some(Meaning::Timestamp)) if options.timestamps_as_ms => {
                Shape::Millis(plain)
            }
            (Plain::String(values), _) => Shape::String(values),
            (Plain::Boolean(_) | Plain::Integer(_) | Plain::Unsigned(_), _)
            | (Plain::Decimal(..), Some(Meaning::Integer)) => Shape::Bare(plain),
            (Plain::Float16(_) | Plain::Float32(_) | Plain::Float64(_), _) => Shape::Float(plain),
            _ => Shape::Quoted(plain),
        }
    }
}

impl Offsets<'_> {
    fn write(&self, row: usize, [open, close]: [u8; 2], out: &mut Vec<u8>, write_item: impl Fn(usize, &mut Vec<u8>)) {
        let items = match self {
            Offsets::Small(offsets) => offsets[row] as usize..offsets[row + 1] as usize,
            Offsets::Large(offsets) => offsets[row] as usize..offsets[row + 1] as usize,
            Offsets::Every(size) => row * size..(row + 1) * size,
        };
        out.push(open);
        for item in items.clone() {
            if item > items.start {
                out.push(b',');
            }
            write_item(item, out);
        }
        out.push(close);
    }
}

fn write_millis(plain: &Plain, row: usize, out: &mut Vec<u8>) {
    match *plain {
        Plain::Timestamp { values, unit, .. } => write_integer(Instant::new(values.get(row), unit).unix_millis(), out),
        Plain::String(values) => match str::from_utf8(values.get(row)).ok().and_then(Instant::parse) {
            Some(instant) => write_integer(instant.unix_millis(), out),
            None => write_utf8(values.get(row), out),
        },
        _ => plain.write(row, out),
    }
}

#[inline]
pub(crate) fn write_utf8(text: &[u8], out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    if needs_escapes(text) {
        write_escaped(text, out);
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

/// Turns the text from `start` on into the inside of a JSON string.
pub(crate) fn escape_from(start: usize, out: &mut Vec<u8>) {
    if needs_escapes(&out[start..]) {
        let text = out.split_off(start);
        write_escaped(&text, out);
    }
}

/// Looks at eight bytes at a time; the last eight overlap the ones before.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let any_below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES * 0x80);
    let special = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        let any_is = |byte: u8| any_below(word ^ (ONES * u64::from(byte)), 1);
        any_below(word, 0x20) | any_is(b'"') | any_is(b'\\') != 0
    };
    match text.last_chunk() {
        Some(last) => special(last) || text.as_chunks().0.iter().any(special),
        None => text.iter().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\')),
    }
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            ..0x20 => {
                out.extend_from_slice(b"\\u00");
                write_hex(&[byte], out);
            }
            _ => out.push(byte),
        }
    }
}
