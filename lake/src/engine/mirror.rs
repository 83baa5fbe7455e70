//! Copying the WAL's sealed segments off its volume, for as long as they have uncommitted rows.
//!
//! Segments are uploaded in order, and one is deleted only once it is committed. So the mirror has no gap that a
//! commit from it could step over.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use needle::store::Location;
use needle::{Error, Result};
use uuid::Uuid;
use wal::SealedSegment;

use super::error::wal_failed;
use super::{Drain, Shared};

const TICK: Duration = Duration::from_millis(100);
/// Rows are sealed for the mirror at least this often, however rare commits are.
const LONGEST_UNSEALED: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A segment in a mirror. They sort in the order in which they were written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mirrored {
    pub epoch: u64,
    pub number: u64,
    pub len: u64,
}

impl Mirrored {
    fn of(segment: &SealedSegment) -> Self {
        Mirrored { epoch: segment.header.epoch, number: segment.header.number, len: segment.len }
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.strip_suffix(".wal")?.splitn(3, '-').map(|number| number.parse().ok());
        Some(Mirrored { epoch: numbers.next()??, number: numbers.next()??, len: numbers.next()?? })
    }

    pub fn location(&self, folder: &Location) -> Result<Location> {
        folder.join(&format!("{}-{:012}-{}.wal", self.epoch, self.number, self.len))
    }
}

/// Where the segments of `wal` are in `mirror`.
pub(super) fn folder(mirror: &Location, wal: Uuid) -> Result<Location> {
    mirror.join(&wal.to_string())
}

pub(super) fn list(folder: &Location) -> Result<BTreeSet<Mirrored>> {
    Ok(folder.list()?.iter().filter_map(|(name, _)| Mirrored::parse(name)).collect())
}

/// The same for the WAL's own process. It deletes what a crash has left of a copy into a folder, since that has rows.
fn list_and_tidy(folder: &Location) -> Result<BTreeSet<Mirrored>> {
    let names: Vec<_> = folder.list()?.into_iter().map(|(name, _)| name).collect();
    names.iter().filter(|name| name.starts_with(".tmp")).try_for_each(|name| folder.join(name)?.delete())?;
    Ok(names.iter().filter_map(|name| Mirrored::parse(name)).collect())
}

impl Shared {
    /// The work of the thread that seals and uploads.
    pub(super) fn mirror_until_stopped(&self) {
        let every = self.options.commit_every.unwrap_or_default().min(LONGEST_UNSEALED);
        let (mut looked, mut oldest, mut failing) = (Instant::now(), None, false);
        let mut sealed_at_bytes = self.wal.stats().bytes_written;
        while self.schedule.sleep(if failing { RETRY_AFTER } else { TICK.min(every) }) {
            let (claimed, written) = (self.options.drain == Drain::Claim, self.wal.stats().bytes_written);
            // Only a commit of sealed rows frees the buffer, so it must not fill with unsealed ones.
            let mut seal = claimed && written - sealed_at_bytes > self.options.wal.buffer_bytes / 8;
            if looked.elapsed() >= every {
                // Rows that this process commits in good time need no copy.
                let now_oldest = self.open_tables().iter().filter_map(|table| table.state.lock().buffer.oldest()).min();
                seal |= now_oldest.is_some() && (claimed || now_oldest == oldest);
                (looked, oldest) = (Instant::now(), now_oldest);
            }
            if seal {
                sealed_at_bytes = written;
            }
            let outcome = self.mirror_log(seal);
            if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
                tracing::warn!("cannot mirror the write-ahead log; will try again: {error}");
            }
            failing = outcome.is_err();
        }
    }

    /// Makes the mirror hold the sealed segments that have uncommitted rows, and no others.
    pub(super) fn mirror_log(&self, seal: bool) -> Result<()> {
        let Some(mirror) = self.options.mirror.as_ref().filter(|_| !self.standing.is_retired()) else { return Ok(()) };
        let (folder, mut known) = (folder(mirror, self.wal.id())?, self.mirrored.lock());
        // A full disk may refuse the next segment, and those before are still worth copying.
        let sealed = if seal { self.wal.seal().map_err(wal_failed) } else { Ok(()) };
        // After a failure the mirror is listed again, since a request that got no answer may have been applied.
        let mut uploaded = known.take().map_or_else(|| list_and_tidy(&folder), Ok)?;
        let needed = self.wal.sealed();
        for segment in &needed {
            if !uploaded.contains(&Mirrored::of(segment)) {
                if !upload(segment, &folder)? {
                    break;
                }
                uploaded.insert(Mirrored::of(segment));
            }
        }
        let needed: BTreeSet<_> = needed.iter().map(Mirrored::of).collect();
        let committed: Vec<_> = uploaded.extract_if(.., |segment| !needed.contains(segment)).collect();
        if !committed.is_empty() {
            self.trim_log();
        }
        committed.iter().try_for_each(|segment| segment.location(&folder)?.delete())?;
        *known = Some(uploaded);
        sealed
    }
}

/// Gives false if its file is not there: it has just been committed, or it is damaged and only this process can.
fn upload(segment: &SealedSegment, folder: &Location) -> Result<bool> {
    let source = match File::open(&segment.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        source => source.map_err(|error| Error::io(segment.path.display(), error))?,
    };
    let location = Mirrored::of(segment).location(folder)?;
    let mut copy = location.temp_file()?;
    io::copy(&mut source.take(segment.len), copy.as_file_mut()).map_err(|error| Error::io(&location, error))?;
    location.put_file(copy).map(|()| true)
}
