//! Keeps what can fail from running on rows that a condition has ruled out, as in `m <> 0 AND 10 / m > 2`.
//!
//! DataFusion evaluates both sides of `AND` and `OR` for a whole batch, and the arguments of an aggregate before its
//! `FILTER`. Only `CASE` is lazy. The optimizer merges the filters of subqueries and turns a boolean `CASE` into `AND`
//! and `OR`, so this comes after it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr, lit};

/// A term may have to be written twice. Past this size it is not, or nesting would double it again and again.
const MAX_REPEATED_PARTS: usize = 1000;

/// With `is_filter`, null is as good as false.
pub(super) fn mend(expr: Expr, is_filter: bool, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = expr else {
        return expr.map_children(|child| mend(child, false, columns))?.transform_data(filter_first);
    };
    if !can_fail(&expr) {
        return Ok(Transformed::no(expr));
    }
    let (fallible, safe): (Vec<_>, Vec<_>) = split_binary_owned(expr, op).into_iter().partition(can_fail);
    let mut so_far = safe.into_iter().reduce(|left, right| binary_expr(left, op, right));
    for term in fallible {
        let term = mend(term, is_filter, columns)?.data;
        so_far = Some(match so_far {
            Some(first) => {
                let heeds_null = !is_filter && first.nullable(columns).unwrap_or(true);
                lazily(first, op, term, heeds_null)?
            }
            None => term,
        });
    }
    Ok(Transformed::yes(so_far.unwrap_or_default()))
}

fn can_fail(expr: &Expr) -> bool {
    let is_fallible = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. }) => {
                right.as_literal().is_none()
            }
            _ => matches!(part, Expr::Cast(_) | Expr::ScalarFunction(_)),
        })
    };
    expr.exists(is_fallible).unwrap_or(true)
}

/// `first op second`, with `second` evaluated only where `first` does not decide.
fn lazily(first: Expr, op: Operator, second: Expr, heeds_null: bool) -> Result<Expr> {
    let decisive = op == Operator::Or;
    if !heeds_null {
        let (if_true, otherwise) = if decisive { (lit(true), second) } else { (second, lit(false)) };
        return Ok(choice(first, [(true, if_true)], Some(otherwise)));
    }
    let mut parts = 0;
    second.apply(|_| {
        parts += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if parts > MAX_REPEATED_PARTS {
        return Ok(binary_expr(first, op, second));
    }
    let if_null = binary_expr(lit(ScalarValue::Boolean(None)), op, second.clone());
    Ok(choice(first, [(decisive, lit(decisive)), (!decisive, second)], Some(if_null)))
}

/// Evaluates an aggregate's arguments only for the rows that pass its `FILTER`.
fn filter_first(mut expr: Expr) -> Result<Transformed<Expr>> {
    let (args, filter) = match &mut expr {
        // With DISTINCT, the order must be by the argument as it is.
        Expr::AggregateFunction(call) if !call.params.distinct || call.params.order_by.is_empty() => {
            (&mut call.params.args, &call.params.filter)
        }
        Expr::WindowFunction(call) => (&mut call.params.args, &call.params.filter),
        _ => return Ok(Transformed::no(expr)),
    };
    let mut is_changed = false;
    if let Some(filter) = filter.as_deref().filter(|filter| !filter.is_volatile()) {
        for arg in args.iter_mut().filter(|arg| can_fail(arg) && arg.any_column_refs()) {
            (*arg, is_changed) = (choice(filter.clone(), [(true, std::mem::take(arg))], None), true);
        }
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// `CASE condition WHEN true THEN ...`, which evaluates `condition` once.
fn choice<const N: usize>(condition: Expr, branches: [(bool, Expr); N], otherwise: Option<Expr>) -> Expr {
    let branches = branches.map(|(value, then)| (Box::new(lit(value)), Box::new(then)));
    Expr::Case(Case::new(Some(Box::new(condition)), branches.into(), otherwise.map(Box::new)))
}
