//! Seek points: a stored page cut into pieces that can be checked and decompressed without the rest.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::schema::types::ColumnDescPtr;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::zstd::Stop;
use super::{PageError, PageInfo, STRIDE, codec_of, gzip, narrow, snappy, whole, zstd};
use crate::wire::{Damage, checksum};

/// A piece of a page. It starts, in both forms, where the one before it ends.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Segment {
    stored_end: U32,
    plain_end: U32,
    /// The earliest plain offset that decompressing it needs, or [`VERBATIM`].
    reach: U32,
    checksum: U64,
}

/// The segment's plain bytes are the last of its stored ones. Any before them are headers.
const VERBATIM: u32 = u32::MAX;

/// Cuts a stored page into segments, front to back.
pub(super) struct Cutter<'a> {
    pub stored: &'a [u8],
    pub segments: Vec<Segment>,
    pub stops: Vec<Stop>,
}

impl Cutter<'_> {
    /// Where the last segment ends: stored, plain.
    pub fn end(&self) -> (usize, usize) {
        self.segments.last().map_or((0, 0), Segment::end)
    }

    /// Adds a compressed segment, unless it would be empty.
    pub fn cut(&mut self, stored_end: usize, plain_end: usize, reach: usize) {
        let (stored_start, _) = self.end();
        if let Some(bytes) = self.stored.get(stored_start..stored_end).filter(|bytes| !bytes.is_empty()) {
            let (stored_end, plain_end) = (narrow(stored_end), narrow(plain_end));
            self.segments.push(Segment {
                stored_end,
                plain_end,
                reach: narrow(reach),
                checksum: checksum(bytes).into(),
            });
        }
    }

    /// Adds the uncompressed `bytes` of the stored page, and any headers before them.
    pub fn cut_verbatim(&mut self, bytes: Range<usize>) {
        let (_, plain_start) = self.end();
        let ends = bytes.clone().step_by(STRIDE).skip(1).chain([bytes.end]);
        ends.for_each(|end| self.cut(end, plain_start + end - bytes.start, VERBATIM as usize));
    }
}

impl Segment {
    fn end(&self) -> (usize, usize) {
        (self.stored_end.get() as usize, self.plain_end.get() as usize)
    }
}

/// Neighbouring segments of one page that need no others.
#[derive(Clone, Debug)]
pub struct SegmentRun<'a> {
    page: &'a PageInfo,
    /// Where it starts: stored, plain.
    start: (usize, usize),
    segments: &'a [Segment],
    /// Where decompressing ends, which may be inside the last segment.
    plain_end: usize,
    stop: Option<&'a Stop>,
}

/// A segment's share of the stored bytes of its run.
pub(super) enum Piece<'a> {
    Verbatim(&'a [u8]),
    Compressed(&'a [u8]),
}

/// The indices of the fewest segments that decompress to at least `plain`.
pub(super) fn covering(segments: &[Segment], plain: Range<usize>) -> Range<usize> {
    let holding = |offset: usize| segments.partition_point(|segment| segment.end().1 <= offset);
    let end = (holding(plain.end.saturating_sub(1)) + 1).min(segments.len());
    let (mut start, mut reach) = (end, plain.start);
    while start > 0 && segments[start - 1].end().1 > reach {
        start -= 1;
        reach = reach.min(segments[start].reach.get() as usize);
    }
    start..end
}

impl<'a> SegmentRun<'a> {
    pub(super) fn new(page: &'a PageInfo, segments: &'a [Segment], indices: Range<usize>) -> Self {
        let start = segments[..indices.start].last().map_or((0, 0), Segment::end);
        let segments = &segments[indices];
        SegmentRun { page, start, segments, plain_end: segments.last().map_or(start, Segment::end).1, stop: None }
    }

    /// The same, but with little after the plain offset `end` if it can end inside a segment: anywhere in
    /// gzip, and at the page's `stops` in Zstandard.
    pub(super) fn needed_to(self, end: usize, stops: &'a [Stop]) -> Self {
        let plain_end = end.next_multiple_of(STRIDE);
        let stop = stops.get(plain_end / STRIDE).filter(|stop| stop.is_inside_block());
        let can_end = stop.is_some() || matches!(codec_of(self.page.codec), Ok(Compression::GZIP(_)));
        if can_end && plain_end < self.plain_end { SegmentRun { plain_end, stop, ..self } } else { self }
    }

    fn end(&self) -> (usize, usize) {
        self.segments.last().map_or(self.start, Segment::end)
    }

    pub(super) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Its place in the file.
    pub fn stored_range(&self) -> Range<u64> {
        let page = self.page.offset.get();
        page + self.start.0 as u64..page + self.end().0 as u64
    }

    /// Its place in the page's plain form.
    pub fn plain_range(&self) -> Range<usize> {
        self.start.1..self.plain_end
    }

    /// Whether `stored` are the bytes that were indexed.
    pub fn matches(&self, stored: &[u8]) -> bool {
        self.split(stored).all(|(segment, bytes, _)| checksum(bytes) == segment.checksum.get())
    }

    /// Decompresses bytes that [match](Self::matches).
    pub fn decompress(&self, stored: Bytes, column: &ColumnDescPtr) -> Result<Bytes, PageError> {
        let len = self.plain_range().len();
        let pieces = self.split(&stored).map(|(segment, bytes, plain_len)| match segment.reach.get() {
            VERBATIM => Piece::Verbatim(&bytes[bytes.len().saturating_sub(plain_len)..]),
            _ => Piece::Compressed(bytes),
        });
        let plain: Bytes = match codec_of(self.page.codec)? {
            Compression::SNAPPY => snappy::decompress(pieces, len)?,
            Compression::ZSTD(_) => {
                let (mut levels, mut frames_start) = (Vec::new(), stored.len());
                pieces.for_each(|piece| match piece {
                    Piece::Verbatim(bytes) => levels.extend_from_slice(bytes),
                    Piece::Compressed(bytes) => frames_start -= bytes.len(),
                });
                let page_len = self.page.plain_len.get() as usize;
                let mut plain = zstd::decompress(&levels, &stored[frames_start..], page_len, self.stop)?;
                plain.truncate(len);
                plain.into()
            }
            Compression::GZIP(_) => gzip::decompress(stored.clone(), len, column)?,
            Compression::UNCOMPRESSED => stored.slice(stored.len().saturating_sub(len)..),
            _ => whole::parse(self.page, stored.clone(), column)?.buffer().clone(),
        };
        if plain.len() == len { Ok(plain) } else { Err(Damage("a page decompresses to the wrong size").into()) }
    }

    /// Each segment with its stored bytes and its plain length.
    fn split<'b>(&'b self, stored: &'b [u8]) -> impl Iterator<Item = (&'b Segment, &'b [u8], usize)> {
        self.segments.iter().scan(self.start, move |start, segment| {
            let (from, to) = (std::mem::replace(start, segment.end()), segment.end());
            let bytes = stored.get(from.0 - self.start.0..to.0 - self.start.0).unwrap_or_default();
            Some((segment, bytes, to.1 - from.1))
        })
    }
}
