//! A lookup: find the keys' entries, choose the rows of the page, read them, and compare their keys.

mod bounds;
mod explain;
mod find;
mod query;
mod select;

use std::time::{Duration, Instant};

use formats::time::is_timestamp;

use self::bounds::Bounds;
use self::find::{Found, Hit, Resolved, find};
pub use self::query::{Answer, Covering, Explanation, IoStats, KeyAnswer, Order, PlannedRead, Query, Timings};
use self::select::{filter_by_key, filter_by_time, take_page, take_page_of_hits};
use crate::read::{Halt, Holding, RowReader};
use crate::source::Source;
use crate::table::{self, Key, Table};
use crate::{Cache, Control, Error, Result};

/// Arrow's offsets are 32 bits, so one batch must stay well under 2 GiB.
const MAX_ANSWER_BYTES: u64 = 1 << 30;

/// Runs lookups on any [`Source`].
#[derive(Clone, Debug)]
pub struct Searcher {
    /// As [`OpenOptions::cache`](crate::OpenOptions::cache).
    pub cache: Cache,
    /// As [`OpenOptions::trust_remote_for`](crate::OpenOptions::trust_remote_for).
    pub trust_remote_for: Duration,
    /// As [`OpenOptions::whole_pages`](crate::OpenOptions::whole_pages).
    pub whole_pages: bool,
}

/// A query that has been checked against its source.
struct Request<'a> {
    source: &'a dyn Source,
    query: &'a Query,
    control: &'a Control,
    key_number: usize,
    /// The canonical bytes of each key that can be in a row.
    keys: Vec<Option<Vec<u8>>>,
    /// The columns to read: those to give, then any others that the key needs.
    columns: Vec<usize>,
    given_columns: usize,
    bounds: Bounds,
}

impl Searcher {
    /// As [`Snapshot::lookup`](crate::Snapshot::lookup).
    pub fn lookup(
        &self,
        source: &dyn Source,
        keys: &[impl AsRef<str>],
        query: &Query,
        control: &Control,
    ) -> Result<Answer> {
        self.run(&Request::new(source, keys, query, control)?, false).map_err(Halt::into_error)
    }

    /// As [`Snapshot::lookup_if_quick`](crate::Snapshot::lookup_if_quick).
    pub fn lookup_if_quick(
        &self,
        source: &dyn Source,
        keys: &[impl AsRef<str>],
        query: &Query,
        control: &Control,
    ) -> Result<Option<Answer>> {
        let fragments = source.fragments();
        if keys.len() * fragments.len().max(32) > 256 || fragments.iter().any(|live| live.fragment.bytes.is_remote()) {
            return Ok(None);
        }
        match self.run(&Request::new(source, keys, query, control)?, true) {
            Err(Halt::Slow) => Ok(None),
            result => result.map(Some).map_err(Halt::into_error),
        }
    }

    fn run(&self, request: &Request, quick: bool) -> Result<Answer, Halt> {
        /// More entries than fit in this are no longer quick to resolve.
        const QUICK_POSTINGS: usize = 4096;
        let started = Instant::now();
        let found = request.find()?;
        if quick && found.iter().map(|found| found.postings.bytes().len()).sum::<usize>() > QUICK_POSTINGS {
            return Err(Halt::Slow);
        }
        let found_at = Instant::now();
        let admitted = request.admit(&found)?;
        let control = admitted.as_ref().map_or(request.control, |(_, control)| control);
        let Resolved { holders, mut hits } = request.resolve(&found, control)?;
        let resolved_at = Instant::now();

        let reader = RowReader::new(self, request.source, &holders, request.query, control, quick);
        let mut answer = request.answer(&reader, &mut hits)?;
        let (io, reading) = reader.totals();
        let rest = resolved_at.elapsed();
        answer.io = io;
        answer.timings = Timings {
            index_lookup: found_at - started,
            metadata_resolve: resolved_at - found_at,
            ranged_read: reading.min(rest),
            decode_extract: rest.saturating_sub(reading),
        };
        Ok(answer)
    }
}

impl<'a> Request<'a> {
    fn new(source: &'a dyn Source, keys: &[impl AsRef<str>], query: &'a Query, control: &'a Control) -> Result<Self> {
        let table = source.table();
        let timed = [
            ("since_ms", query.since_ms.is_some()),
            ("until_ms", query.until_ms.is_some()),
            ("order", query.order.is_some()),
        ];
        if let Some((name, _)) = timed.iter().find(|(_, given)| *given && table.time.is_none()) {
            let times = table.fields().iter().find(|field| is_timestamp(field));
            let such_as = times.map_or(String::new(), |field| format!(", such as {:?}", field.name()));
            return Err(Error::BadQuery(format!(
                "{name}: this index has no time column; name one with `needle index --time-column`{such_as}"
            )));
        }
        let key_number = table.key_number(query.by.as_deref())?;
        let key = &table.keys[key_number];
        let mut columns = given_columns(table, query)?;
        let given_columns = columns.len();
        table.add_columns(&key.columns, &mut columns);
        let bounds = Bounds::new(keys.len(), query.max_bytes);
        let keys = keys.iter().map(|text| key.parse(text.as_ref())).collect();
        Ok(Request { source, query, control, key_number, keys, columns, given_columns, bounds })
    }

    fn key(&self) -> &Key {
        &self.source.table().keys[self.key_number]
    }

    fn find(&self) -> Result<Vec<Found>> {
        find(self.source, self.key_number, &self.keys, self.bounds.posting_bytes, self.control)
    }

