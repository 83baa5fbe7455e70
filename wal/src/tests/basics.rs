use std::thread;

use super::*;
use crate::{Error, Fate};

#[test]
fn rows_come_back_in_order_with_their_tables_and_positions() {
    let (disk, other) = (FakeDisk::new(), Uuid::from_u128(2));
    let wal = open(&disk);
    let (first, holds) = wal.append(&[(TABLE, &rows([1, 2])), (other, &rows([3]))]).unwrap();
    let (second, _) = append(&wal, 4).unwrap();
    assert_eq!((holds.len(), first.position().seq, second.position().seq), (2, 1, 2));

    let (reopened, replay) = try_open(&disk.after_kill()).unwrap();
    let found = replay.map(Result::unwrap).map(|r| (r.table, r.position, r.load(&SCHEMA).unwrap().0));
    let (first, second) = (first.position(), second.position());
    let expected = [(TABLE, first, rows([1, 2])), (other, first, rows([3])), (TABLE, second, rows([4]))];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!(reopened.id(), wal.id());
}

#[test]
fn a_position_lost_with_the_power_is_not_given_again() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    let lost = append(&wal, 1).unwrap().0.position();
    let (wal, replay) = try_open(&disk.after_power_loss(0)).unwrap();
    assert_eq!(ids(replay).unwrap(), [0; 0]);
    assert!(append(&wal, 2).unwrap().0.position().epoch > lost.epoch);
}

#[test]
fn nothing_is_synced_until_someone_asks() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    let (receipt, _) = append(&wal, 1).unwrap();
    assert_eq!(receipt.fate(), Fate::Pending);
    wal.sync().unwrap();
    wal.sync().unwrap();
    assert_eq!((receipt.fate(), wal.stats().syncs), (Fate::Synced, 1));
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [1]);
}

#[test]
fn f23_closing_syncs_what_was_written() {
    let disk = FakeDisk::new();
    let (receipt, _) = append(&open(&disk), 1).unwrap();
    receipt.wait().unwrap();
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [1]);
}

#[test]
fn writers_that_come_during_an_fsync_share_the_next() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    let stall = disk.stall_syncs();
    thread::scope(|scope| {
        for id in 0..64 {
            let wal = &wal;
            scope.spawn(move || store(wal, id).unwrap());
        }
        while wal.stats().appends < 64 {
            thread::yield_now();
        }
        drop(stall);
    });
    assert!(wal.stats().syncs <= 2, "{:?}", wal.stats());
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap().len(), 64);
}

#[test]
fn small_frames_overwrite_zeros_and_large_ones_do_not_wait_for_any() {
    let disk = FakeDisk::new();
    let (wal, _) = Wal::open(Path::new(DIR), Options { runway_bytes: 4096, ..options(&disk) }).unwrap();
    let file_len = || disk.read(&Path::new(DIR).join(&segments(&disk)[0])).unwrap().len();
    wal.append(&[(TABLE, &rows(0..100))]).unwrap().0.wait().unwrap();
    assert!(file_len() < 1000);
    let mut lens: Vec<_> = (100..150).map(|id| (store(&wal, id).unwrap(), file_len()).1).collect();
    lens.dedup();
    assert_eq!(lens.len(), 2, "{lens:?}");
    assert_eq!(replayed(&disk.after_power_loss(1)).unwrap(), Vec::from_iter(0..150));
}

#[test]
fn a_full_buffer_refuses_appends_until_rows_are_released() {
    let disk = FakeDisk::new();
    let (wal, _) = Wal::open(Path::new(DIR), Options { buffer_bytes: 1000, ..options(&disk) }).unwrap();
    let (_, mut holds) = wal.append(&[(TABLE, &rows(0..500))]).unwrap();
    assert!(wal.is_full() && wal.held_bytes() >= 4000 && wal.held_bytes() == holds[0].bytes());
    assert!(matches!(append(&wal, -1), Err(Error::Full { limit: 1000, .. })));
    wal.check().unwrap();
    holds.remove(0).release();
    assert_eq!(wal.held_bytes(), 0);
    store(&wal, 500).unwrap();
    assert_eq!(replayed(&disk.after_kill()).unwrap(), Vec::from_iter(0..=500));
}

#[test]
fn a_slow_table_keeps_only_its_own_segments() {
    let disk = FakeDisk::new();
    let (wal, _) = Wal::open(Path::new(DIR), Options { segment_bytes: 100, ..options(&disk) }).unwrap();
    let mut holds: Vec<_> = (0..6).map(|id| (store(&wal, id).unwrap(), wal.sync()).0).collect();
    let slow = holds.remove(1);
    holds.into_iter().for_each(Hold::release);
    wal.trim().unwrap();
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [1]);
    slow.release();
    wal.trim().unwrap();
    assert_eq!((segments(&disk).len(), replayed(&disk.after_kill()).unwrap()), (1, vec![]));
}

#[test]
fn rows_stay_on_disk_unless_they_are_released_or_skipped() {
    let disk = FakeDisk::new();
    for id in 1..=4 {
        let wal = open(&disk);
        drop(store(&wal, id).unwrap());
        wal.trim().unwrap();
        assert_eq!(wal.held_bytes(), 0);
    }
    let (wal, mut replay) = try_open(&disk).unwrap();
    let mut next = || replay.next().unwrap().unwrap();
    let (skipped, dropped, loaded) = (next(), next(), next());
    assert_eq!(wal.oldest_epoch(), skipped.position.epoch);
    let kept_epoch = dropped.position.epoch;
    skipped.skip();
    let (_, hold) = loaded.load(&SCHEMA).unwrap();
    assert!(wal.held_bytes() > 0);
    hold.release();
    drop((dropped, replay));
    wal.trim().unwrap();
    assert_eq!((wal.oldest_epoch(), replayed(&disk.after_kill()).unwrap()), (kept_epoch, vec![2, 4]));
}

#[test]
fn a_second_opening_is_refused_until_the_first_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("made/on/demand");
    let first = Wal::open(&dir, Options::default()).unwrap();
    assert!(matches!(Wal::open(&dir, Options::default()), Err(Error::InUse { .. })));
    drop(first);
    Wal::open(&dir, Options::default()).unwrap();
}

#[test]
fn a_request_for_more_tables_than_one_writev_takes_is_stored_whole() {
    let folder = tempfile::tempdir().unwrap();
    let batches: Vec<_> = (0..2000).map(|id| rows([id])).collect();
    let parts: Vec<_> = (0..).map(Uuid::from_u128).zip(&batches).collect();
    Wal::open(folder.path(), Options::default()).unwrap().0.append(&parts).unwrap();
    assert_eq!(ids(Wal::open(folder.path(), Options::default()).unwrap().1).unwrap(), Vec::from_iter(0..2000));
}

#[test]
fn concurrent_appends_rolls_and_trims_lose_nothing_that_is_held() {
    let disk = FakeDisk::new();
    let (wal, _) = Wal::open(Path::new(DIR), Options { segment_bytes: 500, ..options(&disk) }).unwrap();
    thread::scope(|scope| {
        for writer in 0..4 {
            let wal = &wal;
            scope.spawn(move || {
                for id in writer * 100..(writer + 1) * 100 {
                    let hold = store(wal, id).unwrap();
                    if id % 10 != 0 {
                        hold.release();
                        wal.trim().unwrap();
                    }
                }
            });
        }
    });
    let mut held = replayed(&disk.after_power_loss(0)).unwrap();
    held.retain(|id| id % 10 == 0);
    held.sort();
    assert_eq!(held, Vec::from_iter((0..400).step_by(10)));
}
