//! Reads back what earlier openings of the log wrote, one segment in memory at a time.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use formats::wal::{ReadError, SEGMENT_HEADER_LEN, Segment, SegmentHeader, decode_rows};
use uuid::Uuid;

use crate::disk::Disk;
use crate::hold::{Budget, Pin, Pins};
use crate::{Error, Hold, Position, Result};

/// A segment that is yet to be replayed.
pub(crate) struct Sealed {
    pub header: SegmentHeader,
    pub path: PathBuf,
    pub len: u64,
    /// The operator has renamed it, to give up the frames that are damaged.
    pub salvage: bool,
    pub pins: Pins,
    /// Keeps the segment until each of its records has a pin of its own.
    pub unread: Pin,
}

/// Every table's rows in every frame, in order of position. It ends at the first error.
///
/// Segments that it has not reached are kept for the next opening.
pub struct Replay {
    disk: Arc<dyn Disk>,
    budget: Arc<Budget>,
    segments: VecDeque<Sealed>,
    records: VecDeque<Record>,
}

impl Replay {
    pub(crate) fn new(disk: Arc<dyn Disk>, budget: Arc<Budget>, segments: Vec<Sealed>) -> Replay {
        Replay { disk, budget, segments: segments.into(), records: VecDeque::new() }
    }

    /// Checks a whole segment before any of its records is given out.
    fn read(&self, sealed: Sealed) -> Result<VecDeque<Record>> {
        let path: Arc<Path> = sealed.path.into();
        let mut bytes = Bytes::from(self.disk.read(&path).map_err(Error::io("read", &path))?);
        bytes.truncate(sealed.len as usize);
        let segment = Segment { header: &sealed.header, bytes: &bytes };
        let end = if sealed.salvage { bytes.len() } else { sealed.len as usize };
        let tolerate = |error: ReadError| {
            if !sealed.salvage {
                return Err(Error::unreadable(&path)(error));
            }
            tracing::warn!("giving up part of {}: {error}", path.display());
            Ok(())
        };
        if sealed.len > 0 {
            segment.check_header().or_else(tolerate)?;
        }

        let mut records = VecDeque::new();
        let mut offset = SEGMENT_HEADER_LEN;
        while offset < end {
            let frame = match segment.frame(offset) {
                Ok(frame) => frame,
                Err(error) => {
                    tolerate(error)?;
                    offset = segment.next_frame_after(offset).unwrap_or(end);
                    continue;
                }
            };
            records.extend(frame.parts.iter().map(|part| Record {
                table: part.table,
                position: Position { epoch: sealed.header.epoch, seq: frame.seq },
                rows: bytes.slice_ref(part.rows),
                path: path.clone(),
                offset: offset as u64,
                pin: sealed.pins.pin(),
                budget: self.budget.clone(),
            }));
            offset = frame.end;
        }
        sealed.unread.release();
        Ok(records)
    }
}

impl Iterator for Replay {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        while self.records.is_empty() {
            let sealed = self.segments.pop_front()?;
            match self.read(sealed) {
                Ok(records) => self.records = records,
                Err(error) => {
                    self.segments.clear();
                    return Some(Err(error));
                }
            }
        }
        self.records.pop_front().map(Ok)
    }
}

/// One table's rows in one frame. Unless it is skipped or loaded, it stays on disk.
pub struct Record {
    /// The UUID that the table had when the rows were written.
    pub table: Uuid,
    /// The frame's position, which its other records share.
    pub position: Position,
    rows: Bytes,
    path: Arc<Path>,
    offset: u64,
    pin: Pin,
    budget: Arc<Budget>,
}

impl Record {
    /// The rows are committed already, or their table is gone.
    pub fn skip(self) {
        self.pin.release();
    }

    /// The rows, in the table's present schema. They are held even if the buffer is full.
    pub fn load(self, schema: &SchemaRef) -> Result<(RecordBatch, Hold)> {
        let batch = decode_rows(&self.rows, schema).map_err(|error| Error::Damaged {
            path: self.path.to_path_buf(),
            offset: self.offset,
            problem: error.to_string(),
        })?;
        let hold = Hold::new(self.pin, &self.budget, batch.get_array_memory_size());
        Ok((batch, hold))
    }
}
