//! Refreshing, compacting and forgetting.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use arrow::array::{BinaryArray, Float64Array};
use needle::store::Stores;
use needle::{Error, Index, Indexer, OpenOptions, Query, RefreshOptions, Settings, Silent};
use rand::prelude::*;

use crate::lake::*;

#[test]
fn any_history_leaves_the_rows_of_the_files_that_are_there() {
    const KEYS: [&str; 4] = ["a", "b", "c", "d"];
    let (lake, mut rng) = (Lake::new(), StdRng::seed_from_u64(5));
    let settings = Settings { secondary_columns: Some(vec!["parity".into()]), ..keyed_by("k") };
    let options = RefreshOptions { allow_empty: true, ..RefreshOptions::default() };
    let (mut files, mut forgotten) = (BTreeMap::<String, Vec<(&str, i64)>>::new(), Vec::new());
    for step in 0..80 {
        let name = format!("{}.parquet", rng.random_range(0..12));
        match if step == 0 { 0 } else { rng.random_range(0..8) } {
            0..4 => {
                let rows: Vec<_> = (0..5).map(|n| (*KEYS.choose(&mut rng).unwrap(), step * 10 + n)).collect();
                let n = || rows.iter().map(|row| row.1);
                let (k, parity) = (texts(rows.iter().map(|row| row.0)), numbers(n().map(|n| n % 2)));
                lake.write(&name, [("k", k), ("n", numbers(n())), ("duration_ms", numbers(n())), ("parity", parity)]);
                files.insert(name, rows);
            }
            4 if files.remove(&name).is_some() => fs::remove_file(lake.path("data").join(name)).unwrap(),
            4 | 5 => _ = lake.indexer().tidy().unwrap(),
            6 => assert!(lake.indexer().compact(&Silent).unwrap().fragments_after <= 1),
            _ => {
                let key = *KEYS.choose(&mut rng).unwrap();
                let undo = forgotten.extract_if(.., |other| *other == key).count() > 0;
                forgotten.extend((!undo).then_some(key));
                assert!(lake.indexer().forget(&lake.origin(), key, undo, &Silent).unwrap().changed);
            }
        }
        lake.try_refresh(&settings, &options).unwrap();
        let visible = || files.values().flatten().filter(|row| !forgotten.contains(&row.0));
        for key in KEYS {
            assert!(lake.ns(key).iter().eq(visible().filter(|row| row.0 == key).map(|row| &row.1)), "step {step}");
        }
        let odd: Vec<i64> = visible().map(|row| row.1).filter(|n| n % 2 == 1).collect();
        let answer = lake.lookup("1", &Query { by: Some("parity".into()), ..Query::default() }).unwrap();
        let sum: i128 = answer.keys[0].entries.iter().map(|entry| entry.sum).sum();
        assert_eq!((ns(&answer), sum), (odd.clone(), odd.iter().sum::<i64>().into()), "step {step}");
        let stats = lake.open(OpenOptions { full_index: true, ..uncached() }).unwrap().snapshot().stats();
        let keys = KEYS.iter().filter(|key| visible().any(|row| row.0 == **key)).count() as u64;
        assert_eq!((stats.num_files, stats.num_keys), (files.len() as u64, Some(keys)));
    }
}

#[test]
fn a_refresh_reads_only_what_changed_and_a_reader_moves_when_it_reloads() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&keyed_by("k"));
    let index = lake.open(uncached()).unwrap();
    assert!(!lake.refresh(&keyed_by("k")).changed && !index.reload().unwrap());

    lake.write_keys("b.parquet", "x", 1);
    let report = lake.refresh(&Settings::default());
    assert_eq!((report.files, report.files_added, report.files_dropped, report.rebuilt), (2, 1, 0, false));
    let before = index.snapshot();
    lake.indexer().compact(&Silent).unwrap();
    assert!(index.reload().unwrap());
    let rows =
        [before, index.snapshot()].map(|of| ns(&of.lookup(&["x"], &Query::default(), &Default::default()).unwrap()));
    assert_eq!(rows, [vec![0], vec![0, 1]]);
    assert_eq!(lake.parts().len(), 3, "merged fragments stay for running readers");
}

