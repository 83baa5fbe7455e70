//! Every byte range that picking some rows might read, known before any is read.

use std::iter::once;
use std::ops::Range;

use super::values::{Width, windows};
use super::view::PageView;
use super::{Chunk, PageAccess, SegmentRun, USES_DICTIONARY};
use crate::wire::push_range;

/// Bytes of a file that a read may need.
#[derive(Clone, Debug)]
pub struct PlannedRange {
    /// What they hold: `levels`, `values`, `dictionary`, or a whole `page`.
    pub part: &'static str,
    /// Where they are.
    pub range: Range<u64>,
    /// The most pieces that [`pick`](super::pick()) would ask for them in.
    pub pieces: u64,
}

/// Ranges such that each read of [`pick`](super::pick()) lies inside one. Reads only the pages' maps.
pub fn plan<A: PageAccess>(chunk: &Chunk, rows: &[Range<u64>], access: &A) -> Result<Vec<PlannedRange>, A::Error> {
    let (mut planned, mut dictionary_reads, mut index_width) = (Vec::new(), 0usize, 0);
    let mut add = |part, run: SegmentRun, most: usize| {
        planned.push(PlannedRange { part, range: run.stored_range(), pieces: most.min(run.segment_count()) as u64 });
    };
    let repeated = chunk.column.max_rep_level() > 0;
    for (page, rows) in chunk.pages_with(rows) {
        let view = PageView::open(page, access)?;
        if page.has(USES_DICTIONARY) || chunk.whole_pages {
            dictionary_reads += if repeated { page.levels.get() as usize } else { rows.iter().map(Range::len).sum() };
            index_width = page.index_width.max(index_width);
        }
        if chunk.is_read_whole(page) {
            add("page", view.whole(), 1);
            continue;
        }
        view.runs(once(page.needed_levels(chunk.column))).for_each(|run| add("levels", run, 1));
        // Which values a row has is known only from its levels, but nulls can move it only so far.
        let (values, nulls, mut possible) = (page.values.get() as usize, page.nulls() as usize, Vec::new());
        for rows in &rows {
            let range = if repeated { 0..values } else { rows.start.saturating_sub(nulls)..rows.end.min(values) };
            push_range(&mut possible, range);
        }
        let windows = windows(&view, Width::of(chunk.column), &possible);
        view.runs(windows.into_iter().map(|window| window.bytes)).for_each(|run| add("values", run, rows.len()));
    }
    if let Some(dictionary) = chunk.dictionary.filter(|_| dictionary_reads > 0) {
        let view = PageView::open(dictionary, access)?;
        if chunk.whole_pages {
            add("dictionary", view.whole(), dictionary_reads);
        } else {
            // Writers widen the indices as the dictionary grows, so early pages cannot reach its end.
            let reachable = 0..u64::from(dictionary.values.get()).min(1 << index_width.min(32)) as usize;
            let windows = windows(&view, Width::of(chunk.column), std::slice::from_ref(&reachable));
            let runs = view.runs(windows.into_iter().map(|window| window.bytes));
            runs.for_each(|run| add("dictionary", run, dictionary_reads));
        }
    }
    Ok(planned)
}
