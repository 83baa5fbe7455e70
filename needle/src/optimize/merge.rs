//! Cutting sorted runs into ranges of keys, and merging one range.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use arrow::array::{Array, BinaryArray, RecordBatch};

use super::spill::{Block, Run, Spill};
use crate::Result;
use crate::write::{Gather, row_bytes, sort_keys, without_row_number};

/// The sort keys from `start`, and below `end`. The default has all.
#[derive(Default)]
pub(super) struct KeyRange<'a> {
    start: &'a [u8],
    end: Option<&'a [u8]>,
}

/// About `count` ranges of about equal size, in order. A key is cut in two only if it fills a range by itself.
pub(super) fn split(runs: &[Run], count: u64) -> Vec<KeyRange<'_>> {
    let mut blocks: Vec<&Block> = runs.iter().flatten().collect();
    blocks.sort_unstable_by_key(|block| &block.first_key);
    let mut left: u64 = blocks.iter().map(|block| block.size()).sum();
    let share = left.div_ceil(count);
    let (mut ranges, mut start, mut key) = (Vec::new(), &[][..], &[][..]);
    // The size of the range so far, and of those of its blocks that start with `key`.
    let (mut in_range, mut of_key) = (0, 0);
    for block in blocks {
        if without_row_number(&block.first_key) != key {
            (key, of_key) = (without_row_number(&block.first_key), 0);
        }
        if in_range >= share && left >= share / 2 {
            let (end, carried) = if of_key == in_range { (&*block.first_key, 0) } else { (key, of_key) };
            ranges.push(KeyRange { start, end: Some(end) });
            (start, in_range, of_key) = (end, carried, carried);
        }
        in_range += block.size();
        of_key += block.size();
        left -= block.size();
    }
    ranges.push(KeyRange { start, end: None });
    ranges
}

/// Hands `each` the runs' rows that lie in `range`, in order, a block at a time.
pub(super) fn merge(
    spill: &Spill,
    runs: &[Run],
    range: &KeyRange,
    mut each: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    // The blocks that cursors are in, and those that gathered rows still refer to.
    let mut sources = Vec::new();
    let mut heap = BinaryHeap::with_capacity(runs.len());
    for run in runs {
        let first = run.partition_point(|block| *block.first_key <= *range.start).saturating_sub(1);
        heap.extend(Cursor::load(spill, &run[first..], range, &mut sources)?);
    }
    let mut gather = Gather::default();
    loop {
        let Some(mut least) = heap.peek_mut() else { break };
        let full = gather.push(least.source, least.rows.start, least.row_bytes);
        least.rows.start += 1;
        if least.rows.is_empty() {
            let rest = PeekMut::pop(least).rest;
            heap.extend(Cursor::load(spill, rest, range, &mut sources)?);
        } else {
            drop(least);
        }
        if full {
            gather.flush(&sources, &mut each)?;
            let mut cursors = heap.into_vec();
            let live = cursors.iter_mut().enumerate();
            sources = live.map(|(new, cursor)| sources[std::mem::replace(&mut cursor.source, new)].clone()).collect();
            heap = cursors.into();
        }
    }
    gather.flush(&sources, each)
}

/// The next row of one run. The greatest cursor has the least key.
struct Cursor<'a> {
    keys: BinaryArray,
    /// What is left of this block; never empty in the heap.
    rows: Range<usize>,
    source: usize,
    row_bytes: usize,
    rest: &'a [Block],
}

impl<'a> Cursor<'a> {
    /// Starts at the first row of `blocks` that is in `range`, if there is one.
    fn load(
        spill: &Spill,
        mut blocks: &'a [Block],
        range: &KeyRange,
        sources: &mut Vec<RecordBatch>,
    ) -> Result<Option<Box<Self>>> {
        while let Some(block) =
            blocks.split_off_first().filter(|block| range.end.is_none_or(|end| *block.first_key < *end))
        {
            let batch = spill.read(block)?;
            let keys = sort_keys(&batch).clone();
            let listed: Vec<_> = (0..keys.len()).map(|row| keys.value(row)).collect();
            let below = |bound| listed.partition_point(|key| *key < bound);
            let rows = below(range.start)..range.end.map_or(keys.len(), below);
            if !rows.is_empty() {
                let cursor = Cursor { keys, rows, source: sources.len(), row_bytes: row_bytes(&batch), rest: blocks };
                sources.push(batch);
                return Ok(Some(Box::new(cursor)));
            }
        }
        Ok(None)
    }

    fn key(&self) -> &[u8] {
        self.keys.value(self.rows.start)
    }
}

impl Ord for Cursor<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(self.key())
    }
}

impl PartialOrd for Cursor<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Cursor<'_> {}
