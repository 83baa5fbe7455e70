//! A `sum` and an `avg` that do not wrap: DataFusion's own, run on a wider type and narrowed at the end.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Decimal256Type, Field, FieldRef, Int64Type, UInt64Type};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::sliding_accumulator;

const WIDE_INTEGER: DataType = DataType::Decimal128(38, 0);
/// No type is wider than 76 digits, and no query lasts long enough to fill the rest.
const MAX_ADDED_DIGITS: u8 = 63;

pub(crate) static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| Arc::new(Exact(Sum::new().into()).into()));
pub(super) static AVG: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| Arc::new(Exact(Avg::new().into()).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact(AggregateUDF);

/// An accumulator of wide values that takes and gives narrow ones.
#[derive(Debug)]
struct Widened<A> {
    wide: A,
    result: DataType,
}

pub(crate) fn sum_overflow() -> DataFusionError {
    ArrowError::ArithmeticOverflow("a sum or an average does not fit in its type".into()).into()
}

/// The type in which values are added, unless it is their own.
fn wide_type(kind: &DataType) -> Option<DataType> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Duration, Int64, UInt64};
    match kind {
        Int64 | UInt64 | Duration(_) => Some(WIDE_INTEGER),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(Decimal256(76, *scale))
        }
        _ => None,
    }
}

fn wide_field(field: &FieldRef) -> FieldRef {
    wide_type(field.data_type()).map_or_else(|| field.clone(), |wide| Arc::new(Field::new(field.name(), wide, true)))
}

/// What `make` gives for the same call on wide values.
fn widened<A>(args: AccumulatorArgs, make: impl FnOnce(AccumulatorArgs) -> Result<A>) -> Result<Widened<A>> {
    let (result, inputs) = (args.return_type().clone(), Vec::from_iter(args.expr_fields.iter().map(wide_field)));
    let wide = make(AccumulatorArgs { return_field: wide_field(&args.return_field), expr_fields: &inputs, ..args })?;
    Ok(Widened { wide, result })
}

fn widen(values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
    let values = &values[0];
    let integers: Decimal128Array = match values.data_type() {
        DataType::Int64 => values.as_primitive::<Int64Type>().unary(i128::from),
        DataType::UInt64 => values.as_primitive::<UInt64Type>().unary(i128::from),
        DataType::Duration(_) => return widen(&[convert(values, &DataType::Int64)?]),
        other => {
            if let Some(widest) = values.as_primitive_opt::<Decimal256Type>() {
                widest.validate_decimal_precision(MAX_ADDED_DIGITS).map_err(|_| sum_overflow())?;
            }
            return Ok([convert(values, wide_type(other).as_ref().unwrap_or(other))?]);
        }
    };
    Ok([Arc::new(integers.with_data_type(WIDE_INTEGER))])
}

fn narrow(sums: &dyn Array, result: &DataType) -> Result<ArrayRef> {
    match result {
        DataType::Duration(_) => convert(&convert(sums, &DataType::Int64)?, result),
        _ => convert(sums, result),
    }
}

fn convert(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(values, to, &DEFAULT_CAST_OPTIONS).map_err(|_| sum_overflow())
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let inputs = Vec::from_iter(args.input_fields.iter().map(wide_field));
        self.0.state_fields(StateFieldsArgs {
            return_field: wide_field(&args.return_field),
            input_fields: &inputs,
            ..args
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.return_type().is_floating() {
            return self.0.accumulator(args);
        }
        Ok(Box::new(widened(args, |args| self.0.accumulator(args))?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.return_type().is_floating() {
            return sliding_accumulator(&self.0, args);
        }
        Ok(Box::new(widened(args, |args| sliding_accumulator(&self.0, args))?))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if args.return_type().is_floating() {
            return self.0.create_groups_accumulator(args);
        }
        Ok(Box::new(widened(args, |args| self.0.create_groups_accumulator(args))?))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.inner().reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.update_batch(&widen(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.retract_batch(&widen(values)?)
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
        match (self.wide.evaluate()?, &self.result) {
            (ScalarValue::Decimal128(Some(sum), ..), DataType::Int64) => {
                i64::try_from(sum).map(ScalarValue::from).map_err(|_| sum_overflow())
            }
            (sum, result) => ScalarValue::try_from_array(&narrow(&sum.to_array()?, result)?, 0),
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
        self.wide.update_batch(&widen(values)?, groups, filter, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.wide.state(emit_to)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.wide.convert_to_state(&widen(values)?, filter)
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
        narrow(&self.wide.evaluate(emit_to)?, &self.result)
    }

    fn size(&self) -> usize {
        self.wide.size()
    }
}
