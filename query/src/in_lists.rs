//! Keeps DataFusion from merging `IN` lists where that changes the answer.
//!
//! Its simplifier combines two lists of one column as sets, with no regard for nulls, or for items that are columns.
//! `a IN (1) AND a NOT IN (NULL)` becomes `a IN (1)`, and `a NOT IN (1) OR a NOT IN (2)` true even for a null `a`.
//! The rule cannot be turned off, so a list that is at risk is put in a `CASE` of the same value.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, case, lit};

/// What an expression's value is used for.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// It must be true for a row to pass, so null is as good as false.
    Required,
    /// The same, but under an `OR`.
    Alternative,
    Value,
    /// A value that is part of a longer list of `OR`s.
    PartOfList,
}

/// Guards the lists of a plan that has not been optimized.
pub(crate) fn keep_apart(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut lists = 0;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                lists += usize::from(is_list(expr));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    if lists < 2 {
        return Ok(plan);
    }
    let guarded = plan.transform_up_with_subqueries(|node| {
        let is_filter = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let names = NamePreserver::new(&node);
        let guard_named = |expr: Expr| {
            let name = names.save(&expr);
            let guarded = guard(expr, if is_filter { Use::Required } else { Use::Value })?;
            Ok(if guarded.transformed { guarded.update_data(|expr| name.restore(expr)) } else { guarded })
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(guard_named),
            _ => guard_named(expr),
        })
    });
    Ok(guarded?.data)
}

/// Guards the lists of a predicate that picks the rows for which it is true.
pub(crate) fn keep_apart_in(predicate: Expr) -> Result<Expr> {
    Ok(guard(predicate, Use::Required)?.data)
}

/// `a = 1 OR a = 2` is made a list too.
fn is_list(expr: &Expr) -> bool {
    let is_item = |side: &Expr| {
        matches!(side, Expr::InList(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::Or, .. }))
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => is_item(left) && is_item(right),
        _ => matches!(expr, Expr::InList(_)),
    }
}

/// The lists that an index or statistics can serve are safe, and stay as they are.
fn is_at_risk(expr: &Expr, used: Use) -> bool {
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

fn guard(expr: Expr, used: Use) -> Result<Transformed<Expr>> {
    let inner = match (&expr, used) {
        (Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }), Use::Required | Use::Alternative) => used,
        (Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }), Use::Required | Use::Alternative) => Use::Alternative,
        (Expr::BinaryExpr(_), _) if is_list(&expr) => Use::PartOfList,
        _ => Use::Value,
    };
    let at_risk = is_at_risk(&expr, used);
    let expr = expr.map_children(|child| guard(child, inner))?;
    if !at_risk {
        return Ok(expr);
    }
    Ok(Transformed::yes(case(expr.data).when(lit(true), lit(true)).when(lit(false), lit(false)).end()?))
}
