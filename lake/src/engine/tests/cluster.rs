//! Several lakes on one catalog, each of which stands for a process.

use std::fs;

use super::catalog::Statement;
use super::*;

const SOON: Duration = Duration::from_millis(10);

/// A lake whose catalog others may join.
pub fn shared(change: impl FnOnce(&mut Options)) -> Fixture {
    Fixture::with(|options| {
        options.catalog = Some(options.catalog_url());
        change(options);
    })
}

impl Fixture {
    /// Another process on this lake, with a WAL of its own.
    pub fn peer(&self, change: impl FnOnce(&mut Options)) -> Fixture {
        let folder = TempDir::new().unwrap();
        let mut options = Options { data_dir: folder.path().into(), ..self.options.clone() };
        change(&mut options);
        Fixture { lake: Lake::open(options.clone()).unwrap(), options, folder }
    }

    /// Ends the process as a crash would, and keeps its data folder.
    pub fn crash(self) -> (Options, TempDir) {
        eventually("no task has the lake", || Arc::strong_count(&self.lake._workers) == 1);
        (self.options, self.folder)
    }

    pub fn fresh_view(&self) -> View {
        self.lake.refresh(&tenant(), "orders").unwrap();
        self.view()
    }

    pub fn recreate(&self) {
        self.lake.drop_index(&tenant(), "orders").unwrap();
        self.lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    }

    fn raise_barrier(&self, id: &str) {
        self.lake.shared.catalog.change(registry::barrier(id, self.view().status().table_uuid)).unwrap();
    }

    fn passed(&self, id: &str) -> bool {
        self.lake.shared.catalog.barrier_passed(id).unwrap()
    }
}

#[test]
fn processes_that_start_at_once_make_one_lake_and_one_index() {
    let folder = TempDir::new().unwrap();
    let first = options(&folder, "lake", "");
    let first = Options { catalog: Some(first.catalog_url()), auto_create: true, ..first };
    // SQLite refuses to set a file's journal mode beside another process.
    drop(catalogs::POSTGRES.is_none().then(|| catalog::Catalog::open(&first.catalog_url()).unwrap()));
    let start = |name: &str| {
        let lake = Lake::open(Options { data_dir: folder.path().join(name), ..first.clone() }).unwrap();
        block_on(async move {
            let target = lake.target(&tenant(), "new").await.unwrap();
            lake.append(vec![(target.clone(), batch(&target, 0..0, 1))], CommitMode::WaitFor).await.unwrap();
            lake.view(&tenant(), "new").unwrap().snapshot().0
        })
    };
    let tables =
        std::thread::scope(|scope| ["a", "b", "c"].map(|name| scope.spawn(|| start(name))).map(|s| s.join().unwrap()));
    assert_eq!(tables, [tables[0]; 3]);
}

#[test]
fn a_replica_follows_commits_configs_drops_and_recreations() {
    let writer = shared(|_| {});
    let replica = writer.peer(|options| (options.metadata_ttl, options.commit_every) = (SOON, None));
    let before = replica.view();
    writer.commit(0..2);
    writer.write(2..3);
    eventually("it has the commit", || all_ids(&replica.view()) == up_to(2));
    assert!(all_ids(&before).is_empty());
    writer.lake.update_index(&tenant(), config("orders", &["k", "id"], &["more"])).unwrap();
    eventually("it has the key", || look_up(&replica.view(), "id", "1").ok() == Some(vec![1]));
    writer.lake.drop_index(&tenant(), "orders").unwrap();
    eventually("it is gone", || matches!(replica.lake.view(&tenant(), "orders"), Err(Error::NotFound(_))));
    writer.lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    assert!(all_ids(&replica.view()).is_empty());
}

#[test]
fn a_read_asks_the_catalog_only_if_metadata_has_no_time_to_live() {
    let writer = shared(|_| {});
    let [lazy, eager] = [HOUR, Duration::ZERO].map(|ttl| writer.peer(|options| options.metadata_ttl = ttl));
    drop([lazy.view(), eager.view()]);
    writer.commit(0..1);
    assert_eq!([lazy.view(), eager.view(), lazy.fresh_view()].each_ref().map(all_ids), [vec![], vec![0], vec![0]]);
}

