//! Partial aggregates inside a scan, where statistics and dictionaries can stand in for rows.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::filter::micros;
use super::job::{Job, Rows};
use super::prune::Bounds;
use super::unordered::Found;
use super::{Measure, Output};

/// Groups are passed on, for the final aggregate to merge or spill, once they take this much.
const MOST_BYTES: usize = 64 << 20;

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

/// One partition's aggregates.
pub(super) struct Summary {
    job: Arc<Job>,
    /// Numbers the keys. Without a key there is one group.
    keys: Option<Box<dyn GroupValues>>,
    /// The last dictionary, and the group of each of its values, then of null.
    dictionary: Option<(ArrayRef, Vec<usize>)>,
    /// The group of each row of the batch in hand.
    groups: Vec<usize>,
    /// How many rows of each group have passed.
    rows: Vec<i64>,
    columns: Vec<Accumulator>,
    memory: MemoryReservation,
}

/// A measure of each group.
struct Accumulator {
    measure: Measure,
    values: Vec<i64>,
    /// How many of each group's rows were null, and so are not in its value.
    nulls: Vec<i64>,
}

impl Summary {
    pub fn new(job: Arc<Job>, measures: &[Measure], memory: MemoryReservation) -> Result<Self> {
        let number = |_| new_group_values(Arc::new(job.schema.project(&[0])?), &GroupOrdering::None);
        let keys = job.grouped_by.map(number).transpose()?;
        let columns = measures.iter().map(|&measure| Accumulator { measure, values: Vec::new(), nulls: Vec::new() });
        let columns = columns.collect();
        let mut summary =
            Summary { job, keys, dictionary: None, groups: Vec::new(), rows: Vec::new(), columns, memory };
        summary.resize(usize::from(summary.keys.is_none()));
        Ok(summary)
    }

