//! One workload, with a failure or a crash at its first call to the disk, then its second, and so on.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::*;
use crate::Position;
use crate::fake::Fault;

/// What the log's user was told.
#[derive(Clone, Debug, Default)]
struct Oracle {
    /// Acknowledged after an fsync, and not released.
    durable: BTreeSet<i64>,
    /// Appended, and neither released nor reported lost.
    written: BTreeSet<i64>,
    refused: BTreeSet<i64>,
    last: Option<Position>,
}

/// Covers making the log, group commit, rolling, trimming from the middle and the end, and closing.
fn workload(disk: &FakeDisk) -> Oracle {
    let mut oracle = Oracle::default();
    let options = Options { segment_bytes: 500, runway_bytes: 1600, ..options(disk) };
    let Ok((wal, _)) = Wal::open(Path::new(DIR), options) else {
        return oracle;
    };
    let mut held = Vec::new();
    for id in 1..=14 {
        // Two tables, so that half a request would show.
        let Ok((receipt, holds)) = wal.append(&[(TABLE, &rows([id])), (Uuid::max(), &rows([-id]))]) else {
            oracle.refused.insert(id);
            continue;
        };
        oracle.last = Some(receipt.position());
        if id % 3 != 0 && receipt.wait().is_err() {
            oracle.refused.insert(id);
        }
        held.push((id, receipt, holds));
        if id == 8 || id == 11 {
            held.extract_if(.., |(id, ..)| *id > 2).flat_map(|(.., holds)| holds).for_each(Hold::release);
            let _ = wal.trim();
        }
    }
    drop(wal);
    for (id, receipt, _) in held {
        if receipt.wait().is_ok() {
            oracle.durable.insert(id);
        }
        if !oracle.refused.contains(&id) {
            oracle.written.insert(id);
        }
    }
    oracle
}

impl Oracle {
    /// Checks what a restart finds, and that the log works on. Gives the ids.
    fn check(&self, disk: &FakeDisk, context: &str) -> BTreeSet<i64> {
        let (wal, replay) = try_open(disk).unwrap_or_else(|error| panic!("{context}: {error}"));
        let mut found = ids(replay).unwrap_or_else(|error| panic!("{context}: {error}"));
        let requests: Vec<i64> = found.iter().copied().step_by(2).collect();
        assert_eq!(found, Vec::from_iter(requests.iter().flat_map(|id| [*id, -id])), "{context}");
        assert!(requests.is_sorted_by(|a, b| a < b), "{context}: {requests:?}");
        let requests = BTreeSet::from_iter(requests);
        assert!(self.durable.is_subset(&requests), "{context}: {requests:?} for {self:?}");

        let (receipt, _) = append(&wal, 99).unwrap();
        receipt.wait().unwrap();
        assert!(Some(receipt.position()) > self.last, "{context}");
        found.push(99);
        assert_eq!(replayed(&disk.after_power_loss(1)).unwrap(), found, "{context}: replayed rows are durable");
        requests
    }
}

/// Runs `work` with a fault at each call in turn, until one run makes no such call.
fn sweep<T>(
    start: &FakeDisk,
    (lasting, kind): (bool, ErrorKind),
    work: impl Fn(&FakeDisk) -> T,
    mut check: impl FnMut(&FakeDisk, T, String),
) -> u64 {
    for at in 1.. {
        let disk = start.after_kill();
        disk.fail(Fault { at, lasting, kind });
        let outcome = work(&disk);
        check(&disk, outcome, format!("failing at call {at}"));
        if disk.calls() < at {
            return at;
        }
    }
    unreachable!("the work makes a finite number of calls")
}

/// A disk that fails for good changes no more, so it is also a crash at that call.
const CRASH: (bool, ErrorKind) = (true, ErrorKind::Other);

#[test]
fn f7_f10_after_one_failure_at_any_call_no_refused_row_returns_and_writes_resume() {
    for kind in [ErrorKind::StorageFull, ErrorKind::Interrupted] {
        let calls = sweep(&FakeDisk::new(), (false, kind), workload, |disk, oracle, context| {
            assert!(oracle.refused.len() <= 1, "{context}: {oracle:?}");
            for crashed in [disk.after_kill(), disk.after_power_loss(0), disk.after_power_loss(2)] {
                assert!(oracle.check(&crashed, &context).is_disjoint(&oracle.refused), "{context}");
            }
        });
        assert!(calls > 100, "{calls}");
    }
}

#[test]
fn f11_power_loss_at_any_call_keeps_every_acknowledged_row() {
    sweep(&FakeDisk::new(), CRASH, workload, |disk, oracle, context| {
        for seed in 0..9 {
            oracle.check(&disk.after_power_loss(seed), &format!("{context}, seed {seed}"));
        }
    });
}

#[test]
fn a_kill_at_any_call_keeps_unsynced_rows_too() {
    sweep(&FakeDisk::new(), CRASH, workload, |disk, oracle, context| {
        assert!(oracle.written.is_subset(&oracle.check(&disk.after_kill(), &context)), "{context}");
    });
}

#[test]
fn f11_power_loss_at_any_call_of_a_recovery_keeps_every_acknowledged_row() {
    let recover = |disk: &FakeDisk| {
        let Ok((wal, replay)) = try_open(disk) else { return };
        let _ = (ids(replay), wal.trim());
    };
    sweep(&FakeDisk::new(), CRASH, workload, |killed, oracle, first| {
        sweep(killed, CRASH, recover, |disk, (), second| {
            oracle.check(&disk.after_power_loss(killed.calls() + disk.calls()), &format!("{first}, then {second}"));
        });
    });
}

#[test]
fn f7_a_disk_that_fills_at_any_byte_keeps_every_acknowledged_row() {
    let mut refusals = 0;
    for room in (8192..10_500).step_by(13) {
        let disk = FakeDisk::new();
        disk.leave_room(room);
        let oracle = workload(&disk);
        let found = oracle.check(&disk.after_power_loss(room as u64), &format!("{room} bytes of room"));
        assert!(found.is_disjoint(&oracle.refused), "{room} bytes of room");
        refusals += oracle.refused.len();
    }
    assert!(refusals > 100, "{refusals}");
}
