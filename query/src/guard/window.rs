//! An aggregate over a window is evaluated for every row of a partition with no yield, and every result is kept.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, WindowFunctionDefinition,
};

use super::{Current, size};
use crate::{Error, Stop, mend};

/// The most that the results for one frame's rows may take, if each is as large as the latest.
const MAX_FRAME_BYTES: usize = 256 << 20;
/// The pool has reserved for results of about this size.
const SMALL_RESULT_BYTES: usize = 512;

pub fn is_unbounded(expr: &Expr) -> bool {
    let Expr::WindowFunction(call) = expr else { return false };
    // These take one step for each row, and give a number.
    matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if !matches!(function.name(), "count" | "sum" | "avg"))
}

pub fn bound_call(mut expr: Expr) -> Transformed<Expr> {
    let is_unbounded = is_unbounded(&expr);
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && is_unbounded
    {
        *function = Arc::new(Windowed(function.clone()).into());
    }
    Transformed::new_transformed(expr, is_unbounded)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Windowed(Arc<AggregateUDF>);

impl Windowed {
    fn watch(&self, accumulator: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        let stop = Current::get().map(|current| current.stop).unwrap_or_default();
        Box::new(Watched { function: self.0.clone(), accumulator, stop, frame_rows: 0 })
    }
}

impl AggregateUDFImpl for Windowed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.0.default_value(kind)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.watch(self.0.accumulator(args)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.watch(mend::sliding_accumulator(&self.0, args)?))
    }
}

#[derive(Debug)]
struct Watched {
    function: Arc<AggregateUDF>,
    accumulator: Box<dyn Accumulator>,
    stop: Stop,
    frame_rows: usize,
}

impl Accumulator for Watched {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.frame_rows += values.first().map_or(0, |column| column.len());
        self.accumulator.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.frame_rows = self.frame_rows.saturating_sub(values.first().map_or(0, |column| column.len()));
        self.accumulator.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.accumulator.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.stop.check()?;
        let result = self.accumulator.evaluate()?;
        let bytes = match result.data_type().is_primitive() {
            true => 0,
            false => size::bytes(&result.to_array()?, 0..1) as usize,
        };
        if bytes > SMALL_RESULT_BYTES && bytes * self.frame_rows > MAX_FRAME_BYTES {
            let name = self.function.name();
            let message = format!("{name} over this window would need more than {MAX_FRAME_BYTES} bytes; use GROUP BY");
            return Err(Error::invalid(message).into());
        }
        Ok(result)
    }

    fn size(&self) -> usize {
        self.accumulator.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.accumulator.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.accumulator.merge_batch(states)
    }
}
