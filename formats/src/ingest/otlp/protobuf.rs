//! Protobuf's wire format, and the messages that logs and spans share.

use super::super::RequestError;
use super::super::value::Value;
use super::for_each_message;
use crate::json::write_utf8;
use crate::text::write_integer;
use crate::wire::{Damage, Input, put_varint};

pub const VARINT: u8 = 0;
pub const FIXED64: u8 = 1;
pub const COUNTED: u8 = 2;
const FIXED32: u8 = 5;

/// How deep an attribute's lists and maps may nest. A map takes four levels of JSON, so these fit in either encoding.
const MAX_DEPTH: u32 = 24;

/// A field's value. A known field with another wire type counts as unknown and is skipped, as in protobuf's own parsers.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32,
}

/// The fields of a message, with their numbers.
pub struct Fields<'a>(Input<'a>);

impl<'a> Fields<'a> {
    pub fn new(message: &'a [u8]) -> Self {
        Fields(Input(message))
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Field<'a>)>, Damage> {
        if self.0.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag as u8 & 7 {
            COUNTED => self.varint().and_then(|length| self.0.take(length as usize)).map(Field::Bytes)?,
            VARINT => Field::Varint(self.varint()?),
            FIXED64 => Field::Fixed64(u64::from_le_bytes(self.0.array()?)),
            FIXED32 => self.0.array::<4>().map(|_| Field::Fixed32)?,
            _ => return Err(Damage("a field has an unknown wire type")),
        };
        if tag < 8 { Err(Damage("a field has the number 0")) } else { Ok(Some((tag >> 3, field))) }
    }

    /// Nearly every tag and length is one byte, and a record's length two.
    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Damage> {
        if let [byte @ ..0x80, rest @ ..] = self.0.0 {
            self.0.0 = rest;
            return Ok(u64::from(*byte));
        }
        if let [low, high @ ..0x80, rest @ ..] = self.0.0 {
            self.0.0 = rest;
            return Ok(u64::from(low & 0x7f) | u64::from(*high) << 7);
        }
        // Reading from a copy lets the cursor itself stay in registers.
        let mut input = self.0;
        let value = input.varint()?;
        self.0 = input;
        Ok(value)
    }
}

#[inline]
pub fn put_tag(number: u8, wire_type: u8, out: &mut Vec<u8>) {
    debug_assert!(number < 16, "a larger number needs a second byte");
    out.push(number << 3 | wire_type);
}

#[inline]
pub fn put_bytes(number: u8, bytes: &[u8], out: &mut Vec<u8>) {
    put_tag(number, COUNTED, out);
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// A string field as UTF-8. Collectors pass on whatever bytes a log file held, so bad ones become U+FFFD rather than
/// cost the whole request.
#[inline(always)]
pub fn utf8<'s>(bytes: &'s [u8], scratch: &'s mut Vec<u8>) -> &'s [u8] {
    if bytes.is_ascii() { bytes } else { repaired(bytes, scratch) }
}

fn repaired<'s>(bytes: &'s [u8], scratch: &'s mut Vec<u8>) -> &'s [u8] {
    match String::from_utf8_lossy(bytes) {
        std::borrow::Cow::Borrowed(_) => bytes,
        std::borrow::Cow::Owned(text) => {
            *scratch = text.into_bytes();
            scratch
        }
    }
}

/// A `KeyValue`, whose key may not be UTF-8 yet.
#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub key: &'a [u8],
    pub value: Any<'a>,
}

impl<'a> Attribute<'a> {
    #[inline(always)]
    pub fn read(message: &'a [u8]) -> Result<Self, Damage> {
        let mut attribute = Attribute { key: &[], value: Any::NULL };
        let mut fields = Fields::new(message);
        while let Some(field) = fields.next()? {
            match field {
                (1, Field::Bytes(key)) => attribute.key = key,
                (2, Field::Bytes(value)) => attribute.value = Any::read(value)?,
                _ => {}
            }
        }
        Ok(attribute)
    }

    /// Appends `"key":value`, for a map at `depth`.
    #[inline]
    pub fn write_member(&self, depth: u32, out: &mut Vec<u8>) -> Result<(), RequestError> {
        write_string(self.key, out);
        out.push(b':');
        self.value.write_json(depth, out)
    }
}

