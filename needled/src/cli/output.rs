//! Standard output: one JSON object, or text for people.

use std::io::{ErrorKind, IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::text::{is_unprintable, printable};

/// How many names of a long list people are shown.
const LISTED: usize = 10;

/// The choice between text and JSON.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Text for people, or one JSON object
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Form,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Form {
    Text,
    Json,
}

impl OutputFlags {
    pub fn is_json(&self) -> bool {
        self.json || self.format == Form::Json
    }

    /// Prints a report, or what `describe` makes of it.
    pub fn report<R: Serialize>(&self, report: &R, describe: impl FnOnce(&R) -> String) -> anyhow::Result<()> {
        if self.is_json() { print_json(serde_json::to_vec(report)?) } else { print(&describe(report)) }
    }
}

/// Prints a line.
pub fn print(text: &str) -> anyhow::Result<()> {
    write(text.as_bytes())
}

/// Prints compact JSON as a line.
pub fn print_json(json: Vec<u8>) -> anyhow::Result<()> {
    if !stdout().is_terminal() {
        return write(&json);
    }
    // JSON lets a string hold some control characters as they are.
    let mut escaped = String::new();
    for c in String::from_utf8(json)?.chars() {
        if is_unprintable(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    print(&escaped)
}

fn write(line: &[u8]) -> anyhow::Result<()> {
    let mut out = stdout().lock();
    match out.write_all(line).and_then(|()| out.write_all(b"\n")) {
        // The reader has seen enough, as `head` does. The command's own outcome still decides its exit code.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// `1 row` or `1,200 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// `0.21 ms` or `3.4 s`.
pub fn time(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        ms @ ..10.0 => format!("{ms:.2} ms"),
        ms @ ..1000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}

/// A heading and the first few items under it, on new lines; nothing if there are none.
pub fn list(heading: &str, items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let total = items.len();
    let mut text = if total > 0 { format!("\n{heading}:") } else { String::new() };
    for item in items.take(LISTED) {
        text += &format!("\n  {}", printable(&item.to_string()));
    }
    if total > LISTED {
        text += &format!("\n  and {} more; --json lists them all", total - LISTED);
    }
    text
}

/// Files and what is wrong with each, as [`list`] gives them.
pub fn problems(heading: &str, problems: &[needle::FileProblem]) -> String {
    list(heading, problems.iter().map(|problem| format!("{}: {}", problem.path, problem.reason)))
}
