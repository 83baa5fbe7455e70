//! The log's folder: its lock, its manifest, and the making and deleting of segments.
//!
//! The manifest on disk never lists a segment that is not durably there. So a segment is synced
//! before it is listed, and unlisted before it is deleted. Any other segment file is a leftover.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use formats::wal::{Manifest, Segment, SegmentEntry, SegmentHeader, Survey};

use crate::active::Active;
use crate::disk::{Disk, DiskFile, write_all_at, write_durably};
use crate::hold::Pins;
use crate::replay::Sealed;
use crate::{Error, Result, SealedSegment};

pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const SALVAGE: &str = "salvage";
const NEXT_MANIFEST: &str = "manifest.next";
const BLOCK: usize = 4096;
/// The sealed length of a salvaged segment whose true end was never recorded.
const WHOLE_FILE: u64 = i64::MAX as u64;

pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// May be ahead of the one on disk.
    pub manifest: Manifest,
    pins: HashMap<u64, Pins>,
    /// A new segment that the manifest on disk may or may not list, because saving it failed.
    unannounced: Option<Active>,
    _lock: Arc<dyn DiskFile>,
}

impl Folder {
    /// Locks the folder, starts an epoch, and seals every segment. Gives them for replay, pinned.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<(Folder, Vec<Sealed>)> {
        disk.create_dir(dir).map_err(Error::io("create", dir))?;
        let lock = lock(&*disk, dir)?;
        // A killed process may have left a manifest that a power cut would still undo.
        disk.sync_dir(dir).map_err(Error::io("sync", dir))?;
        let names = disk.list(dir).map_err(Error::io("list", dir))?;
        let stored = read_manifest(&*disk, dir, &names)?;
        let is_new = stored.is_none();
        let mut manifest = stored.unwrap_or_else(new_manifest);
        // By the clock, so that a folder restored from a backup does not repeat an epoch.
        let now = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        manifest.epoch = now.max(manifest.epoch + 1);

