//! Keeps one statement from taking the process with it.
//!
//! DataFusion counts the memory of its sorts, joins and aggregates, and stops when its streams are dropped at a
//! yield. It does not count what a function builds, and some of its loops never yield. These modules close that gap:
//!
//! - `expansion` refuses a plan whose expressions the optimizer would multiply out.
//! - `growth` refuses a call whose result would be huge, before it is allocated.
//! - `window` does the same for an aggregate that is computed for each row.
//! - `checkpoint` makes every operator stop when told, and counts the buffers that DataFusion does not.
//! - `pressure` catches what is left.

mod checkpoint;
mod concat;
mod expansion;
mod growth;
mod join_filter;
mod pressure;
mod size;
mod window;

use std::cell::{Cell, RefCell};
use std::pin::pin;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::{Stop, mend};
pub use checkpoint::interruptible;
pub(crate) use expansion::{Findings, check_type_name};
pub(crate) use growth::bound_functions;
pub(crate) use size::batch_bytes;

thread_local! {
    /// The query that this thread works for now. A function is given no other way to know.
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
    /// What functions have built for the batch that the current operator works on, or for the constants of a plan.
    /// Absent where batches do not come through a checkpoint, as in a scan.
    static BUILT: Cell<Option<u64>> = const { Cell::new(None) };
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

/// Runs `work` so that it folds no large constant, and none once `stop` says so.
pub(crate) fn as_planning<T>(stop: &Stop, work: impl FnOnce() -> T) -> T {
    BUILT.set(Some(0));
    Current::during(stop, true, work)
}

/// The same for each step of `planning`.
pub(crate) async fn while_planning<T>(stop: &Stop, planning: impl Future<Output = T>) -> T {
    let mut planning = pin!(planning);
    std::future::poll_fn(|context| as_planning(stop, || planning.as_mut().poll(context))).await
}

/// Bounds window aggregates, and the calls that syntax such as `||` makes, which do not come from the state.
pub(crate) fn bound_expr(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| growth::bound_call(expr).transform_data(|expr| Ok(window::bound_call(expr))))
}

/// The same for all of a plan.
pub(crate) fn bound_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|node| mend::rewrite(node, bound_expr))?.data)
}
