//! One index's rows, written straight into Arrow's buffers.
//!
//! Arrow's own builders cannot take a value back. Here a row's values come in any order, and the row is then kept or
//! discarded as a whole.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, NullBufferBuilder, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow::error::ArrowError;

use super::RequestError;
use super::built_in::{Layout, is_hex};
use super::config::{FieldType, Mode};
use super::mapping::Mapping;
use super::number::parse_long;
use super::scan::Syntax;
use super::time::Time;
use super::value::Value;
use crate::text::write_hex;

/// After this many rows, each column reserves what they suggest that all will take.
const SAMPLE_ROWS: usize = 32;
/// The most that a guess may reserve, over all columns.
const MAX_GUESSED_BYTES: usize = 16 << 20;

/// Why a row is not stored. It is boxed so that the results of hot functions fit in a register.
#[derive(Debug)]
pub struct Rejection(Box<(&'static str, String)>);

impl Rejection {
    #[cold]
    pub fn unfit(reason: String) -> Self {
        Rejection(Box::new(("mapper_parsing_exception", reason)))
    }

    /// Its type, in Elasticsearch's words.
    pub fn kind(&self) -> &'static str {
        self.0.0
    }

    pub fn reason(&self) -> &str {
        &self.0.1
    }
}

impl From<Syntax> for Rejection {
    fn from(syntax: Syntax) -> Self {
        Rejection::unfit(format!("the document is not one JSON object: {syntax}"))
    }
}

pub struct Rows<'m> {
    pub mapping: &'m Mapping,
    /// The declared fields, then `attributes`.
    columns: Vec<Column>,
    rows: usize,
    expected_rows: usize,
    bytes: usize,
    /// The open row's event time, with the nanoseconds that its column drops.
    time: Time,
    scratch: Vec<u8>,
}

