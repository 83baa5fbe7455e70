use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, Int32Array, Int64Array, RecordBatch, TimestampMillisecondArray, TimestampNanosecondArray};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::prelude::*;
use serde_json::{Value, json};

use super::output::MARKER;
use super::*;
use crate::Silent;
use crate::scan::tests::{all_rows, batch, ints, nested_rows, open, parquet, rows_of, save, texts};
use crate::store::mock::MockS3;

fn options(folder: &Path, data: &str, out: &str, key: &str) -> OptimizeOptions {
    let path = |name| folder.join(name).to_str().unwrap().to_owned();
    OptimizeOptions::new(path(data), path(out), vec![key.into()])
}

fn run(options: &OptimizeOptions) -> Result<OptimizeReport> {
    optimize(&Stores::with_options([]), options, &Silent)
}

/// The rows of each file in `out`, hidden ones too.
fn copy(stores: &Stores, out: &str) -> Vec<Vec<Value>> {
    let out = stores.locate(out).unwrap();
    out.list().unwrap().iter().map(|(name, _)| all_rows(&open(&out.join(name).unwrap()).unwrap()).unwrap()).collect()
}

fn copied(options: &OptimizeOptions) -> Vec<Vec<Value>> {
    run(options).unwrap();
    copy(&Stores::with_options([]), &options.out)
}

/// Calls back at the start of each stage.
struct AtStage<F>(F);

impl<F: Fn(&str) + Sync> Progress for AtStage<F> {
    fn begin(&self, stage: &str, _total: u64) {
        (self.0)(stage);
    }
}

#[test]
fn a_copy_larger_than_memory_is_a_stable_sort_with_only_a_huge_key_split() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let mut expected = Vec::new();
    for file in 0..6 {
        let keys = (0..3_000).map(|_| match rng.random_range(0..10) {
            0 => None,
            1..=5 => Some(7),
            _ => Some(rng.random_range(-200..200)),
        });
        let keys: Int64Array = keys.collect();
        let padding = texts((0..3_000).map(|_| format!("{:x}", rng.random::<u128>()).repeat(30)));
        let rows = batch([("k", Arc::new(keys)), ("n", ints(file * 3_000..(file + 1) * 3_000)), ("padding", padding)]);
        save(&folder.path().join(format!("data/{file}.parquet")), &parquet(&rows));
        expected.extend(rows_of(&rows));
    }
    expected.sort_by_key(|row| (row["k"].is_null(), row["k"].as_i64()));
    for (out, memory_bytes, merges) in [("roomy", 1 << 30, false), ("tight", 4 << 20, true)] {
        let options = OptimizeOptions { memory_bytes, file_bytes: 200_000, ..options(folder.path(), "data", out, "k") };
        let stages = Mutex::new(Vec::new());
        let progress = AtStage(|stage: &str| stages.lock().unwrap().push(stage.to_owned()));
        let report = optimize(&Stores::with_options([]), &options, &progress).unwrap();
        let files = copy(&Stores::with_options([]), &options.out);
        assert!(files.concat() == expected);
        assert_eq!((report.rows, report.files_read, report.files_written), (18_000, 6, files.len() as u64));
        assert_eq!(stages.into_inner().unwrap().contains(&"merging rows".into()), merges);
        let edges = files.windows(2).map(|pair| (&pair[0].last().unwrap()["k"], &pair[1][0]["k"]));
        let mut split: Vec<_> = edges.filter(|(last, next)| last == next).map(|(key, _)| key).collect();
        split.dedup();
        assert_eq!(split, [7]);
    }
}

