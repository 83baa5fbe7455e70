//! The bodies of query, batch and explain, for the daemon and the command line alike.

mod arrow;
mod explain;
mod json;

use std::time::Instant;

use formats::json::JsonOptions;
use needle::{Answer, KeyAnswer, Query, Reservation};

pub use explain::explain;

/// The most rows that one key gives at a time, unless configured otherwise.
pub const DEFAULT_MAX_LIMIT: u64 = 100_000;

/// The form of a lookup's body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    /// An Arrow IPC stream of the rows alone.
    Arrow,
}

/// A lookup as it was asked for.
#[derive(Clone, Default)]
pub struct Lookup {
    /// Exactly one, unless it is a batch.
    pub keys: Vec<String>,
    pub batch: bool,
    pub query: Query,
    pub format: Format,
    pub json: JsonOptions,
    /// Leaves both covering lists empty.
    pub omit_covering: bool,
}

/// A lookup with its answer.
pub struct Found<'a> {
    pub lookup: &'a Lookup,
    pub answer: &'a Answer,
    pub index_version: &'a str,
    pub started: Instant,
}

/// A body.
pub struct Rendered {
    pub bytes: Vec<u8>,
    /// How many rows it holds.
    pub rows: usize,
}

/// Why there is no body.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("too many bytes in flight")]
    Busy,
    #[error("cannot write the rows as JSON: {0}")]
    Json(#[from] formats::schema::SchemaError),
    #[error("cannot write the rows as Arrow: {0}")]
    Arrow(#[from] ::arrow::error::ArrowError),
}

/// How one try at a body ended.
enum Attempt {
    Fits,
    /// It passed the cap, and was given up with this many rows written.
    TooLarge {
        rows: usize,
    },
}

/// A body being written, with its cap and its share of the bytes in flight.
struct Sink<'a> {
    bytes: Vec<u8>,
    max_bytes: usize,
    reservation: &'a Reservation,
    reserved: usize,
}

impl Sink<'_> {
    /// How far the bytes may run ahead of their reservation.
    const RESERVE_EVERY: usize = 256 << 10;

    fn is_over(&mut self) -> Result<bool, RenderError> {
        if self.bytes.len() > self.reserved + Self::RESERVE_EVERY {
            self.reserve()?;
        }
        Ok(self.bytes.len() > self.max_bytes)
    }

    fn reserve(&mut self) -> Result<(), RenderError> {
        let more = self.bytes.len().saturating_sub(self.reserved);
        self.reserved += more;
        self.reservation.grow(more as u64).map_err(|_| RenderError::Busy)
    }
}

impl Found<'_> {
    /// Writes the body, growing `reservation` with it.
    ///
    /// If it would pass the query's `max_bytes`, every key gets the same lower limit, but never less than one row.
    pub fn render(&self, reservation: &Reservation) -> Result<Rendered, RenderError> {
        let max_bytes = self.lookup.query.max_bytes.and_then(|max| max.try_into().ok()).unwrap_or(usize::MAX);
        let guess = 1024 + 48 * self.answer.rows.num_rows().min(1000) * self.answer.rows.num_columns().min(32);
        let mut sink = Sink { bytes: Vec::with_capacity(guess), max_bytes, reservation, reserved: 0 };
        let mut limit = self.answer.limit;
        let mut tries = 0;
        loop {
            let longest = self.answer.keys.iter().map(|key| page(key, limit).len()).max().unwrap_or(0);
            if longest <= 1 {
                sink.max_bytes = usize::MAX;
            }
            let attempt = match self.lookup.format {
                Format::Json => json::write(self, limit, &mut sink)?,
                Format::Arrow => arrow::write(self, limit, &mut sink)?,
            };
            let Attempt::TooLarge { rows } = attempt else { break };
            // Rows differ in size, so the estimate may be high. Each miss doubles the margin, which bounds the tries.
            tries += 1;
            let fitting = (rows as f64 * max_bytes as f64 / sink.bytes.len() as f64) as usize;
            let fitting = fitting - (fitting >> 7_u32.saturating_sub(tries));
            limit = Some(self.limit_for(fitting, longest) as u64);
            sink.bytes.clear();
        }
        sink.reserve()?;
        Ok(Rendered { bytes: sink.bytes, rows: self.rows_within(limit) })
    }

    fn rows_within(&self, limit: Option<u64>) -> usize {
        self.answer.keys.iter().map(|key| page(key, limit).len()).sum()
    }

    /// The highest limit in `1..below` that gives at most `rows` rows in all, or else 1.
    fn limit_for(&self, rows: usize, below: usize) -> usize {
        let (mut fits, mut too_high) = (1, below);
        while too_high - fits > 1 {
            let middle = fits.midpoint(too_high);
            if self.rows_within(Some(middle as u64)) <= rows { fits = middle } else { too_high = middle }
        }
        fits
    }
}

/// A key's rows, cut to `limit`.
fn page(key: &KeyAnswer, limit: Option<u64>) -> std::ops::Range<usize> {
    let rows = (key.rows.len() as u64).min(limit.unwrap_or(u64::MAX));
    key.rows.start..key.rows.start + rows as usize
}
