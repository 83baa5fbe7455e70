use iceberg::spec::{DataFileBuilder, DataFileFormat};

use super::writer::path;
use super::*;

#[test]
fn every_snapshot_that_spark_wrote_has_the_rows_that_spark_read() {
    let folder = Stores::with_options([]).locate(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata")).unwrap();
    for name in ["positions", "vectors", "equality"] {
        let (expected, _) = folder.join(&format!("{name}.json")).unwrap().read_all().unwrap().unwrap();
        let snapshots: serde_json::Map<_, _> = serde_json::from_slice(&expected).unwrap();
        assert!(snapshots.len() >= 4);
        let mut previous = None;
        for (snapshot, mut expected) in snapshots {
            let table = open(&folder.join(name).unwrap(), snapshot.parse().ok());
            let listing = table.list(previous.as_ref()).unwrap().unwrap();
            expected.as_array_mut().unwrap().sort_by_key(Value::to_string);
            assert_eq!(json!(scan(&table, &listing).unwrap()), expected, "{name} at {snapshot}");
            previous = listing.checkpoint;
        }
    }
}

#[test]
fn i1_equality_deletes_match_null_with_null_and_spare_later_rows() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1, "tier": "gold"}, {"k": 2, "tier": null}, {"k": 3, "tier": "free"}]));
    let free = table.equality_deletes("", &[2], json!([{"tier": "free"}]));
    table.commit(&[&free]);
    table.append("", json!([{"k": 4, "tier": "free"}]));
    assert_eq!(keys(&table), [1, 2, 4]);
    let null = table.equality_deletes("", &[2], json!([{"tier": null}]));
    table.commit(&[&null]);
    assert_eq!(keys(&table), [1, 4]);
}

#[test]
fn in_one_commit_positions_reach_new_rows_and_equality_does_not() {
    let (_folder, mut table) = new_table(usual_columns());
    let data = table.data("", json!([{"k": 1}, {"k": 2}]));
    let by_value = table.equality_deletes("", &[1], json!([{"k": 1}]));
    let by_position = table.position_deletes(&[(&path(&data), 1)]);
    table.commit(&[&data, &by_value, &by_position]);
    assert_eq!(keys(&table), [1]);
    table.manifests.remove(0);
    table.commit(&[&data]);
    assert_eq!(keys(&table), [1, 2], "a file added again is newer than its old deletes");
}

#[test]
fn equality_deletes_keep_to_their_partition_unless_they_have_none() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1, "tier": "a"}]));
    table.partition_by(Some(3));
    table.append("north", json!([{"k": 2, "tier": "a"}, {"k": 3, "tier": "b"}]));
    table.append("south", json!([{"k": 4, "tier": "a"}, {"k": 5, "tier": "b"}]));
    let in_north = table.equality_deletes("north", &[2], json!([{"tier": "a"}]));
    table.commit(&[&in_north]);
    assert_eq!(keys(&table), [1, 3, 4, 5]);
    table.partition_by(None);
    let anywhere = table.equality_deletes("", &[2, 3], json!([{"tier": "b", "zone": "south"}]));
    table.commit(&[&anywhere]);
    assert_eq!(keys(&table), [1, 3, 4], "the zone is known only from the manifest");
}

#[test]
fn equality_deletes_compare_promoted_nested_and_dropped_columns() {
    let position = columns(&[(3, "x", json!("int")), (4, "y", json!("int"))]);
    let (_folder, mut table) = new_table(columns(&[(1, "k", json!("int")), (2, "pos", position)]));
    let row = |k, x, y| json!({"k": k, "pos": {"x": x, "y": y}});
    table.append("", json!([row(1, 1, 1), row(2, 1, 2), row(3, 2, 2), {"k": 4, "pos": null}]));
    let by_position = table.equality_deletes("", &[3, 4], json!([{"pos": {"x": 1, "y": 2}}]));
    table.commit(&[&by_position]);
    table.evolve(columns(&[(1, "k", json!("long"))]));
    let by_key = table.equality_deletes("", &[1], json!([{"k": 3}]));
    table.commit(&[&by_key]);
    assert_eq!(keys(&table), [1, 4]);
}

#[test]
fn a_vector_replaces_position_deletes_and_only_named_files_get_a_new_revision() {
    let (_folder, mut table) = new_table(usual_columns());
    let [a, b, _] = [1, 3, 5].map(|k| table.append("", json!([{"k": k}, {"k": k + 1}])));
    let revisions =
        |table: &Writer| -> Vec<_> { list(&open(&table.root, None)).files.iter().map(|f| f.revision).collect() };
    let positions = table.position_deletes(&[(&a, 0), (&b, 1)]);
    table.commit(&[&positions]);
    let before = revisions(&table);
    assert_eq!(keys(&table), [2, 3, 5, 6]);
    let vector = table.vector(&a, &[1]);
    table.commit(&[&vector]);
    assert_eq!(keys(&table), [1, 3, 5, 6]);
    let changed: Vec<_> = before.iter().zip(revisions(&table)).map(|(before, after)| *before != after).collect();
    assert_eq!(changed, [true, false, false]);
}

#[test]
fn deletes_that_cannot_be_applied_fail_closed() {
    type Write = fn(&mut Writer, &str) -> DataFileBuilder;
    fn remove(table: &Writer, file: DataFileBuilder) -> DataFileBuilder {
        table.root.join(&path(&file)).unwrap().delete().unwrap();
        file
    }
    let cases: [(&str, Write); 7] = [
        ("ORC", |table, data| table.position_deletes(&[(data, 0)]).file_format(DataFileFormat::Orc).clone()),
        ("encrypted", |table, data| table.position_deletes(&[(data, 0)]).key_metadata(Some(vec![1])).clone()),
        ("no valid file_path and pos", |table, data| table.position_deletes(&[(data, -1)])),
        ("damaged", |table, data| table.vector(data, &[0]).content_offset(Some(3)).clone()),
        ("lacks a column", |table, _| table.equality_deletes("", &[2], json!([{"k": 9}]))),
        ("field 77", |table, _| table.equality_deletes("", &[77], json!([{"k": 9}]))),
        ("missing", |table, data| {
            let file = table.vector(data, &[0]);
            remove(table, file)
        }),
    ];
    for (words, write) in cases {
        let (_folder, mut table) = new_table(usual_columns());
        let data = table.append("", json!([{"k": 1}]));
        let deletes = write(&mut table, &data);
        table.commit(&[&deletes]);
        match try_rows(&open(&table.root, None)) {
            Err(Error::UnsupportedDeletes(text)) => assert!(text.contains(words) && text.contains(&path(&deletes))),
            other => panic!("{words}: {other:?}"),
        }
    }
}

#[test]
fn a_manifest_that_is_committed_again_is_newer_than_its_old_deletes() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1}]));
    let deletes = table.equality_deletes("", &[1], json!([{"k": 1}]));
    let next = table.commit(&[&deletes]) + 1;
    let origin = open(&table.root, None);
    let checkpoint = list(&origin).checkpoint;
    table.manifests[0].sequence_number = next;
    table.commit(&[]);
    let listing = origin.list(checkpoint.as_ref()).unwrap().unwrap();
    assert_eq!(scan(&origin, &listing).unwrap(), [json!({"k": 1, "tier": null, "zone": null})]);
}