#[test]
fn tidying_keeps_fragments_few() {
    let lake = Lake::new();
    for n in 0..40 {
        lake.write_keys(&format!("{n:02}.parquet"), "x", n);
        lake.refresh(&keyed_by("k"));
        assert!(lake.indexer().tidy().unwrap().fragments_after < 12);
    }
    assert!(lake.ns("x").into_iter().eq(0..40));
}

#[test]
fn a_key_that_turns_into_text_is_rebuilt_and_stays_forgotten() {
    let lake = Lake::new();
    lake.write("a.parquet", [("k", numbers([7, 8])), ("n", numbers([0, 1]))]);
    lake.refresh(&keyed_by("k"));
    lake.indexer().forget(&lake.origin(), "008", false, &Silent).unwrap();
    lake.write_keys("b.parquet", "007 7 8", 2);
    assert!(lake.refresh(&Settings::default()).rebuilt);
    assert_eq!([lake.ns("7"), lake.ns("007"), lake.ns("8")], [vec![0, 3], vec![2], vec![]]);
    assert!(matches!(lake.try_refresh(&keyed_by("n"), &Default::default()), Err(Error::Settings(_))));

    fs::remove_file(lake.path("data/b.parquet")).unwrap();
    assert!(lake.refresh(&Settings::default()).rebuilt);
    assert_eq!([lake.ns("007"), lake.ns("8")], [vec![0], vec![]]);
}

fn refusal(lake: &Lake) -> String {
    lake.try_refresh(&keyed_by("k"), &Default::default()).unwrap_err().to_string()
}

#[test]
fn a_key_that_some_files_store_as_floats_is_refused_by_name() {
    let lake = Lake::new();
    lake.write("a.parquet", [("k", numbers([7])), ("n", numbers([0]))]);
    lake.refresh(&keyed_by("k"));
    lake.write("b.parquet", [("k", Arc::new(Float64Array::from(vec![7.0]))), ("n", numbers([1]))]);
    assert!(refusal(&lake).contains("Float64 in b.parquet but Int64 in a.parquet"));
    assert_eq!(lake.ns("7"), [0]);
}

#[test]
fn a_file_with_no_rows_adds_columns_but_changes_no_type() {
    let (lake, guessed) = (Lake::new(), || Arc::new(Float64Array::from(vec![0.0; 0])));
    lake.write("a.parquet", [("k", guessed()), ("timestamp", guessed()), ("extra", guessed())]);
    lake.write("b.parquet", [("k", numbers([7])), ("timestamp", times([Some(0)]))]);
    assert_eq!(lake.refresh(&keyed_by("k")).files, 2);
    let answer = lake.lookup("007", &Query { since_ms: Some(0), ..Query::default() }).unwrap();
    assert_eq!(json(&answer.rows), [r#"{"k":7,"timestamp":"1970-01-01T00:00:00","extra":null}"#]);
}

#[test]
fn p2_a_key_that_some_files_store_as_bytes_is_never_half_found() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "ada", 0);
    lake.write("b.parquet", [("k", Arc::new(BinaryArray::from_iter_values([b"ada"]))), ("n", numbers([1]))]);
    assert!(refusal(&lake).contains("--binary-as-string"));
    lake.refresh(&Settings { binary_as_string: Some(true), ..keyed_by("k") });
    assert_eq!(lake.ns("ada"), [0, 1]);
}

#[test]
fn another_time_column_does_not_inherit_the_unit_of_the_last() {
    let lake = Lake::new();
    lake.write("a.parquet", [("k", texts(["x"])), ("ms", numbers([1000])), ("s", numbers([1]))]);
    let timed_by = |name: &str| Settings { time_column: Some(name.into()), ..keyed_by("k") };
    lake.refresh(&Settings { time_unit: Some(arrow::datatypes::TimeUnit::Millisecond), ..timed_by("ms") });
    assert!(!lake.refresh(&timed_by("ms")).changed);
    let refusal = lake.try_refresh(&timed_by("s"), &Default::default()).unwrap_err();
    assert!(refusal.to_string().contains("--time-unit"), "{refusal}");
}

