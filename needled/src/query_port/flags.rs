//! The settings of SQL.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, value_parser};
use lake::engine::Lake;
use query::scan::ScanOptions;
use query::{Engine, Settings};

use crate::flags;
use crate::metrics::Metrics;

#[derive(Args, Clone)]
#[command(next_help_heading = "SQL")]
pub struct SqlFlags {
    /// The most rows that a result may have
    #[arg(long, env = "SIGLAKE_QUERY_MAX_ROWS", value_name = "ROWS", default_value = "1000000", value_parser = value_parser!(u64).range(1..))]
    query_max_rows: u64,

    /// The memory that all queries share; 0 is unbounded [default: half of memory]
    #[arg(long, env = "NEEDLE_QUERY_MEMORY_POOL_BYTES", value_name = "BYTES", value_parser = flags::bytes)]
    query_memory_pool_bytes: Option<u64>,

    /// The disk that queries may spill to, in --data-dir
    #[arg(long, env = "NEEDLE_QUERY_SPILL_BYTES", value_name = "BYTES", default_value = "10GiB", value_parser = flags::bytes)]
    query_spill_bytes: u64,

    /// What running queries and jobs may reserve together; 0 admits all [default: the pool's size]
    #[arg(long, env = "SIGLAKE_QUERY_ADMISSION_BUDGET_BYTES", value_name = "BYTES", value_parser = flags::bytes)]
    query_admission_budget_bytes: Option<u64>,

    /// How many shares that budget has; a job takes one, and a query at most one
    #[arg(long, env = "SIGLAKE_QUERY_ADMISSION_MAX_SHARE_DIVISOR", value_name = "N", default_value = "4", value_parser = value_parser!(u32).range(1..))]
    query_admission_max_share_divisor: u32,

    /// Milliseconds that a query waits for room in the budget before it gets 429
    #[arg(long, env = "SIGLAKE_QUERY_ADMISSION_WAIT_MS", value_name = "MS", default_value = "2000")]
    query_admission_wait_ms: u32,

    /// Whether small results are kept until their tables change
    #[arg(long, env = "SIGLAKE_QUERY_RESULT_CACHE", value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    query_result_cache: bool,

    /// Whether = and IN on a key field use its index
    #[arg(long, env = "NEEDLE_QUERY_KEY_INDEX", value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    query_key_index: bool,

    /// The memory for Parquet footers, lists of files, and each file's Jaeger names
    #[arg(long, env = "NEEDLE_QUERY_METADATA_CACHE_BYTES", value_name = "BYTES", default_value = "256MiB", value_parser = flags::bytes)]
    query_metadata_cache_bytes: u64,
}

impl SqlFlags {
    pub fn start(&self, lake: Lake, data_dir: &Path, metrics: &Metrics) -> anyhow::Result<Engine> {
        let pool_bytes = self.query_memory_pool_bytes.unwrap_or_else(|| query::total_memory() / 2);
        let settings = Settings {
            max_rows: self.query_max_rows,
            pool_bytes,
            spill_dir: data_dir.join("query-spill"),
            spill_bytes: self.query_spill_bytes,
            admission_bytes: self.query_admission_budget_bytes.unwrap_or(pool_bytes),
            admission_shares: self.query_admission_max_share_divisor,
            admission_wait: Duration::from_millis(self.query_admission_wait_ms.into()),
            result_cache: self.query_result_cache,
            scan: ScanOptions {
                key_index: self.query_key_index,
                metadata_cache_bytes: self.query_metadata_cache_bytes,
            },
        };
        // Lookups use this pool too. If a query started it, its threads would inherit the query's low priority.
        rayon::current_num_threads();
        Engine::new(lake, settings, metrics.registry()).context("cannot start the query engine")
    }
}
