//! Hands an optimized plan's orders and simple aggregates to its scans.
//!
//! The sort and the final aggregate stay in the plan, so its answer is right however a scan is split.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, LogicalPlan, Operator, Projection, Sort, TableScan, TableType, lit, when,
};
use datafusion::physical_plan::ExecutionPlan;

use super::prune::column_of;
use super::{LakeTable, Measure, Order, Output, ScanSpec, Shape, Top, table_of};
use crate::mend::SUM;

/// With a larger limit, few rows could be dropped early.
const MOST_LEADERS: usize = 20_000;

/// A scan whose shape is settled, in the guise of a table.
#[derive(Debug)]
struct Shaped {
    table: LakeTable,
    spec: ScanSpec,
}

pub(super) fn apply(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down_with_subqueries(|node| {
        let replacement = match &node {
            LogicalPlan::Aggregate(aggregate) => summarize(aggregate, None)?,
            LogicalPlan::Sort(sort) if let Some(first) = sort.expr.first() => {
                with_input(&node, order(&sort.input, without_zero(&first.expr), sort)?)?
            }
            _ => None,
        };
        Ok(replacement.map_or_else(|| Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

/// A float is sorted with `0.0` added, which makes its two zeros tie. They tie in a scan too.
fn without_zero(key: &Expr) -> &Expr {
    match key {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) if **right == lit(0.0_f64) => left,
        _ => key,
    }
}

fn with_input(node: &LogicalPlan, input: Option<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    let replace = |input: LogicalPlan| Ok(node.clone().map_children(|_| Ok(Transformed::yes(input.clone())))?.data);
    input.map(replace).transpose()
}

/// `plan` with its scan told of `sort`, if the first key of that, which is `key` here, is a column or a measure.
fn order(plan: &LogicalPlan, key: &Expr, sort: &Sort) -> Result<Option<LogicalPlan>> {
    let Some(place) = key.try_as_col().and_then(|column| plan.schema().maybe_index_of_column(column)) else {
        return Ok(None);
    };
    let below = |input: &LogicalPlan, key: Expr| with_input(plan, order(input, &key, sort)?);
    let order = Order { descending: !sort.expr[0].asc, nulls_first: sort.expr[0].nulls_first };
    let is_only_key = sort.expr.len() == 1;
    match plan {
        LogicalPlan::Projection(projection) => below(&projection.input, unaliased(&projection.expr[place]).clone()),
        LogicalPlan::SubqueryAlias(alias) => below(&alias.input, alias.input.schema().qualified_field(place).into()),
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.len() == 1 => {
            let top = place.checked_sub(1).zip(sort.fetch).map(|(place, count)| Top { place, order, count });
            summarize(aggregate, top)
        }
        LogicalPlan::TableScan(scan @ TableScan { fetch: None, .. }) if let Some(table) = table_of(scan) => {
            let whole = table.shape_of(scan.projection.as_ref());
            let shape = if whole.output.inputs()[place] == table.view().time_column() {
                // With a limit, a sort by more keys stops reading once it is past its first.
                let limit = sort.fetch.filter(|_| is_only_key);
                (is_only_key || sort.fetch.is_some()).then_some(Shape { order: Some(order), limit, ..whole })
            } else {
                let count = sort.fetch.filter(|count| *count <= MOST_LEADERS);
                count.map(|count| Shape { top: Some(Top { place, order, count }), ..whole })
            };
            shape.map(|shape| shaped(scan, table, shape)).transpose()
        }
        _ => Ok(None),
    }
}

/// The same aggregate, made of partial ones that its scan gives.
fn summarize(aggregate: &Aggregate, top: Option<Top>) -> Result<Option<LogicalPlan>> {
    let mut input = &*aggregate.input;
    while let LogicalPlan::SubqueryAlias(alias) = input {
        input = &alias.input;
    }
    let LogicalPlan::TableScan(scan @ TableScan { fetch: None, .. }) = input else { return Ok(None) };
    let Some(table) = table_of(scan) else { return Ok(None) };
    let is_text = |column: &usize| *table.schema.field(*column).data_type() == DataType::Utf8View;
    let key = match &aggregate.group_expr[..] {
        [] => None,
        [key] if let Some(key) = column_of(unaliased(key), &table.schema).filter(is_text) => Some(key),
        _ => return Ok(None),
    };
    let measures: Option<Vec<_>> = aggregate.aggr_expr.iter().map(|expr| measure(expr, &table.schema)).collect();
    // An aggregate can have more columns than it names: those that depend on its key.
    let is_whole = |measures: &Vec<_>| aggregate.schema.fields().len() == aggregate.group_expr.len() + measures.len();
    let Some(measures) = measures.filter(is_whole) else { return Ok(None) };
    let partial: Vec<String> = aggregate.schema.fields().iter().map(|field| field.name().clone()).collect();
    let column = |name: &String| Expr::Column(Column::new(Some(scan.table_name.clone()), name));
    let keys = Vec::from_iter(key.map(|_| column(&partial[0])));
    let merge = |(measure, name): (&Measure, &String)| match measure {
        Measure::Min(_) => min(column(name)),
        Measure::Max(_) => max(column(name)),
        Measure::Rows | Measure::Count(_) | Measure::Sum(_) => SUM.call(vec![column(name)]),
    };
    let merges = measures.iter().zip(&partial[keys.len()..]).map(merge).collect();
    let scan = shaped(scan, table, Shape { top, ..Shape::new(Output::Summary { key, measures }, partial) })?;
    let merged = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(scan), keys, merges)?);

    let restore = |((qualifier, field), merged): ((Option<&_>, &arrow::datatypes::FieldRef), Column)| {
        let merged = Expr::Column(merged);
        // A count is never null, and the plan above relies on its type saying so.
        let typed = match field.is_nullable() {
            true => merged,
            false => when(merged.clone().is_not_null(), merged).otherwise(lit(0_i64))?,
        };
        Ok(typed.alias_qualified(qualifier.cloned(), field.name()))
    };
    let columns = aggregate.schema.iter().zip(merged.schema().columns()).map(restore);
    let columns = columns.collect::<Result<_>>()?;
    Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(merged))?)))
}

