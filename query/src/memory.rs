//! The memory pool and the spill folder, which all queries share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryPool, TrackConsumersPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::session_state::SessionState;
use parking_lot::Mutex;
use serde::Serialize;

use crate::Settings;
use crate::pool::Pool;
use crate::state::base_state;

const TOP_CONSUMERS: usize = 10;

pub(crate) struct Memory {
    /// Absent if memory is unbounded.
    pool: Option<Arc<TrackConsumersPool<Pool>>>,
    pool_bytes: u64,
    spill_dir: PathBuf,
    spill_bytes: u64,
    /// Plans with the pool.
    pub state: SessionState,
    context: Mutex<Arc<TaskContext>>,
}

/// What the pool holds now. All is absent if it is unbounded.
#[derive(Debug, Default, Serialize)]
pub struct PoolReport {
    /// Its size.
    pub limit_bytes: Option<u64>,
    /// What queries hold of that.
    pub reserved_bytes: Option<u64>,
    /// A line for each of the operators that hold most.
    pub top_consumers: Option<String>,
}

impl Memory {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Settings { pool_bytes, spill_bytes, .. } = *settings;
        let spill_dir = settings.spill_dir.clone();
        // A process that was killed leaves its files.
        if spill_dir.exists() {
            std::fs::remove_dir_all(&spill_dir)?;
        }
        let pool = Pool::new(pool_bytes as usize);
        let pool = (pool_bytes > 0).then(|| Arc::new(TrackConsumersPool::new(pool, NonZeroUsize::MIN)));
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(pool) = &pool {
            runtime = runtime.with_memory_pool(pool.clone());
        }
        let state = base_state(with_spill(runtime, spill_dir.clone(), spill_bytes)?);
        let context = Mutex::new(state.task_ctx());
        Ok(Memory { pool, pool_bytes, spill_dir, spill_bytes, state, context })
    }

    /// What a plan runs in.
    pub fn context(&self) -> Result<Arc<TaskContext>> {
        let mut context = self.context.lock();
        let spilling = context.runtime_env().spilling_progress();
        // DataFusion never uncounts the write that passes the cap, so each such query would shrink it for good.
        if spilling.active_files_count == 0 && spilling.current_bytes > 0 {
            let runtime = RuntimeEnvBuilder::new().with_memory_pool(context.memory_pool().clone());
            let runtime = with_spill(runtime, self.spill_dir.clone(), self.spill_bytes)?;
            *context = Arc::new(TaskContext::from(&self.state).with_runtime(runtime));
        }
        Ok(context.clone())
    }

    pub fn report(&self) -> PoolReport {
        let Some(pool) = &self.pool else { return PoolReport::default() };
        let mut consumers = pool.metrics();
        consumers.sort_by_key(|consumer| std::cmp::Reverse(consumer.reserved));
        let lines = consumers.iter().take(TOP_CONSUMERS).map(|consumer| {
            // After the operator's name can come its expressions, which are some tenant's SQL.
            let operator = consumer.name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            format!("{operator}: {} bytes, peak {}", consumer.reserved, consumer.peak)
        });
        PoolReport {
            limit_bytes: Some(self.pool_bytes),
            reserved_bytes: Some(pool.reserved() as u64),
            top_consumers: Some(lines.collect::<Vec<_>>().join("\n")),
        }
    }
}

fn with_spill(runtime: RuntimeEnvBuilder, dir: PathBuf, bytes: u64) -> Result<Arc<RuntimeEnv>> {
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Directories(vec![dir]));
    runtime.with_disk_manager_builder(disk.with_max_temp_directory_size(bytes)).build_arc()
}
