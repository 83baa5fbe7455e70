//! Choosing among a key's rows: time bounds, order and paging.

use arrow::array::RecordBatch;
use formats::fragment::TimeSpan;
use formats::schema::ColumnPath;
use formats::wire::push_range;

use super::bounds::too_many;
use super::find::{Hit, Rows};
use super::{Order, Query};
use crate::read::{Halt, Holding, RowReader};
use crate::table::{Key, TimeColumn};

/// How many rows are held at once while a column is scanned.
const SCAN_ROWS: u64 = 1 << 20;

impl Query {
    pub(super) fn has_time_bounds(&self) -> bool {
        self.since_ms.is_some() || self.until_ms.is_some()
    }

    fn time_bounds(&self) -> (i64, i64) {
        (self.since_ms.unwrap_or(i64::MIN), self.until_ms.unwrap_or(i64::MAX))
    }

    /// Whether a row with one of these times may be in bounds.
    pub(super) fn may_match(&self, times: TimeSpan) -> bool {
        let (since, until) = self.time_bounds();
        !self.has_time_bounds() || times.bounds.is_some_and(|(min, max)| min.max(since) <= max.min(until))
    }

    /// Whether only reading the rows with these times can tell which are in bounds.
    pub(super) fn straddles(&self, times: TimeSpan) -> bool {
        let (since, until) = self.time_bounds();
        self.has_time_bounds() && (times.has_null || times.bounds.is_none_or(|(min, max)| min < since || max > until))
    }
}

/// A row that is being scanned: its hit's place among those scanned, and its position in its holder.
type Scanned = (usize, u64);

/// Reads `columns` of every row of `hits`, a bounded number at a time.
fn scan<'h, 'a: 'h>(
    reader: &RowReader,
    hits: impl Iterator<Item = &'h Hit<'a>>,
    columns: &[ColumnPath],
    mut each: impl FnMut(&RecordBatch, &[Scanned]) -> crate::Result<()>,
) -> Result<(), Halt> {
    let mut numbers = Vec::new();
    reader.table().add_columns(columns, &mut numbers);
    let (mut holdings, mut rows) = (Vec::new(), Vec::new());
    let mut flush = |holdings: &mut Vec<Holding>, rows: &mut Vec<Scanned>| {
        each(&reader.read(&std::mem::take(holdings), &numbers, u64::MAX)?, &std::mem::take(rows))?;
        Ok::<_, Halt>(())
    };
    for (number, hit) in hits.enumerate() {
        reader.stay_quick(hit.count < 10_000)?;
        for Holding { holder, rows: run } in hit.runs() {
            for start in run.clone().step_by(SCAN_ROWS as usize) {
                let part = start..run.end.min(start + SCAN_ROWS);
                rows.extend(part.clone().map(|row| (number, row)));
                holdings.push(Holding { holder, rows: part });
                if rows.len() as u64 >= SCAN_ROWS {
                    flush(&mut holdings, &mut rows)?;
                }
            }
        }
    }
    if rows.is_empty() { Ok(()) } else { flush(&mut holdings, &mut rows) }
}

impl Hit<'_> {
    fn keep(&mut self, rows: Vec<std::ops::Range<u64>>) {
        self.count = rows.iter().map(|run| run.end - run.start).sum();
        self.rows = Rows::Listed(rows);
    }
}

/// Leaves each hit with its rows that are in bounds, and with the span of the times it had.
/// Those rows may lie in `max_runs` runs.
pub(super) fn filter_by_time(
    reader: &RowReader,
    mut hits: Vec<&mut Hit>,
    time: &TimeColumn,
    query: &Query,
    max_runs: u64,
) -> Result<(), Halt> {
    let mut kept = vec![(Vec::new(), TimeSpan::default()); hits.len()];
    scan(reader, hits.iter().map(|hit| &**hit), std::slice::from_ref(&time.column), |batch, rows| {
        time.for_each(batch, |n, nanos| {
            let ((hit, row), time) = (rows[n], TimeSpan::of(nanos));
            kept[hit].1.add(time);
            if query.may_match(time) {
                push_range(&mut kept[hit].0, row..row + 1);
            }
        })?;
        let runs: u64 = kept.iter().map(|(runs, _)| runs.len() as u64).sum();
        if runs > max_runs { Err(too_many("rows to check against the time bounds")) } else { Ok(()) }
    })?;
    for (hit, (rows, times)) in hits.iter_mut().zip(kept) {
        hit.times = times;
        hit.keep(rows);
    }
    Ok(())
}

