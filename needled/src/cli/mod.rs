//! The `needle` command. Only `daemon`, `demo --serve` and `sql` start a runtime.

mod build;
#[cfg(feature = "lake")]
mod cluster;
mod completions;
#[cfg(feature = "lake")]
mod delete_sweep;
mod demo;
mod maintain;
mod output;
mod progress;
mod query;
mod sample;
#[cfg_attr(not(feature = "lake"), path = "sql/absent.rs")]
mod sql;
mod table;

use clap::{Args, Parser, Subcommand};
use needle::store::{Location, Stores};
use needle::{Cache, Index, OpenOptions};

pub use progress::Bars;

use crate::serve::Daemon;

const EXAMPLES: &str = "\
Examples:
  needle demo
  needle index --data listens/ --index idx --key-column user_id
  needle query ada --index idx";

const TABLE_EXAMPLES: &str = "\
Examples:
  needle iceberg-index --table s3://lake/db/listens --index idx --key-column user_id
  needle iceberg-index --catalog rest --rest-uri https://catalog.example.com \\
      --namespace db --table-name listens --index idx --key-column user_id
  needle index --index idx    # later: reads only what has been committed since";

/// Key lookups on unmodified Parquet files
#[derive(Parser)]
#[command(name = "needle", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Index(build::Build),
    #[command(about = "Build an index over an Iceberg table, or bring it up to date", after_help = TABLE_EXAMPLES)]
    IcebergIndex(build::Build),
    Query(query::QueryKeys),
    Explain(query::Explain),
    Sql(sql::Sql),
    Stats(maintain::Stats),
    Compact(maintain::Compact),
    Verify(maintain::Verify),
    Forget(maintain::Forget),
    Optimize(build::Optimize),
    #[cfg(feature = "lake")]
    DeleteSweep(delete_sweep::DeleteSweep),
    Daemon(Box<Daemon>),
    #[cfg(feature = "lake")]
    Wals(cluster::ListWals),
    #[cfg(feature = "lake")]
    RetireWal(cluster::RetireWal),
    #[cfg(feature = "lake")]
    MoveCatalog(cluster::MoveCatalog),
    Completions(completions::Completions),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Demo(command) => command.run(),
            Command::Index(command) | Command::IcebergIndex(command) => command.run(),
            Command::Query(command) => command.run(),
            Command::Explain(command) => command.run(),
            Command::Sql(command) => command.run(),
            Command::Stats(command) => command.run(),
            Command::Compact(command) => command.run(),
            Command::Verify(command) => command.run(),
            Command::Forget(command) => command.run(),
            Command::Optimize(command) => command.run(),
            #[cfg(feature = "lake")]
            Command::DeleteSweep(command) => command.run(),
            Command::Daemon(command) => command.run(),
            #[cfg(feature = "lake")]
            Command::Wals(command) => command.run(),
            #[cfg(feature = "lake")]
            Command::RetireWal(command) => command.run(),
            #[cfg(feature = "lake")]
            Command::MoveCatalog(command) => command.run(),
            Command::Completions(command) => command.run(),
        }
    }
}

/// The index that a command works on.
#[derive(Args)]
struct IndexFlag {
    /// The index: a folder or an object-store URL
    #[arg(long, env = "NEEDLE_INDEX", value_name = "PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    index: String,
}

impl IndexFlag {
    /// Opens it for one use, so with no cache.
    fn open(&self) -> needle::Result<Index> {
        Index::open_with(&self.index, OpenOptions { cache: Cache::new(0), ..OpenOptions::default() })
    }

    fn locate(&self) -> needle::Result<(Stores, Location)> {
        let stores = Stores::default();
        stores.locate(&self.index).map(|location| (stores, location))
    }
}