    /// Takes in what was found, and gives the groups so far if there is no room for more.
    pub fn add(&mut self, found: Found) -> Result<Option<RecordBatch>> {
        match (found, self.job.grouped_by) {
            (Found::Totals(totals), _) => self.add_totals(&totals),
            (Found::Rows(rows), None) => {
                let rows = rows.filtered()?;
                self.add_totals(&Vec::from_iter(self.columns.iter().map(|of| total(&self.job, of.measure, &rows))));
            }
            (Found::Rows(rows), Some(key)) => {
                self.add_rows(self.job.place(key), &rows)?;
                let states = self.rows.capacity() * size_of::<i64>() * (1 + 2 * self.columns.len());
                let bytes = states + self.keys.as_ref().map_or(0, |keys| keys.size());
                if bytes > MOST_BYTES || self.memory.try_resize(bytes).is_err() {
                    return self.take().map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The one group counts each set of totals as a row, which is null where a total is.
    fn add_totals(&mut self, totals: &Totals) {
        self.rows[0] += 1;
        for (column, total) in self.columns.iter_mut().zip(totals) {
            match total {
                Some(total) => column.values[0] = merged(column.measure, column.values[0], *total),
                None => column.nulls[0] += 1,
            }
        }
    }

    fn add_rows(&mut self, key: usize, rows: &Rows) -> Result<()> {
        let count = self.number_rows(&rows.columns[key])?;
        // Rows that fail go to one more group, which is dropped: that is quicker than filtering every column.
        if let Some(passing) = &rows.passing {
            (!passing).set_indices().for_each(|row| self.groups[row] = count);
        }
        self.resize(count + 1);
        self.groups.iter().for_each(|group| self.rows[*group] += 1);
        for column in &mut self.columns {
            if let Some(input) = column.measure.column() {
                column.add(&self.groups, &rows.columns[self.job.place(input)]);
            }
        }
        self.resize(count);
        Ok(())
    }

    /// Finds each row's group, and says how many groups there are.
    fn number_rows(&mut self, column: &ArrayRef) -> Result<usize> {
        let Some(keys) = &mut self.keys else { return Ok(1) };
        let Some(coded) = column.as_dictionary_opt::<Int32Type>() else {
            keys.intern(std::slice::from_ref(column), &mut self.groups)?;
            return Ok(keys.len());
        };
        let is_same = |(last, _): &(ArrayRef, _)| last.to_data().ptr_eq(&coded.values().to_data());
        let known = match self.dictionary.take().filter(is_same) {
            Some(known) => known,
            None => {
                let (mut groups, mut of_null) = (Vec::new(), Vec::new());
                keys.intern(&[cast(coded.values(), &DataType::Utf8View)?], &mut groups)?;
                keys.intern(&[Arc::new(StringViewArray::new_null(1))], &mut of_null)?;
                groups.extend(of_null);
                (coded.values().clone(), groups)
            }
        };
        let (_, groups) = self.dictionary.insert(known);
        let null = groups.len() - 1;
        self.groups.clear();
        // The code of a null row can be anything.
        self.groups.extend(coded.keys().values().iter().map(|code| groups[null.min(*code as usize)]));
        for_each_null(coded.nulls(), |row| self.groups[row] = groups[null]);
        Ok(keys.len())
    }

    fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, 0);
        for column in &mut self.columns {
            column.values.resize(groups, identity(column.measure));
            column.nulls.resize(groups, 0);
        }
    }

    /// Gives the groups so far, and starts afresh.
    pub fn take(&mut self) -> Result<RecordBatch> {
        let (rows, grouped) = (std::mem::take(&mut self.rows), self.keys.is_some());
        let mut arrays = match &mut self.keys {
            Some(keys) => keys.emit(EmitTo::All)?,
            None => Vec::new(),
        };
        for (column, field) in self.columns.iter_mut().zip(&self.job.schema.fields()[arrays.len()..]) {
            let (values, nulls) = (std::mem::take(&mut column.values), std::mem::take(&mut column.nulls));
            let counts = rows.iter().zip(nulls).map(|(rows, nulls)| rows - nulls);
            let longs = match column.measure.is_count() {
                true if grouped => Int64Array::from_iter_values(counts),
                true => Int64Array::from(values),
                false => Int64Array::new(values.into(), Some(counts.map(|count| count > 0).collect())),
            };
            arrays.push(cast(&longs, field.data_type())?);
        }
        self.dictionary = None;
        self.memory.free();
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let groups = RecordBatch::try_new_with_options(self.job.schema.clone(), arrays, &options)?;
        // A key is numbered before it is known that any of its rows pass.
        Ok(filter_record_batch(&groups, &rows.iter().map(|rows| Some(*rows > 0 || !grouped)).collect())?)
    }
}

impl Accumulator {
    fn add(&mut self, groups: &[usize], column: &ArrayRef) {
        fn fold(into: &mut [i64], groups: &[usize], column: &dyn Array, merge: impl Fn(i64, i64) -> i64) {
            let values = longs(column);
            let mut add = |group: usize, value: i64| into[group] = merge(into[group], value);
            match column.nulls().filter(|nulls| nulls.null_count() > 0) {
                Some(nulls) => nulls.valid_indices().for_each(|row| add(groups[row], values[row])),
                None => groups.iter().zip(values).for_each(|(group, value)| add(*group, *value)),
            }
        }
        for_each_null(column.nulls(), |row| self.nulls[groups[row]] += 1);
        match self.measure {
            Measure::Rows | Measure::Count(_) => {}
            Measure::Min(_) => fold(&mut self.values, groups, column, i64::min),
            Measure::Max(_) => fold(&mut self.values, groups, column, i64::max),
            Measure::Sum(_) => fold(&mut self.values, groups, column, i64::wrapping_add),
        }
    }
}

fn total(job: &Job, measure: Measure, rows: &Rows) -> Option<i64> {
    let Some(column) = measure.column().map(|column| &rows.columns[job.place(column)]) else {
        return Some(rows.count as i64);
    };
    let values = || Int64Array::new(longs(column).to_vec().into(), column.nulls().cloned());
    match measure {
        Measure::Rows | Measure::Count(_) => Some((rows.count - column.null_count()) as i64),
        Measure::Min(_) => arrow::compute::min(&values()),
        Measure::Max(_) => arrow::compute::max(&values()),
        Measure::Sum(_) => arrow::compute::sum(&values()),
    }
}

fn identity(measure: Measure) -> i64 {
    match measure {
        Measure::Min(_) => i64::MAX,
        Measure::Max(_) => i64::MIN,
        Measure::Rows | Measure::Count(_) | Measure::Sum(_) => 0,
    }
}

fn merged(measure: Measure, a: i64, b: i64) -> i64 {
    match measure {
        Measure::Min(_) => a.min(b),
        Measure::Max(_) => a.max(b),
        Measure::Rows | Measure::Count(_) | Measure::Sum(_) => a.wrapping_add(b),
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
