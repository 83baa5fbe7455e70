use std::fs;
use std::io::ErrorKind;

use wal::fake::{FakeDisk, Fault};

use super::*;

fn on_fake_disk() -> (Fixture, FakeDisk) {
    let disk = FakeDisk::new();
    (Fixture::with(|options| options.wal.disk = Arc::new(disk.clone())), disk)
}

/// A lake with ids 0 and 1 in a commit that the catalog has not answered.
pub fn with_unknown_outcome(lake: Fixture) -> (Fixture, catalog::Swap) {
    lake.write(0..2);
    lake.refuse("UPDATE", "needle_tables");
    lake.lake.flush().unwrap_err();
    lake.allow("needle_tables");
    let table = lake.lake.shared.open_table(&tenant(), "orders").unwrap();
    let swap = table.committing.lock().as_ref().unwrap().swap.clone();
    (lake, swap)
}

#[test]
fn f4_a_lost_or_damaged_key_index_is_an_error_and_is_built_again() {
    type Harm = fn(&std::path::Path);
    let flip: Harm =
        |file| fs::write(file, fs::read(file).unwrap().iter().map(|byte| byte ^ 1).collect::<Vec<_>>()).unwrap();
    let remove: Harm = |file| fs::remove_file(file).unwrap();
    for (harm, lists) in [(flip, false), (remove, false), (flip, true), (remove, true)] {
        let lake = Fixture::new();
        lake.commit(0..2);
        let file = lake.files().into_iter().find(|name| name.starts_with("keys/") && name.ends_with(".json") == lists);
        let file = lake.table_folder().join(file.unwrap());
        let lake = lake.restart(|_| harm(&file));
        assert!(matches!(look_up(&lake.view(), "k", "a"), Err(needle::Error::Damaged { .. })));
        lake.commit(2..3);
        eventually("it is rebuilt", || look_up(&lake.view(), "k", "a").is_ok());
        assert_eq!(all_ids(&lake.view()), up_to(3));
    }
}

#[test]
fn f7_a_commit_that_cannot_write_publishes_nothing_and_leaves_nothing() {
    for folder in ["data", "keys", "metadata"] {
        let lake = Fixture::new();
        lake.commit(0..1);
        lake.write(1..2);
        assert_eq!(all_ids(&lake.view()), up_to(2));
        let (files, blocked, aside) =
            (lake.files(), lake.table_folder().join(folder), lake.folder.path().join("aside"));
        fs::rename(&blocked, &aside).and_then(|()| fs::write(&blocked, "")).unwrap();
        lake.lake.flush().unwrap_err();
        lake.write(2..3);
        fs::remove_file(&blocked).and_then(|()| fs::rename(&aside, &blocked)).unwrap();
        assert_eq!((lake.files(), all_ids(&lake.view())), (files, up_to(3)), "{folder}");
        lake.commit(3..4);
        assert_eq!(in_files(&lake.view()), up_to(4));
    }
}

#[test]
fn f7_a_failed_commit_is_tried_again_unasked() {
    let lake = Fixture::with(|options| options.commit_every = Some(Duration::from_millis(5)));
    lake.refuse("UPDATE", "needle_tables");
    lake.write(0..2);
    eventually("a commit fails", || lake.lake.stats().failed_commits > 0);
    lake.allow("needle_tables");
    eventually("one works", || lake.view().status().wal_rows == 0);
    assert_eq!(all_ids(&lake.view()), up_to(2));
}

#[test]
fn f10_rows_whose_fsync_fails_are_kept_only_if_they_were_acknowledged() {
    let (lake, disk) = on_fake_disk();
    lake.write(0..1);
    lake.try_write(1..2, CommitMode::Auto).unwrap();
    // The next call writes the rows, and the one after syncs them.
    let before = disk.calls();
    lake.try_write(2..3, CommitMode::Auto).unwrap();
    disk.fail(Fault { at: 2 * disk.calls() - before, lasting: false, kind: ErrorKind::Other });
    assert!(matches!(lake.try_write(9..10, CommitMode::WaitFor), Err(Error::Unavailable(_))));
    assert_eq!(all_ids(&lake.view()), up_to(3));
    lake.commit(3..4);
    assert_eq!((all_ids(&lake.view()), lake.lake.stats().buffered_bytes), (up_to(4), 0));
}

#[test]
fn f11_f12_a_power_loss_at_any_call_of_the_log_loses_and_repeats_nothing() {
    for at in 0.. {
        let (lake, disk) = on_fake_disk();
        let at = disk.calls() + at;
        disk.fail(Fault { at, lasting: true, kind: ErrorKind::Other });
        let write = |id: &i64| {
            let stored = lake.try_write(*id..id + 1, CommitMode::WaitFor).is_ok();
            // The commit reaches the catalog even if the log can no longer be trimmed.
            let _ = (id % 2 == 1).then(|| lake.lake.shared.drain_all().map(|()| lake.lake.shared.wal.trim()));
            stored
        };
        let acknowledged = (0..5).take_while(write).count();
        let (ended_clean, after) = (disk.calls() <= at, disk.after_power_loss(at));
        let found = all_ids(&lake.restart(|options| options.wal.disk = Arc::new(after)).view());
        assert!(found == up_to(found.len() as i64) && found.len() >= acknowledged, "{found:?} at call {at}");
        if ended_clean {
            return assert_eq!(acknowledged, 5);
        }
    }
}

