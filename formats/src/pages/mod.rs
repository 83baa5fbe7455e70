//! Maps of Parquet pages, and the reading of single rows through them.
//!
//! A page has two forms: *stored*, as in the file with its header, and *plain*, decompressed. [`ChunkSurvey`] cuts the
//! stored form into checksummed [`Segment`]s and marks where values start in the plain form. [`pick()`] uses both to
//! decompress only the segments that hold some rows, and copies those rows' levels and values into one small PLAIN
//! page, which the `parquet` crate decodes.
//!
//! Pages in other encodings take the whole-page path, which is also the oracle for the rest.

mod gzip;
mod hybrid;
mod inflater;
mod pick;
mod picked;
mod plan;
mod segments;
mod snappy;
mod survey;
#[cfg(test)]
mod tests;
mod values;
mod view;
mod whole;
mod zstd;

use std::ops::Range;

use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::schema::types::ColumnDescriptor;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use pick::{Chunk, pick};
pub use plan::{PlannedRange, plan};
pub use segments::{Segment, SegmentRun};
pub use survey::{ChunkSurvey, claimed_plain_len};
pub use view::PageAccess;
pub use whole::PageQueue;

use self::hybrid::{Hybrid, bit_width};
use crate::wire::{Damage, Span, records};

/// How many plain bytes lie between seek points, and between value marks.
const STRIDE: usize = 4096;

/// A page that is not valid Parquet.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    /// Found by Needle's own reading.
    #[error("corrupt page: {0}")]
    Malformed(#[from] Damage),
    /// Found by the `parquet` crate.
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

/// What the index knows of one page.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct PageInfo {
    /// Where the page's header starts in the file.
    offset: U64,
    /// The row of its first level, within the row group.
    first_row: U64,
    /// The rows it has any part of.
    rows: U32,
    levels: U32,
    /// The levels that have a value.
    values: U32,
    /// The plain form is `.. repetition levels .. definition levels .. values`.
    repetition: [U32; 2],
    definition: [U32; 2],
    values_start: U32,
    plain_len: U32,
    /// Its segments, then its value marks, then its stops.
    map: Span,
    segments: U32,
    codec: u8,
    values_kind: u8,
    /// Bits in a dictionary index.
    index_width: u8,
    flags: u8,
}

/// The page is the chunk's dictionary.
const IS_DICTIONARY: u8 = 1;
/// Its values are indices into the dictionary.
const USES_DICTIONARY: u8 = 2;
/// Its first row began in the page before, which version 1 pages allow.
const CONTINUES_ROW: u8 = 4;
/// Levels in the old BIT_PACKED encoding, which have no run headers.
const PACKED_REPETITION: u8 = 8;
const PACKED_DEFINITION: u8 = 16;

/// Values that only the whole-page path reads.
const VALUES_OTHER: u8 = 0;
const VALUES_PLAIN: u8 = 1;
/// The RLE and bit-packing hybrid: dictionary indices, or booleans.
const VALUES_HYBRID: u8 = 2;

impl PageInfo {
    /// Views the bytes of a chunk's page table.
    pub fn table(bytes: &[u8]) -> Result<&[Self], Damage> {
        records(bytes)
    }

    /// Where the page's map is in its file's layout.
    pub fn map(&self) -> &Span {
        &self.map
    }

    /// All of the page as it is stored, given the bytes of its [`map`](Self::map).
    pub fn whole<'a>(&'a self, map: &'a [u8]) -> SegmentRun<'a> {
        let (segments, _) = self.split_map(map);
        SegmentRun::new(self, segments, 0..segments.len())
    }

    fn split_map<'a>(&self, map: &'a [u8]) -> (&'a [Segment], &'a [ValueMark]) {
        let (segments, marks) =
            map.split_at_checked(self.segments.get() as usize * size_of::<Segment>()).unwrap_or_default();
        (records(segments).unwrap_or_default(), records(marks).unwrap_or_default())
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn row_range(&self) -> Range<u64> {
        self.first_row.get()..self.first_row.get() + u64::from(self.rows.get())
    }

    fn nulls(&self) -> u32 {
        self.levels.get().saturating_sub(self.values.get())
    }

    fn repetition_levels<'a>(&self, column: &ColumnDescriptor, bytes: &'a [u8]) -> Hybrid<'a> {
        self.level_reader(PACKED_REPETITION, column.max_rep_level(), bytes)
    }

    fn definition_levels<'a>(&self, column: &ColumnDescriptor, bytes: &'a [u8]) -> Hybrid<'a> {
        self.level_reader(PACKED_DEFINITION, column.max_def_level(), bytes)
    }

    fn level_reader<'a>(&self, packed: u8, max: i16, bytes: &'a [u8]) -> Hybrid<'a> {
        if self.has(packed) { Hybrid::packed(bytes, bit_width(max)) } else { Hybrid::new(bytes, bit_width(max)) }
    }

    /// The plain bytes of the levels that a reader needs: none if each row is one value.
    fn needed_levels(&self, column: &ColumnDescriptor) -> Range<usize> {
        let end = if self.nulls() > 0 { self.definition[1] } else { self.repetition[1] };
        let start = if column.max_rep_level() > 0 { self.repetition[0] } else { self.definition[0] };
        wide([start, end.max(start)])
    }
}

/// The value with this index in its page starts at this plain offset.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct ValueMark {
    value: U32,
    offset: U32,
}

/// Parquet's own number for a codec.
fn codec_number(codec: Compression) -> u8 {
    match codec {
        Compression::UNCOMPRESSED => 0,
        Compression::SNAPPY => 1,
        Compression::GZIP(_) => 2,
        Compression::LZO => 3,
        Compression::BROTLI(_) => 4,
        Compression::LZ4 => 5,
        Compression::ZSTD(_) => 6,
        Compression::LZ4_RAW => 7,
    }
}

fn codec_of(number: u8) -> Result<Compression, Damage> {
    Ok(match number {
        0 => Compression::UNCOMPRESSED,
        1 => Compression::SNAPPY,
        2 => Compression::GZIP(Default::default()),
        4 => Compression::BROTLI(Default::default()),
        5 => Compression::LZ4,
        6 => Compression::ZSTD(Default::default()),
        7 => Compression::LZ4_RAW,
        _ => return Err(Damage("unknown codec")),
    })
}

fn wide([start, end]: [U32; 2]) -> Range<usize> {
    start.get() as usize..end.get() as usize
}

/// Pages are capped at 1 GiB when surveyed, so their offsets and counts fit.
fn narrow(value: usize) -> U32 {
    U32::new(value as u32)
}