struct Column {
    kind: FieldType,
    required: bool,
    /// Whether the open row has a value: `word`, or `bytes` from `start` on.
    filled: bool,
    word: i64,
    start: usize,
    words: Vec<i64>,
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl<'m> Rows<'m> {
    pub fn new(mapping: &'m Mapping, expected_rows: usize) -> Self {
        let declared = mapping.fields.iter().map(|field| (field.kind, field.required));
        let rows = expected_rows.min(SAMPLE_ROWS);
        let columns =
            declared.chain([(FieldType::Json, false)]).map(|(kind, required)| Column::new(kind, required, rows));
        let columns: Vec<_> = columns.collect();
        let bytes = columns.len() * size_of::<Column>();
        Rows { mapping, columns, rows: 0, expected_rows, bytes, time: Time::default(), scratch: Vec::new() }
    }

    /// About how much the rows take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the open row has a value for the field at `place`.
    #[inline]
    pub fn has(&self, place: usize) -> bool {
        self.columns[place].filled
    }

    /// The open row's event time, once that is set.
    pub fn time(&self) -> Time {
        self.time
    }

    /// Gives the open row's field at `place` a value, in place of any it has.
    #[inline(always)]
    pub fn set(&mut self, place: usize, value: Value) -> Result<(), Rejection> {
        let column = &mut self.columns[place];
        match (column.kind, value) {
            (FieldType::Text, Value::Text(text)) => column.open().extend_from_slice(text),
            (FieldType::Text, Value::Id(id)) => write_hex(id, column.open()),
            (FieldType::Long, Value::Long(long)) => column.put(long),
            (FieldType::Long, Value::Number(digits)) if let Some(long) = parse_long(digits) => column.put(long),
            (FieldType::Datetime, Value::Time(time)) => self.put_time(place, time),
            (FieldType::Datetime, Value::Text(text)) if let Some(time) = Time::parse(text) => {
                self.put_time(place, time)
            }
            _ => return self.convert(place, value),
        }
        Ok(())
    }

    #[inline(always)]
    fn put_time(&mut self, place: usize, time: Time) {
        self.columns[place].put(time.unix_micros());
        if place == self.mapping.time_column() {
            self.time = time;
        }
    }

    /// Sets any field to any value that fits it.
    fn convert(&mut self, place: usize, value: Value) -> Result<(), Rejection> {
        let (column, scratch) = (&mut self.columns[place], &mut self.scratch);
        if value.is_null() {
            column.discard();
            return Ok(());
        }
        let fitted = match column.kind {
            FieldType::Long => value.long(scratch).map(|long| column.put(long)),
            FieldType::Double => value.double(scratch).map(|double| column.put(double.to_bits() as i64)),
            FieldType::Bool => value.bool(scratch).map(|bool| column.put(bool.into())),
            FieldType::Datetime => value.time(scratch).map(|time| self.put_time(place, time)),
            FieldType::Text => (!value.is_nested()).then(|| value.write_text(column.open())),
            FieldType::Bytes => value.write_bytes(scratch, column.open()),
            FieldType::Json => {
                value.write_json(column.open());
                Some(())
            }
        };
        fitted.ok_or_else(|| self.misfit(place, value))
    }

    /// Like [`Rows::set`], but a text field takes any value: all but strings as their JSON.
    #[inline(always)]
    pub fn set_any(&mut self, place: usize, value: Value) -> Result<(), Rejection> {
        let column = &mut self.columns[place];
        match value {
            Value::Nested(_) | Value::Json(_) | Value::Bytes(_) | Value::Double(_)
                if column.kind == FieldType::Text =>
            {
                value.write_json(column.open());
                Ok(())
            }
            _ => self.set(place, value),
        }
    }

    /// Sets a field that has no value yet.
    #[inline(always)]
    pub fn or_set(&mut self, place: usize, value: Value) -> Result<(), Rejection> {
        if self.has(place) { Ok(()) } else { self.set(place, value) }
    }

    /// Makes each id of a built-in table null if it is empty, and lower case if it is hex.
    pub fn normalize_ids(&mut self) {
        for place in self.mapping.layout.map_or(&[][..], Layout::ids) {
            let column = &mut self.columns[*place];
            let id = &mut column.bytes[column.start..];
            column.filled = !id.is_empty();
            if is_hex(id) {
                id.make_ascii_lowercase();
            }
        }
    }

    #[cold]
    fn misfit(&self, place: usize, value: Value) -> Rejection {
        let field = &self.mapping.fields[place];
        let wanted = match field.kind {
            FieldType::Text | FieldType::Json => "a string, number or boolean",
            FieldType::Long => "a whole number of at most 64 bits",
            FieldType::Double => "a finite number",
            FieldType::Bool => "true or false",
            FieldType::Datetime => "an ISO 8601 time or an epoch, in the years 1 to 9999",
            FieldType::Bytes => "base64",
        };
        let (name, kind) = (&field.name, field.kind.name());
        Rejection::unfit(format!("the {kind} field {name:?} takes {wanted}, not {}", value.preview()))
    }

    /// Does with a value that no field takes what the mapping's mode says.
    #[inline]
    pub fn unmapped(&mut self, key: Value, value: Value) -> Result<(), Rejection> {
        if self.mapping.mode == Mode::Strict {
            let reason = format!("the mapping is strict and has no field {}; add it to the index", key.preview());
            return Err(Rejection(Box::new(("strict_dynamic_mapping_exception", reason))));
        }
        self.keep(key, value);
        Ok(())
    }

    /// Adds a member to the open row's `attributes`, unless the mapping drops them.
    #[inline]
    pub fn keep(&mut self, key: Value, value: Value) {
        if let Some(out) = self.next_attribute() {
            key.write_json(out);
            out.push(b':');
            value.write_json(out);
        }
    }

    /// Where the next `"key":value` of the open row's `attributes` goes, unless the mapping drops them.
    #[inline]
    pub fn next_attribute(&mut self) -> Option<&mut Vec<u8>> {
        let column = self.columns.last_mut().filter(|_| self.mapping.mode != Mode::Lenient)?;
        column.bytes.push(if column.filled { b',' } else { b'{' });
        column.filled = true;
        Some(&mut column.bytes)
    }

    /// Stores the open row if `filled` is fine and no required field is missing, and else forgets it.
    #[inline]
    pub fn close(&mut self, filled: Result<(), Rejection>) -> Result<(), Rejection> {
        let outcome = filled.and_then(|()| self.check_required());
        if outcome.is_err() {
            self.columns.iter_mut().for_each(Column::discard);
            return outcome;
        }
        if let Some(attributes) = self.columns.last_mut().filter(|attributes| attributes.filled) {
            attributes.bytes.push(b'}');
        }
        self.bytes += self.columns.iter_mut().map(Column::close).sum::<usize>();
        self.rows += 1;
        if self.rows == SAMPLE_ROWS {
            let rows = self.expected_rows.min(MAX_GUESSED_BYTES / (self.bytes / SAMPLE_ROWS));
            self.columns.iter_mut().for_each(|column| column.reserve(rows.saturating_sub(SAMPLE_ROWS)));
        }
        Ok(())
    }

    #[inline]
    fn check_required(&self) -> Result<(), Rejection> {
        match self.columns.iter().zip(&self.mapping.fields).find(|(column, _)| column.required & !column.filled) {
            None => Ok(()),
            Some((_, field)) => {
                Err(Rejection::unfit(format!("the required field {:?} is missing or null", field.name)))
            }
        }
    }

    pub fn finish(self) -> Result<RecordBatch, RequestError> {
        if self.bytes > i32::MAX as usize {
            return Err(RequestError::TooLarge(i32::MAX as usize));
        }
        let columns: Result<_, _> = self.columns.into_iter().map(Column::finish).collect();
        let batch = columns.and_then(|columns| RecordBatch::try_new(self.mapping.schema().clone(), columns));
        batch.map_err(|error| RequestError::Malformed(error.to_string()))
    }
}

impl Column {
    fn new(kind: FieldType, required: bool, rows: usize) -> Self {
        let (mut words, mut offsets) = (Vec::new(), Vec::new());
        if matches!(kind, FieldType::Text | FieldType::Json | FieldType::Bytes) {
            offsets.reserve_exact(rows + 1);
            offsets.push(0);
        } else {
            words.reserve_exact(rows);
        }
        let nulls = NullBufferBuilder::new(rows);
        Column { kind, required, filled: false, word: 0, start: 0, words, bytes: Vec::new(), offsets, nulls }
    }

