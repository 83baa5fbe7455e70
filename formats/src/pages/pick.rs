//! Picking rows out of a column chunk: rows to levels, levels to values, values through the dictionary.

use std::iter::{once, repeat_n};
use std::ops::Range;

use parquet::column::page::Page;
use parquet::schema::types::ColumnDescPtr;

use super::picked::Picked;
use super::values::{Width, copy_plain, next_counted, read_hybrid};
use super::view::{OrInvalid, PageView};
use super::*;
use crate::wire::{Input, push_range};

/// One leaf column of one row group.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub(super) column: &'a ColumnDescPtr,
    pub(super) dictionary: Option<&'a PageInfo>,
    pages: &'a [PageInfo],
    pub(super) whole_pages: bool,
}

impl<'a> Chunk<'a> {
    /// The chunk with this page table. With `whole_pages`, it is read the plain way, with no seek points.
    pub fn new(column: &'a ColumnDescPtr, table: &'a [u8], whole_pages: bool) -> Result<Self, Damage> {
        let mut pages = PageInfo::table(table)?;
        let dictionary = pages.first().filter(|first| first.has(IS_DICTIONARY)).and_then(|_| pages.split_off_first());
        Ok(Chunk { column, dictionary, pages, whole_pages })
    }

    pub(super) fn is_read_whole(&self, page: &PageInfo) -> bool {
        self.whole_pages || page.values_kind == VALUES_OTHER
    }

    /// Each page that has a part of `rows`, with those rows counted from the page's first.
    pub(super) fn pages_with(&self, rows: &[Range<u64>]) -> impl Iterator<Item = (&'a PageInfo, Vec<Range<usize>>)> {
        let (start, end) = (rows.first().map_or(0, |first| first.start), rows.last().map_or(0, |last| last.end));
        let pages = &self.pages[self.pages.partition_point(|page| page.row_range().end <= start)..];
        pages.iter().take_while(move |page| page.first_row < end).filter_map(move |page| {
            let held = page.row_range();
            let within = |row: u64| (row.clamp(held.start, held.end) - held.start) as usize;
            let from = &rows[rows.partition_point(|range| range.end <= held.start)..];
            let overlapping = from.iter().take_while(|range| range.start < held.end);
            let local: Vec<_> = overlapping.map(|range| within(range.start)..within(range.end)).collect();
            (!local.is_empty()).then_some((page, local))
        })
    }
}

/// One PLAIN page with just `rows` of the chunk. The ranges ascend, and none is empty.
pub fn pick<A: PageAccess>(chunk: &Chunk, rows: &[Range<u64>], access: &A) -> Result<Page, A::Error> {
    let mut out = Picked::new(chunk.column);
    // Pages share the dictionary, so it is read once for all of them.
    let mut indices = Vec::new();
    let mut whole_dictionary = None;
    for (page, rows) in chunk.pages_with(rows) {
        if !page.has(USES_DICTIONARY) {
            look_up(chunk, &mut indices, access, &mut out)?;
        }
        let mut view = PageView::open(page, access)?;
        let before = out.values.len();
        if chunk.is_read_whole(page) {
            whole::pick(chunk, &view, &mut whole_dictionary, &rows, access, &mut out)?;
            continue;
        }
        view.load(once(page.needed_levels(chunk.column)), access)?;
        let levels = levels_of_rows(chunk.column, &view, rows).or_invalid(access)?;
        // A few bytes of runs can stand for billions of levels.
        access.admit(levels.iter().map(|range| range.len()).sum())?;
        let values = copy_levels(chunk.column, &view, levels, &mut out).or_invalid(access)?;
        if page.values_kind == VALUES_PLAIN {
            copy_plain(&mut view, out.width, &values, access, &mut out.values)?;
        } else if page.has(USES_DICTIONARY) {
            read_hybrid(&mut view, &values, access, |index, times| indices.extend(repeat_n(index, times)))?;
        } else {
            read_hybrid(&mut view, &values, access, |bit, times| out.values.extend(repeat_n(bit as u8, times)))?;
        }
        access.admit(out.values.len() - before)?;
    }
    look_up(chunk, &mut indices, access, &mut out)?;
    out.into_page(rows.iter().map(|range| range.end - range.start).sum()).or_invalid(access)
}

