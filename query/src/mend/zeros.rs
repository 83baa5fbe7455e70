//! `-0.0` and `0.0` are one value in SQL. DataFusion compares, sorts and hashes their bits.
//!
//! So whatever is compared gets `0.0` added, since the sum of the two zeros is the positive one.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, make_array};
use arrow::compute::kernels::numeric::add;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, Projection, SortExpr, lit,
};

use super::Wrapper;
use super::comparisons::operands;

/// The functions that compare their arguments, or the items of those.
const COMPARING: [&str; 13] = [
    "nullif",
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_union",
];

/// Whether `expr`, which has these `operands` if it is a comparison, may compare two zeros.
pub(super) fn may_be_at_risk(expr: &Expr, operands: &[&Expr]) -> bool {
    let may_be_zero = |operand: &&Expr| match operand.as_literal() {
        Some(ScalarValue::Int64(Some(value))) => *value == 0,
        Some(ScalarValue::Float64(Some(value))) => *value == 0.0,
        Some(ScalarValue::Utf8(Some(text))) => text.parse::<f64>() == Ok(0.0),
        _ => true,
    };
    match (expr, operands) {
        (Expr::Case(case), _) => case.expr.is_some(),
        (Expr::ScalarFunction(call), _) => COMPARING.contains(&call.name()),
        (_, [first, others @ ..]) => may_be_zero(first) && others.iter().any(may_be_zero),
        _ => false,
    }
}

/// Mends an expression that compares. That is due before constants are folded, and again once all types are known.
pub(super) fn in_comparison(mut expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    if !may_be_at_risk(&expr, &operands(&expr)) {
        return Ok(Transformed::no(expr));
    }
    let Expr::Case(Case { expr: Some(value), when_then_expr, .. }) = &mut expr else {
        return expr.map_children(|operand| positive(operand, columns));
    };
    let choices = when_then_expr.iter_mut().map(|(choice, _)| &mut **choice);
    let is_changed = make_positive(choices.chain([&mut **value]), columns)?;
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// Mends what an aggregate or a window function sorts, partitions or takes distinct values by.
pub(super) fn in_call(mut expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let is_changed = match &mut expr {
        Expr::AggregateFunction(call) => {
            let call = &mut call.params;
            let distinct = call.args.iter_mut().filter(|_| call.distinct);
            make_positive(distinct.chain(sorted_by(&mut call.order_by)), columns)?
        }
        Expr::WindowFunction(call) => {
            let call = &mut call.params;
            let distinct = call.args.iter_mut().filter(|_| call.distinct);
            make_positive(distinct.chain(&mut call.partition_by).chain(sorted_by(&mut call.order_by)), columns)?
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// Mends the keys of a node. The optimizer has made `DISTINCT`, set operations and `IN` into such nodes.
pub(super) fn in_keys(mut node: LogicalPlan, columns: &DFSchema) -> Result<Transformed<LogicalPlan>> {
    let is_changed = match &mut node {
        LogicalPlan::Sort(sort) => make_positive(sorted_by(&mut sort.expr), columns)?,
        LogicalPlan::Join(join) => make_positive(join.on.iter_mut().flat_map(|(left, right)| [left, right]), columns)?,
        LogicalPlan::Aggregate(aggregate) => make_columns_positive(&mut aggregate.group_expr, columns)?,
        LogicalPlan::RecursiveQuery(union) if union.is_distinct => {
            let mut is_changed = false;
            for term in [&mut union.static_term, &mut union.recursive_term] {
                let mut values = Vec::from_iter(term.schema().columns().into_iter().map(Expr::Column));
                if make_columns_positive(&mut values, term.schema())? {
                    (*term, is_changed) =
                        (Arc::new(LogicalPlan::Projection(Projection::try_new(values, term.clone())?)), true);
                }
            }
            is_changed
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(node, is_changed))
}

fn sorted_by(order: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    order.iter_mut().map(|key| &mut key.expr)
}

/// Says whether any of them changed.
fn make_positive<'a>(values: impl Iterator<Item = &'a mut Expr>, columns: &DFSchema) -> Result<bool> {
    change_each(values, |value| positive(value, columns))
}

/// The same for values whose names are those of a node's columns.
fn make_columns_positive(values: &mut [Expr], columns: &DFSchema) -> Result<bool> {
    let names = NamePreserver::new_for_projection();
    change_each(values.iter_mut(), |value| super::keeping_name(value, &names, &mut |value| positive(value, columns)))
}

fn change_each<'a>(
    values: impl Iterator<Item = &'a mut Expr>,
    change: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<bool> {
    let mut is_changed = false;
    for value in values {
        let mended = change(std::mem::take(value))?;
        (*value, is_changed) = (mended.data, is_changed || mended.transformed);
    }
    Ok(is_changed)
}

/// The same value, with no negative zero in it.
fn positive(value: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(kind) = value.get_type(columns).ok().filter(has_floats) else { return Ok(Transformed::no(value)) };
    if let Some(literal) = value.as_literal() {
        let values = make_array(positive_values(literal.to_array()?.to_data())?);
        return Ok(Transformed::yes(lit(ScalarValue::try_from_array(&values, 0)?)));
    }
    let zero = kind.is_floating().then(|| ScalarValue::new_zero(&kind)).transpose()?.map(lit);
    Ok(match (&value, zero) {
        (Expr::BinaryExpr(BinaryExpr { op: Operator::Plus, right, .. }), Some(zero)) if **right == zero => {
            Transformed::no(value)
        }
        (_, Some(zero)) => Transformed::yes(value + zero),
        (_, None) if Wrapper::PositiveZeros.is(&value) => Transformed::no(value),
        (_, None) => Transformed::yes(Wrapper::PositiveZeros.around(value)),
    })
}

fn has_floats(kind: &DataType) -> bool {
    match kind {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => has_floats(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::Dictionary(_, values) => has_floats(values),
        other => other.is_floating(),
    }
}

pub(super) fn positive_values(values: ArrayData) -> Result<ArrayData> {
    if values.data_type().is_floating() {
        let zero = ScalarValue::new_zero(values.data_type())?.to_scalar()?;
        let values: Arc<dyn Array> = make_array(values);
        return Ok(add(&values, &zero)?.to_data());
    }
    if !has_floats(values.data_type()) {
        return Ok(values);
    }
    let children = values.child_data().iter().cloned().map(positive_values).collect::<Result<_>>()?;
    Ok(values.into_builder().child_data(children).build()?)
}