    fn resolve(&self, found: &'a [Found], control: &Control) -> Result<Resolved<'a>> {
        let mut resolved = Resolved::new(self.source, found, self.keys.len(), !self.query.covering_only, control)?;
        resolved.add_memory(self.source, self.key_number, &self.keys)?;
        Ok(resolved)
    }

    /// Drops the hits that the predicates rule out whole, and says how many.
    fn drop_hits(&self, hits: &mut Vec<Hit>) -> u64 {
        let before = hits.len();
        hits.retain(|hit| hit.covering.rows >= self.query.min_rows && self.query.may_match(hit.times));
        (before - hits.len()) as u64
    }

    /// How many of a key's first rows a page of `limit` reaches to.
    fn page_end(&self, limit: Option<u64>) -> u64 {
        match limit {
            _ if self.query.covering_only => 0,
            Some(0) => 0,
            limit => self.query.offset.saturating_add(limit.unwrap_or(u64::MAX)),
        }
    }

    fn answer(&self, reader: &RowReader, hits: &mut [Vec<Hit>]) -> Result<Answer, Halt> {
        let mut skipped: Vec<u64> = hits.iter_mut().map(|hits| self.drop_hits(hits)).collect();
        if let Some(time) = self.source.table().time.as_ref().filter(|_| !self.query.covering_only) {
            let straddling = hits.iter_mut().flatten().filter(|hit| self.query.straddles(hit.times));
            filter_by_time(reader, straddling.collect(), time, self.query, self.bounds.positions)?;
            hits.iter_mut().zip(&mut skipped).for_each(|(hits, skipped)| *skipped += self.drop_hits(hits));
        }
        let mut answer = self.read_page(reader, hits)?;
        let collided = self.keys_with_foreign_rows(&answer)?;
        for &key in &collided {
            filter_by_key(reader, &mut hits[key], self.key(), self.keys[key].as_deref().unwrap_or_default())?;
        }
        if !collided.is_empty() {
            answer = self.read_page(reader, hits)?;
            if !self.keys_with_foreign_rows(&answer)?.is_empty() {
                return Err(Error::damaged(self.source.root(), "its entries name other keys' rows").into());
            }
        }
        if self.given_columns < self.columns.len() {
            let given: Vec<usize> = (0..self.given_columns).collect();
            answer.rows = answer.rows.project(&given)?;
        }
        for ((key, hits), skipped) in answer.keys.iter_mut().zip(hits).zip(skipped) {
            key.skipped_by_predicate = skipped;
            key.value_count = hits.iter().map(|hit| hit.count).sum();
            key.entries = hits.drain(..).map(|hit| hit.covering).collect();
        }
        Ok(answer)
    }

    /// Reads each key's page of rows, halving the limit until they fit.
    fn read_page(&self, reader: &RowReader, hits: &[Vec<Hit>]) -> Result<Answer, Halt> {
        let Query { offset, order, max_bytes, covering_only, .. } = *self.query;
        let mut limit = self.plannable_limit(hits)?;
        let ordered = order.zip(self.source.table().time.as_ref());
        let ordered =
            ordered.map(|(order, time)| order.first_rows(reader, hits, time, self.page_end(limit))).transpose()?;
        loop {
            let most = if covering_only { 0 } else { limit.unwrap_or(u64::MAX) };
            let (mut page, mut keys) = (Vec::new(), Vec::<KeyAnswer>::with_capacity(hits.len()));
            for (key, hits) in hits.iter().enumerate() {
                let first = page.len();
                match &ordered {
                    Some(ordered) => take_page(ordered[key].iter().cloned(), offset, most, &mut page),
                    None => take_page_of_hits(hits, offset, most, &mut page),
                }
                keys.push(key_answer(&page[first..], keys.last().map_or(0, |last| last.rows.end)));
            }
            let longest = keys.iter().map(|key| key.rows.len() as u64).max().unwrap_or(0);
            let max_bytes = max_bytes.filter(|_| longest > 1).unwrap_or(u64::MAX).min(MAX_ANSWER_BYTES);
            match reader.read(&page, &self.columns, max_bytes) {
                Err(Halt::TooLarge) if longest > 1 => limit = Some(longest / 2),
                rows => {
                    let (io, timings) = Default::default();
                    return Ok(Answer { rows: rows?, keys, limit, io, timings });
                }
            }
        }
    }

    /// The keys that were given a row of another key with the same hash.
    fn keys_with_foreign_rows(&self, answer: &Answer) -> Result<Vec<usize>> {
        let (mut key, mut collided) = (0, Vec::new());
        self.key().for_each(&answer.rows, |row, found| {
            key += answer.keys[key..].iter().take_while(|key| key.rows.end <= row).count();
            if found != self.keys[key].as_deref() && collided.last() != Some(&key) {
                collided.push(key);
            }
        })?;
        Ok(collided)
    }
}

/// The answer for a key whose rows are `page`, and come after `first` others.
fn key_answer(page: &[Holding], first: usize) -> KeyAnswer {
    let mut holders: Vec<_> = page.chunk_by(|a, b| a.holder == b.holder).map(|same| same[0].holder).collect();
    holders.sort_unstable();
    holders.dedup();
    let rows = first..first + page.iter().map(Holding::len).sum::<u64>() as usize;
    KeyAnswer { rows, files_touched: holders.len() as u64, ..KeyAnswer::default() }
}

/// The numbers of the columns that `query` asks for. One that is named twice is given once.
fn given_columns(table: &Table, query: &Query) -> Result<Vec<usize>> {
    let Some(names) = &query.columns else { return Ok((0..table.fields().len()).collect()) };
    let mut columns = Vec::new();
    for name in names {
        let (number, _) = table.fields().find(name).ok_or_else(|| {
            Error::BadQuery(format!("columns: there is no column {name:?}; there are {}", table::names(table.fields())))
        })?;
        if !columns.contains(&number) {
            columns.push(number);
        }
    }
    Ok(columns)
}
