//! Compaction, retention, delete tasks and collection, one at a time. `races` has them against each other.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::BooleanArray;
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use formats::ingest::{DocMapping, Retention};
use iceberg::spec::ManifestEntryRef;

use super::*;

pub const DAY_MS: i64 = DAY_MICROS / 1000;

/// Stands in for SQL. `"3 1 50"` is `id % 3 = 1 AND id < 50`, and `"b"` is `k = 'b'`.
struct Toy(Vec<String>);

impl RowFilter for Toy {
    fn reads(&self, column: &str) -> bool {
        column == if self.keys().is_some() { "k" } else { "id" }
    }

    fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray, String> {
        let Ok([divisor, rest, below]) = <&[String; 3]>::try_from(&self.0[..]) else {
            return Ok(rows["k"].as_string::<i32>().iter().map(|key| key.map(|key| key == self.0[0])).collect());
        };
        let [divisor, rest, below] = [divisor, rest, below].map(|number| number.parse::<i64>().unwrap());
        let verdict = |id: i64| Ok(Some(id.checked_rem(divisor).ok_or("division by zero")? == rest && id < below));
        ids(rows).into_iter().map(verdict).collect()
    }

    fn keys(&self) -> Option<(&str, &[String])> {
        (self.0.len() == 1).then_some(("k", &self.0[..]))
    }

    fn may_match(&self, files: &[ManifestEntryRef]) -> Vec<bool> {
        vec![true; files.len()]
    }
}

fn toy(_: &DocMapping, _: &SchemaRef, text: &str) -> Result<Box<dyn RowFilter>, String> {
    Ok(Box::new(Toy(text.split(' ').map(String::from).collect())))
}

pub fn maintained(change: impl FnOnce(&mut Options)) -> Fixture {
    Fixture::with(|options| {
        options.predicates = Some(toy);
        change(options);
    })
}

/// Writes rows of `orders`, each an id, a time and a key.
pub fn put(lake: &Lake, rows: &[(i64, i64, &str)], mode: CommitMode) {
    let (lake, rows): (_, Vec<_>) = (lake.clone(), rows.iter().map(|row| (row.0, row.1, row.2.to_owned())).collect());
    block_on(async move {
        let target = lake.target(&tenant(), "orders").await.unwrap();
        let mut columns = batch(&target, 0..rows.len() as i64, 1).columns().to_vec();
        columns[0] =
            Arc::new(TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.1)).with_timezone("UTC"));
        columns[1] = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.2)));
        columns[2] = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0)));
        let rows = RecordBatch::try_new(target.mapping().schema().clone(), columns).unwrap();
        lake.append(vec![(target, rows)], mode).await.unwrap();
    });
}

pub fn request(predicate: &str) -> DeleteRequest {
    DeleteRequest { index_id: "orders".into(), predicate_sql: predicate.into(), start_ts: None, end_ts: None }
}

pub fn task(lake: &Lake, id: uuid::Uuid) -> DeleteTask {
    lake.delete_task(&tenant(), &id.to_string()).unwrap()
}

pub fn keeping(days: u64) -> IndexConfig {
    let retention = Some(Retention { period_secs: days * 86_400, schedule: None });
    IndexConfig { retention, ..config("orders", &["k"], &[]) }
}

impl Fixture {
    pub fn tend_at(&self, now_ms: i64) {
        self.lake.shared.tend_tables(now_ms).unwrap();
    }

    pub fn delete(&self, predicate: &str) -> DeleteTask {
        let id = self.lake.submit_delete(&tenant(), request(predicate)).unwrap().task_id;
        self.lake.flush().unwrap();
        self.lake.shared.run_tasks(now_ms()).unwrap();
        task(&self.lake, id)
    }

    pub fn version(&self) -> Arc<committed::Committed> {
        self.lake.shared.table(&tenant(), "orders").unwrap().committed()
    }

    /// Sweeps on each of the next days, by when a lake that keeps no old snapshot has nothing left to do.
    pub fn age(&self) {
        for days in [1, 2, 3] {
            std::thread::sleep(Duration::from_millis(3));
            self.tend_at(now_ms() + days * DAY_MS);
            self.lake.shared.delete_garbage(now_ms() + days * DAY_MS).unwrap();
        }
    }