/// An `AnyValue`.
#[derive(Clone, Copy)]
pub enum Any<'a> {
    Plain(Value<'a>),
    /// It may not be UTF-8 yet.
    String(&'a [u8]),
    List(&'a [u8]),
    Map(&'a [u8]),
}

impl<'a> Any<'a> {
    pub const NULL: Any<'static> = Any::Plain(Value::Null);

    #[inline(always)]
    pub fn read(message: &'a [u8]) -> Result<Self, Damage> {
        let mut any = Any::NULL;
        let mut fields = Fields::new(message);
        while let Some(field) = fields.next()? {
            any = match field {
                (1, Field::Bytes(text)) => Any::String(text),
                (2, Field::Varint(bool)) => Any::Plain(Value::Bool(bool != 0)),
                (3, Field::Varint(long)) => Any::Plain(Value::Long(long as i64)),
                (4, Field::Fixed64(bits)) => Any::Plain(Value::Double(f64::from_bits(bits))),
                (5, Field::Bytes(list)) => Any::List(list),
                (6, Field::Bytes(map)) => Any::Map(map),
                (7, Field::Bytes(bytes)) => Any::Plain(Value::Bytes(bytes)),
                _ => any,
            };
        }
        Ok(any)
    }

    /// A string field, which is absent if empty.
    #[inline(always)]
    pub fn string(bytes: &'a [u8]) -> Self {
        if bytes.is_empty() { Any::NULL } else { Any::String(bytes) }
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        matches!(self, Any::Plain(Value::Null))
    }

    /// Whether it is a string, number, boolean or bytes.
    #[inline(always)]
    pub fn is_scalar(self) -> bool {
        !matches!(self, Any::Plain(Value::Null | Value::Json(_)) | Any::List(_) | Any::Map(_))
    }

    /// The value, for which a list or a map is written into `scratch`.
    #[inline(always)]
    pub fn value<'s>(self, scratch: &'s mut Vec<u8>) -> Result<Value<'s>, RequestError>
    where
        'a: 's,
    {
        match self {
            Any::Plain(value) => Ok(value),
            Any::String(bytes) => Ok(Value::Text(utf8(bytes, scratch))),
            Any::List(_) | Any::Map(_) => {
                scratch.clear();
                self.write_json(0, scratch)?;
                Ok(Value::Json(scratch))
            }
        }
    }

    fn write_json(&self, depth: u32, out: &mut Vec<u8>) -> Result<(), RequestError> {
        match *self {
            Any::Plain(Value::Long(long)) => write_integer(long, out),
            Any::Plain(value) => value.write_json(out),
            Any::String(bytes) => write_string(bytes, out),
            _ if depth == MAX_DEPTH => {
                return Err(RequestError::Malformed(format!("a value nests more than {MAX_DEPTH} lists or maps")));
            }
            Any::List(list) => {
                write_each(list, 1, *b"[]", out, |item, out| Any::read(item)?.write_json(depth + 1, out))?
            }
            Any::Map(map) => write_map(map, 1, depth + 1, out)?,
        }
        Ok(())
    }
}

#[inline]
pub fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    write_utf8(utf8(bytes, &mut Vec::new()), out);
}

/// Appends the attributes that are field `number` of `message`, as an object.
pub fn write_attributes(message: &[u8], number: u64, out: &mut Vec<u8>) -> Result<(), RequestError> {
    write_map(message, number, 0, out)
}

fn write_map(message: &[u8], number: u64, depth: u32, out: &mut Vec<u8>) -> Result<(), RequestError> {
    write_each(message, number, *b"{}", out, |attribute, out| Attribute::read(attribute)?.write_member(depth, out))
}

/// Appends the repeated field `number` of `message`, between brackets and with commas.
pub fn write_each(
    message: &[u8],
    number: u64,
    [open, close]: [u8; 2],
    out: &mut Vec<u8>,
    mut write: impl FnMut(&[u8], &mut Vec<u8>) -> Result<(), RequestError>,
) -> Result<(), RequestError> {
    out.push(open);
    let start = out.len();
    for_each_message(message, number, |item| {
        if out.len() > start {
            out.push(b',');
        }
        write(item, out)
    })?;
    out.push(close);
    Ok(())
}
