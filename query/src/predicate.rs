//! A delete task's predicate: one SQL expression, which means what it would in a query's `WHERE`.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use formats::ingest::DocMapping;
use iceberg::spec::ManifestEntryRef;
use lake::engine::RowFilter;

use crate::scan::Sieve;
use crate::{Error, Result, Stop, functions, guard, mend, parse_expression, standalone_state};

struct Predicate {
    /// The columns that it reads, in the order that `test` has them.
    columns: SchemaRef,
    test: Arc<dyn PhysicalExpr>,
    sieve: Sieve,
}

/// The lake's [`Predicates`](lake::engine::Predicates).
pub fn compile(mapping: &DocMapping, schema: &SchemaRef, sql: &str) -> Result<Box<dyn RowFilter>, String> {
    Ok(Box::new(Predicate::new(mapping, schema, sql).map_err(|error| error.message)?))
}

impl Predicate {
    fn new(mapping: &DocMapping, schema: &SchemaRef, sql: &str) -> Result<Self> {
        let (state, all) = (standalone_state(), Arc::new(DFSchema::try_from(schema.clone())?));
        let fields = schema.fields().iter().map(|field| field.name().as_str());
        let parsed = ExprWithAlias { expr: parse_expression(sql, fields)?, alias: None };
        let expr = state.create_logical_expr_from_sql_expr(parsed, &all)?;
        expr.apply(|part| Ok(check(part).map(|()| TreeNodeRecursion::Continue)?))?;
        guard::Findings::of_expr(&expr)?;
        let expr = guard::bound_expr(expr)?.data;

        let context = SimplifyContext::builder().with_schema(all.clone());
        let simplifier = ExprSimplifier::new(context.with_config_options(state.config_options().clone()).build());
        let expr = simplifier.coerce(mend::predicate(functions::bind_expr(expr, mapping)?, &all)?, &all)?;
        match expr.get_type(&*all)? {
            DataType::Boolean => {}
            other => return Err(Error::invalid(format!("it must be true or false for each row, but gives {other}"))),
        }
        let expr = guard::as_planning(&Stop::default(), || simplifier.simplify(expr))?;

        let read = expr.column_refs().into_iter().map(|column| schema.index_of(&column.name));
        let columns = Arc::new(schema.project(&read.collect::<Result<Vec<_>, _>>()?)?);
        let sieve = Sieve::new(&expr, schema, &mapping.key_fields);
        let test = state.create_physical_expr(mend::guarded(expr, &all)?, &DFSchema::try_from(columns.clone())?)?;
        Ok(Predicate { test, columns, sieve })
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let places = self.columns.fields().iter().map(|field| rows.schema_ref().index_of(field.name()));
        let rows = rows.project(&places.collect::<Result<Vec<_>, _>>()?)?;
        let verdicts = self.test.evaluate(&rows)?.into_array(rows.num_rows())?;
        Ok(as_boolean_array(&verdicts)?.clone())
    }
}

/// Refuses what depends on more than one row, or could give another answer when a task is run again.
fn check(part: &Expr) -> Result<()> {
    let refused = match part {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            format!("{}(), whose value varies; write the value out", call.name())
        }
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => "an aggregate or a window function".into(),
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_) => "a subquery".into(),
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => "a parameter".into(),
        Expr::Unnest(_) => "unnest()".into(),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("it cannot have {refused}")))
}

impl RowFilter for Predicate {
    fn reads(&self, column: &str) -> bool {
        self.columns.fields().find(column).is_some()
    }

    fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray, String> {
        self.evaluate(rows).map_err(|error| error.message)
    }

    fn keys(&self) -> Option<(&str, &[String])> {
        self.sieve.keys()
    }

    fn may_match(&self, files: &[ManifestEntryRef]) -> Vec<bool> {
        files.iter().map(|file| self.sieve.may_pass(file)).collect()
    }
}
