//! Measures a plan's expressions as the optimizer may write them out.
//!
//! It puts a column's definition wherever the column is used, and repeats the operand of `BETWEEN` and `coalesce`.
//! Thirty levels of `a + a AS a` are a billion terms then.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::growth;
use crate::Error;

const MAX_TERMS: u64 = 100_000;
/// Constant folding copies a literal with the expression around it.
const LITERAL_BYTES_PER_TERM: usize = 256;

/// What one walk over a plan finds.
#[derive(Default)]
pub(crate) struct Findings {
    /// It calls `now()`, `random()` or the like.
    pub is_volatile: bool,
    /// It needs [`bound_plan`](super::bound_plan).
    pub has_unbounded_calls: bool,
}

/// The terms that each computed column stands for.
type Weights = HashMap<String, u64>;

impl Findings {
    /// Fails if the plan would grow too large.
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut findings = Findings::default();
        findings.weigh_plan(plan)?;
        Ok(findings)
    }

    /// The same for an expression without columns.
    pub fn of_expr(expr: &Expr) -> Result<Self> {
        let mut findings = Findings::default();
        findings.weigh(expr, &Weights::new())?;
        Ok(findings)
    }

    fn weigh_plan(&mut self, plan: &LogicalPlan) -> Result<Weights> {
        let mut columns = Weights::new();
        for input in plan.inputs() {
            for (name, weight) in self.weigh_plan(input)? {
                let known = columns.entry(name).or_default();
                *known = weight.max(*known);
            }
        }
        plan.apply_subqueries(|subquery| self.weigh_plan(subquery).map(|_| TreeNodeRecursion::Continue))?;
        let mut weights = Vec::new();
        plan.apply_expressions(|expr| {
            weights.push(self.weigh(expr, &columns)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if let LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) = plan {
            let computed = plan.schema().fields().iter().zip(weights).filter(|(_, weight)| *weight > 1);
            columns = computed.map(|(field, weight)| (field.name().clone(), weight)).collect();
        }
        Ok(columns)
    }

    fn weigh(&mut self, expr: &Expr, columns: &Weights) -> Result<u64> {
        let mut operands = 0;
        let mut first = None;
        expr.apply_children(|child| {
            let weight = self.weigh(child, columns)?;
            first.get_or_insert(weight);
            operands += weight;
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.has_unbounded_calls |= growth::is_unbounded(expr);
        let weight = match expr {
            Expr::Column(column) => columns.get(&column.name).copied().unwrap_or(1),
            Expr::Literal(value, _) => 1 + (value.size() / LITERAL_BYTES_PER_TERM) as u64,
            Expr::Alias(_) => operands,
            Expr::Between(_) => 1 + operands + first.unwrap_or(0),
            Expr::ScalarFunction(call) => {
                self.is_volatile |= call.func.signature().volatility != Volatility::Immutable;
                1 + operands * if matches!(call.name(), "coalesce" | "nvl") { 2 } else { 1 }
            }
            _ => 1 + operands,
        };
        if weight > MAX_TERMS {
            let message = format!("an expression has more than {MAX_TERMS} terms once its columns are written out");
            return Err(Error::invalid(message).into());
        }
        Ok(weight)
    }
}
