//! Measures a plan's expressions as the optimizer may write them out.
//!
//! It puts a column's definition wherever the column is used, and repeats the operand of `BETWEEN` and `coalesce`.
//! Thirty levels of `a + a AS a` are a billion terms then.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast, Volatility};

use super::{growth, window};
use crate::Error;

const MAX_TERMS: u64 = 100_000;
/// Constant folding copies a literal with the expression around it.
const LITERAL_BYTES_PER_TERM: usize = 256;
/// An operator may copy its literals for each row of a batch, unless it only compares with them.
const MAX_COPIED_BYTES: u64 = 32 << 10;
/// A value of a fixed-size type takes its whole width, even if it is null.
const MAX_FIXED_WIDTH: u64 = 4096;
/// Arrow parses the name of a type by recursion.
const MAX_TYPE_NAME_BYTES: usize = 512;

/// What one walk over a plan finds.
#[derive(Default)]
pub(crate) struct Findings {
    /// It calls `now()`, `random()` or the like.
    pub is_volatile: bool,
    /// It needs [`bound_plan`](super::bound_plan).
    pub has_unbounded_calls: bool,
    /// The bytes of long literals in the operator that is being weighed.
    copied_bytes: u64,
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

    /// The same for an expression whose columns are all stored ones.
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
        self.copied_bytes = 0;
        plan.apply_expressions(|expr| {
            weights.push(self.weigh(expr, &columns)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let has_rows = plan.inputs().iter().any(|input| !matches!(input, LogicalPlan::EmptyRelation(_)));
        if has_rows && self.copied_bytes > MAX_COPIED_BYTES {
            return refuse(format!("more than {MAX_COPIED_BYTES} bytes of literals would be copied for each row"));
        }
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
            let compares = matches!(expr, Expr::BinaryExpr(_) | Expr::Like(_) | Expr::InList(_) | Expr::Between(_));
            if compares {
                self.copied_bytes -= long_literal_bytes(child);
            }
            operands += weight;
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.has_unbounded_calls |= growth::is_unbounded(expr) || window::is_unbounded(expr);
        self.copied_bytes += long_literal_bytes(expr);
        if let Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) = expr {
            check_width(field.data_type())?;
        }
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
            return refuse(format!("an expression has more than {MAX_TERMS} terms once its columns are written out"));
        }
        Ok(weight)
    }
}

fn long_literal_bytes(expr: &Expr) -> u64 {
    let bytes = match expr {
        Expr::Literal(ScalarValue::Binary(Some(bytes)), _) => bytes.len() as u64,
        Expr::Literal(value, _) => value.try_as_str().flatten().map_or(0, |text| text.len() as u64),
        _ => 0,
    };
    if bytes > growth::SMALL_BYTES { bytes } else { 0 }
}

/// Checks the type that `arrow_cast` is given, before the planner parses it.
pub(crate) fn check_type_name(name: &str) -> Result<()> {
    if name.len() > MAX_TYPE_NAME_BYTES {
        return refuse(format!("the name of a type has more than {MAX_TYPE_NAME_BYTES} bytes"));
    }
    name.parse().map_or(Ok(()), |kind| check_width(&kind))
}

fn check_width(kind: &DataType) -> Result<()> {
    fn width(kind: &DataType) -> u64 {
        match kind {
            DataType::FixedSizeBinary(bytes) => *bytes as u64,
            DataType::FixedSizeList(item, size) => width(item.data_type()).saturating_mul(*size as u64),
            DataType::Struct(fields) => {
                fields.iter().map(|field| width(field.data_type())).fold(0, u64::saturating_add)
            }
            DataType::Union(fields, _) => {
                fields.iter().map(|(_, field)| width(field.data_type())).fold(0, u64::saturating_add)
            }
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item)
            | DataType::Map(item, _)
            | DataType::RunEndEncoded(_, item) => width(item.data_type()),
            DataType::Dictionary(_, values) => width(values),
            other => other.primitive_width().unwrap_or(1) as u64,
        }
    }
    match width(kind) > MAX_FIXED_WIDTH {
        true => refuse(format!("a value of type {kind} takes more than {MAX_FIXED_WIDTH} bytes")),
        false => Ok(()),
    }
}

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::invalid(message).into())
}
