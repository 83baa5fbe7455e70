//! Single failures of a disk in use, each at a chosen moment.

use std::io::ErrorKind;

use super::*;
use crate::fake::Fault;
use crate::{Error, Fate};

fn fail_next_call(disk: &FakeDisk, lasting: bool) {
    disk.fail(Fault { at: disk.calls() + 1, lasting, kind: ErrorKind::Other });
}

#[test]
fn f7_a_full_disk_refuses_writes_until_there_is_room() {
    for room in 0..80 {
        let disk = FakeDisk::new();
        let wal = open(&disk);
        store(&wal, 1).unwrap();
        disk.leave_room(room);
        let held = wal.held_bytes();
        assert!(matches!(append(&wal, 2), Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull));
        assert!(wal.check().is_err() && wal.held_bytes() == held);
        disk.heal();
        wal.check().unwrap();
        store(&wal, 3).unwrap();
        assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [1, 3]);
    }
}

#[test]
fn f7_committed_rows_can_be_deleted_from_a_disk_with_no_room_at_all() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    let (_, holds) = wal.append(&[(TABLE, &rows(0..20_000))]).unwrap();
    disk.leave_room(0);
    assert!(append(&wal, -1).is_err());
    holds.into_iter().for_each(Hold::release);
    wal.trim().unwrap();
    wal.check().unwrap();
    store(&wal, -2).unwrap();
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [-2]);
}

#[test]
fn f7_a_log_opens_and_replays_on_a_full_disk() {
    let first = FakeDisk::new();
    let wal = open(&first);
    store(&wal, 1).unwrap();
    let disk = first.after_kill();
    disk.leave_room(0);
    let (wal, replay) = try_open(&disk).unwrap();
    assert_eq!(ids(replay).unwrap(), [1]);
    assert!(wal.check().is_err() && append(&wal, 2).is_err());
    disk.heal();
    store(&wal, 3).unwrap();
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), [1, 3]);
}

#[test]
fn f10_a_failed_fsync_fails_all_waiters_and_ends_its_segment() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    store(&wal, 1).unwrap();
    let failed = Path::new(DIR).join(&segments(&disk)[0]);
    let (before, beside) = (append(&wal, 2).unwrap().0, append(&wal, 3).unwrap().0);

    let (stall, calls) = (disk.stall_syncs(), disk.calls());
    fail_next_call(&disk, false);
    drop(before.synced());
    while disk.calls() == calls {
        std::thread::yield_now();
    }
    let during = append(&wal, 4).unwrap().0;
    drop(stall);
    for receipt in [&before, &beside, &during] {
        assert!(receipt.wait().is_err());
    }
    assert_eq!(replayed(&disk.after_kill()).unwrap(), [1]);

    let ended = disk.read(&failed).unwrap();
    store(&wal, 5).unwrap();
    wal.sync().unwrap();
    assert_eq!((before.fate(), disk.read(&failed).unwrap()), (Fate::Lost, ended));
    for seed in 0..6 {
        assert_eq!(replayed(&disk.after_power_loss(seed)).unwrap(), [1, 5]);
    }
}

#[test]
fn f10_a_dead_disk_is_not_ready_until_it_is_back() {
    let disk = FakeDisk::new();
    let wal = open(&disk);
    append(&wal, 1).unwrap();
    fail_next_call(&disk, true);
    assert!(wal.sync().is_err() && wal.check().is_err() && append(&wal, 2).is_err());
    disk.heal();
    wal.check().unwrap();
    store(&wal, 3).unwrap();
    assert_eq!((replayed(&disk.after_kill()).unwrap(), wal.stats().failures), (vec![3], 3));
}

#[test]
fn f10_rows_replayed_from_pages_that_a_failed_fsync_dropped_are_made_durable() {
    let first = FakeDisk::new();
    let wal = open(&first);
    store(&wal, 1).unwrap();
    append(&wal, 2).unwrap();
    fail_next_call(&first, true);
    assert!(wal.sync().is_err());
    let disk = first.after_kill();
    let seen = replayed(&disk).unwrap();
    assert_eq!(replayed(&disk.after_power_loss(0)).unwrap(), seen);
}
