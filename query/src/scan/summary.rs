//! Partial aggregates inside a scan, where statistics and dictionaries can stand in for rows.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::error::Result;

use super::filter::micros;
use super::job::{Job, Rows};
use super::prune::Bounds;
use super::texts::Texts;
use super::unordered::Found;
use super::{Measure, Output, Top};
use crate::mend::sum_overflow;

/// The group whose key is null, and the only one of a summary that has no key.
const NULL: u32 = 0;
/// Rows that fail the filter go to a group that is never given: that is quicker than filtering every column.
const FAILED: u32 = 1;
/// The group of the first text.
const FIRST_TEXT: u32 = 2;

/// The value of each measure.
pub(super) type Totals = Vec<Option<i64>>;

/// The totals of some rows, if the job has no key, all of them pass, and their statistics tell.
pub(super) fn known_totals<'a>(
    job: &Job,
    rows: u64,
    times: &RangeInclusive<i64>,
    bounds: impl Fn(usize) -> Bounds<'a>,
) -> Option<Totals> {
    let Output::Summary { key: None, measures } = &job.spec.shape.output else { return None };
    let total = |measure: &Measure| match *measure {
        Measure::Rows => Some(Some(rows as i64)),
        Measure::Count(column) => Some(Some(rows.checked_sub(bounds(column).nulls?)? as i64)),
        Measure::Min(column) | Measure::Max(column) | Measure::Sum(column) if bounds(column).all_null() => Some(None),
        Measure::Min(column) => Some(Some(*bounds(column).longs()?.start())),
        Measure::Max(column) => Some(Some(*bounds(column).longs()?.end())),
        Measure::Sum(_) => None,
    };
    (job.filter.is_window() && job.filter.covers(times)).then(|| measures.iter().map(total).collect())?
}

/// The aggregates of the rows that one reader has found.
pub(super) struct Summary {
    job: Arc<Job>,
    keys: Texts,
    /// The last dictionary, and the group of each of its values.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
    /// The group of each row of the batch in hand.
    groups: Vec<u32>,
    /// The job's measures, then a count of rows if it has none.
    columns: Vec<Accumulator>,
    /// The place of a count of rows. A key is numbered before it is known that any of its rows pass.
    rows: usize,
}

/// A measure of each group.
struct Accumulator {
    measure: Measure,
    values: Vec<i64>,
    /// Whether each group has had a value. Counts do without.
    seen: Vec<bool>,
    /// Whether the sum of any group has wrapped.
    has_overflowed: bool,
}

impl Summary {
    pub fn new(job: Arc<Job>, measures: &[Measure]) -> Self {
        let counted = measures.iter().position(|measure| *measure == Measure::Rows);
        let all = measures.iter().copied().chain(counted.is_none().then_some(Measure::Rows));
        let columns = all
            .map(|measure| Accumulator { measure, values: Vec::new(), seen: Vec::new(), has_overflowed: false })
            .collect();
        let rows = counted.unwrap_or(measures.len());
        let mut summary = Summary { job, keys: Texts::new(), dictionary: None, groups: Vec::new(), columns, rows };
        summary.make_room();
        summary
    }

    /// The memory that grows with its groups.
    pub fn bytes(&self) -> usize {
        let of_column = |column: &Accumulator| column.values.capacity() * size_of::<i64>() + column.seen.capacity();
        self.job.grouped_by.map_or(0, |_| self.keys.bytes() + self.columns.iter().map(of_column).sum::<usize>())
    }

    pub fn add(&mut self, found: Found) -> Result<()> {
        let totals = match (found, self.job.grouped_by) {
            (Found::Rows(rows), Some(key)) => return self.add_rows(self.job.place(key), &rows),
            (Found::Rows(rows), None) => {
                let rows = rows.filtered()?;
                self.columns.iter().map(|column| total(&self.job, column.measure, &rows)).collect::<Result<_>>()?
            }
            (Found::Totals(totals), _) => totals,
        };
        self.columns.iter_mut().zip(totals).for_each(|(column, total)| column.merge(NULL, total));
        Ok(())
    }

