//! WALs that come and go, or are started where they do not belong.

use std::fs;

use super::cluster::shared;
use super::*;
use crate::engine::positions::{MANY_WALS, POSITIONS};

fn refusal(options: &Options) -> String {
    Lake::open(options.clone()).err().unwrap().to_string()
}

#[test]
fn a_log_that_is_started_on_another_lake_is_refused_and_keeps_its_rows() {
    let (first, another) = (shared(|_| {}), shared(|_| {}));
    let ingester = first.peer(|_| {});
    ingester.write(0..2);
    let (own, folder) = ingester.crash();
    let on_another = Options { data_dir: own.data_dir.clone(), ..another.options.clone() };
    let on_a_new_one = Options { lake: options(&folder, "new", "").lake, catalog: None, ..own.clone() };
    for wrong in [&on_another, &on_a_new_one, &on_a_new_one] {
        assert!(refusal(wrong).contains("rows of another lake"));
    }
    // As version 0.2 leaves a folder.
    fs::remove_file(own.data_dir.join("wal-lake.json")).unwrap();
    assert!([&on_another, &on_a_new_one].iter().all(|wrong| refusal(wrong).contains("rows of another lake")));
    Lake::open(own).unwrap().close().unwrap();
    assert_eq!(in_files(&first.fresh_view()), up_to(2));
    drop(Lake::open(on_another).unwrap());
}

#[test]
fn a_folder_with_a_catalog_of_its_own_keeps_the_rows_that_it_took_for_another_lake() {
    let (cluster, (own, _folder)) = (shared(|_| {}), Fixture::with(|options| options.catalog = None).crash());
    let ingester = cluster.peer(|options| options.data_dir = own.data_dir.clone());
    ingester.write(0..2);
    let (joined, _) = ingester.crash();
    assert!(refusal(&own).contains("rows of another lake"));
    Lake::open(joined).unwrap().close().unwrap();
    assert_eq!(in_files(&cluster.fresh_view()), up_to(2));
    drop(Lake::open(own).unwrap());
}

#[test]
fn a_table_forgets_the_logs_that_are_done_with_and_no_row_is_repeated() {
    let lake = shared(|_| {});
    let positions = || {
        let version = lake.fresh_view().committed;
        let metadata = metadata::read(&version.folder.join(&version.row.metadata_location).unwrap()).unwrap();
        metadata::property::<serde_json::Map<_, _>>(&metadata, "", POSITIONS).unwrap()
    };
    // Its log still has the row that it committed.
    let crashed = lake.peer(|options| options.commit_every = None);
    crashed.write(0..1);
    crashed.lake.shared.drain_all().unwrap();
    let (crashed, _crashed) = crashed.crash();

    let (closed, backup) = (lake.peer(|_| {}), TempDir::new().unwrap());
    closed.write(1..2);
    fs::create_dir(backup.path().join("wal")).unwrap();
    for file in fs::read_dir(closed.lake.shared.wal_folder()).unwrap().map(|file| file.unwrap()) {
        fs::copy(file.path(), backup.path().join("wal").join(file.file_name())).unwrap();
    }
    closed.lake.close().unwrap();
    let (closed, folder) = closed.crash();

    let mut crowd = positions();
    crowd.extend((2..MANY_WALS).map(|_| (uuid::Uuid::new_v4().to_string(), json!({"1": 1}))));
    let table = lake.lake.shared.table(&tenant(), "orders").unwrap();
    let change =
        commit::Change { properties: [(POSITIONS.into(), json!(crowd).to_string())].into(), ..Default::default() };
    commit::Committer::begin(&lake.lake.shared, &table).unwrap().commit(change).unwrap();
    lake.commit(2..3);
    assert_eq!(positions().len(), 2);

    assert!(refusal(&Options { data_dir: backup.path().into(), ..closed.clone() }).contains("old copy"));
    let back = Fixture { lake: Lake::open(closed.clone()).unwrap(), options: closed, folder };
    back.write(3..4);
    back.restart(|_| {}).lake.close().unwrap();
    Lake::open(Options { commit_every: Some(HOUR), ..crashed }).unwrap().close().unwrap();
    assert_eq!(all_ids(&lake.fresh_view()), up_to(4));
}
