//! A scratch folder, the binaries, a client, and Parquet files.

mod bucket;
mod client;
mod process;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

pub use bucket::Bucket;
pub use client::{Reply, exchange, read_reply};
pub use process::{Daemon, Running, Scratch};

/// 2026-01-01T00:00:00Z.
pub const T0: i64 = 1_767_225_600_000;
/// Far longer than anything should take, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn strings(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(Vec::from_iter(values)))
}

pub fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn encode<const N: usize>(columns: [(&str, ArrayRef); N], properties: Option<WriterProperties>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), properties).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// Column `n` of a query body's rows.
pub fn numbers(body: &Value) -> Vec<i64> {
    let rows = body["rows"].as_array().unwrap_or_else(|| panic!("no rows in {body}"));
    rows.iter().map(|row| row["n"].as_i64().unwrap()).collect()
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Asserts that `actual` has every field of `expected`, at any depth.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(expected)) => {
                expected.iter().all(|(name, value)| actual.get(name).is_some_and(|actual| has(actual, value)))
            }
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "{actual}\nlacks part of\n{expected}");
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks some of {words:?}");
}

/// The files under a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

impl Scratch {
    /// Puts a file in place by a rename, as a careful writer does.
    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let (path, staged) = (self.path(name), self.path(".staged"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&staged, bytes).unwrap();
        // The file system's own clock may be too coarse to tell two quick versions apart.
        File::options().write(true).open(&staged).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
        fs::rename(staged, path).unwrap();
    }

    pub fn write<const N: usize>(&self, name: &str, columns: [(&str, ArrayRef); N]) {
        self.put(name, encode(columns, None));
    }

    /// Writes columns `k` and `n`.
    pub fn write_pairs(&self, name: &str, rows: &[(&str, i64)]) {
        self.write(name, [("k", strings(rows.iter().map(|row| row.0))), ("n", integers(rows.iter().map(|row| row.1)))]);
    }

    /// Changes a file's bytes in place, and keeps its size and time.
    pub fn tamper(&self, name: &str, from: &[u8], to: &[u8]) {
        let path = self.path(name);
        let (mut bytes, time) = (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
        let at = bytes.windows(from.len()).position(|window| window == from).unwrap();
        bytes[at..at + from.len()].copy_from_slice(to);
        fs::write(&path, bytes).unwrap();
        File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
    }

    /// Indexes `data` by `k` into `idx`.
    pub fn index(&self) -> &Self {
        self.run("index --data data --index idx --key-column k");
        self
    }

    /// Two indexed files. `ada` has `n` 0 to 2 in a.parquet and 3 and 4 in b.parquet; `bob` has 7 and `cy` 8.
    /// Row `n` is at `T0` plus `n` seconds, and lasts 10ⁿ ms.
    pub fn listens() -> Self {
        let scratch = Scratch::new();
        for (file, keys, ns) in [("a", "ada bob ada ada", &[0, 7, 1, 2][..]), ("b", "ada cy ada", &[3, 8, 4])] {
            let times = TimestampMillisecondArray::from_iter_values(ns.iter().map(|n| T0 + 1000 * n));
            let columns = [
                ("k", strings(keys.split(' '))),
                ("n", integers(ns.iter().copied())),
                ("mail", strings(keys.split(' ').map(|key| format!("{key}@m")))),
                ("timestamp", Arc::new(times.with_timezone("UTC"))),
                ("duration_ms", integers(ns.iter().map(|n| 10_i64.pow(*n as u32)))),
            ];
            scratch.write(&format!("data/{file}.parquet"), columns);
        }
        scratch.run("index --data data --index idx --key-column k --secondary-column mail");
        scratch
    }
}