    fn add_rows(&mut self, key: usize, rows: &Rows) -> Result<()> {
        let keys = &rows.columns[key];
        self.groups.clear();
        if let Some(coded) = keys.as_dictionary_opt::<Int32Type>() {
            let is_same = |(last, _): &(ArrayRef, _)| last.to_data().ptr_eq(&coded.values().to_data());
            let known = match self.dictionary.take().filter(is_same) {
                Some(known) => known,
                None => {
                    let mut groups = Vec::new();
                    self.keys.number(cast(coded.values(), &DataType::Utf8View)?.as_string_view(), &mut groups);
                    (coded.values().clone(), groups)
                }
            };
            let (_, numbers) = self.dictionary.insert(known);
            // The code of a null row can be anything.
            let group = |code: &i32| numbers.get(*code as usize).map_or(NULL, |number| number + FIRST_TEXT);
            self.groups.extend(coded.keys().values().iter().map(group));
        } else {
            self.keys.number(keys.as_string_view(), &mut self.groups);
            self.groups.iter_mut().for_each(|number| *number += FIRST_TEXT);
        }
        for_each_null(keys.nulls(), |row| self.groups[row] = NULL);
        if let Some(passing) = &rows.passing {
            (!passing).set_indices().for_each(|row| self.groups[row] = FAILED);
        }
        self.make_room();
        for column in &mut self.columns {
            column.add(&self.groups, column.measure.column().map(|input| &*rows.columns[self.job.place(input)]));
        }
        Ok(())
    }

    /// Takes in the groups of another reader.
    pub fn merge(&mut self, other: &Summary) {
        let mut numbers = Vec::new();
        self.keys.number_all(&other.keys, &mut numbers);
        self.make_room();
        for (column, other) in self.columns.iter_mut().zip(&other.columns) {
            column.has_overflowed |= other.has_overflowed;
            column.merge(NULL, other.value(NULL));
            for (number, theirs) in numbers.iter().zip(FIRST_TEXT..) {
                column.merge(number + FIRST_TEXT, other.value(theirs));
            }
        }
    }

    /// Its keys, and the value of one measure for each.
    pub fn by_text(&self, measure: usize) -> (&Texts, &[i64]) {
        (&self.keys, &self.columns[measure].values[FIRST_TEXT as usize..])
    }

    /// Drops the groups of all other texts.
    pub fn keep_only(&mut self, keys: &Texts) {
        let mut numbers = Vec::new();
        self.keys.number_all(keys, &mut numbers);
        self.make_room();
        let groups = (0..FIRST_TEXT).chain(numbers.iter().map(|number| number + FIRST_TEXT));
        for column in &mut self.columns {
            let state = |group: u32| (column.values[group as usize], column.seen[group as usize]);
            (column.values, column.seen) = groups.clone().map(state).unzip();
        }
        (self.keys, self.dictionary) = (keys.clone(), None);
    }

    fn make_room(&mut self) {
        let groups = self.keys.len() + FIRST_TEXT as usize;
        for column in &mut self.columns {
            column.values.resize(groups, identity(column.measure));
            column.seen.resize(groups, false);
        }
    }

    /// The groups that have rows, or the `top` of them.
    pub fn groups(&self, top: Option<Top>) -> Vec<u32> {
        if self.job.grouped_by.is_none() {
            return vec![NULL];
        }
        let counts = self.columns[self.rows].values.iter().zip(0..);
        let mut groups: Vec<u32> =
            counts.filter(|&(rows, group)| *rows > 0 && group != FAILED).map(|(_, group)| group).collect();
        if let Some(Top { place, order, count }) = top.filter(|top| (1..groups.len()).contains(&top.count)) {
            let rank = |group: &u32| match self.columns[place].value(*group) {
                Some(value) => (order.nulls_first, order.rank(value)),
                None => (!order.nulls_first, 0),
            };
            let last = rank(groups.select_nth_unstable_by_key(count - 1, rank).1);
            groups.retain(|group| rank(group) <= last);
        }
        groups
    }

