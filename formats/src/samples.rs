//! Random columns of every table type, for tests.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType::*;
use arrow::datatypes::TimeUnit::*;
use arrow::datatypes::{DataType, Field, Schema};
use rand::prelude::*;

pub fn uuid_field(name: &str) -> Field {
    Field::new(name, FixedSizeBinary(16), true).with_extension_type(arrow_schema::extension::Uuid)
}

pub fn random_nulls(rng: &mut StdRng, rows: usize) -> Option<NullBuffer> {
    Some((0..rows).map(|_| rng.random_bool(0.8)).collect())
}

pub fn random_text(rng: &mut StdRng) -> String {
    let odd = ['"', '\\', '\0', '\n', '\x1f', ' ', '\x7f', 'é', '😀', '\u{2028}'];
    (0..rng.random_range(0..30)).map(|_| if rng.random_bool(0.05) { *odd.choose(rng).unwrap() } else { 'a' }).collect()
}

/// A column of each type that is not nested, with values of every magnitude and any bit pattern.
pub fn random_leaves(rng: &mut StdRng, rows: usize) -> RecordBatch {
    #[rustfmt::skip]
    let types = [
        Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64,
        Decimal128(38, 0), Decimal128(38, 5), Decimal256(76, 40), Utf8, Binary, FixedSizeBinary(3), Date32,
        Time32(Millisecond), Time64(Microsecond), Time64(Nanosecond), Timestamp(Millisecond, None),
        Timestamp(Microsecond, Some("UTC".into())), Timestamp(Nanosecond, None),
    ];
    let fields = types.map(|data_type| Field::new(data_type.to_string(), data_type, true));
    let schema = Schema::new(fields.into_iter().chain([uuid_field("uuid")]).collect::<Vec<_>>());
    let columns = schema.fields().iter().map(|field| random_leaf(rng, field.data_type(), rows)).collect();
    RecordBatch::try_new(Arc::new(schema), columns).unwrap()
}

fn random_leaf(rng: &mut StdRng, data_type: &DataType, rows: usize) -> ArrayRef {
    let data = match data_type {
        Null => return new_null_array(&Null, rows),
        Boolean => BooleanArray::from_iter((0..rows).map(|_| Some(rng.random::<bool>()))).into_data().into_builder(),
        Utf8 => StringArray::from_iter_values((0..rows).map(|_| random_text(rng))).into_data().into_builder(),
        Binary => BinaryArray::from_iter_values((0..rows).map(|_| random_text(rng))).into_data().into_builder(),
        fixed => {
            let width =
                if let FixedSizeBinary(width) = fixed { *width as usize } else { fixed.primitive_width().unwrap() };
            let mut bytes = vec![0_u8; rows * width];
            for value in bytes.chunks_mut(width) {
                value.fill(if rng.random() { 0 } else { 255 });
                // Top bytes are left alone, so that a decimal keeps to its precision and a time fits every unit.
                let spare = if matches!(fixed, Decimal128(..) | Decimal256(..) | Time64(_)) { 2 } else { 0 };
                let length = rng.random_range(0..=width - spare);
                rng.fill(&mut value[..length]);
            }
            ArrayData::builder(fixed.clone()).len(rows).add_buffer(bytes.into()).align_buffers(true)
        }
    };
    make_array(data.nulls(random_nulls(rng, rows)).build().unwrap())
}
