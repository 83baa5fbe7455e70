//! The flags by which processes share a lake.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use lake::engine::{Drain, Options};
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

    /// The same for a command that uses no WAL, and so needs a data folder only to find the catalog in.
    pub fn catalog_options(&self, lake: &str) -> anyhow::Result<Options> {
        let unused = self.lake_catalog.as_ref().map(|_| std::env::temp_dir());
        Place { data_dir: self.data_dir.clone().or(unused), ..self.clone() }.options(lake)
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

    /// Where the WAL's sealed segments are copied to, or `off` [default: <LAKE>/wal-mirror on an object store]
    #[arg(long, value_name = "URL|off", requires = "lake", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    wal_mirror: Option<String>,

    /// Who commits the WAL's rows
    #[arg(long, default_value = "local", ignore_case = true, requires = "lake")]
    drain: DrainFlag,
}

#[derive(ValueEnum, Clone, Copy)]
enum DrainFlag {
    /// The process that took them
    Local,
    /// Processes with the compact role, from the mirror
    Claim,
}

impl ClusterFlags {
    pub fn apply(&self, options: Options) -> anyhow::Result<Options> {
        let mirror = match &self.wal_mirror {
            Some(off) if off.eq_ignore_ascii_case("off") => None,
            Some(mirror) => Some(options.lake.stores().locate(mirror)?),
            None => options.lake.as_local().is_none().then(|| options.lake.join("wal-mirror")).transpose()?,
        };
        let drain = match self.drain {
            DrainFlag::Local => Drain::Local,
            DrainFlag::Claim => {
                ensure!(
                    options.catalog.is_some(),
                    "--drain claim needs a catalog that processes share; give --lake-catalog"
                );
                ensure!(mirror.is_some(), "--drain claim commits from the WAL's mirror; give --wal-mirror a URL");
                Drain::Claim
            }
        };
        Ok(Options { lease: self.lease_secs, metadata_ttl: self.metadata_ttl_secs, mirror, drain, ..options })
    }
}
