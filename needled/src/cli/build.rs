//! `needle index` and `needle optimize`: the commands that read all of the data.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use needle::optimize::{OptimizeOptions, optimize};
use needle::store::Stores;
use needle::{Indexer, RefreshOptions, RefreshReport};

use super::output::{OutputFlags, count, list, problems, size, time};
use super::{Bars, IndexFlag};
use crate::flags;
use crate::source::{ColumnFlags, SourceFlags};
use crate::text::printable;

/// Build an index, or bring it up to date
#[derive(Args)]
#[command(after_help = "\
Examples:
  needle index --data listens/ --index idx --key-column user_id
  needle index --data 's3://lake/listens/day=*/*.parquet' --index s3://lake/idx --key-column user_id
  needle index --index idx    # later: reads only new and changed files")]
pub struct Build {
    #[command(flatten)]
    index: IndexFlag,

    #[command(flatten)]
    source: SourceFlags,

    /// Go on past Parquet files that cannot be read, and list them
    #[arg(long)]
    skip_unreadable: bool,

    /// Go on even if the index would be left with no files
    #[arg(long)]
    allow_empty: bool,

    /// Read every file again, which repairs a damaged index
    #[arg(long)]
    rebuild: bool,

    #[command(flatten)]
    columns: ColumnFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl Build {
    pub fn run(self) -> anyhow::Result<()> {
        let started = Instant::now();
        let (stores, index) = self.index.locate()?;
        let origin = self.source.open(&stores, &index, self.allow_empty)?;
        let Build { skip_unreadable, allow_empty, rebuild, .. } = self;
        let options = RefreshOptions { skip_unreadable, allow_empty, rebuild, ..RefreshOptions::default() };
        let report =
            Indexer::new(&stores, index).refresh(&*origin, &self.columns.settings(), &options, &Bars::default())?;
        self.output.report(&report, |report| describe(report, started.elapsed()))
    }
}

fn describe(report: &RefreshReport, took: Duration) -> String {
    let mut text = String::from("Nothing has changed.");
    if report.changed {
        let (rows, files) = (count(report.rows_indexed, "row"), count(report.files_added, "file"));
        text = format!("Indexed {rows} from {files} in {}.", time(took));
    }
    if report.rebuilt {
        text += " The index was built anew.";
    } else if report.files_dropped > 0 {
        text += &format!(" Dropped {} that had changed or gone.", count(report.files_dropped, "file"));
    }
    text += &format!("\nThe index covers {} and takes {}.", count(report.files, "file"), size(report.index_bytes));
    if let Some(snapshot) = &report.snapshot {
        text += &format!(" It is at snapshot {}.", printable(snapshot));
    }
    text += &match &report.time_column {
        Some(column) => format!("\nTime bounds and ordering go by {column:?}."),
        None => "\nIt has no time column; for time bounds and ordering, name one with --time-column.".into(),
    };
    if report.null_keys > 0 {
        text += &format!("\nLeft out {} with a null key.", count(report.null_keys, "row"));
    }
    text += &list("Skipped, as they are not Parquet", report.not_parquet.iter());
    text += &list("Files without the key column", report.without_key.iter());
    text + &problems("Skipped, as they cannot be read", &report.unreadable)
}

/// Write a copy of the data that is clustered by key, in small pages
#[derive(Args)]
#[command(after_help = "Example:\n  needle optimize --data listens/ --out by-user/ --key-column user_id")]
pub struct Optimize {
    /// Parquet to copy, which is never changed: a file, folder, glob or object-store URL
    #[arg(long, value_name = "PATH")]
    data: String,

    /// A new folder or object-store URL for the copy
    #[arg(long, value_name = "PATH")]
    out: String,

    /// The column to cluster by; repeat it for a compound key
    #[arg(long, value_name = "COLUMN", required = true)]
    key_column: Vec<String>,

    /// Roughly the most memory to use; the rest of the sort spills to disk
    #[arg(long, value_name = "BYTES", default_value = "1GiB", value_parser = flags::bytes)]
    memory_bytes: u64,

    /// Roughly the size of each file written
    #[arg(long, value_name = "BYTES", default_value = "256MiB", value_parser = flags::bytes)]
    file_bytes: u64,

    /// Where the sort spills [default: --out, or the system's temporary folder if that is a URL]
    #[arg(long, value_name = "FOLDER")]
    temp_dir: Option<PathBuf>,

    #[command(flatten)]
    output: OutputFlags,
}

impl Optimize {
    pub fn run(self) -> anyhow::Result<()> {
        let started = Instant::now();
        let Optimize { data, out, key_column: key_columns, memory_bytes, file_bytes, temp_dir, output } = self;
        let options = OptimizeOptions { data, out, key_columns, memory_bytes, file_bytes, temp_dir };
        let report = optimize(&Stores::default(), &options, &Bars::default())?;
        output.report(&report, |report| {
            format!(
                "Copied {} from {} ({}) to {} ({}) in {}.\nThe copy is in {}; index it with `needle index`.{}",
                count(report.rows, "row"),
                count(report.files_read, "file"),
                size(report.bytes_read),
                count(report.files_written, "file"),
                size(report.bytes_written),
                time(started.elapsed()),
                printable(&report.out),
                list("Skipped, as they are not Parquet", report.not_parquet.iter()),
            )
        })
    }
}