/// Leaves `hits` with the rows whose key is really `wanted`, for when another key has the same hash.
pub(super) fn filter_by_key(reader: &RowReader, hits: &mut Vec<Hit>, key: &Key, wanted: &[u8]) -> Result<(), Halt> {
    let mut kept = vec![Vec::new(); hits.len()];
    scan(reader, hits.iter(), &key.columns, |batch, rows| {
        key.for_each(batch, |n, found| {
            let (hit, row) = rows[n];
            if found == Some(wanted) {
                push_range(&mut kept[hit], row..row + 1);
            }
        })
    })?;
    hits.iter_mut().zip(kept).for_each(|(hit, rows)| hit.keep(rows));
    hits.retain(|hit| hit.count > 0);
    Ok(())
}

impl Order {
    /// Sorts times into this order, with nulls last.
    fn rank(self, time: Option<i128>) -> i128 {
        time.map_or(i128::MAX, |time| if self == Order::Newest { -time } else { time })
    }

    /// The best and the worst rank, in milliseconds, that rows with these times can have.
    fn ranks(self, times: TimeSpan) -> (i128, i128) {
        let (a, b) = times.bounds.map(|(min, max)| (i128::from(min), i128::from(max))).unzip();
        let (a, b) = (self.rank(a), self.rank(b));
        (a.min(b), if times.has_null { i128::MAX } else { a.max(b) })
    }

    /// The hits that can hold any of the first `wanted` rows.
    pub(super) fn contenders<'h, 'a>(self, hits: &'h [Hit<'a>], wanted: u64) -> impl Iterator<Item = &'h Hit<'a>> {
        let mut worst: Vec<_> = hits.iter().map(|hit| (self.ranks(hit.times).1, hit.count)).collect();
        worst.sort_unstable();
        let mut sure = 0;
        let enough = worst.into_iter().find(|(_, count)| {
            sure += count;
            sure >= wanted
        });
        let cutoff = enough.map_or(i128::MAX, |(rank, _)| rank);
        hits.iter().filter(move |hit| wanted > 0 && hit.count > 0 && self.ranks(hit.times).0 <= cutoff)
    }

    /// Each key's first `wanted` rows. Equal times keep the order of files and positions.
    pub(super) fn first_rows(
        self,
        reader: &RowReader,
        hits: &[Vec<Hit>],
        time: &TimeColumn,
        wanted: u64,
    ) -> Result<Vec<Vec<Holding>>, Halt> {
        let with_key = |(key, hits)| self.contenders(Vec::as_slice(hits), wanted).map(move |hit| (key, hit));
        let contenders: Vec<(usize, &Hit)> = hits.iter().enumerate().flat_map(with_key).collect();
        let mut ranked: Vec<Vec<(i128, usize, u64)>> = vec![Vec::new(); hits.len()];
        scan(reader, contenders.iter().map(|(_, hit)| *hit), std::slice::from_ref(&time.column), |batch, rows| {
            time.for_each(batch, |n, nanos| {
                let (key, hit) = contenders[rows[n].0];
                ranked[key].push((self.rank(nanos), hit.holder, rows[n].1));
            })?;
            for rows in ranked.iter_mut().filter(|rows| rows.len() as u64 > wanted) {
                rows.select_nth_unstable(wanted as usize);
                rows.truncate(wanted as usize);
            }
            Ok(())
        })?;
        let in_order = |mut rows: Vec<(i128, usize, u64)>| {
            rows.sort_unstable();
            rows.into_iter().map(|(_, holder, row)| Holding { holder, rows: row..row + 1 }).collect()
        };
        Ok(ranked.into_iter().map(in_order).collect())
    }
}

/// Appends `limit` rows of `runs` to `page`, after skipping `offset`.
pub(super) fn take_page(runs: impl Iterator<Item = Holding>, mut offset: u64, mut limit: u64, page: &mut Vec<Holding>) {
    for Holding { holder, rows } in runs {
        if limit == 0 {
            break;
        }
        let start = rows.end.min(rows.start.saturating_add(offset));
        let end = rows.end.min(start.saturating_add(limit));
        (offset, limit) = (offset - (start - rows.start), limit - (end - start));
        if start < end {
            page.push(Holding { holder, rows: start..end });
        }
    }
}

/// The same for `hits`, passing whole hits by their counts.
pub(super) fn take_page_of_hits(mut hits: &[Hit], mut offset: u64, limit: u64, page: &mut Vec<Holding>) {
    while let [first, rest @ ..] = hits
        && first.count <= offset
    {
        (hits, offset) = (rest, offset - first.count);
    }
    take_page(hits.iter().flat_map(Hit::runs), offset, limit, page);
}
