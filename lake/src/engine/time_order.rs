//! Putting buffered rows in time order. Logs mostly come in order, and stretches that did are not copied.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::error::ArrowError;

pub(super) const DAY_MICROS: i64 = 86_400_000_000;
/// A stretch this long is written from where it is.
const LONG_RUN: usize = 256;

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
        rows.extend(times.iter().zip(0..).map(|(&micros, row)| Row { micros, batch: number as u32, row }));
    }
    // The stable sort is quick on input that is sorted in stretches.
    rows.sort_by_key(|row| row.micros);
    rows
}

/// The values of `rows`, in that order.
pub(super) fn gather(batches: &[&RecordBatch], rows: &[Row]) -> Result<Vec<RecordBatch>, ArrowError> {
    let (mut gathered, mut loose) = (Vec::new(), Vec::new());
    let flush = |loose: &mut Vec<(usize, usize)>, gathered: &mut Vec<RecordBatch>| {
        // Interleaving costs something for each source, so it is given only the span that is used.
        let numbers = loose.iter().map(|(batch, _)| *batch);
        if let Some((first, last)) = numbers.clone().min().zip(numbers.max()) {
            loose.iter_mut().for_each(|(batch, _)| *batch -= first);
            gathered.push(interleave_record_batch(&batches[first..=last], loose)?);
            loose.clear();
        }
        Ok::<_, ArrowError>(())
    };
    for run in rows.chunk_by(|a, b| a.batch == b.batch && a.row + 1 == b.row) {
        if run.len() >= LONG_RUN {
            flush(&mut loose, &mut gathered)?;
            gathered.push(batches[run[0].batch as usize].slice(run[0].row as usize, run.len()));
        } else {
            loose.extend(run.iter().map(|row| (row.batch as usize, row.row as usize)));
        }
    }
    flush(&mut loose, &mut gathered).map(|()| gathered)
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
