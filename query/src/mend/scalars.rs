//! Casts and regular expressions that the simplifier would replace with something that is not the same.
//!
//! It drops a cast that is compared with a literal, even one that loses something: `CAST(t AS TIMESTAMP(0)) = x`
//! becomes `t = x`. It turns a plain pattern into a `LIKE` with its backslashes unescaped, and `.*` into `IS NOT NULL`.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, lit};

/// Whether [`mend`] needs to see it.
pub(super) fn may_be_at_risk(expr: &Expr) -> bool {
    cast_of_rows(expr).is_some() || pattern(expr).is_some_and(is_misread)
}

pub(super) fn mend(mut expr: Expr, columns: &DFSchema) -> Transformed<Expr> {
    let is_try = matches!(expr, Expr::TryCast(_));
    let is_lossy =
        |(operand, to): (&Expr, &DataType)| operand.get_type(columns).is_ok_and(|from| loses(&from, to, is_try));
    if cast_of_rows(&expr).is_some_and(is_lossy) {
        // The greatest of one value is that value.
        return Transformed::yes(datafusion::functions::core::greatest().call(vec![expr]));
    }
    if !pattern(&expr).is_some_and(is_misread) {
        return Transformed::no(expr);
    }
    // An empty group matches anywhere, and makes the pattern no plain one.
    let regroup = |pattern: &mut Expr| *pattern = binary_expr(lit("()"), Operator::StringConcat, pattern.clone());
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { right, .. }) => regroup(right),
        Expr::ScalarFunction(call) => regroup(&mut call.args[1]),
        _ => {}
    }
    Transformed::yes(expr)
}

/// The operand and the type of a cast, unless it is a constant.
fn cast_of_rows(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) if !is_constant(expr) => {
            Some((&**expr, field.data_type()))
        }
        _ => None,
    }
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs() && !expr.contains_outer()
}

/// Whether a cast that the simplifier knows can round, shift or give up on a value.
fn loses(from: &DataType, to: &DataType, is_try: bool) -> bool {
    if let (DataType::Timestamp(from_unit, from_zone), DataType::Timestamp(to_unit, to_zone)) = (from, to)
        && (to_unit < from_unit || (from_zone.is_none() && to_zone.is_some()))
    {
        return true;
    }
    from != to && (from.is_decimal() || (is_try && (from.is_integer() || from.is_temporal())))
}

fn pattern(expr: &Expr) -> Option<&Expr> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch, right, ..
        }) => Some(&**right),
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => call.args.get(1),
        _ => None,
    }
}

fn is_misread(pattern: &Expr) -> bool {
    match pattern.as_literal() {
        Some(value) => value.try_as_str().flatten().is_some_and(|text| text.contains('\\') || text == ".*"),
        None => is_constant(pattern),
    }
}
