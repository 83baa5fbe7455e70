//! One page during one read: its map, and the parts of it decompressed so far.

use std::ops::Range;

use bytes::Bytes;
use zerocopy::IntoBytes;

use super::segments::covering;
use super::zstd::Stop;
use super::{PageError, PageInfo, SegmentRun, ValueMark};
use crate::wire::{Damage, records};

/// The I/O behind a read of one column chunk.
pub trait PageAccess {
    /// Why a read ends early.
    type Error;

    /// The checked bytes that [`PageInfo::map`] refers to.
    fn map(&self, page: &PageInfo) -> Result<Bytes, Self::Error>;

    /// The run's stored bytes, which [match](SegmentRun::matches) it.
    fn stored(&self, run: &SegmentRun) -> Result<Bytes, Self::Error>;

    /// The run's plain bytes, and perhaps some that follow them.
    fn plain(&self, run: &SegmentRun) -> Result<Bytes, Self::Error>;

    /// Asks before `bytes` more are added to the result.
    fn admit(&self, bytes: usize) -> Result<(), Self::Error>;

    /// The error for a page that is not valid.
    fn invalid(&self, error: PageError) -> Self::Error;
}

/// Turns a page's faults into the error of its [`PageAccess`].
pub(super) trait OrInvalid<T> {
    fn or_invalid<A: PageAccess>(self, access: &A) -> Result<T, A::Error>;
}

impl<T, E: Into<PageError>> OrInvalid<T> for Result<T, E> {
    fn or_invalid<A: PageAccess>(self, access: &A) -> Result<T, A::Error> {
        self.map_err(|error| access.invalid(error.into()))
    }
}

pub(super) struct PageView<'a> {
    pub info: &'a PageInfo,
    map: Bytes,
    /// Plain bytes by the offset that they start at, ascending.
    loaded: Vec<(usize, Bytes)>,
}

impl<'a> PageView<'a> {
    pub fn open<A: PageAccess>(info: &'a PageInfo, access: &A) -> Result<Self, A::Error> {
        Ok(PageView { info, map: access.map(info)?, loaded: Vec::new() })
    }

    pub fn marks(&self) -> &[ValueMark] {
        self.info.split_map(&self.map).1
    }

    /// All of the page, header included.
    pub fn whole(&self) -> SegmentRun<'_> {
        self.info.whole(&self.map)
    }

    /// The fewest runs that hold these plain ranges, which ascend.
    pub fn runs(&self, ranges: impl Iterator<Item = Range<usize>>) -> impl Iterator<Item = SegmentRun<'_>> {
        let (segments, marks) = self.info.split_map(&self.map);
        let stops = &marks[marks.partition_point(|mark| mark.value < Stop::TAG)..];
        let stops = records(stops.as_bytes()).unwrap_or_default();
        let (mut runs, mut end): (Vec<Range<usize>>, _) = (Vec::new(), 0);
        for range in ranges.filter(|range| !range.is_empty()) {
            end = range.end.max(end);
            let mut run = covering(segments, range);
            while let Some(last) = runs.pop_if(|last| last.end > run.start) {
                run = last.start.min(run.start)..last.end.max(run.end);
            }
            runs.push(run);
        }
        runs.into_iter().map(move |run| SegmentRun::new(self.info, segments, run).needed_to(end, stops))
    }

    /// Makes these plain ranges, which ascend, available to [`bytes`](Self::bytes), in place of any others.
    pub fn load<A: PageAccess>(
        &mut self,
        ranges: impl Iterator<Item = Range<usize>> + Clone,
        access: &A,
    ) -> Result<(), A::Error> {
        if ranges.clone().any(|range| self.bytes(range).is_err()) {
            let load = |run: SegmentRun| Ok((run.plain_range().start, access.plain(&run)?));
            self.loaded = self.runs(ranges).map(load).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    pub fn bytes(&self, range: Range<usize>) -> Result<&[u8], Damage> {
        if range.is_empty() {
            return Ok(&[]);
        }
        let before = &self.loaded[..self.loaded.partition_point(|(start, _)| *start <= range.start)];
        let bytes = before.last().and_then(|(start, bytes)| bytes.get(range.start - start..range.end - start));
        bytes.ok_or(Damage("a value lies outside its page"))
    }
}
