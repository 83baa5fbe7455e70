//! What counts as a data file, and how files with different columns read as one table.

use std::fs;
use std::sync::Arc;

use arrow::array::Int32Array;
use serde_json::json;

use crate::support::*;

#[test]
fn p4_columns_are_matched_by_name_on_disk_and_on_s3() {
    let mut scratch = Scratch::new();
    Bucket::start(&mut scratch);
    scratch.write("lake/t/a.parquet", [("k", integers([1])), ("city", strings(["Oslo"])), ("team", strings(["red"]))]);
    scratch.write("lake/t/b.parquet", [("team", strings(["blue"])), ("k", integers([1])), ("city", strings(["Lima"]))]);
    for data in ["lake/t", "s3://lake/t"] {
        scratch.run(&format!("index --data {data} --index idx --key-column k"));
        let daemon = scratch.serve("");
        let rows = json!([{"k": 1, "city": "Oslo", "team": "red"}, {"k": 1, "city": "Lima", "team": "blue"}]);
        assert_eq!(daemon.rows("1"), rows);
        assert_eq!(daemon.query("key=1&columns=city")["rows"], json!([{"city": "Oslo"}, {"city": "Lima"}]));
    }
}

#[test]
fn p5_folder_values_with_leading_zeros_stay_text() {
    let scratch = Scratch::new();
    scratch.write("data/shop=007/a.parquet", [("k", strings(["a"]))]);
    scratch.write("data/shop=7/b.parquet", [("k", strings(["b"]))]);
    scratch.run("index --data data --index idx --key-column k --secondary-column shop");
    let daemon = scratch.serve("");
    for (key, shop) in [("a", "007"), ("b", "7")] {
        assert_eq!(daemon.rows(key), json!([{"k": key, "shop": shop}]));
        assert_eq!(daemon.query(&format!("key={shop}&by=shop"))["rows"], daemon.rows(key));
    }
}

#[test]
fn o3_job_markers_are_not_data() {
    let mut scratch = Scratch::new();
    Bucket::start(&mut scratch);
    for file in ["part-0.snappy.parquet", "_temporary/0/part-0.snappy.parquet"] {
        scratch.write_pairs(&format!("lake/out/{file}"), &[("a", 1), ("a", 2), ("a", 3)]);
    }
    scratch.put("lake/out/_SUCCESS", "");
    scratch.put("lake/out/.part-0.snappy.parquet.crc", "crc");
    for data in ["lake/out", "s3://lake/out"] {
        let report = scratch.json(&format!("index --data {data} --index idx --key-column k"));
        assert_has(&report, json!({"files": 1, "not_parquet": []}));
        assert_eq!(numbers(&scratch.json("query a --index idx")), [1, 2, 3]);
    }
}

#[test]
fn rows_have_the_union_of_all_files_columns() {
    let scratch = Scratch::new();
    let narrow = Arc::new(Int32Array::from(vec![5]));
    scratch
        .write("data/day=1/city=S%C3%A3o Paulo/part-0", [("k", narrow), ("old", strings(["o"])), ("v", integers([1]))]);
    scratch
        .write("data/day=2/city=__HIVE_DEFAULT_PARTITION__/f.parquet", [("v", strings(["x"])), ("k", integers([5]))]);
    scratch.write("data/day=2/city=Oslo/empty.parquet", [("k", integers([]))]);
    scratch.write("data/day=2/city=Oslo/keyless.parquet", [("v", strings(["y"]))]);
    scratch.put("data/notes.txt", "not data, though long enough to be");
    let report = scratch.json("index --data data --index data/idx --key-column k");
    assert_has(&report, json!({"not_parquet": ["notes.txt"], "without_key": ["day=2/city=Oslo/keyless.parquet"]}));
    assert_has(&scratch.json("index --index data/idx"), json!({"changed": false}));
    let rows = json!([
        {"k": 5, "old": "o", "v": "1", "day": 1, "city": "São Paulo"},
        {"k": 5, "old": null, "v": "x", "day": 2, "city": null},
    ]);
    assert_eq!(scratch.json("query 5 --index data/idx")["rows"], rows);
}

#[test]
fn data_may_be_one_file_or_a_glob() {
    let scratch = Scratch::listens();
    for (data, rows) in [("data/b.parquet", &[3, 4][..]), ("'data/a*.parquet'", &[0, 1, 2])] {
        scratch.run(&format!("index --data {data} --index other --key-column k"));
        assert_eq!(numbers(&scratch.json("query ada --index other")), rows);
    }
}

#[test]
fn an_unreadable_file_fails_the_build_by_name_unless_skipped() {
    let scratch = Scratch::listens();
    scratch.write_pairs("data/new.parquet", &[("ada", 9)]);
    for bytes in [&[][..], &fs::read(scratch.path("data/a.parquet")).unwrap()[..200]] {
        scratch.put("data/cut.parquet", bytes);
        assert_mentions(&scratch.fail("index --index idx"), &["cut.parquet"]);
        assert_eq!(numbers(&scratch.json("query ada --index idx")), [0, 1, 2, 3, 4]);
    }
    assert_mentions(&scratch.run("index --index idx --skip-unreadable"), &["cut.parquet"]);
    assert_eq!(numbers(&scratch.json("query ada --index idx")), [0, 1, 2, 3, 4, 9]);
}

#[test]
fn a_column_that_a_flag_names_must_exist() {
    let scratch = Scratch::listens();
    let build = "index --data data --index other";
    assert_mentions(&scratch.fail(build), &["--key-column"]);
    assert_mentions(&scratch.fail(&format!("{build} --key-column nope")), &["nope", "duration_ms"]);
    for flag in ["--secondary-column", "--time-column", "--sum-column"] {
        assert_mentions(&scratch.fail(&format!("{build} --key-column k {flag} nope")), &["nope"]);
    }
}

#[test]
fn a_folder_of_a_table_format_is_refused() {
    let scratch = Scratch::new();
    scratch.write_pairs("data/t/day=1/f.parquet", &[("a", 1)]);
    scratch.put("data/t/_delta_log/00000000000000000000.json", "{}");
    for data in ["data", "data/t", "data/t/day=1"] {
        assert_mentions(&scratch.fail(&format!("index --data {data} --index idx --key-column k")), &["Delta"]);
    }
}

#[test]
fn an_index_is_emptied_only_when_allowed() {
    let scratch = Scratch::listens();
    files_under(&scratch.path("data")).iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_mentions(&scratch.fail("index --index idx"), &["--allow-empty"]);
    assert_eq!(scratch.json("stats --index idx")["num_files"], 2);
    scratch.run("index --index idx --allow-empty");
    assert_eq!(scratch.serve("").rows("ada"), json!([]));
}

#[test]
fn an_index_and_its_data_can_move_together() {
    let scratch = Scratch::listens();
    fs::create_dir(scratch.path("moved")).unwrap();
    for folder in ["data", "idx"] {
        fs::rename(scratch.path(folder), scratch.path("moved").join(folder)).unwrap();
    }
    assert_eq!(numbers(&scratch.json("query cy --index moved/idx")), [8]);
    assert_has(&scratch.json("index --index moved/idx"), json!({"files": 2, "files_added": 0}));
}
