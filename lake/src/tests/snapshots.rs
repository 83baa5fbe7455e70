use iceberg::spec::DataFileFormat;

use super::mock::MockS3;
use super::*;

#[test]
fn a_table_with_no_snapshot_has_columns_and_no_files() {
    let (_folder, table) = new_table(usual_columns());
    let listing = list(&open(&table.root, None));
    assert!(matches!(listing.columns, Columns::Declared { fields, .. } if fields.len() == 3));
    assert_eq!((listing.files, listing.checkpoint.unwrap().snapshot), (vec![], None));
}

#[test]
fn only_a_new_snapshot_or_schema_is_a_change() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1}]));
    let origin = open(&table.root, None);
    let checkpoint = list(&origin).checkpoint;
    table.metadata["properties"]["comment"] = "no matter".into();
    table.publish();
    assert!(origin.list(checkpoint.as_ref()).unwrap().is_none());
    table.evolve(columns(&[(1, "id", json!("int"))]));
    assert_eq!(scan(&origin, &origin.list(checkpoint.as_ref()).unwrap().unwrap()).unwrap(), [json!({"id": 1})]);
}

#[test]
fn following_a_commit_reads_only_its_new_manifests() {
    let s3 = MockS3::start();
    let mut table = Writer::create(Stores::with_options(s3.options()).locate("s3://lake/t").unwrap(), usual_columns());
    let first = table.append("", json!([{"k": 1}, {"k": 2}]));
    let deletes = table.position_deletes(&[(&first, 0)]);
    table.commit(&[&deletes]);
    let checkpoint = list(&open(&table.root, None)).checkpoint;
    table.manifests.pop();
    let data = table.data("", json!([{"k": 3}]));
    table.commit(&[&data, &deletes]);

    s3.script([]);
    let origin = open(&table.root, None);
    let listing = origin.list(checkpoint.as_ref()).unwrap().unwrap();
    let mut read: Vec<_> =
        s3.state().requests.iter().filter_map(|r| r.path.strip_prefix("/lake/t/").map(String::from)).collect();
    read.retain(|name| !name.starts_with("metadata/v"));
    read.sort();
    assert_eq!(read, ["metadata/m3-0", "metadata/m3-1", "metadata/snap-3"]);
    assert_eq!(listing.files, list(&origin).files);
}

#[test]
fn a_pin_or_a_rollback_gives_the_older_rows_and_an_expired_pin_is_an_error() {
    let (_folder, mut table) = new_table(columns(&[(1, "k", json!("int"))]));
    table.append("", json!([{"k": 1}]));
    table.evolve(columns(&[(1, "id", json!("int"))]));
    table.append("", json!([{"id": 2}]));
    assert_eq!(try_rows(&open(&table.root, Some(1))).unwrap(), [json!({"k": 1})]);

    let origin = open(&table.root, None);
    let checkpoint = list(&origin).checkpoint;
    table.metadata["current-snapshot-id"] = 1.into();
    table.metadata["snapshots"].as_array_mut().unwrap().pop();
    table.publish();
    assert_eq!(scan(&origin, &origin.list(checkpoint.as_ref()).unwrap().unwrap()).unwrap(), [json!({"id": 1})]);
    assert!(catalog_error(open(&table.root, Some(2)).list(None)).contains("no snapshot 2"));
}

#[test]
fn a_table_that_was_dropped_and_created_again_is_an_error() {
    let (_folder, mut table) = new_table(usual_columns());
    let origin = open(&table.root, None);
    let checkpoint = list(&origin).checkpoint;
    assert!(origin.list_anew(checkpoint.as_ref().unwrap()).unwrap().is_some());
    table.metadata["table-uuid"] = "00000000-0000-4000-8000-000000000002".into();
    table.publish();
    assert!(catalog_error(origin.list(checkpoint.as_ref())).contains("dropped"));
    assert!(catalog_error(origin.list_anew(&checkpoint.unwrap())).contains("dropped"));
}

