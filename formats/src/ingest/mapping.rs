//! A mapping, prepared for parsing.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use foldhash::fast::RandomState;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::ATTRIBUTES;
use super::built_in::Layout;
use super::config::{ConfigError, DocMapping, FieldMapping, FieldType, Mode};
use super::scan::Key;

/// What the parsers need to know of an index. Build it once for each version of its configuration.
#[derive(Debug)]
pub struct Mapping {
    schema: SchemaRef,
    time_column: usize,
    places: HashMap<Box<[u8]>, usize, RandomState>,
    pub(super) fields: Vec<FieldMapping>,
    /// Each field's name as a document spells it.
    pub(super) keys: Vec<Key>,
    pub(super) mode: Mode,
    pub(super) layout: Option<Layout>,
}

impl Mapping {
    /// Validates and prepares `mapping`.
    pub fn new(mapping: &DocMapping) -> Result<Self, ConfigError> {
        mapping.check()?;
        let fields = mapping.field_mappings.clone();
        let places: HashMap<Box<[u8]>, _, _> =
            fields.iter().map(|field| field.name.as_bytes().into()).zip(0..).collect();
        let declared = fields.iter().zip(2..).map(|(field, id)| column(&field.name, field.kind, id));
        let columns: Vec<_> = declared.chain([column(ATTRIBUTES, FieldType::Json, 1)]).collect();
        Ok(Mapping {
            schema: Arc::new(Schema::new(columns)),
            time_column: places[mapping.timestamp_field.as_bytes()],
            places,
            keys: fields.iter().map(|field| Key::new(&field.name)).collect(),
            fields,
            mode: mapping.mode,
            layout: Layout::of(mapping),
        })
    }

    /// The declared fields in order, then `attributes`. Its field id is 1 and theirs count from 2, so that no id moves
    /// when a field is appended.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The place of the event time, which is never null.
    pub fn time_column(&self) -> usize {
        self.time_column
    }

    /// The place of the declared field `name`.
    #[inline]
    pub(super) fn place(&self, name: &[u8]) -> Option<usize> {
        self.places.get(name).copied()
    }
}

fn column(name: &str, kind: FieldType, id: i32) -> Field {
    let data_type = match kind {
        FieldType::Text | FieldType::Json => DataType::Utf8,
        FieldType::Long => DataType::Int64,
        FieldType::Double => DataType::Float64,
        FieldType::Bool => DataType::Boolean,
        FieldType::Datetime => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        FieldType::Bytes => DataType::Binary,
    };
    Field::new(name, data_type, true).with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
}
