//! Newest first: the order of a plain `SELECT` that asks for none.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, Query, Select, SelectItem, SetExpr,
    TableFactor, TableWithJoins, Visit, Visitor,
};

use super::survey::{name_of, table_name};
use super::{Statement, query_of};
use crate::Result;

const TIME: &str = "timestamp";
const SORT_COLUMN: &str = "newest first";

impl Statement {
    /// Adds `ORDER BY timestamp DESC` if this is a plain `SELECT` of one table, and says whether it did.
    pub(crate) fn order_newest_first(
        &mut self,
        time_field_of: impl Fn(&str) -> Option<String>,
        is_aggregate: &dyn Fn(&str) -> bool,
    ) -> Result<bool> {
        if self.is_explain() {
            return Ok(false);
        }
        let query = query_of(&mut self.tree)?;
        let SetExpr::Select(select) = &mut *query.body else { return Ok(false) };
        let applies = query.with.is_none()
            && query.order_by.is_none()
            && query.pipe_operators.is_empty()
            && only_table(select).and_then(|table| time_field_of(&table)).is_some_and(|field| field == TIME)
            && keeps_rows_apart(select, is_aggregate)
            && !select.projection.iter().any(hides_time);
        if !applies {
            return Ok(false);
        }
        let mut expr = Expr::Identifier(Ident::with_quote('"', TIME));
        // DataFusion cannot sort unnested rows by a column that is not selected.
        if calls(select, &|function| function == "unnest") {
            let alias = Ident::with_quote('"', SORT_COLUMN);
            let time = std::mem::replace(&mut expr, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr: time, alias });
            self.has_sort_column = true;
        }
        let by = OrderByExpr { expr, options: OrderByOptions { asc: Some(false), nulls_first: None }, with_fill: None };
        query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(vec![by]), interpolate: None });
        Ok(true)
    }
}

fn only_table(select: &Select) -> Option<String> {
    let [TableWithJoins { relation: TableFactor::Table { name, alias, args: None, .. }, joins }] = &select.from[..]
    else {
        return None;
    };
    table_name(name).filter(|_| joins.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()))
}

fn keeps_rows_apart(select: &Select, is_aggregate: &dyn Fn(&str) -> bool) -> bool {
    select.distinct.as_ref().is_none_or(|distinct| distinct.to_string() == "ALL")
        && select.having.is_none()
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && !calls(select, is_aggregate)
}

fn calls(select: &Select, is_wanted: &dyn Fn(&str) -> bool) -> bool {
    select.projection.visit(&mut Calls { is_wanted, subqueries: 0 }).is_break()
}

/// Whether it gives the time column's name to something else.
fn hides_time(item: &SelectItem) -> bool {
    let is_time = |ident: &Ident| name_of(ident) == TIME;
    match item {
        SelectItem::ExprWithAlias { expr: Expr::Identifier(column), alias } => is_time(alias) && !is_time(column),
        SelectItem::ExprWithAlias { expr: Expr::CompoundIdentifier(parts), alias } => {
            is_time(alias) && !parts.last().is_some_and(is_time)
        }
        SelectItem::ExprWithAlias { alias, .. } => is_time(alias),
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            options.opt_replace.iter().flat_map(|replace| &replace.items).any(|item| is_time(&item.column_name))
        }
        _ => false,
    }
}

/// Stops at a wanted call that is neither a window function nor in a subquery.
struct Calls<'a> {
    is_wanted: &'a dyn Fn(&str) -> bool,
    subqueries: usize,
}

impl Visitor for Calls<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(call) = expr
            && call.over.is_none()
            && self.subqueries == 0
            && table_name(&call.name).is_some_and(|name| (self.is_wanted)(&name))
        {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
