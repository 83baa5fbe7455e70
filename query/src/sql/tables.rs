//! All that a statement can name: the tenant's tables, and the functions. No file, URL or setting is among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{DFSchema, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::TableReference;
use lake::engine::View;

use crate::guard::{self, Findings};
use crate::scan::LakeTable;
use crate::{ErrorKind, Session, Statement};

pub struct Tables<'a> {
    session: &'a Session,
    /// A failure counts only if the name is no CTE's.
    named: BTreeMap<String, crate::Result<Arc<LakeTable>>>,
}

impl<'a> Tables<'a> {
    pub async fn of(session: &'a Session, statement: &Statement) -> Self {
        let mut named = BTreeMap::new();
        for name in statement.tables().map(String::from).collect::<Vec<_>>() {
            let table = session.table(&name).await;
            named.insert(name, table);
        }
        Tables { session, named }
    }

    pub fn view(&self, name: &str) -> Option<&View> {
        Some(self.named.get(name)?.as_ref().ok()?.view())
    }

    /// Those that exist, by name.
    pub fn views(&self) -> impl Iterator<Item = (&str, &View)> + Clone {
        self.named.iter().filter_map(|(name, table)| Some((name.as_str(), table.as_ref().ok()?.view())))
    }

    fn constant(&self, expr: Expr) -> Result<Expr> {
        if Findings::of_expr(&expr)?.is_volatile {
            self.session.fix_time();
        }
        let state = self.session.state();
        let context = SimplifyContext::builder()
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        simplifier
            .simplify(simplifier.coerce(crate::mend::constant(guard::bound_expr(expr)?.data)?, &DFSchema::empty())?)
    }
}

impl ContextProvider for Tables<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        match self.named.get(name.table()).filter(|_| name.schema().is_none()) {
            Some(Ok(table)) => Ok(provider_as_source(table.clone())),
            Some(Err(error)) if !matches!(error.kind, ErrorKind::NotFound | ErrorKind::Invalid) => {
                Err(error.clone().into())
            }
            _ if name.schema().is_some() => {
                plan_err!("table {name} not found; put an index id with dots in double quotes")
            }
            _ => plan_err!("table {name} not found; GET /api/v1/indexes lists the tables"),
        }
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let args = args.into_iter().map(|arg| self.constant(arg)).collect::<Result<Vec<_>>>()?;
        let state = self.session.state();
        let Some(function) = state.table_functions().get(&name.to_ascii_lowercase()) else {
            return plan_err!("table function {name} not found; there are generate_series and range");
        };
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.session.state().expr_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.session.state().scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.session.state().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.state().aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.session.state().window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.state().config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.session.state().scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.session.state().higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.session.state().aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.session.state().window_functions().keys().cloned().collect()
    }
}
