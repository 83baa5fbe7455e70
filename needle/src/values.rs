//! The times and sums of decoded rows, from which covering values are made.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use formats::fragment::{Cover, TimeSpan};
use formats::schema::ColumnPath;
use formats::time::for_each_instant;

use crate::table::{SumColumn, Table, TimeColumn};
use crate::{Error, Result};

const MILLIONTHS: i128 = 1_000_000;

pub(crate) fn column(path: &ColumnPath, batch: &RecordBatch) -> Result<ArrayRef> {
    path.column(batch).ok_or_else(|| Error::Settings(format!("the rows have no column {path}")))
}

fn unusable(path: &ColumnPath, reason: impl std::fmt::Display) -> Error {
    Error::Settings(format!("column {path}: {reason}"))
}

impl TimeColumn {
    /// Gives each row's Unix nanoseconds to `each`.
    pub(crate) fn for_each(&self, batch: &RecordBatch, each: impl FnMut(usize, Option<i128>)) -> Result<()> {
        for_each_instant(&column(&self.column, batch)?, self.unit, each).map_err(|error| unusable(&self.column, error))
    }
}

impl SumColumn {
    /// Gives each row's share of a total to `each`. Nulls, NaNs and infinities count as 0.
    fn for_each(&self, batch: &RecordBatch, mut each: impl FnMut(usize, i128)) -> Result<()> {
        let values = column(&self.column, batch)?;
        let as_type = |to| cast(&values, &to).map_err(|error| unusable(&self.column, error));
        let each = |(row, value): (usize, Option<i128>)| each(row, value.unwrap_or(0));
        if self.fractional {
            let scale = |value: f64| value.is_finite().then(|| (value * MILLIONTHS as f64).round() as i128);
            let values = as_type(DataType::Float64)?;
            values.as_primitive::<Float64Type>().iter().map(|value| scale(value?)).enumerate().for_each(each);
        } else if let Some(values) = values.as_primitive_opt::<UInt64Type>() {
            values.iter().map(|value| value.map(i128::from)).enumerate().for_each(each);
        } else {
            let values = as_type(DataType::Int64)?;
            values.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from)).enumerate().for_each(each);
        }
        Ok(())
    }

    /// A stored total, to the nearest whole number.
    pub(crate) fn whole(&self, total: i128) -> i128 {
        if self.fractional { total.saturating_add(MILLIONTHS / 2).div_euclid(MILLIONTHS) } else { total }
    }
}

impl Table {
    /// Replaces `covers` with the covering values of each row of `batch`.
    pub(crate) fn cover_rows(&self, batch: &RecordBatch, covers: &mut Vec<Cover>) -> Result<()> {
        covers.clear();
        covers.resize(batch.num_rows(), Cover::default());
        if let Some(time) = &self.time {
            time.for_each(batch, |row, nanos| covers[row].times = TimeSpan::of(nanos))?;
        }
        self.sum.as_ref().map_or(Ok(()), |sum| sum.for_each(batch, |row, value| covers[row].sum = value))
    }
}