    /// Checks that the table's folder has what its one snapshot names, and nothing else.
    #[track_caller]
    pub fn assert_no_spare_files(&self) {
        let version = self.version();
        let metadata = metadata::read(&version.folder.join(&version.row.metadata_location).unwrap()).unwrap();
        let mut named = vec![version.row.metadata_location.clone()];
        named.extend(metadata.metadata_log().iter().map(|log| log.metadata_file.clone()));
        for snapshot in version.snapshot.iter() {
            named.extend(keys::named_by(&version.folder, snapshot).unwrap());
            named.push(snapshot.manifest_list().into());
        }
        named.extend(version.manifests().unwrap().iter().map(|manifest| manifest.manifest_path.clone()));
        named.extend(self.view().files().unwrap().iter().map(|file| file.file_path().into()));
        let names =
            |paths: Vec<String>| paths.iter().map(|path| keys::file_name(path).to_owned()).collect::<BTreeSet<_>>();
        assert_eq!(names(self.files()), names(named));
    }

    fn is_due(&self, now_ms: i64) -> bool {
        let due = catalog::Statement::new("SELECT table_uuid FROM needle_upkeep WHERE due_ms <= $1").bind(now_ms);
        !self.lake.shared.catalog.select::<(String,)>(due).unwrap().is_empty()
    }
}

/// A flag that is set whenever the caches are emptied.
fn watch_caches(lake: &Fixture) -> Arc<AtomicBool> {
    let cleared = Arc::new(AtomicBool::new(false));
    lake.lake.on_erasure({
        let cleared = cleared.clone();
        move || cleared.store(true, Relaxed)
    });
    cleared
}

fn times_of(file: &ManifestEntryRef) -> Vec<i64> {
    let rows = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(file.file_path()).unwrap()).unwrap().build();
    rows.unwrap()
        .flat_map(|rows| rows.unwrap()["at"].as_primitive::<TimestampMicrosecondType>().values().to_vec())
        .collect()
}

#[test]
fn a_merge_of_overlapping_files_of_many_batches_equals_a_sort() {
    let lake = maintained(|_| {});
    let time = |id: i64| id * 7919 % 50_000 / (id % 3 + 1);
    for (first, end) in
        [(0, 20_000), (20_000, 29_000), (29_000, 29_001), (29_001, 50_000), (50_000, 50_100), (50_100, 50_200)]
    {
        put(&lake.lake, &(first..end).map(|id| (id, time(id), "a")).collect::<Vec<_>>(), CommitMode::Force);
    }
    lake.lake.update_index(&tenant(), config("orders", &["k"], &["note"])).unwrap();
    lake.tend_at(now_ms());
    let [file] = &lake.view().files().unwrap()[..] else { panic!("the files were not merged") };
    assert_eq!(times_of(file), sorted((0..50_200).map(time).collect()));
    assert_eq!((in_files(&lake.view()), lake.version().parts().unwrap().len()), (up_to(50_200), 1));
    let counts = ["deleted-data-files", "added-data-files", "total-data-files", "total-records", "total-files-size"];
    assert_eq!(counts.map(|name| lake.version().total(name)), [6, 1, 1, 50_200, file.file_size_in_bytes()]);
}

#[test]
fn an_idle_table_ends_with_one_file_one_snapshot_and_no_place_in_a_sweep() {
    let lake = maintained(|options| options.snapshot_retention = Duration::ZERO);
    for id in 0..40 {
        lake.commit(id..id + 1);
        lake.tend_at(now_ms());
        assert_eq!(all_ids(&lake.view()), up_to(id + 1));
    }
    assert_eq!(lake.view().files().unwrap().len(), 5);
    // The next process has never opened the table.
    let lake = lake.restart(|_| {});
    lake.age();
    assert_eq!((lake.view().files().unwrap().len(), all_ids(&lake.view())), (1, up_to(40)));
    lake.assert_no_spare_files();
    assert!(!lake.is_due(now_ms() + 1000 * DAY_MS));
}

