//! `needle stats`, `compact`, `verify` and `forget`.

use anyhow::bail;
use chrono::SecondsFormat;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use needle::Indexer;
use needle::source::Source;

use super::output::{OutputFlags, count, problems, size};
use super::table::{Grid, pairs};
use super::{Bars, IndexFlag};
use crate::source::SourceFlags;
use crate::table::TableFlags;

/// Summarize an index
#[derive(Args)]
#[command(after_help = "Example:\n  needle stats --index idx")]
pub struct Stats {
    #[command(flatten)]
    index: IndexFlag,

    #[command(flatten)]
    output: OutputFlags,
}

impl Stats {
    pub fn run(self) -> anyhow::Result<()> {
        let snapshot = self.index.open()?.snapshot();
        self.output.report(&snapshot.stats(), |stats| {
            let summary = snapshot.summary();
            let facts = [
                ("index", stats.index.clone()),
                ("data", snapshot.root().to_string()),
                ("key", summary.key_columns.join(", ")),
                ("secondary keys", summary.secondary_columns.join(", ")),
                ("time column", summary.time_column.unwrap_or_default()),
                ("sum column", snapshot.table().sum.as_ref().map(|sum| sum.column.to_string()).unwrap_or_default()),
                ("snapshot", summary.snapshot.unwrap_or_default()),
                ("files", stats.num_files.to_string()),
                ("fragments", stats.num_fragments.to_string()),
                ("size", size(stats.index_bytes)),
                ("updated", summary.updated_at.to_rfc3339_opts(SecondsFormat::Secs, true)),
            ];
            let mut columns = Grid::new(["column", "type"]);
            summary.schema.iter().for_each(|column| columns.push([&column.name, &column.data_type]));
            format!("{}\n\n{}", pairs(facts.into_iter().filter(|(_, value)| !value.is_empty())), columns.render())
        })
    }
}

/// Merge an index's fragments, and delete what nothing has referred to for an hour
#[derive(Args)]
#[command(after_help = "Example:\n  needle compact --index idx")]
pub struct Compact {
    #[command(flatten)]
    index: IndexFlag,

    #[command(flatten)]
    output: OutputFlags,
}

impl Compact {
    pub fn run(self) -> anyhow::Result<()> {
        let (stores, index) = self.index.locate()?;
        let report = Indexer::new(&stores, index).compact(&Bars::default())?;
        self.output.report(&report, |report| {
            format!(
                "The index had {} and has {}, taking {}. Deleted {}.",
                count(report.fragments_before, "fragment"),
                report.fragments_after,
                size(report.index_bytes),
                count(report.files_deleted, "unused file"),
            )
        })
    }
}

/// Check every data file against the index, and the index's own checksums
#[derive(Args)]
#[command(after_help = "Example:\n  needle verify --index idx")]
pub struct Verify {
    #[command(flatten)]
    index: IndexFlag,

    /// Read no data file: compare only sizes, times and ETags
    #[arg(long)]
    quick: bool,

    #[command(flatten)]
    output: OutputFlags,
}

impl Verify {
    pub fn run(self) -> anyhow::Result<()> {
        let (stores, index) = self.index.locate()?;
        let indexer = Indexer::new(&stores, index);
        let _access = indexer.origin().ok().and_then(|origin| TableFlags::default().access(&stores, &origin));
        let verify = if self.quick { Indexer::verify_identities } else { Indexer::verify };
        let report = verify(&indexer, &Bars::default())?;
        self.output.report(&report, |report| {
            let checked =
                format!("Checked {} and {}", count(report.files, "data file"), count(report.fragments, "fragment"));
            match report.problems.is_empty() {
                true => format!("{checked}: all is well."),
                false => format!("{checked}.{}", problems("Problems", &report.problems)),
            }
        })?;
        let Some(first) = report.problems.first() else { return Ok(()) };
        let found = count(report.problems.len() as u64, "problem");
        bail!("found {found}, the first in {}: {}", first.path, first.reason)
    }
}

/// Hide a key's rows from every lookup; the data files keep them
#[derive(Args)]
#[command(
    after_help = "Examples:\n  needle forget --index idx --key ada\n  needle forget --index idx --key ada --undo"
)]
pub struct Forget {
    #[command(flatten)]
    index: IndexFlag,

    /// The key; join the parts of a compound one with ||
    #[arg(long, allow_negative_numbers = true, value_parser = NonEmptyStringValueParser::new())]
    key: String,

    /// Show the key's rows again
    #[arg(long)]
    undo: bool,

    #[command(flatten)]
    output: OutputFlags,
}

impl Forget {
    pub fn run(self) -> anyhow::Result<()> {
        let (stores, index) = self.index.locate()?;
        let origin = SourceFlags::default().open(&stores, &index, false)?;
        let report = Indexer::new(&stores, index).forget(&*origin, &self.key, self.undo, &Bars::default())?;
        const KEPT: &str = "The data files still hold the rows: rewrite those to erase them.";
        if self.output.is_json() && !self.undo {
            tracing::info!("{KEPT}");
        }
        self.output.report(&report, |report| match (self.undo, report.changed) {
            (false, true) => {
                let (rows, files) = (count(report.rows, "row"), count(report.files, "file"));
                format!("Hid {rows} in {files}, and any that the key gets later.\n{KEPT}")
            }
            (false, false) => format!("That key is hidden already.\n{KEPT}"),
            (true, true) => "The key's rows are visible again.".into(),
            (true, false) => "That key was not hidden.".into(),
        })
    }
}
