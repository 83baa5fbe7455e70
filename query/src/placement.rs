//! Lets a route choose what a query reads and where it runs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use lake::engine::{Tenant, View};
use serde_json::Value;

use crate::{Result, Session};

/// One request's departures from reading the current tables in this process.
#[async_trait]
pub trait Placement: Send + Sync {
    /// The view to read in place of the index's current one.
    async fn view(&self, _tenant: &Tenant, _index: &str) -> Result<Option<View>> {
        Ok(None)
    }

    /// The plan to run, as it is, in place of `local`. `logical` is not optimized yet.
    async fn plan(
        &self,
        _session: &Session,
        _logical: &LogicalPlan,
        _local: &Arc<dyn ExecutionPlan>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(None)
    }

    /// What that plan runs in, if not in the engine's own context.
    fn task_context(&self) -> Option<Arc<TaskContext>> {
        None
    }

    /// The result's `stats.phases.distributed`.
    fn phases(&self) -> Option<Value> {
        None
    }

    /// Whether the result cache may answer.
    fn cacheable(&self) -> bool {
        false
    }
}