#[test]
fn folders_become_columns_and_files_that_differ_are_united() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| save(&folder.path().join("data").join(name), bytes);
    put("day=1/shop=007/part-0", &parquet(&batch([("k", Arc::new(Int32Array::from(vec![5]))), ("old", texts(["o"]))])));
    put("day=2/shop=7/a.parquet", &parquet(&batch([("new", ints([1, 2])), ("k", ints([5, 4]))])));
    put("day=2/shop=7/empty.parquet", &parquet(&batch([("k", texts([""; 0]))])));
    put("_SUCCESS", b"");
    put("notes.txt", b"not data");
    let options = options(folder.path(), "data", "out", "k");
    assert_eq!(run(&options).unwrap().not_parquet, ["notes.txt"]);
    let expected = [
        json!({"k": 4, "old": null, "new": 2, "day": 2, "shop": "7"}),
        json!({"k": 5, "old": "o", "new": null, "day": 1, "shop": "007"}),
        json!({"k": 5, "old": null, "new": 1, "day": 2, "shop": "7"}),
    ];
    assert_eq!(copy(&Stores::with_options([]), &options.out), [expected]);
}

#[test]
fn an_arrow_reader_sees_the_same_schema_and_rows() {
    let folder = tempfile::tempdir().unwrap();
    let nested = nested_rows(500);
    let zoned = Arc::new(TimestampMillisecondArray::from_iter_values(0..500).with_timezone("+02:00"));
    let source =
        batch([("k", ints(0..500)), ("at", zoned), ("l", nested["list"].clone()), ("m", nested["map"].clone())]);
    save(&folder.path().join("data/f.parquet"), &parquet(&source));
    run(&options(folder.path(), "data/f.parquet", "data/beside", "k")).unwrap();
    let file = fs::File::open(folder.path().join("data/beside/part-00000.parquet")).unwrap();
    let read: Vec<RecordBatch> =
        ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().flatten().collect();
    assert_eq!(read, [source]);
}

