//! `IN` lists that the simplifier would merge.
//!
//! It combines two lists of one column as sets, with no regard for nulls, or for items that are columns.
//! `a IN (1) AND a NOT IN (NULL)` becomes `a IN (1)`, and `a NOT IN (1) OR a NOT IN (2)` true even for a null `a`.

use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, case, lit};

use super::Use;

/// `a = 1 OR a = 2` is made a list too.
pub(super) fn is_list(expr: &Expr) -> bool {
    let is_item = |side: &Expr| {
        matches!(side, Expr::InList(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::Or, .. }))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => is_item(left) && is_item(right),
        _ => matches!(expr, Expr::InList(_)),
    }
}

/// The lists that an index or statistics can serve are safe, and stay as they are.
pub(super) fn is_at_risk(expr: &Expr, used: Use) -> bool {
    let is_known = |item: &Expr| item.as_literal().is_some_and(|value| !value.is_null());
    match (expr, used) {
        (Expr::InList(InList { list, negated: false, .. }), Use::Required | Use::Alternative) => {
            list.iter().any(|item| item.any_column_refs() || item.contains_outer())
        }
        (Expr::InList(InList { list, .. }), Use::Required) => !list.iter().all(is_known),
        (Expr::InList(_), _) => true,
        _ => used == Use::Value && is_list(expr),
    }
}

/// A `CASE` with the value of `list`.
pub(super) fn hidden(list: Expr) -> Result<Expr> {
    case(list).when(lit(true), lit(true)).when(lit(false), lit(false)).end()
}