#[test]
fn a_late_answer_from_the_catalog_does_not_take_a_table_back() {
    let lake = shared(|_| {});
    let table = lake.lake.shared.table(&tenant(), "orders").unwrap();
    let old = table.committed();
    lake.commit(0..1);
    lake.lake.shared.follow(&table, Some(old.row.clone())).unwrap();
    table.install(old, lake.lake.shared.wal.id());
    assert_eq!(all_ids(&lake.view()), [0]);
}

#[test]
fn four_ingesters_commit_each_row_once_and_write_no_data_file_twice() {
    const EACH: i64 = 8;
    let first = shared(|options| options.metadata_ttl = SOON);
    let others = [(); 3].map(|()| first.peer(|_| {}));
    std::thread::scope(|scope| {
        for (lake, number) in others.iter().chain([&first]).zip(0..) {
            scope.spawn(move || {
                for id in number * EACH..(number + 1) * EACH {
                    lake.commit(id..id + 1);
                    let seen = all_ids(&lake.view());
                    assert!(seen.contains(&id) && seen.is_sorted_by(|a, b| a < b), "{seen:?}");
                }
            });
        }
    });
    assert_eq!(in_files(&first.fresh_view()), up_to(4 * EACH));
    assert_eq!(first.files().iter().filter(|name| name.ends_with(".parquet")).count() as i64, 4 * EACH);
    assert!(others.iter().all(|lake| lake.lake.stats().failed_commits == 0));
}

#[test]
fn a_commit_waits_for_those_ahead_in_the_queue_until_their_tickets_lapse() {
    let lake = shared(|_| {});
    let ahead = Statement::new("INSERT INTO needle_turns VALUES ($1, 'other', 0, $now + 3600000)");
    let catalog = &lake.lake.shared.catalog;
    catalog.change(ahead.bind(lake.view().status().table_uuid)).unwrap();
    let tickets = || catalog.select::<(String,)>(Statement::new("SELECT ticket FROM needle_turns")).unwrap().len();
    std::thread::scope(|scope| {
        scope.spawn(|| lake.commit(0..1));
        eventually("it joins the queue", || tickets() == 2);
        assert!(in_files(&lake.view()).is_empty());
        lake.sql("UPDATE needle_turns SET expires_ms = 0 WHERE ticket = 'other'");
    });
    assert_eq!(in_files(&lake.view()), [0]);
    eventually("the queue is empty", || tickets() == 0);
}

#[test]
fn rows_written_under_old_keys_are_indexed_by_those_that_another_process_set() {
    let admin = shared(|_| {});
    let ingester = admin.peer(|_| {});
    ingester.write(0..2);
    admin.lake.update_index(&tenant(), config("orders", &["id", "k"], &["more"])).unwrap();
    ingester.lake.flush().unwrap();
    assert_eq!((look_up(&admin.fresh_view(), "id", "1").unwrap(), all_ids(&admin.view())), (vec![1], up_to(2)));
}

#[test]
fn a_write_to_an_index_that_another_process_recreated_is_not_acknowledged() {
    let admin = shared(|_| {});
    let ingester = admin.peer(|_| {});
    admin.lake.create_index(&tenant(), config("other", &["k"], &[])).unwrap();
    for mode in [CommitMode::WaitFor, CommitMode::Auto, CommitMode::Force] {
        ingester.write(7..8);
        admin.recreate();
        assert!(matches!(ingester.try_write(8..9, mode), Err(Error::Replaced)));
        ingester.commit(0..1);
        assert_eq!(all_ids(&admin.fresh_view()), [0]);
    }
    let both =
        ["other", "orders"].map(|index| ingester.target(index).unwrap()).map(|to| (to.clone(), batch(&to, 0..1, 1)));
    admin.recreate();
    assert!(matches!(ingester.append(both.into(), CommitMode::WaitFor), Err(Error::Replaced)));
    assert_eq!(ingester.lake.stats().buffered_bytes, 0, "no table has a part of it");
}

