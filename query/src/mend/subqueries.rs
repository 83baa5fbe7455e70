//! `EXISTS`, `IN`, `ANY` and `ALL` with a subquery.
//!
//! `IN` becomes a join that gives true or false, and never null. The join of `NOT IN` looks for nulls, but the
//! optimizer can filter them out first. `ANY` and `ALL` take a column of the outer query for the subquery's of the same
//! name.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, Subquery, cast, lit, scalar_subquery,
};

use super::{Use, may_total_no_rows};

/// Refuses a scalar subquery whose join would lose its `HAVING`.
pub(super) fn check_having(subquery: &Subquery) -> Result<()> {
    let is_lost = |node: &LogicalPlan| {
        let LogicalPlan::Filter(having) = node else { return Ok(false) };
        let is_total = matches!(&*having.input, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty());
        Ok(is_total && !having.input.all_out_ref_exprs().is_empty())
    };
    if subquery.subquery.exists(is_lost)? {
        return not_impl_err!("HAVING with no GROUP BY in a correlated subquery; put the condition in a CASE");
    }
    Ok(())
}

/// Refuses a subquery whose join would lose its `OFFSET`, or the row that an aggregate makes of no rows.
pub(super) fn check_correlation(subquery: &Subquery) -> Result<()> {
    let is_lost = |node: &LogicalPlan| {
        let is_at_risk = match node {
            LogicalPlan::Limit(limit) => !matches!(limit.get_skip_type()?, SkipType::Literal(0)),
            other => may_total_no_rows(other),
        };
        Ok(is_at_risk && !node.all_out_ref_exprs().is_empty())
    };
    if subquery.subquery.exists(is_lost)? {
        return not_impl_err!(
            "EXISTS or IN with a correlated subquery that has OFFSET, or an aggregate with no plain GROUP BY; \
             compare the value of a subquery, such as (SELECT count(*) ...) > 1"
        );
    }
    Ok(())
}

pub(super) fn membership(test: InSubquery, used: Use) -> Result<Transformed<Expr>> {
    check_correlation(&test.subquery)?;
    if !test.negated && matches!(used, Use::Required | Use::Alternative) {
        return Ok(Transformed::no(Expr::InSubquery(test)));
    }
    if !test.subquery.outer_ref_columns.is_empty() {
        return not_impl_err!("NOT IN, or the value of IN, with a correlated subquery; use EXISTS or NOT EXISTS");
    }
    let (plan, negated) = (test.subquery.subquery.clone(), test.negated);
    let count_null = |value: Expr| cast(value.is_null(), DataType::Int64);
    let item = Expr::Column(Column::from(plan.schema().qualified_field(0)));
    // Null if there are no items, and then not even a null is in doubt.
    let null_items = LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [max(count_null(item))])?.build()?;
    let nulls = scalar_subquery(Arc::new(null_items)) + count_null((*test.expr).clone());
    let in_doubt = nulls.gt(lit(0_i64)).is_true();
    if used == Use::Required {
        return Ok(Transformed::yes(Expr::InSubquery(test).and(Expr::Not(Box::new(in_doubt)))));
    }
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test }).is_true();
    let is_in = is_found.or(lit(ScalarValue::Boolean(None)).and(in_doubt));
    Ok(Transformed::yes(if negated { Expr::Not(Box::new(is_in)) } else { is_in }))
}

pub(super) fn comparison(comparison: SetComparison, used: Use) -> Result<Expr> {
    let SetComparison { expr, subquery, op, quantifier } = comparison;
    let negated = match (op, quantifier) {
        (Operator::Eq, SetQuantifier::Any) => false,
        (Operator::NotEq, SetQuantifier::All) => true,
        _ => return not_impl_err!("{op} {quantifier} with a subquery; compare with its min or max, or use EXISTS"),
    };
    Ok(membership(InSubquery { expr, subquery, negated }, used)?.data)
}
