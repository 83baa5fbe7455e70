//! A folder of data and its index.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::Int64Type;
use formats::json::RowWriter;
use needle::folder::Folder;
use needle::store::Stores;
use needle::{
    Answer, Cache, Control, Index, Indexer, OpenOptions, Query, RefreshOptions, RefreshReport, Settings, Silent,
};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

pub struct Lake(TempDir);

pub fn texts<'a>(values: impl IntoIterator<Item = &'a str>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}

pub fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn times(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter(values))
}

pub fn keyed_by(column: &str) -> Settings {
    Settings { key_columns: vec![column.into()], ..Settings::default() }
}

pub fn uncached() -> OpenOptions {
    OpenOptions { cache: Cache::new(0), ..OpenOptions::default() }
}

/// Each row as JSON.
pub fn json(rows: &RecordBatch) -> Vec<String> {
    let writer = RowWriter::new(rows, Default::default()).unwrap();
    let render = |row| {
        let mut out = Vec::new();
        writer.write_object(row, &mut out);
        String::from_utf8(out).unwrap()
    };
    (0..rows.num_rows()).map(render).collect()
}

/// The column `n` of an answer.
pub fn ns(answer: &Answer) -> Vec<i64> {
    answer.rows["n"].as_primitive::<Int64Type>().values().to_vec()
}

impl Lake {
    pub fn new() -> Lake {
        Lake(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    pub fn write_with(&self, name: &str, batch: &RecordBatch, properties: WriterProperties) {
        let path = self.path("data").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
    }

    pub fn write<const N: usize>(&self, name: &str, columns: [(&str, ArrayRef); N]) {
        let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)));
        self.write_with(name, &batch.unwrap(), WriterProperties::default());
    }

    /// A file with the key `k`, and `n` counting up from `first`.
    pub fn write_keys(&self, name: &str, keys: &str, first: i64) {
        let count = keys.split(' ').count() as i64;
        self.write(name, [("k", texts(keys.split(' '))), ("n", numbers(first..first + count))]);
    }

    pub fn indexer(&self) -> Indexer {
        Indexer::new(&Stores::default(), Stores::default().locate(&self.text("index")).unwrap())
    }

    pub fn origin(&self) -> Folder {
        Folder::new(&Stores::default(), &self.text("data"), None).unwrap()
    }

    pub fn try_refresh(&self, settings: &Settings, options: &RefreshOptions) -> needle::Result<RefreshReport> {
        self.indexer().refresh(&self.origin(), settings, options, &Silent)
    }

    pub fn refresh(&self, settings: &Settings) -> RefreshReport {
        self.try_refresh(settings, &RefreshOptions::default()).unwrap()
    }

    pub fn open(&self, options: OpenOptions) -> needle::Result<Index> {
        Index::open_with(&self.text("index"), options)
    }

    pub fn lookup(&self, key: &str, query: &Query) -> needle::Result<Answer> {
        self.open(uncached())?.snapshot().lookup(&[key], query, &Control::default())
    }

    /// The column `n` of the rows of `key`.
    pub fn ns(&self, key: &str) -> Vec<i64> {
        ns(&self.lookup(key, &Query::default()).unwrap())
    }

    pub fn parts(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("index/parts")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// Changes a file's bytes in place, and keeps its time.
pub fn overwrite(path: &Path, bytes: &[u8]) {
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    std::io::Write::write_all(&mut file, bytes).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    file.set_modified(modified).unwrap();
}