#[test]
fn indexes_are_managed_by_what_the_catalog_has_now() {
    let first = shared(|_| {});
    let second = first.peer(|_| {});
    drop(second.view());
    first.lake.drop_index(&tenant(), "orders").unwrap();
    second.lake.create_index(&tenant(), config("orders", &["k"], &[])).unwrap();
    assert_eq!(first.lake.create_index(&tenant(), config("orders", &[], &[])).unwrap_err().status(), 409);
    first.recreate();
    second.lake.drop_index(&tenant(), "orders").unwrap();
    for name in ["orders", "a\0b"] {
        assert_eq!(first.lake.refresh(&tenant(), name).unwrap_err().status(), 404);
    }
}

#[test]
fn f13_a_commit_whose_reply_was_lost_lands_once_though_others_have_committed_since() {
    for applied in [false, true] {
        let lake = shared(|_| {});
        let other = lake.peer(|_| {});
        let (lake, swap) = faults::with_unknown_outcome(lake);
        assert!(!applied || lake.lake.shared.catalog.swap(&swap).unwrap());
        other.commit(2..3);
        lake.commit(3..4);
        assert!(!lake.lake.shared.catalog.swap(&swap).unwrap());
        assert_eq!((in_files(&lake.view()), all_ids(&lake.view())), (up_to(4), up_to(4)));
    }
}

#[test]
fn a_lease_has_one_holder_and_fences_out_the_one_before() {
    let first = shared(|_| {});
    let second = first.peer(|_| {});
    let take = |lake: &Fixture| lake.lake.shared.lease("work").unwrap();
    let holds = |lease: &catalog::Lease| first.lake.shared.catalog.transact(vec![lease.fence()]).unwrap();
    let old = take(&first).unwrap();
    assert!(holds(&old) && take(&first).is_none() && take(&second).is_none());
    first.sql("UPDATE needle_leases SET expires_ms = 0");
    assert!(!holds(&old));
    let new = take(&second).unwrap();
    assert!(!holds(&old));
    drop(old);
    assert!(holds(&new) && take(&first).is_none());

    let second = second.restart(|_| {});
    assert!(take(&second).is_some_and(|after_restart| holds(&after_restart) && !holds(&new)));
    assert!(take(&first).is_some(), "one that is dropped is free");
}

#[test]
fn a_barrier_waits_for_every_listed_log_and_idle_ingesters_answer_it() {
    let first = shared(|_| {});
    let [crashed, closed] = [(); 2].map(|()| first.peer(|_| {}));
    let _replica = first.peer(|options| options.commit_every = None);
    for (lake, id) in [&first, &crashed, &closed].into_iter().zip(0..) {
        lake.write(id..id + 1);
    }
    closed.lake.close().unwrap();
    assert_eq!(closed.try_write(9..10, CommitMode::WaitFor).unwrap_err().status(), 503);
    let (options, _folder) = crashed.crash();
    first.raise_barrier("task");
    eventually("the live one commits", || in_files(&first.fresh_view()) == [0, 2]);
    first.lake.flush().unwrap();
    assert!(!first.passed("task"));
    let _back = Lake::open(options).unwrap();
    eventually("all have answered", || first.passed("task"));
    assert_eq!(in_files(&first.fresh_view()), up_to(3));
}

