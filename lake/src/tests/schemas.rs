use arrow::datatypes::{DataType, Field};

use super::mock::MockS3;
use super::*;

#[test]
fn i2_columns_follow_their_ids_at_any_depth() {
    let schema = |key, note, who| {
        let inner = columns(&[(note + 10, "note", json!("string")), (5, who, json!("string"))]);
        columns(&[(1, key, json!("int")), (note, "note", json!("string")), (3, who, json!("string")), (4, "s", inner)])
    };
    let (_folder, mut table) = new_table(schema("k", 2, "who"));
    table.append("", json!([{"k": 1, "note": "secret", "who": "ann", "s": {"note": "secret", "who": "ann"}}]));
    table.evolve(schema("id", 6, "owner"));
    let fresh = json!({"id": 2, "note": "fresh", "owner": "bo", "s": {"note": "fresh", "owner": "bo"}});
    table.append("", json!([fresh]));
    let old = json!({"id": 1, "note": null, "owner": "ann", "s": {"note": null, "owner": "ann"}});
    assert_eq!(rows(&table), [old, fresh]);
}

#[test]
fn i3_a_file_without_ids_is_read_through_the_name_mapping() {
    let place = columns(&[(3, "x", json!("int"))]);
    let (_folder, mut table) = new_table(columns(&[(1, "k", json!("int")), (2, "place", place)]));
    let mapping = json!([
        {"field-id": 1, "names": ["k"]},
        {"field-id": 2, "names": ["pos", "place"], "fields": [{"field-id": 3, "names": ["x"]}]},
    ]);
    table.metadata["properties"]["schema.name-mapping.default"] = mapping.to_string().into();
    let number = |name| Field::new(name, DataType::Int32, true);
    let fields = [number("k").into(), Field::new_struct("pos", vec![number("x")], true).into()];
    let file = table.file("", writer::parquet(&fields, &json!([{"k": 1, "pos": {"x": 3}}])));
    table.commit(&[&file]);
    assert_eq!(rows(&table), [json!({"k": 1, "place": {"x": 3}})]);
}

#[test]
fn i4_i5_partition_values_come_from_the_manifest_and_paths_are_used_as_written() {
    let s3 = MockS3::start();
    let on_s3 = Writer::create(Stores::with_options(s3.options()).locate("s3://lake/t").unwrap(), usual_columns());
    let (_folder, on_disk) = new_table(usual_columns());
    for mut table in [on_disk, on_s3] {
        table.partition_by(Some(3));
        table.append("web/eu", json!([{"k": 1}]));
        assert_eq!(rows(&table), [json!({"k": 1, "tier": null, "zone": "web/eu"})]);
        assert_eq!(list(&open(&table.root, None)).files[0].path, "data/a%2Fb+c/1");
    }
}

#[test]
fn older_files_get_the_initial_default_of_every_type() {
    let cases = [
        ("boolean", json!(true), json!(true)),
        ("long", json!(-7), json!(-7)),
        ("float", json!(0.1), json!(0.1)),
        ("decimal(9,2)", json!("12.50"), json!("12.50")),
        ("date", json!("2026-01-31"), json!("2026-01-31")),
        ("time", json!("23:59:59.5"), json!("23:59:59.500")),
        ("timestamptz", json!("2026-01-31T01:02:03.000004+00:00"), json!("2026-01-31T01:02:03.000004Z")),
        ("uuid", json!(writer::UUID), json!(writer::UUID)),
        ("binary", json!("00FE"), json!("00fe")),
    ];
    for (kind, default, shown) in cases {
        let (_folder, mut table) = new_table(usual_columns());
        table.append("", json!([{"k": 1}]));
        let mut schema = columns(&[(1, "k", json!("int")), (4, "new", json!(kind))]);
        schema["fields"][1]["initial-default"] = default;
        table.evolve(schema);
        table.append("", json!([{"k": 2, "new": null}]));
        assert_eq!(rows(&table), [json!({"k": 1, "new": shown}), json!({"k": 2, "new": null})], "{kind}");
    }
}

#[test]
fn promoted_columns_keep_their_values() {
    let schema =
        |kinds: [&str; 3]| columns(&[(1, "k", json!(kinds[0])), (2, "f", json!(kinds[1])), (3, "d", json!(kinds[2]))]);
    let (_folder, mut table) = new_table(schema(["int", "float", "decimal(4,2)"]));
    let row = json!({"k": -1, "f": 1.5, "d": "12.50"});
    table.append("", json!([row]));
    table.evolve(schema(["long", "double", "decimal(30,2)"]));
    assert_eq!(rows(&table), [row]);
}

#[test]
fn i3_a_file_without_ids_is_refused_if_there_is_no_name_mapping() {
    let (_folder, mut table) = new_table(usual_columns());
    let file = table.file("", writer::parquet(&[Field::new("k", DataType::Int32, true).into()], &json!([{"k": 1}])));
    table.commit(&[&file]);
    let message = try_rows(&open(&table.root, None)).unwrap_err().to_string();
    assert!(message.contains(&writer::path(&file)) && message.contains("name-mapping"), "{message}");
}

#[test]
fn unknown_columns_are_null_and_shapes_are_their_bytes() {
    let (_folder, mut table) = new_table(columns(&[(1, "k", json!("int")), (2, "at", json!("binary"))]));
    table.append("", json!([{"k": 1, "at": "\u{1}"}]));
    let shapes = json!({"type": "list", "element-id": 5, "element": "geography", "element-required": false});
    table.evolve(columns(&[(2, "at", json!("geometry(srid:4326)")), (3, "u", json!("unknown")), (4, "all", shapes)]));
    assert_eq!(rows(&table), [json!({"at": "01", "u": null, "all": null})]);
}

#[test]
fn a_partition_column_may_be_dropped() {
    let (_folder, mut table) = new_table(usual_columns());
    table.partition_by(Some(3));
    table.append("north", json!([{"k": 1}]));
    table.metadata["partition-specs"][1]["fields"][0]["transform"] = "void".into();
    table.evolve(columns(&[(1, "k", json!("int"))]));
    assert_eq!(rows(&table), [json!({"k": 1})]);
}

#[test]
fn unknown_transforms_give_no_values_and_still_bound_equality_deletes() {
    let (_folder, mut table) = new_table(usual_columns());
    table.partition_by(Some(3));
    table.append("north", json!([{"k": 1, "tier": "north"}]));
    table.append("south", json!([{"k": 1, "tier": "south"}]));
    let in_north = table.equality_deletes("north", &[1], json!([{"k": 1}]));
    table.commit(&[&in_north]);
    let field = json!({"source-ids": [3, 1], "field-id": 1000, "name": "zone", "transform": "zorder"});
    table.metadata["partition-specs"][1]["fields"][0] = field.clone();
    table.metadata["sort-orders"] = json!([{"order-id": 1, "fields": [field]}]);
    table.publish();
    assert_eq!(rows(&table), [json!({"k": 1, "tier": "south", "zone": null})]);
}
