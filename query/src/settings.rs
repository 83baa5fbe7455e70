//! How a process runs queries.

use std::path::PathBuf;
use std::time::Duration;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::scan::ScanOptions;

/// The settings of an [`Engine`](crate::Engine).
pub struct Settings {
    /// The most rows that a result may have.
    pub max_rows: u64,
    /// The memory that all queries share. With 0 it is unbounded.
    pub pool_bytes: u64,
    /// A folder of the engine's own for what does not fit the pool. It is emptied at the start.
    pub spill_dir: PathBuf,
    /// The most that it may hold.
    pub spill_bytes: u64,
    /// What running queries may reserve together. With 0, all are admitted.
    pub admission_bytes: u64,
    /// How many shares that budget has. A job takes one, and a query at most one.
    pub admission_shares: u32,
    /// How long a query waits for room in the budget.
    pub admission_wait: Duration,
    /// Whether small results are kept.
    pub result_cache: bool,
    /// How tables are read.
    pub scan: ScanOptions,
}

/// The machine's memory, or the container's limit if that is less.
pub fn total_memory() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
