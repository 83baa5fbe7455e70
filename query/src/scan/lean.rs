//! Plans a query that one scan can answer whole, without DataFusion's optimizers, which would take longer than it.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, FetchType, Filter, LogicalPlan, SkipType, TableScan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::pushdown::{measure, unaliased};
use super::{LakeTable, Order, Output, ScanExec, ScanSpec, Shape, table_of};
use crate::mend::CHECKED_ARITHMETIC;

/// A plan, as one scan.
struct Lean<'a> {
    table: &'a LakeTable,
    filter: Option<&'a Filter>,
    shape: Shape,
    /// Whether the plan still has the table's own columns, by their own names.
    is_table: bool,
}

pub(super) async fn plan(state: &SessionState, plan: &LogicalPlan) -> Result<Option<ScanExec>> {
    let Some(Lean { table, filter, mut shape, .. }) = Lean::of(plan) else { return Ok(None) };
    // The full path words the error.
    let Ok(filters) = filter.into_iter().map(|filter| simplify(state, filter)).collect() else { return Ok(None) };
    shape.names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    let scan = table.plan(state, ScanSpec { filters, shape }).await?;
    Ok(Some(scan).filter(|scan| scan.spec().shape.partitions == 1))
}

fn simplify(state: &SessionState, filter: &Filter) -> Result<Expr> {
    let schema = filter.input.schema();
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(schema))
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    Ok(unnormalize_col(simplifier.simplify(simplifier.coerce(filter.predicate.clone(), schema)?)?))
}

impl<'a> Lean<'a> {
    fn of(plan: &'a LogicalPlan) -> Option<Self> {
        if let LogicalPlan::TableScan(scan @ TableScan { projection: None, fetch: None, filters, .. }) = plan {
            let table = table_of(scan).filter(|_| filters.is_empty())?;
            return Some(Lean {
                table,
                filter: None,
                shape: Shape::new(all_columns(table), Vec::new()),
                is_table: true,
            });
        }
        let [input] = plan.inputs()[..] else { return None };
        let mut lean = Lean::of(input)?;
        let place = |expr: &Expr| input.schema().maybe_index_of_column(unaliased(expr).try_as_col()?);
        let (shape, is_table) = (&mut lean.shape, std::mem::take(&mut lean.is_table));
        match (plan, &mut shape.output) {
            (LogicalPlan::SubqueryAlias(_), _) => lean.is_table = is_table,
            (LogicalPlan::Filter(filter), _) if is_table && lean.filter.is_none() && is_plain(filter) => {
                (lean.filter, lean.is_table) = (Some(filter), true);
            }
            (LogicalPlan::Aggregate(aggregate), output) if is_table && aggregate.group_expr.is_empty() => {
                let measures = aggregate.aggr_expr.iter().map(|call| measure(call, &lean.table.schema));
                *output = Output::Summary { key: None, measures: measures.collect::<Option<_>>()? };
            }
            (LogicalPlan::Projection(projection), Output::Columns(columns)) => {
                *columns = projection.expr.iter().map(|expr| Some(columns[place(expr)?])).collect::<Option<_>>()?;
            }
            (LogicalPlan::Projection(projection), Output::Summary { measures, .. }) => {
                *measures = projection.expr.iter().map(|expr| Some(measures[place(expr)?])).collect::<Option<_>>()?;
            }
            (LogicalPlan::Sort(sort), Output::Columns(columns)) if shape.limit.is_none() => {
                let [key] = &sort.expr[..] else { return None };
                place(&key.expr).filter(|place| columns[*place] == lean.table.view().time_column())?;
                shape.order = Some(Order { descending: !key.asc, nulls_first: key.nulls_first });
                shape.limit = sort.fetch;
            }
            (LogicalPlan::Limit(limit), output) => {
                let (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(fetch))) =
                    (limit.get_skip_type(), limit.get_fetch_type())
                else {
                    return None;
                };
                // A limit on the one row of a summary is no limit on what is read.
                match output {
                    Output::Columns(_) => shape.limit = shape.limit.into_iter().chain(fetch).min(),
                    Output::Summary { .. } if fetch == Some(0) => return None,
                    Output::Summary { .. } => {}
                }
            }
            _ => return None,
        }
        Some(lean)
    }
}

fn all_columns(table: &LakeTable) -> Output {
    Output::Columns((0..table.ids.len()).collect())
}

/// Whether a filter needs nothing of the analyzer but the coercion of its operands.
fn is_plain(filter: &Filter) -> bool {
    use Expr::{Between, BinaryExpr, Cast, Column, InList, IsNotNull, IsNull, Like, Literal, Negative, Not};
    let is_other = |expr: &Expr| {
        Ok(match expr {
            Between(_) | BinaryExpr(_) | Cast(_) | Column(_) | InList(_) | Like(_) | Literal(..) => false,
            IsNotNull(_) | IsNull(_) | Negative(_) | Not(_) => false,
            Expr::ScalarFunction(call) => !matches!(call.name(), "now" | CHECKED_ARITHMETIC),
            _ => true,
        })
    };
    let is_boolean = datafusion::logical_expr::ExprSchemable::get_type(&filter.predicate, filter.input.schema())
        .is_ok_and(|data_type| data_type == arrow::datatypes::DataType::Boolean);
    is_boolean && filter.predicate.exists(is_other).is_ok_and(|found| !found)
}
