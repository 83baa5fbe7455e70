//! Reading chosen rows of indexed files, with no footer and no more of a page than they need.

mod cache;
mod decoder;
mod remote;
mod task;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use formats::schema::concat_rows;
use formats::wire::push_range;
use rayon::prelude::*;

pub use self::cache::Cache;
pub(crate) use self::decoder::Decoders;
use self::task::Task;
use crate::lookup::Searcher;
use crate::source::{IndexedFile, MemoryRows, Source};
use crate::table::Table;
use crate::{Control, Error, Explanation, IoStats, PlannedRead, Query, Reservation, Result};

/// Work is estimated in bytes to decompress, which take about a nanosecond each. Up to this much stays on one thread.
const QUICK_WORK: u64 = 500_000;

/// About as much work, in rows to copy.
const QUICK_ROWS_IN_MEMORY: u64 = 5_000;

/// Where some rows are.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are files, and a box would cost each an allocation")]
pub(crate) enum Holder<'a> {
    File(IndexedFile<'a>),
    Memory(Vec<MemoryRows<'a>>),
}

/// Successive rows of one [`Holder`].
#[derive(Clone, Debug)]
pub(crate) struct Holding {
    pub holder: usize,
    pub rows: Range<u64>,
}

impl Holding {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

/// Why a read ends early.
#[derive(Debug)]
pub(crate) enum Halt {
    Failed(Error),
    /// The rows are larger than the read may be.
    TooLarge,
    /// The read was to be quick, and would not be.
    Slow,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Failed(error)
    }
}

/// Joining, picking or projecting valid batches fails only when the result is too large for Arrow.
impl From<ArrowError> for Halt {
    fn from(_: ArrowError) -> Self {
        Halt::TooLarge
    }
}

impl Halt {
    pub fn into_error(self) -> Error {
        match self {
            Halt::Failed(error) => error,
            Halt::TooLarge => Error::BadQuery("the rows are over 1 GiB; ask for fewer keys or columns".into()),
            Halt::Slow => Error::Stopped,
        }
    }
}

/// Reads rows for one request, and counts what that takes.
pub(crate) struct RowReader<'a> {
    searcher: &'a Searcher,
    source: &'a dyn Source,
    holders: &'a [Holder<'a>],
    control: &'a Control,
    verify: bool,
    quick: bool,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    bytes: AtomicU64,
    gets: AtomicU64,
    pages: AtomicU64,
    hits: AtomicU64,
    misses: AtomicU64,
    nanos: AtomicU64,
}

impl Counts {
    fn add_reads(&self, gets: usize, bytes: usize, started: Instant) {
        self.gets.fetch_add(gets as u64, Relaxed);
        self.misses.fetch_add(gets as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.nanos.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
    }
}

/// The bytes that one read may still add to its result.
struct Allowance {
    used: AtomicU64,
    most: u64,
    held: Reservation,
}

impl Allowance {
    fn take(&self, bytes: u64) -> Result<(), Halt> {
        if self.used.fetch_add(bytes, Relaxed).saturating_add(bytes) > self.most {
            return Err(Halt::TooLarge);
        }
        Ok(self.held.grow(bytes)?)
    }
}

/// The rows that some holdings name, each once: by holder, then ascending.
struct Union(Vec<(usize, Vec<Range<u64>>)>);

impl Union {
    fn of(holdings: &[Holding]) -> Union {
        let mut sorted = holdings.to_vec();
        sorted.sort_by_key(|holding| (holding.holder, holding.rows.start));
        let merge = |same: &[Holding]| {
            let mut rows = Vec::new();
            same.iter().for_each(|holding| push_range(&mut rows, holding.rows.clone()));
            (same[0].holder, rows)
        };
        Union(sorted.chunk_by(|a, b| a.holder == b.holder).map(merge).collect())
    }

    /// Where each row of `holdings` is among these.
    fn positions(&self, holdings: &[Holding]) -> UInt64Array {
        let runs = self.0.iter().flat_map(|(holder, runs)| runs.iter().map(move |run| (*holder, run)));
        let place = |at: &mut u64, (holder, run): (usize, &Range<u64>)| {
            Some(((holder, run.start), std::mem::replace(at, *at + run.end - run.start)))
        };
        let starts: Vec<_> = runs.scan(0, place).collect();
        UInt64Array::from_iter_values(holdings.iter().flat_map(|holding| {
            let after = starts.partition_point(|(start, _)| *start <= (holding.holder, holding.rows.start));
            let ((_, run_start), position) = starts[after - 1];
            holding.rows.clone().map(move |row| position + row - run_start)
        }))
    }
}

impl<'a> RowReader<'a> {
    pub fn new(
        searcher: &'a Searcher,
        source: &'a dyn Source,
        holders: &'a [Holder<'a>],
        query: &Query,
        control: &'a Control,
        quick: bool,
    ) -> Self {
        RowReader { searcher, source, holders, control, verify: !query.skip_verify, quick, counts: Counts::default() }
    }

    pub fn table(&self) -> &Table {
        self.source.table()
    }

    /// Halts a request that has to be quick, unless what comes next `is_quick`.
    pub fn stay_quick(&self, is_quick: bool) -> Result<(), Halt> {
        if self.quick && !is_quick { Err(Halt::Slow) } else { Ok(()) }
    }