#[test]
fn a_damaged_file_is_reported_and_holds_up_no_other_day() {
    let lake = maintained(|_| {});
    (0..6).for_each(|id| put(&lake.lake, &[(id, 0, "a"), (6 + id, DAY_MICROS, "a")], CommitMode::Force));
    let damaged = lake.view().files().unwrap()[0].file_path().to_owned();
    let bytes = fs::read(&damaged).unwrap();
    fs::write(&damaged, vec![0; bytes.len()]).unwrap();
    assert!(lake.lake.sweep().unwrap_err().to_string().contains(&damaged));
    fs::write(&damaged, bytes).unwrap();
    assert_eq!((lake.view().files().unwrap().len(), all_ids(&lake.view())), (7, up_to(12)));
}

#[test]
fn a_file_that_retention_cannot_read_stops_no_other_expiry_and_no_merge() {
    let (lake, now) = (maintained(|_| {}), now_ms());
    let aged = |days: Range<i64>| days.map(|days| (days, (now - days * DAY_MS) * 1000, "a")).collect::<Vec<_>>();
    put(&lake.lake, &aged(1..30), CommitMode::Force);
    let damaged = lake.view().files().unwrap()[0].file_path().to_owned();
    put(&lake.lake, &aged(30..32), CommitMode::Force);
    (0..6).for_each(|_| put(&lake.lake, &aged(0..1), CommitMode::Force));
    lake.lake.update_index(&tenant(), keeping(10)).unwrap();
    let bytes = fs::read(&damaged).unwrap();
    fs::write(&damaged, vec![0; bytes.len()]).unwrap();
    assert!(lake.lake.shared.tend_tables(now).unwrap_err().to_string().contains(&damaged));
    assert_eq!((lake.view().files().unwrap().len(), lake.lake.maintained().expired_rows.load(Relaxed)), (2, 2));

    fs::write(&damaged, bytes).unwrap();
    lake.tend_at(now + 60_000);
    assert_eq!(all_ids(&lake.view()), [vec![0; 5], up_to(10)].concat());
}

#[test]
fn a_file_of_many_days_is_split_into_a_bounded_number() {
    for (days, files) in [(20, 20), (520, 513)] {
        let lake = maintained(|_| {});
        put(
            &lake.lake,
            &(0..days).map(|id| (id, (id - 5) * DAY_MICROS + 1, "a")).collect::<Vec<_>>(),
            CommitMode::Force,
        );
        lake.age();
        assert_eq!((lake.view().files().unwrap().len(), all_ids(&lake.view())), (files, up_to(days)));
    }
}

#[test]
fn retention_drops_whole_days_cuts_mixed_files_and_comes_back_to_an_idle_table() {
    let (lake, now) = (maintained(|_| {}), now_ms());
    let aged = |days: Range<i64>| days.map(|days| (days, (now - days * DAY_MS) * 1000, "a")).collect::<Vec<_>>();
    put(&lake.lake, &aged(0..30), CommitMode::Force);
    put(&lake.lake, &aged(30..32), CommitMode::Force);
    lake.tend_at(now);
    lake.lake.update_index(&tenant(), keeping(10)).unwrap();
    lake.tend_at(now);
    assert_eq!(all_ids(&lake.view()), up_to(11));
    lake.tend_at(now + 4 * DAY_MS + 1);
    assert_eq!(all_ids(&lake.view()), up_to(6));
    lake.tend_at(now + 20 * DAY_MS);
    assert_eq!((all_ids(&lake.view()), lake.lake.maintained().expired_rows.load(Relaxed)), (vec![], 32));
    lake.commit(0..1);
    assert_eq!(all_ids(&lake.view()), up_to(1));
}

#[test]
fn a_delete_by_key_reads_only_the_files_that_hold_it() {
    let lake = maintained(|_| {});
    lake.commit(0..2);
    let other = PathBuf::from(lake.view().files().unwrap()[0].file_path());
    put(&lake.lake, &[(2, 0, "a"), (3, 0, "b")], CommitMode::Force);
    put(&lake.lake, &[(4, DAY_MICROS, "b")], CommitMode::WaitFor);
    fs::rename(&other, other.with_extension("away")).unwrap();
    let done = lake.delete("b");
    assert_eq!((done.state, done.files_rewritten, done.rows_deleted), (TaskState::Done, Some(2), Some(2)));
    assert_eq!(lake.version().summary("needle.delete-task"), Some(&*done.task_id.to_string()));

    let failed = lake.delete("2 0 9");
    assert!(failed.state == TaskState::Failed && !failed.error.unwrap().contains(".parquet"));
    fs::rename(other.with_extension("away"), &other).unwrap();
    assert_eq!(lake.delete("0 0 9").error.unwrap(), "predicate_sql: division by zero");
    assert_eq!((all_ids(&lake.view()), look_up(&lake.view(), "k", "b").unwrap()), (up_to(3), vec![]));
}

