//! `needle demo`: the whole idea in a few seconds.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arrow::array::StringArray;
use arrow::compute::kernels::cmp::eq;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser};
use needle::folder::Folder;
use needle::{Answer, Control, Indexer, Query, RefreshOptions, Settings};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rayon::prelude::*;
use serde_json::json;

use super::output::{self, OutputFlags, count, size, time};
use super::table::Grid;
use super::{Bars, IndexFlag, sample};
use crate::serve::Daemon;
use crate::text::printable;

/// Marks a folder whose `data` and `index` are the demo's to replace.
const MARKER: &str = ".needle-demo";
const ROWS_SHOWN: usize = 5;
const LOOKUPS: usize = 21;
const SCANS: usize = 3;

/// Write a sample listening history, index it, and race a lookup against a full scan
#[derive(Args)]
#[command(after_help = "Examples:\n  needle demo\n  needle demo --rows 10000000 --dir sample --serve")]
pub struct Demo {
    /// Rows to write
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    rows: u64,

    /// Keep the sample and its index in this folder [default: a temporary one]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,

    /// The user to look up, such as user_00042
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,

    /// Then serve the index over HTTP, at NEEDLE_BIND or 127.0.0.1:7780, until Ctrl-C
    #[arg(long)]
    serve: bool,

    #[command(flatten)]
    output: OutputFlags,
}

impl Demo {
    pub fn run(self) -> anyhow::Result<()> {
        let temporary;
        let folder = match &self.dir {
            Some(folder) => folder,
            None => {
                temporary = tempfile::Builder::new().prefix("needle-demo-").tempdir()?;
                temporary.path()
            }
        };
        let [data, index] = claim(folder).with_context(|| format!("cannot use {}", folder.display()))?;
        let index = IndexFlag { index };
        let key = self.key.clone().unwrap_or_else(|| sample::middle_user(self.rows));
        let shown_key = printable(&key);

        let (files, took) = median(1, || sample::write(Path::new(&data), self.rows, &Bars::default()))?;
        let data_bytes = files.iter().map(|file| Ok(file.metadata()?.len())).sum::<anyhow::Result<u64>>()?;
        let (rows, file_count) = (count(self.rows, "listen"), count(files.len() as u64, "Parquet file"));
        self.say(format!("1. Wrote {rows} to {file_count} ({}) in {}.", size(data_bytes), time(took)))?;

        let (built, took) = median(1, || build(&data, &index))?;
        let index_size = size(built.index_bytes);
        self.say(format!("2. Indexed them by user_id ({index_size}) in {}. The files are unchanged.", time(took)))?;

        let snapshot = index.open()?.snapshot();
        let (answer, lookup) =
            median(LOOKUPS, || Ok(snapshot.lookup(&[&key], &Query::default(), &Control::default())?))?;
        self.say(format!("3. Looked up {shown_key}: {}", preview(&answer)?))?;

        let (scanned_rows, scan) =
            median(SCANS, || files.par_iter().map(|file| scan(file, &key)).sum::<anyhow::Result<usize>>())?;
        let (rows, bytes_ranged) = (answer.rows.num_rows(), answer.io.bytes_ranged);
        ensure!(scanned_rows == rows, "the lookup found {rows} rows, but the scan found {scanned_rows}");
        let mut race = Grid::new(["", "rows", "read", "time"]);
        race.push(["full scan".into(), scanned_rows.to_string(), size(data_bytes), time(scan)]);
        race.push(["needle".into(), rows.to_string(), size(bytes_ranged), time(lookup)]);
        self.say(format!(
            "4. Scanned every file for the same rows, on {}:\n\n{}\n\nThe lookup was {:.0} times as fast \
             (medians of {LOOKUPS} lookups with no cache and {SCANS} scans).",
            count(rayon::current_num_threads().min(files.len()) as u64, "thread"),
            race.render(),
            scan.as_secs_f64() / lookup.as_secs_f64(),
        ))?;
        if cfg!(debug_assertions) {
            self.say("This is a debug build, so both are far slower than with --release.".into())?;
        }
        if self.output.is_json() {
            let report = json!({
                "rows": self.rows, "files": files.len(), "data": data, "data_bytes": data_bytes,
                "index": index.index, "index_bytes": built.index_bytes, "key": key,
                "lookup": {"rows": rows, "bytes": bytes_ranged, "us": lookup.as_micros()},
                "scan": {"rows": scanned_rows, "bytes": data_bytes, "us": scan.as_micros()},
            });
            output::print_json(report.to_string().into())?;
        }
        self.what_next(&index.index, &key)
    }

