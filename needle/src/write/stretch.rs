//! Rows that lie in other batches, and are copied a column at a time while they are encoded.
//!
//! A copy of a whole row group would fall out of the processor's cache, and take fresh memory from the system.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take};
use arrow::error::ArrowError;

/// Successive rows of a row group.
pub enum Stretch<'a> {
    /// All the rows of a batch.
    Whole(RecordBatch),
    /// The rows at these positions of one batch.
    Taken(&'a RecordBatch, UInt32Array),
    /// Rows of one or more batches of one schema, each given by its batch's number and its position there.
    Interleaved(&'a [&'a RecordBatch], Vec<(usize, usize)>),
}

impl From<RecordBatch> for Stretch<'_> {
    fn from(batch: RecordBatch) -> Self {
        Stretch::Whole(batch)
    }
}

impl Stretch<'_> {
    /// A copy of its rows.
    pub fn to_batch(&self) -> Result<RecordBatch, ArrowError> {
        let columns = (0..self.source().num_columns()).map(|number| self.column(number));
        RecordBatch::try_new(self.source().schema(), columns.collect::<Result<_, _>>()?)
    }

    /// A batch that has its columns.
    pub(super) fn source(&self) -> &RecordBatch {
        match self {
            Stretch::Whole(batch) => batch,
            Stretch::Taken(batch, _) => batch,
            Stretch::Interleaved(batches, _) => batches[0],
        }
    }

    pub(super) fn column(&self, number: usize) -> Result<ArrayRef, ArrowError> {
        let column = self.source().column(number);
        match self {
            Stretch::Whole(_) => Ok(column.clone()),
            // Looking at all of a column pays only if much of it is wanted.
            Stretch::Taken(_, rows) if (rows.len()..4 * rows.len()).contains(&column.len()) && is_uniform(column) => {
                Ok(column.slice(0, rows.len()))
            }
            Stretch::Taken(_, rows) => take(column, rows, None),
            Stretch::Interleaved(batches, rows) => {
                interleave(&batches.iter().map(|batch| &**batch.column(number)).collect::<Vec<_>>(), rows)
            }
        }
    }
}

/// Whether a column that has rows is all null or all one text, as many of a request's are. Their order is then moot.
fn is_uniform(column: &ArrayRef) -> bool {
    let Some(texts) = column.as_string_opt::<i32>().filter(|texts| texts.null_count() == 0) else {
        return column.null_count() == column.len();
    };
    let (offsets, len) = (texts.value_offsets(), texts.value(0).len());
    let bytes = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
    bytes[len..] == bytes[..bytes.len() - len] && texts.offsets().lengths().all(|other| other == len)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn columns_that_look_uniform_are_taken_like_any_other() {
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..2000 {
            let values: Vec<_> =
                [None, Some(""), Some("a"), Some("aa"), Some("b")].choose_multiple(&mut rng, 2).copied().collect();
            let texts: StringArray = (0..5).map(|_| values[usize::from(rng.random_bool(0.2))]).collect();
            let column: ArrayRef = Arc::new(texts.slice(1, 4));
            let batch = RecordBatch::try_from_iter([("text", column.clone())]).unwrap();
            let rows = UInt32Array::from_iter_values((0..rng.random_range(0..6)).map(|_| rng.random_range(0..4)));
            let expected = take(&column, &rows, None).unwrap();
            assert_eq!(&Stretch::Taken(&batch, rows).column(0).unwrap(), &expected);
        }
    }
}
