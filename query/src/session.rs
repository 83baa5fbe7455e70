//! One query: its tables, each at one moment, and its plans.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::datasource::provider_as_source;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::session_state::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::TableReference;
use lake::engine::{Tenant, View};
use parking_lot::Mutex;

use crate::scan::{self, LakeTable, Scans};
use crate::{Engine, Limits, Placement, Result, Stop, Work, guard};

/// What [`Engine::run`] hands its task. Clones share it.
#[derive(Clone)]
pub struct Session(Arc<Inner>);

struct Inner {
    engine: Engine,
    work: Work,
    stop: Stop,
    scans: Scans,
    tables: Mutex<BTreeMap<String, Arc<LakeTable>>>,
    /// Copying the state takes longer than some queries do, so only one that asks for the time has its own.
    timed: OnceLock<Box<SessionState>>,
}

impl Session {
    pub(crate) fn new(engine: Engine, work: Work) -> Self {
        let stop = Stop::after(work.arrived, work.limits.timeout);
        let scans = engine.0.scanner.begin(Some(work.limits.max_rows_scanned));
        Session(Arc::new(Inner { engine, work, stop, scans, tables: Mutex::default(), timed: OnceLock::new() }))
    }

    /// The engine that runs it.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Whose tables it reads.
    pub fn tenant(&self) -> &Tenant {
        &self.0.work.tenant
    }

    /// Its limits.
    pub fn limits(&self) -> &Limits {
        &self.0.work.limits
    }

    /// Its deadline and cancellation.
    pub fn stop(&self) -> &Stop {
        &self.0.stop
    }

    /// Fails once it is cancelled or past its deadline.
    pub fn check(&self) -> Result<()> {
        self.0.stop.check()
    }

    /// What it has read so far.
    pub fn scans(&self) -> &Scans {
        &self.0.scans
    }

    pub(crate) fn placement(&self) -> Option<&dyn Placement> {
        self.0.work.placement.as_deref()
    }

    /// The state to plan with.
    pub fn state(&self) -> &SessionState {
        self.0.timed.get().map_or(self.0.engine.state(), |state| state)
    }

    /// Fixes the value of `now()`.
    pub(crate) fn fix_time(&self) {
        self.0.timed.get_or_init(|| {
            let mut state = Box::new(self.0.engine.state().clone());
            state.mark_start_execution();
            state
        });
    }

    /// Whether its result depends on more than its tables.
    pub(crate) fn is_timed(&self) -> bool {
        self.0.timed.get().is_some()
    }

    /// The tenant's index, as it was when the session first asked for it.
    pub async fn table(&self, index: &str) -> Result<Arc<LakeTable>> {
        if let Some(table) = self.0.tables.lock().get(index) {
            return Ok(table.clone());
        }
        let table = self.0.scans.table(self.current_view(index).await?, self.0.work.shard);
        Ok(self.0.tables.lock().entry(index.into()).or_insert(table).clone())
    }

    /// The view behind [`table`](Self::table).
    pub async fn view(&self, index: &str) -> Result<Arc<View>> {
        Ok(Arc::new(self.table(index).await?.view().clone()))
    }

    async fn current_view(&self, index: &str) -> Result<View> {
        let (lake, tenant) = (self.0.engine.lake(), self.tenant());
        if let Some(placement) = self.placement()
            && let Some(view) = placement.view(tenant, index).await?
        {
            return Ok(view);
        }
        if let Some(view) = lake.known_view(tenant, index) {
            return Ok(view);
        }
        let (lake, tenant, index) = (lake.clone(), tenant.clone(), index.to_owned());
        Ok(tokio::task::spawn_blocking(move || lake.view(&tenant, &index)).await??)
    }

    /// A plan that reads all of an index.
    pub async fn scan(&self, index: &str) -> Result<LogicalPlanBuilder> {
        Ok(LogicalPlanBuilder::scan(TableReference::bare(index), provider_as_source(self.table(index).await?), None)?)
    }

    /// Optimizes and starts a plan.
    pub async fn stream(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        let plan = self.interruptible(self.physical_plan(&plan).await?)?;
        Ok(execute_stream(plan, self.0.engine.task_context()?)?)
    }

    pub(crate) async fn physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(guard::while_planning(self.stop(), scan::plan(self.state(), plan)).await?)
    }

    pub(crate) fn interruptible(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if scan::is_quick(&plan) { Ok(plan) } else { guard::interruptible(plan, self.stop()) }
    }
}
