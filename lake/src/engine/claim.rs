//! Committing other processes' mirrored segments.
//!
//! A table's position in each WAL says which rows it has, whoever committed them. That alone makes each row land once,
//! even if the WAL's own process commits too. The lease keeps two claimants from doing the same work.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use formats::wal::{SEGMENT_HEADER_LEN, Segment, SegmentHeader, decode_rows};
use needle::store::Location;
use needle::{Error, Result};
use uuid::Uuid;
use wal::Position;

use super::catalog::{Statement, parse_uuid};
use super::drain::Stretch;
use super::mirror::{self, Mirrored};
use super::{Drain, Shared, millis};

/// Segments are committed together up to about this many bytes.
const BYTES_AT_ONCE: u64 = 64 << 20;

/// Each table's frames, in order.
type Frames = HashMap<Uuid, Vec<(Position, Bytes)>>;

pub(super) fn lease_name(wal: Uuid) -> String {
    format!("wal/{wal}")
}

impl Shared {
    /// The work of the thread that claims segments.
    pub(super) fn claim_until_stopped(&self, every: Duration) {
        while self.schedule.sleep(every) {
            self.claim().unwrap_or_else(|error| tracing::warn!("cannot commit mirrored segments: {error}"));
        }
    }

    /// Commits the segments of the WALs that leave that to others, or have not been heard from for a lease.
    pub(super) fn claim(&self) -> Result<()> {
        const CLAIMABLE: &str = "SELECT wal_id, mirror FROM needle_wals WHERE mirror IS NOT NULL \
                                 AND retired_ms IS NULL AND (drain = $1 OR seen_ms <= $now - $2)";
        let silence = if self.options.drain == Drain::Claim { 0 } else { millis(self.options.lease) };
        let wals: Vec<(String, String)> =
            self.catalog.select(Statement::new(CLAIMABLE).bind(Drain::Claim.name()).bind(silence))?;
        let claim = |(wal, mirror): &(String, String)| {
            let Some(backlog) = self.backlog(parse_uuid(wal)?, mirror)? else { return Ok(()) };
            let Some(lease) = self.lease(&lease_name(backlog.wal))? else { return Ok(()) };
            self.commit_backlog(&backlog, Some(lease.fence()))
        };
        // One at a time, which bounds the memory. One that fails does not stop the others.
        wals.iter().map(claim).fold(Ok(()), Result::and)
    }

    pub(super) fn backlog(&self, wal: Uuid, mirror: &str) -> Result<Option<Backlog>> {
        let folder = mirror::folder(&self.root.stores().locate_literal(mirror)?, wal)?;
        Ok(mirror::list(&folder)?.pop_last().map(|last| Backlog { wal, folder, last }))
    }

    /// Commits a backlog's segments in order, and deletes them.
    pub(super) fn commit_backlog(&self, backlog: &Backlog, lease: Option<Statement>) -> Result<()> {
        const LISTED: &str = "UPDATE needle_wals SET drain = drain WHERE wal_id = $1 AND retired_ms IS NULL";
        let Backlog { wal, folder, last } = backlog;
        let fences: Vec<_> = lease.into_iter().chain([Statement::new(LISTED).bind(*wal).required()]).collect();
        // A listing may miss a segment that is uploaded meanwhile and show the next. One begun after `last` was seen
        // has all before it.
        let mut segments = mirror::list(folder)?.into_iter().take_while(|segment| segment <= last).peekable();
        while segments.peek().is_some() && self.schedule.sleep(Duration::ZERO) {
            let (mut frames, mut files, mut bytes) = (Frames::new(), Vec::new(), 0);
            while let Some(segment) = segments.next_if(|_| bytes < BYTES_AT_ONCE) {
                let file = segment.location(folder)?;
                // One that is gone has been committed.
                if let Some((content, _)) = file.read_all()? {
                    read(*wal, segment, &content, &mut frames).map_err(|why| damaged(&file, why))?;
                }
                files.push(file);
                bytes += segment.len;
            }
            let commit = |(table, frames): &(Uuid, Vec<_>)| self.commit_frames(*wal, *table, frames, &fences);
            self.for_each(frames.into_iter().collect(), commit)?;
            files.iter().try_for_each(Location::delete)?;
        }
        Ok(())
    }

    /// Frames name their table by UUID, so those of a dropped one reach no other.
    fn commit_frames(&self, wal: Uuid, table: Uuid, frames: &[(Position, Bytes)], fences: &[Statement]) -> Result<()> {
        let Some(table) = self.table_by_uuid(table)? else { return Ok(()) };
        loop {
            self.refresh(&table)?;
            let base = table.committed();
            let frames = &frames[frames.partition_point(|(position, _)| Some(*position) <= base.positions.last(wal))..];
            let Some(&(end, _)) = frames.last().filter(|_| !table.is_dropped()) else { return Ok(()) };
            let batches: Result<Vec<_>, _> =
                frames.iter().map(|(_, rows)| decode_rows(rows, base.shape.schema())).collect();
            let batches = batches.map_err(|error| Error::unreadable(format!("the mirror of the log {wal}"), error))?;
            let stretch = Stretch { wal, end, oldest_epoch: frames[0].0.epoch, fences: fences.into() };
            match self.append_rows(&table, &base, &batches.iter().collect::<Vec<_>>(), Some(stretch)) {
                Ok(false) => {}
                Err(_) if table.is_dropped() => return Ok(()),
                outcome => return outcome.map(drop),
            }
        }
    }
}

/// One WAL's mirrored segments, up to one that a listing has shown.
pub(super) struct Backlog {
    wal: Uuid,
    folder: Location,
    last: Mirrored,
}

fn read(wal: Uuid, name: Mirrored, bytes: &Bytes, frames: &mut Frames) -> Result<(), Box<dyn std::error::Error>> {
    let header = SegmentHeader::decode(bytes)?;
    if (header.wal, header.epoch, header.number, bytes.len() as u64) != (wal, name.epoch, name.number, name.len) {
        return Err("it is not the whole segment that its name says".into());
    }
    let (segment, mut offset) = (Segment { header: &header, bytes }, SEGMENT_HEADER_LEN);
    while offset < bytes.len() {
        let frame = segment.frame(offset)?;
        for part in &frame.parts {
            let position = Position { epoch: header.epoch, seq: frame.seq };
            frames.entry(part.table).or_default().push((position, bytes.slice_ref(part.rows)));
        }
        offset = frame.end;
    }
    Ok(())
}

fn damaged(file: &Location, why: Box<dyn std::error::Error>) -> Error {
    let remedy =
        "restart its ingester, which then commits its own copy; if that is lost, delete it to give up its rows";
    Error::unreadable(file, format!("{why}; {remedy}"))
}
