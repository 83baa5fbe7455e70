//! The write-ahead log's stored forms. `docs/wal-format.md` draws them byte by byte.
//!
//! A log is a [`Manifest`] and the segments it lists. A segment is a [`SegmentHeader`] and then
//! frames. A frame holds one request's rows, or none if it only marks how far the segment was synced.
//!
//! Every frame says how much of its segment was synced when it was written. That is how a torn tail,
//! which may be cut, is told from damage to acknowledged rows, which may not.

mod envelope;
mod frame;
mod manifest;
mod rows;
mod segment;
#[cfg(test)]
mod tests;

pub use frame::{FRAME_HEADER_LEN, Frame, Part, Payload};
pub use manifest::{Manifest, SegmentEntry};
pub use rows::decode_rows;
pub use segment::{SEGMENT_HEADER_LEN, Segment, SegmentHeader, Survey};

use crate::wire::{Damage, Input};

#[cfg(target_endian = "big")]
compile_error!("the log stores Arrow buffers as they are in memory, and its format is little-endian");

/// The format that this release writes.
pub const VERSION: u32 = 1;

/// Why a log file cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// Bytes break the format.
    #[error("{damage} at offset {offset}")]
    Damaged {
        /// Where the damaged header or frame starts.
        offset: u64,
        /// The check that failed.
        damage: Damage,
    },
    /// The file is intact, and of another format.
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
}

impl ReadError {
    fn at(offset: usize) -> impl Fn(Damage) -> ReadError {
        move |damage| ReadError::Damaged { offset: offset as u64, damage }
    }
}

/// Why rows cannot be put into a frame, or taken from one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowsError {
    /// The log has no form for this column.
    #[error("column `{0}` needs a field id and a text, bytes, long, double, bool or datetime type")]
    Unsupported(String),
    /// The frame's length would not fit its header.
    #[error("one request's rows are over 4 GiB; send them in smaller requests")]
    TooLarge,
    /// The table's schema has no place for a stored column.
    #[error("the table has no field {0} of the type that its rows were logged with")]
    UnknownField(i32),
    /// The stored columns break the format.
    #[error(transparent)]
    Damaged(#[from] Damage),
}

fn read_u32(input: &mut Input) -> Result<u32, Damage> {
    input.array().map(u32::from_le_bytes)
}

fn read_u64(input: &mut Input) -> Result<u64, Damage> {
    input.array().map(u64::from_le_bytes)
}
