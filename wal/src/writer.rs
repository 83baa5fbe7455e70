//! Group commit, and the change from one segment to the next.
//!
//! Two locks, taken in this order. `folder` is the right to sync, and is held across fsyncs. `tail`
//! is the right to write, and never is, so appends go on while the disk works.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use formats::wal::Payload;
use parking_lot::{Mutex, MutexGuard};

use crate::active::Active;
use crate::folder::Folder;
use crate::hold::{Budget, Hold};
use crate::receipt::{Bell, Group};
use crate::{Error, Options, Position, Receipt, Result};

pub(crate) struct Writer {
    pub folder: Mutex<Folder>,
    tail: Mutex<Tail>,
    pub budget: Arc<Budget>,
    pub bell: Bell,
    segment_bytes: u64,
    runway_bytes: u64,
    /// Whether the last attempt to write or sync failed.
    failing: AtomicBool,
    pub counters: Counters,
}

#[derive(Default)]
struct Tail {
    /// None after a failure, until a new segment can be made.
    active: Option<Active>,
    /// The frames of `active` that no fsync has started on, if there are any.
    waiting: Option<Group>,
    last_seq: u64,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub appends: AtomicU64,
    pub bytes_written: AtomicU64,
    pub syncs: AtomicU64,
    pub failures: AtomicU64,
}

impl Writer {
    pub fn new(folder: Folder, budget: Arc<Budget>, bell: Bell, options: &Options) -> Writer {
        let Options { segment_bytes, runway_bytes, .. } = *options;
        let (folder, tail) = (Mutex::new(folder), Mutex::default());
        Writer {
            folder,
            tail,
            budget,
            bell,
            segment_bytes,
            runway_bytes,
            failing: false.into(),
            counters: Counters::default(),
        }
    }

    /// Writes a frame, and makes a hold of each of `sizes`.
    pub fn append(&self, payload: &Payload, sizes: &[usize], needs_room: bool) -> Result<(Receipt, Vec<Hold>)> {
        let mut guard = self.writable_tail()?;
        let tail = &mut *guard;
        let active = tail.active.as_mut().expect("a writable tail has a segment");
        if needs_room {
            self.budget.check_room()?;
        }
        // Spent even if the write fails, so that no two frames ever have one position.
        tail.last_seq += 1;
        self.note(active.write_frame(payload, tail.last_seq))?;
        self.counters.appends.fetch_add(1, Relaxed);
        self.counters.bytes_written.fetch_add(payload.frame_len(), Relaxed);
        if active.len >= self.segment_bytes {
            self.bell.ring();
        }
        let receipt = Receipt {
            position: Position { epoch: active.header.epoch, seq: tail.last_seq },
            group: tail.waiting.get_or_insert_default().clone(),
            bell: self.bell.clone(),
        };
        Ok((receipt, sizes.iter().map(|bytes| Hold::new(active.pins.pin(), &self.budget, *bytes)).collect()))
    }