#[test]
fn a_deleted_value_leaves_every_file_fragment_and_cache_of_an_idle_table() {
    const SECRET: &str = "zz-private";
    let lake = maintained(|options| options.snapshot_retention = Duration::ZERO);
    let cleared = watch_caches(&lake);
    // One fragment has eight files, so it outlives the one with the key.
    let rows: Vec<_> = (0..8).map(|id| (id, id * DAY_MICROS, "a")).chain([(8, 0, SECRET)]).collect();
    put(&lake.lake, &rows, CommitMode::Force);
    let holders = || {
        let files =
            lake.options.lake.list().unwrap().into_iter().map(|(name, _)| lake.options.lake.join(&name).unwrap());
        let has = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|bytes| bytes == SECRET.as_bytes());
        let files = files.filter(|file| has(&layout::read(file).unwrap())).count();
        let version = lake.version();
        let hash =
            version.shape.keyed.hash(&formats::key::parse_key(&version.shape.keyed.keys[0].forms, SECRET).unwrap());
        let fragments = version.fragments(&lake.lake.shared.readers.blocks, &[]).unwrap().iter();
        (files, fragments.filter(|live| live.fragment.find(0, hash).unwrap().is_some()).count())
    };
    assert_eq!(holders(), (2, 1));
    assert_eq!(lake.delete(SECRET).rows_deleted, Some(1));
    lake.age();
    assert_eq!((holders(), all_ids(&lake.view())), ((0, 0), up_to(8)));
    lake.assert_no_spare_files();
    eventually("caches are emptied", || cleared.load(Relaxed));
}

#[test]
fn caches_are_emptied_for_a_task_that_takes_the_place_of_one_struck_from_the_ledger() {
    let lake = maintained(|options| options.snapshot_retention = Duration::ZERO);
    let cleared = watch_caches(&lake);
    lake.commit(0..4);
    for predicate in ["2 0 9", "2 1 9"] {
        lake.sql("DELETE FROM needle_delete_tasks");
        assert_eq!(lake.delete(predicate).rows_deleted, Some(2));
        eventually("caches are emptied", || cleared.swap(false, Relaxed));
    }
}

#[test]
fn every_process_that_read_a_dropped_index_empties_its_caches() {
    let admin = cluster::shared(|options| options.drop_grace = Duration::ZERO);
    let replica = admin.peer(|options| options.metadata_ttl = Duration::from_millis(10));
    admin.commit(0..1);
    assert_eq!(all_ids(&replica.view()), [0]);
    let cleared = [&admin, &replica].map(watch_caches);
    admin.lake.drop_index(&tenant(), "orders").unwrap();
    eventually("caches are emptied", || cleared.iter().all(|cleared| cleared.load(Relaxed)));
}

#[test]
fn f19_a_rewrite_cut_short_changes_nothing_and_its_files_are_collected() {
    let lake = maintained(|options| options.snapshot_retention = Duration::ZERO);
    (0..6).for_each(|id| lake.commit(id..id + 1));
    lake.refuse("UPDATE", "needle_tables");
    lake.lake.shared.tend_tables(now_ms()).unwrap_err();
    let lake = lake.restart(|_| {});
    let id = lake.lake.submit_delete(&tenant(), request("2 1 9")).unwrap().task_id;
    lake.lake.flush().unwrap();
    lake.lake.shared.run_tasks(now_ms()).unwrap_err();
    let lake = lake.restart(|_| {});
    lake.allow("needle_tables");
    assert_eq!((task(&lake.lake, id).state, all_ids(&lake.view())), (TaskState::Running, up_to(6)));

    lake.lake.sweep().unwrap();
    assert_eq!((task(&lake.lake, id).rows_deleted, all_ids(&lake.view())), (Some(3), vec![0, 2, 4]));
    lake.age();
    lake.assert_no_spare_files();
    assert!(lake.lake.maintained().orphans.load(Relaxed) > 0);
}

