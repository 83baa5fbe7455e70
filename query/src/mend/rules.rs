//! The optimizers' rules that are left out, or kept away from the nodes that they get wrong.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{expand_wildcard, split_conjunction};
use datafusion::logical_expr::{Aggregate, Distinct, JoinType, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::union::UnionExec;

use super::may_total_no_rows;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// A logical rule, but for the nodes that `instead` has an answer for.
#[derive(Debug)]
struct Overruled {
    rule: Rule,
    instead: fn(&LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>>,
}

/// A physical rule that puts other nodes in the place of some.
#[derive(Debug)]
struct Replacing(&'static str, fn(&Plan) -> Result<Option<Plan>>);

pub(super) fn logical() -> Vec<Rule> {
    let mend = |rule: Rule| match rule.name() {
        // A mended plan has no `ANY` or `ALL` left for it to look for.
        "rewrite_set_comparison" => None,
        // With its only key gone, an aggregate gives a row for no rows.
        "eliminate_group_by_constant" => None,
        "push_down_filter" => Some(Arc::new(Overruled { rule, instead: filter_above_total }) as Rule),
        "replace_distinct_aggregate" => Some(Arc::new(Overruled { rule, instead: grouped_again }) as Rule),
        "optimize_projections" => Some(Arc::new(Overruled { rule, instead: unpruned }) as Rule),
        "extract_equijoin_predicate" => Some(Arc::new(Overruled { rule, instead: no_more_keys }) as Rule),
        "eliminate_cross_join" => Some(Arc::new(Overruled { rule, instead: joins_as_written }) as Rule),
        _ => Some(rule),
    };
    Optimizer::new().rules.into_iter().filter_map(mend).collect()
}

pub(super) fn physical() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // These find a column by its bare name, so a filter on one side of a join can end up on the other.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    let place = rules.iter().position(|rule| rule.name() == "ProjectionPushdown");
    rules.insert(place.unwrap_or(0), Arc::new(Replacing("ProjectedSemiJoins", projected_semi_join)));
    rules.insert(0, Arc::new(Replacing("UnorderedGroupingSets", unordered_grouping_sets)));
    rules
}

/// Keeps a condition that reads no column above an aggregate that gives a row even for no rows.
fn filter_above_total(plan: &LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>> {
    let (mut below, mut reads_no_column) = (plan, false);
    while let LogicalPlan::Filter(filter) = below {
        reads_no_column |= split_conjunction(&filter.predicate).iter().any(|term| !term.any_column_refs());
        below = &filter.input;
    }
    Ok((reads_no_column && may_total_no_rows(below)).then(|| Transformed::no(plan.clone())))
}

/// `DISTINCT` of the keys of an earlier `GROUP BY` would be dropped, even if a join has repeated them since.
fn grouped_again(plan: &LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>> {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) if !input.schema().functional_dependencies().is_empty() => {
            let grouped = Aggregate::try_new(input.clone(), expand_wildcard(input.schema(), input, None)?, Vec::new())?;
            Ok(Some(Transformed::yes(LogicalPlan::Aggregate(grouped))))
        }
        _ => Ok(None),
    }
}

/// The type of a join whose keys match nulls, as those of `IS NOT DISTINCT FROM` do.
fn null_matching(plan: &LogicalPlan) -> Option<JoinType> {
    let LogicalPlan::Join(join) = plan else { return None };
    (join.null_equality == NullEquality::NullEqualsNull).then_some(join.join_type)
}

/// An `=` that became one more key of such a join would match nulls too.
fn no_more_keys(plan: &LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>> {
    Ok(null_matching(plan).map(|_| Transformed::no(plan.clone())))
}

/// Inner joins are rebuilt with the topmost one's way with nulls.
fn joins_as_written(plan: &LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>> {
    let mut is_at_risk = false;
    plan.apply_with_subqueries(|node| {
        is_at_risk |= null_matching(node) == Some(JoinType::Inner);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_at_risk.then(|| Transformed::no(plan.clone())))
}

/// The items of a list are taken to follow from the keys that the list does, so would be dropped from a `GROUP BY`.
fn unpruned(plan: &LogicalPlan) -> Result<Option<Transformed<LogicalPlan>>> {
    let has_keys = |node: &LogicalPlan| !node.schema().functional_dependencies().is_empty();
    let is_at_risk = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(aggregate) if has_keys(&aggregate.input))
            && node.exists(|below| Ok(matches!(below, LogicalPlan::Unnest(_)) && has_keys(below)))?)
    };
    Ok(plan.exists(is_at_risk)?.then(|| Transformed::no(plan.clone())))
}

/// A projection is split between a join's sides as if it gave the columns of both, unless it has one of its own.
fn projected_semi_join(node: &Plan) -> Result<Option<Plan>> {
    use JoinType::{Full, Inner, Left, Right};
    let is_at_risk =
        |kind: &JoinType, is_projected: bool| !is_projected && !matches!(kind, Inner | Left | Right | Full);
    let all = || Some(Vec::from_iter(0..node.schema().fields().len()));
    Ok(match (node.downcast_ref::<HashJoinExec>(), node.downcast_ref::<NestedLoopJoinExec>()) {
        (Some(join), _) if is_at_risk(join.join_type(), join.contains_projection()) => {
            Some(Arc::new(join.with_projection(all())?))
        }
        (_, Some(join)) if is_at_risk(join.join_type(), join.contains_projection()) => {
            Some(Arc::new(join.with_projection(all())?))
        }
        _ => None,
    })
}

/// An aggregate passes on the order and the constants of its input, which the nulls of grouping sets break.
/// A union with no rows has neither.
fn unordered_grouping_sets(node: &Plan) -> Result<Option<Plan>> {
    let has_sets = |aggregate: &&AggregateExec| aggregate.group_expr().groups().len() > 1;
    let Some(input) = node.downcast_ref().filter(has_sets).map(AggregateExec::input) else { return Ok(None) };
    let unordered = UnionExec::try_new(vec![input.clone(), Arc::new(EmptyExec::new(input.schema()))])?;
    node.clone().with_new_children(vec![unordered]).map(Some)
}

impl OptimizerRule for Overruled {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        (self.instead)(&plan)?.map_or_else(|| self.rule.rewrite(plan, config), Ok)
    }
}

impl PhysicalOptimizerRule for Replacing {
    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(|node| Ok((self.1)(&node)?.map_or_else(|| Transformed::no(node), Transformed::yes)))?.data)
    }
}
