//! Keys in one canonical form, whether they come from a column or from a request.
//!
//! A key's canonical bytes are text: what the renderer writes, but with no trailing zeros in a decimal and no `Z` on
//! a timestamp. The parts of a compound key are joined by U+001F. Indexes store hashes of these bytes, so they never
//! depend on a column's width or unit, and must never change.

#[cfg(test)]
mod tests;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::schema::{Meaning, is_uuid};
use crate::text::{Plain, write_hex, write_uuid};
use crate::time::{Instant, parse_date, write_date};

/// What joins the parts of a compound key.
pub const SEPARATOR: char = '\u{1f}';

/// How a key's text is read.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyForm {
    /// As it is.
    Text,
    /// Decimal digits, after an optional sign.
    Integer,
    /// The same, with an optional fraction.
    Decimal,
    /// `true` or `false`.
    Boolean,
    /// 32 hex digits; hyphens are ignored.
    Uuid,
    /// Hex digits, which may have a UUID's hyphens.
    Binary,
    /// `2026-01-31`.
    Date,
    /// `23:59:59.500`.
    Time,
    /// RFC 3339.
    Timestamp,
}

/// A column that cannot give keys.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// Its type has no exact text.
    #[error("column {column:?} holds {kind}, so it cannot be a key; {remedy}")]
    Unsuitable {
        /// The column's name.
        column: String,
        /// What it holds.
        kind: &'static str,
        /// What to choose instead.
        remedy: &'static str,
    },

    /// The columns are not of the forms that came with them.
    #[error("key columns of types {found:?} do not give keys of the forms {forms:?}")]
    Mismatch {
        /// The forms.
        forms: Vec<KeyForm>,
        /// The columns' types.
        found: Vec<DataType>,
    },
}

impl KeyForm {
    /// The form of the keys in `field`.
    pub fn of(field: &Field) -> Result<KeyForm, KeyError> {
        use DataType::*;
        let refuse = |kind, remedy| Err(KeyError::Unsuitable { column: field.name().clone(), kind, remedy });
        let other_column = "choose a string, integer, decimal, binary or time column";
        Ok(match (field.data_type(), Meaning::of(field)) {
            (Timestamp(..), _) | (Utf8, Some(Meaning::Timestamp)) => KeyForm::Timestamp,
            (Null | Utf8 | LargeUtf8 | Utf8View, _) => KeyForm::Text,
            (number, meaning) if number.is_integer() || meaning == Some(Meaning::Integer) => KeyForm::Integer,
            (Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..), _) => KeyForm::Decimal,
            (Boolean, _) => KeyForm::Boolean,
            _ if is_uuid(field) => KeyForm::Uuid,
            (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => KeyForm::Binary,
            (Date32 | Date64, _) => KeyForm::Date,
            (Time32(_) | Time64(_), _) => KeyForm::Time,
            (Float16 | Float32 | Float64, _) => return refuse("floats, which do not compare exactly", other_column),
            (Struct(_), _) => return refuse("structs", "name one of its fields by a dotted path, as in `user.id`"),
            (nested, _) if nested.is_nested() => return refuse("lists or maps", other_column),
            _ => return refuse("intervals or other values with no key form", other_column),
        })
    }

    /// Appends the canonical bytes of `text`, or gives `None` if it is no value of this form.
    fn parse(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            KeyForm::Text => out.extend_from_slice(text.as_bytes()),
            KeyForm::Integer if text.contains('.') => return None,
            KeyForm::Integer | KeyForm::Decimal => parse_number(text, out)?,
            KeyForm::Boolean => {
                out.extend_from_slice(
                    ["true", "false"].iter().find(|word| text.eq_ignore_ascii_case(word))?.as_bytes(),
                );
            }
            KeyForm::Uuid => write_uuid(&hex::decode(text.replace('-', "")).ok().filter(|id| id.len() == 16)?, out),
            // Some writers store UUIDs as plain bytes, and one such file makes the whole column binary.
            KeyForm::Binary if text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => {
                write_hex(&hex::decode(text.replace('-', "")).ok()?, out);
            }
            KeyForm::Binary => write_hex(&hex::decode(text).ok()?, out),
            KeyForm::Date => write_date(parse_date(text)?, out),
            KeyForm::Time => Instant::parse_time(text)?.write_time(out),
            KeyForm::Timestamp => Instant::parse(text)?.write(false, out),
        }
        Some(())
    }
}

