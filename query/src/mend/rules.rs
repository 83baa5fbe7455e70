//! The optimizers' rules that are left out, or kept away from the nodes that they get wrong.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn logical() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mend = |rule: Arc<dyn OptimizerRule + Send + Sync>| match rule.name() {
        // A mended plan has no `ANY` or `ALL` left for it to look for.
        "rewrite_set_comparison" => None,
        // With its only key gone, an aggregate gives a row for no rows.
        "eliminate_group_by_constant" => None,
        "push_down_filter" => Some(Arc::new(FiltersAboveTotals(PushDownFilter::new())) as _),
        _ => Some(rule),
    };
    Optimizer::new().rules.into_iter().filter_map(mend).collect()
}

pub(super) fn physical() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // These find a column by its bare name, so a filter on one side of a join can end up on the other.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    let place = rules.iter().position(|rule| rule.name() == "ProjectionPushdown");
    rules.insert(place.unwrap_or(0), Arc::new(ProjectionsAboveSemiJoins));
    rules
}

/// Keeps a condition that reads no column above an aggregate that gives a row even for no rows.
#[derive(Debug)]
struct FiltersAboveTotals(PushDownFilter);

impl OptimizerRule for FiltersAboveTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut reads_no_column) = (&plan, false);
        while let LogicalPlan::Filter(filter) = below {
            reads_no_column |= split_conjunction(&filter.predicate).iter().any(|term| !term.any_column_refs());
            below = &filter.input;
        }
        let has_total = matches!(below, LogicalPlan::Aggregate(aggregate)
            if aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_))));
        if reads_no_column && has_total { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

/// A projection is split between a join's sides as if it gave the columns of both, unless it has one of its own.
#[derive(Debug)]
struct ProjectionsAboveSemiJoins;

impl PhysicalOptimizerRule for ProjectionsAboveSemiJoins {
    fn name(&self) -> &str {
        "ProjectionsAboveSemiJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        use JoinType::{Full, Inner, Left, Right};
        let is_at_risk =
            |kind: &JoinType, is_projected: bool| !is_projected && !matches!(kind, Inner | Left | Right | Full);
        let mended = plan.transform_up(|node| {
            let all = || Some(Vec::from_iter(0..node.schema().fields().len()));
            Ok(match (node.downcast_ref::<HashJoinExec>(), node.downcast_ref::<NestedLoopJoinExec>()) {
                (Some(join), _) if is_at_risk(join.join_type(), join.contains_projection()) => {
                    Transformed::yes(Arc::new(join.with_projection(all())?) as Plan)
                }
                (_, Some(join)) if is_at_risk(join.join_type(), join.contains_projection()) => {
                    Transformed::yes(Arc::new(join.with_projection(all())?) as Plan)
                }
                _ => Transformed::no(node),
            })
        });
        Ok(mended?.data)
    }
}
