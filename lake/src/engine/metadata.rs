//! A table's Iceberg metadata, and the properties that Needle keeps in it.

use arrow::datatypes::{DataType, FieldRef};
use formats::schema::field_id;
use iceberg::spec::{NestedField, PrimitiveType, Schema, TableMetadata, Type};
use needle::store::Location;
use needle::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::json;
use uuid::Uuid;

use super::error::iceberg_failed;
use super::layout::{self, check_format, unique_name};
use super::positions::POSITIONS;
use super::shape::Shape;

const FORMAT: i64 = 1;
const FORMAT_PROPERTY: &str = "needle.format-version";
const SEED_PROPERTY: &str = "needle.key-seed";

/// The partition spec of a file whose rows are all of one day.
pub(super) const BY_DAY: i32 = 0;
/// The partition spec of any other.
pub(super) const UNPARTITIONED: i32 = 1;
/// The sort order of every file.
pub(super) const BY_TIME: i32 = 1;

/// The seed that a table's keys are hashed with. It refuses a later format. `file` names the metadata in errors.
pub(super) fn seed(metadata: &TableMetadata, file: &str) -> Result<u64> {
    check_format(file, property(metadata, file, FORMAT_PROPERTY)?, FORMAT)?;
    property(metadata, file, SEED_PROPERTY)
}

/// A property that holds JSON.
pub(super) fn property<T: DeserializeOwned>(metadata: &TableMetadata, file: &str, name: &str) -> Result<T> {
    let value = metadata.properties().get(name).and_then(|text| serde_json::from_str(text).ok());
    value.ok_or_else(|| Error::unreadable(file, format!("its property {name} is missing or invalid")))
}

pub(super) fn schema(shape: &Shape) -> Result<Schema> {
    let column = |field: &FieldRef| {
        let unsupported = || Error::Settings(format!("a table cannot have the column {field}"));
        let kind = match field.data_type() {
            DataType::Utf8 => PrimitiveType::String,
            DataType::Int64 => PrimitiveType::Long,
            DataType::Float64 => PrimitiveType::Double,
            DataType::Boolean => PrimitiveType::Boolean,
            DataType::Binary => PrimitiveType::Binary,
            DataType::Timestamp(..) => PrimitiveType::Timestamptz,
            _ => return Err(unsupported()),
        };
        Ok(NestedField::optional(field_id(field).ok_or_else(unsupported)?, field.name(), Type::Primitive(kind)).into())
    };
    let columns = shape.schema().fields().iter().map(column).collect::<Result<Vec<_>>>()?;
    Schema::builder().with_fields(columns).build().map_err(iceberg_failed(&shape.config.index_id))
}

/// The metadata of an empty table. It is spelled out since the `iceberg` crate's builder would renumber the columns.
pub(super) fn first(uuid: Uuid, folder: &Location, shape: &Shape) -> Result<TableMetadata> {
    let schema = schema(shape)?;
    let time = schema.field_id_by_name(&shape.config.doc_mapping.timestamp_field);
    // A partition field may not be named like a column.
    let mut day = String::from("needle_day");
    while schema.field_by_name(&day).is_some() {
        day.push('_');
    }
    let metadata = json!({
        "format-version": 2, "table-uuid": uuid, "location": folder.to_string(),
        "last-sequence-number": 0, "last-updated-ms": super::now_ms(),
        "last-column-id": schema.highest_field_id(), "current-schema-id": 0, "schemas": [schema],
        "last-partition-id": 1000, "default-spec-id": BY_DAY,
        "partition-specs": [
            {"spec-id": BY_DAY, "fields": [{"source-id": time, "field-id": 1000, "name": day, "transform": "day"}]},
            {"spec-id": UNPARTITIONED, "fields": []},
        ],
        "default-sort-order-id": BY_TIME,
        "sort-orders": [{
            "order-id": BY_TIME,
            "fields": [{"source-id": time, "transform": "identity", "direction": "asc", "null-order": "nulls-last"}],
        }],
        "properties": {
            FORMAT_PROPERTY: FORMAT.to_string(),
            SEED_PROPERTY: shape.keyed.seed.to_string(),
            POSITIONS: "{}",
            "write.metadata.previous-versions-max": "10",
        },
    });
    serde_json::from_str(&metadata.to_string()).map_err(|error| Error::unreadable(folder, error))
}

/// Where the metadata file after `previous` goes. Iceberg's readers expect a version number first.
pub(super) fn next_location(folder: &Location, previous: Option<&Location>) -> Result<Location> {
    let version = previous.and_then(|file| version(file.name())).map_or(0, |n| n + 1);
    folder.join(&format!("metadata/{version:05}-{}.metadata.json", unique_name()))
}

fn version(file: &str) -> Option<u64> {
    file.rsplit('/').next()?.split('-').next()?.parse().ok()
}

/// Whether one metadata file of a table was committed after another.
pub(super) fn is_later(file: &str, than: &str) -> bool {
    version(file) > version(than)
}

pub(super) fn read(file: &Location) -> Result<TableMetadata> {
    serde_json::from_slice(&layout::read(file)?).map_err(|error| Error::unreadable(file, error))
}

pub(super) fn write(file: &Location, metadata: &TableMetadata) -> Result<()> {
    layout::put(file, &serde_json::to_vec(metadata).map_err(|error| Error::io(file, error))?)
}
