//! Times that nanoseconds or microseconds cannot hold.
//!
//! DataFusion reads a literal as nanoseconds, which fails outside the years 1678 to 2261. It then cuts it to a column's
//! microseconds, which moves a bound.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::core::greatest;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::comparisons::operands;
use super::scalars::is_constant;

pub(super) fn mend(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Cast(Cast { expr: text, field }) = &expr
        && let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type()
        && is_far(text)
    {
        return Ok(Transformed::yes(cast((**text).clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))));
    }
    exact_literals(expr, columns)?.transform_data(|expr| in_micros(expr, columns))
}

/// Compares nanoseconds with what may be a far time as microseconds. The simplifier would do the reverse, and get null.
fn in_micros(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let (mut has_far, mut has_column) = (false, false);
    for operand in operands(&expr) {
        if let Ok(DataType::Timestamp(TimeUnit::Microsecond, _)) = operand.get_type(columns) {
            has_far |= operand.exists(|part| Ok(is_far(part)))?;
            has_column |= !is_constant(operand);
        }
    }
    if !has_far && !has_column {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match operand.get_type(columns) {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone)) if has_far || !is_constant(&operand) => {
            Ok(Transformed::yes(lasting_cast(operand, DataType::Timestamp(TimeUnit::Microsecond, zone))))
        }
        _ => Ok(Transformed::no(operand)),
    })
}

/// The simplifier would drop a bare cast.
fn lasting_cast(time: Expr, to: DataType) -> Expr {
    greatest().call(vec![cast(time, to)])
}

fn exact_literals(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let compared = operands(&expr);
    let (has_far, has_nanos) = (compared.iter().copied().any(is_far), compared.iter().copied().any(may_have_nanos));
    if !has_far && !has_nanos {
        return Ok(Transformed::no(expr));
    }
    let time = compared.iter().filter(|operand| has_far || !is_constant(operand)).find_map(|operand| {
        let Ok(DataType::Timestamp(unit, zone)) = operand.get_type(columns) else { return None };
        (has_far || unit == TimeUnit::Microsecond).then_some(zone)
    });
    let Some(zone) = time else { return Ok(Transformed::no(expr)) };
    let [coarse, fine] =
        [TimeUnit::Microsecond, TimeUnit::Nanosecond].map(|unit| DataType::Timestamp(unit, zone.clone()));

    // One item of a list that stayed text would take the others back to nanoseconds.
    let expr = expr.map_children(|operand| {
        let is_whole = text_of(&operand).is_some_and(|text| !has_part_of_a_micro(text));
        Ok(if has_far && is_whole { Transformed::yes(cast(operand, coarse.clone())) } else { Transformed::no(operand) })
    })?;
    let floor = |operand: &Expr| {
        if is_far(operand) {
            return text_of(operand).is_some_and(has_part_of_a_micro).then(|| cast(operand.clone(), coarse.clone()));
        }
        let nanos = nanos(operand, &fine).filter(|nanos| nanos % 1000 != 0)?;
        Some(lit(ScalarValue::TimestampMicrosecond(Some(nanos.div_euclid(1000)), zone.clone())))
    };
    expr.transform_data(|expr| match operands(&expr).into_iter().any(|operand| floor(operand).is_some()) {
        true => in_nanos(expr, &fine, &floor).map(Transformed::yes),
        false => Ok(Transformed::no(expr)),
    })
}

/// The text of a literal, or of a `DATE` literal.
fn text_of(operand: &Expr) -> Option<&str> {
    match operand {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Date32 => text_of(expr),
        _ => operand.as_literal()?.try_as_str().flatten(),
    }
}

/// Whether it is a literal that starts with a year which nanoseconds do not cover.
pub(super) fn is_far(operand: &Expr) -> bool {
    let year = text_of(operand).and_then(|text| text.get(..5)?.strip_suffix('-')?.parse::<u16>().ok());
    year.is_some_and(|year| !(1678..=2261).contains(&year))
}

fn has_part_of_a_micro(text: &str) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// Spares the usual bounds of a query from being evaluated here.
pub(super) fn may_have_nanos(operand: &Expr) -> bool {
    match operand {
        Expr::Literal(..) => text_of(operand).is_some_and(has_part_of_a_micro),
        Expr::Cast(Cast { expr, .. }) => may_have_nanos(expr),
        _ => {
            let is_now = |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "now"));
            is_constant(operand) && operand.exists(is_now).is_ok_and(|found| !found)
        }
    }
}

/// The value of a constant time. If it has none, the plan's own evaluation says why.
fn nanos(operand: &Expr, fine: &DataType) -> Option<i64> {
    if !may_have_nanos(operand) {
        return None;
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    let time = simplifier.coerce(cast(operand.clone(), fine.clone()), &DFSchema::empty()).ok()?;
    match simplifier.simplify(time).ok()? {
        Expr::Literal(ScalarValue::TimestampNanosecond(nanos, _), _) => nanos,
        _ => None,
    }
}

/// A comparison with a time between two microseconds, of which `floor` gives the earlier. A bound stays one that a scan
/// can use.
fn in_nanos(expr: Expr, fine: &DataType, floor: &dyn Fn(&Expr) -> Option<Expr>) -> Result<Expr> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let bound = |left: Expr, op: Operator, right: Expr| match (floor(&left), floor(&right)) {
        (None, Some(right)) => binary_expr(left, if matches!(op, Lt | LtEq) { LtEq } else { Gt }, right),
        (Some(left), None) => binary_expr(left, if matches!(op, Lt | LtEq) { Lt } else { GtEq }, right),
        _ => binary_expr(left, op, right),
    };
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right }) => bound(*left, op, *right),
        Expr::Between(Between { expr, negated, low, high }) => {
            let is_within = bound((*expr).clone(), GtEq, *low).and(bound(*expr, LtEq, *high));
            if negated { Expr::Not(Box::new(is_within)) } else { is_within }
        }
        other => other.map_children(|time| Ok(Transformed::yes(lasting_cast(time, fine.clone()))))?.data,
    })
}
