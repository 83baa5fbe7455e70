//! Files that changed while the log was closed.

use std::io::IoSlice;
use std::path::PathBuf;

use formats::wal::{FRAME_HEADER_LEN, SEGMENT_HEADER_LEN};
use rand::prelude::*;

use super::*;
use crate::Error;

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

fn with_file(disk: &FakeDisk, path: &Path, bytes: &[u8]) -> FakeDisk {
    let disk = disk.after_kill();
    let file = disk.open(path).unwrap();
    file.set_len(0).unwrap();
    file.write_at(0, &[IoSlice::new(bytes)]).unwrap();
    file.sync().unwrap();
    disk
}

/// A log of ids 1 to 3, each acknowledged.
struct Written {
    disk: FakeDisk,
    path: PathBuf,
    bytes: Vec<u8>,
    /// Of each frame of rows. A sync mark follows each.
    ends: Vec<usize>,
}

impl Written {
    fn new(sealed: bool) -> Written {
        let disk = FakeDisk::new();
        let wal = open(&disk);
        let path = path(&segments(&disk)[0]);
        let end = |id| (store(&wal, id).unwrap(), disk.read(&path).unwrap().len() - FRAME_HEADER_LEN).1;
        let ends = (1..=3).map(end).collect();
        if sealed {
            drop(wal);
        }
        Written { disk: disk.after_kill(), bytes: disk.read(&path).unwrap(), path, ends }
    }

    fn with(&self, bytes: &[u8]) -> FakeDisk {
        with_file(&self.disk, &self.path, bytes)
    }

    fn flipped(&self, at: usize) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes
    }

    /// Damage is reported at the start of the header or frame that holds `at`, and nothing is cut.
    fn assert_refused(&self, bytes: &[u8], at: usize) {
        let starts = self.ends.iter().flat_map(|end| [*end, end + FRAME_HEADER_LEN]).chain([0, SEGMENT_HEADER_LEN]);
        let start = starts.filter(|start| *start <= at).max().unwrap();
        let disk = self.with(bytes);
        for _ in 0..2 {
            let message = replayed(&disk).expect_err(&format!("byte {at}")).to_string();
            let expected = format!("{} is damaged at offset {start}:", self.path.display());
            assert!(message.starts_with(&expected), "byte {at}: {message}");
        }
        assert_eq!(disk.read(&self.path).unwrap(), bytes);
    }
}

#[test]
fn f8_a_tail_cut_at_any_byte_keeps_the_whole_frames_and_takes_appends() {
    let written = Written::new(false);
    let mut junk = [0; 90];
    StdRng::seed_from_u64(1).fill(&mut junk[..]);
    for cut in 0..=written.bytes.len() {
        let fillers: &[&[u8]] = if cut < SEGMENT_HEADER_LEN { &[&[]] } else { &[&[], &[0; 90], &junk] };
        for filler in fillers {
            let bytes = [&written.bytes[..cut], filler].concat();
            let is_whole = |end: &&usize| bytes.starts_with(&written.bytes[..**end]);
            let mut expected = Vec::from_iter(1..=written.ends.iter().filter(is_whole).count() as i64);
            let mut disk = written.with(&bytes);
            for id in [10, 11] {
                let (wal, replay) = try_open(&disk).unwrap();
                assert_eq!(ids(replay).unwrap(), expected, "cut at {cut}");
                store(&wal, id).unwrap();
                expected.push(id);
                disk = disk.after_power_loss(0);
            }
            assert_eq!(replayed(&disk).unwrap(), expected, "cut at {cut}");
        }
    }
}

#[test]
fn f9_a_flip_of_any_acknowledged_byte_of_an_open_segment_stops_replay() {
    let written = Written::new(false);
    for at in 0..written.ends[2] {
        written.assert_refused(&written.flipped(at), at);
    }
    for in_last_mark in written.ends[2]..written.bytes.len() {
        assert_eq!(replayed(&written.with(&written.flipped(in_last_mark))).unwrap(), [1, 2, 3]);
    }
}

#[test]
fn f9_a_flip_or_cut_at_any_byte_of_a_sealed_segment_stops_replay() {
    let written = Written::new(true);
    for at in 0..written.bytes.len() {
        written.assert_refused(&written.flipped(at), at);
        written.assert_refused(&written.bytes[..at], at);
    }
}

fn three_segments() -> FakeDisk {
    let disk = FakeDisk::new();
    (1..=3).for_each(|id| drop(store(&open(&disk), id).unwrap()));
    disk
}

#[test]
fn f9_any_missing_file_is_named() {
    let whole = three_segments();
    for name in segments(&whole).iter().map(String::as_str).chain(["manifest"]) {
        let disk = whole.after_kill();
        disk.remove(&path(name)).unwrap();
        assert!(matches!(replayed(&disk), Err(Error::Missing { path: missing }) if missing == path(name)));
    }
}

#[test]
fn f9_one_segment_cannot_stand_in_for_another() {
    let disk = three_segments();
    let names = segments(&disk);
    let disk = with_file(&disk, &path(&names[1]), &disk.read(&path(&names[0])).unwrap());
    let (_wal, replay) = try_open(&disk).unwrap();
    let outcomes: Vec<_> = replay.map(|record| record.map(drop)).collect();
    assert!(matches!(outcomes[..], [Ok(()), Err(Error::Damaged { offset: 0, .. })]));
}

#[test]
fn f9_a_damaged_manifest_deletes_nothing() {
    let disk = three_segments();
    let mut bytes = disk.read(&path("manifest")).unwrap();
    bytes[50] ^= 1;
    let disk = with_file(&disk, &path("manifest"), &bytes);
    assert!(replayed(&disk).unwrap_err().to_string().starts_with("wal/manifest is damaged"));
    assert_eq!(segments(&disk).len(), 3);
}

#[test]
fn the_remedy_for_damage_gives_up_only_the_damaged_frame() {
    for written in [Written::new(false), Written::new(true)] {
        let salvage = written.path.with_extension("salvage");
        for (at, expected) in [(3, vec![1, 2, 3]), (written.ends[1] - 1, vec![1, 3]), (70, vec![2, 3])] {
            let disk = written.with(&written.flipped(at));
            assert!(replayed(&disk).unwrap_err().to_string().contains(&format!("rename it to {}", salvage.display())));
            disk.rename(&written.path, &salvage).unwrap();
            assert_eq!(replayed(&disk).unwrap(), expected);

            let (wal, replay) = try_open(&disk).unwrap();
            replay.for_each(|record| record.unwrap().skip());
            wal.trim().unwrap();
            assert_eq!(replayed(&disk.after_kill()).unwrap(), [0; 0]);
            assert_eq!(disk.read(&salvage).unwrap(), written.flipped(at));
        }
    }
}

#[test]
fn the_remedy_for_a_missing_segment_keeps_the_others() {
    let disk = three_segments();
    let lost = path(&segments(&disk)[1]);
    disk.remove(&lost).unwrap();
    assert_eq!(replayed(&with_file(&disk, &lost.with_extension("salvage"), b"")).unwrap(), [1, 3]);
}

#[test]
fn unlisted_segments_are_deleted_and_other_files_are_not() {
    let disk = with_file(&three_segments(), &path("000000000077.wal"), b"left over");
    let disk = with_file(&disk, &path("notes.txt"), b"mine");
    assert_eq!(replayed(&disk).unwrap(), [1, 2, 3]);
    assert!(disk.read(&path("000000000077.wal")).is_err() && disk.read(&path("notes.txt")).is_ok());
}