/// The measure that an aggregate call over a table's own columns is.
pub(super) fn measure(call: &Expr, schema: &Schema) -> Option<Measure> {
    let (func, args) = match call {
        Expr::Alias(alias) => return measure(&alias.expr, schema),
        Expr::AggregateFunction(AggregateFunction {
            func,
            params: AggregateFunctionParams { args, distinct: false, filter: None, order_by, null_treatment: None },
        }) if order_by.is_empty() => (func, args),
        _ => return None,
    };
    let [argument] = &args[..] else { return None };
    if func.name() == "count" && argument.as_literal().is_some_and(|value| !value.is_null()) {
        return Some(Measure::Rows);
    }
    let column = column_of(argument, schema)?;
    match (func.name(), schema.field(column).data_type()) {
        ("count", _) => Some(Measure::Count(column)),
        ("min", DataType::Int64 | DataType::Timestamp(..)) => Some(Measure::Min(column)),
        ("max", DataType::Int64 | DataType::Timestamp(..)) => Some(Measure::Max(column)),
        ("sum", DataType::Int64) => Some(Measure::Sum(column)),
        _ => None,
    }
}

/// An expression without its names: `count(*) AS n` has two.
pub(super) fn unaliased(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

fn shaped(scan: &TableScan, table: &LakeTable, shape: Shape) -> Result<LogicalPlan> {
    let spec = ScanSpec { filters: unnormalize_cols(scan.filters.iter().cloned()), shape };
    let source = provider_as_source(Arc::new(Shaped { table: table.clone(), spec }));
    Ok(LogicalPlan::TableScan(TableScan::try_new(scan.table_name.clone(), source, None, Vec::new(), None)?))
}

#[async_trait]
impl TableProvider for Shaped {
    fn schema(&self) -> SchemaRef {
        self.table.output_schema(&self.spec.shape.output, &self.spec.shape.names)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if projection.is_some_and(|columns| !columns.iter().copied().eq(0..self.spec.shape.names.len())) {
            return datafusion::common::internal_err!("a plan was optimized again after its scans were shaped");
        }
        Ok(Arc::new(self.table.plan(state, self.spec.clone()).await?))
    }
}
