//! Segments, and how to find where one that was being written ends.

use uuid::Uuid;

use super::envelope::{ENVELOPE_LEN, unwrap, wrap};
use super::frame::{Frame, FrameHeader};
use super::{ReadError, read_u64};
use crate::wire::Damage;

/// Where a segment's first frame starts.
pub const SEGMENT_HEADER_LEN: usize = ENVELOPE_LEN + 40;
const MAGIC: &[u8; 8] = b"NDLWALSG";

/// What makes a segment readable apart from its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    /// The log that it belongs to.
    pub wal: Uuid,
    /// Its place in that log.
    pub number: u64,
    /// The opening of the log that wrote it.
    pub epoch: u64,
    /// Random; seeds the checksums of its frames' headers.
    pub salt: u64,
}

impl SegmentHeader {
    /// The first [`SEGMENT_HEADER_LEN`] bytes of the segment.
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.number, self.epoch, self.salt].map(u64::to_le_bytes);
        wrap(MAGIC, &[self.wal.as_bytes(), numbers.as_flattened()].concat())
    }

    /// Reads the start of a segment.
    pub fn decode(bytes: &[u8]) -> Result<SegmentHeader, ReadError> {
        unwrap(MAGIC, bytes, |body| {
            let wal = Uuid::from_bytes(body.array()?);
            Ok(SegmentHeader { wal, number: read_u64(body)?, epoch: read_u64(body)?, salt: read_u64(body)? })
        })
    }
}

/// A segment's bytes, and the header that they should have.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    /// As the manifest records it.
    pub header: &'a SegmentHeader,
    /// From the start of the file.
    pub bytes: &'a [u8],
}

/// What is worth keeping of a segment that was not sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Survey {
    /// The end of the last whole frame. Anything after it is a torn tail.
    pub intact: usize,
    /// How much is known to have reached the disk.
    pub synced: usize,
}

impl<'a> Segment<'a> {
    /// Checks that this is the segment that was expected.
    pub fn check_header(&self) -> Result<(), ReadError> {
        if SegmentHeader::decode(self.bytes)? != *self.header {
            return Err(ReadError::at(0)(Damage("the file is another segment than the manifest names")));
        }
        Ok(())
    }

    /// The frame that starts at `offset`.
    pub fn frame(&self, offset: usize) -> Result<Frame<'a>, ReadError> {
        Frame::read(self.bytes, self.header.salt, offset).map_err(ReadError::at(offset))
    }

    /// The offset of the first intact frame header after `offset`.
    pub fn next_frame_after(&self, offset: usize) -> Option<usize> {
        self.headers_after(offset).next().map(|(offset, _)| offset)
    }

    /// Finds the torn tail. A bad frame that a later one knows to have been synced is an error.
    pub fn survey(&self) -> Result<Survey, ReadError> {
        if self.bytes.len() < SEGMENT_HEADER_LEN && self.header.encode().starts_with(self.bytes) {
            return Ok(Survey { intact: 0, synced: 0 });
        }
        self.check_header()?;
        let (mut intact, mut synced) = (SEGMENT_HEADER_LEN, SEGMENT_HEADER_LEN);
        while intact < self.bytes.len() {
            match self.frame(intact) {
                Ok(frame) => (intact, synced) = (frame.end, intact.min(frame.synced as usize)),
                Err(error) if self.headers_after(intact).any(|(_, later)| later.synced > intact as u64) => {
                    return Err(error);
                }
                Err(_) => break,
            }
        }
        Ok(Survey { intact, synced })
    }

    fn headers_after(&self, offset: usize) -> impl Iterator<Item = (usize, &'a FrameHeader)> {
        let (bytes, salt) = (self.bytes, self.header.salt);
        (offset + 1..bytes.len()).filter_map(move |at| Some((at, FrameHeader::read(bytes, salt, at).ok()?)))
    }
}
