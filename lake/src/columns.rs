//! An Iceberg schema in Needle's terms: table types with field ids, a name mapping, and default values.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use formats::file::{ColumnId, Constant, Scalar};
use formats::schema::MappedName;
use iceberg::spec::{Literal, MappedField, NameMapping, NestedField, NestedFieldRef};
use iceberg::spec::{PrimitiveLiteral, PrimitiveType, TableMetadata, Type};
use needle::{Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(crate) fn fields(columns: &[NestedFieldRef]) -> Result<Fields> {
    columns.iter().map(|column| field(column)).collect()
}

pub(crate) fn field(column: &NestedField) -> Result<Field> {
    let data_type = match &*column.field_type {
        Type::Primitive(primitive) => data_type(primitive).ok_or_else(|| unsupported(column, "has an invalid type"))?,
        Type::Struct(members) => DataType::Struct(fields(members.fields())?),
        Type::List(list) => DataType::List(Arc::new(field(&list.element_field)?)),
        Type::Map(map) => {
            let pair = vec![field(&map.key_field)?.with_nullable(false), field(&map.value_field)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        Type::Variant(_) => return Err(unsupported(column, "is a variant")),
    };
    let mut field = with_id(Field::new(&column.name, data_type, true), column.id);
    if *column.field_type == Type::Primitive(PrimitiveType::Uuid) {
        field.metadata_mut().insert("ARROW:extension:name".into(), "arrow.uuid".into());
    }
    Ok(field)
}

pub(crate) fn with_id(field: Field, id: i32) -> Field {
    field.with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
}

fn data_type(primitive: &PrimitiveType) -> Option<DataType> {
    use PrimitiveType::*;
    let utc = || Some("UTC".into());
    Some(match primitive {
        Boolean => DataType::Boolean,
        Int => DataType::Int32,
        Long => DataType::Int64,
        Float => DataType::Float32,
        Double => DataType::Float64,
        Decimal { precision: precision @ 1..=38, scale: scale @ 0..=38 } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        Decimal { .. } => return None,
        Date => DataType::Date32,
        Time => DataType::Time64(TimeUnit::Microsecond),
        Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        String => DataType::Utf8,
        Uuid => DataType::FixedSizeBinary(16),
        Fixed(length) => DataType::FixedSizeBinary((*length).try_into().ok()?),
        Binary => DataType::Binary,
    })
}

/// The values that `columns`, at any depth, have in files that were written before they were added.
pub(crate) fn defaults(columns: &[NestedFieldRef]) -> Result<Vec<Constant>> {
    let mut constants = Vec::new();
    for column in columns {
        if let Some(default) = &column.initial_default {
            let value = scalar(default).ok_or_else(|| unsupported(column, "has a default that is not one value"))?;
            constants.push(Constant { column: ColumnId::Id(column.id), value });
        }
        constants.extend(match &*column.field_type {
            Type::Struct(members) => defaults(members.fields())?,
            Type::List(list) => defaults(std::slice::from_ref(&list.element_field))?,
            Type::Map(map) => defaults(&[map.key_field.clone(), map.value_field.clone()])?,
            Type::Primitive(_) | Type::Variant(_) => Vec::new(),
        });
    }
    Ok(constants)
}

fn scalar(literal: &Literal) -> Option<Scalar> {
    use PrimitiveLiteral::*;
    let primitive = match literal {
        Literal::Primitive(primitive) => primitive,
        // This says only that the struct is there; its fields have their own defaults.
        Literal::Struct(members) if members.iter().all(|member| member.is_none()) => return Some(Scalar::Bool(true)),
        _ => return None,
    };
    Some(match primitive {
        Boolean(value) => Scalar::Bool(*value),
        Int(value) => Scalar::Int((*value).into()),
        Long(value) => Scalar::Int((*value).into()),
        Int128(value) => Scalar::Int(*value),
        Float(value) => Scalar::Float(value.0.into()),
        Double(value) => Scalar::Float(value.0),
        String(text) => Scalar::Text(text.clone()),
        Binary(bytes) => Scalar::Bytes(bytes.clone()),
        UInt128(uuid) => Scalar::Bytes(uuid.to_be_bytes().into()),
        AboveMax | BelowMin => return None,
    })
}

pub(crate) fn name_mapping(table: &TableMetadata) -> Result<Vec<MappedName>> {
    fn convert(field: &MappedField) -> MappedName {
        let children = field.fields().iter().map(|child| convert(child)).collect();
        MappedName { id: field.field_id(), names: field.names().to_vec(), children }
    }
    let Some(json) = table.properties().get(NAME_MAPPING) else { return Ok(Vec::new()) };
    let mapping: NameMapping = serde_json::from_str(json)
        .map_err(|error| Error::Catalog(format!("the table's {NAME_MAPPING} is invalid: {error}")))?;
    Ok(mapping.fields().iter().map(convert).collect())
}

fn unsupported(column: &NestedField, what: &str) -> Error {
    Error::Settings(format!("the table's column {:?} {what}, which Needle cannot read", column.name))
}