#[test]
fn a_key_column_named_twice_is_one_column() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&Settings { key_columns: vec!["k".into(); 2], ..Settings::default() });
    assert_eq!(lake.ns("x"), [0]);
}

#[test]
fn a_deleted_registry_does_not_bring_forgotten_keys_back_unasked() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&keyed_by("k"));
    lake.indexer().forget(&lake.origin(), "x", false, &Silent).unwrap();
    fs::remove_file(lake.path("index/registry.json")).unwrap();
    assert!(refusal(&lake).contains("forgotten keys"));
    lake.try_refresh(&keyed_by("k"), &RefreshOptions { rebuild: true, ..RefreshOptions::default() }).unwrap();
    assert_eq!(lake.ns("x"), [0]);
}

#[test]
fn a_reader_sees_a_new_registry_of_the_same_size_and_time() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&keyed_by("k"));
    let path = lake.path("index/registry.json");
    let before = fs::read_to_string(&path).unwrap();
    lake.indexer().forget(&lake.origin(), "x", false, &Silent).unwrap();
    let [before, after] = [before, fs::read_to_string(&path).unwrap()].map(|text| format!("{text:10000}"));
    overwrite(&path, before.as_bytes());
    let index = lake.open(uncached()).unwrap();
    overwrite(&path, after.as_bytes());
    assert!(index.reload().unwrap());
    assert_eq!(ns(&index.snapshot().lookup(&["x"], &Query::default(), &Default::default()).unwrap()), [0; 0]);
}

#[test]
fn files_that_cannot_be_indexed_are_listed() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.write_keys("b.parquet", "y", 1);
    lake.write("keyless.parquet", [("n", numbers([2]))]);
    fs::write(lake.path("data/notes.txt"), "not data").unwrap();
    let report = lake.refresh(&keyed_by("k"));
    assert_eq!((report.not_parquet, report.without_key), (vec!["notes.txt".into()], vec!["keyless.parquet".into()]));

    fs::write(lake.path("data/b.parquet"), "PAR1").unwrap();
    assert!(matches!(lake.try_refresh(&keyed_by("k"), &Default::default()), Err(Error::Unreadable { .. })));
    let skipping = |keep_replaced| {
        let options = RefreshOptions { skip_unreadable: true, keep_replaced, ..RefreshOptions::default() };
        assert_eq!(lake.try_refresh(&keyed_by("k"), &options).unwrap().unreadable[0].path, "b.parquet");
    };
    skipping(true);
    assert!(matches!(lake.lookup("y", &Query::default()), Err(Error::Stale(_))));
    skipping(false);
    assert_eq!([lake.ns("x"), lake.ns("y")], [vec![0], vec![]]);
}

#[test]
fn f1_leftovers_of_a_killed_run_are_cleared_and_nothing_else() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&keyed_by("k"));
    let part = "parts/0123456789abcdef0123456789abcdef";
    let names = ["parts/.tmpAbCdEf", ".tmp-needle-AbCdEf", part, "parts/mine.txt", ".tmpAbCdEf"];
    names.iter().for_each(|name| fs::write(lake.path("index").join(name), "").unwrap());
    lake.refresh(&keyed_by("k"));
    assert_eq!(names.map(|name| lake.path("index").join(name).exists()), [false, false, false, true, true]);
    assert_eq!(lake.ns("x"), [0]);
}