    fn writable_tail(&self) -> Result<MutexGuard<'_, Tail>> {
        let tail = self.tail.lock();
        if tail.active.is_some() {
            return Ok(tail);
        }
        drop(tail);
        let mut folder = self.folder.lock();
        if self.tail.lock().active.is_none() {
            let active = self.note(folder.start_segment())?;
            self.tail.lock().active = Some(active);
        }
        Ok(self.tail.lock())
    }

    pub fn start(&self) -> Result<()> {
        self.writable_tail().map(drop)
    }

    pub fn check(&self) -> Result<()> {
        if !self.failing.load(Relaxed) {
            return Ok(());
        }
        let mut tail = self.writable_tail()?;
        self.note(tail.active.as_mut().map_or(Ok(()), Active::probe))
    }

    /// Settles every frame written so far, with one fsync.
    pub fn sync(&self, folder: &mut Folder) -> Result<()> {
        let mut tail = self.tail.lock();
        let (Some(group), Some(active)) = (tail.waiting.take(), &tail.active) else { return Ok(()) };
        let (file, path, len) = (active.file.clone(), active.path.clone(), active.len);
        self.counters.syncs.fetch_add(1, Relaxed);
        let outcome = MutexGuard::unlocked(&mut tail, || file.sync()).map_err(Error::io("sync", &path));
        if outcome.is_ok() {
            let active = tail.active.as_mut().expect("only the folder's holder takes the segment away");
            active.mark_synced(len, self.runway_bytes);
            drop(tail);
        } else {
            // Frames written during the fsync lie behind a hole, so they fail too.
            let (active, later) = (tail.active.take(), tail.waiting.take());
            drop(tail);
            if let Some(active) = active {
                abandon(folder, &active);
            }
            settle(later, &outcome);
        }
        let outcome = outcome.inspect_err(|error| self.note_failure(error));
        settle(Some(group), &outcome);
        outcome
    }

    /// The syncing thread's answer to the bell.
    pub fn sync_and_roll(&self) {
        let mut folder = self.folder.lock();
        // Its waiters are told of a failure, and it is logged.
        let _ = self.sync(&mut folder);
        if let Err(error) = self.roll(&mut folder, |active| active.len >= self.segment_bytes) {
            tracing::debug!("a full segment stays unsealed: {error}");
        }
    }

    /// Goes on in a new segment, if the active one is `due`.
    pub fn roll(&self, folder: &mut Folder, due: impl FnOnce(&Active) -> bool) -> Result<()> {
        if !self.tail.lock().active.as_ref().is_some_and(due) {
            return Ok(());
        }
        let next = folder.start_segment()?;
        self.replace_active(folder, Some(next)).and_then(|()| folder.save())
    }

    /// Seals the active segment if all of its rows are released, so that they can leave the disk.
    pub fn seal_if_free(&self, folder: &mut Folder) -> Result<()> {
        if !self.tail.lock().active.as_ref().is_some_and(|active| active.has_frames() && active.pins.is_free()) {
            return Ok(());
        }
        // A full disk has no room for the next segment until this one is deleted.
        let next = folder.start_segment().inspect_err(|error| self.note_failure(error)).ok();
        self.replace_active(folder, next)
    }

    /// Sends new frames to `next`, and seals the segment that took them until now. The caller saves.
    pub fn replace_active(&self, folder: &mut Folder, next: Option<Active>) -> Result<()> {
        let mut tail = self.tail.lock();
        let (old, group) = (std::mem::replace(&mut tail.active, next), tail.waiting.take());
        drop(tail);
        let Some(old) = old else { return Ok(()) };
        self.counters.syncs.fetch_add(1, Relaxed);
        let outcome = old.file.sync().map_err(Error::io("sync", &old.path));
        match &outcome {
            Ok(()) => folder.seal(old.header.number, old.len),
            Err(error) => {
                abandon(folder, &old);
                self.note_failure(error);
            }
        }
        settle(group, &outcome);
        outcome
    }

    fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.failing.store(false, Relaxed),
            Err(error) => self.note_failure(error),
        }
        outcome
    }

    /// Logs only the first of a run of failures: the log's own disk may be the one that is full.
    fn note_failure(&self, error: &Error) {
        self.counters.failures.fetch_add(1, Relaxed);
        if !self.failing.swap(true, Relaxed) {
            tracing::error!("the write-ahead log is refusing writes: {error}");
        }
    }
}

/// Ends a segment at its last good fsync, before its waiters hear that nothing was stored.
///
/// Either the cut or the manifest keeps the failed frames from being replayed, so both are tried.
fn abandon(folder: &mut Folder, segment: &Active) {
    let cut = segment.file.set_len(segment.synced);
    folder.seal(segment.header.number, segment.synced);
    if let (Err(_), Err(error)) = (cut, folder.save()) {
        tracing::error!("rows that were refused may be replayed after a restart: {error}");
    }
}

fn settle(group: Option<Group>, outcome: &Result<()>) {
    if let Some(group) = group {
        group.set(outcome.clone()).expect("a group leaves the tail once, so it is settled once");
    }
}
