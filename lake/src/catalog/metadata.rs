//! Table metadata. The `iceberg` crate refuses some that a reader must accept, so the JSON is first put in its terms.

use std::io::Read;

use iceberg::spec::{TableMetadata, Transform};
use needle::store::Location;
use needle::{Error, Result};
use serde_json::{Value, json};

const NEWEST_VERSION: u64 = 3;
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

pub(super) fn read(file: &Location) -> Result<TableMetadata> {
    let table = match file.read_all()? {
        Some((bytes, _)) => decode(&bytes).and_then(parse),
        None => Err("no such file".into()),
    };
    table.map_err(|reason| Error::Catalog(format!("cannot read the table metadata {file}: {reason}")))
}

fn decode(bytes: &[u8]) -> Result<Value, String> {
    let (mut text, mut inflated) = (bytes, Vec::new());
    if bytes.starts_with(&GZIP_MAGIC) {
        flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut inflated).map_err(|error| error.to_string())?;
        text = &inflated;
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text).map_err(|error| format!("it is not JSON ({error})"))
}

pub(super) fn parse(mut table: Value) -> Result<TableMetadata, String> {
    match table["format-version"].as_u64() {
        Some(1..=NEWEST_VERSION) => {}
        Some(version) => return Err(format!("its format version is {version}; Needle reads 1 to {NEWEST_VERSION}")),
        None => return Err("its format-version is missing or not an integer".into()),
    }
    // Only writers need these. The crate refuses unknown transforms in them, and logs whose clocks disagree.
    table["sort-orders"] = json!([]);
    table["default-sort-order-id"] = json!(0);
    table["snapshot-log"] = json!([]);
    table["metadata-log"] = json!([]);

    items(&mut table, "schemas").for_each(use_plain_types);
    if let Some(Value::Array(specs)) = table.get_mut("partition-specs") {
        specs.iter_mut().flat_map(|spec| items(spec, "fields")).for_each(hide_unknown_transform);
        // The default spec is for writers too. In version 1 it keeps its fields after their columns are dropped.
        specs.push(json!({"spec-id": i32::MAX, "fields": []}));
        table["default-spec-id"] = json!(i32::MAX);
    }
    serde_json::from_value(table).map_err(|error| format!("it is not valid Iceberg metadata ({error})"))
}

fn items<'a>(object: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

/// An `unknown` column is in no file, so it is null whatever its type. Shapes are stored as WKB.
fn use_plain_types(kind: &mut Value) {
    match kind.as_str() {
        Some("unknown") => *kind = json!("string"),
        Some(name) if name.starts_with("geometry") || name.starts_with("geography") => *kind = json!("binary"),
        _ => {
            items(kind, "fields").filter_map(|field| field.get_mut("type")).for_each(use_plain_types);
            for part in ["element", "key", "value"] {
                kind.get_mut(part).into_iter().for_each(use_plain_types);
            }
        }
    }
}

/// Such a field gives no column its value, but still tells partitions apart.
fn hide_unknown_transform(field: &mut Value) {
    let Some(transform) = field["transform"].as_str() else { return };
    if transform.parse::<Transform>().is_err() {
        field["transform"] = json!("unknown");
    }
    if field["source-id"].is_null() {
        field["source-id"] = field["source-ids"][0].clone();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = include_str!("../../testdata/positions/metadata/v8.metadata.json");

    #[test]
    fn metadata_may_be_compressed_or_start_with_a_byte_order_mark() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(SAMPLE.as_bytes()).unwrap();
        for bytes in [gzip.finish().unwrap(), format!("\u{feff}{SAMPLE}").into()] {
            assert_eq!(decode(&bytes).unwrap(), serde_json::from_str::<Value>(SAMPLE).unwrap());
        }
    }

    #[test]
    fn a_newer_format_version_is_named() {
        assert!(parse(json!({"format-version": 4})).unwrap_err().contains("format version is 4"));
        assert!(parse(json!([])).unwrap_err().contains("format-version is missing"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_part_of_the_wrong_type_is_refused_or_changes_no_snapshot(way: [prop::sample::Index; 5], depth in 1..=5usize) {
            let mut table = decode(SAMPLE.as_bytes()).unwrap();
            let snapshot = table["current-snapshot-id"].as_i64();
            let damaged = way[..depth].iter().fold(&mut table, |part, step| match part {
                _ if part.as_array().is_some_and(|items| !items.is_empty()) => step.get_mut(part.as_array_mut().unwrap()),
                _ if part.as_object().is_some_and(|fields| !fields.is_empty()) => {
                    let fields = part.as_object_mut().unwrap();
                    let at = step.index(fields.len());
                    fields.values_mut().nth(at).unwrap()
                }
                _ => part,
            });
            *damaged = json!(0.5);
            prop_assert!(parse(table).ok().is_none_or(|table| table.current_snapshot_id() == snapshot));
        }
    }
}
