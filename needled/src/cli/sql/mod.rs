//! `needle sql`: over one key's rows, or as a client of a lake's query listener.

mod key;
mod remote;

use std::path::Path;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::output::{self, OutputFlags, count, time};
use super::table::Grid;
use crate::text;

/// Run SQL over a key's rows, or on a lake
#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["key", "url"])))]
#[command(after_help = "\
Examples:
  needle sql --index idx --key ada --sql 'SELECT track_uri, count(*) FROM hits GROUP BY 1'
  needle sql --url http://127.0.0.1:8089 --sql 'SELECT host, raw FROM events LIMIT 10'
  needle sql --url https://lake.example.com --sql - --ndjson < export.sql")]
pub struct Sql {
    /// One statement that only reads (-: standard input)
    #[arg(long, value_name = "STATEMENT", allow_hyphen_values = true)]
    sql: String,

    #[command(flatten)]
    key: key::KeyFlags,

    #[command(flatten)]
    remote: remote::RemoteFlags,

    #[command(flatten)]
    output: OutputFlags,

    /// One JSON object for each row, a line each
    #[arg(long, conflicts_with_all = ["format", "json"], help_heading = "Output")]
    ndjson: bool,
}

/// How a result is printed.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    Records,
    Lines,
}

impl Sql {
    pub fn run(self) -> anyhow::Result<()> {
        let sql = if self.sql == "-" { text::read_file(Path::new("-"))? } else { self.sql };
        let form = match (self.ndjson, self.output.is_json()) {
            (true, _) => Form::Lines,
            (_, true) => Form::Records,
            _ => Form::Table,
        };
        match (&self.remote.url, &self.key.key) {
            (Some(url), _) => self.remote.run(url, &sql, form),
            (None, key) => self.key.run(key.as_deref().unwrap_or_default(), &sql, form),
        }
    }
}

fn print_table(grid: &Grid, rows: usize, took: Duration) -> anyhow::Result<()> {
    let summary = format!("{} in {}", count(rows as u64, "row"), time(took));
    output::print(&if rows > 0 { format!("{}\n{summary}", grid.render()) } else { summary })
}