#[test]
fn another_programs_registry_is_never_replaced() {
    let (lake, theirs) = (Lake::new(), r#"{"name": "mine", "index": []}"#);
    lake.write_keys("a.parquet", "x", 0);
    fs::create_dir_all(lake.path("index")).unwrap();
    fs::write(lake.path("index/registry.json"), theirs).unwrap();
    for rebuild in [false, true] {
        let refusal = lake.try_refresh(&keyed_by("k"), &RefreshOptions { rebuild, ..Default::default() }).unwrap_err();
        assert!(refusal.to_string().contains("a folder of its own"), "{refusal}");
    }
    assert_eq!(fs::read_to_string(lake.path("index/registry.json")).unwrap(), theirs);
}

#[test]
fn an_index_finds_its_data_whether_it_moves_alone_or_with_it() {
    let (lake, alone, together) = (Lake::new(), Lake::new(), Lake::new());
    lake.write_keys("a.parquet", "x", 0);
    lake.refresh(&keyed_by("k"));
    fs::rename(lake.path("index"), alone.path("index")).unwrap();
    assert_eq!(alone.ns("x"), [0]);
    fs::rename(alone.path("index"), together.path("index")).unwrap();
    fs::rename(lake.path("data"), together.path("data")).unwrap();
    assert_eq!(together.ns("x"), [0]);
    assert_eq!(together.indexer().origin().unwrap(), needle::origin::Origin::spec(&together.origin()));
}

#[test]
fn an_index_inside_its_data_takes_the_folder_above_it_only_if_the_files_are_there() {
    let (lake, elsewhere, stores) = (Lake::new(), Lake::new(), Stores::default());
    lake.write_keys("a.parquet", "x", 0);
    let indexer = Indexer::new(&stores, stores.locate(&lake.text("data/_index")).unwrap());
    indexer.refresh(&lake.origin(), &keyed_by("k"), &Default::default(), &Silent).unwrap();

    fs::rename(lake.path("data/_index"), elsewhere.path("index")).unwrap();
    fs::create_dir(lake.path("data/_index")).unwrap();
    assert_eq!(elsewhere.ns("x"), [0], "as a copy, with the first still in place");

    fs::rename(elsewhere.path("index"), lake.path("data/_index")).unwrap();
    fs::rename(lake.path("data"), lake.path("archive")).unwrap();
    fs::create_dir(lake.path("data")).unwrap();
    let snapshot = Index::open(&lake.text("archive/_index")).unwrap().snapshot();
    assert_eq!(ns(&snapshot.lookup(&["x"], &Query::default(), &Default::default()).unwrap()), [0]);
}

#[test]
fn a_file_that_would_take_a_default_column_away_is_refused_by_name() {
    for (name, good) in [("timestamp", times([Some(5)])), ("duration_ms", numbers([5]))] {
        let lake = Lake::new();
        lake.write("a.parquet", [("k", texts(["x"])), ("n", numbers([0])), (name, good)]);
        lake.refresh(&keyed_by("k"));
        lake.write("b.parquet", [("k", texts(["x"])), ("n", numbers([1])), (name, texts(["noon"]))]);
        let refusal = lake.try_refresh(&keyed_by("k"), &RefreshOptions::default()).unwrap_err().to_string();
        assert!([name, "b.parquet", "--rebuild"].iter().all(|word| refusal.contains(word)), "{refusal}");
        assert_eq!(lake.ns("x"), [0]);
        lake.try_refresh(&keyed_by("k"), &RefreshOptions { rebuild: true, ..RefreshOptions::default() }).unwrap();
        assert!(!lake.refresh(&keyed_by("k")).changed);
        assert_eq!(lake.ns("x"), [0, 1]);
    }
}

#[test]
fn a_writer_that_leaves_no_index_leaves_the_folder_as_it_was() {
    let lake = Lake::new();
    lake.write_keys("a.parquet", "x", 0);
    let fail = || lake.try_refresh(&keyed_by("absent"), &RefreshOptions::default()).unwrap_err();
    fail();
    assert!(!lake.path("index").exists());

    fs::create_dir(lake.path("index")).unwrap();
    fail();
    assert!(matches!(lake.indexer().compact(&Silent), Err(Error::NoIndex(_))));
    assert_eq!(fs::read_dir(lake.path("index")).unwrap().count(), 0);

    lake.refresh(&keyed_by("k"));
    fail();
    assert!(lake.path("index/lock").exists());
    assert_eq!(lake.ns("x"), [0]);
}