        let mut folder =
            Folder { disk, dir: dir.to_owned(), manifest, pins: HashMap::new(), unannounced: None, _lock: lock };
        if is_new {
            folder.save()?;
        }
        let entries = folder.manifest.segments.clone();
        let sealed = entries.iter().map(|entry| folder.recover(entry, &names)).collect::<Result<_>>()?;
        let leftovers = names.iter().filter_map(|name| segment_number(name));
        for number in leftovers.filter(|number| !folder.pins.contains_key(number)) {
            remove(&*folder.disk, &folder.segment_path(number))?;
        }
        Ok((folder, sealed))
    }

    fn recover(&mut self, entry: &SegmentEntry, names: &[String]) -> Result<Sealed> {
        let header = entry.header;
        let exists = |path: &Path| names.iter().any(|name| path.ends_with(name));
        let path = self.segment_path(header.number);
        let salvage = !exists(&path);
        let (path, len) = match (entry.sealed_len, path.with_extension(SALVAGE)) {
            (len, renamed) if salvage && exists(&renamed) => (renamed, len.unwrap_or(WHOLE_FILE)),
            _ if salvage => return Err(Error::Missing { path }),
            (Some(len), _) => (path, len),
            (None, _) => {
                let len = self.cut_torn_tail(&path, &header)?;
                (path, len)
            }
        };
        self.seal(header.number, len);
        let pins = self.pins.entry(header.number).or_default().clone();
        Ok(Sealed { header, path, len, salvage, unread: pins.pin(), pins })
    }

    /// Gives the length that is left, all of it synced.
    fn cut_torn_tail(&self, path: &Path, header: &SegmentHeader) -> Result<u64> {
        let bytes = self.disk.read(path).map_err(Error::io("read", path))?;
        let Survey { intact, synced } = Segment { header, bytes: &bytes }.survey().map_err(Error::unreadable(path))?;
        let file = self.disk.open(path).map_err(Error::io("open", path))?;
        if intact < bytes.len() {
            let (name, cut) = (path.display(), bytes.len() - intact);
            if bytes[intact..].iter().all(|byte| *byte == 0) {
                tracing::info!("cutting {cut} unused bytes from {name} at offset {intact}");
            } else {
                tracing::warn!("cutting a torn tail of {cut} bytes from {name} at offset {intact}");
            }
            file.set_len(intact as u64).map_err(Error::io("cut", path))?;
        }
        // Written again, since a failed fsync leaves pages that can be read but will never be flushed.
        write_durably(&*file, synced as u64, &bytes[synced..intact]).map_err(Error::io("sync", path))?;
        Ok(intact as u64)
    }

    /// A new segment, durably listed.
    pub fn start_segment(&mut self) -> Result<Active> {
        let active = self.unannounced.take().map_or_else(|| self.create_segment(), Ok)?;
        if let Err(error) = self.save() {
            self.unannounced = Some(active);
            return Err(error);
        }
        Ok(active)
    }

    fn create_segment(&mut self) -> Result<Active> {
        let Manifest { wal, epoch, next_segment: number, .. } = self.manifest;
        let header = SegmentHeader { wal, number, epoch, salt: rand::random() };
        let active = Active::create(&*self.disk, self.segment_path(number), header)?;
        self.sync()?;
        self.manifest.next_segment += 1;
        self.manifest.segments.push(SegmentEntry { header, sealed_len: None });
        self.pins.insert(number, active.pins.clone());
        Ok(active)
    }

    /// Notes a segment's final length, which must be synced, for the next save.
    pub fn seal(&mut self, number: u64, len: u64) {
        let entries = self.manifest.segments.iter_mut();
        entries.filter(|entry| entry.header.number == number).for_each(|entry| entry.sealed_len = Some(len));
    }

    pub fn sealed_and_pinned(&self) -> Vec<SealedSegment> {
        let pinned = self.manifest.segments.iter().filter(|entry| !self.pins[&entry.header.number].is_free());
        let sealed = |&SegmentEntry { header, sealed_len }| {
            Some(SealedSegment { header, path: self.segment_path(header.number), len: sealed_len? })
        };
        pinned.filter_map(sealed).collect()
    }

    /// Durably unlists the sealed segments that nothing pins, and gives their files to be deleted.
    pub fn unlist_free(&mut self) -> Result<Vec<PathBuf>> {
        let is_free = |entry: &SegmentEntry| entry.sealed_len.is_some() && self.pins[&entry.header.number].is_free();
        let (free, segments): (Vec<_>, Vec<_>) = self.manifest.segments.iter().copied().partition(is_free);
        if !free.is_empty() {
            let manifest = Manifest { segments, ..self.manifest };
            self.write_manifest(&manifest)?;
            self.manifest = manifest;
        }
        for entry in &free {
            self.pins.remove(&entry.header.number);
        }
        Ok(free.iter().map(|entry| self.segment_path(entry.header.number)).collect())
    }

    pub fn save(&self) -> Result<()> {
        self.write_manifest(&self.manifest)
    }

    fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let (next, path) = (self.dir.join(NEXT_MANIFEST), self.dir.join(MANIFEST));
        let mut bytes = manifest.encode();
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        self.disk.open(&next).and_then(|file| write_durably(&*file, 0, &bytes)).map_err(Error::io("write", &next))?;
        self.disk.rename(&next, &path).map_err(Error::io("replace", &path))?;
        self.sync()?;
        // Keeps the blocks that the old manifest gave up: a full disk needs a save before it can be freed.
        let _ = self.disk.open(&next).and_then(|file| write_all_at(&*file, 0, &mut [IoSlice::new(&bytes)]));
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:012}.wal"))
    }
}

/// Deletes an unlisted segment. A salvaged one has another name, and is left for the operator.
pub(crate) fn remove(disk: &dyn Disk, path: &Path) -> Result<()> {
    match disk.remove(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", path)(cause)),
        _ => Ok(()),
    }
}

fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(".wal")?.parse().ok()
}

fn lock(disk: &dyn Disk, dir: &Path) -> Result<Arc<dyn DiskFile>> {
    let path = dir.join("lock");
    let file = disk.open(&path).map_err(Error::io("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Err(Error::InUse { dir: dir.to_owned() }),
        Err(cause) => Err(Error::io("lock", &path)(cause)),
    }
}

fn read_manifest(disk: &dyn Disk, dir: &Path, names: &[String]) -> Result<Option<Manifest>> {
    let path = dir.join(MANIFEST);
    if names.iter().any(|name| name == MANIFEST) {
        let bytes = disk.read(&path).map_err(Error::io("read", &path))?;
        Manifest::decode(&bytes).map(Some).map_err(Error::unreadable(&path))
    } else if names.iter().any(|name| segment_number(name).is_some()) {
        Err(Error::Missing { path })
    } else {
        Ok(None)
    }
}

fn new_manifest() -> Manifest {
    let wal = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    Manifest { wal, epoch: 0, next_segment: 1, segments: Vec::new() }
}
