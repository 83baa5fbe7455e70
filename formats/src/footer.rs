//! A check of a Parquet footer before the Parquet library decodes it.
//!
//! The library allocates for any count that a footer claims, and recurses as deep as its schema goes. Neither a failed
//! allocation nor a stack overflow can be caught, so this walks the Thrift first and proves that what is counted is
//! there. The library reads a known field as its declared type, whatever the bytes say; so does this.

use crate::schema::MAX_DEPTH;
use crate::wire::{Damage, Input};

/// Why a footer must not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum FooterError {
    /// It is not the Thrift that the format defines.
    #[error("its footer is damaged")]
    Damaged,
    /// Its schema has more than [`MAX_DEPTH`] levels.
    #[error("its columns are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The file uses Parquet's modular encryption.
    #[error("it uses Parquet encryption, which Needle does not support; write a decrypted copy")]
    Encrypted,
}

/// A type in `parquet.thrift`. A struct lists its fields from id 1.
#[derive(Clone, Copy)]
enum Shape {
    Any,
    Bool,
    Byte,
    Int,
    Double,
    Binary,
    List(&'static Shape),
    Struct(&'static [Shape]),
    /// `SchemaElement.num_children`.
    Children,
    /// The list of schema elements.
    Schema,
    /// `FileMetaData.encryption_algorithm`.
    Encryption,
}
use Shape::*;

const EMPTY: Shape = Struct(&[]);
const KEY_VALUES: Shape = List(&Struct(&[Binary, Binary]));
const TIME: Shape = Struct(&[Bool, Struct(&[EMPTY; 3])]);
#[rustfmt::skip]
const LOGICAL_TYPE: Shape = Struct(&[
    EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Int, Int]), EMPTY, TIME, TIME, Any, Struct(&[Byte, Bool]),
    EMPTY, EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Byte]), Struct(&[Binary]), Struct(&[Binary, Int]),
]);
const SCHEMA_ELEMENT: Shape = Struct(&[Int, Int, Int, Binary, Children, Int, Int, Int, Int, LOGICAL_TYPE]);
const STATISTICS: Shape = Struct(&[Binary, Binary, Int, Int, Binary, Binary, Bool, Bool]);
#[rustfmt::skip]
const COLUMN_METADATA: Shape = Struct(&[
    Int, List(&Int), List(&Binary), Int, Int, Int, Int, KEY_VALUES, Int, Int, Int, STATISTICS,
    List(&Struct(&[Int; 3])), Int, Int, Struct(&[Int, List(&Int), List(&Int)]),
    Struct(&[Struct(&[Double; 8]), List(&Int)]),
]);
const COLUMN_CHUNK: Shape = Struct(&[Binary, Int, COLUMN_METADATA, Int, Int, Int, Int, Encryption]);
const ROW_GROUP: Shape = Struct(&[List(&COLUMN_CHUNK), Int, Int, List(&Struct(&[Int, Bool, Bool])), Int, Int, Int]);
const FILE_METADATA: Shape =
    Struct(&[Int, Schema, Int, List(&ROW_GROUP), KEY_VALUES, Binary, List(&Struct(&[EMPTY])), Encryption, Binary]);

/// Checks the Thrift `FileMetaData` that `bytes` start with.
pub fn check_footer(bytes: &[u8]) -> Result<(), FooterError> {
    Walker { rest: Input(bytes), children: 0 }.value(code::STRUCT, FILE_METADATA, 0)
}

impl From<Damage> for FooterError {
    fn from(_: Damage) -> Self {
        FooterError::Damaged
    }
}

/// The type codes of Thrift's compact protocol.
mod code {
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const STRUCT: u8 = 12;
}

struct Walker<'a> {
    rest: Input<'a>,
    /// What the latest schema element claims.
    children: u64,
}

