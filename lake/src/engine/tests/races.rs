//! Two processes on one table, with one of them paused between writing its files and committing them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::BooleanArray;
use iceberg::spec::ManifestEntryRef;
use parking_lot::Mutex;

use super::maintenance::{DAY_MS, keeping, maintained, put, request, task};
use super::*;

const LAPSE: &str = "UPDATE needle_leases SET expires_ms = 0";

/// A lake whose catalog another process may open.
pub fn shared_lake(change: impl FnOnce(&mut Options)) -> Fixture {
    maintained(|options| {
        options.catalog = Some(options.catalog_url());
        change(options);
    })
}

pub fn open_peer(lake: &Fixture) -> Lake {
    Lake::open(Options { data_dir: lake.folder.path().join("peer"), ..lake.options.clone() }).unwrap()
}

/// Runs `work` until it has written a fragment, then `meanwhile`, then the rest of `work`.
fn paused<T: Send>(lake: &Fixture, work: impl FnOnce() -> T + Send, meanwhile: impl FnOnce()) -> T {
    let table = lake.lake.shared.table(&tenant(), "orders").unwrap();
    let fragments =
        || lake.files().iter().filter(|name| name.starts_with("keys/parts/") && !name.contains('.')).count();
    let (turn, before) = (table.turn.lock(), fragments());
    std::thread::scope(|scope| {
        let (turn, working) = (turn, scope.spawn(work));
        eventually("its files are written", || fragments() > before);
        meanwhile();
        drop(turn);
        working.join().unwrap()
    })
}

/// Six files of two rows, which are a tier.
fn with_a_tier() -> (Fixture, Lake) {
    let lake = shared_lake(|_| {});
    (0..6).for_each(|file| lake.commit(2 * file..2 * file + 2));
    let peer = open_peer(&lake);
    (lake, peer)
}

fn latest_ids(lake: &Fixture) -> Vec<i64> {
    lake.lake.refresh(&tenant(), "orders").unwrap();
    all_ids(&lake.view())
}

fn submit(lake: &Lake, peer: &Lake, predicate: &str) -> uuid::Uuid {
    let id = lake.submit_delete(&tenant(), request(predicate)).unwrap().task_id;
    lake.flush().and_then(|()| peer.flush()).unwrap();
    id
}

#[test]
fn f15_a_commit_whose_files_were_collected_fails_and_is_made_again() {
    let lake = shared_lake(|_| {});
    lake.commit(0..1);
    lake.write(1..3);
    let peer = open_peer(&lake);
    let collect = || peer.shared.tend_tables(now_ms() + 2 * DAY_MS).unwrap();
    paused(&lake, || lake.lake.flush(), collect).unwrap_err();
    assert_eq!((peer.maintained().orphans.load(Relaxed), in_files(&lake.view())), (2, up_to(1)));
    lake.lake.flush().unwrap();
    assert_eq!((latest_ids(&lake), in_files(&lake.view())), (up_to(3), up_to(3)));
}

#[test]
fn f16_a_reader_of_files_that_are_merged_and_deleted_gets_its_rows_or_an_error() {
    let (lake, peer) = with_a_tier();
    let late = lake.view();
    peer.sweep().unwrap();
    assert_eq!(all_ids(&late), up_to(12));
    let (data_dir, snapshot_retention) = (lake.folder.path().join("hasty"), Duration::ZERO);
    let hasty = Lake::open(Options { data_dir, snapshot_retention, ..lake.options.clone() }).unwrap();
    std::thread::sleep(Duration::from_millis(3));
    hasty
        .shared
        .tend_tables(now_ms() + 2 * DAY_MS)
        .and_then(|()| hasty.shared.delete_garbage(now_ms() + DAY_MS))
        .unwrap();
    assert_eq!(lake.files().iter().filter(|name| name.starts_with("data/")).count(), 1);
    assert!(look_up(&late, "k", "a").ok().is_none_or(|ids| ids == up_to(12)));
    assert_eq!(latest_ids(&lake), up_to(12));
}

#[test]
fn f18_a_compaction_that_appends_overtake_keeps_its_work_and_their_rows() {
    let (lake, peer) = with_a_tier();
    // These merge the manifests and the fragments that hold its inputs. Each has its own day, so makes no tier.
    let append = || (12..32).for_each(|id| put(&peer, &[(id, id * DAY_MICROS, "a")], CommitMode::Force));
    paused(&lake, || lake.tend_at(now_ms()), append);
    assert_eq!((latest_ids(&lake), lake.view().files().unwrap().len()), (up_to(32), 21));
    assert_eq!(lake.files().iter().filter(|name| name.ends_with("-1.parquet")).count(), 1);
    put(&peer, &[(32, 0, "a")], CommitMode::Force);
    assert_eq!((latest_ids(&lake), lake.lake.maintained().compacted_rows.load(Relaxed)), (up_to(33), 12));
}

#[test]
fn f18_a_compaction_that_a_delete_overtakes_brings_no_row_back() {
    let (lake, peer) = with_a_tier();
    submit(&lake.lake, &peer, "4 3 99");
    let delete = || {
        lake.sql(LAPSE);
        peer.shared.run_tasks(now_ms()).unwrap();
    };
    paused(&lake, || lake.tend_at(now_ms()), delete);
    lake.tend_at(now_ms());
    assert_eq!((latest_ids(&lake), lake.view().files().unwrap().len()), (vec![0, 1, 2, 4, 5, 6, 8, 9, 10], 1));
}

