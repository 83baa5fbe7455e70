//! Keeps DataFusion 54 from wrong answers, most of which come of its optimizer's rewrites.
//!
//! Its rules cannot be turned off one by one. So an expression that is at risk is written in another way, with the
//! same value, which the rule does not match. What has no such form is refused.

mod arithmetic;
mod comparisons;
mod in_lists;
mod powers;
mod scalars;
mod subqueries;
mod sum;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

pub(crate) use self::arithmetic::NAME as CHECKED_ARITHMETIC;
use self::in_lists::is_list;
pub(crate) use self::sum::{SUM, sum_overflow};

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

struct Mender<'a> {
    columns: &'a DFSchema,
    /// One list alone is not at risk.
    has_lists: bool,
}

/// Replaces the functions that are at fault, and adds the one that mended plans call.
pub(crate) fn functions(builder: &mut SessionStateBuilder) {
    let scalars = builder.scalar_functions().get_or_insert_default();
    powers::mend(scalars);
    scalars.push(arithmetic::CHECKED.clone());
    let aggregates = builder.aggregate_functions().get_or_insert_default();
    aggregates.retain(|function| function.name() != SUM.name());
    aggregates.push(SUM.clone());
}

/// Mends a plan that has not been optimized.
pub(crate) fn plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut lists, mut has_others) = (0, false);
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                lists += usize::from(is_list(expr));
                has_others = has_others
                    || scalars::may_be_at_risk(expr)
                    || arithmetic::may_be_at_risk(expr)
                    || comparisons::may_be_at_risk(expr)
                    || matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    if lists < 2 && !has_others {
        return Ok(plan);
    }
    let mended = plan.transform_up_with_subqueries(|node| {
        let is_filter = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let (names, columns) = (NamePreserver::new(&node), merge_schema(&node.inputs()));
        let mender = Mender { columns: &columns, has_lists: lists >= 2 };
        let mend_named = |expr: Expr| {
            let name = names.save(&expr);
            let mended = mender.mend(expr, if is_filter { Use::Required } else { Use::Value })?;
            Ok(if mended.transformed { mended.update_data(|expr| name.restore(expr)) } else { mended })
        };
        node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(mend_named),
            _ => mend_named(expr),
        })
    });
    Ok(mended?.data)
}

/// Mends a predicate that picks the rows for which it is true.
pub(crate) fn predicate(predicate: Expr, columns: &DFSchema) -> Result<Expr> {
    Ok(Mender { columns, has_lists: true }.mend(predicate, Use::Required)?.data)
}

/// Mends an expression that reads no column.
pub(crate) fn constant(expr: Expr) -> Result<Expr> {
    Ok(Mender { columns: &DFSchema::empty(), has_lists: true }.mend(expr, Use::Value)?.data)
}

impl Mender<'_> {
    fn mend(&self, expr: Expr, used: Use) -> Result<Transformed<Expr>> {
        let inner = match (&expr, used) {
            (Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }), Use::Required | Use::Alternative) => used,
            (Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }), Use::Required | Use::Alternative) => {
                Use::Alternative
            }
            (Expr::BinaryExpr(_), _) if is_list(&expr) => Use::PartOfList,
            _ => Use::Value,
        };
        let is_list_at_risk = self.has_lists && in_lists::is_at_risk(&expr, used);
        let expr = expr.map_children(|child| self.mend(child, inner))?;
        let expr = expr.transform_data(|expr| arithmetic::mend(expr, self.columns))?;
        expr.transform_data(|expr| comparisons::mend(expr, self.columns))?.transform_data(|expr| match expr {
            _ if is_list_at_risk => in_lists::hidden(expr).map(Transformed::yes),
            Expr::Exists(test) => {
                subqueries::check_correlation(&test.subquery).map(|()| Transformed::no(Expr::Exists(test)))
            }
            Expr::InSubquery(test) => subqueries::membership(test, used),
            Expr::SetComparison(comparison) => subqueries::comparison(comparison, used).map(Transformed::yes),
            other => Ok(scalars::mend(other, self.columns)),
        })
    }
}
