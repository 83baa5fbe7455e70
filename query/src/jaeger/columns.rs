//! The columns of an index that holds spans.

use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use formats::ingest::{DocMapping, FieldMapping, IndexConfig};

use crate::{Error, Result, scan};

pub(super) const KIND_PREFIX: &str = "SPAN_KIND_";
pub(super) const STATUS_PREFIX: &str = "STATUS_CODE_";

static BUILT_IN: LazyLock<Vec<FieldMapping>> = LazyLock::new(|| IndexConfig::traces().doc_mapping.field_mappings);

/// Refuses an index that lacks a column of `traces`.
pub(super) fn check(config: &IndexConfig) -> Result<()> {
    let fields = &config.doc_mapping.field_mappings;
    let has = |needed: &FieldMapping| fields.iter().any(|field| field.name == needed.name && field.kind == needed.kind);
    let missing: Vec<_> = BUILT_IN.iter().filter(|needed| !has(needed)).map(|needed| &*needed.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (index, missing) = (&config.index_id, missing.join(", "));
    Err(Error::invalid(format!("the index {index} holds no spans: it needs {missing}, with the types that traces has")))
}

/// The fields that `traces` does not start with. Each has taken the attribute of its name, and so is a tag.
pub(super) fn added_fields(mapping: &DocMapping) -> impl Iterator<Item = &str> {
    let names = mapping.field_mappings.iter().map(|field| field.name.as_str());
    names.filter(|name| *name != mapping.timestamp_field && BUILT_IN.iter().all(|field| field.name != *name))
}

fn column(batch: &RecordBatch, name: &str, data_type: DataType) -> Result<ArrayRef> {
    Ok(cast(batch.column(batch.schema_ref().index_of(name)?), &data_type)?)
}

/// Lookups and scans give text in different layouts.
pub(super) fn texts(batch: &RecordBatch, name: &str) -> Result<StringArray> {
    Ok(column(batch, name, DataType::Utf8)?.as_string().clone())
}

/// A time is in microseconds.
pub(super) fn numbers(batch: &RecordBatch, name: &str) -> Result<Int64Array> {
    Ok(column(batch, name, DataType::Int64)?.as_primitive().clone())
}

/// The same rows with their text copied. A scan's text points into whole pages, and would keep them in memory.
pub(super) fn detached(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    columns.iter_mut().for_each(scan::compact);
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
