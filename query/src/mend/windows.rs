//! Window functions. Over a frame that slides, DataFusion keeps something of rows that have left it.

use arrow::array::{Array, ArrayRef};
use datafusion::common::{ScalarValue, internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};

use super::frames;

/// Refuses the calls that cannot be mended.
pub(super) fn check(expr: &Expr) -> Result<()> {
    let Expr::WindowFunction(call) = expr else { return Ok(()) };
    let (name, params) = (call.fun.name(), &call.params);
    if matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)) && can_have_gaps(&params.window_frame) {
        return not_impl_err!(
            "an aggregate over a RANGE with two bounds on one side of the current row; use ROWS, GROUPS or a join"
        );
    }
    // `lead` then loses its place, and `lag` becomes `lead` to share a sort.
    let looks_further = matches!(name, "lead" | "lag") && params.args.get(1).is_some_and(|rows| *rows != lit(1_i64));
    if looks_further && params.null_treatment == Some(NullTreatment::IgnoreNulls) {
        return not_impl_err!("{name} with IGNORE NULLS and an offset other than 1; leave the nulls out with WHERE");
    }
    Ok(())
}

/// Whether it can be empty between two frames that are not. The rows before the gap would never be taken out.
fn can_have_gaps(frame: &WindowFrame) -> bool {
    use WindowFrameBound::{Following, Preceding};
    let is_aside = match (&frame.start_bound, &frame.end_bound) {
        (Preceding(far), Preceding(_)) | (Following(_), Following(far)) => !far.is_null(),
        _ => false,
    };
    is_aside && frame.units == WindowFrameUnits::Range
}

/// What takes the place of the function's own sliding accumulator. `count` needs none.
pub(crate) fn sliding_accumulator(function: &AggregateUDF, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
    let name = function.name();
    if args.is_distinct && !matches!(name, "min" | "max") {
        // A value would leave the frame with the first of its rows.
        return not_impl_err!("{name}(DISTINCT) over a frame that does not start at UNBOUNDED PRECEDING");
    }
    if let Some(frame) = frames::accumulator(name).filter(|_| args.return_type().is_floating()) {
        return Ok(frame);
    }
    if matches!(name, "min" | "max" | "bit_xor") {
        let null = ScalarValue::try_from(args.return_type())?;
        return Ok(Box::new(NullIfEmpty { inner: function.create_sliding_accumulator(args)?, values: 0, null }));
    }
    function.create_sliding_accumulator(args)
}

/// For an accumulator that repeats its last answer when the frame has no value left.
#[derive(Debug)]
struct NullIfEmpty {
    inner: Box<dyn Accumulator>,
    values: usize,
    null: ScalarValue,
}

fn count_values(arguments: &[ArrayRef]) -> usize {
    arguments[0].len() - arguments[0].logical_null_count()
}

impl Accumulator for NullIfEmpty {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values += count_values(arguments);
        self.inner.update_batch(arguments)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values = self.values.saturating_sub(count_values(arguments));
        self.inner.retract_batch(arguments)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.values == 0 { Ok(self.null.clone()) } else { self.inner.evaluate() }
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never merged")
    }
}
