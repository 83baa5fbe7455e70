//! The mirror, and commits from it.

use std::fs;

use super::cluster::shared;
use super::*;

/// A compactor, and an ingester that leaves its commits to it.
fn pair() -> (Fixture, Fixture) {
    let compactor = shared(|options| options.commit_every = None);
    let ingester = compactor.peer(|options| {
        (options.commit_every, options.drain) = (Some(HOUR), Drain::Claim);
        options.mirror = options.lake.join("mirror").ok();
    });
    (compactor, ingester)
}

impl Fixture {
    fn mirror(&self) {
        self.lake.shared.mirror_log(true).unwrap();
    }

    fn mirrored(&self) -> Vec<PathBuf> {
        let folder = self.options.lake.as_local().unwrap().join("mirror");
        let files = self.options.lake.join("mirror").unwrap().list().unwrap();
        files.into_iter().map(|(name, _)| folder.join(name)).collect()
    }

    fn claim(&self) -> needle::Result<()> {
        self.lake.shared.claim()
    }
}

#[test]
fn a_lost_ingesters_segments_are_committed_once_even_if_their_deletion_is_cut_short() {
    let (compactor, ingester) = pair();
    assert_eq!(ingester.try_write(0..1, CommitMode::Force).unwrap_err().status(), 400);
    for id in 0..3 {
        ingester.write(id..id + 1);
        ingester.mirror();
    }
    drop(ingester.crash());
    let copies: Vec<_> = compactor.mirrored().into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    for _ in 0..2 {
        copies.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
        compactor.claim().unwrap();
        assert_eq!((all_ids(&compactor.view()), compactor.mirrored().len()), (up_to(3), 0));
    }
}

#[test]
fn an_ingester_shows_each_row_once_wherever_a_claimed_commit_ends() {
    for mirrored in [1, 5, 8, 19] {
        let (compactor, ingester) = pair();
        for id in 0..20 {
            ingester.write(id..id + 1);
            (id + 1 == mirrored).then(|| ingester.mirror());
        }
        compactor.claim().unwrap();
        let view = ingester.fresh_view();
        assert_eq!((in_files(&view), all_ids(&view)), (up_to(mirrored), up_to(20)));
        ingester.mirror();
        ingester.lake.close().unwrap();
        compactor.claim().unwrap();
        assert_eq!((all_ids(&compactor.fresh_view()), compactor.mirrored().len()), (up_to(20), 0));
    }
}

#[test]
fn an_ingester_that_has_not_seen_a_claimed_commit_does_not_repeat_it() {
    let (compactor, ingester) = pair();
    ingester.write(0..2);
    ingester.mirror();
    ingester.write(2..3);
    compactor.claim().unwrap();
    ingester.lake.flush().unwrap();
    assert_eq!(all_ids(&compactor.fresh_view()), up_to(3));
    assert_eq!(compactor.files().iter().filter(|name| name.ends_with(".parquet")).count(), 2);
}

#[test]
fn a_copy_that_a_crash_cut_short_is_deleted_after_the_restart() {
    let (_compactor, ingester) = pair();
    let folder = mirror::folder(ingester.options.mirror.as_ref().unwrap(), ingester.lake.shared.wal.id()).unwrap();
    let mut left = PathBuf::new();
    let ingester = ingester.restart(|_| left = folder.join("a.wal").unwrap().temp_file().unwrap().keep().unwrap().1);
    ingester.mirror();
    assert!(left.starts_with(folder.as_local().unwrap()) && !left.exists());
}

#[test]
fn no_mirrored_row_reaches_a_recreated_index() {
    let (compactor, ingester) = pair();
    ingester.write(7..9);
    ingester.mirror();
    compactor.recreate();
    drop(ingester.fresh_view());
    ingester.write(0..1);
    ingester.mirror();
    compactor.claim().unwrap();
    assert_eq!((all_ids(&compactor.view()), compactor.mirrored().len()), (vec![0], 0));
}

#[test]
fn a_claimant_whose_lease_has_lapsed_commits_nothing() {
    let (compactor, ingester) = pair();
    ingester.write(0..1);
    ingester.mirror();
    let (shared, wal) = (&compactor.lake.shared, ingester.lake.shared.wal.id());
    let lease = shared.lease(&claim::lease_name(wal)).unwrap().unwrap();
    ingester.claim().unwrap();
    compactor.sql("UPDATE needle_leases SET expires_ms = 0");
    let backlog = shared.backlog(wal, &ingester.options.mirror.as_ref().unwrap().to_string()).unwrap().unwrap();
    shared.commit_backlog(&backlog, Some(lease.fence())).unwrap_err();
    assert_eq!((all_ids(&compactor.fresh_view()), compactor.mirrored().len(), compactor.files().len()), (vec![], 1, 1));
    compactor.claim().unwrap();
    assert_eq!(all_ids(&compactor.view()), [0]);
}

#[test]
fn a_log_that_closes_empties_its_mirror_and_fences_out_its_claimant() {
    let (compactor, ingester) = pair();
    ingester.write(0..1);
    ingester.mirror();
    let shared = &compactor.lake.shared;
    let lease = shared.lease(&claim::lease_name(ingester.lake.shared.wal.id())).unwrap().unwrap();
    ingester.lake.close().unwrap();
    assert!(compactor.mirrored().is_empty() && !shared.catalog.transact(vec![lease.fence()]).unwrap());
}

#[test]
fn f9_a_damaged_mirrored_segment_stops_its_log_and_is_never_skipped() {
    let (compactor, ingester) = pair();
    for id in 0..2 {
        ingester.write(id..id + 1);
        ingester.mirror();
    }
    let file = &compactor.mirrored()[0];
    let bytes = fs::read(file).unwrap();
    for at in (0..bytes.len()).step_by(32) {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1;
        for harmed in [&flipped, &bytes[..at]] {
            fs::write(file, harmed).unwrap();
            assert!(compactor.claim().unwrap_err().to_string().contains(file.to_str().unwrap()));
        }
    }
    assert!(all_ids(&compactor.fresh_view()).is_empty());
}

#[test]
fn rows_whose_commit_is_stuck_are_mirrored_and_claimed_once_their_ingester_is_silent_or_retired() {
    for retire in [false, true] {
        let compactor = shared(|options| options.commit_every = None);
        let ingester = compactor.peer(|options| {
            (options.commit_every, options.mirror) =
                (Some(Duration::from_millis(20)), options.lake.join("mirror").ok());
        });
        let wal = ingester.lake.shared.wal.id();
        compactor.refuse("UPDATE", "needle_tables");
        ingester.write(0..2);
        eventually("it is mirrored", || compactor.mirrored().iter().any(|file| file.extension().is_some()));
        drop(ingester.crash());
        compactor.allow("needle_tables");
        compactor.claim().unwrap();
        assert!(all_ids(&compactor.fresh_view()).is_empty());
        if retire {
            Wals::open(compactor.options.clone()).unwrap().retire(wal).unwrap();
        } else {
            compactor.sql("UPDATE needle_wals SET seen_ms = 0");
            compactor.claim().unwrap();
        }
        assert_eq!((all_ids(&compactor.fresh_view()), compactor.mirrored().len()), (up_to(2), 0));
    }
}
