//! Putting buffered rows in time order. Logs mostly come in order, and stretches that did are not copied.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::error::ArrowError;
use needle::write::Stretch;

pub(super) const DAY_MICROS: i64 = 86_400_000_000;
/// This many successive rows of one batch are a stretch of their own.
const LONG_RUN: usize = 256;
/// A column of this many rows is copied at a time, which stays in the processor's cache until it is encoded.
const COPIED_ROWS: usize = 8192;

/// A row among some batches.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub micros: i64,
    pub batch: u32,
    row: u32,
}

impl Row {
    /// Days since 1970, in UTC.
    pub fn day(&self) -> i32 {
        self.micros.div_euclid(DAY_MICROS) as i32
    }
}

/// Every row of `batches`, by their column `time`. Equal times keep their order.
pub(super) fn sorted(batches: &[&RecordBatch], time: usize) -> Vec<Row> {
    let mut rows = Vec::with_capacity(batches.iter().map(|batch| batch.num_rows()).sum());
    for (number, batch) in batches.iter().enumerate() {
        let times = batch.column(time).as_primitive::<TimestampMicrosecondType>().values();
        let first = rows.len();
        rows.extend(times.iter().zip(0..).map(|(&micros, row)| Row { micros, batch: number as u32, row }));
        // One batch's rows are sorted within the cache, and batches seldom overlap far.
        rows[first..].sort_by_key(|row| row.micros);
    }
    // The stable sort is quick on input that is sorted in stretches.
    rows.sort_by_key(|row| row.micros);
    rows
}

/// The values of `rows`, in that order.
pub(super) fn gather(batches: &[&RecordBatch], rows: &[Row]) -> Result<Vec<RecordBatch>, ArrowError> {
    stretches(batches, rows).iter().map(Stretch::to_batch).collect()
}

/// The same, with no value copied yet.
pub(super) fn stretches<'a>(batches: &'a [&'a RecordBatch], rows: &[Row]) -> Vec<Stretch<'a>> {
    let interleaved = |rows: &[Row]| {
        // Interleaving costs something for each source, so it is given only the span that is used.
        let numbers = rows.iter().map(|row| row.batch as usize);
        let (first, last) = numbers.fold((usize::MAX, 0), |(first, last), n| (first.min(n), last.max(n)));
        let places = rows.iter().map(|row| (row.batch as usize - first, row.row as usize));
        Stretch::Interleaved(&batches[first..=last], places.collect())
    };
    let (mut stretches, mut loose) = (Vec::new(), 0..0);
    for run in rows.chunk_by(|a, b| a.batch == b.batch) {
        if run.len() < LONG_RUN {
            loose.end += run.len();
            continue;
        }
        stretches.extend(rows[loose.clone()].chunks(COPIED_ROWS).map(interleaved));
        loose = loose.end + run.len()..loose.end + run.len();
        let batch = batches[run[0].batch as usize];
        if run.is_sorted_by(|a, b| a.row + 1 == b.row) {
            stretches.push(batch.slice(run[0].row as usize, run.len()).into());
        } else {
            let taken =
                |rows: &[Row]| Stretch::Taken(batch, UInt32Array::from_iter_values(rows.iter().map(|row| row.row)));
            stretches.extend(run.chunks(COPIED_ROWS).map(taken));
        }
    }
    stretches.extend(rows[loose].chunks(COPIED_ROWS).map(interleaved));
    stretches
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
    use arrow::datatypes::Int64Type;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn gathered_rows_equal_a_plain_stable_sort() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..50 {
            let (mut plain, mut batches) = (Vec::<(i64, i64)>::new(), Vec::new());
            for _ in 0..rng.random_range(1..6) {
                let (start, jitter, first) = (rng.random_range(-900..900), rng.random_range(0..2) * 50, plain.len());
                let row = |n| (start + n + rng.clone().random_range(0..=jitter) * (n % 3), first as i64 + n);
                plain.extend((0..rng.clone().random_range(1..700)).map(row));
                let times = TimestampMicrosecondArray::from_iter_values(plain[first..].iter().map(|row| row.0));
                let ids = Int64Array::from_iter_values(plain[first..].iter().map(|row| row.1));
                let columns = [("time", Arc::new(times) as ArrayRef), ("id", Arc::new(ids))];
                batches.push(RecordBatch::try_from_iter(columns).unwrap());
            }
            plain.sort();
            let batches: Vec<_> = batches.iter().collect();
            let gathered = gather(&batches, &sorted(&batches, 0)).unwrap();
            let ids = gathered.iter().flat_map(|batch| batch.column(1).as_primitive::<Int64Type>().values());
            assert!(ids.eq(plain.iter().map(|row| &row.1)));
        }
    }
}
