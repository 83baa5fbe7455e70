//! What a client asks of the SQL routes, and the limits that follow from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::scan::Slice;
use crate::{Error, ErrorKind, Result};

const LIMIT_KEYS: [&str; 5] =
    ["timeout_seconds", "max_rows_returned", "max_rows_scanned", "max_bytes_scanned", "circuit_breakers"];

/// The body of a SQL request. Stored jobs hold it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// One statement.
    pub query: String,
    /// How the result is written.
    #[serde(default)]
    pub format: Format,
    /// How a row of [`Format::Records`] is written.
    #[serde(default)]
    pub row_format: RowFormat,
    /// Which limits and threads apply.
    #[serde(default)]
    pub priority: Priority,
    /// Whether a plain `SELECT` comes newest first.
    #[serde(default = "yes")]
    pub default_order: bool,
    /// Whether to plan the statement and run nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// The part of each table to read.
    pub shard: Option<Slice>,
    /// Changes to the priority's limits.
    #[serde(default)]
    pub limits: LimitsAsked,
}

fn yes() -> bool {
    true
}

/// How a result is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// One JSON object, with the cost and the statistics.
    #[default]
    Records,
    /// A line for each row, streamed.
    Ndjson,
    /// An Arrow IPC stream.
    Arrow,
}

/// How a row of [`Format::Records`] is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowFormat {
    /// Its values, in the order of `columns`.
    #[default]
    Arrays,
    /// Its values by name.
    Objects,
}

/// A tier of limits, with threads of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// The client waits for the answer.
    #[default]
    Interactive,
    /// A job.
    Batch,
}

/// A request's `limits`. Any number may be sent, since one over its ceiling is clamped.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LimitsAsked {
    timeout_seconds: Option<f64>,
    max_rows_returned: Option<f64>,
    max_rows_scanned: Option<f64>,
    max_bytes_scanned: Option<f64>,
}

/// The limits that a query runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// From its arrival to its last row.
    pub timeout: Duration,
    /// The result is cut off after this many rows.
    pub max_rows_returned: u64,
    /// The query fails once it has read more rows.
    pub max_rows_scanned: u64,
    /// The query is refused if it is estimated to read more bytes.
    pub max_bytes_scanned: u64,
}

impl Request {
    /// `query`, with every default.
    pub fn new(query: impl Into<String>) -> Self {
        let (format, row_format, priority, limits) = Default::default();
        let query = query.into();
        Request { query, format, row_format, priority, default_order: true, dry_run: false, shard: None, limits }
    }

    /// Reads a request's body.
    pub fn parse(body: &[u8]) -> Result<Self> {
        Request::from_fields(Request::fields(body)?)
    }

    /// The keys of a request's body. One that is null counts as absent.
    pub fn fields(body: &[u8]) -> Result<Map<String, Value>> {
        let fields = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
        let mut fields: Map<_, _> = fields.map_err(|error| {
            Error::invalid(format!(r#"the body must be a JSON object such as {{"query": "SELECT 1"}}: {error}"#))
        })?;
        fields.retain(|_, value| !value.is_null());
        Ok(fields)
    }

    /// The request that these keys make.
    pub fn from_fields(mut fields: Map<String, Value>) -> Result<Self> {
        if let Some(limits) = fields.get("limits") {
            check_limits(limits)?;
        }
        for choice in ["format", "row_format", "priority"] {
            if let Some(Value::String(word)) = fields.get_mut(choice) {
                word.make_ascii_lowercase();
            }
        }
        let request: Request = serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
            let key = if error.path().iter().len() == 0 { "the body".into() } else { error.path().to_string() };
            Error::invalid(format!("{key}: {}", error.inner()))
        })?;
        if request.shard.is_some_and(|shard| shard.index >= shard.count) {
            return Err(Error::invalid("shard: index must be less than count"));
        }
        Ok(request)
    }
}

fn check_limits(limits: &Value) -> Result<()> {
    let limits = limits.as_object().ok_or_else(|| Error::invalid("limits: give an object"))?;
    if let Some(key) = limits.keys().find(|key| !LIMIT_KEYS.contains(&key.as_str())) {
        let message = format!("limits: unknown key {key:?}; the keys are {}", LIMIT_KEYS.join(", "));
        return Err(Error::new(ErrorKind::UnknownLimit, message));
    }
    match limits.iter().find(|(_, value)| value.as_f64().is_some_and(|number| number < 0.0)) {
        Some((key, _)) => Err(Error::invalid(format!("limits.{key}: it must not be negative"))),
        None => Ok(()),
    }
}

impl Limits {
    /// `max_rows` is the process's ceiling for the rows of a result.
    pub(crate) fn new(priority: Priority, asked: &LimitsAsked, max_rows: u64) -> Self {
        let (seconds, most_seconds, rows, rows_scanned, bytes_scanned) = match priority {
            Priority::Interactive => (60.0, 300.0, max_rows, 100_000_000, 100 << 30),
            Priority::Batch => (3600.0, 21_600.0, 100_000, 10_000_000_000, 10 << 40),
        };
        let count = |asked: Option<f64>, default, ceiling| asked.map_or(default, |asked| asked as u64).min(ceiling);
        Limits {
            timeout: Duration::from_secs_f64(asked.timeout_seconds.unwrap_or(seconds).clamp(0.0, most_seconds)),
            max_rows_returned: count(asked.max_rows_returned, rows, max_rows),
            max_rows_scanned: count(asked.max_rows_scanned, rows_scanned, rows_scanned),
            max_bytes_scanned: count(asked.max_bytes_scanned, bytes_scanned, bytes_scanned),
        }
    }
}

impl Format {
    /// As a request spells it.
    pub fn name(self) -> &'static str {
        match self {
            Format::Records => "records",
            Format::Ndjson => "ndjson",
            Format::Arrow => "arrow",
        }
    }

    /// The `Content-Type` of a result.
    pub fn content_type(self) -> &'static str {
        match self {
            Format::Records => "application/json",
            Format::Ndjson => "application/x-ndjson",
            Format::Arrow => "application/vnd.apache.arrow.stream",
        }
    }
}

impl Priority {
    /// As a request spells it.
    pub fn name(self) -> &'static str {
        match self {
            Priority::Interactive => "interactive",
            Priority::Batch => "batch",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_default_by_tier_and_are_clamped_to_its_ceilings() {
        let huge = r#"{"timeout_seconds": 1e30, "max_rows_returned": 1e30, "max_rows_scanned": 99999999999999999999}"#;
        let cases = [
            (Priority::Interactive, "{}", [60, 500_000, 100_000_000, 100 << 30]),
            (Priority::Interactive, huge, [300, 500_000, 100_000_000, 100 << 30]),
            (Priority::Batch, "{}", [3600, 100_000, 10_000_000_000, 10 << 40]),
            (Priority::Batch, huge, [21_600, 500_000, 10_000_000_000, 10 << 40]),
            (
                Priority::Batch,
                r#"{"max_bytes_scanned": 7, "max_rows_scanned": null}"#,
                [3600, 100_000, 10_000_000_000, 7],
            ),
        ];
        for (priority, asked, expected) in cases {
            let Limits { timeout, max_rows_returned, max_rows_scanned, max_bytes_scanned } =
                Limits::new(priority, &serde_json::from_str(asked).unwrap(), 500_000);
            assert_eq!(
                [timeout.as_secs(), max_rows_returned, max_rows_scanned, max_bytes_scanned],
                expected,
                "{asked}"
            );
        }
    }
}
