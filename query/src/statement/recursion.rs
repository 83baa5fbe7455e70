//! Mends what DataFusion gets wrong in `WITH RECURSIVE n(i) AS (first UNION rest)`.
//!
//! `rest` does not see the names in `(i)`, and columns that only `rest` uses are optimized away. Making `first` a
//! subquery under another name cures both. A `LIMIT` or `ORDER BY` after `rest` would be dropped, so it is refused.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Cte, Ident, Query, SelectItem, SetExpr, SetOperator, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::at;
use crate::{Error, Result};

pub fn mend(query: &mut Query) -> Result<()> {
    VisitMut::visit(query, &mut Mender).break_value().map_or(Ok(()), Err)
}

struct Mender;

impl VisitorMut for Mender {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut ctes = query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables);
        ctes.try_for_each(mend_cte).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }
}

fn mend_cte(Cte { alias, query, .. }: &mut Cte) -> Result<()> {
    let SetExpr::SetOperation { op: SetOperator::Union, left: first, .. } = &mut *query.body else { return Ok(()) };
    if query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some() {
        let what = "WITH, ORDER BY or LIMIT on the UNION of a recursive CTE";
        return Err(Error::invalid(format!("not supported: {what}{}", at(alias.name.span))));
    }
    // The columns of a subquery need names that differ, which those of `SELECT 1, 1` do not.
    if let SetExpr::Select(select) = &mut **first
        && !alias.columns.is_empty()
    {
        for (position, item) in select.projection.iter_mut().enumerate() {
            if let SelectItem::UnnamedExpr(expr) = item {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: Ident::with_quote('"', position.to_string()),
                };
            }
        }
    }
    let named = Parser::new(&GenericDialect).try_with_sql("SELECT * FROM (SELECT 1)");
    let mut named = named.and_then(|mut parser| parser.parse_select()).map_err(Error::internal)?;
    if let TableFactor::Derived { subquery, alias: columns, .. } = &mut named.from[0].relation {
        std::mem::swap(&mut subquery.body, first);
        *columns = Some(TableAlias {
            name: Ident::with_quote('"', format!("start of {}", alias.name.value)),
            ..alias.clone()
        });
    }
    **first = SetExpr::Select(Box::new(named));
    Ok(())
}