/// The levels that make up `rows`. In a repeated column, a row begins at each repetition level of 0.
fn levels_of_rows(
    column: &ColumnDescPtr,
    view: &PageView,
    rows: Vec<Range<usize>>,
) -> Result<Vec<Range<usize>>, Damage> {
    if column.max_rep_level() == 0 {
        return Ok(rows);
    }
    let page = view.info;
    let mut repetition = page.repetition_levels(column, view.bytes(wide(page.repetition))?);
    let (mut level, mut zeros_passed) = (0, 0);
    let mut start_of = |row: usize| {
        if let Some(zeros) = row.checked_sub(page.has(CONTINUES_ROW).into()) {
            level += repetition.skip_zeros(zeros - zeros_passed, page.levels.get() as usize - level)?;
            zeros_passed = zeros;
        }
        Ok(level)
    };
    rows.iter().map(|rows| Ok(start_of(rows.start)?..start_of(rows.end)?)).collect()
}

/// Copies `levels` to `out`, and says which of the page's values belong to them.
fn copy_levels(
    column: &ColumnDescPtr,
    view: &PageView,
    levels: Vec<Range<usize>>,
    out: &mut Picked,
) -> Result<Vec<Range<usize>>, Damage> {
    let (page, present) = (view.info, column.max_def_level() as u32);
    let count = levels.iter().map(|range| range.len()).sum();
    out.levels += count;
    if column.max_rep_level() > 0 {
        let (mut repetition, mut at) = (page.repetition_levels(column, view.bytes(wide(page.repetition))?), 0);
        for range in &levels {
            repetition.skip(range.start - std::mem::replace(&mut at, range.end))?;
            repetition.read(range.len(), |level, times| out.repetition.push(level, times))?;
        }
    }
    if page.nulls() == 0 {
        out.definition.push(present, count);
        out.value_count += count;
        return Ok(levels);
    }
    let mut definition = page.definition_levels(column, view.bytes(wide(page.definition))?);
    let (mut values, mut at, mut value) = (Vec::new(), 0, 0);
    for range in &levels {
        value += definition.count(range.start - std::mem::replace(&mut at, range.end), present)?;
        let first = value;
        definition.read(range.len(), |level, times| {
            out.definition.push(level, times);
            value += times * usize::from(level == present);
        })?;
        out.value_count += value - first;
        push_range(&mut values, first..value);
    }
    Ok(values)
}

/// Appends the dictionary's values at `indices` to `out`, reading only those, and empties `indices`.
fn look_up<A: PageAccess>(chunk: &Chunk, indices: &mut Vec<u32>, access: &A, out: &mut Picked) -> Result<(), A::Error> {
    let Some(dictionary) = chunk.dictionary.filter(|_| !indices.is_empty()) else {
        return Ok(());
    };
    let mut distinct = indices.clone();
    distinct.sort_unstable();
    distinct.dedup();
    if distinct.last().is_some_and(|last| *last >= dictionary.values.get()) {
        return Err(Damage("an index is past the end of its dictionary")).or_invalid(access);
    }
    let (mut wanted, mut found) = (Vec::new(), Vec::new());
    distinct.iter().for_each(|&index| push_range(&mut wanted, index as usize..index as usize + 1));
    copy_plain(&mut PageView::open(dictionary, access)?, out.width, &wanted, access, &mut found)?;

    let mut input = Input(&found);
    let next = |_| match out.width {
        Width::Bit => input.take(1),
        Width::Bytes(len) => input.take(len),
        Width::Counted => next_counted(&mut input),
    };
    let entries = distinct.iter().map(next).collect::<Result<Vec<_>, _>>().or_invalid(access)?;
    indices.iter_mut().for_each(|index| *index = distinct.partition_point(|other| other < index) as u32);
    let len = indices.iter().map(|&entry| entries[entry as usize].len()).sum();
    access.admit(len)?;
    out.values.reserve(len);
    indices.drain(..).for_each(|entry| out.values.extend_from_slice(entries[entry as usize]));
    Ok(())
}
