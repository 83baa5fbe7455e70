//! Gives casts names of their own.
//!
//! DataFusion names `CAST(a AS TEXT)` just `a`, and its planner tells expressions apart by name. So it refuses
//! `SELECT a::TEXT ... ORDER BY a`, and sorts `SELECT sum(a)::TEXT ... ORDER BY sum(a)` as text. Each cast is put in
//! a call that has the full name, and `mend::without_cast_names` takes that off the finished plan.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, Query, Value, visit_expressions_mut,
};

use crate::mend::Wrapper;

/// Whether it casts anything but a literal.
pub fn needs_name(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast { expr, .. } | Expr::AtTimeZone { timestamp: expr, .. } if !matches!(**expr, Expr::Value(_)))
}

pub fn name(query: &mut Query) {
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(query, |expr| {
        if needs_name(expr) {
            let args = vec![FunctionArg::Unnamed(std::mem::replace(expr, Expr::value(Value::Null)).into())];
            let args = FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
            *expr = Expr::Function(Function {
                name: vec![Ident::new(Wrapper::NamedCast.name())].into(),
                uses_odbc_syntax: false,
                parameters: FunctionArguments::None,
                args: FunctionArguments::List(args),
                filter: None,
                null_treatment: None,
                over: None,
                within_group: Vec::new(),
            });
        }
        ControlFlow::Continue(())
    });
}
