//! Schemas as bytes, in forms that other projects keep stable: a Parquet footer, and an Arrow IPC schema.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use arrow::ipc::root_as_schema_with_opts;
use parquet::basic::{LogicalType, Repetition};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescPtr, SchemaDescriptor, Type, TypePtr};

use super::SchemaError;
use crate::footer::check_footer;

/// The deepest nesting of Parquet groups that is accepted.
pub const MAX_DEPTH: usize = 64;

/// A file's schema as a Parquet footer with no row groups. Equal schemas give equal bytes.
pub fn encode_file_schema(schema: &SchemaDescriptor) -> Result<Vec<u8>, SchemaError> {
    let schema = redeclare(schema, &|_| None)?;
    let metadata = ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema, None), Vec::new());
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish()?;
    bytes.truncate(bytes.len() - FOOTER_SIZE);
    Ok(bytes)
}

pub(super) fn decode_file_schema(bytes: &[u8]) -> Result<SchemaDescPtr, SchemaError> {
    check_footer(bytes).map_err(|error| SchemaError::Invalid(error.to_string()))?;
    Ok(ParquetMetaDataReader::decode_schema(bytes)?)
}

/// Table fields as an Arrow IPC schema.
pub fn encode_fields(fields: &Fields) -> Vec<u8> {
    IpcSchemaEncoder::new().schema_to_fb(&Schema::new(fields.clone())).finished_data().to_vec()
}

/// Reads what [`encode_fields`] wrote.
pub fn decode_fields(bytes: &[u8]) -> Result<Fields, SchemaError> {
    // A repeated group is two Arrow fields, a list and a struct.
    let limits = flatbuffers::VerifierOptions { max_depth: 2 * MAX_DEPTH + 8, ..Default::default() };
    let schema = root_as_schema_with_opts(&limits, bytes).map_err(|error| SchemaError::Invalid(error.to_string()))?;
    // Arrow panics on a well-formed message that names no valid type.
    std::panic::catch_unwind(|| fb_to_schema(schema).fields)
        .map_err(|_| SchemaError::Invalid("a field has no valid type".into()))
}

/// A copy of `schema` in which `replace` may give a leaf another type; its name, repetition and id stay.
/// Annotations that the Parquet library does not know are left out, since it cannot write them.
pub(super) fn redeclare(
    schema: &SchemaDescriptor,
    replace: &dyn Fn(&Type) -> Option<PrimitiveTypeBuilder<'_>>,
) -> Result<SchemaDescPtr, SchemaError> {
    let fields = schema.root_schema().get_fields().iter().map(|field| redeclare_field(field, replace, 1, None));
    schema_of(fields.collect::<Result<_, _>>()?)
}

pub(super) fn schema_of(columns: Vec<TypePtr>) -> Result<SchemaDescPtr, SchemaError> {
    let root = Type::group_type_builder("schema").with_fields(columns).build()?;
    Ok(Arc::new(SchemaDescriptor::new(Arc::new(root))))
}

/// The same for one field, which may take another `repetition`.
pub(super) fn redeclare_field(
    field: &Type,
    replace: &dyn Fn(&Type) -> Option<PrimitiveTypeBuilder<'_>>,
    depth: usize,
    repetition: Option<Repetition>,
) -> Result<TypePtr, SchemaError> {
    if depth > MAX_DEPTH {
        return Err(SchemaError::TooDeep);
    }
    let info = field.get_basic_info();
    if !info.has_repetition() {
        return Err(SchemaError::Invalid(format!("field {:?} has no repetition", info.name())));
    }
    let repetition = repetition.unwrap_or(info.repetition());
    let id = info.has_id().then(|| info.id());
    let logical = info.logical_type_ref().filter(|logical| !matches!(logical, LogicalType::_Unknown { .. })).cloned();
    let copy = match field {
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|child| redeclare_field(child, replace, depth + 1, None));
            Type::group_type_builder(info.name())
                .with_fields(fields.collect::<Result<_, _>>()?)
                .with_converted_type(info.converted_type())
                .with_logical_type(logical)
                .with_repetition(repetition)
                .with_id(id)
                .build()
        }
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => replace(field)
            .unwrap_or_else(|| {
                Type::primitive_type_builder(info.name(), *physical_type)
                    .with_converted_type(info.converted_type())
                    .with_logical_type(logical)
                    .with_length(*type_length)
                    .with_precision(*precision)
                    .with_scale(*scale)
            })
            .with_repetition(repetition)
            .with_id(id)
            .build(),
    };
    Ok(Arc::new(copy?))
}
