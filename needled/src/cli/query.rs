//! `needle query` and `needle explain`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use needle::{Answer, Control, Covering, Explanation, Order, Query};

use super::output::{self, OutputFlags, count, size, time};
use super::table::{Grid, pairs};
use super::{IndexFlag, slips};
use crate::render::{self, DEFAULT_MAX_LIMIT, Found, Lookup};
use crate::table::TableFlags;
use crate::{flags, text};

/// Print a key's rows
#[derive(Args)]
#[command(after_help = "\
Examples:
  needle query ada --index idx
  needle query ada --index idx --since 2026-01-01 --order newest --limit 20 --columns timestamp,track_uri
  needle query --keys-file keys.txt --index idx --json")]
pub struct QueryKeys {
    /// The key; join the parts of a compound one with ||
    #[arg(required_unless_present = "keys_file", allow_negative_numbers = true, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,

    /// Look up every line of this file as a key (-: standard input)
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    keys_file: Option<PathBuf>,

    #[command(flatten)]
    index: IndexFlag,

    #[command(flatten)]
    rows: RowFlags,

    #[command(flatten)]
    output: OutputFlags,
}

/// Show what a lookup would read, without reading any data file
#[derive(Args)]
#[command(after_help = "Example:\n  needle explain ada --index idx --columns track_uri")]
pub struct Explain {
    /// The key; join the parts of a compound one with ||
    #[arg(allow_negative_numbers = true, value_parser = NonEmptyStringValueParser::new())]
    key: String,

    #[command(flatten)]
    index: IndexFlag,

    #[command(flatten)]
    rows: RowFlags,

    #[command(flatten)]
    output: OutputFlags,
}

/// Which of a key's rows, and what of them.
#[derive(Args)]
#[command(next_help_heading = "Rows")]
struct RowFlags {
    /// Look up by this secondary key
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,

    /// Only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,

    /// Rows to skip
    #[arg(long, value_name = "ROWS", default_value_t = 0)]
    offset: u64,

    /// Most rows for each key
    #[arg(long, value_name = "ROWS", default_value_t = DEFAULT_MAX_LIMIT)]
    limit: u64,

    /// From this time on: RFC 3339, Unix ms, or a date (UTC)
    #[arg(long, value_name = "TIME", value_parser = flags::since, allow_negative_numbers = true)]
    since: Option<i64>,

    /// Up to and including this time; a date means that whole day
    #[arg(long, value_name = "TIME", value_parser = flags::until, allow_negative_numbers = true)]
    until: Option<i64>,

    /// Sort by the time column before paging
    #[arg(long, ignore_case = true)]
    order: Option<First>,

    /// Answer from the index alone: counts, sums and time ranges for each file
    #[arg(long)]
    covering_only: bool,

    /// Leave out files that have fewer of the key's rows than this
    #[arg(long, value_name = "ROWS", default_value_t = 0)]
    min_listens: u64,

    /// Skip the check that files are the indexed versions (unsafe)
    #[arg(long)]
    no_verify: bool,
}

#[derive(ValueEnum, Clone, Copy)]
enum First {
    Newest,
    Oldest,
}

impl RowFlags {
    fn query(self) -> Query {
        Query {
            by: self.by,
            columns: self.columns,
            offset: self.offset,
            limit: Some(self.limit),
            since_ms: self.since,
            until_ms: self.until,
            covering_only: self.covering_only,
            min_rows: self.min_listens,
            skip_verify: self.no_verify,
            order: self.order.map(|first| match first {
                First::Newest => Order::Newest,
                First::Oldest => Order::Oldest,
            }),
            max_bytes: None,
        }
    }
}

