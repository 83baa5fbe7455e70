//! The log as its users see it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use arrow::array::RecordBatch;
use formats::wal::{Payload, SegmentHeader};
use uuid::Uuid;

use crate::active::Active;
use crate::disk::{Disk, LocalDisk};
use crate::folder::{self, Folder};
use crate::hold::Budget;
use crate::receipt::Bell;
use crate::writer::Writer;
use crate::{Error, Hold, Receipt, Replay, Result};

/// How a log is run. None of it is stored.
#[derive(Clone)]
pub struct Options {
    /// Appends are refused while [`Hold`]s add up to this much memory.
    pub buffer_bytes: u64,
    /// A segment is sealed once it is this long. Replay reads one segment at a time into memory.
    pub segment_bytes: u64,
    /// How many zeros are written ahead of small frames, so that their fsyncs do not grow the file.
    pub runway_bytes: u64,
    /// Where the files are.
    pub disk: Arc<dyn Disk>,
}

impl Default for Options {
    fn default() -> Options {
        Options { buffer_bytes: 256 << 20, segment_bytes: 64 << 20, runway_bytes: 128 << 10, disk: Arc::new(LocalDisk) }
    }
}

/// What a log has done since it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// Frames of rows.
    pub appends: u64,
    /// Their bytes.
    pub bytes_written: u64,
    /// The fsyncs that covered them.
    pub syncs: u64,
    /// Writes and fsyncs that failed.
    pub failures: u64,
}

/// A segment that takes no more frames, and has rows that are not released.
pub struct SealedSegment {
    /// Which one it is.
    pub header: SegmentHeader,
    /// Its file, unless it has been trimmed since, or is being salvaged.
    pub path: PathBuf,
    /// How much of the file counts.
    pub len: u64,
}

/// An open log. Dropping it syncs and seals what was written.
pub struct Wal {
    id: Uuid,
    disk: Arc<dyn Disk>,
    writer: Arc<Writer>,
    closing: Arc<AtomicBool>,
    syncer: Option<JoinHandle<()>>,
}

impl Wal {
    /// Opens or makes the log in `dir`, cuts a torn tail, and starts an epoch.
    ///
    /// An existing log opens on a full disk too, so that its rows can be read and committed.
    pub fn open(dir: &Path, options: Options) -> Result<(Wal, Replay)> {
        let disk = options.disk.clone();
        let (folder, sealed) = Folder::open(disk.clone(), dir)?;
        let (id, budget) = (folder.manifest.wal, Budget::new(options.buffer_bytes));
        let replay = Replay::new(disk.clone(), budget.clone(), sealed);

        let (bell, rings) = mpsc::sync_channel(1);
        let writer = Arc::new(Writer::new(folder, budget, Bell(bell), &options));
        // A failure is logged, and each append tries again.
        let _ = writer.start();
        let closing = Arc::new(AtomicBool::new(false));
        let syncer = thread::Builder::new().name("wal-sync".into()).spawn({
            let (writer, closing) = (writer.clone(), closing.clone());
            move || rings.iter().take_while(|()| !closing.load(Acquire)).for_each(|()| writer.sync_and_roll())
        });
        let syncer = syncer.map_err(Error::io("start a thread for", dir))?;
        Ok((Wal { id, disk, writer, closing, syncer: Some(syncer) }, replay))
    }

    /// Tells this log's positions from those of other logs that feed the same tables.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// No frame of a lower epoch will be replayed again.
    pub fn oldest_epoch(&self) -> u64 {
        let manifest = &self.writer.folder.lock().manifest;
        manifest.segments.first().map_or(manifest.epoch, |entry| entry.header.epoch)
    }

    /// Writes one request's rows, for any number of tables, whole or not at all. Does not sync.
    ///
    /// Gives a hold for each part, in order.
    pub fn append(&self, parts: &[(Uuid, &RecordBatch)]) -> Result<(Receipt, Vec<Hold>)> {
        self.write(parts, true)
    }

    /// The same even if the buffer is full, for a request that found room and can no longer be refused.
    pub fn append_admitted(&self, parts: &[(Uuid, &RecordBatch)]) -> Result<(Receipt, Vec<Hold>)> {
        self.write(parts, false)
    }

    fn write(&self, parts: &[(Uuid, &RecordBatch)], needs_room: bool) -> Result<(Receipt, Vec<Hold>)> {
        let sizes: Vec<_> = parts.iter().map(|(_, batch)| batch.get_array_memory_size()).collect();
        self.writer.append(&Payload::new(parts)?, &sizes, needs_room)
    }

    /// Blocks until no earlier append is [`Pending`](crate::Fate::Pending). Fails if its own fsync does.
    pub fn sync(&self) -> Result<()> {
        self.writer.sync(&mut self.writer.folder.lock())
    }

    /// Seals the segment that takes writes, if it has any. Blocks.
    pub fn seal(&self) -> Result<()> {
        self.writer.roll(&mut self.writer.folder.lock(), Active::has_frames)
    }

    /// The sealed segments that are still needed, oldest first. Each frame in them is synced.
    pub fn sealed(&self) -> Vec<SealedSegment> {
        self.writer.folder.lock().sealed_and_pinned()
    }

    /// Deletes every segment whose holds are all released. Blocks.
    pub fn trim(&self) -> Result<()> {
        let mut folder = self.writer.folder.lock();
        let sealed = self.writer.seal_if_free(&mut folder);
        let free = folder.unlist_free()?;
        // Deleting a large file is slow, and acknowledgements wait for this lock.
        drop(folder);
        free.iter().map(|path| folder::remove(&*self.disk, path)).fold(sealed, Result::and)
    }

    /// The memory of all rows that have a [`Hold`].
    pub fn held_bytes(&self) -> u64 {
        self.writer.budget.held()
    }

    /// Whether an append would fail with [`Error::Full`].
    pub fn is_full(&self) -> bool {
        self.writer.budget.check_room().is_err()
    }

    /// Whether the disk takes writes. Free, unless the last one failed: then it blocks to try again.
    pub fn check(&self) -> Result<()> {
        self.writer.check()
    }

    /// Counters for metrics.
    pub fn stats(&self) -> Stats {
        let counters = &self.writer.counters;
        Stats {
            appends: counters.appends.load(Relaxed),
            bytes_written: counters.bytes_written.load(Relaxed),
            syncs: counters.syncs.load(Relaxed),
            failures: counters.failures.load(Relaxed),
        }
    }
}

impl Drop for Wal {
    fn drop(&mut self) {
        self.closing.store(true, Release);
        self.writer.bell.ring();
        let _ = self.syncer.take().map(JoinHandle::join);
        let mut folder = self.writer.folder.lock();
        if let Err(error) = self.writer.replace_active(&mut folder, None).and_then(|()| folder.save()) {
            tracing::warn!("the write-ahead log was not sealed: {error}");
        }
    }
}