/// The canonical bytes of a key as a user writes it, or `None` if it is no value of these forms.
pub fn parse_key(forms: &[KeyForm], text: &str) -> Option<Vec<u8>> {
    let mut key = Vec::with_capacity(text.len());
    if let [form] = forms {
        return form.parse(text, &mut key).map(|()| key);
    }
    let joined = text.contains(SEPARATOR);
    let parts: Vec<_> = if joined { text.split(SEPARATOR).collect() } else { text.split("||").collect() };
    let mut forms = forms.to_vec();
    if joined && parts.len() > forms.len() {
        // A text part holds the separator itself. Which one is unknown, so all from the first to the last stay as given.
        let first = forms.iter().position(|form| *form == KeyForm::Text)?;
        let last = forms.iter().rposition(|form| *form == KeyForm::Text)?;
        let span = last + 1 - first + parts.len() - forms.len();
        forms.splice(first..=last, vec![KeyForm::Text; span]);
    }
    if parts.len() != forms.len() {
        return None;
    }
    for (form, part) in forms.iter().zip(parts) {
        form.parse(part, &mut key)?;
        key.push(SEPARATOR as u8);
    }
    key.pop();
    Some(key)
}

/// Calls `each` with every row's canonical key, or with `None` where any part of it is null.
pub fn for_each_key(
    forms: &[KeyForm],
    columns: &[ArrayRef],
    mut each: impl FnMut(usize, Option<&[u8]>),
) -> Result<(), KeyError> {
    let mismatch = || KeyError::Mismatch {
        forms: forms.to_vec(),
        found: columns.iter().map(|column| column.data_type().clone()).collect(),
    };
    let rows = columns.first().ok_or_else(mismatch)?.len();
    if forms.len() != columns.len() || columns.iter().any(|column| column.len() != rows) {
        return Err(mismatch());
    }
    if columns.iter().any(|column| column.data_type().is_null()) {
        (0..rows).for_each(|row| each(row, None));
        return Ok(());
    }
    let parts = forms.iter().zip(columns).map(|(form, column)| Part::new(*form, column));
    let parts = parts.collect::<Option<Vec<_>>>().ok_or_else(mismatch)?;
    let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
    let valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));

    if let [Part { form: KeyForm::Text, values: Plain::String(values) }] = parts[..] {
        (0..rows).for_each(|row| each(row, valid(row).then(|| values.get(row))));
        return Ok(());
    }
    let mut key = Vec::new();
    for row in 0..rows {
        if !valid(row) {
            each(row, None);
            continue;
        }
        key.clear();
        for part in &parts {
            part.write(row, &mut key).ok_or_else(mismatch)?;
            key.push(SEPARATOR as u8);
        }
        each(row, Some(&key[..key.len() - 1]));
    }
    Ok(())
}

/// One column of a key.
struct Part<'a> {
    form: KeyForm,
    values: Plain<'a>,
}

impl<'a> Part<'a> {
    fn new(form: KeyForm, column: &'a dyn Array) -> Option<Self> {
        let values = match (form, Plain::new(column, form == KeyForm::Uuid)?) {
            (KeyForm::Timestamp, Plain::Timestamp { values, unit, .. }) => {
                Plain::Timestamp { values, unit, zoned: false }
            }
            (KeyForm::Text | KeyForm::Timestamp, values @ Plain::String(_))
            | (KeyForm::Integer | KeyForm::Decimal, values @ (Plain::Integer(_) | Plain::Unsigned(_)))
            | (KeyForm::Integer, values @ Plain::Decimal(_, 0))
            | (KeyForm::Decimal, values @ Plain::Decimal(..))
            | (KeyForm::Boolean, values @ Plain::Boolean(_))
            | (KeyForm::Uuid, values @ Plain::Uuid(_))
            | (KeyForm::Binary, values @ Plain::Binary(_))
            | (KeyForm::Date, values @ Plain::Date { .. })
            | (KeyForm::Time, values @ Plain::Time(..)) => values,
            _ => return None,
        };
        Some(Part { form, values })
    }

    #[inline]
    fn write(&self, row: usize, key: &mut Vec<u8>) -> Option<()> {
        if let (KeyForm::Timestamp, Plain::String(texts)) = (self.form, self.values) {
            return self.form.parse(str::from_utf8(texts.get(row)).ok()?, key);
        }
        self.values.write(row, key);
        if let Plain::Decimal(_, 1..) = self.values {
            while key.pop_if(|digit| *digit == b'0').is_some() {}
            key.pop_if(|point| *point == b'.');
        }
        Some(())
    }
}

fn parse_number(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    if text.starts_with('-') && whole.len() + fraction.len() > 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
    if !fraction.is_empty() {
        out.push(b'.');
        out.extend_from_slice(fraction.as_bytes());
    }
    Some(())
}
