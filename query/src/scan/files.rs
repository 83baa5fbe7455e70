//! A snapshot's data files, as its manifests describe them.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use formats::schema::field_id;
use iceberg::spec::{Datum, ManifestEntryRef, PrimitiveLiteral};
use lake::engine::View;
use needle::store::Location;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::prune::{Bounds, Value};

/// About what a listed file takes. Lists share their manifest entries with each other and with the lake.
const FILE_BYTES: u64 = 1 << 10;

pub(super) type FileList = Arc<[Arc<DataFile>]>;
type Snapshot = (Uuid, Option<i64>);

pub(super) struct DataFile {
    entry: ManifestEntryRef,
    pub location: Location,
    pub times: RangeInclusive<i64>,
    /// The numbers of its row groups, counted through the snapshot.
    pub groups: Range<usize>,
}

/// The lists of recent snapshots.
pub(super) struct FileLists(Cache<Snapshot, FileList, ByFiles>);

#[derive(Clone)]
struct ByFiles;

impl Weighter<Snapshot, FileList> for ByFiles {
    fn weight(&self, _: &Snapshot, files: &FileList) -> u64 {
        (files.len() as u64 + 1) * FILE_BYTES
    }
}

impl FileLists {
    pub fn new(bytes: u64) -> Self {
        // Few items make one shard, so that one list may take all the room.
        FileLists(Cache::with_weighter(32, bytes, ByFiles))
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    pub async fn of(&self, view: &Arc<View>) -> needle::Result<FileList> {
        let (snapshot, view) = (view.snapshot(), view.clone());
        self.0.get_or_insert_async(&snapshot, super::blocking(move |_| list(&view))).await
    }
}

fn list(view: &View) -> needle::Result<FileList> {
    let (time, mut next_group) = (field_id(view.schema().field(view.time_column())), 0);
    let describe = |entry: ManifestEntryRef| {
        let first_group = next_group;
        next_group += entry.data_file.split_offsets().map_or(1, <[i64]>::len);
        let (location, times) = (view.folder().join(entry.file_path())?, bounds(&entry, time).times());
        Ok(Arc::new(DataFile { entry, location, times, groups: first_group..next_group }))
    };
    view.files()?.into_iter().map(describe).collect()
}

impl DataFile {
    /// Its path as the manifest has it, which no other file ever has.
    pub fn path(&self) -> &str {
        self.entry.file_path()
    }

    pub fn rows(&self) -> u64 {
        self.entry.record_count()
    }

    pub fn bytes(&self) -> u64 {
        self.entry.file_size_in_bytes()
    }

    /// The stored size of the column with this field id.
    pub fn column_bytes(&self, id: Option<i32>) -> u64 {
        id.and_then(|id| self.entry.data_file.column_sizes().get(&id).copied()).unwrap_or(0)
    }

    /// The bounds of the column with this field id.
    pub fn bounds(&self, id: Option<i32>) -> Bounds<'_> {
        bounds(&self.entry, id)
    }
}

pub(super) fn bounds(entry: &ManifestEntryRef, id: Option<i32>) -> Bounds<'_> {
    fn value(datum: Option<&Datum>) -> Option<Value<'_>> {
        match datum?.literal() {
            PrimitiveLiteral::Long(long) => Some(Value::Long(*long)),
            PrimitiveLiteral::String(text) => Some(Value::text(text.as_bytes())),
            _ => None,
        }
    }
    let (file, rows) = (&entry.data_file, entry.record_count());
    // The lake counts the values of every column that it writes.
    let Some(id) = id.filter(|id| file.value_counts().contains_key(id)) else { return Bounds::absent(rows) };
    let values = value(file.lower_bounds().get(&id)).zip(value(file.upper_bounds().get(&id)));
    Bounds { rows, nulls: file.null_value_counts().get(&id).copied(), values }
}