#[test]
fn f18_a_delete_that_a_compaction_and_an_append_overtake_is_planned_again() {
    let (lake, peer) = with_a_tier();
    let id = submit(&lake.lake, &peer, "2 1 99");
    let compact = || {
        lake.sql(LAPSE);
        peer.shared.tend_tables(now_ms()).unwrap();
        put(&peer, &[(12, 0, "a")], CommitMode::Force);
    };
    paused(&lake, || lake.lake.shared.run_tasks(now_ms()).unwrap(), compact);
    assert_eq!((task(&peer, id).state, latest_ids(&lake)), (TaskState::Running, up_to(13)));
    lake.lake.sweep().unwrap();
    assert_eq!((task(&peer, id).rows_deleted, latest_ids(&lake)), (Some(6), vec![0, 2, 4, 6, 8, 10, 12]));
}

#[test]
fn f18_a_delete_that_outlasts_the_fragments_of_its_snapshot_still_commits() {
    static GATE: Mutex<()> = Mutex::new(());
    static IS_READING: AtomicBool = AtomicBool::new(false);
    /// `id = 0`, once the gate is open.
    struct Slow;
    impl RowFilter for Slow {
        fn reads(&self, column: &str) -> bool {
            column == "id"
        }

        fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray, String> {
            IS_READING.store(true, Relaxed);
            let _open = GATE.lock();
            Ok(ids(rows).into_iter().map(|id| Some(id == 0)).collect())
        }

        fn keys(&self) -> Option<(&str, &[String])> {
            None
        }

        fn may_match(&self, files: &[ManifestEntryRef]) -> Vec<bool> {
            vec![true; files.len()]
        }
    }
    let lake = Fixture::with(|options| {
        options.predicates = Some(|_, _, _| Ok(Box::new(Slow)));
        options.snapshot_retention = Duration::ZERO;
    });
    lake.commit(0..2);
    let fragment = lake.table_folder().join("keys/parts").join(&lake.version().parts().unwrap()[0].id);
    let (id, mut rows) = (submit(&lake.lake, &lake.lake, ""), 2);
    std::thread::scope(|scope| {
        let (closed, working) = (GATE.lock(), scope.spawn(|| lake.lake.shared.run_tasks(now_ms())));
        eventually("the task reads rows", || IS_READING.load(Relaxed));
        eventually("its fragment is merged and deleted", || {
            lake.commit(rows..rows + 1);
            rows += 1;
            lake.lake.shared.delete_garbage(now_ms()).unwrap();
            !fragment.exists()
        });
        drop(closed);
        working.join().unwrap().unwrap();
    });
    assert_eq!((task(&lake.lake, id).rows_deleted, all_ids(&lake.view())), (Some(1), (1..rows).collect()));
}

#[test]
fn no_row_expires_by_a_retention_that_was_lengthened_meanwhile() {
    let (lake, now) = (shared_lake(|_| {}), now_ms());
    let rows: Vec<_> = (0..30).map(|days| (days, (now - days * DAY_MS) * 1000, "a")).collect();
    put(&lake.lake, &rows, CommitMode::Force);
    lake.lake.update_index(&tenant(), keeping(10)).unwrap();
    let peer = open_peer(&lake);
    paused(&lake, || lake.tend_at(now), || peer.update_index(&tenant(), keeping(100)).unwrap());
    assert_eq!(latest_ids(&lake), up_to(30));
}

#[test]
fn a_task_whose_lease_has_lapsed_commits_nothing() {
    let (lake, peer) = with_a_tier();
    let id = submit(&lake.lake, &peer, "2 1 99");
    paused(&lake, || lake.lake.shared.run_tasks(now_ms()).unwrap(), || lake.sql(LAPSE));
    assert_eq!((task(&peer, id).state, latest_ids(&lake)), (TaskState::Running, up_to(12)));
    assert_eq!(lake.files().iter().filter(|name| name.starts_with("data/")).count(), 6);
}

#[test]
fn a_task_stays_pending_until_a_stopped_ingester_has_committed_its_rows() {
    let (lake, peer) = with_a_tier();
    put(&peer, &[(13, 0, "a")], CommitMode::WaitFor);
    eventually("no task has the peer", || Arc::strong_count(&peer._workers) == 1);
    drop(peer);
    let waiting = lake.delete("2 1 99");
    assert!(waiting.state == TaskState::Pending && waiting.claim.unwrap().present);
    open_peer(&lake).flush().unwrap();
    lake.lake.sweep().unwrap();
    assert_eq!(task(&lake.lake, waiting.task_id).rows_deleted, Some(7));
}

#[test]
fn a_key_that_is_added_while_files_are_merged_covers_each_row_once() {
    let (lake, peer) = with_a_tier();
    let rekey = |lake: &Lake, keys| lake.update_index(&tenant(), config("orders", keys, &[])).unwrap();
    paused(&lake, || rekey(&lake.lake, &["k", "id"]), || peer.sweep().unwrap());
    (12..18).for_each(|id| lake.commit(id..id + 1));
    assert_eq!((latest_ids(&lake), look_up(&lake.view(), "id", "3").unwrap()), (up_to(18), vec![3]));
    paused(&lake, || lake.tend_at(now_ms()), || rekey(&peer, &["id", "k"]));
    assert_eq!((latest_ids(&lake), look_up(&lake.view(), "id", "13").unwrap()), (up_to(18), vec![13]));
}
