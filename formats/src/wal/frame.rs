//! Frames: a fixed header, then one part for each table that the request wrote to.
//!
//! The header's checksum is seeded with the segment's salt and the frame's offset. So neither stale
//! blocks of another file nor a row that quotes a frame can pass for one.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use twox_hash::XxHash3_64;
use uuid::Uuid;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::rows::encode_rows;
use super::{RowsError, read_u32};
use crate::wire::{Checksummer, Damage, Input, checksum};

/// The bytes before a frame's payload.
pub const FRAME_HEADER_LEN: usize = size_of::<FrameHeader>();
const MAGIC: [u8; 4] = *b"NFRM";
const PART_HEADER_LEN: usize = 20;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct FrameHeader {
    magic: [u8; 4],
    payload_len: U32,
    seq: U64,
    pub synced: U64,
    payload_checksum: U64,
    checksum: U64,
}

impl FrameHeader {
    fn expected_checksum(&self, salt: u64, offset: u64) -> u64 {
        XxHash3_64::oneshot_with_seed(salt ^ offset, &self.as_bytes()[..FRAME_HEADER_LEN - 8])
    }

    pub fn read(segment: &[u8], salt: u64, offset: usize) -> Result<&FrameHeader, Damage> {
        let (header, _) = FrameHeader::ref_from_prefix(segment.get(offset..).unwrap_or_default())
            .map_err(|_| Damage("a frame's header is cut short"))?;
        if header.magic != MAGIC || header.checksum != header.expected_checksum(salt, offset as u64) {
            return Err(Damage("a frame's header fails its checksum"));
        }
        Ok(header)
    }
}

/// A frame's content, ready to be written anywhere. It shares the batches' buffers.
pub struct Payload {
    pieces: Vec<Buffer>,
    len: u32,
    checksum: u64,
}

impl Payload {
    /// Rows for each of these tables. With none, the frame is only a sync mark.
    pub fn new(parts: &[(Uuid, &RecordBatch)]) -> Result<Payload, RowsError> {
        let mut pieces = Vec::new();
        for (table, batch) in parts {
            let mut head = vec![0; PART_HEADER_LEN];
            let buffers = encode_rows(batch, &mut head)?;
            let len = total_len(head.len() - PART_HEADER_LEN, &buffers)?;
            head[..16].copy_from_slice(table.as_bytes());
            head[16..PART_HEADER_LEN].copy_from_slice(&len.to_le_bytes());
            pieces.push(Buffer::from_vec(head));
            pieces.extend(buffers);
        }
        let mut checksummer = Checksummer::default();
        pieces.iter().for_each(|piece| checksummer.add(piece));
        Ok(Payload { len: total_len(0, &pieces)?, checksum: checksummer.finish(), pieces })
    }

    /// The payload of a sync mark.
    pub fn empty() -> Payload {
        Payload { pieces: Vec::new(), len: 0, checksum: checksum(&[]) }
    }

    /// The header for a frame at `offset` of a segment whose first `synced` bytes are durable.
    pub fn header(&self, salt: u64, offset: u64, seq: u64, synced: u64) -> [u8; FRAME_HEADER_LEN] {
        let mut header = FrameHeader {
            magic: MAGIC,
            payload_len: self.len.into(),
            seq: seq.into(),
            synced: synced.into(),
            payload_checksum: self.checksum.into(),
            checksum: 0.into(),
        };
        header.checksum = header.expected_checksum(salt, offset).into();
        zerocopy::transmute!(header)
    }

    /// What follows the header, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(Buffer::as_slice)
    }

    /// The length of the frame, header included.
    pub fn frame_len(&self) -> u64 {
        FRAME_HEADER_LEN as u64 + u64::from(self.len)
    }
}

fn total_len(head: usize, buffers: &[Buffer]) -> Result<u32, RowsError> {
    u32::try_from(head + buffers.iter().map(Buffer::len).sum::<usize>()).map_err(|_| RowsError::TooLarge)
}

/// A frame that passed its checksums.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Its number within the epoch; 0 for a sync mark.
    pub seq: u64,
    /// How much of the segment was durable when it was written.
    pub synced: u64,
    /// Its rows, by table.
    pub parts: Vec<Part<'a>>,
    /// Where the next frame starts.
    pub end: usize,
}

/// One table's rows in a frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Part<'a> {
    /// The table's UUID, which a table made again under the same name does not share.
    pub table: Uuid,
    /// Input for [`decode_rows`](super::decode_rows).
    pub rows: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn read(segment: &'a [u8], salt: u64, offset: usize) -> Result<Frame<'a>, Damage> {
        let header = FrameHeader::read(segment, salt, offset)?;
        let start = offset + FRAME_HEADER_LEN;
        let payload = segment[start..].get(..header.payload_len.get() as usize);
        let payload = payload.ok_or(Damage("a frame is cut short"))?;
        if header.payload_checksum != checksum(payload) {
            return Err(Damage("a frame's rows fail their checksum"));
        }
        let mut input = Input(payload);
        let mut parts = Vec::new();
        while !input.0.is_empty() {
            let table = Uuid::from_bytes(input.array()?);
            let len = read_u32(&mut input)?;
            parts.push(Part { table, rows: input.take(len as usize)? });
        }
        Ok(Frame { seq: header.seq.get(), synced: header.synced.get(), parts, end: start + payload.len() })
    }
}
