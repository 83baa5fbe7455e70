//! A value as it was sent, and what it means as each type.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{alphabet, prelude::BASE64_STANDARD};

use super::number::{Decimal, parse_long};
use super::scan::{unescape, write_compact};
use super::time::Time;
use crate::json::{escape_from, write_utf8};
use crate::text::{write_float, write_hex, write_integer};

/// How much of a value an error shows.
const PREVIEW_CHARACTERS: usize = 60;

/// A value that borrows from its request. All its text is valid UTF-8.
#[derive(Clone, Copy, Debug, PartialEq)]
// With a one-byte tag, a copy is made of odd overlapping moves, which stall on the stores that just built the value.
#[repr(u64)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Text(&'a [u8]),
    /// The inside of a JSON string that has escapes.
    Escaped(&'a [u8]),
    /// A JSON number.
    Number(&'a [u8]),
    /// A JSON array or object, as it was sent.
    Nested(&'a [u8]),
    /// A JSON array or object, as it is stored.
    Json(&'a [u8]),
    Long(i64),
    Double(f64),
    /// Bytes, whose text is base64.
    Bytes(&'a [u8]),
    /// Bytes, whose text is hex.
    Id(&'a [u8]),
    Time(Time),
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn is_nested(self) -> bool {
        matches!(self, Value::Nested(_) | Value::Json(_))
    }

    /// The text of a string or a JSON number.
    #[inline]
    pub fn text<'s>(self, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        match self {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Escaped(escaped) => {
                scratch.clear();
                unescape(escaped, scratch);
                Some(scratch)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn long(self, scratch: &mut Vec<u8>) -> Option<i64> {
        match self {
            Value::Long(long) => Some(long),
            Value::Double(double) => {
                let fits = double.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&double);
                fits.then_some(double as i64)
            }
            _ => parse_long(self.text(scratch)?),
        }
    }

    pub fn double(self, scratch: &mut Vec<u8>) -> Option<f64> {
        match self {
            Value::Double(double) => Some(double),
            Value::Long(long) => Some(long as f64),
            _ => str::from_utf8(self.text(scratch)?.trim_ascii()).ok()?.parse().ok().filter(|x: &f64| x.is_finite()),
        }
    }

    pub fn bool(self, scratch: &mut Vec<u8>) -> Option<bool> {
        if let Value::Bool(bool) = self {
            return Some(bool);
        }
        let text = self.text(scratch)?.trim_ascii();
        [(&b"true"[..], true), (b"false", false)].iter().find(|word| text.eq_ignore_ascii_case(word.0)).map(|w| w.1)
    }

    #[inline]
    pub fn time(self, scratch: &mut Vec<u8>) -> Option<Time> {
        match self {
            Value::Time(time) => Some(time),
            Value::Long(long) => Time::from_epoch(long.into()),
            Value::Double(double) => Time::from_epoch(Decimal::parse(ryu::Buffer::new().format(double).as_bytes())?),
            _ => Time::parse(self.text(scratch)?),
        }
    }

    /// Appends bytes, or those that a string holds as base64 in either alphabet, padded or not.
    pub fn write_bytes(self, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
        const ANY_PADDING: GeneralPurposeConfig =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        static STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
        static URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING);
        match self {
            Value::Bytes(bytes) | Value::Id(bytes) => out.extend_from_slice(bytes),
            Value::Text(_) | Value::Escaped(_) => {
                let text = self.text(scratch)?;
                let engine = if memchr::memchr2(b'-', b'_', text).is_some() { &URL_SAFE } else { &STANDARD };
                engine.decode_vec(text, out).ok()?;
            }
            _ => return None,
        }
        Some(())
    }

    /// Appends what the value's JSON string holds, or else its JSON.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Value::Text(text) | Value::Number(text) | Value::Json(text) => out.extend_from_slice(text),
            Value::Escaped(escaped) => unescape(escaped, out),
            Value::Nested(json) => write_compact(json, out),
            Value::Null => out.extend_from_slice(b"null"),
            Value::Bool(bool) => out.extend_from_slice(if bool { b"true" } else { b"false" }),
            Value::Long(long) => write_integer(long, out),
            Value::Double(double) => write_float(double, out),
            Value::Bytes(bytes) => write_base64(bytes, out),
            Value::Id(id) => write_hex(id, out),
            Value::Time(time) => time.write(out),
        }
    }

    /// Appends the value as compact JSON. That has no number for NaN or the infinities, so they are strings.
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Value::Text(text) => write_utf8(text, out),
            Value::Escaped(text) if has_only_stored_escapes(text) => {
                [&b"\""[..], text, b"\""].iter().for_each(|part| out.extend_from_slice(part));
            }
            Value::Escaped(_) | Value::Bytes(_) | Value::Id(_) | Value::Time(_) => self.write_as_string(out),
            Value::Double(double) if !double.is_finite() => self.write_as_string(out),
            _ => self.write_text(out),
        }
    }

    /// Appends the value's text as a JSON string.
    pub fn write_as_string(self, out: &mut Vec<u8>) {
        out.push(b'"');
        let start = out.len();
        self.write_text(out);
        escape_from(start, out);
        out.push(b'"');
    }

    /// The start of the value's JSON, for an error.
    pub fn preview(self) -> String {
        let mut json = Vec::new();
        self.write_json(&mut json);
        let json = String::from_utf8_lossy(&json);
        match json.char_indices().nth(PREVIEW_CHARACTERS) {
            Some((end, _)) => format!("{}...", &json[..end]),
            None => json.into_owned(),
        }
    }
}

/// Whether the inside of a JSON string is surely spelled as it would be stored.
fn has_only_stored_escapes(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\\', text).all(|at| matches!(text.get(at + 1), Some(b'"' | b'\\' | b'n' | b'r' | b't')))
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("three bytes take four characters");
}
