//! The schema of a copy of several files, which changes no type that it need not change.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parquet::arrow::{ArrowSchemaConverter, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescPtr, SchemaDescriptor, Type, TypePtr};

use super::file::decodable;
use super::stored::{redeclare, redeclare_field, schema_of};
use super::{FileSchema, SchemaError, children, unify};

/// The columns of a Parquet file that is to be written.
#[derive(Clone, Debug)]
pub struct CopySchema {
    /// The columns in table types, as lookups see them.
    pub table: Fields,
    /// The same as they travel: what to ask a [`Projection`](super::Projection) for, and to hand the writer.
    pub carried: Fields,
    /// The schema for the footer.
    pub declared: SchemaDescPtr,
    /// The schema to encode pages with. As in [`FileSchema::descriptor`], INT96 is twelve plain bytes.
    pub encoded: SchemaDescPtr,
    /// For each column, whether it is declared as its files declare it.
    pub kept: Vec<bool>,
}

impl CopySchema {
    /// The standard Parquet form of Arrow `fields`, with their field ids.
    pub fn of_fields(fields: &Fields) -> Result<Self, SchemaError> {
        let declared = Arc::new(ArrowSchemaConverter::new().convert(&Schema::new(fields.clone()))?);
        let (table, carried, kept) = (fields.clone(), fields.clone(), vec![false; fields.len()]);
        Ok(CopySchema { table, carried, encoded: declared.clone(), declared, kept })
    }

    /// The union of `files`, which are bound by name, and of their Hive `folders`. A column that its files agree on
    /// keeps its Parquet type, with what table types leave out: required fields, INT96, ENUM, JSON and so on.
    pub fn of_files(files: &[FileSchema], folders: &Fields) -> Result<Self, SchemaError> {
        let in_every_file = |name: &str| files.iter().all(|file| file.fields().find(name).is_some());
        let folders: Fields = folders.iter().filter(|folder| !in_every_file(folder.name())).cloned().collect();
        let table = unify(files.iter().map(FileSchema::fields).chain([&folders]));
        let (mut carried, mut declared, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for field in &table {
            let agreed = if folders.find(field.name()).is_none() { agreed_column(files, field.name())? } else { None };
            kept.push(agreed.is_some());
            let (field, column) = match agreed {
                Some(agreed) => agreed,
                None => {
                    let field = without_intervals(field);
                    (field.clone(), standard(&field)?.root_schema().get_fields()[0].clone())
                }
            };
            carried.push(field);
            declared.push(column);
        }
        let declared = schema_of(declared)?;
        let encoded =
            redeclare(&declared, &|leaf| decodable(leaf).filter(|_| leaf.get_physical_type() == Physical::INT96))?;
        Ok(CopySchema { table, carried: carried.into(), declared, encoded, kept })
    }
}

/// A top-level column in Arrow and in Parquet, if the files that have it differ at most in whether it is required.
fn agreed_column(files: &[FileSchema], name: &str) -> Result<Option<(FieldRef, TypePtr)>, SchemaError> {
    let declarations = files.iter().map(|file| {
        let node = file.columns.iter().find(|node| node.field.name() == name)?;
        Some(file.declared.get_column_root_ptr(node.leaves.start))
    });
    let declarations: Vec<_> = declarations.collect();
    let Some(first) = declarations.iter().flatten().next().filter(|first| first.name() == name) else {
        return Ok(None);
    };
    let repetition = |column: &TypePtr| column.get_basic_info().repetition();
    let mut common = repetition(first);
    if declarations.iter().any(|other| other.as_ref().map(repetition) != Some(common)) {
        if declarations.iter().flatten().any(|other| repetition(other) == Repetition::REPEATED) {
            return Ok(None);
        }
        common = Repetition::OPTIONAL;
    }
    let column = redeclare_field(first, &encodable, 1, Some(common))?;
    for other in declarations.iter().flatten() {
        if redeclare_field(other, &encodable, 1, Some(common))? != column {
            return Ok(None);
        }
    }
    let alone = redeclare(&*schema_of(vec![column.clone()])?, &decodable)?;
    let field = parquet_to_arrow_schema(&alone, None)?.fields()[0].clone();
    // The writer takes levels from the Arrow field, which cannot say all that Parquet can, such as an optional map key.
    let levels = |schema: &SchemaDescriptor| -> Vec<_> {
        schema.columns().iter().map(|leaf| (leaf.max_def_level(), leaf.max_rep_level())).collect()
    };
    Ok((levels(&alone) == levels(&standard(&field)?) && !repeats_a_name(&field)).then_some((field, column)))
}

fn standard(field: &FieldRef) -> Result<SchemaDescriptor, SchemaError> {
    Ok(ArrowSchemaConverter::new().convert(&Schema::new([field.clone()]))?)
}

/// The Parquet library writes a decimal in bytes only at its least width, and an all-null column only as INT32.
fn encodable(leaf: &Type) -> Option<PrimitiveTypeBuilder<'_>> {
    let (info, physical) = (leaf.get_basic_info(), leaf.get_physical_type());
    if info.logical_type_ref() == Some(&LogicalType::Unknown) {
        return Some(
            Type::primitive_type_builder(leaf.name(), Physical::INT32).with_logical_type(Some(LogicalType::Unknown)),
        );
    }
    let in_bytes = matches!(physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    (in_bytes && info.converted_type() == ConvertedType::DECIMAL).then(|| {
        let (precision, scale) = (leaf.get_precision(), leaf.get_scale());
        let bits = f64::from(precision) * std::f64::consts::LOG2_10 + 1.0;
        Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY)
            .with_logical_type(Some(LogicalType::Decimal { scale, precision }))
            .with_length((bits / 8.0).ceil() as i32)
            .with_precision(precision)
            .with_scale(scale)
    })
}

fn repeats_a_name(field: &Field) -> bool {
    let mut names = HashSet::new();
    children(field.data_type()).iter().any(|child| !names.insert(child.name()) || repeats_a_name(child))
}

/// `field` with text for intervals, which the Parquet library cannot write from their table type.
fn without_intervals(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(match field.data_type() {
        DataType::Interval(_) => DataType::Utf8,
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_intervals).collect()),
        DataType::List(element) => DataType::List(without_intervals(element)),
        DataType::Map(entries, sorted) => DataType::Map(without_intervals(entries), *sorted),
        _ => return field.clone(),
    }))
}
