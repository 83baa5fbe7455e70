//! From each file's own schema to the one schema of a table.
//!
//! *Table types* are the Arrow types that rows are given in. They follow from the Parquet schema alone, never from a
//! writer's `ARROW:schema` hint, so there are no dictionary, large or view types. Every field but a map's key is
//! nullable, ENUM and JSON are `Utf8`, a UUID is `FixedSizeBinary(16)` with Arrow's extension, and a zone is `UTC`.
//!
//! A [`FileSchema`] says what one file holds, [`unify`] what several hold together, and a [`Projection`] turns one
//! file's decoded columns into the table's.

mod constant;
mod convert;
mod copy;
mod file;
mod path;
mod projection;
mod stored;
#[cfg(test)]
mod tests;
mod unify;

use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};

pub use copy::CopySchema;
pub use file::FileSchema;
pub use path::ColumnPath;
pub use projection::{Projection, concat_rows};
pub use stored::{MAX_DEPTH, decode_fields, encode_fields, encode_file_schema};
pub use unify::unify;

/// How a file's columns are matched to a table's.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub enum Binding {
    /// By name, at every depth.
    ByName {
        /// Whether binary other than UUIDs is text. A byte that is not UTF-8 then reads as `\xfe`.
        binary_as_string: bool,
    },
    /// By Iceberg field id, at every depth.
    ById {
        /// Ids for the fields that have none in their file.
        name_mapping: Vec<MappedName>,
    },
}

/// One entry of an Iceberg name mapping. A list's child is named `element`, and a map's are `key` and `value`.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct MappedName {
    /// The field id, if the table has this field.
    pub id: Option<i32>,
    /// The names it has in files.
    pub names: Vec<String>,
    /// The entries of its children.
    pub children: Vec<MappedName>,
}

/// A schema that cannot be read, or values that do not fit one.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    /// Recursion over it could overflow the stack.
    #[error("its columns are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,

    /// Stored bytes, or a schema, that make no sense.
    #[error("invalid schema: {0}")]
    Invalid(String),

    /// Nothing tells which of the table's columns a file holds.
    #[error("its columns have no field ids; set the table's schema.name-mapping.default")]
    NoIds,

    /// A file's column cannot be read as the table's.
    #[error("column {column:?} holds {found}, which cannot be read as {wanted}")]
    Incompatible {
        /// The table's name for it.
        column: String,
        /// The file's type, or its constant.
        found: String,
        /// The table's type.
        wanted: DataType,
    },

    /// A column cannot give times.
    #[error("{0} is not a time; choose a timestamp or date column, or an integer column with `--time-unit`")]
    NotTime(DataType),

    /// Arrow refused.
    #[error(transparent)]
    Arrow(#[from] ArrowError),

    /// The Parquet library refused.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

/// The Iceberg field id of `field`.
pub fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// Whether `field` holds UUIDs.
pub fn is_uuid(field: &Field) -> bool {
    matches!(field.data_type(), DataType::FixedSizeBinary(16)) && field.extension_type_name() == Some("arrow.uuid")
}

/// What a column's values still are, when no Arrow type of that kind holds them all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meaning {
    /// Signed and unsigned 64-bit integers together, in a decimal column.
    Integer,
    /// Timestamps, in a text column.
    Timestamp,
}

impl Meaning {
    const KEY: &str = "needle:meaning";

    pub(crate) fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(Self::KEY)?;
        [Meaning::Integer, Meaning::Timestamp].into_iter().find(|meaning| meaning.name() == name)
    }

    /// `field`, in the type that holds this meaning.
    fn holder(self, field: &Field) -> Field {
        let mut field = field.clone().with_data_type(match self {
            Meaning::Integer => DataType::Decimal128(20, 0),
            Meaning::Timestamp => DataType::Utf8,
        });
        field.metadata_mut().insert(Self::KEY.into(), self.name().into());
        field
    }

    fn name(self) -> &'static str {
        match self {
            Meaning::Integer => "integer",
            Meaning::Timestamp => "timestamp",
        }
    }
}

/// The fields directly inside a type: a struct's, a list's element, or a map's entries.
fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    }
}
