//! Columns that a file does not store: Hive folders, partition values and defaults.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Field, i256};

use super::convert::{cast_exactly, relabel, strings, timestamps};
use super::{SchemaError, field_id};
use crate::file::{ColumnId, Constant, Scalar};
use crate::time::Instant;

/// `rows` of the field's constant, or of null. Only a `top_level` field is known by its name.
///
/// For a struct, any constant but null says that it is there, and its children then take their own constants.
pub(super) fn missing_column(
    field: &Field,
    rows: usize,
    constants: &[Constant],
    top_level: bool,
) -> Result<ArrayRef, SchemaError> {
    let constant = constants.iter().find(|constant| match &constant.column {
        ColumnId::Name(name) => top_level && name == field.name(),
        ColumnId::Id(id) => field_id(field) == Some(*id),
    });
    match (constant.map(|constant| &constant.value), field.data_type()) {
        (None | Some(Scalar::Null), data_type) => Ok(new_null_array(data_type, rows)),
        (Some(_), Struct(fields)) => {
            let children = fields.iter().map(|child| missing_column(child, rows, constants, false));
            let children = children.collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, None, rows)?))
        }
        (Some(value), data_type) => repeat(value, field, rows).ok_or_else(|| SchemaError::Incompatible {
            column: field.name().clone(),
            found: format!("the constant {value:?}"),
            wanted: data_type.clone(),
        }),
    }
}

fn repeat(value: &Scalar, field: &Field, rows: usize) -> Option<ArrayRef> {
    let wanted = field.data_type();
    let text = |text: &str| strings(rows, None, |_, out| out.extend_from_slice(text.as_bytes())).ok();
    let natural: ArrayRef = match (value, wanted) {
        (Scalar::Null, _) => return Some(new_null_array(wanted, rows)),
        (Scalar::Bool(value), _) => Arc::new(BooleanArray::from(vec![*value; rows])),
        (Scalar::Float(value), _) => Arc::new(Float64Array::from_value(*value, rows)),
        (Scalar::Bytes(bytes), _) => Arc::new(BinaryArray::from_iter_values(repeat_n(bytes, rows))),
        (Scalar::Int(value), Decimal128(..)) => relabel(Decimal128Array::from_value(*value, rows), wanted).ok()?,
        (Scalar::Int(value), Decimal256(..)) => {
            relabel(Decimal256Array::from_value(i256::from_i128(*value), rows), wanted).ok()?
        }
        (Scalar::Int(value), Date32 | Time32(_)) => Arc::new(Int32Array::from_value((*value).try_into().ok()?, rows)),
        (Scalar::Int(value), Timestamp(..)) => {
            relabel(Int64Array::from_value((*value).try_into().ok()?, rows), wanted).ok()?
        }
        (Scalar::Int(value), _) => match i64::try_from(*value) {
            Ok(value) => Arc::new(Int64Array::from_value(value, rows)),
            Err(_) => text(&value.to_string())?,
        },
        (Scalar::Text(value), Int64) => Arc::new(Int64Array::from_value(value.parse().ok()?, rows)),
        (Scalar::Text(value), Timestamp(..)) => {
            let instant = Instant::parse(value)?;
            return timestamps(rows, None, wanted, |_| instant).ok();
        }
        (Scalar::Text(value), _) => text(value)?,
    };
    if natural.data_type() == wanted { Some(natural) } else { cast_exactly(&natural, wanted).ok() }
}
