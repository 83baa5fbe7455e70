//! Bounds on what a lookup holds before it reads a row: its entries, and the positions of its rows.
//!
//! One key takes memory in proportion to its share of the index. A batch multiplies that, and may name a key many times.

use super::Request;
use super::find::{Found, Hit};
use crate::{Control, Error, Reservation, Result};

/// The most encoded entries of a batch, in bytes.
const MAX_POSTING_BYTES: u64 = 256 << 20;
/// The most pairs of a key and a file.
const MAX_ENTRIES: u64 = 1 << 21;
/// About what an entry takes once it is resolved.
const ENTRY_BYTES: u64 = 400;
/// About what the position of a row takes while it is planned.
const POSITION_BYTES: u64 = 64;
const MIN_POSITIONS: u64 = 1 << 20;
/// Fewer bytes of entries than this are not worth counting.
const FEW_POSTINGS: u64 = 16 << 10;

/// The bounds of one request. Only a batch with [`Query::max_bytes`](super::Query::max_bytes) has any.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub posting_bytes: u64,
    entries: u64,
    pub positions: u64,
}

impl Bounds {
    pub fn new(keys: usize, max_bytes: Option<u64>) -> Self {
        match max_bytes.filter(|_| keys > 1) {
            Some(max_bytes) => Bounds {
                posting_bytes: MAX_POSTING_BYTES,
                entries: MAX_ENTRIES,
                positions: (max_bytes / POSITION_BYTES).max(MIN_POSITIONS),
            },
            None => Bounds { posting_bytes: u64::MAX, entries: u64::MAX, positions: u64::MAX },
        }
    }
}

/// The error for a batch that would go through too many of `what`.
pub(super) fn too_many(what: &str) -> Error {
    Error::BadQuery(format!("keys: together they have too many {what}; ask for fewer keys at a time"))
}

impl Request<'_> {
    /// Reserves the memory that resolving `found` takes, if that is much, and gives the control for the work that follows.
    pub(super) fn admit(&self, found: &[Found]) -> Result<Option<(Reservation, Control)>> {
        let encoded: u64 = found.iter().map(|found| found.postings.bytes().len() as u64).sum();
        if encoded <= FEW_POSTINGS {
            return Ok(None);
        }
        let mut entries = 0;
        for found in found {
            entries += found.postings.entries().count() as u64;
            if entries > self.bounds.entries {
                return Err(too_many("files"));
            }
        }
        let (bytes, budget) = (encoded + entries * ENTRY_BYTES, &self.control.budget);
        Ok(Some((budget.reserve(bytes)?, Control { budget: budget.beside(bytes), ..self.control.clone() })))
    }

    /// The query's limit, halved until the positions of all keys' rows are within bounds.
    pub(super) fn plannable_limit(&self, hits: &[Vec<Hit>]) -> Result<Option<u64>> {
        let (mut limit, most) = (self.query.limit, self.bounds.positions);
        if most == u64::MAX || self.page_end(limit) == 0 {
            return Ok(limit);
        }
        // Sorting holds the rows before the page too.
        let unheld = if self.query.order.is_some() { 0 } else { self.query.offset };
        let counts: Vec<u64> = hits.iter().map(|hits| hits.iter().map(|hit| hit.count).sum()).collect();
        loop {
            let ends = counts.iter().map(|count| self.page_end(limit).min(*count));
            if ends.clone().map(|end| end.saturating_sub(unheld)).fold(0, u64::saturating_add) <= most {
                return Ok(limit);
            }
            match ends.max().unwrap_or(0).saturating_sub(self.query.offset) {
                longest @ 2.. => limit = Some(longest / 2),
                _ => return Err(too_many("rows to plan")),
            }
        }
    }
}