impl QueryKeys {
    pub fn run(self) -> anyhow::Result<()> {
        let keys = match &self.keys_file {
            Some(path) => text::filled_lines(&text::read_file(path)?).map(String::from).collect(),
            None => Vec::from_iter(self.key),
        };
        let lookup = Lookup { keys, batch: self.keys_file.is_some(), query: self.rows.query(), ..Lookup::default() };
        let index = self.index.open()?;
        let snapshot = index.snapshot();
        let _access = TableFlags::default().access(index.location().stores(), snapshot.origin());
        let (control, started) = (Control::default(), Instant::now());
        let answer = snapshot.lookup(&lookup.keys, &lookup.query, &control)?;
        slips::warn(&snapshot, &lookup, &answer)?;
        if self.output.is_json() {
            let found = Found { lookup: &lookup, answer: &answer, index_version: snapshot.version(), started };
            return output::print_json(found.render(&control.budget.reserve(0)?)?.bytes);
        }
        output::print(&describe(&lookup, &answer, started.elapsed())?)
    }
}

fn describe(lookup: &Lookup, answer: &Answer, took: Duration) -> anyhow::Result<String> {
    let covering_only = lookup.query.covering_only;
    let entries = || answer.keys.iter().flat_map(|key| &key.entries);
    let mut grid = if covering_only { covering_grid(entries()) } else { Grid::of_rows(&answer.rows)? };
    if lookup.batch {
        let lines = answer.keys.iter().map(|key| if covering_only { key.entries.len() } else { key.rows.len() });
        grid.prepend("_key", lookup.keys.iter().zip(lines).flat_map(|(key, lines)| std::iter::repeat_n(&**key, lines)));
    }
    let (shown, total) = (answer.rows.num_rows() as u64, answer.keys.iter().map(|key| key.value_count).sum());
    let mut summary = match covering_only || shown == total {
        true => count(total, "row"),
        false => {
            format!("{} of {} (page with --offset and --limit)", indicatif::HumanCount(shown), count(total, "row"))
        }
    };
    if lookup.batch {
        let found = answer.keys.iter().filter(|key| key.value_count > 0).count();
        summary += &format!(" for {found} of {}", count(lookup.keys.len() as u64, "key"));
    }
    summary += &format!(", {} read in {}", size(answer.io.bytes_ranged), time(took));
    let has_lines = shown > 0 || (covering_only && entries().next().is_some());
    Ok(if has_lines { format!("{}\n{summary}", grid.render()) } else { summary })
}

fn covering_grid<'a>(entries: impl IntoIterator<Item = &'a Covering>) -> Grid {
    let moment = |ms: Option<i64>| match ms.and_then(DateTime::from_timestamp_millis) {
        Some(time) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        None => ms.map_or("null".into(), |ms| ms.to_string()),
    };
    let mut grid = Grid::new(["file", "rows", "sum", "first", "last"]);
    for Covering { file, rows, sum, min_ms, max_ms } in entries {
        grid.push([file.to_string(), rows.to_string(), sum.to_string(), moment(*min_ms), moment(*max_ms)]);
    }
    grid
}

impl Explain {
    pub fn run(self) -> anyhow::Result<()> {
        let lookup = Lookup { keys: vec![self.key], query: self.rows.query(), ..Lookup::default() };
        let plan = self.index.open()?.snapshot().explain(&lookup.keys[0], &lookup.query, &Control::default())?;
        self.output.report(&render::explain(&lookup, &plan), |_| describe_plan(&plan))
    }
}

fn describe_plan(plan: &Explanation) -> String {
    let mut text = pairs([
        ("bucket", plan.bucket.to_string()),
        ("entries", format!("{} of {} pass the predicates", plan.entries.len(), plan.num_entries)),
        ("at most", format!("{} in {}", size(plan.estimated_bytes), count(plan.estimated_range_gets, "read"))),
    ]);
    if !plan.entries.is_empty() {
        text += &format!("\n\n{}", covering_grid(&plan.entries).render());
    }
    if !plan.reads.is_empty() {
        let mut reads = Grid::new(["file", "column", "part", "offset", "bytes"]);
        for read in &plan.reads {
            let (offset, bytes) = (read.range.start.to_string(), (read.range.end - read.range.start).to_string());
            reads.push([&*read.file, &read.column, read.part, &offset, &bytes]);
        }
        text += &format!("\n\n{}", reads.render());
    }
    text
}
