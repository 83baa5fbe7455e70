//! SQL over the rows that an index has for one key.

use std::time::Instant;

use anyhow::{Context, ensure};
use arrow::array::RecordBatch;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use formats::json::{JsonOptions, RowWriter};
use needle::{Control, Query};
use serde_json::json;

use super::{Form, print_table};
use crate::cli::table::Grid;
use crate::cli::{IndexFlag, output};
use crate::flags;
use crate::table::TableFlags;

#[derive(Args)]
#[command(next_help_heading = "Over a key's rows")]
pub struct KeyFlags {
    /// The key whose rows are the table `hits`; join the parts of a compound one with ||
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,

    /// The index: a folder or an object-store URL
    #[arg(long, env = "NEEDLE_INDEX", value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
    index: Option<String>,

    /// Look up by this secondary key
    #[arg(long, value_name = "COLUMN", conflicts_with = "url")]
    by: Option<String>,

    /// Read only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "url")]
    columns: Option<Vec<String>>,

    /// Read from this time on: RFC 3339, Unix ms, or a date (UTC)
    #[arg(long, value_name = "TIME", value_parser = flags::since, allow_negative_numbers = true, conflicts_with = "url")]
    since: Option<i64>,

    /// Read up to and including this time; a date means that whole day
    #[arg(long, value_name = "TIME", value_parser = flags::until, allow_negative_numbers = true, conflicts_with = "url")]
    until: Option<i64>,
}

impl KeyFlags {
    pub(super) fn run(&self, key: &str, sql: &str, form: Form) -> anyhow::Result<()> {
        let started = Instant::now();
        let result = query::query_hits(self.rows(key)?, sql)?;
        let writer = RowWriter::new(&result, JsonOptions::default())?;
        match form {
            Form::Table => print_table(&Grid::of_rows(&result)?, result.num_rows(), started.elapsed()),
            Form::Records => output::print_json(records(&result, &writer)),
            Form::Lines => (0..result.num_rows()).try_for_each(|row| {
                let mut line = Vec::new();
                writer.write_object(row, &mut line);
                output::print_json(line)
            }),
        }
    }

    /// All of them, since a sum over some would be wrong.
    fn rows(&self, key: &str) -> anyhow::Result<RecordBatch> {
        let index = IndexFlag { index: self.index.clone().context("--key needs --index, or NEEDLE_INDEX")? }.open()?;
        let snapshot = index.snapshot();
        let _access = TableFlags::default().access(index.location().stores(), snapshot.origin());
        let (by, columns) = (self.by.clone(), self.columns.clone());
        let query = Query { by, columns, since_ms: self.since, until_ms: self.until, ..Query::default() };
        let answer = snapshot.lookup(&[key], &query, &Control::default())?;
        let is_whole = answer.keys.iter().all(|key| key.rows.len() as u64 == key.value_count);
        ensure!(is_whole, "the key's rows take over 1 GiB; read fewer with --columns, --since or --until");
        Ok(answer.rows)
    }
}

/// The result as the query listener's `records` has it.
fn records(result: &RecordBatch, writer: &RowWriter) -> Vec<u8> {
    let columns: Vec<_> = result.schema_ref().fields().iter().map(|field| field.name()).collect();
    let mut json = format!(r#"{{"columns":{},"row_count":{},"rows":["#, json!(columns), result.num_rows()).into_bytes();
    for row in 0..result.num_rows() {
        json.extend_from_slice(if row > 0 { b",[" } else { b"[" });
        for column in 0..columns.len() {
            json.extend_from_slice(if column > 0 { b"," } else { b"" });
            writer.write_value(row, column, &mut json);
        }
        json.push(b']');
    }
    json.extend_from_slice(b"]}");
    json
}
