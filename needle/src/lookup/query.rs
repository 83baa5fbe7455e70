//! What a lookup is asked, and what it answers.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;

/// Which of a key's rows to give. The default is all, with every column.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The secondary key to look up by.
    pub by: Option<String>,
    /// The columns to give, in this order.
    pub columns: Option<Vec<String>>,
    /// How many of each key's rows to skip.
    pub offset: u64,
    /// The most rows to give for each key.
    pub limit: Option<u64>,
    /// The earliest time, in Unix ms, inclusive.
    pub since_ms: Option<i64>,
    /// The latest time, in Unix ms, inclusive.
    pub until_ms: Option<i64>,
    /// Answers from the index alone, with no rows.
    pub covering_only: bool,
    /// Drops files where the key has fewer rows than this.
    pub min_rows: u64,
    /// Does not check that files are the versions that were indexed. Checksums still apply.
    pub skip_verify: bool,
    /// Sorts by time, with null times last. Otherwise rows come by file path, then position.
    pub order: Option<Order>,
    /// Bounds the rows' size, by lowering [`Answer::limit`] as far as 1. It is never more than 1 GiB.
    /// With it, a batch that would take too much memory to plan gets a lower limit too, or is refused.
    pub max_bytes: Option<u64>,
}

/// An order by the index's time column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The latest first.
    Newest,
    /// The earliest first.
    Oldest,
}

/// The result of a lookup.
#[derive(Clone, Debug)]
pub struct Answer {
    /// All the keys' rows, in the order asked.
    pub rows: RecordBatch,
    /// One for each key asked.
    pub keys: Vec<KeyAnswer>,
    /// The limit that was applied.
    pub limit: Option<u64>,
    /// What was read.
    pub io: IoStats,
    /// Where the time went.
    pub timings: Timings,
}

/// One key's part of an [`Answer`].
#[derive(Clone, Debug, Default)]
pub struct KeyAnswer {
    /// Its rows in [`Answer::rows`].
    pub rows: Range<usize>,
    /// Its entries that passed the predicates.
    pub entries: Vec<Covering>,
    /// How many rows it has after the filters and before paging.
    pub value_count: u64,
    /// How many of its entries the predicates dropped.
    pub skipped_by_predicate: u64,
    /// How many files its rows came from.
    pub files_touched: u64,
}

/// What the index itself holds of one key in one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Covering {
    /// The file's path from the data's root.
    pub file: Arc<str>,
    /// How many rows the key has there.
    pub rows: u64,
    /// Their total of the sum column, or 0.
    pub sum: i128,
    /// Their earliest time, in Unix ms.
    pub min_ms: Option<i64>,
    /// Their latest time, in Unix ms.
    pub max_ms: Option<i64>,
}

impl fmt::Display for Covering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "file={} listen_count={} total_duration_ms={}", self.file, self.rows, self.sum)?;
        self.min_ms.zip(self.max_ms).map_or(Ok(()), |(min, max)| write!(f, " min_ts={min} max_ts={max}"))
    }
}

/// The reads of data files that one request made.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoStats {
    /// Bytes read from files.
    pub bytes_ranged: u64,
    /// Reads of files.
    pub range_gets: u64,
    /// Pages decoded from.
    pub pages_touched: u64,
    /// Reads that the cache saved.
    pub cache_hits: u64,
    /// Reads that it could not.
    pub cache_misses: u64,
}

/// The stages of one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// Finding the keys' entries.
    pub index_lookup: Duration,
    /// Loading what the index knows of their files.
    pub metadata_resolve: Duration,
    /// Reading data files.
    pub ranged_read: Duration,
    /// Decompressing, decoding and comparing.
    pub decode_extract: Duration,
}

/// What a lookup would do.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The key's bucket in the first fragment.
    pub bucket: u64,
    /// How many files hold the key.
    pub num_entries: u64,
    /// The entries that pass the predicates.
    pub entries: Vec<Covering>,
    /// How many do not.
    pub skipped_by_predicate: u64,
    /// The ranges that its reads lie in.
    pub reads: Vec<PlannedRead>,
    /// The most bytes that it would read.
    pub estimated_bytes: u64,
    /// The most reads that it would make.
    pub estimated_range_gets: u64,
}

/// A range of a data file that a lookup may read.
#[derive(Clone, Debug)]
pub struct PlannedRead {
    /// The file's path from the data's root.
    pub file: Arc<str>,
    /// The file's size.
    pub file_size: u64,
    /// The leaf column.
    pub column: String,
    /// What the range holds: `levels`, `values`, `dictionary`, or a whole `page`.
    pub part: &'static str,
    /// Its bytes in the file.
    pub range: Range<u64>,
}

impl fmt::Display for PlannedRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PlannedRead { file, column, part, range, .. } = self;
        write!(f, "file={file} column={column} part={part} offset={} length={}", range.start, range.end - range.start)
    }
}
