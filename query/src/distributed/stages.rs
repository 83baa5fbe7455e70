//! From a query's logical plan to stages that workers can run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerResolver,
};
use futures::TryStreamExt;
use url::Url;

use super::leaf::{Codec, ShareExec};
use super::rehearsal;
use crate::Session;
use crate::scan::{self, FewestPartitions, ScanExec};

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// A plan is cut only where it has several partitions, and a stage of one task stays on the coordinator.
const FEWEST: usize = 2;

/// A physical plan for one process that can be cut into stages, with its config, unless the query has none.
pub(super) async fn uncut(session: &Session, logical: &LogicalPlan) -> Result<Option<(Plan, SessionConfig)>> {
    if matches!(logical, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) || counts_subquery_rows(logical)? {
        return Ok(None);
    }
    let mut state = session.state().clone();
    state.config_mut().set_extension(Arc::new(FewestPartitions(FEWEST)));
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = options.execution.target_partitions.max(FEWEST);
    options.execution.use_row_number_estimates_to_optimize_partitioning = false;
    // This passes values between nodes through shared memory.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    // The query has been planned for one process already, so a failure is due to those settings: not every subquery
    // can become a join.
    let planning =
        async { state.query_planner().create_physical_plan(&scan::optimize(&state, logical)?, &state).await };
    let planned = planning.await.inspect_err(|error| tracing::debug!("a query has no plan for workers: {error}"));
    let Ok(plan) = planned else { return Ok(None) };
    let plan = rehearsal::encodable(plan)?;
    Ok(rehearsal::survives(&plan, &state, session.scans())?.then(|| (plan, state.config().clone())))
}

/// Whether a scalar subquery may give several rows. That is an error, which the join that replaces it would not raise.
fn counts_subquery_rows(plan: &LogicalPlan) -> Result<bool> {
    let is_unbounded = |expr: &Expr| {
        let Expr::ScalarSubquery(scalar) = expr else { return Ok(false) };
        Ok(scalar.outer_ref_columns.is_empty() && scalar.subquery.max_rows().is_none_or(|rows| rows > 1))
    };
    let stop_at = |expr: &Expr| {
        Ok(if expr.exists(is_unbounded)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(plan.apply_with_subqueries(|node| node.apply_expressions(stop_at))? == TreeNodeRecursion::Stop)
}

/// A plan's scans, from left to right.
pub(super) fn scans(plan: &Plan) -> Vec<&ScanExec> {
    plan.downcast_ref().into_iter().chain(plan.children().into_iter().flat_map(scans)).collect()
}

/// Runs a scan on the coordinator, for rows that workers cannot see or could not find as quickly.
pub(super) async fn find(
    scan: &ScanExec,
    context: &Arc<TaskContext>,
    memory: &MemoryReservation,
) -> Result<Vec<RecordBatch>> {
    // It also copies out the text of each batch, which would otherwise be sent with all that it points into.
    let (mut packed, mut found) = (BatchCoalescer::new(scan.schema(), context.session_config().batch_size()), vec![]);
    let mut keep = |packed: &mut BatchCoalescer| {
        std::iter::from_fn(|| packed.next_completed_batch())
            .try_for_each(|batch| memory.try_grow(batch.get_array_memory_size()).map(|()| found.push(batch)))
    };
    for partition in 0..scan.spec().shape.partitions {
        let mut batches = scan.execute(partition, context.clone())?;
        while let Some(batch) = batches.try_next().await? {
            packed.push_batch(batch)?;
            keep(&mut packed)?;
        }
    }
    packed.finish_buffered_batch()?;
    keep(&mut packed)?;
    Ok(found)
}

/// Replaces each scan, from left to right, in a way that keeps what the nodes above it rely on.
pub(super) fn with_shares(plan: Plan, mut share: impl FnMut(&ScanExec) -> ShareExec) -> Result<Plan> {
    let replaced = plan.transform_up(|node| {
        let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
        // No stage is cut off right above a leaf, so a merge there would see only its own task's rows.
        let leaf: Plan = Arc::new(CooperativeExec::new(Arc::new(share(scan))));
        let shape = &scan.spec().shape;
        Ok(Transformed::yes(match scan.properties().output_ordering() {
            _ if shape.partitions > 1 => leaf,
            Some(order) => Arc::new(SortPreservingMergeExec::new(order.clone(), leaf).with_fetch(shape.limit)),
            None => Arc::new(CoalescePartitionsExec::new(leaf).with_fetch(shape.limit)),
        }))
    });
    Ok(replaced?.data)
}

/// Hides each limit that is right below a join, so that its rows are chosen once and then broadcast.
///
/// The crate would broadcast the limit's input and limit it in each task, and each would keep other rows.
fn limit_before_broadcast(plan: Plan) -> Result<Plan> {
    let hide = |input: Plan| {
        Ok(match input.is::<CoalescePartitionsExec>() && input.fetch().is_some() {
            true => Transformed::yes(Arc::new(CooperativeExec::new(input)) as Plan),
            false => Transformed::no(input),
        })
    };
    let hidden = plan.transform_up(|node| match node.children().len() {
        2 => node.map_children(hide),
        _ => Ok(Transformed::no(node)),
    });
    Ok(hidden?.data)
}

/// Cuts a plan of [`ShareExec`]s into stages for `workers`. They must run with the config that comes back.
pub(super) async fn cut(plan: Plan, config: SessionConfig, workers: &[Url]) -> Result<(Plan, SessionConfig)> {
    let (tasks, in_order) = (workers.len().max(FEWEST), workers.to_vec());
    let task_count = move |event: DesiredTaskCountEvent| {
        // Any other leaf keeps its stage to one task, but every task can give no rows.
        if event.plan.is::<EmptyExec>() {
            return Some(Ok(DesiredTaskCountEventResponse::desired(1)));
        }
        let share = event.plan.downcast_ref::<ShareExec>()?;
        Some(Ok(DesiredTaskCountEventResponse::desired(if share.reads_files() { tasks } else { 1 })))
    };
    let split = |event: ScaleUpLeafNodeEvent| {
        let variants = event.plan.downcast_ref::<ShareExec>()?.split(event.plan.clone(), event.task_count as u32);
        Some(variants.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
    };
    // A worker gets the same row groups each time, so it has their footers cached. Smaller stages go anywhere.
    let route = move |event: RouteTasksEvent| {
        let urls = in_order.iter().cycle().take(event.task_count).cloned();
        (event.task_count == tasks).then(|| Ok(RouteTasksEventResponse::new(urls.collect())))
    };
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_query_planner(Arc::new(Planned(limit_before_broadcast(plan)?)))
        .with_distributed_planner()
        .with_distributed_worker_resolver(Listed(workers.to_vec()))
        .with_distributed_max_tasks_per_stage(tasks)?
        // Every task reads its share of every input of a union, so a large one is not left to a few workers.
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_user_codec(Codec)
        .with_distributed_desired_task_count_handler(task_count)
        .with_distributed_scale_up_leaf_node_handler(split)
        .with_distributed_route_tasks_handler(route)
        .build();
    Ok((state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?, state.config().clone()))
}

/// Gives a plan that is made already, since the crate takes its input only from a planner.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &SessionState) -> Result<Plan> {
        Ok(self.0.clone())
    }
}

struct Listed(Vec<Url>);

impl WorkerResolver for Listed {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}
