//! Keys and values of every type, through the whole stack.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_key_is_read_as_its_columns_type() {
    let decimals = Decimal128Array::from(vec![1250, 125]).with_precision_and_scale(9, 2).unwrap();
    let times = TimestampNanosecondArray::from(vec![T0 * 1_000_000 + 1, 0]).with_timezone("UTC");
    // Two values; the first as it is printed; other texts that find it; texts that find nothing.
    let cases: [(ArrayRef, Value, &[&str], &[&str]); 8] = [
        (strings(["a b+c&é/😀\"\n", "a"]), json!("a b+c&é/😀\"\n"), &[], &["a b", "A"]),
        (Arc::new(Int8Array::from(vec![7, -7])), json!(7), &["007"], &["263", "seven"]),
        (Arc::new(decimals), json!("12.50"), &["12.5"], &["1250", "12.501"]),
        (Arc::new(BooleanArray::from(vec![true, false])), json!(true), &[], &["maybe"]),
        (Arc::new(BinaryArray::from_vec(vec![b"\xfe\0", b"\xfe"])), json!("fe00"), &["FE00"], &["fe0000", "f"]),
        (Arc::new(Date32Array::from(vec![Some(20_484), None])), json!("2026-01-31"), &[], &["null"]),
        (Arc::new(Time32MillisecondArray::from(vec![86_399_500, 0])), json!("23:59:59.500"), &[], &["23:59:59"]),
        (Arc::new(times), json!("2026-01-01T00:00:00.000000001Z"), &["2026-01-01T01:00:00.000000001+01:00"], &["1"]),
    ];
    for (values, printed, found, absent) in cases {
        let scratch = Scratch::new();
        scratch.write("data/f.parquet", [("k", values), ("n", integers([1, 2]))]);
        let daemon = scratch.index().serve("");
        let copied = printed.as_str().map_or(printed.to_string(), String::from);
        for key in found.iter().chain([&&*copied]) {
            assert_eq!(daemon.rows(key), json!([{"k": printed, "n": 1}]), "{key}");
        }
        for key in absent {
            assert_eq!(daemon.rows(key), json!([]), "{key}");
        }
    }
}

#[test]
fn floats_are_values_but_not_keys() {
    let scratch = Scratch::new();
    let floats = Float64Array::from(vec![Some(0.1), Some(f64::NAN), Some(f64::NEG_INFINITY), None]);
    scratch.write("data/f.parquet", [("k", integers([1; 4])), ("x", Arc::new(floats))]);
    assert_mentions(&scratch.fail("index --data data --index idx --key-column x").to_lowercase(), &["float"]);
    let rows = scratch.index().serve("").query("key=1&columns=x")["rows"].take();
    assert_eq!(rows, json!([{"x": 0.1}, {"x": "NaN"}, {"x": "-Infinity"}, {"x": null}]));
}

#[test]
fn a_structs_leaf_is_a_key_by_its_dotted_path() {
    let scratch = Scratch::new();
    let user = StructArray::from(vec![(Arc::new(Field::new("id", DataType::Int64, true)), integers([5, 6]))]);
    let tags = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![]), Some(vec![Some(1), None])]);
    scratch.write("data/f.parquet", [("user", Arc::new(user)), ("tags", Arc::new(tags))]);
    scratch.run("index --data data --index idx --key-column user.id");
    assert_eq!(scratch.serve("").rows("6"), json!([{"user": {"id": 6}, "tags": [1, null]}]));
}

#[test]
fn the_parts_of_a_compound_key_do_not_run_together() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("x", 12), ("x1", 2)]);
    scratch.run("index --data data --index idx --key-column k --key-column n");
    let daemon = scratch.serve("");
    assert_eq!(["key=x%1F12", "key=x1||2", "key=x12"].map(|key| daemon.numbers(key)), [vec![12], vec![2], vec![]]);
}

#[test]
fn null_keys_are_counted_and_binary_can_be_text() {
    let scratch = Scratch::new();
    scratch.write("data/f.parquet", [("k", Arc::new(BinaryArray::from_opt_vec(vec![Some(b"ada"), None, None])))]);
    assert_eq!(scratch.json("index --data data --index idx --key-column k --binary-as-string")["null_keys"], 2);
    assert_eq!(scratch.serve("").rows("ada"), json!([{"k": "ada"}]));
}

#[test]
fn an_integer_time_column_needs_its_unit() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/f.parquet", &[("a", 1), ("a", 2), ("a", 3)]);
    let build = "index --data data --index idx --key-column k --time-column n --sum-column n";
    assert_mentions(&scratch.fail(build), &["--time-unit"]);
    for (flags, sum) in [("", 6), ("--no-covering", 0)] {
        scratch.run(&format!("{build} --time-unit s {flags}"));
        let body = scratch.serve("").query("key=a&since_ms=1001&until_ms=2000");
        assert_eq!((numbers(&body), &body["covering_values"][0]["total_duration_ms"]), (vec![2], &json!(sum)));
    }
}

#[test]
fn p1_unsigned_keys_keep_every_digit() {
    let keys = [5, 1 << 63, u64::MAX];
    for statistics in [EnabledStatistics::Page, EnabledStatistics::None] {
        let scratch = Scratch::new();
        let properties = WriterProperties::builder().set_statistics_enabled(statistics).build();
        scratch.put("data/f.parquet", encode([("k", Arc::new(UInt64Array::from(keys.to_vec())))], Some(properties)));
        let daemon = scratch.index().serve("");
        for key in keys {
            assert_eq!(daemon.rows(&key.to_string()), json!([{"k": key}]));
            assert_eq!(daemon.batch(json!({"keys": [key]})).ok()["results"][0]["rows"], json!([{"k": key}]));
        }
        assert_eq!(daemon.rows("-1"), json!([]));
    }
}

#[test]
fn p2_binary_keys_are_bytes_and_not_their_printed_form() {
    let scratch = Scratch::new();
    let keys: [(&[u8], &str); 5] =
        [(b"\x42", "42"), (b"\xfe", "fe"), (b"\xfd", "fd"), (b"\0", "00"), (b"\0\0", "0000")];
    let column = BinaryArray::from_iter_values((0..500).map(|row| keys[row % 5].0));
    scratch.write("data/f.parquet", [("k", Arc::new(column)), ("n", integers(0..500))]);
    let daemon = scratch.index().serve("");
    for (first, (_, text)) in keys.iter().enumerate() {
        assert_eq!(daemon.rows(text), Value::from_iter((first..500).step_by(5).map(|n| json!({"k": text, "n": n}))));
    }
    assert_eq!(daemon.rows("B"), json!([]));
}
