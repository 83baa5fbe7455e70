//! The flags by which processes share a lake.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use lake::engine::Options;
use needle::store::Stores;

use super::lake::delay;
use crate::flags;

/// Where a lake's catalog and this process's WAL are.
#[derive(Args, Clone)]
pub struct Place {
    /// This process's local folder, for its WAL and the default catalog; required with a URL [default: <LAKE>/_needle]
    #[arg(long, value_name = "DIR", requires = "lake")]
    data_dir: Option<PathBuf>,

    /// The catalog that the lake's processes share: postgres://user@host/database, or sqlite:///path on one machine
    #[arg(long, env = "NEEDLE_LAKE_CATALOG", value_name = "URL", hide_env_values = true)]
    lake_catalog: Option<String>,
}

impl Place {
    /// The defaults for the lake at `lake`.
    pub fn options(&self, lake: &str) -> anyhow::Result<Options> {
        let lake = Stores::default().locate(lake)?;
        let data_dir = self.data_dir.clone().or_else(|| Some(lake.as_local()?.join("_needle")));
        let data_dir = data_dir.context("a lake on an object store needs --data-dir, a local folder for its WAL")?;
        Ok(Options { catalog: self.lake_catalog.clone(), ..Options::new(lake, std::path::absolute(data_dir)?) })
    }
}

#[derive(Args, Clone)]
pub struct ClusterFlags {
    /// Seconds until others take over the jobs, tasks and segments of a process that has stopped
    #[arg(long, env = "NEEDLE_LEASE_SECS", value_name = "SECS", default_value = "120", value_parser = flags::seconds)]
    lease_secs: Duration,

    /// Seconds that other processes' commits may take to show; with 0, each read asks the catalog
    #[arg(long, env = "SIGLAKE_ICEBERG_METADATA_CACHE_TTL_SECS", value_name = "SECS", default_value = "1", value_parser = delay)]
    metadata_ttl_secs: Duration,
}

impl ClusterFlags {
    pub fn apply(&self, options: Options) -> anyhow::Result<Options> {
        Ok(Options { lease: self.lease_secs, metadata_ttl: self.metadata_ttl_secs, ..options })
    }
}
