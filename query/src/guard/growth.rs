//! The functions whose result, or work, can be far larger than their arguments.
//!
//! A failed allocation ends the process, so each call is sized from its arguments before it is made.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, FieldRef, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::concat::{self as operator, Concat};
use super::{BUILT, Current, size};
use crate::Error;

/// The most that one call may build for one batch of rows.
const MAX_CALL_BYTES: u64 = 128 << 20;
/// The most that all calls of an operator may.
const MAX_OPERATOR_BYTES: u64 = 4 * MAX_CALL_BYTES;
/// The most that is folded into a plan's constants, small ones aside. Each may be copied for every row of a batch.
const MAX_FOLDED_BYTES: u64 = 16 << 10;
/// A constant up to this size is about as wide as a column is anyway.
pub const SMALL_BYTES: u64 = 64;
const DAY_NANOS: f64 = 86_400e9;

/// At least the bytes that a function builds for one row.
type Estimate = fn(&Row) -> f64;

fn estimate_for(function: &str) -> Option<Estimate> {
    Some(match function {
        "repeat" => |row| row.bytes(0) * row.number(1),
        "lpad" | "rpad" => |row| row.number(1),
        "array_repeat" => |row| row.bytes(0).max(8.0) * row.number(1),
        "array_resize" => |row| row.bytes(0) + row.bytes(2).max(8.0) * row.number(1),
        "range" | "generate_series" => |row| 8.0 * row.series_length(),
        "replace" => |row| row.bytes(0) + (row.bytes(0) + 1.0) / row.bytes(1).max(1.0) * row.bytes(2),
        "regexp_replace" | "array_replace_n" | "array_replace_all" => |row| (row.bytes(0) + 1.0) * (row.bytes(2) + 1.0),
        "array_to_string" => |row| row.bytes(0) * (1.0 + row.bytes(1) + row.bytes(2)),
        // Each group can capture all of the text, and takes two bytes of the pattern.
        "regexp_match" => |row| row.bytes(0) * (1.0 + row.bytes(1) / 2.0),
        // It builds nothing, but takes this many steps.
        "levenshtein" => |row| row.bytes(0) * row.bytes(1),
        // So do these at worst, with far cheaper steps.
        "strpos" | "btrim" | "ltrim" | "rtrim" | "translate" | "array_has_all" | "array_has_any" => {
            |row| row.bytes(0) * row.bytes(1) / 64.0
        }
        "concat_ws" => |row| row.all_bytes() + row.bytes(0) * row.args.len() as f64,
        "encode" => |row| 2.0 * row.bytes(0),
        "to_char" => |row| 16.0 * row.bytes(1),
        "string_to_array" | "array_positions" => |row| 8.0 * row.bytes(0),
        operator::NAME
        | "concat"
        | "overlay"
        | "make_array"
        | "array_concat"
        | "array_append"
        | "array_prepend"
        | "array_replace"
        | "array_union"
        | "arrays_zip"
        | "map" => |row| row.all_bytes(),
        _ => return None,
    })
}

static CONCAT: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| Bounded::wrap(Arc::new(Concat::default().into())));

/// Puts a bounded function in the place of each that needs it.
pub(crate) fn bound_functions(functions: &mut Vec<Arc<ScalarUDF>>) {
    for function in functions.iter_mut().filter(|function| estimate_for(function.name()).is_some()) {
        *function = Bounded::wrap(function.clone());
    }
    functions.push(CONCAT.clone());
}

pub fn is_unbounded(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(binary) => binary.op == Operator::StringConcat,
        Expr::ScalarFunction(call) => estimate_for(call.name()).is_some() && !call.func.inner().is::<Bounded>(),
        _ => false,
    }
}

pub fn bound_call(expr: Expr) -> Transformed<Expr> {
    if !is_unbounded(&expr) {
        return Transformed::no(expr);
    }
    Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => CONCAT.call(vec![*left, *right]),
        Expr::ScalarFunction(ScalarFunction { func, args }) => Bounded::wrap(func).call(args),
        other => other,
    })
}

