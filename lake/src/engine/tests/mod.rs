//! Tests of the lake through its API. Dropping a [`Lake`] stands for a crash, since it commits nothing.

mod ageing;
mod catalogs;
mod claims;
mod cluster;
mod faults;
mod indexes;
mod jobs;
mod logs;
mod maintenance;
mod races;
mod rows;
mod sieves;
mod simulation;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::datatypes::{FieldRef, Int64Type};
use formats::ingest::IndexConfig;
use needle::store::{Stores, block_on};
use needle::{Control, Query};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const DAY_MICROS: i64 = 86_400_000_000;

/// A lake with an index `orders`, keyed by `k`, that commits and sweeps only when told to.
struct Fixture {
    lake: Lake,
    options: Options,
    folder: TempDir,
}

fn mapping(keys: &[&str], more: &[&str]) -> Value {
    let mut fields = vec![
        json!({"name": "at", "type": "datetime", "required": true}),
        json!({"name": "k", "type": "text"}),
        json!({"name": "id", "type": "long"}),
    ];
    fields.extend(more.iter().map(|name| json!({"name": name, "type": "text"})));
    json!({"timestamp_field": "at", "key_fields": keys, "field_mappings": fields})
}

fn config(index: &str, keys: &[&str], more: &[&str]) -> IndexConfig {
    IndexConfig::parse(json!({"index_id": index, "doc_mapping": mapping(keys, more)}).to_string().as_bytes()).unwrap()
}

fn tenant() -> Tenant {
    Tenant::default()
}

fn options(folder: &TempDir, lake: &str, data: &str) -> Options {
    let lake = Stores::with_options([]).locate(folder.path().join(lake).to_str().unwrap()).unwrap();
    let defaults = Options::new(lake, folder.path().join(data));
    let catalog = catalogs::postgres_for(&defaults.data_dir);
    Options { commit_every: Some(HOUR), sweep_every: None, metadata_ttl: HOUR, catalog, ..defaults }
}

/// Rows with the key `a` and these ids, each `step` microseconds later than the one before.
fn batch(target: &Target, ids: Range<i64>, step: i64) -> RecordBatch {
    let column = |field: &FieldRef| -> ArrayRef {
        match field.name().as_str() {
            "at" => Arc::new(
                TimestampMicrosecondArray::from_iter_values(ids.clone().map(|id| id * step)).with_timezone("UTC"),
            ),
            "k" => Arc::new(StringArray::from_iter_values(ids.clone().map(|_| "a"))),
            "id" => Arc::new(Int64Array::from_iter_values(ids.clone())),
            _ => new_null_array(field.data_type(), ids.clone().count()),
        }
    };
    let schema = target.mapping().schema();
    RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect()).unwrap()
}

fn ids(batch: &RecordBatch) -> Vec<i64> {
    batch["id"].as_primitive::<Int64Type>().values().to_vec()
}

fn up_to(end: i64) -> Vec<i64> {
    (0..end).collect()
}

fn sorted(mut ids: Vec<i64>) -> Vec<i64> {
    ids.sort_unstable();
    ids
}

/// The ids in a view's files, by a plain scan.
fn in_files(view: &View) -> Vec<i64> {
    let read =
        |path: &str| ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap().build();
    let files = view.files().unwrap();
    sorted(files.iter().flat_map(|file| read(file.file_path()).unwrap()).flat_map(|rows| ids(&rows.unwrap())).collect())
}

fn look_up(view: &View, by: &str, key: &str) -> needle::Result<Vec<i64>> {
    let query = Query { by: Some(by.into()), ..Query::default() };
    Ok(sorted(ids(&view.lookup(&[key], &query, &Control::default())?.rows)))
}

/// A view's ids, on which a scan and a lookup must agree.
#[track_caller]
fn all_ids(view: &View) -> Vec<i64> {
    let scanned = sorted(in_files(view).into_iter().chain(view.batches().flat_map(ids)).collect());
    assert_eq!(look_up(view, "k", "a").unwrap(), scanned);
    scanned
}

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Fixture {
    fn new() -> Self {
        Fixture::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Options)) -> Self {
        let folder = TempDir::new().unwrap();
        let mut options = options(&folder, "lake", "data");
        change(&mut options);
        // A log on a fake disk makes no folder for the catalog.
        std::fs::create_dir(&options.data_dir).unwrap();
        let lake = Lake::open(options.clone()).unwrap();
        lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
        Fixture { lake, options, folder }
    }

    /// Crashes, lets `meanwhile` change the files and options, and starts again.
    fn restart(self, meanwhile: impl FnOnce(&mut Options)) -> Self {
        let Fixture { lake, mut options, folder } = self;
        // A finished task lets go of its handle a moment after it has answered.
        eventually("no task has the lake", || Arc::strong_count(&lake._workers) == 1);
        drop(lake);
        meanwhile(&mut options);
        Fixture { lake: Lake::open(options.clone()).unwrap(), options, folder }
    }

    fn target(&self, index: &'static str) -> Result<Target> {
        let lake = self.lake.clone();
        block_on(async move { lake.target(&tenant(), index).await })
    }

    fn append(&self, rows: Vec<(Target, RecordBatch)>, mode: CommitMode) -> Result<()> {
        let lake = self.lake.clone();
        block_on(async move { lake.append(rows, mode).await })
    }

    fn try_write(&self, ids: Range<i64>, mode: CommitMode) -> Result<()> {
        let target = self.target("orders")?;
        self.append(vec![(target.clone(), batch(&target, ids, 1))], mode)
    }

    #[track_caller]
    fn write(&self, ids: Range<i64>) {
        self.try_write(ids, CommitMode::WaitFor).unwrap();
    }

    #[track_caller]
    fn commit(&self, ids: Range<i64>) {
        self.try_write(ids, CommitMode::Force).unwrap();
    }

    fn view(&self) -> View {
        self.lake.view(&tenant(), "orders").unwrap()
    }

    fn table_folder(&self) -> PathBuf {
        self.view().status().location.into()
    }

    /// The names of the table's files.
    fn files(&self) -> Vec<String> {
        let files = self.options.lake.join(&self.view().status().location).unwrap().list().unwrap();
        files.into_iter().map(|(name, _)| name).collect()
    }

    fn sql(&self, statement: &'static str) {
        self.lake.shared.catalog.execute(statement, []).unwrap();
    }
}