#[test]
fn f12_replay_skips_committed_rows_after_their_snapshot_has_expired() {
    let mut lake = Fixture::with(|options| (options.snapshot_retention, options.commit_every) = (Duration::ZERO, None));
    for round in 0..3 {
        lake.write(round * 2..round * 2 + 2);
        lake.lake.shared.drain_all().unwrap();
        for keys in [&["k", "id"][..], &["k"], &["id", "k"]] {
            lake.lake.update_index(&tenant(), config("orders", keys, &[])).unwrap();
        }
        lake.lake.shared.delete_garbage(now_ms()).unwrap();
        lake = lake.restart(|_| {});
        assert_eq!((all_ids(&lake.view()), lake.view().status().wal_rows), (up_to(round * 2 + 2), 0));
    }
}

#[test]
fn f13_a_commit_lands_once_whether_its_request_or_its_reply_was_lost() {
    for (applied, crash) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mut lake, swap) = with_unknown_outcome(Fixture::new());
        if applied {
            assert!(lake.lake.shared.catalog.swap(&swap).unwrap());
        }
        lake.write(2..3);
        assert_eq!(all_ids(&lake.view()), up_to(3));
        if crash {
            lake = lake.restart(|_| {});
        }
        lake.commit(3..4);
        assert!(!lake.lake.shared.catalog.swap(&swap).unwrap(), "a late request changes nothing");
        assert_eq!((in_files(&lake.view()), all_ids(&lake.view())), (up_to(4), up_to(4)));
    }
}

#[test]
fn f13_a_request_that_is_applied_after_a_restart_is_not_appended_again() {
    let (lake, swap) = with_unknown_outcome(Fixture::new());
    let lake = lake.restart(|options| options.commit_every = None);
    assert!(lake.lake.shared.catalog.swap(&swap).unwrap());
    lake.write(2..3);
    lake.lake.shared.drain_all().unwrap();
    assert_eq!((in_files(&lake.view()), all_ids(&lake.view())), (up_to(3), up_to(3)));
}

#[test]
fn f14_every_file_is_in_place_and_the_log_is_kept_before_the_pointer_moves() {
    let (lake, disk) = on_fake_disk();
    let (lake, swap) = with_unknown_outcome(lake);
    assert!(lake.files().iter().all(|name| !name.contains(".tmp")));
    let after = disk.after_power_loss(1);
    let lake = lake.restart(|options| (options.wal.disk, options.commit_every) = (Arc::new(after), None));
    assert_eq!((lake.view().status().wal_rows, all_ids(&lake.view())), (2, up_to(2)));

    // With the pointer moved and no log at all, the files alone have the rows.
    assert!(lake.lake.shared.catalog.swap(&swap).unwrap());
    let lake = lake.restart(|options| options.wal.disk = Arc::new(FakeDisk::new()));
    assert_eq!((lake.view().status().wal_rows, all_ids(&lake.view())), (0, up_to(2)));
}

#[test]
fn writes_go_on_while_the_catalog_is_down_and_so_do_lookups_unless_it_is_shared() {
    let lake = Fixture::new();
    lake.commit(0..1);
    lake.lake
        .shared
        .catalog
        .run(|pool| async move {
            pool.close().await;
            Ok(())
        })
        .unwrap();
    lake.write(1..2);
    // What others commit meanwhile could not be followed.
    match lake.lake.view(&tenant(), "orders") {
        Ok(view) => assert_eq!((all_ids(&view), &lake.options.catalog), (up_to(2), &None)),
        Err(error) => assert!(error.status() == 503 && lake.options.catalog.is_some()),
    }
    let failures =
        [lake.lake.check_catalog(), lake.target("unknown").map(drop), lake.lake.drop_index(&tenant(), "orders")];
    assert_eq!(failures.map(|outcome| outcome.unwrap_err().status()), [503; 3]);
}

#[test]
fn a_lake_and_a_catalog_open_only_together() {
    let Fixture { lake, folder, .. } = Fixture::new();
    let refusal = |lake, data| Lake::open(options(&folder, lake, data)).err().unwrap().to_string();
    assert!(refusal("lake", "data").contains("another process"), "{}", refusal("lake", "data"));
    drop(lake);
    assert!(refusal("lake", "fresh").contains("--data-dir"));
    drop(Lake::open(options(&folder, "second", "fresh")).unwrap());
    assert!(refusal("third", "data").contains("move or link"));

    let [made, moved] = ["lake", "moved"].map(|name| folder.path().join(name));
    fs::rename(&made, &moved).unwrap();
    assert!(refusal("moved", "data").contains("move or link") && refusal("lake", "data").contains("restore"));
    fs::remove_dir(&made).and_then(|()| std::os::unix::fs::symlink(&moved, &made)).unwrap();
    Lake::open(options(&folder, "moved", "data")).unwrap().view(&tenant(), "orders").unwrap();
}

#[test]
fn a_later_format_is_refused() {
    let lake = Fixture::new();
    let metadata = lake.view().status().metadata_location;
    let edit = |file: &std::path::Path, from: &str| {
        fs::write(file, fs::read_to_string(file).unwrap().replace(from, &from.replace('1', "2"))).unwrap();
    };
    let lake = lake.restart(|_| edit(metadata.as_ref(), r#""needle.format-version":"1""#));
    let refused = lake.lake.view(&tenant(), "orders").err().unwrap();
    assert!(matches!(refused, Error::Storage(error) if error.to_string().contains("upgrade")));

    edit(&lake.folder.path().join("lake/needle-lake.json"), r#""format":1"#);
    let Fixture { lake, options, folder: _folder } = lake;
    drop(lake);
    let refusal = || Lake::open(options.clone()).err().unwrap().to_string();
    assert!(refusal().contains("needle-lake.json has format 2"));
    let catalog = catalog::Catalog::open(&options.catalog_url()).unwrap();
    catalog.execute("UPDATE needle_format SET version = 3", []).unwrap();
    assert!(refusal().contains("has format 3"));
}
