//! Finding the rows of a row group that pass a filter, while decoding as little as can be.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::ServedBy;
use super::filter::micros;
use super::group::{Group, Selection, batch_sizes};
use super::job::{Pace, Rows, batch};
use super::leaders::Leaders;
use super::prune::Bounds;

/// Skipping to a run of rows costs about as much as decoding this many.
const ROWS_PER_RUN: usize = 32;

pub(super) type Reading = Box<dyn Iterator<Item = Result<Rows>> + Send>;

impl Group {
    /// Whether its statistics allow that a row passes.
    pub fn may_pass(&self) -> bool {
        let filter = &self.job.filter;
        let may = filter.may_pass_at(&self.bounds(self.job.time).times()) && filter.may_pass(&|at| self.bounds(at));
        self.job.meter().count(|counts| {
            counts.detail.row_groups_considered += 1;
            counts.detail.row_groups_pruned_stats += u64::from(!may);
        });
        may
    }

    /// The rows that are in the window, less the pages in which no row can pass.
    pub async fn select(&self) -> Result<Selection> {
        let mut selected = self.in_window().await?;
        for (test, columns) in &self.job.filter.tests {
            for &column in columns {
                let mut kept = Selection::new();
                for (rows, page) in self.pages(column) {
                    let of_page = || Bounds { values: page.values.clone(), ..page };
                    if test.may_pass(&|other| if other == column { of_page() } else { self.bounds(other) }) {
                        extend(&mut kept, rows);
                    }
                }
                selected = intersection(&selected, &kept);
            }
        }
        let pruned = self.rows() - count(&selected);
        self.job.meter().count(|counts| counts.detail.rows_pruned_selection += pruned as u64);
        Ok(selected)
    }

    /// Rows are in time order, so at most the first and the last page that meet the window are decoded.
    async fn in_window(&self) -> Result<Selection> {
        let (filter, time) = (&self.job.filter, self.job.time);
        let (mut met, mut edges) = (Selection::new(), Selection::new());
        for (rows, page) in self.pages(time).into_iter().filter(|(_, page)| filter.may_pass_at(&page.times())) {
            if !filter.covers(&page.times()) {
                extend(&mut edges, rows.clone());
            }
            extend(&mut met, rows);
        }
        let (Some(first), Some(last), false) = (met.first(), met.last(), edges.is_empty()) else { return Ok(met) };
        let mut inside = first.start..last.end;
        for columns in self.decode(&[time], &edges, None).await? {
            let columns = columns?;
            let times = micros(&columns[0]);
            self.job.meter().scanned(ServedBy::Scan, 0)?;
            inside.start += times.partition_point(|time| time < filter.window.start());
            inside.end -= times.len() - times.partition_point(|time| time <= filter.window.end());
        }
        // Those that the scan goes on to decode are counted then.
        let decodes_more = !(filter.is_window() && self.job.columns.is_empty());
        let inside = intersection(&met, &Vec::from_iter(Some(inside)));
        let again = if decodes_more { count(&intersection(&edges, &inside)) } else { 0 };
        self.job.meter().scanned(ServedBy::Scan, count(&edges) - again)?;
        Ok(inside)
    }

    /// The job's columns of the `selected` rows that pass, less those that cannot join the `leaders`.
    pub async fn read(&self, selected: &Selection, leaders: Option<&Mutex<Leaders>>) -> Result<Reading> {
        let job = self.job.clone();
        if job.filter.is_window() {
            if job.columns.is_empty() {
                return Ok(Box::new(std::iter::once(Ok(Rows::all(Vec::new(), count(selected))))));
            }
            let decoded = self.decode(&job.columns, selected, job.grouped_by).await?;
            return Ok(Box::new(decoded.map(move |columns| {
                let columns = columns?;
                let count = columns[0].len();
                job.meter().scanned(ServedBy::Scan, count).map(|()| Rows::all(columns, count))
            })));
        }

        let mut judged = self.judge(selected).await?;
        if let Some((leaders, ranked_by)) = leaders.zip(job.filter.ranked_by) {
            let place = job.filter.columns.iter().filter(|at| **at < ranked_by && job.columns.contains(at)).count();
            let batches = judged.iter_mut().map(|(early, passing)| (&early[place], passing));
            leaders.lock().sift(&mut Vec::from_iter(batches))?;
        }
        let later: Vec<usize> = job.columns.iter().copied().filter(|at| !job.filter.columns.contains(at)).collect();
        if let Some(passing) = few_runs(selected, &judged).filter(|_| !later.is_empty()) {
            let decoded = self.decode(&job.columns, &passing, job.grouped_by).await?;
            let rows = decoded.zip(batch_sizes(count(&passing)));
            return Ok(Box::new(rows.map(|(columns, count)| Ok(Rows::all(columns?, count).compacted()))));
        }
        let decoded = self.decode(&later, selected, job.grouped_by).await?;
        Ok(Box::new(judged.into_iter().zip(decoded).map(move |((early, passing), later)| {
            let mut sides = [later?.into_iter(), early.into_iter()];
            let columns =
                job.columns.iter().filter_map(|at| sides[usize::from(job.filter.columns.contains(at))].next());
            Ok(Rows { columns: columns.collect(), count: passing.len(), passing: Some(passing) })
        })))
    }

