//! DataFusion as every query sees it: its options, functions and rules.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::session_state::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use crate::{functions, guard, mend, scan};

/// The state that is made once, and has no tables.
pub(crate) fn base_state(runtime: Arc<RuntimeEnv>) -> SessionState {
    let mut config = SessionConfig::new();
    // Errors name a line and a column.
    config.options_mut().sql_parser.collect_spans = true;
    config.options_mut().execution.time_zone = Some("UTC".into());
    // That rule allocates for as many groups as a `LIMIT` names, outside the pool.
    config.options_mut().optimizer.enable_topk_aggregation = false;
    if let MemoryLimit::Finite(pool) = runtime.memory_pool.memory_limit() {
        // Each partition of a sort sets this much aside for its merge.
        let fair = pool / 16 / config.target_partitions();
        let merge = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *merge = fair.min(*merge);
    }
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let mut builder = mend::configure(builder);
    let scalars = builder.scalar_functions().get_or_insert_default();
    scalars.extend(functions::all());
    guard::bound_functions(scalars);
    let mut state = scan::configure(builder).build();
    state.mark_start_execution();
    // A query that asks for the time gets a copy with its own.
    state.execution_props_mut().query_execution_start_time = None;
    state
}

/// A state with the lake's functions, for one statement outside a daemon.
pub fn standalone_state() -> SessionState {
    let mut state = base_state(Arc::default());
    state.mark_start_execution();
    state
}
