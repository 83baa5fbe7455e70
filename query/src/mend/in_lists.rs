//! `IN` lists that the simplifier would merge.
//!
//! It combines two lists of one column as sets, with no regard for nulls, or for items that are columns.
//! `a IN (1) AND a NOT IN (NULL)` becomes `a IN (1)`, and `a NOT IN (1) OR a NOT IN (2)` true even for a null `a`.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, case, lit};

use super::scalars::is_constant;
use super::{Use, Wrapper};

/// `a = 1 OR a = 2` is made a list too, and so is `a = ANY(array)` with a constant array.
pub(super) fn is_list(expr: &Expr) -> bool {
    let is_item = |side: &Expr| {
        is_list_of_array(side)
            || matches!(side, Expr::InList(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::Or, .. }))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => is_item(left) && is_item(right),
        _ => matches!(expr, Expr::InList(_)) || is_list_of_array(expr),
    }
}

/// The array and the value of `value = ANY(array)`.
fn array_and_value(expr: &Expr) -> Option<&[Expr; 2]> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.args[..].try_into().ok().filter(|_| call.name() == "array_has")
}

pub(super) fn is_list_of_array(expr: &Expr) -> bool {
    array_and_value(expr).is_some_and(|[array, _]| is_constant(array))
}

fn is_known(item: &Expr) -> bool {
    item.as_literal().is_some_and(|value| !value.is_null())
}

/// Makes `a = ANY([1, 2])` a list now, since an array can be too large to fold.
pub(super) fn written_out(expr: Expr) -> Transformed<Expr> {
    match array_and_value(&expr) {
        Some([Expr::ScalarFunction(array), value])
            if array.name() == "make_array" && !array.args.is_empty() && array.args.iter().all(is_known) =>
        {
            Transformed::yes(value.clone().in_list(array.args.clone(), false))
        }
        _ => Transformed::no(expr),
    }
}

/// The lists that an index or statistics can serve are safe, and stay as they are.
pub(super) fn is_at_risk(expr: &Expr, used: Use) -> bool {
    match (expr, used) {
        (Expr::InList(InList { list, negated: false, .. }), Use::Required | Use::Alternative) => {
            list.iter().any(|item| item.any_column_refs() || item.contains_outer())
        }
        (Expr::InList(InList { list, .. }), Use::Required) => !list.iter().all(is_known),
        (Expr::InList(_), _) => true,
        _ => is_list_of_array(expr) || (used == Use::Value && is_list(expr)),
    }
}

/// A `CASE` with the value of `list`.
pub(super) fn hidden(list: Expr) -> Result<Expr> {
    case(list).when(lit(true), lit(true)).when(lit(false), lit(false)).end()
}

/// A list is taken for constants if each item gives one value for no rows, as a `CASE` of several branches does.
pub(super) fn varying(mut expr: Expr) -> Transformed<Expr> {
    let Expr::InList(InList { list, .. }) = &mut expr else { return Transformed::no(expr) };
    let Some(item) = list.iter_mut().find(|item| item.any_column_refs()) else { return Transformed::no(expr) };
    *item = Wrapper::PerRow.around(std::mem::take(item));
    Transformed::yes(expr)
}