    /// For each batch of the `selected` rows: the filter's columns that the job wants too, and which rows pass.
    async fn judge(&self, selected: &Selection) -> Result<Vec<(Vec<ArrayRef>, BooleanBuffer)>> {
        let (job, filter) = (&self.job, &self.job.filter);
        let (mut judged, mut pace) = (Vec::new(), Pace::new());
        let decoded = self.decode(&filter.columns, selected, None).await?;
        for (columns, count) in decoded.zip(batch_sizes(count(selected))) {
            job.meter().scanned(ServedBy::Scan, count)?;
            let rows = batch(columns?, count)?;
            let wanted = filter.columns.iter().zip(rows.columns()).filter(|(at, _)| job.columns.contains(at));
            judged.push((wanted.map(|(_, column)| column.clone()).collect(), filter.passing(&rows)?));
            pace.tick().await;
        }
        Ok(judged)
    }
}

/// The rows that pass, unless all do or they lie in so many runs that decoding every row is quicker.
fn few_runs(selected: &Selection, judged: &[(Vec<ArrayRef>, BooleanBuffer)]) -> Option<Selection> {
    let total = count(selected);
    let passed: usize = judged.iter().map(|(_, passing)| passing.count_set_bits()).sum();
    if passed > total / 2 {
        return None;
    }
    let (mut passing, mut first) = (Selection::new(), 0);
    // `range` is the selected range that the next run begins in or after, and `before` rows were selected before it.
    let (mut range, mut before) = (0, 0);
    for (_, verdicts) in judged {
        for (start, end) in verdicts.set_slices() {
            let (mut start, end) = (first + start, first + end);
            while start < end {
                let rows = &selected[range];
                if start >= before + rows.len() {
                    (range, before) = (range + 1, before + rows.len());
                    continue;
                }
                let stop = end.min(before + rows.len());
                extend(&mut passing, rows.start + start - before..rows.start + stop - before);
                start = stop;
            }
        }
        if passing.len() > 1 + total / ROWS_PER_RUN {
            return None;
        }
        first += verdicts.len();
    }
    Some(passing)
}

pub(super) fn count(selection: &Selection) -> usize {
    selection.iter().map(Range::len).sum()
}

fn extend(selection: &mut Selection, rows: Range<usize>) {
    match selection.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ => selection.push(rows),
    }
}

pub(super) fn intersection(a: &[Range<usize>], b: &[Range<usize>]) -> Selection {
    let (mut both, mut a, mut b) = (Selection::new(), a.iter().peekable(), b.iter().peekable());
    while let (Some(&left), Some(&right)) = (a.peek(), b.peek()) {
        both.extend(Some(left.start.max(right.start)..left.end.min(right.end)).filter(|rows| !rows.is_empty()));
        (if left.end <= right.end { &mut a } else { &mut b }).next();
    }
    both
}

/// The first `most` of the selected rows, or the last.
pub(super) fn first_rows(selection: &Selection, most: usize, from_end: bool) -> Selection {
    let mut skipped = if from_end { count(selection).saturating_sub(most) } else { 0 };
    let (mut first, mut room) = (Selection::new(), most);
    for rows in selection {
        let start = rows.start + skipped.min(rows.len());
        let end = start + room.min(rows.end - start);
        (skipped, room) = (skipped - (start - rows.start), room - (end - start));
        first.extend((start < end).then_some(start..end));
    }
    first
}