/// A function that refuses to build too much. It is never simplified, since that would bring the plain one back.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl Bounded {
    fn wrap(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        Arc::new(Bounded(function).into())
    }

    fn too_large(&self, limit: u64) -> DataFusionError {
        let name = self.name();
        Error::invalid(format!("{name} would need more than {limit} bytes for one batch of rows; give it less")).into()
    }

    /// An estimate can be far too high, so runs of rows that are each within the limit are judged by what they make.
    fn invoke_in_runs(
        &self,
        call: &ScalarFunctionArgs,
        limit: u64,
        estimate: impl Fn(usize) -> f64,
    ) -> Result<ColumnarValue> {
        let (current, mut results, mut built, mut start) = (Current::get(), Vec::new(), 0, 0);
        while start < call.number_rows {
            current.iter().try_for_each(|current| current.stop.check())?;
            let mut room = limit as f64;
            let fits = |row: &usize| {
                room -= estimate(*row);
                room >= 0.0
            };
            let rows = (start..call.number_rows).take_while(fits).count().max(1);
            let args = call.args.iter().map(|arg| match arg {
                ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(start, rows)),
                scalar => scalar.clone(),
            });
            let run = ScalarFunctionArgs { args: args.collect(), number_rows: rows, ..call.clone() };
            let result = self.0.inner().invoke_with_args(run)?.into_array(rows)?;
            built += size::bytes(&result, 0..rows);
            if built > limit {
                return Err(self.too_large(limit));
            }
            results.push(result);
            start += rows;
        }
        Ok(ColumnarValue::Array(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let current = Current::get();
        current.iter().try_for_each(|current| current.stop.check())?;
        let built = current.as_ref().and_then(|_| BUILT.get());
        let is_planning = current.is_some_and(|current| current.is_planning);
        // A call that fails while constants are folded stays in the plan, and is judged again with its rows.
        let limit = match is_planning {
            true => MAX_FOLDED_BYTES.saturating_sub(built.unwrap_or(0)).max(SMALL_BYTES),
            false => MAX_OPERATOR_BYTES.saturating_sub(built.unwrap_or(0)).min(MAX_CALL_BYTES),
        };
        let args = call.args.iter().map(Argument::new).collect::<Result<Vec<_>>>()?;
        let of_row = estimate_for(self.name()).unwrap_or(|_| 0.0);
        let estimate = |index| of_row(&Row { args: &args, index }).max(0.0);
        let (mut total, mut widest) = (0.0, 0.0_f64);
        for bytes in (0..call.number_rows.max(1)).map(estimate) {
            (total, widest) = (total + bytes, widest.max(bytes));
        }
        let rows = call.number_rows as u64;
        let result = if widest > limit as f64 {
            return Err(self.too_large(limit));
        } else if total > limit as f64 {
            self.invoke_in_runs(&call, limit, estimate)?
        } else {
            self.0.inner().invoke_with_args(call)?
        };
        let bytes = match &result {
            ColumnarValue::Array(array) => size::bytes(array, 0..array.len()),
            ColumnarValue::Scalar(scalar) => size::bytes(&scalar.to_array()?, 0..1) * rows,
        };
        if bytes > SMALL_BYTES {
            BUILT.set(built.map(|built| built + bytes));
        }
        Ok(result)
    }
}

struct Argument {
    /// One value for all rows, or one for each.
    values: ArrayRef,
    /// The same as integers, and what each counts: times and intervals are compared in nanoseconds.
    numbers: Option<(ArrayRef, f64)>,
}

impl Argument {
    fn new(value: &ColumnarValue) -> Result<Self> {
        let values = match value {
            ColumnarValue::Array(array) => array.clone(),
            ColumnarValue::Scalar(scalar) => scalar.to_array()?,
        };
        let unit = match values.data_type() {
            DataType::Date32 => Some(DAY_NANOS),
            DataType::Timestamp(TimeUnit::Second, _) => Some(1e9),
            DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1e6),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1e3),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(1.0),
            other => other.is_integer().then_some(1.0),
        };
        let numbers = unit.map(|unit| cast(&values, &DataType::Int64).map(|numbers| (numbers, unit))).transpose()?;
        Ok(Argument { values, numbers })
    }
}

/// One row of a call's arguments. One that is absent or null counts as nothing.
struct Row<'a> {
    args: &'a [Argument],
    index: usize,
}

impl Row<'_> {
    fn get(&self, position: usize) -> Option<(&Argument, usize)> {
        let arg = self.args.get(position)?;
        let index = self.index.min(arg.values.len().checked_sub(1)?);
        arg.values.is_valid(index).then_some((arg, index))
    }

    fn bytes(&self, position: usize) -> f64 {
        self.get(position).map_or(0, |(arg, index)| size::bytes(&arg.values, index..index + 1)) as f64
    }

    fn all_bytes(&self) -> f64 {
        (0..self.args.len()).map(|position| self.bytes(position)).sum()
    }

    /// An integer argument, as it is stored, and what it counts.
    fn integer(&self, position: usize) -> Option<(i64, f64)> {
        let (arg, index) = self.get(position)?;
        let (numbers, unit) = arg.numbers.as_ref()?;
        // An unsigned number that does not fit was cast to null.
        Some((if numbers.is_null(index) { i64::MAX } else { numbers.as_primitive::<Int64Type>().value(index) }, *unit))
    }

    fn number(&self, position: usize) -> f64 {
        self.integer(position).map_or(0.0, |(number, _)| number as f64)
    }

    /// The elements of `range(stop)` or `range(start, stop[, step])`.
    fn series_length(&self) -> f64 {
        if self.args.len() == 1 {
            return self.number(0);
        }
        let (Some((start, unit)), Some((stop, _))) = (self.integer(0), self.integer(1)) else { return 0.0 };
        let span = (i128::from(stop) - i128::from(start)) as f64 * unit;
        let step = match self.get(2) {
            Some((arg, index)) if *arg.values.data_type() == DataType::Interval(IntervalUnit::MonthDayNano) => {
                let step = arg.values.as_primitive::<IntervalMonthDayNanoType>().value(index);
                let days = [f64::from(step.months) * 28.0, f64::from(step.days), step.nanoseconds as f64 / DAY_NANOS];
                // Parts that pull against each other may never reach the end.
                if days.iter().any(|days| *days > 0.0) && days.iter().any(|days| *days < 0.0) {
                    return f64::INFINITY;
                }
                days.iter().sum::<f64>() * DAY_NANOS
            }
            Some(_) => self.number(2),
            None => 1.0,
        };
        // The function itself refuses a step of zero.
        if step == 0.0 { 0.0 } else { span / step }
    }
}