    fn what_next(&self, index: &str, key: &str) -> anyhow::Result<()> {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');
        if self.serve {
            let key = utf8_percent_encode(key, ESCAPED);
            let daemon = Daemon::try_parse_from(["needled".into(), format!("--index=demo={index}")])?;
            return daemon.run_and_announce(|url| {
                self.say(format!("\nServing until Ctrl-C. Try:\n  curl '{url}/v1/query?key={key}&limit=3'"))
            });
        }
        let quoted = |word: &str| shlex::try_quote(&printable(word)).map(String::from);
        self.say(match self.dir {
            Some(_) => {
                let (key, index) = (quoted(key)?, quoted(index)?);
                format!(
                    "\nNext:\n  needle query {key} --index {index} --order newest --limit 3\n  needled --index {index}"
                )
            }
            None => {
                "\nNext:\n  needle demo --serve\n  needle index --data YOUR_PARQUET --index idx --key-column YOUR_KEY"
                    .into()
            }
        })
    }

    fn say(&self, text: String) -> anyhow::Result<()> {
        if self.output.is_json() { Ok(()) } else { output::print(&text) }
    }
}

/// Makes room for the sample and its index, and gives their paths. Only what an earlier demo wrote is deleted.
fn claim(folder: &Path) -> anyhow::Result<[String; 2]> {
    let (paths, marker) = (["data", "index"].map(|name| folder.join(name)), folder.join(MARKER));
    for path in paths.iter().filter(|path| path.exists()) {
        ensure!(marker.exists(), "{} is not from a demo; choose another --dir", path.display());
        std::fs::remove_dir_all(path)?;
    }
    std::fs::create_dir_all(folder)?;
    File::create(marker)?;
    let [data, index] = paths.map(|path| path.to_str().map(String::from).context("its name is not UTF-8"));
    Ok([data?, index?])
}

fn build(data: &str, index: &IndexFlag) -> anyhow::Result<needle::RefreshReport> {
    let (stores, index) = index.locate()?;
    let origin = Folder::new(&stores, data, Some(&index))?;
    let settings = Settings { key_columns: vec![sample::KEY_COLUMN.into()], ..Settings::default() };
    Ok(Indexer::new(&stores, index).refresh(&origin, &settings, &RefreshOptions::default(), &Bars::default())?)
}

fn preview(answer: &Answer) -> anyhow::Result<String> {
    let rows = answer.rows.num_rows();
    if rows == 0 {
        return Ok("no listens. The index alone can tell that.".into());
    }
    let first = Grid::of_rows(&answer.rows.slice(0, rows.min(ROWS_SHOWN)))?;
    Ok(format!("{}, starting with\n\n{}\n", count(rows as u64, "listen"), first.render()))
}

/// Decodes a whole file, and counts the key's rows.
fn scan(file: &Path, key: &str) -> anyhow::Result<usize> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(file)?)?.with_batch_size(8192).build()?;
    let key = StringArray::new_scalar(key);
    batches.map(|batch| Ok(eq(&batch?[sample::KEY_COLUMN], &key)?.true_count())).sum()
}

/// Runs `work` several times, and gives the result and the time of the median run.
fn median<T>(runs: usize, work: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<(T, Duration)> {
    let timed = |_| {
        let started = Instant::now();
        work().map(|result| (result, started.elapsed()))
    };
    let mut results = (0..runs).map(timed).collect::<anyhow::Result<Vec<_>>>()?;
    results.sort_by_key(|(_, took)| *took);
    Ok(results.swap_remove(runs / 2))
}
