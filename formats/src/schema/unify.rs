//! The one schema of files that disagree.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, Field, FieldRef, Fields};

use super::{Meaning, children, is_uuid};
use crate::time::{is_timestamp, nanos_per};

/// The union of the files' columns by name, struct children too, in the order they are first met. Where types differ
/// they are widened if that loses nothing, and else become text.
pub fn unify<'a>(files: impl IntoIterator<Item = &'a Fields>) -> Fields {
    let mut positions = HashMap::new();
    let mut columns: Vec<Vec<&FieldRef>> = Vec::new();
    for field in files.into_iter().flatten() {
        let position = *positions.entry(field.name()).or_insert(columns.len());
        match columns.get_mut(position) {
            Some(variants) if variants.contains(&field) => {}
            Some(variants) => variants.push(field),
            None => columns.push(vec![field]),
        }
    }
    columns.iter().map(|variants| widen(variants)).collect()
}

/// One field that holds all `variants`, of which there is at least one. They are weighed together, not in pairs, so
/// that the type does not depend on the order of files.
pub(super) fn widen(variants: &[&FieldRef]) -> FieldRef {
    let typed: Vec<_> = variants.iter().copied().filter(|field| !field.data_type().is_null()).collect();
    let Some(&first) = typed.first() else { return variants[0].clone() };
    if typed.iter().all(|field| *field == first) {
        return first.clone();
    }
    let types = || typed.iter().map(|field| field.data_type());
    let all = |test: &dyn Fn(&DataType) -> bool| types().all(test);
    let child = || widen(&types().flat_map(children).collect::<Vec<_>>());
    let finest = || types().min_by_key(|data_type| resolution(data_type)).cloned();
    let retyped = |data_type| Field::new(first.name(), data_type, first.is_nullable());

    let widened = match first.data_type() {
        Struct(_) if all(&|other| matches!(other, Struct(_))) => Some(Struct(unify(
            types().filter_map(|other| if let Struct(fields) = other { Some(fields) } else { None }),
        ))),
        List(_) if all(&|other| matches!(other, List(_))) => Some(List(child())),
        Map(..) if all(&|other| matches!(other, Map(..))) => Some(Map(child(), false)),
        Timestamp(_, zone) if all(&|other| matches!(other, Timestamp(_, z) if z.is_some() == zone.is_some())) => {
            finest()
        }
        _ if typed.iter().all(|field| is_timestamp(field)) => return Arc::new(Meaning::Timestamp.holder(first)),
        _ if typed.iter().all(|field| is_uuid(field)) => return first.clone(),
        same if all(&|other| other == same) => Some(same.clone()),
        _ if all(&|other| matches!(other, Time32(_) | Time64(_))) => finest(),
        _ if all(&|other| matches!(other, Binary | FixedSizeBinary(_))) => Some(Binary),
        _ if typed
            .iter()
            .all(|field| field.data_type().is_integer() || Meaning::of(field) == Some(Meaning::Integer)) =>
        {
            match widest_integer(types()) {
                None => return Arc::new(Meaning::Integer.holder(first)),
                integer => integer,
            }
        }
        _ if types().any(DataType::is_floating) => widest_float(types()),
        _ => widest_decimal(types()),
    };
    Arc::new(match widened {
        Some(nested) if nested.is_nested() => retyped(nested).with_metadata(first.metadata().clone()),
        widened => retyped(widened.unwrap_or(Utf8)),
    })
}

fn resolution(data_type: &DataType) -> i64 {
    match data_type {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) => nanos_per(*unit),
        _ => i64::MAX,
    }
}

fn widest_integer<'a>(types: impl Iterator<Item = &'a DataType> + Clone) -> Option<DataType> {
    if types.clone().all(DataType::is_unsigned_integer) {
        return types.max_by_key(|data_type| data_type.primitive_width()).cloned();
    }
    let signed_width = |integer: &DataType| Some(integer.primitive_width()? << u8::from(integer.is_unsigned_integer()));
    let width = types.filter_map(signed_width).max();
    [Int8, Int16, Int32, Int64].into_iter().find(|integer| integer.primitive_width() == width)
}

fn widest_float<'a>(mut types: impl Iterator<Item = &'a DataType>) -> Option<DataType> {
    types.try_fold(Float32, |widest, data_type| match data_type {
        Int8 | Int16 | UInt8 | UInt16 | Float16 | Float32 => Some(widest),
        Int32 | UInt32 | Float64 => Some(Float64),
        _ => None,
    })
}

fn widest_decimal<'a>(types: impl Iterator<Item = &'a DataType>) -> Option<DataType> {
    let (mut whole_digits, mut scale) = (0, 0);
    for data_type in types {
        let (precision, places) = match *data_type {
            Decimal128(precision, places) | Decimal256(precision, places) => (precision, places),
            Int8 | UInt8 => (3, 0),
            Int16 | UInt16 => (5, 0),
            Int32 | UInt32 => (10, 0),
            Int64 => (19, 0),
            UInt64 => (20, 0),
            _ => return None,
        };
        whole_digits = whole_digits.max(i16::from(precision) - i16::from(places));
        scale = scale.max(places);
    }
    match u8::try_from(whole_digits + i16::from(scale)).ok()? {
        precision @ ..=DECIMAL128_MAX_PRECISION => Some(Decimal128(precision, scale)),
        precision => (precision <= DECIMAL256_MAX_PRECISION).then_some(Decimal256(precision, scale)),
    }
}
