//! What the planner has already got wrong, so that it can only be refused.

use std::collections::HashSet;

use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, Join, JoinConstraint, JoinType, LogicalPlan, Projection};

pub(super) fn check(node: &LogicalPlan) -> Result<()> {
    match node {
        // The bare name of a key means the left side's, even in rows that have no left side.
        LogicalPlan::Join(Join {
            join_constraint: JoinConstraint::Using,
            join_type: JoinType::Right | JoinType::Full,
            ..
        }) => not_impl_err!("RIGHT or FULL JOIN with USING or NATURAL; write ON, and coalesce(a.key, b.key)"),
        LogicalPlan::Projection(projection) if takes_absent_key(projection)? => {
            not_impl_err!("* or only the right side's key from this LEFT JOIN with USING or NATURAL; write ON")
        }
        LogicalPlan::Aggregate(aggregate) if has_added_key(aggregate) => not_impl_err!(
            "ROLLUP, CUBE or GROUPING SETS of a column that the other keys determine; use GROUP BY and UNION ALL"
        ),
        _ => Ok(()),
    }
}

/// Of the two keys of `USING`, `*` keeps that of the table whose name sorts first, even if it may have no row.
fn takes_absent_key(projection: &Projection) -> Result<bool> {
    let is_taken = |key: &Expr| projection.expr.contains(key);
    projection.input.exists(|below| {
        let LogicalPlan::Join(Join { join_constraint: JoinConstraint::Using, join_type: JoinType::Left, on, .. }) =
            below
        else {
            return Ok(false);
        };
        Ok(on.iter().any(|(left, right)| right.try_as_col() < left.try_as_col() && is_taken(right) && !is_taken(left)))
    })
}

/// A column that the keys determine is added to every grouping set, so also to those that should total it.
fn has_added_key(aggregate: &Aggregate) -> bool {
    let [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] = &aggregate.group_expr[..] else { return false };
    let columns = aggregate.input.schema();
    let is_determined = |key: &Expr| {
        let place = key.try_as_col().and_then(|column| columns.maybe_index_of_column(column));
        let mut known = columns.functional_dependencies().iter();
        place.is_some_and(|at| known.any(|by| by.target_indices.contains(&at) && !by.source_indices.contains(&at)))
    };
    sets.iter().any(|set| {
        let mut seen = HashSet::new();
        set.iter().any(|key| !seen.insert(key) && is_determined(key))
    })
}
