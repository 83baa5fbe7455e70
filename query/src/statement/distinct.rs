//! Lets `SELECT DISTINCT f(a) ... ORDER BY f(a)` be planned. DataFusion would look for `a` among the selected columns.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, OrderBy, OrderByKind, Query, SelectItem, SetExpr, Value, VisitMut, VisitorMut,
};

/// Puts the position of a selected expression where an `ORDER BY` repeats it.
pub fn order_by_position(query: &mut Query) {
    let ControlFlow::Continue(()) = VisitMut::visit(query, &mut Positions);
}

struct Positions;

impl VisitorMut for Positions {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let SetExpr::Select(select) = &*query.body
            && select.distinct == Some(Distinct::Distinct)
            && let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by
        {
            // A name may be an alias, a number is a position, and a wildcard moves the positions that follow it.
            for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
                let mut selected = select.projection.iter().map_while(|item| match item {
                    SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                    _ => None,
                });
                if let Some(place) = selected.position(|expr| *expr == key.expr) {
                    key.expr = Expr::value(Value::Number((place + 1).to_string(), false));
                }
            }
        }
        ControlFlow::Continue(())
    }
}