impl Walker<'_> {
    fn value(&mut self, code: u8, shape: Shape, depth: usize) -> Result<(), FooterError> {
        match (code, shape) {
            _ if depth > 16 => return Err(FooterError::Damaged),
            (code::TRUE | code::FALSE, Bool | Any) => {}
            (code::BYTE, Byte | Any) => _ = self.rest.take(1)?,
            (code::I16..=code::I64, Int | Any) => self.rest.skip_varint()?,
            // Zigzag: a negative count becomes a huge one.
            (code::I16..=code::I64, Children) => self.children = self.rest.varint()?.rotate_right(1),
            (code::DOUBLE, Double | Any) => _ = self.rest.take(8)?,
            (code::BINARY, Binary | Any) => _ = self.rest.counted()?,
            (code::LIST, List(element)) => self.list(*element, depth)?,
            (code::LIST, Any) => self.list(Any, depth)?,
            (code::LIST, Schema) => self.schema(depth)?,
            (code::STRUCT, Struct(fields)) => self.fields(fields, depth)?,
            (code::STRUCT, Any) => self.fields(&[], depth)?,
            (code::STRUCT, Encryption) => return Err(FooterError::Encrypted),
            _ => return Err(FooterError::Damaged),
        }
        Ok(())
    }

    fn fields(&mut self, fields: &[Shape], depth: usize) -> Result<(), FooterError> {
        let mut id = 0_i16;
        loop {
            let (delta, code) = self.nibbles()?;
            if code == 0 {
                return Ok(());
            }
            id = match delta {
                0 => self.rest.signed()? as i16,
                delta => id.saturating_add(delta.into()),
            };
            let shape = usize::try_from(id).ok().and_then(|id| fields.get(id.checked_sub(1)?));
            self.value(code, shape.copied().unwrap_or(Any), depth + 1)?;
        }
    }

    fn list(&mut self, element: Shape, depth: usize) -> Result<(), FooterError> {
        let (length, code) = self.list_header()?;
        (0..length).try_for_each(|_| self.value(code, element, depth + 1))
    }

    /// The elements are a tree in pre-order.
    fn schema(&mut self, depth: usize) -> Result<(), FooterError> {
        let (length, code) = self.list_header()?;
        // For each open group, how many children are still to come.
        let mut open = vec![1];
        for _ in 0..length {
            self.children = 0;
            self.value(code, SCHEMA_ELEMENT, depth + 1)?;
            *open.last_mut().ok_or(FooterError::Damaged)? -= 1;
            open.push(self.children);
            if open.len() > MAX_DEPTH + 2 {
                return Err(FooterError::TooDeep);
            }
            while open.pop_if(|left| *left == 0).is_some() {}
        }
        if open.is_empty() { Ok(()) } else { Err(FooterError::Damaged) }
    }

    fn list_header(&mut self) -> Result<(u64, u8), FooterError> {
        let (short, code) = self.nibbles()?;
        let length = if short == 15 { self.rest.varint()? } else { short.into() };
        // No footer has a list of booleans, and with any other element each step takes at least a byte.
        if length > 0 && matches!(code, code::TRUE | code::FALSE) {
            Err(FooterError::Damaged)
        } else {
            Ok((length, code))
        }
    }

    fn nibbles(&mut self) -> Result<(u8, u8), Damage> {
        self.rest.array().map(|[byte]| (byte >> 4, byte & 15))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f5_a_footer_must_hold_what_it_claims() {
        let group = [0x48, 1, b'g', 0x15, 2, 0];
        let chain = |groups: u8| [&[0x29, 0xfc, groups + 1][..], &group.repeat(groups.into()), &[0, 0]].concat();
        let cases = [
            ("a chain of groups at the limit", chain(64), Ok(())),
            ("one more", chain(65), Err(FooterError::TooDeep)),
            ("two billion row groups", vec![0x49, 0xfc, 0xff, 0xff, 0xff, 0xff, 7, 0], Err(FooterError::Damaged)),
            ("the same, marked as a number", vec![0x45, 0xfc, 0xff, 0xff, 0xff, 0xff, 7, 0], Err(FooterError::Damaged)),
            ("a billion children", vec![0x29, 0x1c, 0x55, 0xfe, 0xff, 0xff, 0xff, 7, 0, 0], Err(FooterError::Damaged)),
            ("an encryption algorithm", vec![0x8c, 0, 0], Err(FooterError::Encrypted)),
            ("a field from the future", vec![0xf9, 0x18, 1, b'x', 0], Ok(())),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(check_footer(&bytes), expected, "{name}");
        }
    }
}
