//! The list of a log's segments. It lets any segment be deleted on purpose, and none by accident.

use uuid::Uuid;

use super::envelope::{unwrap, wrap};
use super::{ReadError, SegmentHeader, read_u64};

const MAGIC: &[u8; 8] = b"NDLWALMF";
const UNSEALED: u64 = u64::MAX;

/// A log's identity and its live segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// Chosen when the log is made.
    pub wal: Uuid,
    /// The latest opening of the log.
    pub epoch: u64,
    /// Segment numbers are never used twice.
    pub next_segment: u64,
    /// Oldest first.
    pub segments: Vec<SegmentEntry>,
}

/// One live segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentEntry {
    /// What its file starts with.
    pub header: SegmentHeader,
    /// Once it takes no more writes: its length, all of it synced. Bytes past that do not count.
    pub sealed_len: Option<u64>,
}

impl Manifest {
    /// The stored form.
    pub fn encode(&self) -> Vec<u8> {
        let segments = self.segments.iter().flat_map(|SegmentEntry { header, sealed_len }| {
            [header.number, header.epoch, header.salt, sealed_len.unwrap_or(UNSEALED)]
        });
        let numbers = [self.epoch, self.next_segment].into_iter().chain(segments);
        let body: Vec<u8> = self.wal.into_bytes().into_iter().chain(numbers.flat_map(u64::to_le_bytes)).collect();
        wrap(MAGIC, &body)
    }

    /// Reads the stored form, which padding may follow.
    pub fn decode(bytes: &[u8]) -> Result<Manifest, ReadError> {
        unwrap(MAGIC, bytes, |body| {
            let wal = Uuid::from_bytes(body.array()?);
            let (epoch, next_segment) = (read_u64(body)?, read_u64(body)?);
            let mut segments = Vec::new();
            while !body.0.is_empty() {
                let (number, epoch, salt, len) = (read_u64(body)?, read_u64(body)?, read_u64(body)?, read_u64(body)?);
                let header = SegmentHeader { wal, number, epoch, salt };
                segments.push(SegmentEntry { header, sealed_len: (len != UNSEALED).then_some(len) });
            }
            Ok(Manifest { wal, epoch, next_segment, segments })
        })
    }
}
