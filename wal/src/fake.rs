//! A disk in memory that fails on request, and that loses unsynced changes when its power is cut.
//!
//! `kill -9` keeps the page cache, so only this can show a missing fsync.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;

use crate::disk::{Disk, DiskFile};

/// Writes reach the disk in pieces of this size, in any order. Small, so that small frames tear.
const SECTOR: usize = 32;

/// A failure to come.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The first call that fails, as [`FakeDisk::calls`] counts them. A write is cut short first.
    pub at: u64,
    /// Whether all later calls fail too.
    pub lasting: bool,
    /// The error.
    pub kind: ErrorKind,
}

/// Clones share one disk.
#[derive(Clone, Default)]
pub struct FakeDisk {
    state: Arc<Mutex<State>>,
    syncs: Arc<Mutex<()>>,
}

#[derive(Clone, Default)]
struct State {
    files: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    /// Each is atomic: names, and the files that they now have.
    unsynced_names: Vec<Vec<(PathBuf, Option<usize>)>>,
    calls: u64,
    fault: Option<Fault>,
    capacity: Option<usize>,
}

#[derive(Clone, Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Change::SetLen(len) => bytes.resize(*len, 0),
            Change::Write(offset, new) => {
                bytes.resize(bytes.len().max(offset + new.len()), 0);
                bytes[*offset..][..new.len()].copy_from_slice(new);
            }
        }
    }
}

impl State {
    fn call(&mut self) -> io::Result<()> {
        self.calls += 1;
        match self.fault {
            Some(Fault { at, lasting, kind }) if self.calls == at || lasting && self.calls > at => Err(kind.into()),
            _ => Ok(()),
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<usize>)>) {
        apply_names(&change, &mut self.names);
        self.unsynced_names.push(change);
    }

    fn change(&mut self, file: usize, change: Change) {
        change.apply(&mut self.files[file].cached);
        self.files[file].unsynced.push(change);
    }

    fn used(&self) -> usize {
        self.names.values().map(|file| self.files[*file].cached.len()).sum()
    }
}

fn apply_names(change: &[(PathBuf, Option<usize>)], names: &mut BTreeMap<PathBuf, usize>) {
    for (path, file) in change {
        match file {
            Some(file) => names.insert(path.clone(), *file),
            None => names.remove(path),
        };
    }
}

impl FakeDisk {
    /// An empty disk that works.
    pub fn new() -> FakeDisk {
        FakeDisk::default()
    }

    /// How many calls have been made.
    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    /// Plans a failure, in place of any other.
    pub fn fail(&self, fault: Fault) {
        self.state.lock().fault = Some(fault);
    }

    /// From now on, files can grow by only this many bytes more than they shrink.
    pub fn leave_room(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.capacity = Some(state.used() + bytes);
    }

    /// Ends failures and the lack of room.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        (state.fault, state.capacity) = (None, None);
    }

    /// Files' fsyncs start, but do not end until the guard is dropped.
    pub fn stall_syncs(&self) -> impl Sized + '_ {
        self.syncs.lock()
    }

    /// A working copy, as the next process finds the disk if this one dies now.
    pub fn after_kill(&self) -> FakeDisk {
        let state = State { calls: 0, fault: None, capacity: None, ..self.state.lock().clone() };
        FakeDisk { state: Arc::new(Mutex::new(state)), syncs: Arc::default() }
    }

    /// A working copy after a power cut. Seed 0 loses every unsynced change, and others a random part.
    pub fn after_power_loss(&self, seed: u64) -> FakeDisk {
        let mut rng = StdRng::seed_from_u64(seed);
        let survival: f64 = [0.0, 0.5, 0.9][seed as usize % 3];
        let disk = self.after_kill();
        let state = &mut *disk.state.lock();
        for change in state.unsynced_names.drain(..).filter(|_| rng.random_bool(survival.min(0.5))) {
            apply_names(&change, &mut state.durable_names);
        }
        state.names = state.durable_names.clone();
        for Content { cached, durable, unsynced } in &mut state.files {
            unsynced.drain(..).filter(|_| rng.random_bool(survival)).for_each(|change| change.apply(durable));
            *cached = durable.clone();
        }
        disk.clone()
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        state.call().map(|()| state)
    }
}

impl Disk for FakeDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        self.call().map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.call()?;
        let names = state.names.keys().filter_map(|path| path.strip_prefix(dir).ok());
        Ok(names.map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let state = self.call()?;
        Ok(state.files[state.find(path)?].cached.clone())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.call()?;
        let file = state.find(path).unwrap_or(state.files.len());
        if file == state.files.len() {
            state.files.push(Content::default());
            state.change_names(vec![(path.to_owned(), Some(file))]);
        }
        Ok(Arc::new(FakeFile { disk: self.clone(), file }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let file = state.find(from)?;
        state.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(file))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        state.find(path)?;
        state.change_names(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }
}

struct FakeFile {
    disk: FakeDisk,
    file: usize,
}

impl DiskFile for FakeFile {
    fn write_at(&self, offset: u64, pieces: &[IoSlice]) -> io::Result<usize> {
        let offset = offset as usize;
        let mut bytes = pieces.iter().map(|piece| &**piece).collect::<Vec<_>>().concat();
        let mut state = self.disk.call()?;
        if state.fault.is_some_and(|fault| fault.at == state.calls + 1) {
            bytes.truncate(bytes.len().div_ceil(2));
        }
        if let Some(capacity) = state.capacity {
            let longest = state.files[self.file].cached.len() + capacity.saturating_sub(state.used());
            bytes.truncate(longest.saturating_sub(offset));
            if bytes.is_empty() {
                return Err(ErrorKind::StorageFull.into());
            }
        }
        for (index, sector) in bytes.chunks(SECTOR).enumerate() {
            state.change(self.file, Change::Write(offset + index * SECTOR, sector.to_vec()));
        }
        Ok(bytes.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.disk.call()?.change(self.file, Change::SetLen(len as usize));
        Ok(())
    }

    /// Covers only the writes made before it started. As on Linux, a failure drops them for good,
    /// though they can still be read, and the next call succeeds.
    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state.lock();
        let (outcome, covered) = (state.call(), state.files[self.file].unsynced.len());
        MutexGuard::unlocked(&mut state, || drop(self.disk.syncs.lock()));
        let Content { durable, unsynced, .. } = &mut state.files[self.file];
        unsynced.drain(..covered).filter(|_| outcome.is_ok()).for_each(|change| change.apply(durable));
        outcome
    }

    fn try_lock(&self) -> io::Result<()> {
        self.disk.call().map(drop)
    }
}
