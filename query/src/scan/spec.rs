//! What a scan is asked to do, as plain data that can be sent to another process.

use std::ops::RangeInclusive;

use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

const MINUTE_MICROS: i64 = 60_000_000;

/// One scan of a table.
#[derive(Clone, Debug)]
pub struct ScanSpec {
    /// What a row must satisfy. Columns are unqualified, and types are coerced.
    pub filters: Vec<Expr>,
    /// What to make of those rows.
    pub shape: Shape,
}

/// All of a scan but its filters. Columns are named by their places in the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// The columns that it gives.
    pub output: Output,
    /// Their names.
    pub names: Vec<String>,
    /// The order of its rows by event time. With one, there is one partition.
    pub order: Option<Order>,
    /// The most rows that a partition gives.
    pub limit: Option<usize>,
    /// How many streams it gives.
    pub partitions: usize,
    /// How many threads make a summary, which has one partition.
    pub readers: usize,
    /// The only rows or groups that the query keeps. The scan may leave out the others.
    pub top: Option<Top>,
    /// The rows that this process reads.
    pub part: Part,
}

/// What a scan gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    /// These columns of each row.
    Columns(Vec<usize>),
    /// Partial aggregates. Without a key they are one row; with one, any number for each value.
    Summary {
        /// A text column to group by, which comes first.
        key: Option<usize>,
        /// The other columns.
        measures: Vec<Measure>,
    },
}

/// An aggregate whose state is one 64-bit integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    /// The number of rows.
    Rows,
    /// The number of values in a column.
    Count(usize),
    /// The least of a column of longs or times.
    Min(usize),
    /// The greatest.
    Max(usize),
    /// The sum of a column of longs. The scan fails if that, or a part of it, overflows.
    Sum(usize),
}

/// An order by one column or measure.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    /// Whether the newest or greatest comes first.
    pub descending: bool,
    /// Whether nulls do. No event time is null.
    pub nulls_first: bool,
}

/// The first rows by one column, or groups by one measure, and those that tie with the last of them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Top {
    /// The place among the output's columns or measures.
    pub place: usize,
    /// Its order.
    pub order: Order,
    /// How many.
    pub count: usize,
}

/// A share of a scan's work. `Wal` and all the `Files` of one snapshot are disjoint, and together are `All`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Every row. No other part uses the key index.
    All,
    /// The uncommitted rows.
    Wal,
    /// Every `count`th row group.
    Files {
        /// Which of the shares this is.
        index: u32,
        /// How many there are.
        count: u32,
    },
}

/// One of `count` disjoint slices of a table.
///
/// A row's minute of event time decides its slice, so no commit or compaction moves a row to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// Less than `count`.
    pub index: u32,
    /// How many slices there are.
    pub count: u32,
}

impl Shape {
    /// The table's column whose first values decide which rows are kept.
    pub(super) fn ranked_by(&self) -> Option<usize> {
        let Output::Columns(columns) = &self.output else { return None };
        columns.get(self.top?.place).copied()
    }

    pub(super) fn new(output: Output, names: Vec<String>) -> Self {
        Shape { output, names, order: None, limit: None, partitions: 1, readers: 1, top: None, part: Part::All }
    }
}

impl Output {
    /// The table's columns that it is made from, in order.
    pub(super) fn inputs(&self) -> Vec<usize> {
        match self {
            Output::Columns(columns) => columns.clone(),
            Output::Summary { key, measures } => {
                key.iter().copied().chain(measures.iter().filter_map(|measure| measure.column())).collect()
            }
        }
    }
}

impl Measure {
    pub(super) fn column(self) -> Option<usize> {
        match self {
            Measure::Rows => None,
            Measure::Count(column) | Measure::Min(column) | Measure::Max(column) | Measure::Sum(column) => Some(column),
        }
    }

    pub(super) fn is_count(self) -> bool {
        matches!(self, Measure::Rows | Measure::Count(_))
    }
}

impl Order {
    /// A number that ascends in this order.
    pub(super) fn rank(self, micros: i64) -> i64 {
        if self.descending { !micros } else { micros }
    }

    /// The first rank among these times.
    pub(super) fn first_rank(self, times: &RangeInclusive<i64>) -> i64 {
        self.rank(*times.start()).min(self.rank(*times.end()))
    }
}

impl Part {
    pub(super) fn has_wal(self) -> bool {
        matches!(self, Part::All | Part::Wal)
    }

    /// Whether it has the row group with this number in the snapshot.
    pub(super) fn has_group(self, number: usize) -> bool {
        match self {
            Part::All => true,
            Part::Wal => false,
            Part::Files { index, count } => number.checked_rem(count as usize) == Some(index as usize),
        }
    }
}

impl Slice {
    pub(super) fn has(self, micros: i64) -> bool {
        self.has_minute(micros.div_euclid(MINUTE_MICROS))
    }

    /// Whether it can have a row with one of these times.
    pub(super) fn may_have(self, times: &RangeInclusive<i64>) -> bool {
        let [first, last] = [times.start(), times.end()].map(|micros| micros.div_euclid(MINUTE_MICROS));
        last - first > 64 || (first..=last).any(|minute| self.has_minute(minute))
    }

    fn has_minute(self, minute: i64) -> bool {
        // Fibonacci hashing, so that rows that come on the hour are spread too.
        let hash = (minute as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        (hash * u64::from(self.count)) >> 32 == u64::from(self.index)
    }
}