#[test]
fn a_missing_or_cut_manifest_is_an_error_that_names_it() {
    let (_folder, mut table) = new_table(usual_columns());
    table.append("", json!([{"k": 1}]));
    let (origin, manifest) = (open(&table.root, None), table.root.join("metadata/m1-0").unwrap());
    let (whole, _) = manifest.read_all().unwrap().unwrap();
    // The entries come last, after a long header.
    for length in (0..whole.len()).step_by(400).chain(whole.len() - 200..whole.len()) {
        std::fs::write(manifest.as_local().unwrap(), &whole[..length]).unwrap();
        assert!(catalog_error(origin.list(None)).contains("metadata/m1-0"), "cut at {length}");
    }
    manifest.delete().unwrap();
    assert!(catalog_error(origin.list(None)).contains("metadata/m1-0: no such file"));
}

#[test]
fn a_data_file_that_is_not_parquet_or_is_there_twice_is_refused_by_name() {
    let (_folder, mut table) = new_table(usual_columns());
    let mut file = table.data("", json!([{"k": 1}]));
    table.commit(&[&file, &file]);
    assert!(catalog_error(open(&table.root, None).list(None)).contains("data/a%2Fb+c/1 twice"));
    table.manifests.clear();
    table.commit(&[file.file_format(DataFileFormat::Avro)]);
    let message = open(&table.root, None).list(None).unwrap_err().to_string();
    assert!(message.contains("data/a%2Fb+c/1: it is AVRO"), "{message}");
}

#[test]
fn a_moved_table_is_read_where_it_is_and_a_copied_metadata_file_points_home() {
    let (folder, mut table) = new_table(usual_columns());
    let data = table.append("", json!([{"k": 1}, {"k": 2}]));
    let deletes = table.position_deletes(&[(&data, 0)]);
    table.commit(&[&deletes]);
    let copy = table.put("../backup/metadata/v9.metadata.json", table.metadata.to_string().into());
    assert_eq!(try_rows(&open(&table.root.join(&copy).unwrap(), None)).unwrap().len(), 1);
    std::fs::rename(folder.path().join("t"), folder.path().join("moved")).unwrap();
    table.root = table.root.parent().unwrap().join("moved").unwrap();
    assert_eq!(keys(&table), [2]);
}

#[test]
fn a_path_that_is_added_again_is_a_new_file_even_at_the_same_size() {
    let (_folder, mut table) = new_table(usual_columns());
    let file = table.data("", json!([{"k": 1}]));
    table.commit(&[&file]);
    let revision = |table: &Writer| list(&open(&table.root, None)).files[0].revision;
    let first = revision(&table);
    table.append("", json!([{"k": 2}]));
    assert_eq!(revision(&table), first);
    table.manifests.clear();
    table.commit(&[&file]);
    assert_ne!(revision(&table), first);
}

#[test]
fn an_index_can_move_from_a_table_to_a_folder_and_back() {
    let ((_folder, mut table), scratch) = (new_table(usual_columns()), tempfile::tempdir().unwrap());
    table.append("", json!([{"k": 1}]));
    let (origin, stores) = (open(&table.root, None), table.root.stores());
    let [copy, index] = ["copy.parquet", "index"].map(|name| scratch.path().join(name).display().to_string());
    let listing = list(&origin);
    std::fs::copy(listing.root.join(&listing.files[0].path).unwrap().as_local().unwrap(), &copy).unwrap();
    let files = needle::folder::Folder::new(stores, &copy, None).unwrap();
    let indexer = needle::Indexer::new(stores, stores.locate(&index).unwrap());
    let settings = needle::Settings { key_columns: vec!["k".into()], ..Default::default() };
    for origin in [&origin as &dyn Origin, &files, &origin] {
        indexer.refresh(origin, &settings, &Default::default(), &needle::Silent).unwrap();
        let snapshot = needle::Index::open(&index).unwrap().snapshot();
        assert_eq!(snapshot.lookup(&["1"], &Default::default(), &Default::default()).unwrap().rows.num_rows(), 1);
    }
}
