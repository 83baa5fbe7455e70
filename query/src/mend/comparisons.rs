//! Comparisons that DataFusion gets wrong: it puts `-0.0` below `0.0`, and cuts a time to a column's microseconds.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::core::greatest;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::scalars::is_constant;

/// Whether [`mend`] needs to see it.
pub(super) fn may_be_at_risk(expr: &Expr) -> bool {
    let operands = operands(expr);
    may_compare_zeros(&operands) || operands.into_iter().any(may_have_nanos)
}

pub(super) fn mend(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    if !may_be_at_risk(&expr) {
        return Ok(Transformed::no(expr));
    }
    let operands = operands(&expr);
    let time = operands.iter().filter(|operand| !is_constant(operand)).find_map(|operand| {
        operand.get_type(columns).ok().filter(|kind| matches!(kind, DataType::Timestamp(TimeUnit::Microsecond, _)))
    });
    if let Some(DataType::Timestamp(_, zone)) = time {
        let fine = DataType::Timestamp(TimeUnit::Nanosecond, zone.clone());
        let floor = |operand: &Expr| {
            let nanos = nanos(operand, &fine).filter(|nanos| nanos % 1000 != 0)?;
            Some(lit(ScalarValue::TimestampMicrosecond(Some(nanos.div_euclid(1000)), zone.clone())))
        };
        if operands.into_iter().any(|operand| floor(operand).is_some()) {
            return in_nanos(expr, &fine, &floor).map(Transformed::yes);
        }
    } else if may_compare_zeros(&operands) {
        // The sum of the two zeros is the positive one.
        return expr.map_children(|operand| match operand.get_type(columns) {
            Ok(kind) if kind.is_floating() => Ok(Transformed::yes(operand + lit(ScalarValue::new_zero(&kind)?))),
            _ => Ok(Transformed::no(operand)),
        });
    }
    Ok(Transformed::no(expr))
}

/// What a comparison compares, the first with each of the others.
fn operands(expr: &Expr) -> Vec<&Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![&**left, &**right],
        Expr::Between(Between { expr, low, high, .. }) => vec![&**expr, &**low, &**high],
        Expr::InList(InList { expr, list, .. }) => std::iter::once(&**expr).chain(list).collect(),
        _ => Vec::new(),
    }
}

fn may_compare_zeros(operands: &[&Expr]) -> bool {
    let may_be_zero = |operand: &&Expr| match operand.as_literal() {
        Some(ScalarValue::Int64(Some(value))) => *value == 0,
        Some(ScalarValue::Float64(Some(value))) => *value == 0.0,
        Some(ScalarValue::Utf8(Some(text))) => text.parse::<f64>() == Ok(0.0),
        _ => true,
    };
    operands.split_first().is_some_and(|(first, others)| may_be_zero(first) && others.iter().any(may_be_zero))
}

/// Spares the usual bounds of a query from being evaluated here.
fn may_have_nanos(operand: &Expr) -> bool {
    match operand {
        Expr::Literal(value, _) => {
            let fraction = value.try_as_str().flatten().and_then(|text| text.split_once('.'));
            fraction.is_some_and(|(_, digits)| digits.bytes().take_while(u8::is_ascii_digit).count() > 6)
        }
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
        // The simplifier would drop a bare cast.
        other => other.map_children(|time| Ok(Transformed::yes(greatest().call(vec![cast(time, fine.clone())]))))?.data,
    })
}
