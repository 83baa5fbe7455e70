//! The text of a value that is not nested. JSON, keys and columns that became text all take it from here.

use std::io::Write;

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::*;

use crate::time::{Instant, write_date, write_fraction};
use crate::view::{Integers, Slices, values};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// A column's values, ready to be written. Nulls are the caller's business.
#[derive(Clone, Copy)]
pub(crate) enum Plain<'a> {
    Boolean(&'a BooleanBuffer),
    Integer(Integers<'a>),
    Unsigned(&'a [u64]),
    Float16(&'a [Half]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal(Unscaled<'a>, i8),
    String(Slices<'a>),
    Binary(Slices<'a>),
    Uuid(Slices<'a>),
    Date { values: Integers<'a>, per_day: i64 },
    Time(Integers<'a>, TimeUnit),
    Timestamp { values: Integers<'a>, unit: TimeUnit, zoned: bool },
    Interval(&'a [IntervalMonthDayNano]),
}

/// The digits of decimals.
#[derive(Clone, Copy)]
pub(crate) enum Unscaled<'a> {
    Narrow(Integers<'a>),
    Wide(&'a [i128]),
    Widest(&'a [i256]),
}

impl<'a> Plain<'a> {
    /// `None` for a type that is nested, encoded or has no place in Parquet.
    pub(crate) fn new(array: &'a dyn Array, uuid: bool) -> Option<Self> {
        let (integers, slices) = (|| Integers::new(array), || Slices::new(array));
        Some(match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().values()),
            DataType::UInt64 => Self::Unsigned(values::<UInt64Type>(array)),
            integer if integer.is_integer() => Self::Integer(integers()?),
            DataType::Float16 => Self::Float16(values::<Float16Type>(array)),
            DataType::Float32 => Self::Float32(values::<Float32Type>(array)),
            DataType::Float64 => Self::Float64(values::<Float64Type>(array)),
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
                Self::Decimal(Unscaled::Narrow(integers()?), *scale)
            }
            DataType::Decimal128(_, scale) => Self::Decimal(Unscaled::Wide(values::<Decimal128Type>(array)), *scale),
            DataType::Decimal256(_, scale) => Self::Decimal(Unscaled::Widest(values::<Decimal256Type>(array)), *scale),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::String(slices()?),
            DataType::FixedSizeBinary(16) if uuid => Self::Uuid(slices()?),
            DataType::Date32 => Self::Date { values: integers()?, per_day: 1 },
            DataType::Date64 => Self::Date { values: integers()?, per_day: 86_400_000 },
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time(integers()?, *unit),
            DataType::Timestamp(unit, zone) => {
                Self::Timestamp { values: integers()?, unit: *unit, zoned: zone.is_some() }
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Interval(values::<IntervalMonthDayNanoType>(array)),
            _ => Self::Binary(slices()?),
        })
    }

    #[inline]
    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        match *self {
            Self::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Self::Integer(values) => write_integer(values.get(row), out),
            Self::Unsigned(values) => write_integer(values[row], out),
            Self::Float16(values) => write_float(shortest_half(values[row]), out),
            Self::Float32(values) => write_float(values[row], out),
            Self::Float64(values) => write_float(values[row], out),
            Self::Decimal(Unscaled::Narrow(values), scale) => {
                write_decimal(itoa::Buffer::new().format(values.get(row)), scale, out);
            }
            Self::Decimal(Unscaled::Wide(values), scale) => {
                write_decimal(itoa::Buffer::new().format(values[row]), scale, out);
            }
            Self::Decimal(Unscaled::Widest(values), scale) => write_decimal(&values[row].to_string(), scale, out),
            Self::String(values) => out.extend_from_slice(values.get(row)),
            Self::Binary(values) => write_hex(values.get(row), out),
            Self::Uuid(values) => write_uuid(values.get(row), out),
            Self::Date { values, per_day } => write_date(values.get(row).div_euclid(per_day), out),
            Self::Time(values, unit) => Instant::new(values.get(row), unit).write_time(out),
            Self::Timestamp { values, unit, zoned } => Instant::new(values.get(row), unit).write(zoned, out),
            Self::Interval(values) => write_interval(values[row], out),
        }
    }
}

#[inline]
pub(crate) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub(crate) fn write_float<F: ryu::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let text = match value.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(value),
    };
    out.extend_from_slice(text.as_bytes());
}

/// The number with the fewest digits that reads back as `value`.
fn shortest_half(value: Half) -> f64 {
    let exact = value.to_f64();
    let mut rounded = (0..5).filter_map(|decimals| format!("{exact:.decimals$e}").parse().ok());
    rounded.find(|short| Half::from_f64(*short) == value).unwrap_or(exact)
}

fn write_decimal(unscaled: &str, scale: i8, out: &mut Vec<u8>) {
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(unscaled.as_bytes());
        out.resize(out.len() + if unscaled == "0" { 0 } else { places }, b'0');
        return;
    }
    let (sign, digits) = unscaled.as_bytes().split_at(usize::from(unscaled.starts_with('-')));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(sign);
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

pub(crate) fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    out.extend(bytes.iter().flat_map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]));
}

/// `bytes` must be 16 long.
pub(crate) fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    write_hex(&bytes[..4], out);
    for group in [4..6, 6..8, 8..10, 10..16] {
        out.push(b'-');
        write_hex(&bytes[group], out);
    }
}

/// An ISO 8601 duration, such as `P14M3DT0.500S`.
fn write_interval(value: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let (sign, nanos) = (if value.nanoseconds < 0 { "-" } else { "" }, value.nanoseconds.unsigned_abs());
    // Writing to a vector cannot fail.
    let _ = write!(out, "P{}M{}DT{sign}{}", value.months, value.days, nanos / 1_000_000_000);
    write_fraction((nanos % 1_000_000_000) as u32, out);
    out.push(b'S');
}
