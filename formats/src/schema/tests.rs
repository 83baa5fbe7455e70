use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::DataType::*;
use arrow::datatypes::TimeUnit::*;
use arrow::datatypes::{Fields, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use rand::prelude::*;

use super::*;
use crate::file::{ColumnId, Constant, Scalar};
use crate::json::{JsonOptions, RowWriter};
use crate::key::{KeyForm, for_each_key};
use crate::samples::{random_leaves, uuid_field};

const BY_NAME: Binding = Binding::ByName { binary_as_string: false };

fn stored(columns: &str) -> Result<Vec<u8>, SchemaError> {
    let root = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    encode_file_schema(&SchemaDescriptor::new(Arc::new(root)))
}

fn file(columns: &str, binding: &Binding) -> FileSchema {
    FileSchema::decode(&stored(columns).unwrap(), binding).unwrap()
}

fn one(data_type: DataType) -> Fields {
    vec![Field::new("c", data_type, true)].into()
}

fn lines(batch: &RecordBatch, options: JsonOptions) -> Vec<String> {
    let writer = RowWriter::new(batch, options).unwrap();
    let line = |row| {
        let mut out = Vec::new();
        writer.write_value(row, 0, &mut out);
        String::from_utf8(out).unwrap()
    };
    (0..batch.num_rows()).map(line).collect()
}

/// `column`, as if decoded from a file whose only column is `field`, as `wanted`.
fn project(field: Field, column: &ArrayRef, wanted: &Fields) -> RecordBatch {
    let schema = Arc::new(Schema::new(vec![field]));
    let bytes = encode_file_schema(&ArrowSchemaConverter::new().convert(&schema).unwrap()).unwrap();
    let projection = Projection::new(&FileSchema::decode(&bytes, &BY_NAME).unwrap(), wanted).unwrap();
    projection.apply(&RecordBatch::try_new(schema, vec![column.clone()]).unwrap(), &[]).unwrap()
}

#[test]
fn parquet_types_become_table_types() {
    let list = |element: Field| List(element.with_name("element").into());
    let int = |name| Field::new(name, Int32, true);
    let cases = [
        ("required binary c (ENUM);", Utf8),
        ("required binary c (JSON);", Utf8),
        ("optional int96 c;", Timestamp(Nanosecond, None)),
        ("optional int64 c (TIMESTAMP_MILLIS);", Timestamp(Millisecond, Some("UTC".into()))),
        ("optional fixed_len_byte_array(12) c (INTERVAL);", Interval(arrow::datatypes::IntervalUnit::MonthDayNano)),
        ("repeated int32 c;", list(int(""))),
        ("repeated fixed_len_byte_array(16) c (UUID);", list(uuid_field(""))),
        ("required group c (LIST) { repeated int32 array; }", list(int(""))),
        ("optional group c (LIST) { repeated group bag { optional int32 item; } }", list(int(""))),
        (
            "optional group c (LIST) { repeated group array { required int32 x; } }",
            list(Field::new_struct("", vec![int("x")], true)),
        ),
        (
            "optional group c (MAP) { repeated group map { required int32 k; required int32 v; } }",
            Field::new_map("", "key_value", int("key").with_nullable(false), int("value"), false, true)
                .data_type()
                .clone(),
        ),
        (
            "required group c { required int32 a; required int32 a; required int32 a_1; }",
            Struct(vec![int("a"), int("a_2"), int("a_1")].into()),
        ),
    ];
    for (column, expected) in cases {
        let fields = file(column, &BY_NAME).fields().clone();
        assert_eq!(fields, one(expected), "{column}");
        assert_eq!(decode_fields(&encode_fields(&fields)).unwrap(), fields);
    }
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let nested =
        |groups| stored(&format!("{} repeated int32 x; {}", "repeated group g {".repeat(groups), "}".repeat(groups)));
    let fields = FileSchema::decode(&nested(MAX_DEPTH - 1).unwrap(), &BY_NAME).unwrap().fields().clone();
    assert_eq!(decode_fields(&encode_fields(&fields)).unwrap(), fields);
    assert!(matches!(nested(MAX_DEPTH), Err(SchemaError::TooDeep)));
}

#[test]
fn a_stored_schema_that_is_cut_short_is_an_error() {
    let bytes = stored("optional group s { required binary a (STRING); }").unwrap();
    assert!((0..bytes.len()).all(|length| FileSchema::decode(&bytes[..length], &BY_NAME).is_err()));
    let bytes = encode_fields(&one(Utf8));
    assert!((0..bytes.len() / 2).all(|length| decode_fields(&bytes[..length]).is_err()));
}

#[test]
fn types_widen_if_that_loses_nothing_and_else_become_text() {
    let list = |element| DataType::new_list(element, true);
    let cases = [
        (vec![Null, Int8], Int8),
        (vec![Int32, UInt32], Int64),
        (vec![UInt8, UInt64], UInt64),
        (vec![Int8, UInt64], Decimal128(20, 0)),
        (vec![Int16, UInt16, Float16], Float32),
        (vec![Int32, Float32], Float64),
        (vec![Int64, Float64], Utf8),
        (vec![Decimal128(5, 2), Decimal128(6, 4)], Decimal128(7, 4)),
        (vec![Decimal128(38, 0), Decimal128(38, 30)], Decimal256(68, 30)),
        (vec![Decimal256(76, 0), Decimal128(2, 1)], Utf8),
        (vec![Decimal128(5, 2), Int64], Decimal128(21, 2)),
        (vec![Decimal128(5, 2), Float64], Utf8),
        (vec![Timestamp(Millisecond, None), Timestamp(Nanosecond, None)], Timestamp(Nanosecond, None)),
        (vec![Timestamp(Millisecond, None), Timestamp(Millisecond, Some("UTC".into()))], Utf8),
        (vec![Time32(Millisecond), Time64(Microsecond)], Time64(Microsecond)),
        (vec![FixedSizeBinary(2), FixedSizeBinary(3)], Binary),
        (vec![list(Int8), list(Null), list(Int64)], list(Int64)),
        (vec![Struct(one(Int8)), Struct(one(Boolean))], Struct(one(Utf8))),
        (vec![Struct(one(Int8)), Int8], Utf8),
    ];
    for (types, expected) in cases {
        let files: Vec<_> = types.into_iter().map(one).collect();
        assert_eq!(unify(&files)[0].data_type(), &expected, "{files:?}");
        assert_eq!(unify(files.iter().rev())[0].data_type(), &expected, "{files:?} reversed");
    }
}

#[test]
fn any_two_types_unify_without_losing_a_value() {
    let leaves = random_leaves(&mut StdRng::seed_from_u64(7), 40);
    let fields: Vec<_> =
        leaves.schema_ref().fields().iter().map(|field| field.as_ref().clone().with_name("c")).collect();
    for (field, column) in fields.iter().zip(leaves.columns()) {
        let own = Fields::from(vec![field.clone()]);
        let before = project(field.clone(), column, &own);
        for other in &fields {
            let wanted = unify([&own, &vec![other.clone()].into()]);
            let after = project(field.clone(), column, &wanted);
            let (wide, narrow) = (after.column(0), field.data_type());
            if narrow.is_null() || *wide.data_type() == Utf8 || narrow.is_temporal() {
                assert_eq!(
                    lines(&after, JsonOptions::default()).iter().map(|line| line.trim_matches('"')).collect::<Vec<_>>(),
                    lines(&before, JsonOptions::default())
                        .iter()
                        .map(|line| line.trim_matches('"'))
                        .collect::<Vec<_>>(),
                    "{field} beside {other}"
                );
            } else {
                let back = project(field.clone(), &arrow::compute::cast(wide, narrow).unwrap(), &own);
                assert_eq!(
                    lines(&back, JsonOptions::default()),
                    lines(&before, JsonOptions::default()),
                    "{field}, {other}"
                );
            }
        }
    }
}

#[test]
fn p1_signed_and_unsigned_files_together_still_give_integers() {
    let wanted = unify(&[one(Int64), one(UInt64)]);
    let column: ArrayRef = Arc::new(UInt64Array::from(vec![u64::MAX]));
    let batch = project(Field::new("c", UInt64, true), &column, &wanted);
    assert_eq!(lines(&batch, JsonOptions::default()), ["18446744073709551615"]);
    assert_eq!(KeyForm::of(&wanted[0]).unwrap(), KeyForm::Integer);
}

#[test]
fn int96_years_that_nanoseconds_cannot_hold_stay_exact() {
    let schema = file("repeated int96 c;", &BY_NAME);
    let projection = Projection::new(&schema, schema.fields()).unwrap();
    let read = |julian_day: u32| {
        let mut list = ListBuilder::new(FixedSizeBinaryBuilder::new(12));
        list.values().append_value([&1_500_000_000_u64.to_le_bytes()[..], &julian_day.to_le_bytes()].concat()).unwrap();
        list.append(true);
        projection.apply(&RecordBatch::try_from_iter([("c", Arc::new(list.finish()) as _)]).unwrap(), &[]).unwrap()
    };
    let batches = [2_440_588, 5_373_484, 1_721_426].map(read);
    assert_eq!(batches[0].schema_ref(), projection.schema());
    let all = concat_rows(projection.schema(), &batches).unwrap();
    let days = ["1970-01-01", "9999-12-31", "0001-01-01"];
    assert_eq!(lines(&all, JsonOptions::default()), days.map(|day| format!("[\"{day}T00:00:01.500\"]")));
    assert_eq!(
        lines(&all, JsonOptions { timestamps_as_ms: true }),
        ["[1500]", "[253402214401500]", "[-62135596798500]"]
    );
}

#[test]
fn timestamps_with_and_without_a_zone_are_still_one_key() {
    let zoned: ArrayRef = Arc::new(TimestampMillisecondArray::from(vec![1_000]).with_timezone("UTC"));
    let naive: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![1_000_000_000]));
    let wanted = unify(&[one(zoned.data_type().clone()), one(naive.data_type().clone())]);
    let mut keys = Vec::new();
    for column in [zoned, naive] {
        let batch = project(Field::new("c", column.data_type().clone(), true), &column, &wanted);
        for_each_key(&[KeyForm::of(&wanted[0]).unwrap()], batch.columns(), |_, key| keys.extend(key.map(Vec::from)))
            .unwrap();
    }
    assert_eq!(keys, [b"1970-01-01T00:00:01"; 2]);
}