    /// The output for some of its groups.
    pub fn batch(&self, groups: &[u32]) -> Result<RecordBatch> {
        if self.columns.iter().any(|column| column.has_overflowed) {
            return Err(sum_overflow());
        }
        let (schema, mut arrays) = (&self.job.schema, Vec::<ArrayRef>::new());
        if self.job.grouped_by.is_some() {
            let numbers = groups.iter().map(|group| group.checked_sub(FIRST_TEXT).map(|number| number as usize));
            arrays.push(Arc::new(self.keys.array(numbers)?));
        }
        for (column, field) in self.columns.iter().zip(&schema.fields()[arrays.len()..]) {
            arrays.push(cast(
                &Int64Array::from_iter(groups.iter().map(|group| column.value(*group))),
                field.data_type(),
            )?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(groups.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
    }
}

impl Accumulator {
    fn value(&self, group: u32) -> Option<i64> {
        (self.measure.is_count() || self.seen[group as usize]).then(|| self.values[group as usize])
    }

    fn merge(&mut self, group: u32, value: Option<i64>) {
        if let Some(value) = value {
            let (value, has_overflowed) = merged(self.measure, self.values[group as usize], value);
            self.values[group as usize] = value;
            self.has_overflowed |= has_overflowed;
            self.seen[group as usize] = true;
        }
    }

    /// Takes in rows, given the group of each and the measure's column.
    fn add(&mut self, groups: &[u32], column: Option<&dyn Array>) {
        let nulls = column.and_then(Array::nulls).filter(|nulls| nulls.null_count() > 0);
        match (self.measure, column) {
            (Measure::Min(_), Some(column)) => self.fold(groups, longs(column), nulls, |a, b| (a.min(b), false)),
            (Measure::Max(_), Some(column)) => self.fold(groups, longs(column), nulls, |a, b| (a.max(b), false)),
            (Measure::Sum(_), Some(column)) => self.fold(groups, longs(column), nulls, i64::overflowing_add),
            _ => {
                let counts = &mut self.values[..];
                groups.iter().for_each(|group| counts[*group as usize] += 1);
                for_each_null(nulls, |row| counts[groups[row] as usize] -= 1);
            }
        }
    }

    fn fold(
        &mut self,
        groups: &[u32],
        values: &[i64],
        nulls: Option<&NullBuffer>,
        merge: impl Fn(i64, i64) -> (i64, bool),
    ) {
        let (into, seen) = (&mut self.values[..], &mut self.seen[..]);
        let mut has_overflowed = false;
        let mut add = |group: usize, value: i64| {
            let (value, has_wrapped) = merge(into[group], value);
            (into[group], seen[group]) = (value, true);
            has_overflowed |= has_wrapped && group != FAILED as usize;
        };
        match nulls {
            Some(nulls) => nulls.valid_indices().for_each(|row| add(groups[row] as usize, values[row])),
            None => groups.iter().zip(values).for_each(|(group, value)| add(*group as usize, *value)),
        }
        self.has_overflowed |= has_overflowed;
    }
}

fn total(job: &Job, measure: Measure, rows: &Rows) -> Result<Option<i64>> {
    let Some(column) = measure.column().map(|column| &rows.columns[job.place(column)]) else {
        return Ok(Some(rows.count as i64));
    };
    let values = || Int64Array::new(longs(column).to_vec().into(), column.nulls().cloned());
    Ok(match measure {
        Measure::Rows | Measure::Count(_) => Some((rows.count - column.null_count()) as i64),
        Measure::Min(_) => arrow::compute::min(&values()),
        Measure::Max(_) => arrow::compute::max(&values()),
        Measure::Sum(_) if column.null_count() == column.len() => None,
        Measure::Sum(_) => {
            let values = longs(column);
            let mut sum: i128 = values.iter().map(|value| i128::from(*value)).sum();
            for_each_null(column.nulls(), |row| sum -= i128::from(values[row]));
            Some(i64::try_from(sum).map_err(|_| sum_overflow())?)
        }
    })
}

fn identity(measure: Measure) -> i64 {
    match measure {
        Measure::Min(_) => i64::MAX,
        Measure::Max(_) => i64::MIN,
        Measure::Rows | Measure::Count(_) | Measure::Sum(_) => 0,
    }
}

/// Also says whether it wrapped.
fn merged(measure: Measure, a: i64, b: i64) -> (i64, bool) {
    match measure {
        Measure::Min(_) => (a.min(b), false),
        Measure::Max(_) => (a.max(b), false),
        Measure::Rows | Measure::Count(_) | Measure::Sum(_) => a.overflowing_add(b),
    }
}

/// The values of a column of longs or times.
fn longs(column: &dyn Array) -> &[i64] {
    column.as_primitive_opt::<Int64Type>().map_or_else(|| micros(column), |longs| longs.values())
}

fn for_each_null(nulls: Option<&NullBuffer>, each: impl FnMut(usize)) {
    if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(each);
    }
}