#[test]
fn a_retired_log_commits_nothing_and_keeps_its_rows_until_an_operator_decides() {
    let first = shared(|_| {});
    let wals = Wals::open(first.options.clone()).unwrap();
    let [lost, alive, empty] = [(); 3].map(|()| first.peer(|_| {}));
    let ids = [&lost, &alive, &empty].map(|lake| lake.lake.shared.wal.id());
    lost.write(0..1);
    alive.write(1..2);
    let [lost, empty] = [lost, empty].map(Fixture::crash);
    wals.retire(ids[1]).unwrap();
    first.raise_barrier("task");
    first.lake.flush().unwrap();
    assert!(!first.passed("task"));
    ids.into_iter().for_each(|id| wals.retire(id).unwrap());
    assert!(first.passed("task") && wals.retire(uuid::Uuid::nil()).is_err());

    // Whether or not it has noticed yet.
    let _ = alive.lake.shared.drain_all();
    eventually("it refuses writes", || !alive.lake.is_writable());
    assert!(all_ids(&alive.fresh_view()).is_empty());
    alive.lake.close().unwrap();
    let alive = alive.crash();
    for (options, _) in [&lost, &alive] {
        assert!(Lake::open(options.clone()).err().unwrap().to_string().contains("retire-wal --undo"));
    }
    drop(Lake::open(empty.0).unwrap());

    wals.readmit(ids[1]).unwrap();
    Lake::open(alive.0).unwrap().close().unwrap();
    fs::remove_dir_all(lost.1.path().join("wal")).unwrap();
    Lake::open(lost.0).unwrap().close().unwrap();
    assert_eq!(in_files(&first.fresh_view()), [1]);
}

#[test]
fn a_log_of_version_1_is_listed_when_its_catalog_moves() {
    let lake = Fixture::with(|options| options.catalog = None);
    lake.lake.create_index(&tenant(), config("other", &["k"], &[])).unwrap();
    let other = lake.target("other").unwrap();
    lake.write(0..1);
    lake.append(vec![(other.clone(), batch(&other, 0..1, 1))], CommitMode::WaitFor).unwrap();
    lake.lake.drop_index(&tenant(), "other").unwrap();
    let to = Options { data_dir: lake.folder.path().into(), ..options(&lake.folder, "lake", "new") }.catalog_url();
    let lake = lake.restart(|options| {
        catalog::Catalog::open(&options.catalog_url()).unwrap().execute("DELETE FROM needle_wals", []).unwrap();
        move_catalog(options, &to).unwrap();
        options.catalog = Some(to.clone());
        assert_eq!(Wals::open(options.clone()).unwrap().list().unwrap().len(), 1);
    });
    assert_eq!(all_ids(&lake.view()), [0]);
}

#[test]
fn a_moved_catalog_has_everything_and_the_old_one_no_longer_opens_the_lake() {
    let lake = Fixture::with(|options| options.catalog = None);
    (0..3).for_each(|id| lake.commit(id..id + 1));
    lake.write(3..4);
    let to = Options { data_dir: lake.folder.path().into(), ..options(&lake.folder, "lake", "new") }.catalog_url();
    let garbage = |lake: &Fixture| {
        let select = Statement::new("SELECT path, due_ms, needed_by_sequence FROM needle_garbage");
        let rows: Vec<(String, i64, Option<i64>)> = lake.lake.shared.catalog.select(select).unwrap();
        std::collections::BTreeSet::from_iter(rows)
    };
    let (before, another) = (garbage(&lake), shared(|_| {}));
    assert!(move_catalog(&lake.options, &to).unwrap_err().to_string().contains("another process"));
    let lake = lake.restart(|options| {
        let taken = move_catalog(options, &another.options.catalog_url()).unwrap_err();
        assert!(taken.to_string().contains("another lake"));
        // The first try stands for one that ends before the marker is written.
        let marker = options.lake.as_local().unwrap().join("needle-lake.json");
        let old = fs::read(&marker).unwrap();
        move_catalog(options, &to).unwrap();
        fs::write(&marker, old).unwrap();
        (0..2).for_each(|_| move_catalog(options, &to).unwrap());
        assert!(Lake::open(options.clone()).err().unwrap().to_string().contains("--lake-catalog"));
        options.catalog = Some(to.clone());
    });
    assert!(!before.is_empty() && garbage(&lake).is_superset(&before));
    lake.commit(4..5);
    assert_eq!((in_files(&lake.view()), all_ids(&lake.view())), (up_to(5), up_to(5)));
}
