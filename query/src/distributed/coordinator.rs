//! Deciding whether a query is spread, and starting it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{DistributedExec, DistributedExt, NetworkBroadcastExec, NetworkShuffleExec};
use serde_json::Value;
use uuid::Uuid;

use super::brief::Brief;
use super::calls::{Calls, Side};
use super::leaf::ShareExec;
use super::tally::Tally;
use super::wrapper::Wrapper;
use super::{Cluster, stages};
use crate::scan::{Part, ScanExec};
use crate::{Error, Placement, Priority, Request, Result, Session, guard};

/// When a query is spread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FanOut {
    /// If it scans enough rows.
    IfLarge,
    /// However small it is, and with no help from the key index or the result cache.
    Always,
}

/// The placement of one query that may be spread.
struct Spread {
    cluster: Cluster,
    fan_out: FanOut,
    dry_run: bool,
    started: OnceLock<Started>,
}

struct Started {
    id: Uuid,
    mode: &'static str,
    context: Arc<TaskContext>,
    tally: Arc<Tally>,
    /// Counts the rows that the plan carries.
    _memory: MemoryReservation,
}

impl Cluster {
    /// Where `request` runs, unless that is sure to be here alone.
    pub fn placement(&self, request: &Request, fan_out: FanOut) -> Result<Option<Arc<dyn Placement>>> {
        let obstacle = match request.priority {
            _ if self.0.peers.urls.is_empty() => "this process has no workers; start it with --query-peers",
            Priority::Batch => "a job runs on one process; send it to /api/v1/sql",
            Priority::Interactive => {
                let spread =
                    Spread { cluster: self.clone(), fan_out, dry_run: request.dry_run, started: OnceLock::new() };
                return Ok(Some(Arc::new(spread)));
            }
        };
        if fan_out == FanOut::Always { Err(Error::invalid(obstacle)) } else { Ok(None) }
    }
}

impl Spread {
    fn is_looked_up(&self, scan: &ScanExec) -> bool {
        self.fan_out == FanOut::IfLarge && scan.uses_key_index()
    }

    fn is_worth_it(&self, local: &Arc<dyn ExecutionPlan>) -> bool {
        let scans = stages::scans(local).into_iter().filter(|scan| !self.is_looked_up(scan));
        let rows: u64 = scans.map(|scan| scan.cost().estimated_rows_processed).sum();
        self.fan_out == FanOut::Always || rows >= self.cluster.0.peers.fan_out_rows.max(1)
    }

    /// Reads what only this process can, or can look up by key, and leaves the rest of `scan` to the workers.
    async fn share(
        &self,
        scan: &ScanExec,
        context: &Arc<TaskContext>,
        memory: &MemoryReservation,
    ) -> Result<ShareExec> {
        let (ours, theirs) = match self.is_looked_up(scan) {
            true => (Part::All, Part::Wal),
            false => (Part::Wal, Part::Files { index: 0, count: 1 }),
        };
        let found =
            if self.dry_run { Vec::new() } else { stages::find(&scan.with_part(ours), context, memory).await? };
        Ok(ShareExec::new(scan.with_part(theirs), found))
    }
}

#[async_trait]
impl Placement for Spread {
    async fn plan(
        &self,
        session: &Session,
        logical: &LogicalPlan,
        local: &Arc<dyn ExecutionPlan>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if !self.is_worth_it(local) {
            return Ok(None);
        }
        let uncut = guard::while_planning(session.stop(), stages::uncut(session, logical)).await?;
        let Some((uncut, config)) = uncut else { return Ok(None) };
        let (shared, context) = (&*self.cluster.0, session.engine().task_context()?);
        let memory = MemoryConsumer::new("UncommittedRows").register(context.memory_pool());
        let (mut shares, mut pins) = (Vec::new(), BTreeMap::new());
        for scan in stages::scans(&uncut) {
            shares.push(self.share(scan, &context, &memory).await?);
            let pin = scan.table().view().pin();
            pins.insert(pin.table.clone(), pin);
        }
        let mut shares = shares.into_iter();
        let uncut = stages::with_shares(uncut, |_| shares.next().expect("there is one for each scan"))?;
        let (plan, config) = stages::cut(uncut, config, &shared.peers.urls).await?;
        let is_cut = plan.is::<DistributedExec>();
        let shuffles = plan.exists(|node| Ok(node.is::<NetworkShuffleExec>() || node.is::<NetworkBroadcastExec>()))?;
        let plan = guard::interruptible(plan, session.stop())?;
        if !is_cut {
            return Ok(Some(plan));
        }

        let (id, max_rows_scanned) = (Uuid::new_v4(), session.limits().max_rows_scanned);
        let millis = session.stop().time_left().as_millis().try_into().unwrap_or(u32::MAX);
        let (tenant, pins) = (session.tenant().to_string(), pins.into_values().collect());
        let brief = Arc::new(Brief { id, tenant, millis, max_rows_scanned, pins });
        let tally = Tally::new(session.scans().clone(), session.stop().clone(), max_rows_scanned);
        let calls = Calls::new(shared.peers.dialer.clone(), brief, Side::Coordinator(tally.clone()));
        let config = config.with_distributed_channel_resolver(calls);
        let context =
            TaskContext::from(session.state()).with_session_config(config).with_runtime(context.runtime_env());
        let mode = if shuffles { "shuffle" } else { "gather" };
        self.started.get_or_init(|| Started {
            id,
            mode,
            context: Arc::new(context),
            tally: tally.clone(),
            _memory: memory,
        });
        shared.coordinated.lock().insert(id);
        Ok(Some(Arc::new(Wrapper { input: plan, watch: tally })))
    }

    fn task_context(&self) -> Option<Arc<TaskContext>> {
        Some(self.started.get()?.context.clone())
    }

    fn phases(&self) -> Option<Value> {
        self.started.get().map(|started| started.tally.phase(started.mode))
    }

    fn cacheable(&self) -> bool {
        self.fan_out == FanOut::IfLarge
    }
}

impl Drop for Spread {
    fn drop(&mut self) {
        if let Some(started) = self.started.get() {
            self.cluster.0.coordinated.lock().remove(&started.id);
        }
    }
}
