//! Keeps DataFusion 54 from wrong answers, most of which come of its optimizer's rewrites.
//!
//! Most of them cannot be turned off one by one. So an expression that is at risk is written in another way, with the
//! same value, which the rule does not match. What has no such form is refused. [`plan`] does that before
//! the optimizer. [`optimized`] comes after it, for what depends on the final filters, keys and types.

mod arithmetic;
mod comparisons;
mod frames;
mod in_lists;
mod laziness;
mod offsets;
mod planned;
mod powers;
mod rules;
mod scalars;
mod subqueries;
mod sums;
mod times;
mod windows;
mod wrappers;
mod zeros;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

pub(crate) use self::arithmetic::NAME as CHECKED_ARITHMETIC;
use self::in_lists::is_list;
pub(crate) use self::sums::{SUM, sum_overflow};
pub(crate) use self::windows::sliding_accumulator;
pub(crate) use self::wrappers::Wrapper;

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

/// Replaces the functions that are at fault, and adds those that mended plans call.
pub(crate) fn configure(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let scalars = builder.scalar_functions().get_or_insert_default();
    powers::mend(scalars);
    scalars.push(arithmetic::CHECKED.clone());
    scalars.extend(Wrapper::ALL.map(|wrapper| Arc::new(wrapper.udf())));
    let aggregates = builder.aggregate_functions().get_or_insert_default();
    for exact in [SUM.clone(), sums::AVG.clone()] {
        aggregates.retain(|function| function.name() != exact.name());
        aggregates.push(exact);
    }
    builder.with_optimizer_rules(rules::logical()).with_physical_optimizer_rules(rules::physical())
}

/// Takes off the calls that `statement::casts` put around casts, and leaves their names.
pub(crate) fn without_cast_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    let unwrap = |expr: Expr| {
        let is_named = Wrapper::NamedCast.is(&expr);
        Ok(match expr {
            Expr::ScalarFunction(mut call) if is_named => Transformed::yes(call.args.swap_remove(0)),
            other => Transformed::no(other),
        })
    };
    Ok(plan.transform_up_with_subqueries(|node| rewrite(node, |expr| expr.transform_up(unwrap)))?.data)
}

/// Mends a plan that has not been optimized.
pub(crate) fn plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let (mut lists, mut has_far_times, mut has_others) = (0, false, false);
    plan.apply_with_subqueries(|node| {
        planned::check(node)?;
        has_others = has_others || offsets::is_at_risk(node)?;
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                windows::check(expr)?;
                let operands = comparisons::operands(expr);
                lists += usize::from(is_list(expr));
                has_far_times |= times::is_far(expr);
                has_others = has_others
                    || in_lists::is_list_of_array(expr)
                    || scalars::may_be_at_risk(expr)
                    || arithmetic::may_be_at_risk(expr)
                    || operands.iter().any(|operand| times::may_have_nanos(operand))
                    || zeros::may_be_at_risk(expr, &operands)
                    || matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    if lists < 2 && !has_far_times && !has_others {
        return Ok(plan);
    }
    let mended = plan.transform_up_with_subqueries(|node| {
        let is_filter = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let mender = Mender { columns: &input_columns(&node), has_lists: lists >= 2 };
        let mended = rewrite(node, |expr| mender.mend(expr, if is_filter { Use::Required } else { Use::Value }))?;
        // The outermost one is safe as it is, and its sort can then spill.
        let mended = mended.transform_data(|node| node.map_children(offsets::mend))?;
        // A far time has become microseconds, which the nodes above must see.
        if has_far_times { mended.data.recompute_schema().map(Transformed::yes) } else { Ok(mended) }
    });
    Ok(mended?.data)
}

/// Mends a plan that has been optimized, but for the filters of its scans.
pub(crate) fn optimized(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mended = plan.transform_up_with_subqueries(|mut node| {
        if matches!(node, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(node));
        }
        let columns = input_columns(&node);
        let is_filter = matches!(node, LogicalPlan::Filter(_));
        // A join's keys are values, unlike its filter.
        let condition = if let LogicalPlan::Join(join) = &mut node { join.filter.take() } else { None };
        let mut mended = rewrite(node, |expr| settled(expr, is_filter, &columns))?;
        if let (LogicalPlan::Join(join), Some(condition)) = (&mut mended.data, condition) {
            (join.filter, mended.transformed) = (Some(guarded(condition, &columns)?), true);
        }
        mended.transform_data(|node| zeros::in_keys(node, &columns))
    });
    Ok(mended?.data)
}

/// Mends a filter that has been simplified, and is about to be compiled.
pub(crate) fn guarded(filter: Expr, columns: &DFSchema) -> Result<Expr> {
    Ok(settled(filter, true, columns)?.data)
}

fn settled(expr: Expr, is_filter: bool, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let zeros = |expr| zeros::in_comparison(expr, columns)?.transform_data(|expr| zeros::in_call(expr, columns));
    let part = |expr| in_lists::varying(expr).transform_data(zeros);
    expr.transform_up(part)?.transform_data(|expr| laziness::mend(expr, is_filter, columns))
}

/// Whether it is an aggregate with no plain key, which can give a row for no rows.
fn may_total_no_rows(node: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = node else { return false };
    aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_)))
}

fn input_columns(node: &LogicalPlan) -> DFSchemaRef {
    match &node.inputs()[..] {
        [only] => only.schema().clone(),
        inputs => Arc::new(merge_schema(inputs)),
    }
}

/// Rewrites each expression of a node, and keeps the names of its columns.
pub(crate) fn rewrite(
    node: LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| keeping_name(expr, &names, &mut change))
}

fn keeping_name(
    expr: Expr,
    names: &NamePreserver,
    change: &mut dyn FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<Expr>> {
    // The arguments of `grouping` must stay equal to the keys, names included.
    let is_grouping = matches!(&expr, Expr::AggregateFunction(call) if call.func.name() == "grouping");
    if is_grouping || matches!(expr, Expr::GroupingSet(_)) {
        return expr.map_children(|key| keeping_name(key, names, change));
    }
    let name = names.save(&expr);
    let changed = change(expr)?;
    Ok(if changed.transformed { changed.update_data(|expr| name.restore(expr)) } else { changed })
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
        in_lists::written_out(expr).transform_data(|expr| self.mend_written(expr, used))
    }

    fn mend_written(&self, expr: Expr, used: Use) -> Result<Transformed<Expr>> {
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
        let expr = expr.transform_data(|expr| times::mend(expr, self.columns))?;
        expr.transform_data(|expr| zeros::in_comparison(expr, self.columns))?.transform_data(|expr| match expr {
            _ if is_list_at_risk => in_lists::hidden(expr).map(Transformed::yes),
            Expr::Exists(test) => {
                subqueries::check_correlation(&test.subquery).map(|()| Transformed::no(Expr::Exists(test)))
            }
            Expr::ScalarSubquery(ref subquery) => {
                subqueries::check_having(subquery)?;
                // With no row it is null, whatever its column is.
                Ok(Transformed::yes(Wrapper::Nullable.around(expr)))
            }
            Expr::InSubquery(test) => subqueries::membership(test, used),
            Expr::SetComparison(comparison) => subqueries::comparison(comparison, used).map(Transformed::yes),
            other => Ok(scalars::mend(other, self.columns)),
        })
    }
}