#[test]
fn binary_as_string_keeps_invalid_bytes_apart() {
    let schema = file("required binary c;", &Binding::ByName { binary_as_string: true });
    let column = BinaryArray::from_vec(vec![b"\xc3\xa9", b"a\xfe", b"a\xfd"]);
    let decoded = RecordBatch::try_from_iter([("c", Arc::new(column) as _)]).unwrap();
    let batch = Projection::new(&schema, schema.fields()).unwrap().apply(&decoded, &[]).unwrap();
    assert_eq!(batch.column(0).as_string::<i32>(), &StringArray::from(vec!["é", "a\\xfe", "a\\xfd"]));
}

#[test]
fn p5_i4_constants_take_their_columns_type() {
    let text = |text: &str| Scalar::Text(text.into());
    let cases = [
        (Utf8, text("007"), Some(r#""007""#)),
        (Int64, text("-7"), Some("-7")),
        (Float64, text("7"), Some("7.0")),
        (Int64, text("seven"), None),
        (Int8, Scalar::Int(263), None),
        (UInt64, Scalar::Int(u64::MAX.into()), Some("18446744073709551615")),
        (Decimal128(5, 2), Scalar::Int(1250), Some(r#""12.50""#)),
        (Date32, Scalar::Int(1), Some(r#""1970-01-02""#)),
        (Time64(Microsecond), Scalar::Int(1), Some(r#""00:00:00.000001""#)),
        (Timestamp(Microsecond, Some("UTC".into())), Scalar::Int(1_000), Some(r#""1970-01-01T00:00:00.001Z""#)),
        (FixedSizeBinary(2), Scalar::Bytes(vec![1, 255]), Some(r#""01ff""#)),
        (Float32, Scalar::Float(0.5), Some("0.5")),
        (Boolean, Scalar::Bool(true), Some("true")),
        (Utf8, Scalar::Null, Some("null")),
    ];
    let options = RecordBatchOptions::new().with_row_count(Some(2));
    let no_columns = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options).unwrap();
    for (data_type, value, expected) in cases {
        let projection = Projection::new(&file("required int32 k;", &BY_NAME), &one(data_type.clone())).unwrap();
        assert!(projection.leaves().is_empty());
        let batch = projection.apply(&no_columns, &[Constant { column: ColumnId::Name("c".into()), value }]);
        let found = batch.ok().map(|batch| lines(&batch, JsonOptions::default()));
        assert_eq!(found, expected.map(|json| vec![json.to_owned(); 2]), "{data_type}");
    }
}

#[test]
fn paths_prefer_literal_names_and_follow_ids() {
    let by_id = Binding::ById { name_mapping: Vec::new() };
    let old =
        file("optional group a = 1 { optional int32 b = 2; optional int32 c = 3; } optional int32 a.b = 4;", &by_id);
    let new = file("optional group z = 1 { optional int32 y = 3; optional int32 c = 5; }", &by_id);
    let find = |dotted| ColumnPath::find(old.fields(), dotted);
    assert_eq!(find("a.b").unwrap().names, ["a.b"]);
    assert_eq!(find("a.c").unwrap().follow(new.fields()).unwrap().to_string(), "z.y");
    assert_eq!(find("a.b").unwrap().follow(new.fields()), None);
    assert_eq!(find("a.d"), None);
}

#[test]
fn a_field_is_null_where_its_struct_is() {
    let parent =
        StructArray::new(one(Int8), vec![Arc::new(Int8Array::from(vec![1, 2]))], Some(vec![false, true].into()));
    let batch = RecordBatch::try_from_iter([("s", Arc::new(parent) as _)]).unwrap();
    let column = ColumnPath::find(batch.schema_ref().fields(), "s.c").unwrap().column(&batch).unwrap();
    assert_eq!(column.as_primitive(), &Int8Array::from(vec![None, Some(2)]));
}
