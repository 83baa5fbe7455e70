use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use rand::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::samples::{random_leaves, random_nulls, random_text, uuid_field};

fn rendered(column: ArrayRef, options: JsonOptions) -> String {
    let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
    let writer = RowWriter::new(&batch, options).unwrap();
    let values = (0..batch.num_rows()).map(|row| {
        let mut out = Vec::new();
        writer.write_value(row, 0, &mut out);
        String::from_utf8(out).unwrap()
    });
    values.collect::<Vec<_>>().join(" ")
}

/// The plain renderer. `None` where it has no opinion: for times that `chrono` cannot hold.
fn plain(field: &Field, array: &dyn Array, row: usize) -> Option<Value> {
    let shown = || array_value_to_string(array, row).ok().filter(|text| !text.starts_with("ERROR"));
    Some(match array.data_type() {
        data_type if data_type.is_null() || array.is_null(row) => Value::Null,
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members.map(|(field, child)| Some((field.name(), plain(field, child, row)?))).collect::<Option<_>>()?
        }
        DataType::List(element) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| plain(element, &items, item)).collect::<Option<_>>()?
        }
        DataType::Timestamp(_, Some(_)) => {
            let naive = array.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(None::<String>);
            json!(format!("{}Z", plain(field, &naive, row)?.as_str()?))
        }
        _ if is_uuid(field) => {
            let hex = shown()?;
            json!([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
        }
        DataType::Boolean => shown()?.parse().unwrap(),
        integer if integer.is_integer() => shown()?.parse().unwrap(),
        _ => json!(shown()?),
    })
}

#[test]
fn rows_equal_those_of_a_plain_renderer() {
    let (mut rng, rows) = (StdRng::seed_from_u64(5), 400);
    let leaves = random_leaves(&mut rng, 3 * rows);
    let mut compared = 0;
    for (field, leaf) in leaves.schema_ref().fields().iter().zip(leaves.columns()) {
        if field.data_type().is_floating() {
            continue;
        }
        let offsets = OffsetBuffer::from_lengths((0..rows).map(|_| rng.random_range(0..3)));
        let list = ListArray::new(field.clone(), offsets, leaf.clone(), random_nulls(&mut rng, rows));
        let member = Field::new(random_text(&mut rng), list.data_type().clone(), true);
        let nested = StructArray::new(vec![member].into(), vec![Arc::new(list)], random_nulls(&mut rng, rows));
        let fields = vec![field.clone(), Field::new("nested", nested.data_type().clone(), true).into()];
        let columns = vec![leaf.slice(0, rows), Arc::new(nested)];
        let whole = StructArray::new(fields.into(), columns, None).slice(1, rows - 1);
        let batch = RecordBatch::from(&whole);
        let writer = RowWriter::new(&batch, JsonOptions::default()).unwrap();
        for row in 0..batch.num_rows() {
            let mut out = Vec::new();
            writer.write_object(row, &mut out);
            let found: Value = serde_json::from_slice(&out).unwrap();
            if let Some(expected) = plain(field, &whole, row) {
                assert_eq!(found, expected, "{field}");
                compared += 1;
            }
        }
    }
    assert!(compared > 18 * rows, "{compared}");
}

#[test]
fn floats_read_back_exactly() {
    let leaves = random_leaves(&mut StdRng::seed_from_u64(6), 2_000);
    for column in leaves.columns().iter().filter(|column| column.data_type().is_floating()) {
        let exact = cast(column, &DataType::Float64).unwrap();
        let text = rendered(column.clone(), JsonOptions::default());
        for (json, exact) in text.split(' ').zip(exact.as_primitive::<Float64Type>()) {
            let value: Value = serde_json::from_str(json).unwrap();
            assert_eq!(value.is_number(), exact.is_some_and(f64::is_finite));
            let read = json.parse().ok().map(|wide: f64| match column.data_type() {
                DataType::Float16 => <Float16Type as ArrowPrimitiveType>::Native::from_f64(wide).to_f64(),
                DataType::Float32 => json.parse::<f32>().unwrap().into(),
                _ => wide,
            });
            assert_eq!(read.map(f64::to_bits), exact.filter(|exact| exact.is_finite()).map(f64::to_bits));
        }
    }
}

#[test]
fn each_type_has_its_documented_form() {
    let to = |array: &dyn Array, data_type| cast(array, &data_type).unwrap();
    let floats = Float64Array::from(vec![0.1, -2.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    let (short, words) = (r#"0.1 -2.0 "NaN" "Infinity" "-Infinity""#, StringArray::from(vec![Some("a\"b"), None]));
    let decimal = |scale| Decimal128Array::from(vec![1250, -5, 0]).with_precision_and_scale(9, scale).unwrap();
    let uuids = FixedSizeBinaryArray::try_from_iter([[0xab; 16]].into_iter()).unwrap();
    let uuids = ListArray::new(uuid_field("element").into(), OffsetBuffer::from_lengths([1, 0]), Arc::new(uuids), None);
    let mut map = MapBuilder::new(None, Date32Builder::new(), Int8Builder::new());
    map.keys().append_slice(&[0, 1]);
    map.values().extend([Some(1), None]);
    [true, true, false].into_iter().for_each(|valid| map.append(valid).unwrap());
    let pairs = FixedSizeListArray::from_iter_primitive::<Int8Type, _, _>([1, 2].map(|n| Some([Some(n), None])), 2);
    let cases: [(ArrayRef, &str); _] = [
        (to(&floats, DataType::Float16), short),
        (to(&floats, DataType::Float32), short),
        (Arc::new(decimal(2)), r#""12.50" "-0.05" "0.00""#),
        (Arc::new(decimal(-1)), r#""12500" "-50" "0""#),
        (Arc::new(uuids), r#"["abababab-abab-abab-abab-abababababab"] []"#),
        (Arc::new(map.finish()), r#"{"1970-01-01":1,"1970-01-02":null} {} null"#),
        (Arc::new(TimestampMillisecondArray::from(vec![i64::MAX])), r#""+292278994-08-17T07:12:55.807""#),
        (Arc::new(Time32MillisecondArray::from(vec![86_400_000, -1])), r#""24:00:00" "-00:00:00.001""#),
        (
            Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(14, 3, 500_000_000)])),
            r#""P14M3DT0.500S""#,
        ),
        (to(&words, DataType::Utf8View), r#""a\"b" null"#),
        (to(&words, DataType::Dictionary(DataType::Int8.into(), DataType::LargeUtf8.into())), r#""a\"b" null"#),
        (Arc::new(pairs.slice(1, 1)), "[2,null]"),
        (Arc::new(DurationSecondArray::from(vec![90])), r#""PT90S""#),
        (Arc::new(StructArray::new_empty_fields(1, None)), "{}"),
    ];
    for (column, expected) in cases {
        assert_eq!(rendered(column, JsonOptions::default()), expected);
    }
}

#[test]
fn timestamps_as_milliseconds_round_down() {
    let column = Arc::new(TimestampMicrosecondArray::from(vec![Some(1_999), Some(-1), None]));
    assert_eq!(rendered(column, JsonOptions { timestamps_as_ms: true }), "1 -1 null");
}

#[test]
fn every_character_is_escaped_as_needed_at_every_position() {
    for character in '\0'..='\u{100}' {
        for (before, after) in (0..18).flat_map(|before| [0, 1, 8].map(|after| (before, after))) {
            let text = format!("{}{character}{}", "a".repeat(before), "b".repeat(after));
            let mut out = Vec::new();
            write_string(&text, &mut out);
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}
