//! SQL over rows that are already in memory, with no lake.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use lake::engine::threads::STACK_BYTES;

use crate::{Error, Result, Statement, functions, guard, mend, scan, standalone_state};

/// Runs one read-only statement in which `rows` are the table `hits`. It blocks.
pub fn query_hits(rows: RecordBatch, sql: &str) -> Result<RecordBatch> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.thread_stack_size(STACK_BYTES).enable_time().build().map_err(Error::internal)?;
    runtime.block_on(runtime.spawn(run(rows, sql.to_owned()))).map_err(Error::internal)?
}

async fn run(rows: RecordBatch, sql: String) -> Result<RecordBatch> {
    let mut statement = Statement::parse(&sql)?;
    statement.spell_as(rows.schema_ref().fields().iter().map(|field| field.name().as_str()))?;
    let session = SessionContext::new_with_state(standalone_state());
    session.register_batch("hits", rows)?;
    let state = session.state();
    let plan = mend::without_cast_names(state.statement_to_plan(statement.into_inner()).await?)?;
    guard::Findings::of(&plan)?;
    let plan = mend::plan(functions::bind(guard::bound_plan(plan)?, &|_| None)?)?;
    let plan = scan::plan(&state, &plan).await?;
    Ok(concat_batches(&plan.schema(), &collect(plan.clone(), state.task_ctx()).await?)?)
}
