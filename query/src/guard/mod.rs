//! Keeps one statement from taking the process with it.
//!
//! DataFusion counts the memory of its sorts, joins and aggregates, and stops when its streams are dropped at a
//! yield. It does not count what a function builds, and some of its loops never yield. These modules close that gap:
//!
//! - `expansion` refuses a plan whose expressions the optimizer would multiply out.
//! - `growth` refuses a call whose result would be huge, before it is allocated.
//! - `checkpoint` makes every operator stop when told, and counts the buffers that DataFusion does not.

mod checkpoint;
mod concat;
mod expansion;
mod growth;
mod join_filter;
mod size;

use std::cell::RefCell;
use std::pin::pin;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::Stop;
pub use checkpoint::interruptible;
pub(crate) use expansion::Findings;
pub(crate) use growth::bound_functions;
pub(crate) use size::batch_bytes;

/// The largest literal, written or computed while planning. A constant may be copied for each row of a batch.
pub(crate) const MAX_CONSTANT_BYTES: u64 = 64 << 10;

thread_local! {
    /// The query that this thread works for now. A function is given no other way to know.
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

#[derive(Clone)]
struct Current {
    stop: Stop,
    is_planning: bool,
}

impl Current {
    fn get() -> Option<Current> {
        CURRENT.with_borrow(Clone::clone)
    }

    fn during<T>(stop: &Stop, is_planning: bool, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Current>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(Current { stop: stop.clone(), is_planning })));
        work()
    }
}

/// Runs `planning` so that it folds no large constant, and none once `stop` says so.
pub(crate) async fn while_planning<T>(stop: &Stop, planning: impl Future<Output = T>) -> T {
    let mut planning = pin!(planning);
    std::future::poll_fn(|context| Current::during(stop, true, || planning.as_mut().poll(context))).await
}

/// Bounds the calls that syntax such as `||` and `[..]` makes, which do not come from the state's functions.
pub(crate) fn bound_expr(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| Ok(growth::bound_call(expr)))
}

/// The same for all of a plan.
pub(crate) fn bound_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let bound = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(bound_expr(expr)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(bound?.data)
}
