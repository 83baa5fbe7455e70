//! Sums and statistics of floats over a frame that slides.
//!
//! DataFusion subtracts each value that leaves. One large value then wipes out the small ones that follow it, and an
//! infinity or an empty frame leaves NaN for good. Here only the values in the frame are ever added.

use std::fmt::Debug;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;

/// What is known of some rows. Each has a `y`, the first argument, and an `x`, the last.
trait Totals: Copy + Debug + Default + Send + Sync + 'static {
    fn of_row(y: f64, x: f64) -> Self;
    fn and(self, other: Self) -> Self;
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum(f64);

/// Means, and sums of the products of distances from them.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean_x: f64,
    mean_y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

/// A function's value, from the totals of at least one row and their number.
type Formula<T> = fn(T, f64) -> Option<f64>;

/// A queue made of two stacks, so that each row is added twice however wide the frame is.
#[derive(Debug)]
struct Frame<T> {
    formula: Formula<T>,
    /// For each of the older rows, its totals with those that came after it. The oldest is last.
    older: Vec<T>,
    newer: Vec<T>,
    all_newer: T,
}

/// The accumulator of the function `name`, if DataFusion's will not do for floats.
pub(super) fn accumulator(name: &str) -> Option<Box<dyn Accumulator>> {
    let statistic: Formula<Moments> = match name {
        "sum" => return Some(Frame::boxed(|Sum(sum), _| Some(sum))),
        "avg" => return Some(Frame::boxed(|Sum(sum), count| Some(sum / count))),
        "var" | "covar_samp" => |of, count| ratio(of.xy, count - 1.0),
        "var_pop" | "covar_pop" => |of, count| ratio(of.xy, count),
        "stddev" => |of, count| ratio(of.xx, count - 1.0).map(f64::sqrt),
        "stddev_pop" => |of, count| ratio(of.xx, count).map(f64::sqrt),
        "corr" => |of, _| ratio(of.xy, of.xx.sqrt() * of.yy.sqrt()),
        "regr_slope" => |of, _| ratio(of.xy, of.xx),
        "regr_intercept" => |of, _| ratio(of.xy, of.xx).map(|slope| of.mean_y - slope * of.mean_x),
        "regr_r2" => |of, _| ratio(of.xy * of.xy, of.xx * of.yy),
        "regr_avgx" => |of, _| Some(of.mean_x),
        "regr_avgy" => |of, _| Some(of.mean_y),
        "regr_sxx" => |of, _| Some(of.xx),
        "regr_syy" => |of, _| Some(of.yy),
        "regr_sxy" => |of, _| Some(of.xy),
        _ => return None,
    };
    Some(Frame::boxed(statistic))
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (below != 0.0).then(|| above / below)
}

impl Totals for Sum {
    fn of_row(y: f64, _: f64) -> Self {
        Sum(y)
    }

    fn and(self, other: Self) -> Self {
        Sum(self.0 + other.0)
    }
}

impl Totals for Moments {
    fn of_row(y: f64, x: f64) -> Self {
        // Zero, or NaN for an infinity.
        let (off_x, off_y) = (x * 0.0, y * 0.0);
        Moments { count: 1.0, mean_x: x, mean_y: y, xx: off_x * off_x, yy: off_y * off_y, xy: off_x * off_y + 0.0 }
    }

    /// By Chan's formula, which keeps the spread of equal values at exactly 0.
    fn and(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let (apart_x, apart_y) = (other.mean_x - self.mean_x, other.mean_y - self.mean_y);
        let (share, weight) = (other.count / count, self.count * other.count / count);
        Moments {
            count,
            mean_x: self.mean_x + apart_x * share,
            mean_y: self.mean_y + apart_y * share,
            xx: self.xx + other.xx + apart_x * apart_x * weight,
            yy: self.yy + other.yy + apart_y * apart_y * weight,
            xy: self.xy + other.xy + apart_x * apart_y * weight,
        }
    }
}

impl<T: Totals> Frame<T> {
    fn boxed(formula: Formula<T>) -> Box<dyn Accumulator> {
        Box::new(Frame { formula, older: Vec::new(), newer: Vec::new(), all_newer: T::default() })
    }
}

/// The rows in which no argument is null.
fn rows<T: Totals>(arguments: &[ArrayRef]) -> impl Iterator<Item = T> {
    let [y, x] = [0, arguments.len() - 1].map(|at| arguments[at].as_primitive::<Float64Type>());
    y.iter().zip(x).filter_map(|(y, x)| Some(T::of_row(y?, x?)))
}

impl<T: Totals> Accumulator for Frame<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for row in rows(arguments) {
            self.newer.push(row);
            self.all_newer = self.all_newer.and(row);
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in rows::<T>(arguments) {
            if self.older.is_empty() {
                let mut totals = T::default();
                for row in self.newer.drain(..).rev() {
                    totals = totals.and(row);
                    self.older.push(totals);
                }
                self.all_newer = T::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.older.len() + self.newer.len();
        let totals = self.older.last().copied().unwrap_or_default().and(self.all_newer);
        Ok(ScalarValue::Float64((count > 0).then(|| (self.formula)(totals, count as f64)).flatten()))
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of::<T>() * (self.older.capacity() + self.newer.capacity())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never merged")
    }
}