    fn has_offsets(&self) -> bool {
        !self.offsets.is_empty()
    }

    #[inline(always)]
    fn open(&mut self) -> &mut Vec<u8> {
        self.filled = true;
        self.bytes.truncate(self.start);
        &mut self.bytes
    }

    #[inline(always)]
    fn put(&mut self, word: i64) {
        self.filled = true;
        self.word = word;
    }

    fn discard(&mut self) {
        self.bytes.truncate(self.start);
        (self.filled, self.word) = (false, 0);
    }

    /// Gives the bytes that the row added.
    #[inline(always)]
    fn close(&mut self) -> usize {
        self.nulls.append(std::mem::take(&mut self.filled));
        if self.has_offsets() {
            let end = self.bytes.len();
            self.offsets.push(end as i32);
            size_of::<i32>() + end - std::mem::replace(&mut self.start, end)
        } else {
            self.words.push(std::mem::take(&mut self.word));
            size_of::<i64>()
        }
    }

    fn reserve(&mut self, more_rows: usize) {
        if self.has_offsets() {
            self.offsets.reserve_exact(more_rows);
            let guess = self.bytes.len() * more_rows / SAMPLE_ROWS;
            self.bytes.reserve_exact(guess + guess / 6);
        } else {
            self.words.reserve_exact(more_rows);
        }
    }

    fn finish(self) -> Result<ArrayRef, ArrowError> {
        let Column { words, bytes, offsets, mut nulls, .. } = self;
        let nulls = nulls.finish();
        let rows = words.len();
        let offsets = || OffsetBuffer::new(trimmed(offsets).into());
        Ok(match self.kind {
            FieldType::Text | FieldType::Json => Arc::new(StringArray::try_new(offsets(), trimmed(bytes), nulls)?),
            FieldType::Bytes => Arc::new(BinaryArray::try_new(offsets(), trimmed(bytes), nulls)?),
            FieldType::Long => Arc::new(Int64Array::try_new(trimmed(words).into(), nulls)?),
            FieldType::Double => Arc::new(Float64Array::try_new(ScalarBuffer::new(trimmed(words), 0, rows), nulls)?),
            FieldType::Bool => Arc::new(BooleanArray::new(words.iter().map(|word| *word != 0).collect(), nulls)),
            FieldType::Datetime => {
                Arc::new(TimestampMicrosecondArray::try_new(trimmed(words).into(), nulls)?.with_timezone("UTC"))
            }
        })
    }
}

/// Rows wait in memory for their commit, and spare capacity would count against that memory's limit.
fn trimmed<T: arrow::datatypes::ArrowNativeType>(mut values: Vec<T>) -> Buffer {
    values.shrink_to_fit();
    Buffer::from_vec(values)
}
