//! The first rows of an order by one column. A reader drops those that cannot be among them before it decodes the rest.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, concat, filter, sort_limit};
use arrow::datatypes::Float64Type;
use datafusion::error::Result;

use super::Top;

/// The first values among the rows that one reader has found.
pub(super) struct Leaders {
    top: Top,
    /// In order, and at most `top.count`.
    values: Option<ArrayRef>,
}

impl Leaders {
    pub fn new(top: Top) -> Self {
        Leaders { top, values: None }
    }

    /// Takes in batches of the column, and fails each passing row that so many others now come before.
    pub fn sift(&mut self, batches: &mut [(&ArrayRef, &mut BooleanBuffer)]) -> Result<()> {
        self.fail_stragglers(batches)?;
        let passing =
            batches.iter().map(|(values, passing)| filter(values, &BooleanArray::new((*passing).clone(), None)));
        let all: Vec<ArrayRef> = passing.chain(self.values.take().map(Ok)).collect::<Result<_, _>>()?;
        if all.is_empty() {
            return Ok(());
        }
        let options = SortOptions { descending: self.top.order.descending, nulls_first: self.top.order.nulls_first };
        let all = concat(&Vec::from_iter(all.iter().map(AsRef::as_ref)))?;
        super::job::compact(self.values.insert(sort_limit(&all, Some(options), Some(self.top.count))?));
        self.fail_stragglers(batches)
    }

    fn fail_stragglers(&self, batches: &mut [(&ArrayRef, &mut BooleanBuffer)]) -> Result<()> {
        let (order, place) = (self.top.order, self.top.count.saturating_sub(1));
        let Some(leaders) = self.values.as_ref().filter(|values| values.len() > place) else { return Ok(()) };
        if leaders.is_null(place) && !order.nulls_first {
            return Ok(());
        }
        let mut last = leaders.slice(place, 1);
        // The two zeros tie, though not for the kernels, so the later one is the bound.
        if last.as_primitive_opt::<Float64Type>().is_some_and(|last| last.is_valid(0) && last.value(0) == 0.0) {
            last = Arc::new(Float64Array::from(vec![if order.descending { -0.0 } else { 0.0 }]));
        }
        let (last, keeps_up) = (Scalar::new(last), if order.descending { cmp::gt_eq } else { cmp::lt_eq });
        for (values, passing) in batches {
            let mut kept = super::filter::known_true(&keeps_up(*values, &last)?);
            if let Some(nulls) = values.nulls().filter(|_| order.nulls_first) {
                kept = &kept | &!nulls.inner();
            }
            **passing = &**passing & &kept;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scan::Order;

    #[test]
    fn both_zeros_tie_with_a_last_leader_that_is_either() {
        let values: ArrayRef = Arc::new(Float64Array::from(vec![-1.0, -0.0, 0.0, 1.0]));
        for (descending, kept) in [(false, [true, true, true, false]), (true, [false, true, true, true])] {
            let top = Top { place: 0, order: Order { descending, nulls_first: false }, count: 2 };
            let mut passing = BooleanBuffer::new_set(4);
            Leaders::new(top).sift(&mut [(&values, &mut passing)]).unwrap();
            assert_eq!(Vec::from_iter(&passing), kept);
        }
    }
}
