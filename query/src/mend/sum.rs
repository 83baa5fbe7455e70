//! A `sum` that does not wrap: DataFusion's own, with integers added in 128 bits and narrowed at the end.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, UInt64Type};
use arrow::error::ArrowError;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{ScalarValue, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

const WIDE: DataType = DataType::Decimal128(38, 0);

pub(crate) static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| Arc::new(ExactSum(Sum::new()).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum(Sum);

/// An accumulator of wide values that takes and gives integers.
#[derive(Debug)]
struct Widened<A> {
    wide: A,
    integer: DataType,
}

pub(crate) fn sum_overflow() -> DataFusionError {
    ArrowError::ArithmeticOverflow("a sum does not fit in 64 bits".into()).into()
}

/// The field in which a sum is kept.
fn kept_as(result: &FieldRef) -> FieldRef {
    if result.data_type().is_integer() { Arc::new(Field::new(result.name(), WIDE, true)) } else { result.clone() }
}

fn widen(values: &[ArrayRef]) -> [ArrayRef; 1] {
    let wide: Decimal128Array = match values[0].as_primitive_opt::<Int64Type>() {
        Some(signed) => signed.unary(i128::from),
        None => values[0].as_primitive::<UInt64Type>().unary(i128::from),
    };
    [Arc::new(wide.with_data_type(WIDE))]
}

fn narrow(sums: &dyn Array, integer: &DataType) -> Result<ArrayRef> {
    cast_with_options(sums, integer, &DEFAULT_CAST_OPTIONS).map_err(|_| sum_overflow())
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(StateFieldsArgs { return_field: kept_as(&args.return_field), ..args })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let integer = args.return_field.data_type().clone();
        let wide = self.0.accumulator(AccumulatorArgs { return_field: kept_as(&args.return_field), ..args })?;
        Ok(if integer.is_integer() { Box::new(Widened { wide, integer }) } else { wide })
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            // DataFusion's has only 64 bits, and adds nulls.
            return not_impl_err!("sum(DISTINCT) over a frame that does not start at UNBOUNDED PRECEDING");
        }
        let integer = args.return_field.data_type().clone();
        let args = AccumulatorArgs { return_field: kept_as(&args.return_field), ..args };
        let wide = self.0.create_sliding_accumulator(args)?;
        Ok(if integer.is_integer() { Box::new(Widened { wide, integer }) } else { wide })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let integer = args.return_field.data_type().clone();
        let args = AccumulatorArgs { return_field: kept_as(&args.return_field), ..args };
        let wide = self.0.create_groups_accumulator(args)?;
        Ok(if integer.is_integer() { Box::new(Widened { wide, integer }) } else { wide })
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.update_batch(&widen(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.retract_batch(&widen(values))
    }

    fn supports_retract_batch(&self) -> bool {
        self.wide.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.wide.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.wide.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match (self.wide.evaluate()?, &self.integer) {
            (ScalarValue::Decimal128(Some(sum), ..), DataType::Int64) => {
                i64::try_from(sum).map(ScalarValue::from).map_err(|_| sum_overflow())
            }
            (sum, integer) => ScalarValue::try_from_array(&narrow(&sum.to_array()?, integer)?, 0),
        }
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.wide.size()
    }
}

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.wide.update_batch(&widen(values), groups, filter, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.wide.state(emit_to)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.wide.convert_to_state(&widen(values), filter)
    }

    fn supports_convert_to_state(&self) -> bool {
        self.wide.supports_convert_to_state()
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.wide.merge_batch(states, groups, filter, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        narrow(&self.wide.evaluate(emit_to)?, &self.integer)
    }

    fn size(&self) -> usize {
        self.wide.size()
    }
}