    /// What has been read so far, and how long that took.
    pub fn totals(&self) -> (IoStats, Duration) {
        let Counts { bytes, gets, pages, hits, misses, nanos } = &self.counts;
        let [bytes_ranged, range_gets, pages_touched, cache_hits, cache_misses, nanos] =
            [bytes, gets, pages, hits, misses, nanos].map(|count| count.load(Relaxed));
        (IoStats { bytes_ranged, range_gets, pages_touched, cache_hits, cache_misses }, Duration::from_nanos(nanos))
    }

    /// The table's `columns` of the rows of `holdings`, in that order, if they take about `max_bytes` at most.
    pub fn read(&self, holdings: &[Holding], columns: &[usize], max_bytes: u64) -> Result<RecordBatch, Halt> {
        let allowance = Allowance { used: AtomicU64::new(0), most: max_bytes, held: self.control.budget.reserve(0)? };
        let wanted: u64 = holdings.iter().map(Holding::len).sum();
        // Nulls and constants take no bytes in a file, and some in the result.
        let overhead = wanted.saturating_mul(4 * columns.len() as u64);
        allowance.take(overhead)?;
        let union = Union::of(holdings);
        let mut batches = self.run(&self.tasks(&union, columns)?, &allowance)?;
        for (holder, runs) in &union.0 {
            if let Holder::Memory(held) = &self.holders[*holder] {
                self.stay_quick(wanted < QUICK_ROWS_IN_MEMORY)?;
                take_from_memory(held, runs, columns, &allowance, &mut batches)?;
            }
        }
        let rows = match <[RecordBatch; 1]>::try_from(batches) {
            Ok([only]) => only,
            Err(batches) => concat_rows(&self.table().project(columns), &batches).map_err(|_| Halt::TooLarge)?,
        };
        if holdings.is_sorted_by(|a, b| (a.holder, a.rows.end) <= (b.holder, b.rows.start)) {
            return Ok(rows);
        }
        let repeated = wanted - rows.num_rows() as u64;
        allowance.take(repeated.saturating_mul((allowance.used.load(Relaxed) - overhead) / rows.num_rows() as u64))?;
        Ok(take_record_batch(&rows, &union.positions(holdings))?)
    }

    /// Adds what reading `holdings` may take to `explanation`.
    pub fn explain(&self, holdings: &[Holding], columns: &[usize], explanation: &mut Explanation) -> Result<(), Halt> {
        let union = Union::of(holdings);
        for task in self.tasks(&union, columns)? {
            let planned = task.plan()?;
            let (bytes, gets) = match task.location.as_local() {
                Some(_) => {
                    let ranges = planned.iter().map(|(_, planned)| planned);
                    ranges
                        .fold((0, 0), |(bytes, gets), one| (bytes + one.range.end - one.range.start, gets + one.pieces))
                }
                None => remote::estimate(&planned),
            };
            explanation.estimated_bytes += bytes;
            explanation.estimated_range_gets += gets;
            explanation.reads.extend(planned.into_iter().map(|(leaf, planned)| PlannedRead {
                file: task.file.record.path.clone(),
                file_size: task.file.record.identity.size,
                column: task.column(leaf).path().string(),
                part: planned.part,
                range: planned.range,
            }));
        }
        Ok(())
    }

    /// A task for each row group that has rows of `union`.
    fn tasks(&self, union: &Union, columns: &[usize]) -> Result<Vec<Task<'_>>> {
        let files = union.0.iter().filter_map(|(holder, rows)| match &self.holders[*holder] {
            Holder::File(file) => Some((file, &rows[..])),
            Holder::Memory(_) => None,
        });
        Task::for_files(self, files, columns)
    }

    fn run(&self, tasks: &[Task], allowance: &Allowance) -> Result<Vec<RecordBatch>, Halt> {
        let parallel = tasks.iter().map(Task::work).fold(0, u64::saturating_add) > QUICK_WORK;
        let local = tasks.iter().all(|task| task.location.as_local().is_some());
        self.stay_quick(local && !parallel)?;
        if local {
            return map_all(tasks, parallel, |task| task.run(&task.open()?.into(), allowance, parallel));
        }
        remote::run(self, tasks, allowance, parallel)
    }
}

/// Appends the `columns` of ascending `runs`, which count through all of `held`, to `batches`.
fn take_from_memory(
    held: &[MemoryRows],
    mut runs: &[Range<u64>],
    columns: &[usize],
    allowance: &Allowance,
    batches: &mut Vec<RecordBatch>,
) -> Result<(), Halt> {
    let mut end = 0;
    for part in held {
        let start = end;
        end = start + part.rows.len() as u64;
        runs = &runs[runs.partition_point(|run| run.end <= start)..];
        let within = |row: u64| (row.clamp(start, end) - start) as usize;
        for run in runs.iter().take_while(|run| run.start < end) {
            let batch = part.take(within(run.start)..within(run.end), columns)?;
            allowance.take(batch.columns().iter().map(|column| column.get_buffer_memory_size() as u64).sum())?;
            batches.push(batch);
        }
    }
    Ok(())
}

/// Maps `items` in order, on this thread or on all cores.
fn map_all<T: Sync, U: Send>(
    items: &[T],
    parallel: bool,
    each: impl Fn(&T) -> Result<U, Halt> + Sync + Send,
) -> Result<Vec<U>, Halt> {
    if parallel { items.par_iter().with_max_len(1).map(each).collect() } else { items.iter().map(each).collect() }
}
