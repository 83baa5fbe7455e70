//! Whether a plan would reach a worker unchanged.
//!
//! DataFusion's encoding refuses some nodes, and silently drops parts of others: a window's `FILTER` or `IGNORE NULLS`,
//! that a function was reversed to share a sort, or the wrapper from `guard`. A worker would then give a wrong answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, displayable};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::leaf::{Codec, ShareExec, Tables};
use super::stages::{self, Plan};
use crate::scan::{Part, ScanExec, Scans};

/// `plan`, without the one such part that is common: the empty projection of a join whose rows are only counted.
pub(super) fn encodable(plan: Plan) -> Result<Plan> {
    let rewritten = plan.transform_up(|node| {
        let is_bare = node.schema().fields().is_empty();
        let with_a_column: Plan = match (node.downcast_ref::<HashJoinExec>(), node.downcast_ref::<NestedLoopJoinExec>())
        {
            (Some(join), _) if is_bare && join.contains_projection() => {
                join.builder().with_projection(Some(vec![0])).build_exec()?
            }
            (_, Some(join)) if is_bare && join.contains_projection() => {
                Arc::new(NestedLoopJoinExecBuilder::from(join).with_projection(Some(vec![0])).build()?)
            }
            _ => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(Vec::<ProjectionExpr>::new(), with_a_column)?) as Plan))
    });
    Ok(rewritten?.data)
}

/// Encodes and decodes `plan`, and tells whether it came back the same. It reads nothing.
pub(super) fn survives(plan: &Plan, state: &SessionState, scans: &Scans) -> Result<bool> {
    let named =
        |scan: &ScanExec| (scan.table().view().config().index_id.clone(), Arc::new(scan.table().view().clone()));
    let tables = Tables { views: Arc::new(stages::scans(plan).into_iter().map(named).collect()), scans: scans.clone() };
    let context = TaskContext::from(state).with_session_config(state.config().clone().with_extension(Arc::new(tables)));
    let sent = stages::with_shares(plan.clone(), |scan| ShareExec::new(scan.with_part(Part::Wal), Vec::new()))?;
    let received = physical_plan_to_bytes_with_extension_codec(sent.clone(), &Codec)
        .and_then(|bytes| physical_plan_from_bytes_with_extension_codec(&bytes, &context, &Codec));
    let received = received.inspect_err(|error| tracing::debug!("a plan cannot be sent to workers: {error}"));
    Ok(received.is_ok_and(|received| is_same(&sent, &received)))
}

fn is_same(sent: &Plan, received: &Plan) -> bool {
    // A series that is asked for no column gets its column back.
    let loses_projection = sent.is::<LazyMemoryExec>() && sent.schema().fields().is_empty();
    let (before, after) = (described(sent), described(received));
    if loses_projection || before != after {
        tracing::debug!("a plan would change on its way to workers, from {before} to {after}");
        return false;
    }
    sent.children().into_iter().zip(received.children()).all(|(sent, received)| is_same(sent, received))
}

/// All that decides what a node gives, as text.
fn described(node: &Plan) -> String {
    let windows = node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let windows =
        windows.or_else(|| node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr));
    // Nothing else shows these settings, and the rest of this text differs in ways that do not matter.
    let windows = format!("{windows:?}");
    let settings = ["filter: Some", "ignore_nulls: true", "is_reversed: true", "Windowed("];
    let windows = settings.map(|set| windows.matches(set).count());
    let aggregates = node.downcast_ref::<AggregateExec>().map(AggregateExec::aggr_expr).unwrap_or_default();
    let reversed = Vec::from_iter(aggregates.iter().map(|aggregate| aggregate.is_reversed()));
    let counts = (node.output_partitioning().partition_count(), node.children().len());
    format!("{} {counts:?} {reversed:?} {windows:?}", displayable(node.as_ref()).one_line())
}
