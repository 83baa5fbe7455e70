//! The `needle` command. Only `daemon`, `demo --serve` and `sql` start a runtime.

mod build;
#[cfg(feature = "lake")]
mod cluster;
mod completions;
#[cfg(feature = "lake")]
mod delete_sweep;
mod demo;
#[cfg(not(feature = "lake"))]
mod left_out;
mod maintain;
mod output;
mod progress;
mod query;
mod sample;
mod slips;
#[cfg(feature = "lake")]
mod sql;
mod table;

use clap::{Args, Parser, Subcommand};
use needle::store::{Location, Stores};
use needle::{Cache, Index, OpenOptions};

pub use progress::Bars;

use crate::serve::Daemon;
#[cfg(not(feature = "lake"))]
use left_out::{
    LeftOut as DeleteSweep, LeftOut as ListWals, LeftOut as MoveCatalog, LeftOut as RetireWal, LeftOut as Sql,
};
#[cfg(feature = "lake")]
use {
    cluster::{ListWals, MoveCatalog, RetireWal},
    delete_sweep::DeleteSweep,
    sql::Sql,
};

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
    Sql(Sql),
    Stats(maintain::Stats),
    Compact(maintain::Compact),
    Verify(maintain::Verify),
    Forget(maintain::Forget),
    Optimize(build::Optimize),
    DeleteSweep(DeleteSweep),
    Daemon(Box<Daemon>),
    Wals(ListWals),
    RetireWal(RetireWal),
    MoveCatalog(MoveCatalog),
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
            Command::DeleteSweep(command) => command.run(),
            Command::Daemon(command) => command.run(),
            Command::Wals(command) => command.run(),
            Command::RetireWal(command) => command.run(),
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
