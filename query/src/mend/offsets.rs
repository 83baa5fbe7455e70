//! `OFFSET` with no `LIMIT`.
//!
//! In a subquery, the sort below it is dropped, or replaced by one from above, so other rows are skipped.
//! With a limit it stays.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Limit, LogicalPlan, lit};

/// More rows than a query can read, and far from an overflow.
const ALL: i64 = 1 << 48;

pub(super) fn is_at_risk(node: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Limit(limit @ Limit { skip: Some(_), .. }) = node else { return Ok(false) };
    let is_open = limit.fetch.as_ref().is_none_or(|fetch| fetch.as_literal().is_some_and(|rows| rows.is_null()));
    Ok(is_open && node.exists(|below| Ok(matches!(below, LogicalPlan::Sort(_))))?)
}

pub(super) fn mend(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match (is_at_risk(&node)?, node) {
        (true, LogicalPlan::Limit(limit)) => {
            Transformed::yes(LogicalPlan::Limit(Limit { fetch: Some(Box::new(lit(ALL))), ..limit }))
        }
        (_, other) => Transformed::no(other),
    })
}
