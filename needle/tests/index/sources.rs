//! Lookups through other sources than a snapshot, and builds from other origins than a folder.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use needle::origin::{Checkpoint, ListedFile, Listing, Origin, OriginSpec};
use needle::source::{LiveFragment, MemoryRows, Source};
use needle::store::Location;
use needle::table::Table;
use needle::{Cache, Control, Order, Query, Searcher, Silent, Snapshot};
use roaring::RoaringTreemap;

use crate::lake::*;

/// A snapshot with another table, and rows in memory for every key.
struct Altered(Arc<Snapshot>, Table, Option<RecordBatch>);

impl Source for Altered {
    fn table(&self) -> &Table {
        &self.1
    }

    fn root(&self) -> &Location {
        self.0.root()
    }

    fn fragments(&self) -> &[LiveFragment] {
        self.0.fragments()
    }

    fn rows_in_memory(&self, _: usize, _: &[u8]) -> Vec<MemoryRows<'_>> {
        let each_row = |batch| (0..RecordBatch::num_rows(batch) as u32).map(move |row| (batch, vec![row].into()));
        self.2.iter().flat_map(each_row).map(|(batch, rows)| MemoryRows { batch, rows }).collect()
    }
}

fn lookup(source: &Altered, key: &str, query: &Query) -> needle::Answer {
    let searcher = Searcher { cache: Cache::new(0), trust_remote_for: Duration::ZERO, whole_pages: false };
    searcher.lookup(source, &[key], query, &Control::default()).unwrap()
}

#[test]
fn rows_in_memory_are_a_last_entry() {
    let lake = Lake::new();
    lake.write(
        "z.parquet",
        [("k", texts(["a", "a"])), ("n", numbers([0, 1])), ("timestamp", times([Some(1), Some(3)]))],
    );
    lake.refresh(&keyed_by("k"));
    let snapshot = lake.open(uncached()).unwrap().snapshot();
    let columns = vec![texts(["a", "a"]), numbers([2, 3]), times([Some(2), Some(0)])];
    let memory = RecordBatch::try_new(snapshot.schema().clone(), columns).unwrap();
    let source = Altered(snapshot.clone(), snapshot.table().clone(), Some(memory));
    let all = lookup(&source, "a", &Query::default());
    assert_eq!(
        (ns(&all), &*all.keys[0].entries[1].file, all.keys[0].entries[1].max_ms),
        (vec![0, 1, 2, 3], "wal", Some(2))
    );
    let newest = Query { order: Some(Order::Newest), since_ms: Some(1), ..Query::default() };
    assert_eq!(ns(&lookup(&source, "a", &newest)), [1, 2, 0]);
}

#[test]
fn rows_of_another_key_with_the_same_hash_never_come_back() {
    // The entry of "x" is made from one column and compared with another, so it holds strangers, as after a collision.
    let lake = Lake::new();
    lake.write("f.parquet", [("hashed", texts(["x"; 4])), ("k", texts(["y", "x", "y", "x"])), ("n", numbers(0..4))]);
    lake.refresh(&keyed_by("hashed"));
    let snapshot = lake.open(uncached()).unwrap().snapshot();
    let mut table = snapshot.table().clone();
    table.keys[0].columns[0].names = vec!["k".into()];
    let query = Query { limit: Some(2), columns: Some(vec!["n".into()]), ..Query::default() };
    let answer = lookup(&Altered(snapshot, table, None), "x", &query);
    assert_eq!((ns(&answer), answer.keys[0].value_count), (vec![1, 3], 2));
}

/// A folder whose every file has these rows deleted.
struct WithDeletes(needle::folder::Folder, Vec<u64>);

impl Origin for WithDeletes {
    fn spec(&self) -> OriginSpec {
        self.0.spec()
    }

    fn list(&self, previous: Option<&Checkpoint>) -> needle::Result<Option<Listing>> {
        let mut listing = self.0.list(previous)?;
        listing.iter_mut().flat_map(|listing| &mut listing.files).for_each(|file| file.revision = self.1.len() as u64);
        Ok(listing)
    }

    fn deleted_rows(&self, _: &ListedFile) -> needle::Result<RoaringTreemap> {
        Ok(self.1.iter().collect())
    }
}

#[test]
fn deleted_rows_are_in_no_answer_or_count() {
    let lake = Lake::new();
    let n = || numbers(0..40_000);
    lake.write("f.parquet", [("k", numbers((0..40_000).map(|n| n % 10_000))), ("n", n()), ("duration_ms", n())]);
    for (deleted, left) in [(vec![], vec![5, 10_005, 20_005, 30_005]), (vec![5, 30_005, 39_999], vec![10_005, 20_005])]
    {
        lake.indexer()
            .refresh(&WithDeletes(lake.origin(), deleted), &keyed_by("k"), &Default::default(), &Silent)
            .unwrap();
        let answer = lake.lookup("5", &Query::default()).unwrap();
        let entry = &answer.keys[0].entries[0];
        assert_eq!((entry.rows, entry.sum), (left.len() as u64, left.iter().sum::<i64>().into()));
        assert_eq!(ns(&answer), left);
    }
}

/// A folder with a checkpoint, as a table has, that notes how it is listed.
struct Noted(needle::folder::Folder, std::sync::mpsc::Sender<&'static str>);

impl Noted {
    fn listing(&self, how: &'static str) -> needle::Result<Option<Listing>> {
        self.1.send(how).unwrap();
        let checkpoint = Some(Checkpoint { snapshot: None, state: "state".into() });
        Ok(self.0.list(None)?.map(|listing| Listing { checkpoint, ..listing }))
    }
}

impl Origin for Noted {
    fn spec(&self) -> OriginSpec {
        self.0.spec()
    }

    fn list(&self, previous: Option<&Checkpoint>) -> needle::Result<Option<Listing>> {
        self.listing(if previous.is_some() { "changes" } else { "first" })
    }

    fn list_anew(&self, _: &Checkpoint) -> needle::Result<Option<Listing>> {
        self.listing("anew")
    }
}

#[test]
fn a_rebuild_lists_its_origin_once() {
    let (lake, (sender, listings)) = (Lake::new(), std::sync::mpsc::channel());
    lake.write_keys("a.parquet", "x", 0);
    let origin = Noted(lake.origin(), sender);
    for rebuild in [false, false, true] {
        let options = needle::RefreshOptions { rebuild, ..Default::default() };
        lake.indexer().refresh(&origin, &keyed_by("k"), &options, &Silent).unwrap();
    }
    assert_eq!(listings.try_iter().collect::<Vec<_>>(), ["first", "changes", "anew"]);
}
