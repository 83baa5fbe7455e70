//! `sum` and `avg` of floats over a frame that slides.
//!
//! DataFusion subtracts each value that leaves. One large value then wipes out the small ones that follow it, and an
//! infinity leaves NaN for good. Here only the values in the frame are ever added.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

/// A queue made of two stacks, so that each value is added twice however wide the frame is.
#[derive(Debug, Default)]
pub(super) struct FloatFrame {
    is_average: bool,
    /// For each of the older values, its sum with those that came after it. The oldest is last.
    older_sums: Vec<f64>,
    newer: Vec<f64>,
    newer_sum: f64,
}

impl FloatFrame {
    pub fn new(is_average: bool) -> Self {
        FloatFrame { is_average, ..FloatFrame::default() }
    }
}

impl Accumulator for FloatFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older_sums.is_empty() {
                let mut sum = 0.0;
                for value in self.newer.drain(..).rev() {
                    sum += value;
                    self.older_sums.push(sum);
                }
                self.newer_sum = 0.0;
            }
            self.older_sums.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.older_sums.len() + self.newer.len();
        let sum = self.older_sums.last().unwrap_or(&0.0) + self.newer_sum;
        Ok(ScalarValue::Float64((count > 0).then(|| if self.is_average { sum / count as f64 } else { sum })))
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of::<f64>() * (self.older_sums.capacity() + self.newer.capacity())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never merged")
    }
}
