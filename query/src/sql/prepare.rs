//! From a request's text to the plan that answers it.

use std::sync::Arc;

use datafusion::logical_expr::{FetchType, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::ExecutionPlan;

use super::tables::Tables;
use crate::guard::{self, Findings};
use crate::scan::{self, Cost};
use crate::{CacheKey, Priority, Request, Result, Session, Statement, functions, mend};

/// A row cap up to this becomes a `LIMIT`. A sort under a limit keeps that many rows in memory, and cannot spill.
const MAX_PLANNED_CAP: u64 = 10_000;

/// A statement whose tables have been found.
pub struct Resolved<'a> {
    session: &'a Session,
    statement: Statement,
    tables: Tables<'a>,
    /// Whether it was made newest first.
    pub is_reordered: bool,
}

/// A statement that is ready to run.
pub struct Planned {
    pub logical: LogicalPlan,
    pub physical: Arc<dyn ExecutionPlan>,
    pub cost: Cost,
    /// Whether its text has a `LIMIT`.
    pub has_limit: bool,
}

impl<'a> Resolved<'a> {
    pub async fn new(session: &'a Session, request: &Request) -> Result<Self> {
        let mut statement = Statement::parse(&request.query)?;
        let tables = Tables::of(session, &statement).await;
        let fields = tables.views().flat_map(|(_, view)| view.schema().fields().iter());
        statement.spell_as(fields.map(|field| field.name().as_str()))?;
        let is_reordered = request.default_order
            && request.priority == Priority::Interactive
            && statement.order_newest_first(
                |table| Some(tables.view(table)?.config().doc_mapping.timestamp_field.clone()),
                &|function| session.state().aggregate_functions().contains_key(function),
            )?;
        Ok(Resolved { session, statement, tables, is_reordered })
    }

    /// Absent if the result is never cached. The limits are in it, so a hit has passed the ones that a miss would face.
    pub fn cache_key(&self, request: &Request) -> Option<CacheKey> {
        let Resolved { session, statement, tables, is_reordered } = self;
        session.engine().0.cache.as_ref()?;
        if statement.is_explain() || session.placement().is_some_and(|placement| !placement.cacheable()) {
            return None;
        }
        let limits = session.limits();
        let limits = (limits.max_rows_returned, limits.max_rows_scanned, limits.max_bytes_scanned);
        let shard = request.shard.map(|shard| (shard.index, shard.count));
        let options = format!("{:?}", (request.format, request.row_format, is_reordered, shard, limits));
        let mut parts = vec!["sql", statement.normalized(), &options];
        parts.extend(tables.views().flat_map(|(name, view)| [name, view.version()]));
        Some(CacheKey::new(session.tenant(), &parts))
    }

    pub async fn plan(self) -> Result<Planned> {
        let (session, has_limit) = (self.session, self.statement.has_limit());
        let logical = guard::while_planning(session.stop(), async { self.logical_plan() }).await?;
        session.check()?;
        let physical = session.physical_plan(&logical).await?;
        session.check()?;
        Ok(Planned { cost: scan::cost(&physical), logical, physical, has_limit })
    }

    fn logical_plan(self) -> Result<LogicalPlan> {
        let Resolved { session, statement, tables, .. } = self;
        let is_explain = statement.is_explain();
        let mut plan = statement.into_plan(&tables)?;
        let findings = Findings::of(&plan)?;
        if findings.is_volatile {
            session.fix_time();
        }
        if findings.has_unbounded_calls {
            plan = guard::bound_plan(plan)?;
        }
        let mapping_of = |table: &TableScan| Some(scan::table_of(table)?.view().config().doc_mapping.clone());
        let plan = mend::plan(functions::bind(plan, &mapping_of)?)?;
        if is_explain { Ok(plan) } else { capped(plan, session.limits().max_rows_returned) }
    }
}

/// Lets the plan stop at the row that shows the result to be over `cap`.
fn capped(plan: LogicalPlan, cap: u64) -> Result<LogicalPlan> {
    let is_within = matches!(&plan, LogicalPlan::Limit(limit)
        if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(rows))) if rows as u64 <= cap));
    if is_within || cap > MAX_PLANNED_CAP {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::new(plan).limit(0, Some(cap as usize + 1))?.build()?)
}