#[test]
fn types_that_arrow_lacks_keep_their_parquet_form() {
    let columns = "required int96 at; required binary kind (ENUM); required fixed_len_byte_array(12) span (INTERVAL);
        required binary price (DECIMAL(5, 2));";
    let schema = Arc::new(parse_message_type(&format!("message m {{ {columns} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.clone(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    macro_rules! column {
        ($type:ty, $value:expr) => {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<$type>().write_batch(&[$value.into()], None, None).unwrap();
            column.close().unwrap();
        };
    }
    column!(Int96Type, Int96::from(vec![1, 0, 5_373_484]));
    column!(ByteArrayType, "gold");
    column!(FixedLenByteArrayType, vec![14_u8, 0, 0, 0, 3, 0, 0, 0, 5, 0, 0, 0]);
    column!(ByteArrayType, vec![0xff_u8]);
    group.close().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let source = save(&folder.path().join("data/f.parquet"), &writer.into_inner().unwrap());

    let row = json!({"at": "9999-12-31T00:00:00.000000001", "kind": "gold", "span": "P14M3DT0.005S", "price": "-0.01"});
    assert_eq!(copied(&options(folder.path(), "data", "out", "at")), [[row]]);
    let part = open(&source.join(folder.path().join("out/part-00000.parquet").to_str().unwrap()).unwrap()).unwrap();
    assert_eq!(part.metadata().file_metadata().schema().get_fields()[..3], schema.get_fields()[..3]);
}

#[test]
fn files_with_no_rows_give_one_file_with_their_columns() {
    let folder = tempfile::tempdir().unwrap();
    save(&folder.path().join("data/f.parquet"), &parquet(&batch([("k", ints([]))])));
    assert_eq!(copied(&options(folder.path(), "data", "out", "k")), [Vec::<Value>::new()]);
}

#[test]
fn bad_settings_are_refused_and_write_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let root = save(&folder.path().join("lake/data/f.parquet"), &parquet(&nested_rows(3)))
        .join(folder.path().to_str().unwrap())
        .unwrap();
    save(&folder.path().join("used/.keep"), b"");
    save(&folder.path().join("killed").join(MARKER), b"");
    std::os::unix::fs::symlink(folder.path().join("lake/data"), folder.path().join("link")).unwrap();
    let before = root.list().unwrap();
    let cases = [
        ("lake/data", "lake/data", "k", "overlaps"),
        ("lake/data", "lake/data/copy", "k", "overlaps"),
        ("lake/data/*.parquet", "lake/data/copy", "k", "overlaps"),
        ("lake/data", "lake", "k", "overlaps"),
        ("lake/data", "link/copy", "k", "overlaps"),
        ("lake/data", "used", "k", "not an empty folder"),
        ("lake/data", "used/.keep", "k", "not an empty folder"),
        ("lake/data", "killed", "k", "unfinished copy"),
        ("lake/data", "out", "kk", r#"["k", "list", "map"]"#),
        ("lake/data", "out", "list", "cannot be a key"),
        ("used", "out", "k", "no Parquet file"),
    ];
    for (data, out, key, reason) in cases {
        let error = run(&options(folder.path(), data, out, key)).unwrap_err();
        assert!(matches!(error, Error::Settings(_)) && error.to_string().contains(reason), "{out}: {error}");
    }
    assert_eq!(root.list().unwrap(), before);
}

#[test]
fn f1_an_unfinished_copy_cannot_be_read_as_a_whole_one() {
    let folder = tempfile::tempdir().unwrap();
    save(&folder.path().join("data/f.parquet"), &parquet(&nested_rows(3)));
    let outcome = Mutex::new(None);
    let progress = AtStage(|stage: &str| {
        if stage == "writing rows" {
            *outcome.lock().unwrap() = Some(run(&options(folder.path(), "out", "again", "k")));
        }
    });
    optimize(&Stores::with_options([]), &options(folder.path(), "data", "out", "k"), &progress).unwrap();
    assert!(outcome.into_inner().unwrap().unwrap().unwrap_err().to_string().contains(MARKER));
    assert_eq!(run(&options(folder.path(), "out", "again", "k")).unwrap().rows, 3);
}

#[test]
fn f3_a_source_that_changes_fails_the_run_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data/f.parquet");
    save(&path, &parquet(&nested_rows(3)));
    let options = options(folder.path(), "data", "out", "k");
    let progress =
        AtStage(|stage: &str| drop((stage == "sorting rows").then(|| save(&path, &parquet(&nested_rows(9))))));
    let error = optimize(&Stores::with_options([]), &options, &progress).unwrap_err();
    assert!(error.to_string().contains("changed while"), "{error}");
    assert_eq!(copied(&options).concat().len(), 9);
}

#[test]
fn a_time_that_no_common_unit_holds_is_an_error_not_another_time() {
    let folder = tempfile::tempdir().unwrap();
    let columns: [Arc<dyn Array>; _] =
        [Arc::new(TimestampNanosecondArray::from(vec![1])), Arc::new(TimestampMillisecondArray::from(vec![1 << 50]))];
    for (number, column) in columns.into_iter().enumerate() {
        save(
            &folder.path().join(format!("data/{number}.parquet")),
            &parquet(&batch([("k", ints([1])), ("at", column)])),
        );
    }
    let error = run(&options(folder.path(), "data", "out", "k")).unwrap_err().to_string();
    assert!(error.contains("\"at\"") && error.contains("1.parquet"), "{error}");
}

#[test]
fn both_sides_may_be_on_a_store() {
    let s3 = MockS3::start();
    let stores = Stores::with_options(s3.options());
    s3.put("data/day=1/f.parquet", parquet(&batch([("k", texts(["b", "a"]))])));
    let to = |out| optimize(&stores, &OptimizeOptions::new("s3://lake/data", out, vec!["k".into()]), &Silent);
    s3.put(&format!("killed/{MARKER}"), "");
    assert!(to("s3://lake/killed").unwrap_err().to_string().contains("unfinished copy"));
    // What a store's console writes for a new folder.
    s3.put("made/", "");
    assert_eq!(to("s3://lake/made").unwrap().rows, 2);
    to("s3://lake/data-by-k").unwrap();
    assert_eq!(copy(&stores, "s3://lake/data-by-k"), [[json!({"k": "a", "day": 1}), json!({"k": "b", "day": 1})]]);
    for out in ["s3://lake/data-by-k", "s3://lake/data/copy", "s3://lake"] {
        assert!(matches!(to(out), Err(Error::Settings(_))), "{out}");
    }
}
