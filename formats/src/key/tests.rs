use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::i256;
use rand::prelude::*;

use super::KeyForm::*;
use super::*;
use crate::json::{JsonOptions, RowWriter};
use crate::samples::{random_leaves, uuid_field};

fn keys(forms: &[KeyForm], columns: &[ArrayRef]) -> Vec<Option<String>> {
    let mut keys = Vec::new();
    for_each_key(forms, columns, |_, key| keys.push(key.map(|key| String::from_utf8(key.to_vec()).unwrap()))).unwrap();
    keys
}

fn parsed(forms: &[KeyForm], text: &str) -> Option<String> {
    parse_key(forms, text).map(|key| String::from_utf8(key).unwrap())
}

/// Stored indexes hold hashes of these bytes. If this test must change, so must the index's format version.
#[test]
fn canonical_bytes_never_change() {
    let decimal =
        |value, scale| Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(20, scale).unwrap());
    let wide = Decimal256Array::from(vec![i256::from(-500)]).with_precision_and_scale(70, 4).unwrap();
    let uuid = FixedSizeBinaryArray::try_from_iter([*b"\x0a\x1b\x2c\x3d456789abcd\xbe\xef"].into_iter()).unwrap();
    let cases: [(KeyForm, ArrayRef, &str); _] = [
        (Text, Arc::new(StringArray::from(vec![" É\"\0"])), " É\"\0"),
        (Integer, Arc::new(Int8Array::from(vec![-7])), "-7"),
        (Integer, Arc::new(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        (Integer, decimal(100, 0), "100"),
        (Decimal, decimal(1250, 2), "12.5"),
        (Decimal, decimal(10_000, 2), "100"),
        (Decimal, decimal(0, 3), "0"),
        (Decimal, Arc::new(wide), "-0.05"),
        (Boolean, Arc::new(BooleanArray::from(vec![true])), "true"),
        (Uuid, Arc::new(uuid), "0a1b2c3d-3435-3637-3839-61626364beef"),
        (Binary, Arc::new(BinaryArray::from_vec(vec![b"\xfe\0"])), "fe00"),
        (Date, Arc::new(Date32Array::from(vec![20_484])), "2026-01-31"),
        (Date, Arc::new(Date32Array::from(vec![i32::MIN])), "-5877641-06-23"),
        (Time, Arc::new(Time32MillisecondArray::from(vec![86_399_500])), "23:59:59.500"),
        (Time, Arc::new(Time64NanosecondArray::from(vec![86_399_500_000_000])), "23:59:59.500"),
        (
            Timestamp,
            Arc::new(TimestampMillisecondArray::from(vec![-1]).with_timezone("UTC")),
            "1969-12-31T23:59:59.999",
        ),
        (Timestamp, Arc::new(TimestampNanosecondArray::from(vec![-1_000_000])), "1969-12-31T23:59:59.999"),
        (Timestamp, Arc::new(StringArray::from(vec!["9999-12-31T00:00:00Z"])), "9999-12-31T00:00:00"),
    ];
    for (form, column, canonical) in cases {
        assert_eq!(keys(&[form], &[column]), [Some(canonical.into())]);
        assert_eq!(parsed(&[form], canonical).as_deref(), Some(canonical));
    }
}

#[test]
fn text_is_read_as_the_columns_type() {
    let cases = [
        (Integer, "007", Some("7")),
        (Integer, "-0", Some("0")),
        (Integer, "+7", Some("7")),
        (Integer, "7.0", None),
        (Integer, " 7", None),
        (Integer, "-", None),
        (Decimal, "012.50", Some("12.5")),
        (Decimal, "-.50", Some("-0.5")),
        (Decimal, ".", None),
        (Decimal, "1e3", None),
        (Boolean, "True", Some("true")),
        (Boolean, "1", None),
        (Uuid, "0A1B2C3D00004000800000000000BEEF", Some("0a1b2c3d-0000-4000-8000-00000000beef")),
        (Uuid, "0a1b", None),
        (Binary, "FE00", Some("fe00")),
        (Binary, "fe0", None),
        (Binary, "0A1B2C3D-0000-4000-8000-00000000BEEF", Some("0a1b2c3d00004000800000000000beef")),
        (Binary, "fe-00", None),
        (Date, "2024-02-29", Some("2024-02-29")),
        (Date, "2026-02-29", None),
        (Date, "2026-13-01", None),
        (Time, "01:02:03.5", Some("01:02:03.500")),
        (Time, "01:60:00", None),
        (Timestamp, "2026-01-01T01:00:00.25+01:00", Some("2026-01-01T00:00:00.250")),
        (Timestamp, "2026-01-01 00:00:00.0000000000-0530", Some("2026-01-01T05:30:00")),
        (Timestamp, "2026-01-01T00:00:00.0000000001Z", None),
        (Timestamp, "2026-01-01T24:00:00Z", None),
        (Timestamp, "999999999999-01-01T00:00:00Z", None),
    ];
    for (form, text, canonical) in cases {
        assert_eq!(parsed(&[form], text).as_deref(), canonical, "{text} as {form:?}");
    }
}

#[test]
fn compound_keys_do_not_run_together() {
    let forms = [Text, Integer];
    let texts = StringArray::from(vec![Some("x"), Some("x1"), None, Some("a\x1fb")]);
    let found = keys(&forms, &[Arc::new(texts), Arc::new(Int32Array::from(vec![12, 2, 1, 7]))]);
    assert_eq!(found, ["x\x1f12", "x1||02", "x", "a\x1fb\x1f007"].map(|text| parsed(&forms, text)));
    assert_eq!(found[..3], [Some("x\x1f12".into()), Some("x1\x1f2".into()), None]);
    assert_eq!(parsed(&forms, "a||b\x1f1").as_deref(), Some("a||b\x1f1"));
    assert_eq!(parsed(&[Integer, Integer], "1\x1f2\x1f3"), None);
    assert_eq!(parsed(&[Text], "a||b").as_deref(), Some("a||b"));
}

#[test]
fn p1_p2_a_key_copied_from_a_reply_is_that_rows_key() {
    let batch = random_leaves(&mut StdRng::seed_from_u64(3), 500).slice(3, 490);
    let writer = RowWriter::new(&batch, JsonOptions::default()).unwrap();
    let mut forms_seen = Vec::new();
    for (column, field) in batch.schema_ref().fields().iter().enumerate() {
        let Ok(form) = KeyForm::of(field) else { continue };
        forms_seen.push(form);
        for (row, key) in keys(&[form], &batch.columns()[column..=column]).into_iter().enumerate() {
            let mut json = Vec::new();
            writer.write_value(row, column, &mut json);
            let text = serde_json::from_slice::<Option<String>>(&json).unwrap_or_else(|_| String::from_utf8(json).ok());
            assert_eq!(text.map(|text| parsed(&[form], &text).unwrap()), key, "{field}");
        }
    }
    assert!(
        [Text, Integer, Decimal, Boolean, Uuid, Binary, Date, Time, Timestamp].iter().all(|f| forms_seen.contains(f))
    );
}

#[test]
fn any_text_is_refused_or_has_a_stable_canonical_form() {
    let mut rng = StdRng::seed_from_u64(4);
    let alphabet: Vec<char> = "0199-+:.TZ é|\x1f".chars().collect();
    let seeds =
        [(Timestamp, "2026-01-31T23:59:59.5+01:00"), (Time, "-23:59:59.5"), (Date, "-2026-01-31"), (Decimal, "-1.50")];
    for _ in 0..20_000 {
        let (form, seed) = *seeds.choose(&mut rng).unwrap();
        let mut text: Vec<char> = seed.chars().collect();
        let at = rng.random_range(0..text.len());
        let length = rng.random_range(0..12);
        text.splice(at..at + rng.random_range(0..2), (0..length).map(|_| *alphabet.choose(&mut rng).unwrap()));
        let key = parsed(&[form], &String::from_iter(text));
        assert_eq!(key.as_ref().and_then(|key| parsed(&[form], key)), key);
    }
}

#[test]
fn floats_and_nested_columns_are_refused_with_a_remedy() {
    let refusal = |field: Field| KeyForm::of(&field).unwrap_err().to_string();
    assert!(refusal(Field::new("score", DataType::Float64, true)).contains("\"score\" holds floats"));
    assert!(refusal(Field::new_struct("user", vec![uuid_field("id")], true)).contains("dotted path"));
    assert!(refusal(Field::new_list("ids", uuid_field("element"), true)).contains("lists"));
    assert!(for_each_key(&[Uuid], &[Arc::new(Int8Array::from(vec![1]))], |_, _| {}).is_err());
}