#[test]
fn f17_collection_deletes_nothing_while_anything_cannot_be_read() {
    let lake = maintained(|_| {});
    (0..2).for_each(|day| put(&lake.lake, &[(day, day * DAY_MICROS, "a")], CommitMode::Force));
    let (folder, mut later) = (lake.table_folder(), now_ms());
    let orphan = folder.join(format!("data/1970-01-01/{}.parquet", layout::unique_name()));
    fs::write(&orphan, "").unwrap();
    let is_list = |name: &String| name.ends_with(".avro") || (name.starts_with("keys/") && name.ends_with(".json"));
    let lists: Vec<_> = lake.files().into_iter().filter(is_list).map(|name| folder.join(name)).collect();
    assert_eq!(lists.len(), 6);
    for list in lists {
        let (bytes, files) = (fs::read(&list).unwrap(), lake.files());
        // An Avro file that ends after its header, which is its last 16 bytes once more, is valid and empty.
        let header = bytes.windows(16).position(|marker| marker == &bytes[bytes.len() - 16..]).unwrap() + 16;
        for length in [0, header.min(bytes.len() - 1)] {
            fs::write(&list, &bytes[..length]).unwrap();
            later += 2 * DAY_MS;
            lake.lake.shared.tend_tables(later).unwrap_err();
            assert_eq!(lake.files(), files, "{list:?}");
        }
        fs::write(&list, bytes).unwrap();
    }
    lake.tend_at(later + DAY_MS);
    assert_eq!((orphan.exists(), all_ids(&lake.view())), (false, up_to(2)));
}

#[test]
fn f17_collection_spares_young_files_strangers_and_whatever_a_link_leads_to() {
    let lake = maintained(|options| options.snapshot_retention = 48 * HOUR);
    lake.commit(0..2);
    let (data, outside) = (lake.table_folder().join("data"), lake.folder.path().join("outside"));
    let name = format!("{}.parquet", layout::unique_name());
    fs::create_dir(&outside).unwrap();
    std::os::unix::fs::symlink(&outside, data.join("linked")).unwrap();
    std::os::unix::fs::symlink(data.join("1970-01-01"), data.join("alias")).unwrap();
    let young = data.join(format!("1970-01-01/{}.parquet", layout::unique_name()));
    let unknown_table = lake.table_folder().with_file_name("unknown/data/1970-01-01");
    fs::create_dir_all(&unknown_table).unwrap();
    let spared = [outside.join(&name), unknown_table.join(&name), data.join("1970-01-01/mine.parquet"), young.clone()];
    spared.iter().for_each(|file| fs::write(file, "").unwrap());
    let written = std::time::SystemTime::now() + 99 * 24 * HOUR;
    fs::File::options().write(true).open(&young).unwrap().set_modified(written).unwrap();

    lake.tend_at(now_ms() + 100 * DAY_MS);
    assert!(spared.iter().all(|file| file.exists()));
    lake.tend_at(now_ms() + 103 * DAY_MS);
    assert_eq!((spared.map(|file| file.exists()), all_ids(&lake.view())), ([true, true, true, false], up_to(2)));
}

#[test]
fn a_slow_delete_task_holds_up_only_the_later_ones_of_its_own_index() {
    let lake = maintained(|options| options.sweep_every = Some(Duration::from_millis(5)));
    lake.lake.create_index(&tenant(), config("other", &["k"], &[])).unwrap();
    lake.commit(0..4);
    let table = lake.lake.shared.table(&tenant(), "orders").unwrap();
    let submit = |request| lake.lake.submit_delete(&tenant(), request).unwrap().task_id;
    let reach = |id, state| eventually("the task moves on", || task(&lake.lake, id).state == state);

    let no_commits = table.turn.lock();
    let [slow, next] = ["2 0 9", "1 0 9"].map(|predicate| submit(request(predicate)));
    reach(slow, TaskState::Running);
    reach(submit(DeleteRequest { index_id: "other".into(), ..request("a") }), TaskState::Done);
    assert_eq!([slow, next].map(|id| task(&lake.lake, id).state), [TaskState::Running, TaskState::Pending]);
    drop(no_commits);
    reach(next, TaskState::Done);
    assert_eq!([slow, next].map(|id| task(&lake.lake, id).rows_deleted), [Some(2); 2]);
}
